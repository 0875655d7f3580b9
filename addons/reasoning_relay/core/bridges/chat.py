"""The Chat Completions side of every bridge: what is read of the client's request, and how it is answered."""

from ..dialects import DIALECTS
from ..dialects.base import Event
from ..model import Json, Object
from ..wire.jsontext import loads, mapping, string, to_bytes

_DONE = b"data: [DONE]\n\n"
_NEUTRAL: Object = {"n": 1, "frequency_penalty": 0, "presence_penalty": 0, "logprobs": False, "top_logprobs": 0}
_NEUTRAL |= {"logit_bias": {}, "modalities": ["text"]}


def without_neutral_fields(body: Object) -> Object:
    return {key: value for key, value in body.items() if value is not None and value != _NEUTRAL.get(key)}


def chat_error(error: Json) -> Object:
    """A provider's error object, as a Chat Completions client reads it."""
    message, kind = (string(mapping(error).get(key)) for key in ("message", "type"))
    return DIALECTS["chat"].error(message or "the provider failed", kind or "api_error")


def chat_error_body(body: bytes) -> bytes | None:
    try:
        error = mapping(loads(body)).get("error")
    except ValueError:
        return None
    return to_bytes(chat_error(error)) if isinstance(error, dict) else None


def chat_call(id: Json, name: Json, arguments: str) -> Object:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def chat_usage(prompt: int, cached: int, completion: int, reasoning: int) -> Object:
    usage: Object = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
    usage["prompt_tokens_details"] = {"cached_tokens": cached}
    return usage | ({"completion_tokens_details": {"reasoning_tokens": reasoning}} if reasoning else {})


class ChatWriter:
    """Writes one answer to a Chat Completions request, as a stream or whole."""

    def __init__(self, request: Object, created: float) -> None:
        self._wants_usage_chunk = bool(mapping(request.get("stream_options")).get("include_usage"))
        self._head: Object = {"id": "", "created": int(created), "model": request.get("model")}
        self.is_over = False

    def identify(self, response: Object) -> None:
        self._head |= {key: response[key] for key in ("id", "model") if response.get(key)}

    def chunk(self, delta: Object, finish: str | None = None) -> Object:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return self._head | {"object": "chat.completion.chunk", "choices": [choice]}

    def finish(self, reason: str, usage: Object) -> list[Event]:
        if self._wants_usage_chunk:
            return [self.chunk({}, reason), self.chunk({}) | {"usage": usage, "choices": []}]
        return [self.chunk({}, reason) | {"usage": usage}]

    def close(self, error: Json = None) -> list[Event]:
        self.is_over = True
        return [_DONE] if error is None else [chat_error(error), _DONE]

    def completion(self, text: str, reasoning: str, calls: list[Object], finish: str, usage: Object) -> Object:
        message: Object = {"role": "assistant", "content": text or (None if calls else "")}
        message |= {key: value for key, value in (("reasoning_content", reasoning), ("tool_calls", calls)) if value}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": usage}
