"""Ollama's own /api/chat."""

import secrets

from tests.support.wire import NDJSON, ollama_stream

from .base import Provider, assistants


class Ollama(Provider):
    url, model, api = "http://host.docker.internal:11434", "qwen3.8:27b", "ollama"
    endpoint, content_type = "/api/chat", NDJSON

    def rule_on(self, version):
        return "restore_unsent: true" if version == "0.9.5" else ""  # which sends no `thinking`

    def reply(self, step, body):
        calls = [
            {"id": "call_" + secrets.token_hex(4), "function": {"index": at, "name": name, "arguments": arguments}}
            for at, (name, arguments) in enumerate(step.calls)
        ]
        return step.thought, ollama_stream(step.thought, step.text, *calls)

    def carried(self, body):
        return [message.get("thinking") for message in assistants(body)]

    def complaint(self, body):
        if not all(self.carried(body)):
            return "an assistant message has lost its thinking"
