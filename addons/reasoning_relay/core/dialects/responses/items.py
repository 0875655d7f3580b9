"""The kinds of item, how a run of them reads as a message, and the forms in which they are stored."""

from collections.abc import Iterator
from itertools import groupby

from ...model import Call, Json, Message, Object, Thought, Thoughts, by_form
from ...wire.jsontext import integer, mapping, objects, string, strings
from .. import layout
from ..base import Form, arguments_text, split_content

CALLS = ("function_call", "custom_tool_call")
ARGUMENT_EVENTS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_RUN_BY_THE_CLIENT = (*CALLS, "computer_call", "local_shell_call", "shell_call", "apply_patch_call")
_FROM_THE_CLIENT = ("", "item_reference", "mcp_approval_response", "compaction_trigger")


class OutputItems(Form):
    """The reasoning items of a reply. The value is a layout of all its items."""

    name = "output_items"

    def thought(self, original: Json) -> Thought:
        return thought_of_items(self.name, original, layout.reasoning_in(original))

    def join(self, first: Json, second: Json) -> Json:
        return first + second


def thought_of_items(form: str, original: Json, items: list[Object]) -> Thought:
    parts = [part for item in items for key in ("summary", "content") for part in objects(item.get(key))]
    return Thought(
        form, original, "".join(strings(parts, "text")), strings(items, "encrypted_content"), strings(items, "id")
    )


def is_reasoning(item: Object) -> bool:
    return item.get("type") == "reasoning"


def is_message(item: Object) -> bool:
    return item.get("role") == "assistant"


def runs(items: list[Object]) -> Iterator[tuple[bool, list[Object]]]:
    """Splits a history into replies and what lies between them. Any item but the client's own can be in a reply."""
    hosted = {string(item.get("call_id")) for item in items if _is_run_by_the_provider(item)} - {""}

    def is_from_the_client(item: Object) -> bool:
        if "role" in item and item.get("type", "message") == "message":
            return not is_message(item)
        kind = string(item.get("type"))
        is_a_result = kind.endswith("_call_output") and string(item.get("call_id")) not in hosted
        return (
            is_a_result or kind in _FROM_THE_CLIENT or (kind.endswith("_output") and item.get("execution") == "client")
        )

    for is_input, group in groupby(items, is_from_the_client):
        run = list(group)
        # An item that stands alone, as a compaction can, is a part of the prompt.
        yield not is_input and any(map(_is_from_the_model, run)), run


def _is_from_the_model(item: Object) -> bool:
    return is_message(item) or string(item.get("type")).endswith(("_call", "reasoning", "_request", "_list_tools"))


def _is_run_by_the_provider(item: Object) -> bool:
    kind = string(item.get("type"))
    in_a_container = string(mapping(item.get("environment")).get("type")).startswith("container")
    return kind.endswith("_call") and (kind not in _RUN_BY_THE_CLIENT or in_a_container)


def is_own(item: Object) -> bool:
    """Whether the item is a message or a call, which is whole without its id. A hosted tool's item is not."""
    return item.get("type") in CALLS or is_message(item)


def thoughts_of(outline: list[Object]) -> Thoughts:
    return by_form(OutputItems().thought(outline)) if outline else {}


def layout_in(thoughts: Thoughts) -> list[Object]:
    return list(thoughts[OutputItems.name].original) if OutputItems.name in thoughts else []


def read_input(item: Object, at: int) -> Message:
    if string(item.get("type")).endswith("_output"):
        text, others = split_content(item.get("output"))
        return Message("tool", at, at + 1, text, others, answers=string(item.get("call_id")))
    text, others = split_content(item.get("content", [item]))
    return Message("system" if item.get("role") in ("system", "developer") else "user", at, at + 1, text, others)


def read_output(items: list[Object], at: int) -> Message:
    text = "".join(split_content(item.get("content"))[0] for item in items if is_message(item))
    calls = [
        Call(
            string(item.get("call_id")),
            string(item.get("name")),
            arguments_text(item.get("arguments", item.get("input"))),
        )
        for item in items
        if item.get("type") in CALLS
    ]
    hosted = [item for item in items if not is_own(item) and not is_reasoning(item)]
    return Message(
        "assistant", at, at + len(items), text, hosted, calls, thoughts_of(layout.outline(items, is_reasoning))
    )


class ItemIds(Form):
    """What a client drops of a reply's messages and calls: their ids, each message's `phase`, and where it ended.

    The value has an entry for each message (`id`, `phase`, `length`) and each call (`id`, `call_id`).
    """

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
    """The items, with the ids and phases that the client has dropped.

    If it has joined messages, the last one's entry stands for them.
    """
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
    """Puts the items back in the order in which they came.

    Chat Completions has a reply's text before its calls, wherever it stood.
    """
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
    """The length of a text without its spaces, as clients change those."""
    return len("".join(text.split()))
