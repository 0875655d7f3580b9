"""Where two JSON values differ."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import NamedTuple

from ..logtext import printable
from ..model import Json
from .jsontext import dumps

ABSENT = object()
_MOST_ALIGNED = 500  # entries; aligning takes time by the square


class Difference(NamedTuple):
    path: str
    old: Json
    new: Json


def differences(old: Json, new: Json, path: str = "") -> Iterator[Difference]:
    """It ignores the order of keys. A path gives an entry's position in the new list, or if it has gone, in the old."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from differences(old.get(key, ABSENT), new.get(key, ABSENT), f"{path}.{printable(key)}".lstrip("."))
    elif isinstance(old, list) and isinstance(new, list):
        for was_at, at in _pairs(old, new):
            was, now = ABSENT if was_at is None else old[was_at], ABSENT if at is None else new[at]
            yield from differences(was, now, f"{path}[{was_at if at is None else at}]")
    elif old is ABSENT or new is ABSENT or (old, type(old)) != (new, type(new)):
        yield Difference(path, old, new)


def _pairs(old: list[Json], new: list[Json]) -> Iterator[tuple[int | None, int | None]]:
    """So that one entry more or less does not make all the later ones differ."""
    if len(old) == len(new) or max(len(old), len(new)) > _MOST_ALIGNED:
        yield from zip_longest(range(len(old)), range(len(new)))
        return
    matcher = SequenceMatcher(None, list(map(_likeness, old)), list(map(_likeness, new)), autojunk=False)
    for _, old_start, old_end, start, end in matcher.get_opcodes():
        yield from zip_longest(range(old_start, old_end), range(start, end))


def _likeness(entry: Json) -> str:
    """What stays of a message or an item when reasoning is added to it."""
    names = "role", "type", "call_id", "tool_call_id", "tool_calls", "content", "text"
    return dumps([entry.get(name) for name in names] if isinstance(entry, dict) else entry)
