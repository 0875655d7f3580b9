"""How every bridge answers a Chat Completions request."""

from ..dialects.base import Event
from ..model import Json, Object
from ..wire.jsontext import loads, mapping, objects, string, to_bytes

PING = b": ping\n\n"
_DONE = b"data: [DONE]\n\n"


def chat_error(error: Json) -> Object:
    """A provider's error object, as a Chat Completions client reads it."""
    message, kind, param, code = (string(mapping(error).get(key)) for key in ("message", "type", "param", "code"))
    described = {"message": message or "the provider failed", "type": kind or "api_error"}
    return {"error": described | {"param": param or None, "code": code or None}}


def chat_error_body(body: bytes) -> bytes | None:
    try:
        error = mapping(loads(body)).get("error")
    except ValueError:
        return None
    return to_bytes(chat_error(error)) if isinstance(error, dict) else None


def chat_usage(prompt: int, cached: int, completion: int, reasoning: int) -> Object:
    usage: Object = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
    usage["prompt_tokens_details"] = {"cached_tokens": cached}
    return usage | ({"completion_tokens_details": {"reasoning_tokens": reasoning}} if reasoning else {})


class ChatWriter:
    """Writes one answer, as the chunks of a stream. A whole answer is put together from those."""

    def __init__(self, request: Object, created: float) -> None:
        self._wants_usage_chunk = bool(mapping(request.get("stream_options")).get("include_usage"))
        self._head: Object = {"id": "", "created": int(created), "model": request.get("model")}
        self._calls: dict[
            int, tuple[int, str, str]
        ] = {}  # the provider's index -> ours, the kind, and its input's name
        self.is_over = False

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    def identify(self, response: Object) -> None:
        self._head |= {key: response[key] for key in ("id", "model") if response.get(key)}

    def chunk(self, delta: Object, finish: str | None = None) -> Object:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {**self._head, "object": "chat.completion.chunk", "choices": [choice]}

    def opening(self) -> Object:
        return self.chunk({"role": "assistant", "content": ""})

    def call(self, at: int, id: Json, name: Json, is_custom: bool = False) -> list[Event]:
        """Opens the call that the provider has at this index, unless it is open."""
        if at in self._calls:
            return []
        kind, member = ("custom", "input") if is_custom else ("function", "arguments")
        self._calls[at] = len(self._calls), kind, member
        call = {"index": len(self._calls) - 1, "id": id, "type": kind, kind: {"name": name, member: ""}}
        return [self.chunk({"tool_calls": [call]})]

    def arguments(self, at: int, text: str) -> list[Event]:
        """Nothing for a hosted tool, whose call was not opened."""
        if not text or at not in self._calls:
            return []
        index, kind, member = self._calls[at]
        return [self.chunk({"tool_calls": [{"index": index, kind: {member: text}}]})]

    def finish(self, reason: str, usage: Object) -> list[Event]:
        if self._wants_usage_chunk:
            return [self.chunk({}, reason), self.chunk({}) | {"usage": usage, "choices": []}]
        return [self.chunk({}, reason) | {"usage": usage}]

    def close(self, error: Json = None) -> list[Event]:
        self.is_over = True
        return [_DONE] if error is None else [chat_error(error), _DONE]

    def end(self) -> list[Event]:
        return [] if self.is_over else self.close({"message": "the provider's stream ended early"})

    def completion_of(self, chunks: list[Event], finish: str, usage: Object) -> Object:
        """Each call's arguments must be in one chunk, after the one that opens it."""
        deltas = [chunk["choices"][0]["delta"] for chunk in chunks if isinstance(chunk, dict)]
        calls: dict[int, Object] = {}
        for piece in (piece for delta in deltas for piece in objects(delta.get("tool_calls"))):
            call = calls.setdefault(piece.pop("index"), piece)
            call[call["type"]] |= piece[call["type"]]
        texts = {
            name: "".join(delta.get(name, "") for delta in deltas)
            for name in ("content", "reasoning_content", "refusal")
        }
        message: Object = {"role": "assistant", "content": None if calls else ""}
        message |= {name: value for name, value in (*texts.items(), ("tool_calls", list(calls.values()))) if value}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": usage}
