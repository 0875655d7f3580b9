"""Moves a leading block to the reasoning field, if it stands in a pair of tags that Open WebUI would show as text."""

from dataclasses import dataclass

from ...model import Object
from ...rules.keys import TAGS
from ...rules.policy import Policy
from ...wire.jsontext import integer, mapping, string
from ..base import Event, Rewriter
from ..inline import REASONING_TAGS, Pairs
from .forms.text import TEXT_FIELDS
from .repairs import REPAIR, choices_of, finish_of


def tags_to_move(policy: Policy) -> Pairs:
    return tuple(pair for pair in policy[TAGS] if pair not in REASONING_TAGS) if policy[REPAIR].get("own_tags") else ()


@dataclass
class _Splitter:
    """Parts one choice's text into thought and answer. It holds back only what may be the start of a tag."""

    pairs: Pairs
    held: str = ""
    closing: str = ""  # set once the block has opened
    is_over: bool = False  # the rest is all answer
    has_thought: bool = False
    has_a_field: bool = False  # the server has sent the thought in a field too

    def take(self, piece: str, is_last: bool) -> tuple[str, str]:
        text, self.held = self.held + piece, ""
        if self.is_over:
            return "", text
        if self.closing:
            return self._inside(text, is_last)
        start = text.lstrip()
        for opening, closing in self.pairs:
            if start.startswith(opening):
                self.closing = closing
                return self._inside(start.removeprefix(opening), is_last)
        if is_last or not any(opening.startswith(start) for opening, _ in self.pairs):
            self.is_over = True
            return "", text
        self.held = start
        return "", text.removesuffix(start)

    def _inside(self, text: str, is_last: bool) -> tuple[str, str]:
        thought, closed, answer = text.partition(self.closing)
        self.is_over = bool(closed)
        if not (closed or is_last):
            starts = (self.closing[:size] for size in reversed(range(1, len(self.closing))))
            self.held = next(filter(thought.endswith, starts), "")
            thought = thought.removesuffix(self.held)
        thought = thought if self.has_thought else thought.lstrip()  # an empty block must not show as a thought
        self.has_thought = self.has_thought or bool(thought)
        if closed and not self.has_thought:  # another block may follow
            self.closing, self.is_over = "", False
            return self.take(answer, is_last)
        return thought, answer


class OwnTags(Rewriter):
    def __init__(self, pairs: Pairs, text_field: str) -> None:
        self._pairs, self._field = pairs, text_field
        self._splitters: dict[int, _Splitter] = {}
        self._last: Object = {}

    def event(self, event: Object) -> list[Event]:
        changed, self._last = False, event
        for choice in choices_of(event, "delta"):
            splitter = self._splitters.setdefault(integer(choice.get("index")), _Splitter(self._pairs))
            if not splitter.is_over:
                delta = choice["delta"] = mapping(choice.get("delta"))
                changed = self._split(splitter, delta, bool(finish_of(choice) or delta.get("tool_calls"))) or changed
        return [dict(event) if changed else event]

    def whole(self, body: Object) -> Object:
        messages = [mapping(choice.get("message")) for choice in choices_of(body, "message")]
        changes = [self._split(_Splitter(self._pairs), message, is_last=True) for message in messages]
        return dict(body) if any(changes) else body

    def end(self) -> list[Event]:
        """What is still held, if the stream has ended with no finish reason."""
        events: list[Event] = []
        head = {key: self._last[key] for key in ("id", "object", "created", "model") if key in self._last}
        for index, splitter in self._splitters.items():
            delta: Object = {}
            if splitter.held and self._split(splitter, delta, is_last=True):
                rest = (
                    {"message": delta} if "message" in self._last else {"choices": [{"index": index, "delta": delta}]}
                )
                events.append(head | rest)
        return events

    def _split(self, splitter: _Splitter, message: Object, is_last: bool) -> bool:
        piece = string(message.get("content"))
        thought, answer = splitter.take(piece, is_last)
        splitter.has_a_field |= any(string(message.get(field)).strip() for field in TEXT_FIELDS)
        if answer != piece:
            message["content"] = answer
        if thought and not splitter.has_a_field:
            message[self._field] = string(message.get(self._field)) + thought
        return bool(thought) or answer != piece
