"""Uses Open WebUI through the API that its own pages call."""

import json
from contextlib import closing, contextmanager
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

    def connect(self, *providers):
        """Makes these the only connections. Returns the models' entries by id, as the model picker gets them."""
        tag = {"name": uuid4().hex}  # the list is cached for a moment, and this tells the new one from the last
        for api, urls in (("openai", "OPENAI_API_BASE_URLS"), ("ollama", "OLLAMA_BASE_URLS")):
            own = [provider for provider in providers if provider.api == api]
            settings = {
                f"ENABLE_{api.upper()}_API": bool(own),
                urls: [provider.url for provider in own],
                f"{api.upper()}_API_KEYS": [provider.key for provider in own],
                f"{api.upper()}_API_CONFIGS": {
                    str(at): {"key": provider.key, "tags": [tag], **provider.connection}
                    for at, provider in enumerate(own)
                },
            }
            self.call(f"/{api}/config/update", **settings)
        wanted = {model: provider for provider in providers for model in (provider.model, *provider.other_models)}
        for model in wanted.keys() - self._saved_models:
            self._save_model(model, wanted[model])
        self._saved_models |= wanted.keys()

        def listed():
            models = {model["id"]: model for model in self.call("/api/models?refresh=true")["data"]}
            return all(tag in models.get(model, {}).get("tags", ()) for model in wanted) and models

        return until(listed, "the models")

    def _save_model(self, id, provider, **fields):
        meta = {"capabilities": {"builtin_tools": provider.has_builtin_tools}}
        self.call("/api/v1/models/create", id=id, name=id, meta=meta, params={}, access_grants=[], **fields)

    @contextmanager
    def workspace_model(self, provider):
        """Gives its id, and a function that moves it to another provider's model."""
        id = f"assistant-{uuid4().hex[:8]}"

        def move(to):
            saved = self.call(f"/api/v1/models/model?id={id}")
            self.call("/api/v1/models/model/update", **saved | {"base_model_id": to.model})
            self.call("/api/models?refresh=true")

        self._save_model(id, provider, base_model_id=provider.model)
        self.call("/api/models?refresh=true")
        try:
            yield id, move
        finally:
            self.call("/api/v1/models/model/delete", id=id)

    @contextmanager
    def filtering(self, source):
        """Adds a filter function, for all models."""
        id = f"filter_{uuid4().hex[:8]}"
        self.call("/api/v1/functions/create", id=id, name=id, content=source, meta={})
        self.call(f"/api/v1/functions/id/{id}/toggle", on=True)
        self.call(f"/api/v1/functions/id/{id}/toggle/global", on=True)
        try:
            yield
        finally:
            self.call(f"/api/v1/functions/id/{id}/toggle", on=False)

    def colleague(self):
        """Another account on the same Open WebUI."""
        email, other = f"{uuid4().hex[:8]}@example.com", copy(self)
        added = self.call("/api/v1/auths/add", name="Colleague", email=email, password=uuid4().hex, role="admin")
        other._token = added["token"]
        return other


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

    def clone_for(self, client):
        """Shares the chat, and returns the clone that another account makes of it."""
        shared = self.client.call(f"/api/v1/chats/{self._id}/share", share_mode=None)["share_id"]
        clone = copy(self)
        clone.client, clone._id = client, client.call(f"/api/v1/chats/{shared}/clone/shared", title="")["id"]
        return clone

    def switch_to(self, provider):
        self.provider, self.model = provider, provider.model

    def saved(self):
        """All that Open WebUI holds of it, as text."""
        return json.dumps(self.client.call(f"/api/v1/chats/{self._id}"), ensure_ascii=False)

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

    def carry_on(self, *turns):
        """Plays turns that must go well. Returns the reasoning on each assistant message of the last request."""
        before = len(self.provider.requests)
        shown = self.play(turns)
        assert set(self.provider.statuses[before:]) == {200}, [turn.error for turn in shown]
        assert [turn.text for turn in shown] == [turn.steps[-1].text for turn in turns]
        return self.provider.histories[-1]


def _texts(output, kind):
    items = [item for item in output or () if item["type"] == kind]
    return ["".join(part["text"] for part in item.get("content") or item.get("summary") or ()) for item in items]
