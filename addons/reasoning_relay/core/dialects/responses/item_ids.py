"""What a client drops of a reply's messages and calls: their ids, each message's `phase`, and where it ended."""

from ...model import Json, Object, Thought
from ...wire.jsontext import integer, objects, string
from ..base import Form, split_content
from .items import is_message, is_own


class ItemIds(Form):
    """The value has an entry for each message (`id`, `phase`, `length`) and each call (`id`, `call_id`)."""

    name = "item_labels"

    def thought(self, original: Json) -> Thought:
        return Thought(self.name, original)

    def join(self, first: Json, second: Json) -> Json:
        return first + second


def ids_of(items: list[Object]) -> list[Object]:
    entries = []
    for item in filter(is_own, items):
        entry = {name: item[name] for name in ("id", "call_id", "phase") if item.get(name)}
        length = {"length": _length(split_content(item.get("content"))[0])} if is_message(item) else {}
        entries.append(entry | length)
    return entries


def phases_only(entries: list[Object]) -> list[Object]:
    return [{"phase": entry.get("phase"), "length": 0} for entry in entries if "length" in entry]


def with_item_ids(items: list[Object], entries: Json) -> list[Object]:
    """What the client has sent stays. If it has joined messages, the last one's entry stands for them."""
    entries = objects(entries)
    found: dict[int, Object] = {}  # each item's entry, by its position
    if of_messages := [entry for entry in entries if "length" in entry]:
        items = _split_again(items, [integer(entry["length"]) for entry in of_messages])
        positions = [at for at, item in enumerate(items) if is_message(item)]
        found |= zip(reversed(positions), reversed(of_messages), strict=False)
    of_calls = {string(entry["call_id"]): entry for entry in entries if "call_id" in entry}
    found |= {at: entry for at, item in enumerate(items) if (entry := of_calls.get(string(item.get("call_id"))))}
    items = [_with_its_id(item, found.get(at, {})) for at, item in enumerate(items)]
    return _in_their_order(items, entries) if len(items) > 1 else items


def _in_their_order(items: list[Object], entries: list[Object]) -> list[Object]:
    """Chat Completions has a reply's text before its calls, wherever it stood."""
    order = {entry["id"]: at for at, entry in enumerate(entries) if string(entry.get("id"))}
    is_known = all(string(item.get("id")) in order for item in items)
    return sorted(items, key=lambda item: order[item["id"]]) if is_known else items


def _with_its_id(item: Object, entry: Object) -> Object:
    added = {name: entry[name] for name in ("id", "phase") if entry.get(name) and not item.get(name)}
    if "id" in added and isinstance(item.get("content"), str):  # with an id, it is taken only in the form of an output
        part = {"type": "output_text", "text": item["content"], "annotations": []}
        added |= {"type": "message", "status": "completed", "content": [part]}
    return item | added if added else item


def _split_again(items: list[Object], lengths: list[int]) -> list[Object]:
    """One message as the several that it was made of, if its text is still as long as theirs."""
    [at, *others] = [at for at, item in enumerate(items) if is_message(item)] or [-1]
    text = string(items[at].get("content")) if at >= 0 and not others else ""
    if len(lengths) < 2 or not all(lengths) or _length(text) != sum(lengths):
        return items
    ends = [end for end, letter in enumerate(text, 1) if not letter.isspace()]
    parts, start, letters = [], 0, 0
    for length in lengths:
        letters += length
        parts.append(items[at] | {"content": text[start : ends[letters - 1]].strip()})
        start = ends[letters - 1]
    return [*items[:at], *parts, *items[at + 1 :]]


def _length(text: str) -> int:
    """Without spaces, as clients respace."""
    return len("".join(text.split()))
