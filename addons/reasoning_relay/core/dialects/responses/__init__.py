"""OpenAI Responses, where one reply is a run of items and reasoning is an item among them."""

from collections.abc import Sequence

from ...model import Call, Json, Message, Object, Thoughts, by_form, is_signed, text_of
from ...rules import parsers
from ...rules.keys import ON_MISS, SUMMARY_ONLY, TURNS, UNSIGNED_BLOCKS, UNTOUCHED, Key
from ...rules.policy import Policy
from ...wire.jsontext import mapping, objects, string, with_member
from .. import layout
from ..base import Assembler, Dialect, Rewriter
from ..inline import tag_pairs
from .events import LeakedTags, ResponsesAssembler
from .items import (
    CALLS,
    ItemIds,
    OutputItems,
    is_own,
    is_reasoning,
    layout_in,
    phases_only,
    read_input,
    read_output,
    runs,
    thoughts_of,
    with_item_ids,
)

PAIR_IDS = Key(
    "pair_ids", parsers.flag, False, "Responses: a reasoning item keeps its id only if the next item has one."
)
ASK_ENCRYPTED = Key(
    "ask_encrypted",
    parsers.one_of("always", "unstored", "never"),
    "unstored",
    "Responses: add `reasoning.encrypted_content` to `include`: `always`, `never`, or if `store` is false.",
)
DROP_LONE_IDS = Key(
    "drop_lone_ids",
    parsers.flag,
    False,
    "Responses: the items of a reply that has no reasoning item lose their ids.",
    if_untouched="cancelled",
)
RESTORE_IDS = Key(
    "restore_ids",
    parsers.flag,
    False,
    "Responses: a reply's messages and calls get their ids back with its reasoning. The bridge always does that.",
)
MOVE_EFFORT = Key(
    "move_effort",
    parsers.flag,
    False,
    "Responses: `reasoning_effort` becomes `reasoning.effort`. Shipped for every host.",
    if_untouched="cancelled",
)
_ENCRYPTED = "reasoning.encrypted_content"


