"""The kinds of item, and how a run of them reads as a message."""

from collections.abc import Iterator
from itertools import groupby

from ...model import Call, Json, Message, Object, Thought, Thoughts, by_form
from ...wire.jsontext import mapping, objects, string, strings
from .. import layout
from ..base import Form, arguments_text, split_content

CALLS = ("function_call", "custom_tool_call")
_RUN_BY_THE_CLIENT = (*CALLS, "computer_call", "local_shell_call", "shell_call", "apply_patch_call")
_FROM_THE_CLIENT = ("", "item_reference", "mcp_approval_response", "compaction_trigger")


class OutputItems(Form):
    """The value is a layout of the reply's items."""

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
    """A message or a call, which is whole without its id. A hosted tool's item is not."""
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
