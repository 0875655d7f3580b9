"""A ticket is a random secret that goes to the client with a reply, comes back on its message, and names that reply.

It travels as an entry of `reasoning_details`, which Open WebUI keeps. No provider may ever see one.
"""

import re
import secrets
from collections.abc import Iterator

from .dialects import inline
from .dialects.base import Dialect, Event, Rewriter, split_content
from .dialects.chat.forms.blocks import is_chunk
from .model import Json, Object
from .open_webui.replies import REASONING_TAGS, details_read, shown_reasoning
from .wire.jsontext import integer, mapping, objects, string

FORMAT = "reasoning-relay-v1"
PREFIX = "rrt_"
_MEMBER = "reasoning_details"
_TAG_STARTS = {opening[0] for opening, _ in REASONING_TAGS}
_LONGEST_START = 400  # characters of an answer in which a leading tag must have opened, and a thought begun
_MAY_HAVE_A_THOUGHT = re.compile(rb'"(?:reasoning_content|reasoning|thinking)"(?!: ?(?:null|""))')
_ENTRY = rb'\{[^{}]{0,400}"%s"[^{}]{0,400}\}' % FORMAT.encode()
# A list with only tickets in it, with the comma before or after its member; or one ticket among other entries.
_ONLY_TICKETS = rb'"%s":\s*\[\s*%s(?:\s*,\s*%s)*\s*\]' % (_MEMBER.encode(), _ENTRY, _ENTRY)
_IN_JSON_TEXT = re.compile(b"|".join(rb",\s*%s|%s\s*,?" % (part, part) for part in (_ONLY_TICKETS, _ENTRY)))


def new_tickets() -> Iterator[str]:
    while True:
        yield PREFIX + secrets.token_hex(16)


def take_tickets(dialect: Dialect, body: Object) -> tuple[Object, list[list[str]]]:
    """The body without its tickets, and the tickets of each assistant message that has something to say."""
    items = dialect.items(body) or []
    if not any(isinstance(item, dict) and _MEMBER in item and _tickets_on(item) for item in items):
        return body, []
    kept, tickets = [], []
    for item in items:
        found = _tickets_on(mapping(item))
        item = _without_tickets(item) if found else item
        if _is_a_reply(mapping(item)):
            tickets.append(found)
        elif found and item.get("role") == "assistant" and item.keys() <= {"role", "content"}:
            continue  # it was stopped while reasoning, and the client would have left it out but for the ticket
        kept.append(item)
    return body | {dialect.history_key: kept}, tickets


def cut_tickets(body: bytes) -> bytes:
    """Takes the tickets out of a body that could not be read as JSON."""
    return _IN_JSON_TEXT.sub(b"", body) if FORMAT.encode() in body else body


def _is_ticket(entry: Json) -> bool:
    """Either mark will do, so that a damaged ticket is removed too."""
    entry = mapping(entry)
    return string(entry.get("format")).startswith("reasoning-relay") or string(entry.get("data")).startswith(PREFIX)


def _entries(details: Json) -> list[Json]:
    return details if isinstance(details, list) else [details]


def _tickets_on(item: Object) -> list[str]:
    return [string(entry.get("data")) for entry in _entries(item.get(_MEMBER)) if _is_ticket(entry)]


def _without_tickets(item: Object) -> Object:
    others = [entry for entry in _entries(item.get(_MEMBER)) if not _is_ticket(entry)]
    return {key: others if key == _MEMBER else value for key, value in item.items() if key != _MEMBER or others}


def _is_a_reply(item: Object) -> bool:
    text, parts = split_content(item.get("content"))
    says_something = text.strip() or objects(item.get("tool_calls")) or not all(map(is_chunk, parts))
    return item.get("role") == "assistant" and bool(says_something)


class TicketWriter(Rewriter):
    """Adds a ticket to each choice of a Chat Completions response, once the client has a thought to keep it with."""

    def __init__(self, tickets: Iterator[str], choices: int) -> None:
        self._tickets, self._choices = tickets, choices
        self._starts: dict[int, str | None] = {}  # how each choice's text begins; None once it cannot be a thought
        self.issued: dict[int, str] = {}  # by choice

    def may_change(self, data: bytes) -> bool:
        may_open_a_tag = list(self._starts.values()).count(None) < self._choices
        return may_open_a_tag or bool(_MAY_HAVE_A_THOUGHT.search(data))

    def event(self, event: Object) -> list[Event]:
        changed, extra = False, []
        for choice in objects(event.get("choices")):
            index, delta = integer(choice.get("index")), mapping(choice.get("delta"))
            if index in self.issued:
                continue
            if shown_reasoning(delta, is_streamed=True).strip():
                changed = self._add(index, delta) or changed
            elif self._opens_a_thought(index, string(delta.get("content"))):
                own: Object = {}
                # In a delta of its own: the client reads a delta's details before its text, which has the tag.
                extra += [{"index": index, "delta": own, "finish_reason": None}] if self._add(index, own) else []
        events: list[Event] = [dict(event) if changed else event]
        head = {key: event[key] for key in ("id", "object", "created", "model") if key in event} if extra else {}
        return [*events, head | {"choices": extra}] if extra else events

    def whole(self, body: Object) -> Object:
        for at, choice in enumerate(objects(body.get("choices"))):
            if shown_reasoning(message := mapping(choice.get("message")), is_streamed=False).strip():
                self._add(integer(choice.get("index"), at), message)
        return dict(body) if self.issued else body

    def _opens_a_thought(self, index: int, piece: str) -> bool:
        start = self._starts.get(index, "")
        if start is None or not piece:
            return False
        start = (start + piece).lstrip()
        may_still_open = len(start) < _LONGEST_START and (not start or start[0] in _TAG_STARTS)
        self._starts[index] = start if may_still_open else None
        found = inline.leading(start, REASONING_TAGS)
        return bool(found and found[0]["text"].strip().rstrip("<").partition("</")[0].strip())

    def _add(self, index: int, message: Object) -> bool:
        if not (ticket := next(self._tickets, None)):
            return False
        entry = {"type": "reasoning.encrypted", "format": FORMAT, "data": ticket}
        message[_MEMBER] = [*filter(None, _entries(details_read(message))), entry]
        self.issued[index] = ticket
        self.is_done = len(self.issued) == self._choices
        return True
