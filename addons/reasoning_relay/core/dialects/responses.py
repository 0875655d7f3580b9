"""OpenAI Responses, where one reply is a run of items and reasoning is an item among them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from ..model import Call, Json, Message, Object, Reply, Thought, Thoughts, by_form
from ..rules import parsers
from ..rules.keys import ON_MISS, SUMMARY_ONLY, TURNS, UNSIGNED_BLOCKS, Key
from ..rules.policy import Policy
from ..wire.jsontext import integer, mapping, objects, string, strings, with_member
from . import layout
from .base import Assembler, Dialect, Form, arguments_text, split_content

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
    "drop_lone_ids", parsers.flag, False, "Responses: the items of a reply that has no reasoning item lose their ids."
)
_ENCRYPTED = "reasoning.encrypted_content"
_CALLS = ("function_call", "custom_tool_call")
_RUN_BY_THE_CLIENT = (*_CALLS, "computer_call", "local_shell_call", "shell_call", "apply_patch_call")
_FROM_THE_CLIENT = ("", "item_reference", "mcp_approval_response", "compaction_trigger")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class OutputItems(Form):
    """The value is a layout of the reply's items."""

    name = "output_items"

    def thought(self, original: Json) -> Thought:
        return thought_of_items(self.name, original, layout.reasoning_in(original))


class Phases(Form):
    """The `phase` of each message item of a reply. It tells the model's commentary from its final answer."""

    name = "phases"

    def thought(self, original: Json) -> Thought:
        return Thought(self.name, original)


def thought_of_items(form: str, original: Json, items: list[Object]) -> Thought:
    parts = [part for item in items for key in ("summary", "content") for part in objects(item.get(key))]
    return Thought(
        form, original, "".join(strings(parts, "text")), strings(items, "encrypted_content"), strings(items, "id")
    )


def _is_reasoning(item: Object) -> bool:
    return item.get("type") == "reasoning"


def _is_message(item: Object) -> bool:
    return item.get("role") == "assistant"


def _runs(items: list[Object]) -> Iterator[tuple[bool, list[Object]]]:
    """Splits a history into replies and what lies between them. Any item but the client's own can be in a reply."""
    hosted = {string(item.get("call_id")) for item in items if _is_run_by_the_provider(item)} - {""}

    def is_from_the_client(item: Object) -> bool:
        if "role" in item and item.get("type", "message") == "message":
            return not _is_message(item)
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
    return _is_message(item) or string(item.get("type")).endswith(("_call", "reasoning", "_request", "_list_tools"))


def _is_run_by_the_provider(item: Object) -> bool:
    kind = string(item.get("type"))
    in_a_container = string(mapping(item.get("environment")).get("type")).startswith("container")
    return kind.endswith("_call") and (kind not in _RUN_BY_THE_CLIENT or in_a_container)


