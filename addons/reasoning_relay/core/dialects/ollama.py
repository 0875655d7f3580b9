"""Ollama's /api/chat: Chat Completions' messages, with one choice a line and `thinking` as the only field."""

import re

from ..model import Call, Message, Object, Reply, Thoughts
from ..rules.policy import Policy
from ..wire.framers import JsonLines
from ..wire.jsontext import mapping, string
from .base import Assembler
from .chat import FIELD, ChatCompletions
from .chat.assembler import Choice
from .chat.forms.text import Tags

_OTHER_ENDPOINTS = "tags ps show version generate embed embeddings pull push create copy delete"


class OllamaChat(ChatCompletions):
    name = "ollama"
    endpoint = "/api/chat"
    other_endpoints = tuple(f"/api/{name}" for name in _OTHER_ENDPOINTS.split())
    framer = JsonLines
    text_field = "thinking"
    effort_path = "think"
    repairs_calls = False  # its calls need no ids, and their arguments are objects

    def error(self, message: str, kind: str) -> Object:
        return {"error": message}

    def field(self, policy: Policy) -> str | None:
        return policy[FIELD] if policy[FIELD] in (None, Tags.name) else self.text_field

    def sendable(self, stored: Thoughts, message: Message, body: Object, policy: Policy) -> Thoughts:
        found = super().sendable(stored, message, body, policy)
        return {form: value for form, value in found.items() if form in (self.text_field, Tags.name)}

    def result(self, call: Call, text: str) -> Object:
        return {"role": "tool", "tool_name": call.name, "content": text} | (
            {"tool_call_id": call.id} if call.id else {}
        )

    def thinking_off(self, body: Object) -> Object:
        return {"think": False}

    def expects_stream(self, body: Object, content_type: str) -> bool:
        return bool(body.get("stream", True)) or super().expects_stream(body, content_type)

    def holds_pieces(self, event: Object) -> bool:
        return "done" in event

    def assembler(self, policy: Policy) -> Assembler:
        return _OllamaAssembler(policy)


class _OllamaAssembler(Assembler):
    may_end = re.compile(rb'"(?:done|error)"(?!: ?false)')

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._choice = Choice()

    def add(self, event: Object) -> bool:
        self.error = event.get("error") or self.error
        is_whole = bool(event.get("done")) and not self.started
        self._choice.add(mapping(event.get("message")), is_streamed=False, is_whole=is_whole)  # calls are never cut up
        self.started = self._choice.started
        if event.get("done"):
            self.ended = True
            self._choice.finish = string(event.get("done_reason")) or "stop"
            self.usage = {key: event[key] for key in ("prompt_eval_count", "eval_count") if key in event}
        return bool(event.get("done"))

    def replies(self) -> list[Reply]:
        return [self._choice.reply(self.policy, self.ended)] if self.started or self.ended else []
