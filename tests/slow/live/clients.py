"""Two clients with the same tools.

`ask` runs a turn and returns the answer's text, which is empty after a refusal. `connect` changes a chat's connection.
"""

import json
from dataclasses import dataclass, field, replace

import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.slow.open_webui.harness.client import Chat
from tests.slow.open_webui.harness.tools import Tools
from tests.support.wire import assistant, call, result, user

MOST_STEPS = 5


def _tool(name, *parameters):
    schema = {"type": "object", "properties": {p: {"type": "string"} for p in parameters}, "required": parameters}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


TOOLS = [_tool("find_city", "name"), _tool("get_forecast", "code", "day")]


@dataclass
class Connection:
    """What a user types into a client. Open WebUI's harness reads it as it reads a scripted provider."""

    url: str
    key: str
    model: str
    params: dict = field(default_factory=dict)
    has_model_ids: bool = False  # then Open WebUI fetches no list, and so takes no label
    api: str = "openai"

    other_models, has_builtin_tools = (), False

    @property
    def connection(self):
        return {"model_ids": [self.model]} if self.has_model_ids else {}

    def through(self, relay):
        return replace(self, url=f"http://127.0.0.1:{relay.port}/{self.url}")


class OpenWebUI:
    def __init__(self, client, connection):
        client.connect(connection)
        self._chat = Chat(client, connection)

    def connect(self, connection):
        self._chat.client.connect(connection)

    def ask(self, question):
        return self._chat.ask(question).text


class PlainClient:
    """OpenAI's SDK in the usual loop, which keeps only a reply's text and calls."""

    def __init__(self, connection, stream):
        self._connection, self._stream, self._messages = connection, stream, []

    def connect(self, connection):
        self._connection = connection

    def ask(self, question):
        self._messages.append(user(question))
        for _ in range(MOST_STEPS):
            try:
                reply = self._complete()
            except openai.BadRequestError:
                return ""
            calls = [call(made.id, made.function.name, made.function.arguments) for made in reply.tool_calls or ()]
            self._messages += [assistant(reply.content or "", *calls), *map(_run, calls)]
            if not calls:
                return reply.content
        raise AssertionError("the model does not stop calling tools")

    def _complete(self):
        to = self._connection
        request = {"model": to.model, "messages": self._messages, "tools": TOOLS, **to.params}
        with openai.OpenAI(base_url=to.url, api_key=to.key, max_retries=0, timeout=90) as sdk:
            if not self._stream:
                return sdk.chat.completions.create(**request).choices[0].message
            state = ChatCompletionStreamState()
            for chunk in sdk.chat.completions.create(**request, stream=True):
                state.handle_chunk(chunk)
            return state.get_final_completion().choices[0].message


def _run(made):
    tool = getattr(Tools(), made["function"]["name"])
    return result(made, tool(**json.loads(made["function"]["arguments"])))
