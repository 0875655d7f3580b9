"""Translates the response, event by event."""

from ...dialects.base import Event, Rewriter, arguments_text
from ...model import Json, Object
from ...wire.jsontext import integer, mapping, objects, string
from ..chat import PING, ChatWriter, chat_error, chat_usage

_DISCARD = "schema_enforcement_failed"
_FINISH = {"tool_use": "tool_calls", "refusal": "content_filter", _DISCARD: "content_filter"}
_FINISH |= {"max_tokens": "length", "model_context_window_exceeded": "length"}
_TIERS = {"standard": "default", "priority": "priority"}
_EXPLANATIONS = {"refusal": "The model declined to answer.", _DISCARD: "The model's output did not match its schema."}


class ResponseTranslator(Rewriter):
    def __init__(self, body: Object, created: float) -> None:
        self._chat = ChatWriter(body, created)
        self._usage: Object = {}
        self._silent: dict[int, Json] = {}  # the input of calls that have streamed no arguments
        self._has_text = False
        # With a schema, only the end of the reply says whether its calls may be run, and a client runs all it gets.
        has_schema = any(mapping(tool.get("function")).get("strict") for tool in objects(body.get("tools")))
        has_schema |= "json_schema" in mapping(body.get("response_format")) or "format" in mapping(
            body.get("output_config")
        )
        self._held: list[Event] | None = [] if has_schema else None

    def event(self, event: Object) -> list[Event]:
        at, delta = integer(event.get("index")), mapping(event.get("delta"))
        match None if self._chat.is_over else event.get("type"):
            case "content_block_delta":
                return self._piece(at, delta)
            case "content_block_start":
                return self._start(at, mapping(event.get("content_block")))
            case "content_block_stop":
                return self._stop(at)
            case "message_start":
                self._identify(mapping(event.get("message")))
                return [self._chat.opening()]
            case "message_delta":
                self._usage |= {key: count for key, count in mapping(event.get("usage")).items() if count is not None}
                return self._finish(delta) if delta.get("stop_reason") else []
            case "message_stop":
                return self._chat.close()
            case kind if (kind == "error" or event.get("error")) and not self._chat.is_over:
                return self._chat.close(event.get("error") or {})
            case "ping":
                return [PING]
        return []

    def end(self) -> list[Event]:
        return self._chat.end()

    def whole(self, body: Object) -> Object:
        if body.get("error") or not isinstance(body.get("content"), list):
            return chat_error(body.get("error") or body)
        self._identify(body)
        self._held, chunks = [], []
        for at, block in enumerate(objects(body.get("content"))):
            chunks += self._start(at, block) + self._stop(at)
        return self._chat.completion_of(chunks + self._last_chunks(body), _finish_reason(body), self._counts())

    def _identify(self, message: Object) -> None:
        self._chat.identify(message)
        self._usage = dict(mapping(message.get("usage")))
        self._chat.add_at_the_end(service_tier=_TIERS.get(string(self._usage.get("service_tier"))))

    def _start(self, at: int, block: Object) -> list[Event]:
        if block.get("type") != "tool_use":
            return self._piece(at, block)
        self._silent[at] = block.get("input")
        return self._unless_held(self._chat.call(at, block.get("id"), block.get("name")))

    def _stop(self, at: int) -> list[Event]:
        return self._piece(at, {"partial_json": arguments_text(self._silent[at] or {})}) if at in self._silent else []

    def _piece(self, at: int, piece: Object) -> list[Event]:
        if text := string(piece.get("text")):
            self._has_text = True
            return [self._chat.chunk({"content": text})]
        if thinking := string(piece.get("thinking")):
            return [self._chat.chunk({"reasoning_content": thinking})]
        if arguments := string(piece.get("partial_json")):
            self._silent.pop(at, None)
        return self._unless_held(self._chat.arguments(at, arguments))

    def _unless_held(self, calls: list[Event]) -> list[Event]:
        if self._held is None:
            return calls
        self._held += calls
        return []

    def _finish(self, ending: Object) -> list[Event]:
        if ending["stop_reason"] == _DISCARD and self._held is None and self._chat.has_calls:  # they have gone out
            return self._chat.close({"message": _EXPLANATIONS[_DISCARD], "code": _DISCARD})
        return self._last_chunks(ending) + self._chat.finish(_finish_reason(ending), self._counts())

    def _last_chunks(self, ending: Object) -> list[Event]:
        """The calls that were held, or why there is no answer."""
        if not (usual := _EXPLANATIONS.get(string(ending.get("stop_reason")))):
            return self._held or []
        explanation = string(mapping(ending.get("stop_details")).get("explanation")) or usual
        return [self._chat.chunk({"content": "\n\n" * self._has_text + explanation})]

    def _counts(self) -> Object:
        """Translates the counts of tokens.

        `input_tokens` leaves out what the cache gave or took; `prompt_tokens` counts it.
        """
        kinds = "input", "cache_read_input", "cache_creation_input", "output"
        fresh, cached, written, output = (integer(self._usage.get(f"{kind}_tokens")) for kind in kinds)
        thought = integer(mapping(self._usage.get("output_tokens_details")).get("thinking_tokens"))
        of_prompt = {"cached_tokens": cached} | ({"cache_write_tokens": written} if written else {})
        return chat_usage(fresh + cached + written, of_prompt, output, {"reasoning_tokens": thought}, self._usage)


def _finish_reason(ending: Object) -> str:
    return _FINISH.get(string(ending.get("stop_reason")), "stop")