class Responses(Dialect):
    name = "responses"
    endpoint = "/responses"
    forms = (OutputItems(), Phases())
    keys = (ON_MISS, UNSIGNED_BLOCKS, SUMMARY_ONLY, PAIR_IDS, DROP_LONE_IDS, ASK_ENCRYPTED)
    streamed_texts = ("delta",)
    history_key = "input"
    preamble_keys = ("instructions", "tools")
    drops_foreign_signatures = True

    def items(self, body: Object) -> list[Json] | None:
        given = body.get("input")
        return [{"role": "user", "content": given}] if isinstance(given, str) else super().items(body)

    def holds_pieces(self, event: Object) -> bool:
        return "delta" in event

    def holds_arguments(self, event: Object) -> bool:
        return string(event.get("type")).startswith(("response.function_call_arg", "response.custom_tool_call_input"))

    def assembler(self, policy: Policy) -> Assembler:
        return _ResponsesAssembler(policy)

    def read(self, body: Object, policy: Policy) -> list[Message]:
        held = [body[key] for key in ("previous_response_id", "conversation", "prompt") if body.get(key)]
        instructions = string(body.get("instructions"))
        messages = [Message("system", 0, 0, instructions, held)] if instructions or held else []
        at = 0
        for is_reply, items in _runs([mapping(item) for item in self.items(body) or ()]):
            if is_reply:
                messages.append(_read_output(items, at))
            else:
                messages += [_read_input(item, index) for index, item in enumerate(items, at)]
            at += len(items)
        return messages

    def reusable(self, thoughts: Thoughts, body: Object) -> Thoughts:
        if body.get("store") is not False:
            return thoughts
        return {**_thoughts(layout.keep(_layout(thoughts), _stands_alone)), **_phases(thoughts)}

    def why_not_restorable(self, body: Object, policy: Policy) -> str:
        return "the provider holds the history" if body.get("previous_response_id") or body.get("conversation") else ""

    def sendable(self, stored: Thoughts, message: Message, body: Object, policy: Policy) -> Thoughts:
        items = [item for item in body["input"][message.start : message.end] if not _is_reasoning(item)]
        before = {
            at: [usable for item in run if (usable := _usable(item, items[at], body, policy))]
            for run, at in layout.runs(_layout(stored), items)
            if at is not None  # an item without the one that followed it is refused
        }
        woven = [entry for at, item in enumerate(items) for entry in (*before.get(at, ()), item)]
        lacks_phase = any(_is_message(item) and not item.get("phase") for item in items)
        return {**_thoughts(layout.outline(woven, _is_reasoning)), **(_phases(stored) if lacks_phase else {})}

    def lacking(self, sent: Thoughts, stored: Thoughts) -> Thoughts:
        return _phases(stored)

    def fill(self, thoughts: Thoughts, message: Message, filler: str, policy: Policy) -> Thoughts | None:
        if OutputItems.name in thoughts or not policy[UNSIGNED_BLOCKS]:
            return None
        item = {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": filler}]}
        return {**thoughts, **_thoughts([{"item": item}])}

    def write(self, items: list[Json], message: Message, thoughts: Thoughts, policy: Policy) -> list[Json]:
        others = [item for item in items if not _is_reasoning(item)]
        if Phases.name in thoughts:
            others = _with_phases(others, thoughts[Phases.name].original)
        if OutputItems.name not in thoughts:
            return _without_ids(others) if message.thoughts else others
        return layout.weave(_layout(thoughts), others)

    def with_failed_results(self, items: list[Json], after: Message, calls: Sequence[Call], text: str) -> list[Json]:
        kinds = {
            item.get("call_id"): item["type"] for item in objects(items[: after.end]) if item.get("type") in _CALLS
        }
        failed = [
            {"type": f"{kinds.get(call.id, _CALLS[0])}_output", "call_id": call.id, "output": text} for call in calls
        ]
        return [*items[: after.end], *failed, *items[after.end :]]

    def thinking_off(self, body: Object) -> Object:
        return {"reasoning": {"effort": "none"}}

    def adjust(self, body: Object, policy: Policy) -> tuple[Object, list[str]]:
        body = self._asking_for_encrypted(body, policy)
        if not policy[DROP_LONE_IDS] or not isinstance(items := body["input"], list):
            return body, []
        runs = _runs([mapping(item) for item in items])
        kept = [item for _, run in runs for item in (run if any(map(_is_reasoning, run)) else _without_ids(run))]
        return (
            (body, [])
            if kept == items
            else (body | {"input": kept}, ["left out the ids of items whose reasoning is lost"])
        )

    def _asking_for_encrypted(self, body: Object, policy: Policy) -> Object:
        include, ask = body.get("include") or [], policy[ASK_ENCRYPTED]
        wanted = policy[TURNS] != "none" and (ask == "always" or (ask == "unstored" and body.get("store") is False))
        if wanted and isinstance(include, list) and _ENCRYPTED not in include:
            return body | {"include": [*include, _ENCRYPTED]}
        return body


def _without_ids(items: list[Object]) -> list[Object]:
    """An id would ask for the reasoning item that came with it."""
    return [with_member(item, ["id"], None) if _is_own(item) else item for item in items]


def _phases(thoughts: Thoughts) -> Thoughts:
    return {form: thought for form, thought in thoughts.items() if form == Phases.name}


def _with_phases(items: list[Object], phases: list[str]) -> list[Object]:
    """If the client has joined messages, the last one's phase stands for them."""
    positions = [at for at, item in enumerate(items) if _is_message(item)]
    wanted = dict(zip(reversed(positions), reversed(phases), strict=False))
    return [
        item | {"phase": wanted[at]} if wanted.get(at) and not item.get("phase") else item
        for at, item in enumerate(items)
    ]


def _is_own(item: Object) -> bool:
    """A message or a call, which is whole without its id. A hosted tool's item is not."""
    return item.get("type") in _CALLS or _is_message(item)


def _stands_alone(item: Object) -> bool:
    """Whether the item holds the reasoning itself. One that does not only refers to the provider's stored copy."""
    return bool(item.get("encrypted_content") or item.get("content"))


def _usable(item: Object, follower: Object, body: Object, policy: Policy) -> Object | None:
    if not _stands_alone(item):
        paired = follower.get("id") or not policy[PAIR_IDS]
        return item if item.get("id") and paired and body.get("store") is not False else None
    if policy[SUMMARY_ONLY] and not item.get("encrypted_content"):
        return None
    if policy[PAIR_IDS] and not follower.get("id"):
        return {key: value for key, value in item.items() if key != "id"}
    return item


def _thoughts(outline: list[Object]) -> Thoughts:
    return by_form(OutputItems().thought(outline)) if outline else {}


def _layout(thoughts: Thoughts) -> list[Object]:
    return list(thoughts[OutputItems.name].original) if OutputItems.name in thoughts else []


def _read_input(item: Object, at: int) -> Message:
    if string(item.get("type")).endswith("_output"):
        text, others = split_content(item.get("output"))
        return Message("tool", at, at + 1, text, others, answers=string(item.get("call_id")))
    text, others = split_content(item.get("content", [item]))
    return Message("system" if item.get("role") in ("system", "developer") else "user", at, at + 1, text, others)


def _read_output(items: list[Object], at: int) -> Message:
    text = "".join(split_content(item.get("content"))[0] for item in items if _is_message(item))
    calls = [
        Call(
            string(item.get("call_id")),
            string(item.get("name")),
            arguments_text(item.get("arguments", item.get("input"))),
        )
        for item in items
        if item.get("type") in _CALLS
    ]
    hosted = [item for item in items if not _is_own(item) and not _is_reasoning(item)]
    return Message(
        "assistant", at, at + len(items), text, hosted, calls, _thoughts(layout.outline(items, _is_reasoning))
    )


class _ResponsesAssembler(Assembler):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._done: dict[int, Object] = {}
        self._open: dict[int, Object] = {}
        self._texts: dict[int, list[str]] = defaultdict(list)
        self._thinking: dict[int, list[str]] = defaultdict(list)
        self._status = ""

    def add(self, event: Object) -> bool:
        kind, at = string(event.get("type")), integer(event.get("output_index"))
        if kind.endswith(".delta"):
            self.started = True
            if kind == "response.output_text.delta":
                self._texts[at].append(string(event.get("delta")))
            elif kind.startswith("response.reasoning"):
                self._thinking[at].append(string(event.get("delta")))
        elif kind == "response.output_item.added":
            self._open[at] = mapping(event.get("item"))
        elif kind == "response.output_item.done":
            self._done[integer(event.get("output_index"), len(self._done))] = mapping(event.get("item"))
        elif kind in _ENDINGS or "output" in event:
            self._end(mapping(event.get("response", event)))
        elif kind == "error" or event.get("error"):
            self.error = event.get("error") or event
        return kind in _ENDINGS

    def unfinished_text(self) -> str:
        return "".join("".join(pieces) for at, pieces in self._thinking.items() if at not in self._done)

    def _end(self, response: Object) -> None:
        self.ended = self.started = True
        self._status = string(response.get("status"))
        self.usage, self.error = mapping(response.get("usage")), response.get("error") or self.error
        # The final list can be empty, and its ciphertexts can differ from those that the client was streamed.
        streamed = {string(item.get("id")): item for item in self._done.values() if item.get("encrypted_content")}
        if len(output := objects(response.get("output"))) >= len(self._done) and output:
            self._done = {at: streamed.get(string(item.get("id")) or "-", item) for at, item in enumerate(output)}
            self._open, self._texts = {}, defaultdict(list)

    def replies(self) -> list[Reply]:
        unfinished = {at: item for at, item in self._open.items() if not _is_reasoning(item)}
        for at, texts in self._texts.items():
            unfinished[at] = {
                "type": "message",
                "role": "assistant",
                **self._open.get(at, {}),
                "content": "".join(texts),
            }
        items = [item for _, item in sorted((unfinished | self._done).items())]
        message = _read_output(items, 0)
        phases = [string(item.get("phase")) for item in items if _is_message(item)]
        thoughts = {**message.thoughts, **(by_form(Phases().thought(phases)) if any(phases) else {})}
        return [Reply(message.text, message.calls, thoughts, self._status)] if items else []
