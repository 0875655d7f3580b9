"""The response, event by event."""

from ..dialects.base import arguments_text, position
from ..jsontext import dumps, encode, mapping, objects, string
from ..values import Json, Object
from .errors import error_object, from_provider
from .request import Translation

_FINISH = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
_DONE = b"data: [DONE]\n\n"


class ResponseTranslator:
    def __init__(self, translation: Translation, created: float) -> None:
        self._usage_chunk = translation.usage_chunk
        self._head: Object = {"id": "", "created": int(created), "model": translation.body["model"]}
        self._usage: Object = {}
        self._calls: dict[int, int] = {}  # the block's index -> the call's
        self._silent: dict[int, Json] = {}  # the input of calls that have streamed no arguments
        self._over = False

    def line(self, line: bytes, event: Object | None) -> bytes:
        if event is None or self._over:
            return b""
        at, delta = position(event.get("index")), mapping(event.get("delta"))
        match event.get("type"):
            case "content_block_delta":
                return self._piece(at, delta)
            case "content_block_start":
                return self._start(at, mapping(event.get("content_block")))
            case "content_block_stop" if at in self._silent:
                return self._piece(at, {"partial_json": arguments_text(self._silent[at] or {})})
            case "message_start":
                self._identify(mapping(event.get("message")))
                return self._chunk({"role": "assistant", "content": ""})
            case "message_delta":
                self._usage |= {key: count for key, count in mapping(event.get("usage")).items() if count is not None}
                return self._finish(delta["stop_reason"]) if delta.get("stop_reason") else b""
            case "message_stop":
                self._over = True
                return _DONE
            case "error":
                self._over = True
                return _event(from_provider(event.get("error"))) + _DONE
            case "ping":
                return b": ping\n\n"
        return b""

    def end(self) -> bytes:
        return b"" if self._over else _event(error_object("the provider's stream ended early", "api_error")) + _DONE

    def whole(self, body: Object) -> bytes:
        if body.get("type") == "error":
            return encode(dumps(from_provider(body.get("error"))))
        self._identify(body)
        blocks = objects(body.get("content"))
        text, thinking = (
            "".join(string(b.get(kind)) for b in blocks if b.get("type") == kind) for kind in ("text", "thinking")
        )
        calls = [
            _call(block, arguments_text(block.get("input"))) for block in blocks if block.get("type") == "tool_use"
        ]
        message: Object = {"role": "assistant", "content": text or (None if calls else "")}
        message |= {key: value for key, value in (("reasoning_content", thinking), ("tool_calls", calls)) if value}
        choice = {"index": 0, "message": message, "finish_reason": _FINISH.get(string(body.get("stop_reason")), "stop")}
        return encode(dumps(self._head | {"object": "chat.completion", "choices": [choice], "usage": self._counts()}))

    def _identify(self, message: Object) -> None:
        self._head |= {key: message[key] for key in ("id", "model") if message.get(key)}
        self._usage = dict(mapping(message.get("usage")))

    def _start(self, at: int, block: Object) -> bytes:
        if block.get("type") != "tool_use":
            return self._piece(at, block)
        self._calls[at], self._silent[at] = len(self._calls), block.get("input")
        return self._chunk({"tool_calls": [{"index": self._calls[at], **_call(block, "")}]})

    def _piece(self, at: int, piece: Object) -> bytes:
        if text := string(piece.get("text")):
            return self._chunk({"content": text})
        if thinking := string(piece.get("thinking")):
            return self._chunk({"reasoning_content": thinking})
        if at in self._calls and (arguments := string(piece.get("partial_json"))):  # not a hosted tool's
            self._silent.pop(at, None)
            return self._chunk({"tool_calls": [{"index": self._calls[at], "function": {"arguments": arguments}}]})
        return b""

    def _finish(self, stop: Json) -> bytes:
        finish, usage = _FINISH.get(string(stop), "stop"), {"usage": self._counts()}
        if self._usage_chunk:
            return self._chunk({}, finish) + self._chunk({}, None, usage | {"choices": []})
        return self._chunk({}, finish, usage)

    def _chunk(self, delta: Object, finish: str | None = None, extra: Object | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return _event(self._head | {"object": "chat.completion.chunk", "choices": [choice]} | (extra or {}))

    def _counts(self) -> Object:
        """`input_tokens` leaves out what the cache gave or took; `prompt_tokens` counts it."""
        fresh, cached, written, output = (
            position(self._usage.get(f"{kind}_tokens"))
            for kind in ("input", "cache_read_input", "cache_creation_input", "output")
        )
        prompt = fresh + cached + written
        counts: Object = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
        counts["prompt_tokens_details"] = {"cached_tokens": cached}
        if thought := position(mapping(self._usage.get("output_tokens_details")).get("thinking_tokens")):
            counts["completion_tokens_details"] = {"reasoning_tokens": thought}
        return counts


def _call(block: Object, arguments: str) -> Object:
    return {"id": block.get("id"), "type": "function", "function": {"name": block.get("name"), "arguments": arguments}}


def _event(event: Object) -> bytes:
    return b"data: " + encode(dumps(event)) + b"\n\n"
