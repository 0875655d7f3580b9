"""A real model server whose replies are forced, as the small model can neither think nor call under these templates.

Each request goes to the server, which renders it, counts its tokens or refuses it. Only the reply's words are scripted.
"""

import json
from collections import deque
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from tests.slow.open_webui.stories import Step
from tests.support.counting import THOUGHT
from tests.support.upstream import Answer
from tests.support.wire import DONE, NDJSON, call, chat_stream, event, ollama_stream

OPEN_THE_LOCKER = Step(THOUGHT, calls=[("open_locker", {"number": 112})])
TELL = Step("The tool has told me what is in the locker, so I can answer.", "A red umbrella.")


class Forced:
    field = ""  # in which the server gives reasoning on Chat Completions

    def __init__(self, url):
        self._server, self._steps = urlsplit(url).netloc, deque()
        self.prompts, self.statuses = [], []

    def script(self, steps):
        """Without a script it plays the model's part in a probe."""
        self._steps = deque(steps)

    def rendered(self, path, body):
        raise NotImplementedError

    def __call__(self, received):
        if received.method == "GET":
            status, data = self.send(received.path)
            return Answer(data, status)
        body, is_ollamas = received.body | {"stream": False}, received.path == "/api/chat"
        body.pop("stream_options", None)
        status, data = self.send(received.path, body | {"max_tokens": 1, "options": {"num_predict": 1}})
        self.statuses.append(status)
        if status != 200:
            return Answer(data, status)
        self.prompts.append(self.rendered(received.path, body))
        step = self._steps.popleft() if self._steps else OPEN_THE_LOCKER if len(body["messages"]) == 1 else TELL
        return (self._as_lines if is_ollamas else self._as_events)(step, json.loads(data))

    def send(self, path, body=None):
        with closing(HTTPConnection(self._server, timeout=300)) as connection:
            connection.request("POST" if body else "GET", path, body and json.dumps(body))
            response = connection.getresponse()
            return response.status, response.read()

    def _as_events(self, step, real):
        calls = [call(None, name, spelt if isinstance(spelt, str) else json.dumps(spelt)) for name, spelt in step.calls]
        first, *rest, _ = chat_stream(step.thought, step.text, *calls, field=self.field, size=200)
        named = event(json.loads(first[5:]) | {"system_fingerprint": real["system_fingerprint"]})
        return [named, *rest, event({"choices": [], "usage": real["usage"]}), DONE]

    def _as_lines(self, step, real):
        calls = [
            {"id": call()["id"][-13:], "function": {"name": name, "arguments": given}} for name, given in step.calls
        ]
        last = json.dumps(real | {"message": {"role": "assistant", "content": ""}, "done_reason": "stop"}) + "\n"
        lines = [*ollama_stream(step.thought, step.text, *calls)[:-1], last.encode()]
        return Answer(lines, headers={"Content-Type": NDJSON})


class ForcedOllama(Forced):
    field = "reasoning"

    def rendered(self, path, body):
        _, data = self.send(path, body | {"_debug_render_only": True})
        return json.loads(data)["_debug_info"]["rendered_template"]


class ForcedLlama(Forced):
    field = "reasoning_content"

    def rendered(self, path, body):
        return json.loads(self.send("/apply-template", body)[1])["prompt"]
