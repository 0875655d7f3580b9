"""Translates the response, event by event."""

from ...dialects.base import Event, Rewriter
from ...dialects.responses.items import CALLS
from ...model import Json, Object
from ...wire.jsontext import integer, mapping, objects, string
from ..chat import PING, ChatWriter, chat_error, chat_usage

_TEXTS = {  # the event -> the member of the client's delta, and the member that numbers an item's parts
    "response.output_text.delta": ("content", ""),
    "response.refusal.delta": ("refusal", ""),
    "response.reasoning_summary_text.delta": ("reasoning_content", "summary_index"),
    "response.reasoning_text.delta": ("reasoning_content", ""),
}
_ARGUMENTS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")


class ResponseTranslator(Rewriter):
    def __init__(self, body: Object, created: float) -> None:
        self._chat = ChatWriter(body, created)
        self._streamed: set[int] = set()  # the items of which something has gone to the client
        self._last_part: dict[str, tuple[int, int]] = {}  # where each member's text last came from

    def event(self, event: Object) -> list[Event]:
        kind, at, chat = string(event.get("type")), integer(event.get("output_index")), self._chat
        if chat.is_over:
            return []
        if kind in _TEXTS:
            member, numbering = _TEXTS[kind]
            return self._text(member, string(event.get("delta")), at, integer(event.get(numbering)))
        if kind in _ARGUMENTS:
            return self._arguments(at, string(event.get("delta")))
        response, item = mapping(event.get("response")), mapping(event.get("item"))
        match kind:
            case "response.created":
                chat.identify(response)
                return [chat.opening()]
            case "response.output_item.added":
                return self._open(at, item)
            case "response.output_item.done":
                return self._whole_item(at, item)
            case "response.completed" | "response.incomplete":
                self._note_the_end(response)
                return self._unstreamed(response) + chat.finish(self._finish(response), _usage(response)) + chat.close()
            case "response.failed" | "error" | "" if failure := response.get("error") or event.get("error") or kind:
                return chat.close(failure if failure != kind else _members_of_an_error(event))
            case "keepalive":
                return [PING]
        return []

    def end(self) -> list[Event]:
        return self._chat.end()

    def whole(self, body: Object) -> Object:
        if body.get("error") or body.get("status") == "failed" or not isinstance(body.get("output"), list):
            return chat_error(body.get("error") or body)
        self._chat.identify(body)
        self._note_the_end(body)
        return self._chat.completion_of(self._unstreamed(body), self._finish(body), _usage(body))

    def _note_the_end(self, response: Object) -> None:
        moderation = {side: _moderated(result) for side, result in mapping(response.get("moderation")).items()}
        self._chat.add_at_the_end(service_tier=response.get("service_tier"), moderation=moderation)
        self._chat.add_at_the_end(metadata=response.get("metadata"))

    def _unstreamed(self, response: Object) -> list[Event]:
        """A stream's final list may number its items otherwise, so it counts only if the stream had none."""
        items = [] if self._streamed or self._chat.has_calls else objects(response.get("output"))
        return [event for at, item in enumerate(items) for event in self._whole_item(at, item)]

    def _open(self, at: int, item: Object) -> list[Event]:
        if item.get("type") not in CALLS:
            return []
        return self._chat.call(at, item.get("call_id"), item.get("name"), is_custom=item["type"] != "function_call")

    def _whole_item(self, at: int, item: Object) -> list[Event]:
        """Some hosts send an item only when it is done."""
        if at in self._streamed:
            return []
        events = self._open(at, item) + self._arguments(at, string(item.get("arguments", item.get("input"))))
        if item.get("type") == "reasoning":
            for number, part in enumerate(objects(item.get("summary")) or objects(item.get("content"))):
                events += self._text("reasoning_content", string(part.get("text")), at, number)
        for part in objects(item.get("content")) if item.get("type") == "message" else ():
            events += self._text("content", string(part.get("text")), at) + self._text(
                "refusal", string(part.get("refusal")), at
            )
        return events

    def _text(self, member: str, text: str, at: int, part: int = 0) -> list[Event]:
        if not text:
            return []
        self._streamed.add(at)
        if self._last_part.setdefault(member, (at, part)) != (at, part):  # the client has one text for them all
            self._last_part[member], text = (at, part), f"\n\n{text}"
        # Open WebUI would show a refusal as a blank message.
        return [self._chat.chunk({member: text} | ({"content": text} if member == "refusal" else {}))]

    def _arguments(self, at: int, text: str) -> list[Event]:
        events = self._chat.arguments(at, text)
        self._streamed.update([at] if events else [])
        return events

    def _finish(self, response: Object) -> str:
        if reason := mapping(response.get("incomplete_details")).get("reason"):
            return "content_filter" if reason == "content_filter" else "length"
        return "tool_calls" if self._chat.has_calls else "stop"


def _members_of_an_error(event: Object) -> Object:
    return {name: event[name] for name in ("message", "code", "param") if event.get(name)}


def _moderated(result: Json) -> Json:
    """Chat Completions has a list of results, where Responses has one. An error is the same in both."""
    if mapping(result).get("type") != "moderation_result":
        return result
    return {"type": "moderation_results", "model": result.get("model"), "results": [result]}


def _usage(response: Object) -> Object:
    usage = mapping(response.get("usage"))
    prompt, completion = (integer(usage.get(f"{side}_tokens")) for side in ("input", "output"))
    of_prompt, of_completion = (mapping(usage.get(f"{side}_tokens_details")) for side in ("input", "output"))
    return chat_usage(prompt, of_prompt, completion, of_completion, usage)
