"""Reads the events of a response: to build its reply, and to repair its text."""

import re
from collections import defaultdict

from ...model import SUMMARY, Json, Object, Reply, by_form
from ...rules.policy import Policy
from ...wire.jsontext import integer, mapping, objects, string, strings, transformed
from ..base import Assembler, Event, Rewriter
from ..inline import Pairs, leading
from .items import ARGUMENT_EVENTS, ItemIds, OutputItems, ids_of, is_message, is_reasoning, read_output

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


_WHOLE_TEXTS = ("output_text", "response.output_text.done")


class ResponsesAssembler(Assembler):
    may_end = re.compile(rb'"(?:response\.(?:completed|incomplete|failed)|error)"')

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._done: dict[int, Object] = {}
        self._open: dict[int, Object] = {}
        self._texts: dict[int, list[str]] = defaultdict(list)
        self._arguments: dict[int, list[str]] = defaultdict(list)
        self._thinking: dict[tuple[int, int], list[str]] = defaultdict(list)  # by item, and part of its summary
        self._refusal: list[str] = []
        self._status = ""

    def add(self, event: Object) -> bool:
        kind, at = string(event.get("type")), integer(event.get("output_index"))
        if kind.endswith(".delta"):
            self.started = True
            if kind == "response.output_text.delta":
                self._texts[at].append(string(event.get("delta")))
            elif kind.startswith("response.reasoning"):
                self._thinking[at, integer(event.get("summary_index"))].append(string(event.get("delta")))
            elif kind in ARGUMENT_EVENTS:
                self._arguments[at].append(string(event.get("delta")))
            elif kind == "response.refusal.delta":
                self._refusal.append(string(event.get("delta")))
        elif kind == "response.output_item.added":
            self._open[at] = mapping(event.get("item"))
        elif kind == "response.output_item.done":
            self._done[integer(event.get("output_index"), len(self._done))] = mapping(event.get("item"))
        elif kind in _ENDINGS or "output" in event:
            self._end(mapping(event.get("response", event)))
        elif kind == "error" or event.get("error"):
            self.error = event.get("error") or event
        return kind in _ENDINGS

    def unfinished_text(self) -> str:
        return "\n\n".join("".join(pieces) for (at, _), pieces in self._thinking.items() if at not in self._done)

    def refusal(self) -> str:
        parts = [part for item in self._done.values() for part in objects(item.get("content"))]
        return "".join(strings(parts, "refusal") or self._refusal)

    def _end(self, response: Object) -> None:
        self.ended = self.started = True
        self._status = string(response.get("status"))
        self.why_incomplete = string(mapping(response.get("incomplete_details")).get("reason"))
        self.usage, self.error = mapping(response.get("usage")), response.get("error") or self.error
        # The final list can be empty, and its ciphertexts can differ from those that the client was streamed.
        streamed = {string(item.get("id")): item for item in self._done.values() if item.get("encrypted_content")}
        if len(output := objects(response.get("output"))) >= len(self._done) and output:
            self._done = {at: streamed.get(string(item.get("id")) or "-", item) for at, item in enumerate(output)}
            self._open, self._texts = {}, defaultdict(list)

    def replies(self) -> list[Reply]:
        unfinished = {at: item for at, item in self._open.items() if not is_reasoning(item)}
        for at in unfinished.keys() & self._arguments.keys():
            unfinished[at] = unfinished[at] | {"arguments": "".join(self._arguments[at])}
        for at, texts in self._texts.items():
            unfinished[at] = {
                "type": "message",
                "role": "assistant",
                **self._open.get(at, {}),
                "content": "".join(texts),
            }
        items = [item for _, item in sorted((unfinished | self._done).items())]
        message = read_output(items, 0)
        if message.calls and not message.text:  # a client keeps no empty message, so reasoning must not hang on one
            message = read_output(items := [item for item in items if not is_message(item)], 0)
        needs_its_ids = message.thoughts or any(item.get("phase") for item in items)
        thoughts = {**message.thoughts, **(by_form(ItemIds().thought(ids_of(items))) if needs_its_ids else {})}
        return [Reply(message.text, message.calls, thoughts, self._status, *self._shown(items))] if items else []

    def _shown(self, items: list[Object]) -> tuple[str, str]:
        """What a bridge has passed on as the thought, and whether that is a summary."""
        summaries = [objects(item.get("summary")) for item in items if is_reasoning(item)]
        contents = [objects(item.get("content")) for item in items if is_reasoning(item)]
        parts = [part for summary, content in zip(summaries, contents, strict=True) for part in summary or content]
        streamed = "".join(piece for pieces in self._thinking.values() for piece in pieces)
        shown = streamed or "".join(strings(parts, "text"))
        return shown, shown and (SUMMARY if any(summaries) else OutputItems.name)


class LeakedTags(Rewriter):
    """Takes think markup out of an answer, where a reasoning item that the relay has put back may have caused it.

    A server can take that item's closing tag for the end of the new thought, and then leaves the thought in the answer.
    vLLM did so for Qwen3; its version 0.36 looks only at the running turn.
    """

    is_a_precaution = True

    def __init__(self, pairs: Pairs) -> None:
        self._pairs = pairs
        self._start: str | None = ""  # the text so far, until the answer itself has begun

    def may_change(self, data: bytes) -> bool:
        return b"output_text" in data

    def event(self, event: Object) -> list[Event]:
        if event.get("type") != "response.output_text.delta":
            return [self.whole(event)]
        if self._start is None:
            return [event]
        text = self._start + string(event.get("delta"))
        may_become_a_tag = any(opening.startswith(text.lstrip()) for opening, _ in self._pairs)
        answer = "" if may_become_a_tag else self._answer_in(text)
        self._start = None if answer else text
        self.is_done = bool(answer) and answer == text
        return [event if answer == event.get("delta") else event | {"delta": answer}]

    def whole(self, body: Object) -> Object:
        cleaned = transformed(body, self._cleaned)
        return body if cleaned == body else dict(cleaned)

    def _cleaned(self, value: Json) -> Json:
        is_a_text = mapping(value).get("type") in _WHOLE_TEXTS and isinstance(value.get("text"), str)
        return value | {"text": self._answer_in(value["text"])} if is_a_text else value

    def _answer_in(self, text: str) -> str:
        return found[1] if (found := leading(text, self._pairs)) else text
