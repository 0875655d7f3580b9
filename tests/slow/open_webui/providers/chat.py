"""Providers that speak Chat Completions."""

import json
import secrets

from tests.support.upstream import Answer
from tests.support.wire import call, chat_stream, delta, deltas, pieces

from .base import Provider, assistants, seal

PIECE = 24


class ChatProvider(Provider):
    field = "reasoning_content"

    def calls(self, step, body):
        return [call("call_" + secrets.token_hex(12), name, json.dumps(arguments)) for name, arguments in step.calls]

    def reply(self, step, body):
        return step.thought, chat_stream(step.thought, step.text, *self.calls(step, body), field=self.field, size=PIECE)

    def carried(self, body):
        return [message.get(self.field) for message in assistants(body)]

    def stream(self, thinking, step, body):
        """These deltas, and then the step's text and calls."""
        opening, *rest = chat_stream(None, step.text, *self.calls(step, body), size=PIECE)
        return [opening, *map(delta, thinking), *rest]


class DeepSeek(ChatProvider):
    url, model, other_models = "https://api.deepseek.com/v1", "deepseek-v4-pro", ("deepseek-v4-flash",)

    def complaint(self, body):
        if not all(self.carried(body)):
            return "The `reasoning_content` in the thinking mode must be passed back to the API."


class Kimi(ChatProvider):
    """Its call ids are counters, the same in every chat."""

    url, model = "https://api.moonshot.ai/v1", "kimi-k2.6"

    def calls(self, step, body):
        made = sum(len(message.get("tool_calls", ())) for message in body["messages"])
        return [
            call(f"{name}:{n}", name, json.dumps(arguments)) for n, (name, arguments) in enumerate(step.calls, made)
        ]

    def complaint(self, body):
        for at, message in enumerate(body["messages"]):
            if message.get("tool_calls") and not message.get("reasoning_content"):
                return (
                    f"thinking is enabled but reasoning_content is missing in assistant tool call message at index {at}"
                )


class WantsAnotherField(ChatProvider):
    """A gateway that no rule knows. It writes `reasoning`, but the model behind it demands `reasoning_content`."""

    url, model, field = "http://gateway.example/v1", "house-model", "reasoning"
    complaint = DeepSeek.complaint

    def carried(self, body):
        return [message.get("reasoning_content") for message in assistants(body)]


class RefusesItsField(ChatProvider):
    """A gateway that no rule knows, whose validator rejects the field that it writes."""

    url, model = "http://gateway.example/v1", "house-model"

    def complaint(self, body):
        if any(self.carried(body)):
            return "Extra inputs are not permitted, field: 'messages[1].reasoning_content'"


class Gateway(Kimi):
    """No rule knows it, its call ids prove nothing, and it takes any history, so that a loss shows as a loss."""

    url, model = "http://llm.example/v1", "house-model"

    def complaint(self, body):
        return None


class Strict(ChatProvider):
    """No rule knows it. It writes `reasoning`, and its schema takes no field that it does not know."""

    url, model, field = "http://strict.example/v1", "strict-model", "reasoning"

    def complaint(self, body):
        for name in sorted(body.keys() - {"model", "messages", "stream", "stream_options", "tools"}):
            return f"property '{name}' is unsupported"
        for at, message in enumerate(body["messages"]):
            for name in sorted(message.keys() - {"role", "content", "tool_calls", "tool_call_id", self.field}):
                return f"'messages.{at}' : property '{name}' is unsupported"
            if not (message["content"] or message.get("tool_calls")):
                return f"'messages.{at}' : content or tool_calls must be set"


class Groq(Strict):
    url, model = "https://api.groq.com/openai/v1", "qwen/qwen3-32b"


class Cerebras(Strict):
    url, model = "https://api.cerebras.ai/v1", "qwen-3-235b"


