import json
import secrets
from collections import deque
from types import MappingProxyType

from tests.support.upstream import Answer
from tests.support.wire import SSE, error


def seal():
    """Stands for a signature or a ciphertext."""
    return secrets.token_urlsafe(24)


def assistants(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


class Provider:
    url, model, other_models = "", "", ()
    endpoint, content_type = "/chat/completions", SSE
    api, connection, params = "openai", MappingProxyType({}), MappingProxyType({})  # how Open WebUI is set up for it

    has_builtin_tools = False  # their schemas would dwarf the chat

    def __init__(self, url=None):
        self.url, self.key = url or self.url, "sk-" + secrets.token_hex(16)
        self.requests, self.issued, self._steps = [], [], deque()

    def rule_on(self, version):
        """The rule keys that the manual advises for its connection, on that release of Open WebUI."""
        return ""

    def script(self, steps):
        self._steps = deque(steps)

    def complaint(self, body):
        """Why the request is refused, if it is."""
        raise NotImplementedError

    def reply(self, step, body):
        """The reasoning as it must come back, and the stream."""
        raise NotImplementedError

    def carried(self, body):
        """The reasoning on each assistant message of a request."""
        raise NotImplementedError

    def admits(self, headers):
        return headers.get("authorization") == f"Bearer {self.key}"

    def refusal(self, complaint):
        return Answer(error(complaint), 400)

    @property
    def statuses(self):
        return [request.status for request in self.requests]

    @property
    def histories(self):
        """What each accepted request carried."""
        return [self.carried(request.body) for request in self.requests if request.status == 200]

    @property
    def last(self):
        """The last request's body, as text."""
        return json.dumps(self.requests[-1].body, ensure_ascii=False)

    def __call__(self, received):
        if received.method == "GET":
            listed = [dict.fromkeys(("id", "name", "model"), model) for model in (self.model, *self.other_models)]
            return json.dumps({"data": listed, "models": listed}).encode()
        self.requests.append(received)
        if not received.path.endswith(self.endpoint):
            return Answer(error("no such endpoint"), 404)
        if not self.admits(received.headers):
            return Answer(error("bad credentials"), 401)
        if complaint := self.complaint(received.body):
            return self.refusal(complaint)
        if not self._steps:
            return Answer(error("the script has run out"), 500)
        reasoning, stream = self.reply(self._steps.popleft(), received.body)
        self.issued.append(reasoning)
        return Answer(stream, headers={"Content-Type": self.content_type})
