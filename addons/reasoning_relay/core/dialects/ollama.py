"""Ollama's /api/chat: Chat Completions' messages, with one choice a line and `thinking` as the only field."""

from ..forms import TAGS
from ..jsontext import mapping, string
from ..rules.policy import Policy
from ..values import Message, Object, Reasoning, Reply
from .base import Assembler
from .chat import ChatCompletions
from .chat_reply import Choice


class OllamaChat(ChatCompletions):
    name = "ollama"
    endpoint = "/api/chat"
    other_endpoints = tuple(
        f"/api/{name}" for name in ("tags", "ps", "show", "version", "generate", "embed", "embeddings")
    )
    endings = (b'"done":true', b'"done": true')
    json_lines = True
    text_field = "thinking"

    def error(self, message: str, kind: str) -> Object:
        return {"error": message}

    def field(self, policy: Policy) -> str | None:
        return policy.field if policy.field in (None, TAGS) else self.text_field

    def sendable(self, stored: Reasoning, message: Message, body: Object, policy: Policy) -> Reasoning:
        found = super().sendable(stored, message, body, policy)
        return {form: value for form, value in found.items() if form in (self.text_field, TAGS)}

    def assembler(self, policy: Policy) -> Assembler:
        return _OllamaAssembler(policy)


class _OllamaAssembler(Assembler):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._choice = Choice()

    def add(self, event: Object) -> None:
        self.error = event.get("error") or self.error
        self._choice.add(mapping(event.get("message")), whole=True)  # calls never come in pieces
        self.started = self._choice.started
        if event.get("done"):
            self.ended = True
            self._choice.finish = string(event.get("done_reason")) or "stop"
            self.usage = {key: event[key] for key in ("prompt_eval_count", "eval_count") if key in event}

    def replies(self) -> list[Reply]:
        return [self._choice.reply(self.policy, self.ended)] if self.started or self.ended else []
