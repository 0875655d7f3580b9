"""Changes to a response that the client would otherwise mishandle."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ...model import Json, Object
from ...rules import parsers
from ...rules.keys import TAGS, Key
from ...rules.policy import Policy
from ...wire.jsontext import integer, mapping, objects, string
from .. import inline
from ..base import Event, Rewriter, split_content
from ..inline import REASONING_TAGS, Pairs
from .forms.blocks import is_chunk, text_of_chunks
from .forms.text import TEXT_FIELDS

_MAY_HAVE_A_LIST = re.compile(rb'"content"(?!: ?["n])')  # as opposed to a text or null
_NAMES = ("call_index", "list_content", "think_tags", "own_tags", "opening_tag")
REPAIR = Key[Mapping[str, bool]](
    "repair",
    parsers.switches(parsers.one_of(*_NAMES)),
    {},
    "[Repairs](#repairs) to turn on, or a mapping such as `{think_tags: false}`. "
    "Shipped: `think_tags`, `own_tags` and `list_content`.",
)

type _Repair = Callable[[Object, int], bool]  # changes a delta or message of a choice, and says whether it did


def choices_of(event: Object, key: str) -> list[Object]:
    """An event's choices.

    Ollama's events have one message in place of choices. It is given under `key` like the others.
    """
    if "choices" in event:
        return objects(event["choices"])
    return [{key: event.get("message"), "finish_reason": event.get("done")}]


def finish_of(choice: Object) -> Json:
    """A choice's finish reason, if it has a real one. KoboldCpp has sent the text "null" with every token."""
    return None if (finish := choice.get("finish_reason")) == "null" else finish


class Repairs(Rewriter):
    """The repairs that need only the event in hand."""

    def __init__(self, policy: Policy, text_field: str) -> None:
        self._pairs, self._field = inline.tag_pairs(policy), text_field
        self._calls: dict[int, list[str]] = {}
        self._opened: set[int] = set()
        self._has_seen_a_list = False
        streams = {"call_index": self._call_index, "list_content": self._list_content, "opening_tag": self._open_stream}
        bodies = {"list_content": self._list_content, "opening_tag": self._open_body, "think_tags": self._think_tags}
        self.for_streams: list[_Repair] = [repair for name, repair in streams.items() if policy[REPAIR].get(name)]
        self.for_bodies: list[_Repair] = [repair for name, repair in bodies.items() if policy[REPAIR].get(name)]
        self.is_a_precaution = self.for_streams == [self._list_content]

    def may_change(self, data: bytes) -> bool:
        if self._call_index in self.for_streams and b"tool_calls" in data:
            return True
        return self._open_stream in self.for_streams or bool(_MAY_HAVE_A_LIST.search(data))

    def event(self, event: Object) -> list[Event]:
        return [dict(event) if self._apply(self.for_streams, event, "delta") else event]

    def whole(self, body: Object) -> Object:
        return dict(body) if self._apply(self.for_bodies, body, "message") else body

    def _apply(self, repairs: list[_Repair], event: Object, key: str) -> bool:
        changed = False
        for choice in choices_of(event, key):
            for repair in repairs:
                changed = repair(mapping(choice.get(key)), integer(choice.get("index"))) or changed
        return changed

    def _call_index(self, delta: Object, choice: int) -> bool:
        """Gives each streamed call an index, as Open WebUI ignores one that has none."""
        pieces = [piece for piece in objects(delta.get("tool_calls")) if piece.get("index") is None]
        for piece in pieces:
            ids, id = self._calls.setdefault(choice, []), string(piece.get("id"))
            if not ids or (id not in ids if id else mapping(piece.get("function")).get("name")):
                ids.append(id)
            piece["index"] = ids.index(id) if id else len(ids) - 1
        return bool(pieces)

    def _list_content(self, delta: Object, choice: int) -> bool:
        """Makes a text of a `content` that is a list, which Open WebUI would show as Python code."""
        if not isinstance(delta.get("content"), list):
            if self.is_a_precaution and not self._has_seen_a_list and any(map(delta.get, TEXT_FIELDS)):
                self.is_done = True  # this host reasons in a field
            return False
        self._has_seen_a_list = True
        text, others = split_content(delta["content"])
        chunks = [part for part in others if mapping(part).get("type") != "reference"]
        if not all(map(is_chunk, chunks)):
            return False  # such as an image, which a text cannot hold
        delta["content"] = text
        thought = text_of_chunks(chunks)
        if thought and thought not in map(delta.get, TEXT_FIELDS):  # some hosts send it both ways
            delta[self._field] = string(delta.get(self._field)) + thought
        return True

    def _open_stream(self, delta: Object, choice: int) -> bool:
        """Supplies the opening think tag.

        The client can then do the splitting, and no token waits for the closing one.
        """
        text = string(delta.get("content"))
        if any(delta.get(field) for field in TEXT_FIELDS):
            self._opened.add(choice)
        if choice in self._opened or not text.strip():
            return False
        self._opened.add(choice)
        start = text.lstrip()
        if any(start.startswith(opening) or opening.startswith(start) for opening, _ in self._pairs):
            return False
        delta["content"] = self._pairs[0][0] + text
        return True

    def _open_body(self, message: Object, choice: int) -> bool:
        text = string(message.get("content"))
        if (opened := inline.imply_opening(text, self._pairs)) != text:
            message["content"] = opened
        return opened != text

    def _think_tags(self, message: Object, choice: int) -> bool:
        """Moves a tagged thought of a whole body to its field, as Open WebUI looks for tags only in a stream."""
        text, given = string(message.get("content")), "".join(string(message.get(field)) for field in TEXT_FIELDS)
        if not given and inline.has_a_lone_closing_tag(text):
            text = inline.imply_opening(text, self._pairs)
        if not (found := inline.leading(text, self._pairs)):
            return False
        block, answer = found
        if given and block["text"].strip() not in given:
            return False  # the reasoning came in a field, so this is part of the answer
        message["content"] = answer
        if not given:
            message[self._field] = block["text"]
        return True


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
    """Moves a leading block to the reasoning field, if its tags are ones that Open WebUI would show as text."""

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