class Responses(Dialect):
    name = "responses"
    endpoint = "/responses"
    forms = (OutputItems(), ItemIds())
    keys = (ON_MISS, UNSIGNED_BLOCKS, SUMMARY_ONLY, PAIR_IDS, DROP_LONE_IDS, RESTORE_IDS, ASK_ENCRYPTED, MOVE_EFFORT)
    streamed_texts = ("delta",)
    history_key = "input"
    effort_path = "reasoning.effort"
    opening_events = ("response.created", "response.queued", "response.in_progress")
    preamble_keys = ("instructions", "tools")
    drops_foreign_signatures = True
    repairs_calls = True

    def items(self, body: Object) -> list[Json] | None:
        given = body.get("input")
        return [{"role": "user", "content": given}] if isinstance(given, str) else super().items(body)

    def holds_pieces(self, event: Object) -> bool:
        return "delta" in event

    def holds_arguments(self, event: Object) -> bool:
        return string(event.get("type")).startswith(("response.function_call_arg", "response.custom_tool_call_input"))

    def assembler(self, policy: Policy) -> Assembler:
        return ResponsesAssembler(policy)

    def read(self, body: Object, policy: Policy) -> list[Message]:
        held = [body[key] for key in ("previous_response_id", "conversation", "prompt") if body.get(key)]
        instructions = string(body.get("instructions"))
        messages = [Message("system", 0, 0, instructions, held)] if instructions or held else []
        at = 0
        for is_reply, items in runs([mapping(item) for item in self.items(body) or ()]):
            if is_reply:
                messages.append(read_output(items, at))
            else:
                messages += [read_input(item, index) for index, item in enumerate(items, at)]
            at += len(items)
        return messages

    def reusable(self, thoughts: Thoughts, body: Object) -> Thoughts:
        if body.get("store") is not False:
            return thoughts
        return {**thoughts_of(layout.keep(layout_in(thoughts), _stands_alone)), **_ids_in(thoughts)}

    def why_not_restorable(self, body: Object, policy: Policy) -> str:
        return "the provider holds the history" if body.get("previous_response_id") or body.get("conversation") else ""

    def sendable(self, stored: Thoughts, message: Message, body: Object, policy: Policy) -> Thoughts:
        items = [item for item in body["input"][message.start : message.end] if not is_reasoning(item)]
        entries = stored[ItemIds.name].original if ItemIds.name in stored else []
        # An id asks for the reasoning item that came with it, so ids go back only if all of those do.
        with_ids = _placed(stored, with_item_ids(items, entries), body, policy) if policy[RESTORE_IDS] else []
        if sum(map(is_reasoning, with_ids)) == len(layout.reasoning_in(layout_in(stored))) > 0:
            return {**thoughts_of(layout.outline(with_ids, is_reasoning)), **_ids_in(stored)}
        phases = phases_only(entries)
        phased = with_item_ids(items, phases)
        woven = layout.outline(_placed(stored, phased, body, policy), is_reasoning)
        return {**thoughts_of(woven), **(by_form(ItemIds().thought(phases)) if phased != items else {})}

    def lacking(self, sent: Thoughts, stored: Thoughts) -> Thoughts:
        return {form: ItemIds().thought(phases_only(one.original)) for form, one in _ids_in(stored).items()}

    def from_text(self, text: str, usual_form: str, policy: Policy) -> Thoughts:
        item = {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": text}]}
        return thoughts_of([{"item": item}]) if policy[UNSIGNED_BLOCKS] else {}

    def fill(self, thoughts: Thoughts, message: Message, filler: str, policy: Policy) -> Thoughts | None:
        added = {} if OutputItems.name in thoughts else self.from_text(filler, "", policy)
        return {**thoughts, **added} if added else None

    def write(self, items: list[Json], message: Message, thoughts: Thoughts, policy: Policy) -> list[Json]:
        others = [item for item in items if not is_reasoning(item)]
        if ItemIds.name in thoughts:
            others = with_item_ids(others, thoughts[ItemIds.name].original)
        if OutputItems.name not in thoughts:
            return _without_ids(others) if message.thoughts else others
        return layout.weave(layout_in(thoughts), others)

    def with_failed_results(self, items: list[Json], after: Message, calls: Sequence[Call], text: str) -> list[Json]:
        kinds = {item.get("call_id"): item["type"] for item in objects(items[: after.end]) if item.get("type") in CALLS}
        failed = [
            {"type": f"{kinds.get(call.id, CALLS[0])}_output", "call_id": call.id, "output": text} for call in calls
        ]
        return [*items[: after.end], *failed, *items[after.end :]]

    def with_calls(self, items: list[Json], calls: Sequence[Call]) -> list[Json]:
        waiting = iter(calls)
        return [_written(next(waiting), item) if mapping(item).get("type") in CALLS else item for item in items]

    def answers_a_call(self, item: Json) -> bool:
        return mapping(item).get("type") in [f"{kind}_output" for kind in CALLS]

    def as_result_of(self, call: Call, item: Object) -> Object:
        return item | {"call_id": call.id, "output": item.get("output") or ""}

    def repairs(self, policy: Policy, streamed: bool, restored: Sequence[Thoughts]) -> list[Rewriter]:
        has_plain_items = any(text_of(thoughts) and not is_signed(thoughts) for thoughts in restored)
        return [LeakedTags(tag_pairs(policy))] if has_plain_items else []

    def thinking_off(self, body: Object) -> Object:
        return {"reasoning": {"effort": "none"}}

    def adjust(self, body: Object, policy: Policy) -> tuple[Object, list[str]]:
        body, moved = _with_effort_moved(self._asking_for_encrypted(body, policy), policy)
        body, dropped = _without_lone_ids(body, policy)
        return body, moved + dropped

    def _asking_for_encrypted(self, body: Object, policy: Policy) -> Object:
        include, ask = body.get("include") or [], policy[ASK_ENCRYPTED]
        restores = policy[TURNS] != "none" and not policy[UNTOUCHED]
        wanted = restores and (ask == "always" or (ask == "unstored" and body.get("store") is False))
        if wanted and isinstance(include, list) and _ENCRYPTED not in include:
            return body | {"include": [*include, _ENCRYPTED]}
        return body


def _written(call: Call, item: Object) -> Object:
    arguments = {"arguments": call.arguments} if item["type"] == "function_call" else {}  # other input is free text
    return item | {"call_id": call.id, "name": call.name, **arguments}


def _ids_in(thoughts: Thoughts) -> Thoughts:
    return {form: thought for form, thought in thoughts.items() if form == ItemIds.name}


def _placed(stored: Thoughts, items: list[Object], body: Object, policy: Policy) -> list[Object]:
    """The items, with each stored reasoning item that can stand where it stood."""
    before = {
        at: [usable for item in run if (usable := _usable(item, items[at], body, policy))]
        for run, at in layout.runs(layout_in(stored), items)
        if at is not None  # an item without the one that followed it is refused
    }
    return [entry for at, item in enumerate(items) for entry in (*before.get(at, ()), item)]


def _with_effort_moved(body: Object, policy: Policy) -> tuple[Object, list[str]]:
    if not policy[MOVE_EFFORT] or "reasoning_effort" not in body:
        return body, []
    effort = mapping(body.get("reasoning")).get("effort") or body["reasoning_effort"]
    moved = with_member(with_member(body, ["reasoning_effort"], None), ["reasoning", "effort"], effort)
    return moved, ["moved reasoning_effort to reasoning.effort"]


def _without_lone_ids(body: Object, policy: Policy) -> tuple[Object, list[str]]:
    if not policy[DROP_LONE_IDS] or not isinstance(items := body["input"], list):
        return body, []
    kept = [
        item
        for _, run in runs(list(map(mapping, items)))
        for item in (run if any(map(is_reasoning, run)) else _without_ids(run))
    ]
    if kept == items:
        return body, []
    return body | {"input": kept}, ["left out the ids of items whose reasoning is lost"]


def _without_ids(items: list[Object]) -> list[Object]:
    """The items without their ids, as an id would ask for the reasoning item that came with it."""
    return [with_member(item, ["id"], None) if is_own(item) else item for item in items]


def _stands_alone(item: Object) -> bool:
    """Whether the item holds the reasoning itself. One that does not only refers to the provider's stored copy."""
    return bool(item.get("encrypted_content") or item.get("content"))


def _usable(item: Object, follower: Object, body: Object, policy: Policy) -> Object | None:
    if not _stands_alone(item):
        paired = follower.get("id") or not policy[PAIR_IDS]
        return item if item.get("id") and paired and body.get("store") is not False else None
    if policy[SUMMARY_ONLY] and not item.get("encrypted_content"):
        return None
    item = with_member(item, ["status"], None) if policy[RESTORE_IDS] else item  # Azure refuses it
    return with_member(item, ["id"], None) if policy[PAIR_IDS] and not follower.get("id") else item
