"""Signatures that hold only while all before them is unchanged.

Earlier reasoning is no part of that. But each block names the one before it, so only the oldest may be left out.
"""

import hashlib

from ..dialects import Dialect
from ..model import Json, Message, Object, Thoughts
from ..rules.policy import Policy
from ..wire.jsontext import bytes_to_hash

_ENDING = 32  # characters of a signature, which tell it from any other
_CACHE_MARK, _PLAIN_TEXT = {"cache_control"}, {"type", "text"}


class Prefix:
    """A running digest of a request, and the last signature in it."""

    def __init__(self, dialect: Dialect, body: Object, policy: Policy) -> None:
        self._dialect, self._policy = dialect, policy
        self._items, self._done = dialect.items(body) or [], 0
        self._hash, self._last_signature = hashlib.sha256(), ""
        self._add([body.get(key) or None for key in dialect.preamble_keys])

    @staticmethod
    def of(dialect: Dialect, body: Object, policy: Policy, end: int | None = None) -> "Prefix":
        """The prefix of a request as it stands, up to the item at `end`."""
        prefix = Prefix(dialect, body, policy)
        for message in dialect.read(body, policy):
            if message.thoughts and (end is None or message.end <= end):
                prefix.add_reply(message, message.thoughts)
        prefix.advance_to(end)
        return prefix

    def advance_to(self, end: int | None) -> None:
        """Takes in the items before that position, or all that are left."""
        items = self._items[self._done : end]
        self._add(items)
        self._done += len(items)

    def add_reply(self, message: Message, sent: Thoughts) -> None:
        """Takes in an assistant message, with the reasoning that it is sent with."""
        self.advance_to(message.start)
        items, self._done = self._items[message.start : message.end], message.end
        self._add(self._dialect.write(items, message, {}, self._policy) if message.thoughts else items)
        for thought in sent.values():
            self._last_signature = thought.signatures[-1] if thought.signatures else self._last_signature

    def _add(self, items: list[Json]) -> None:
        for item in items:
            self._hash.update(bytes_to_hash(_significant(item)))

    def mark(self) -> str:
        """A digest of the prefix so far, to store with the reply that comes next."""
        return f"{self._hash.hexdigest()[:24]} {self._last_signature[-_ENDING:]}"

    def fits(self, mark: str) -> bool:
        """Whether a reply with this mark was made after the same prefix.

        A reply with no mark is tried. If it is refused, that heals.
        """
        ours = self.mark()
        return not mark or mark == ours or (not self._last_signature and mark.startswith(ours))


def _significant(item: Json) -> Json:
    """The part of a value that a signature is bound to.

    Clients move their cache marks forward at each step, and spell a text as a block to hold one.
    """
    if isinstance(item, list):
        if len(item) == 1 and isinstance(only := item[0], dict) and only.keys() - _CACHE_MARK == _PLAIN_TEXT:
            return only["text"]
        return list(map(_significant, item))
    if not isinstance(item, dict):
        return item
    kept = {name: item[name] for name in sorted(item) if name != "cache_control"}
    if "content" in kept:
        kept["content"] = _significant(kept["content"])
    return kept
