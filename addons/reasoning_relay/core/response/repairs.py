"""Changes to a response that the client would otherwise mishandle. Each works on the event in hand."""

from collections.abc import Callable
from typing import Protocol

from .. import forms
from ..dialects import Dialect
from ..dialects.base import position, split_content
from ..dialects.chat import ChatCompletions
from ..forms import tags
from ..jsontext import dumps, encode, loads, mapping, objects, string
from ..rules.policy import Policy
from ..values import Object


class Rewriter(Protocol):
    def line(self, line: bytes, event: Object | None) -> bytes:
        """What to deliver for one line of a stream."""

    def end(self) -> bytes:
        """What to deliver when a stream has closed."""

    def whole(self, body: Object) -> bytes | None:
        """What to deliver for a body that is not a stream, or None to leave it."""


type _Repair = Callable[[Object, int], bool]  # changes a delta or message of a choice, and says whether it did


class Repairs:
    def __init__(self, policy: Policy, text_field: str) -> None:
        self._policy, self._field = policy, text_field
        self._calls: dict[int, list[str]] = {}
        self._opened: set[int] = set()
        on = policy.repair
        for_streams = {
            "call_index": self._call_index,
            "list_content": self._list_content,
            "opening_tag": self._open_stream,
        }
        for_bodies = {
            "list_content": self._list_content,
            "opening_tag": self._open_body,
            "think_tags": self._think_tags,
        }
        self.for_streams: list[_Repair] = [repair for name, repair in for_streams.items() if on.get(name)]
        self.for_bodies: list[_Repair] = [repair for name, repair in for_bodies.items() if on.get(name)]

    def line(self, line: bytes, event: Object | None) -> bytes:
        if event is None or not self._apply(self.for_streams, event, "delta"):
            return line
        start = line.find(b"{")
        try:
            loads(line[start:])
        except ValueError:
            return line  # the last line of several, the rest of which have gone
        return line[:start] + encode(dumps(event)) + line[len(line.rstrip(b"\r\n")) :]

    def end(self) -> bytes:
        return b""

    def whole(self, body: Object) -> bytes | None:
        return encode(dumps(body)) if self._apply(self.for_bodies, body, "message") else None

    def _apply(self, repairs: list[_Repair], event: Object, key: str) -> bool:
        choices = objects(event["choices"]) if "choices" in event else [{key: event.get("message")}]
        changes = [
            repair(mapping(choice.get(key)), position(choice.get("index"))) for choice in choices for repair in repairs
        ]
        return any(changes)

    def _call_index(self, delta: Object, choice: int) -> bool:
        """Open WebUI ignores a streamed call that has no index."""
        pieces = [piece for piece in objects(delta.get("tool_calls")) if piece.get("index") is None]
        for piece in pieces:
            ids, id = self._calls.setdefault(choice, []), string(piece.get("id"))
            if not ids or (id not in ids if id else mapping(piece.get("function")).get("name")):
                ids.append(id)
            piece["index"] = ids.index(id) if id else len(ids) - 1
        return bool(pieces)

    def _list_content(self, delta: Object, choice: int) -> bool:
        """Open WebUI shows a list as its Python repr."""
        if not isinstance(delta.get("content"), list):
            return False
        text, others = split_content(delta["content"])
        if any(mapping(part).get("type") not in ("thinking", "reference") for part in others):
            return False  # such as an image, which a text cannot hold
        delta["content"] = text
        if thought := forms.text_of({forms.CHUNKS: others}):
            delta[self._field] = string(delta.get(self._field)) + thought
        return True

    def _open_stream(self, delta: Object, choice: int) -> bool:
        """Supplying the tag lets the client do the splitting, so no token waits for the closing one."""
        text = string(delta.get("content"))
        if any(delta.get(field) for field in forms.TEXT_FIELDS):
            self._opened.add(choice)
        if choice in self._opened or not text.strip():
            return False
        self._opened.add(choice)
        start = text.lstrip()
        if any(start.startswith(opening) or opening.startswith(start) for opening, _ in self._policy.pairs):
            return False
        delta["content"] = self._policy.pairs[0][0] + text
        return True

    def _open_body(self, message: Object, choice: int) -> bool:
        text = string(message.get("content"))
        if (opened := tags.imply_opening(text, self._policy.pairs)) != text:
            message["content"] = opened
        return opened != text

    def _think_tags(self, message: Object, choice: int) -> bool:
        """Open WebUI looks for tags only in a stream."""
        found = tags.leading(string(message.get("content")), self._policy.pairs)
        if not found:
            return False
        block, answer = found
        given = "".join(string(message.get(field)) for field in forms.TEXT_FIELDS)
        if given and block["text"].strip() not in given:
            return False  # the reasoning came in a field, so this is part of the answer
        message["content"] = answer
        if not given:
            message[self._field] = block["text"]
        return True


def repairs_for(dialect: Dialect, policy: Policy, streamed: bool) -> Repairs | None:
    if not isinstance(dialect, ChatCompletions):
        return None
    repairs = Repairs(policy, dialect.text_field)
    return repairs if (repairs.for_streams if streamed else repairs.for_bodies) else None
