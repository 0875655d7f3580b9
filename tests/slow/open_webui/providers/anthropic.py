"""Anthropic's Messages API, with its documented rules on block order and signatures."""

import json
import secrets
from types import MappingProxyType

from tests.support.upstream import Answer
from tests.support.wire import messages_stream

from .base import Provider, assistants, seal


class Anthropic(Provider):
    connection = MappingProxyType({"provider": "llama.cpp"})  # it takes no label
    url, endpoint = "https://api.anthropic.com/v1", "/v1/messages"

    def __init__(self):
        super().__init__()
        self._replies = []  # each one's blocks, and the prompt that led to it

    def admits(self, headers):
        return headers.get("x-api-key") == self.key and "anthropic-version" in headers

    def refusal(self, complaint):
        error = {"type": "error", "error": {"type": "invalid_request_error", "message": complaint}}
        return Answer(json.dumps(error).encode(), 400)

    def reply(self, step, body):
        blocks = self.think(step, body["thinking"])
        blocks += [{"type": "text", "text": step.text}] if step.text else []
        for name, arguments in step.calls:
            blocks.append(
                {"type": "tool_use", "id": "toolu_01Xq" + secrets.token_hex(10), "name": name, "input": arguments}
            )
        self._replies.append((blocks, _prompt(body, len(body["messages"]))))
        return _thinking(blocks), messages_stream(*blocks)

    def carried(self, body):
        return [_thinking(message["content"]) for message in assistants(body)]

    def complaint(self, body):
        messages = body["messages"]
        for at, message in enumerate(messages):
            if message["role"] != "assistant":
                continue
            blocks, after = message["content"], messages[at + 1]["content"] if messages[at + 1 :] else []
            if _values(blocks, "id") != _values(after, "tool_use_id"):
                return f"messages.{at}: `tool_use` ids were found without `tool_result` blocks immediately after."
            if not all(any(block in issued for issued in self.issued) for block in _thinking(blocks)):
                return f"messages.{at}.content.0: Invalid `signature` in `thinking` block."
            if _thinking(blocks) and blocks not in [issued for issued, _ in self._replies]:
                return f"messages.{at}: `thinking` or `redacted_thinking` blocks cannot be modified."
        return self.model_complaint(body)


class Claude(Anthropic):
    """Manual mode: it thinks only when given a budget, and a running turn must open with a thinking block."""

    model, params = "claude-sonnet-4-5", MappingProxyType({"reasoning_effort": "medium"})

    def think(self, step, settings):
        blocks = [{"type": "thinking", "thinking": step.thought, "signature": seal()}]
        blocks += [{"type": "redacted_thinking", "data": seal()}] if len(step.calls) > 1 else []
        return blocks if settings["type"] == "enabled" else []

    def model_complaint(self, body):
        settings, loop = body["thinking"], _running_loop(body)
        if settings["type"] == "disabled":
            return "When thinking is disabled, the turn cannot contain `thinking`." if any(loop.values()) else None
        if settings["type"] != "enabled" or not 1024 <= settings["budget_tokens"] < body["max_tokens"]:
            return "thinking: this model needs `budget_tokens` of at least 1024 and less than `max_tokens`."
        for at in list(loop)[:1]:
            if not loop[at]:
                return (
                    f"messages.{at}.content.0.type: Expected `thinking` or `redacted_thinking`, but found `tool_use`."
                )


class BoundClaude(Anthropic):
    """It thinks by default, and a block is valid only while everything before it is unchanged."""

    model = "claude-opus-5-5"

    def think(self, step, settings):
        shown = step.thought if settings.get("display") == "summarized" else ""
        return [{"type": "thinking", "thinking": shown, "signature": seal()}]

    def model_complaint(self, body):
        if body["thinking"]["type"] != "adaptive":
            return "thinking.type: this model takes only `adaptive`."
        for at, message in enumerate(body["messages"]):
            if _thinking(message["content"]) and (message["content"], _prompt(body, at)) not in self._replies:
                cause = "The block is bound to a different conversation."
                return f"messages.{at}.content.0: Invalid `signature` in `thinking` block. {cause}"
        for at, thinking in _running_loop(body).items():
            if not thinking and _prompt(body, at) in [prompt for _, prompt in self._replies]:
                return f"messages.{at}: a block that is still valid is required within a tool loop."


def _prompt(body, end):
    return _unmarked([body.get("system"), body.get("tools"), body["messages"][:end]])


def _unmarked(value):
    """Cache marks are no part of the prefix."""
    if isinstance(value, dict):
        return {key: _unmarked(inner) for key, inner in value.items() if key != "cache_control"}
    return list(map(_unmarked, value)) if isinstance(value, list) else value


def _thinking(blocks):
    return [block for block in blocks if block["type"] in ("thinking", "redacted_thinking")]


def _values(blocks, key):
    return [block[key] for block in blocks if key in block]


def _running_loop(body):
    """The thinking blocks of each assistant message since the user last spoke, by the message's index."""
    loop = {}
    for at, message in enumerate(body["messages"]):
        if message["role"] == "assistant":
            loop[at] = _thinking(message["content"])
        elif not _values(message["content"], "tool_use_id"):
            loop = {}
    return loop
