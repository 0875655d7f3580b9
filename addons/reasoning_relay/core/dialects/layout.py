"""Reasoning that stands between the other items of a reply, and must return to the same places.

A layout lists a reply's items in order: `{"item": ...}` for reasoning, `{"kind": ..., "id": ...}` for the rest.
"""

from collections.abc import Callable, Iterator

from ..model import Json, Object
from ..wire.jsontext import mapping, objects, string


def outline(items: list[Object], is_reasoning: Callable[[Object], bool]) -> list[Object]:
    if not any(map(is_reasoning, items)):
        return []
    return [{"item": item} if is_reasoning(item) else _marker(item) for item in items]


def reasoning_in(layout: Json) -> list[Object]:
    return [mapping(entry["item"]) for entry in objects(layout) if "item" in entry]


def _marker(item: Object) -> Object:
    return {"kind": string(item.get("type")) or "message", "id": string(item.get("call_id") or item.get("id"))}


def keep(layout: list[Object], wanted: Callable[[Object], bool]) -> list[Object]:
    kept = [entry for entry in layout if "item" not in entry or wanted(entry["item"])]
    return kept if any("item" in entry for entry in kept) else []


def runs(layout: list[Object], items: list[Object]) -> Iterator[tuple[list[Object], int | None]]:
    """Each run of reasoning, with the position in `items` of what followed it: None if the client dropped that."""
    markers = [_marker(item) for item in items]
    named = {entry["id"] for entry in layout if entry.get("id")}
    run: list[Object] = []
    cursor = 0
    for entry in layout:
        if "item" in entry:
            run.append(entry["item"])
            continue
        position = _find(entry, markers, cursor, named)
        cursor = cursor if position is None else position + 1
        if run:
            yield run, position
            run = []
    if run:
        yield run, None


def _find(marker: Object, markers: list[Object], start: int, named: set[str]) -> int | None:
    """The next item with the marker's id, or else the next of its kind that no other marker names."""
    unnamed = None
    for at in range(start, len(markers)):
        if markers[at]["kind"] != marker["kind"]:
            continue
        if marker["id"] and markers[at]["id"] == marker["id"]:
            return at
        if unnamed is None and markers[at]["id"] not in named:
            unnamed = at
    return unnamed


def weave(layout: list[Object], items: list[Object]) -> list[Object]:
    """`items` with all the layout's reasoning, in order. A run that lost its place joins the next, never the end."""
    if len(layout) == 2 and len(items) == 1 and "item" in layout[0] and "item" not in layout[1]:
        return [layout[0]["item"], *items]  # the usual case: one thought, and then one call or text
    before: dict[int, list[Object]] = {}
    homeless: list[Object] = []
    last = 0
    for run, position in runs(layout, items):
        homeless += run
        if position is not None:
            before[position], homeless, last = homeless, [], position
    before[last] = before.get(last, []) + homeless
    return [entry for at, item in enumerate(items) for entry in (*before.get(at, ()), item)] or before[0]
