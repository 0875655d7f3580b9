"""Translates the response, event by event."""

from ...dialects.base import Event, Rewriter, arguments_text
from ...model import Json, Object
from ...wire.jsontext import integer, mapping, objects, string, strings
from ..chat import ChatWriter, chat_call, chat_error, chat_usage

_FINISH = {"tool_use": "tool_calls", "refusal": "content_filter"}
_FINISH |= {"max_tokens": "length", "model_context_window_exceeded": "length"}


class ResponseTranslator(Rewriter):
    def __init__(self, body: Object, created: float) -> None:
        self._chat = ChatWriter(body, created)
        self._usage: Object = {}
        self._calls: dict[int, int] = {}  # the block's index -> the call's
        self._silent: dict[int, Json] = {}  # the input of calls that have streamed no arguments

    def event(self, event: Object) -> list[Event]:
        at, delta = integer(event.get("index")), mapping(event.get("delta"))
        match None if self._chat.is_over else event.get("type"):
            case "content_block_delta":
                return self._piece(at, delta)
            case "content_block_start":
                return self._start(at, mapping(event.get("content_block")))
            case "content_block_stop" if at in self._silent:
                return self._piece(at, {"partial_json": arguments_text(self._silent[at] or {})})
            case "message_start":
                self._identify(mapping(event.get("message")))
                return [self._chat.chunk({"role": "assistant", "content": ""})]
            case "message_delta":
                self._usage |= {key: count for key, count in mapping(event.get("usage")).items() if count is not None}
                return self._chat.finish(_finish(delta), self._counts()) if delta.get("stop_reason") else []
            case "message_stop":
                return self._chat.close()
            case "error":
                return self._chat.close(mapping(event.get("error")))
            case "ping":
                return [b": ping\n\n"]
        return []

    def end(self) -> list[Event]:
        return [] if self._chat.is_over else self._chat.close({"message": "the provider's stream ended early"})

    def whole(self, body: Object) -> Object:
        if body.get("type") == "error":
            return chat_error(body.get("error"))
        self._identify(body)
        blocks = objects(body.get("content"))
        text, thinking = ("".join(strings(blocks, kind)) for kind in ("text", "thinking"))
        uses = [block for block in blocks if block.get("type") == "tool_use"]
        calls = [chat_call(use.get("id"), use.get("name"), arguments_text(use.get("input"))) for use in uses]
        return self._chat.completion(text, thinking, calls, _finish(body), self._counts())

    def _identify(self, message: Object) -> None:
        self._chat.identify(message)
        self._usage = dict(mapping(message.get("usage")))

    def _start(self, at: int, block: Object) -> list[Event]:
        if block.get("type") != "tool_use":
            return self._piece(at, block)
        self._calls[at], self._silent[at] = len(self._calls), block.get("input")
        call = chat_call(block.get("id"), block.get("name"), "")
        return [self._chat.chunk({"tool_calls": [{"index": self._calls[at], **call}]})]

    def _piece(self, at: int, piece: Object) -> list[Event]:
        if text := string(piece.get("text")):
            return [self._chat.chunk({"content": text})]
        if thinking := string(piece.get("thinking")):
            return [self._chat.chunk({"reasoning_content": thinking})]
        if at in self._calls and (arguments := string(piece.get("partial_json"))):  # not a hosted tool's
            self._silent.pop(at, None)
            return [
                self._chat.chunk({"tool_calls": [{"index": self._calls[at], "function": {"arguments": arguments}}]})
            ]
        return []

    def _counts(self) -> Object:
        """`input_tokens` leaves out what the cache gave or took; `prompt_tokens` counts it."""
        kinds = "input", "cache_read_input", "cache_creation_input", "output"
        fresh, cached, written, output = (integer(self._usage.get(f"{kind}_tokens")) for kind in kinds)
        thought = integer(mapping(self._usage.get("output_tokens_details")).get("thinking_tokens"))
        return chat_usage(fresh + cached + written, cached, output, thought)


def _finish(ending: Object) -> str:
    return _FINISH.get(string(ending.get("stop_reason")), "stop")
