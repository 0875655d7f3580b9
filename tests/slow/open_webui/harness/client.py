"""Uses Open WebUI through the API that its own pages call."""

import json
from contextlib import closing
from copy import copy
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from uuid import uuid4

from tests.support.proxy import until


class Client:
    def __init__(self, port):
        self._port, self._token, self._saved_models = port, "", set()
        self._token = self.call("/api/v1/auths/signin", email="", password="")["token"]
        source = Path(__file__).with_name("tools.py").read_text()
        self.call("/api/v1/tools/create", id="travel", name="Travel", content=source, meta={})

    def call(self, path, /, **body):
        status, data = self.attempt(path, **body)
        assert status == 200, (path, status, data)
        return json.loads(data)

    def attempt(self, path, /, **body):
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=60)) as connection:
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def connect(self, provider):
        """Makes it the only connection."""
        for api, urls in (("openai", "OPENAI_API_BASE_URLS"), ("ollama", "OLLAMA_BASE_URLS")):
            settings = {
                f"ENABLE_{api.upper()}_API": api == provider.api,
                urls: [provider.url],
                f"{api.upper()}_API_KEYS": [provider.key],
                f"{api.upper()}_API_CONFIGS": {"0": {"key": provider.key, **provider.connection}},
            }
            self.call(f"/{api}/config/update", **settings)
        prefix = provider.connection.get("prefix_id")
        wanted = {f"{prefix}.{model}" if prefix else model for model in (provider.model, *provider.other_models)}
        for model in wanted - self._saved_models:
            meta = {"capabilities": {"builtin_tools": provider.has_builtin_tools}}
            self.call("/api/v1/models/create", id=model, name=model, meta=meta, params={}, access_grants=[])
        self._saved_models |= wanted
        # The list is cached for a moment.
        until(lambda: wanted == {model["id"] for model in self.call("/api/models?refresh=true")["data"]}, "the models")


@dataclass
class Shown:
    """A turn as the user sees it."""

    text: str
    thoughts: list
    error: dict | None


class Chat:
    def __init__(self, client, provider):
        self.client, self.provider, self.model = client, provider, provider.model
        self.options = {}  # for each request, as the page's controls would add them
        self._id = self._last = self._question = None

    def ask(self, question, system=None):
        """Returns when the server's tool loop is over."""
        self._question = {"id": str(uuid4()), "parentId": self._last, "role": "user", "content": question}
        return self.regenerate(**{"messages": [{"role": "system", "content": system}]} if system else {})

    def regenerate(self, **fields):
        self._last = str(uuid4())
        return self._send(**fields)

    def resume(self):
        """The Continue button."""
        return self._send(assistant_message_id=self._last)

    def branch(self):
        """The same chat, staying on the present answer whatever is done with this one."""
        return copy(self)

    def edit(self, change):
        """Replaces the last answer's list of thoughts, calls and texts, as the editor does."""
        chat = self.client.call(f"/api/v1/chats/{self._id}")["chat"]
        message = chat["history"]["messages"][self._last]
        message["output"] = change(message["output"])
        self.client.call(f"/api/v1/chats/{self._id}", chat=chat)

    def _send(self, **fields):
        request = {
            "model": self.model,
            "params": {"function_calling": "native", **self.provider.params},
            "stream": True,
            "tool_ids": ["travel"],
            "session_id": "none",  # with one, the server runs the loop and saves the reply
            "id": self._last,
            "parent_id": self._question["parentId"],
            "user_message": self._question,
            **({"chat_id": self._id} if self._id else {}),
        }
        self._id = self.client.call("/api/chat/completions", **request | self.options | fields)["chat_id"]
        until(lambda: not self.client.call(f"/api/tasks/chat/{self._id}")["task_ids"], "the end of the turn", 90)
        saved = self.client.call(f"/api/v1/chats/{self._id}")["chat"]["history"]["messages"][self._last]
        output = saved.get("output")
        return Shown("".join(_texts(output, "message")), _texts(output, "reasoning"), saved.get("error"))

    def play(self, turns, system=None):
        shown = []
        for turn in turns:
            self.provider.script(turn.steps)
            shown.append(self.ask(turn.question, system))
        return shown


def _texts(output, kind):
    items = [item for item in output or () if item["type"] == kind]
    return ["".join(part["text"] for part in item.get("content") or item.get("summary") or ()) for item in items]