class Gemini(ChatProvider):
    """Calls come whole and without an index. Only a step's first call is signed."""

    url, model = "https://generativelanguage.googleapis.com/v1beta/openai", "gemini-3-pro-preview"

    def __init__(self):
        super().__init__()
        self._signatures = {}

    def reply(self, step, body):
        calls = self.calls(step, body)
        for first in calls[:1]:
            self._signatures[first["id"]] = seal()
            first["extra_content"] = {"google": {"thought_signature": self._signatures[first["id"]]}}
        given = [{"tool_calls": [made]} for made in calls] or [{"content": step.text}]
        return list(map(_signature, calls)), deltas(*({"role": "assistant", **fields} for fields in given))

    def carried(self, body):
        return [list(map(_signature, message.get("tool_calls", ()))) for message in assistants(body)]

    def complaint(self, body):
        for made in (made for message in assistants(body) for made in message.get("tool_calls", ())):
            if _signature(made) != self._signatures.get(made["id"]):
                missing = "Function call is missing a thought_signature in functionCall parts."
                return "Corrupted thought signature." if _signature(made) else missing

    def refusal(self, complaint):
        return Answer(json.dumps([{"error": {"code": 400, "message": complaint}}]).encode(), 400)


def _signature(made):
    return made.get("extra_content", {}).get("google", {}).get("thought_signature")


class OpenRouter(ChatProvider):
    url, field = "https://openrouter.ai/api/v1", "reasoning_details"

    def complaint(self, body):
        if any(details not in self.issued for details in self.carried(body)):
            return "Provider returned error: the reasoning details are missing or were modified."


class OpenRouterClaude(OpenRouter):
    """The signature comes last, in a piece without text."""

    model = "anthropic/claude-sonnet-4.5"

    def reply(self, step, body):
        entry, signature = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}, seal()
        thinking = [
            {"reasoning": piece, self.field: [entry | {"text": piece, "signature": ""}]}
            for piece in pieces(step.thought, PIECE)
        ]
        thinking.append({self.field: [entry | {"signature": signature}]})
        return [entry | {"text": step.thought, "signature": signature}], self.stream(thinking, step, body)


class OpenRouterGpt(OpenRouter):
    """A summary and an encrypted entry share index 0."""

    model = "openai/gpt-5.2"

    def reply(self, step, body):
        summary = {"type": "reasoning.summary", "format": "openai-responses-v1", "index": 0}
        encrypted = summary | {"type": "reasoning.encrypted", "id": "rs_" + secrets.token_hex(12), "data": seal()}
        thinking = [{"reasoning": p, self.field: [summary | {"summary": p}]} for p in pieces(step.thought, PIECE)]
        thinking.append({self.field: [encrypted]})
        return [summary | {"summary": step.thought}, encrypted], self.stream(thinking, step, body)


class Mistral(ChatProvider):
    """Thinking is a part of a list-valued `content`, both ways."""

    url, model = "https://api.mistral.ai/v1", "magistral-medium-latest"

    def calls(self, step, body):
        return [call("Qx" + secrets.token_hex(4)[:7], name, json.dumps(arguments)) for name, arguments in step.calls]

    def reply(self, step, body):
        parts = [{"type": "thinking", "thinking": [{"type": "text", "text": p}]} for p in pieces(step.thought, PIECE)]
        return step.thought, self.stream([{"content": [part]} for part in parts], step, body)

    def carried(self, body):
        lists = [message["content"] if isinstance(message["content"], list) else [] for message in assistants(body)]
        return ["".join(text["text"] for part in parts for text in part.get("thinking", ())) for parts in lists]

    def complaint(self, body):
        if any("reasoning_content" in message for message in body["messages"]):
            return "reasoning_content: Extra inputs are not permitted"
        if not all(self.carried(body)):
            return "An assistant message has lost its thinking chunk."

    def refusal(self, complaint):
        return Answer(json.dumps({"detail": [{"msg": complaint}]}).encode(), 422)
