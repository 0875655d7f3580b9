"""OpenAI Responses, where one reply is a run of items and reasoning is an item among them."""

from collections import defaultdict
from itertools import groupby

from ..forms import OUTPUT_ITEMS, layout
from ..jsontext import mapping, objects, string
from ..rules.policy import Policy
from ..values import Call, Json, Message, Object, Reasoning, Reply
from .base import Assembler, Dialect, arguments_text, position, split_content

_ENCRYPTED = "reasoning.encrypted_content"
_CALLS = ("function_call", "custom_tool_call")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


def _is_reasoning(item: Object) -> bool:
    return item.get("type") == "reasoning"


def _is_output(item: Json) -> bool:
    item = mapping(item)
    kind = string(item.get("type"))
    return item.get("role") == "assistant" or kind.endswith("_call") or kind in ("reasoning", "mcp_list_tools")


class Responses(Dialect):
    name = "responses"
    endpoint = "/responses"
    endings = tuple(kind.encode() for kind in _ENDINGS)
    history_key = "input"
    preamble_keys = ("instructions", "tools")
    polices_signatures = True

    def items(self, body: Object) -> list[Json] | None:
        given = body.get("input")
        return [{"role": "user", "content": given}] if isinstance(given, str) else super().items(body)

    def assembler(self, policy: Policy) -> Assembler:
        return _ResponsesAssembler(policy)

    def read(self, body: Object, policy: Policy) -> list[Message]:
        held = [body[key] for key in ("previous_response_id", "conversation", "prompt") if body.get(key)]
        instructions = string(body.get("instructions"))
        messages = [Message("system", 0, 0, instructions, held)] if instructions or held else []
        at = 0
        for is_output, group in groupby(self.items(body) or (), _is_output):
            items = [mapping(item) for item in group]
            if is_output:
                messages.append(_read_output(items, at))
            else:
                messages += [_read_input(item, index) for index, item in enumerate(items, at)]
            at += len(items)
        return messages

    def lasting(self, reasoning: Reasoning, body: Object) -> Reasoning:
        if body.get("store") is not False:
            return reasoning
        kept = layout.keep(reasoning.get(OUTPUT_ITEMS, []), _stands_alone)
        return {OUTPUT_ITEMS: kept} if kept else {}

    def hindrance(self, body: Object, policy: Policy) -> str:
        return "the provider holds the history" if body.get("previous_response_id") or body.get("conversation") else ""

    def sendable(self, stored: Reasoning, message: Message, body: Object, policy: Policy) -> Reasoning:
        items = [item for item in body["input"][message.start : message.end] if not _is_reasoning(item)]
        before = {
            at: [usable for item in run if (usable := _usable(item, items[at], body, policy))]
            for run, at in layout.runs(stored.get(OUTPUT_ITEMS, []), items)
            if at is not None  # an item without the one that followed it is refused
        }
        woven = [entry for at, item in enumerate(items) for entry in (*before.get(at, ()), item)]
        return _reasoning_in(woven)

    def write(self, items: list[Json], message: Message, reasoning: Reasoning, policy: Policy) -> list[Json]:
        others = [item for item in items if not _is_reasoning(item)]
        if not reasoning and message.reasoning:  # an id would ask for the reasoning item that has gone
            return [
                {key: value for key, value in item.items() if key != "id"} if _is_own(item) else item for item in others
            ]
        return layout.weave(reasoning.get(OUTPUT_ITEMS, []), others)

    def adjust(self, body: Object, policy: Policy, notes: list[str]) -> Object:
        include = body.get("include") or []
        wanted = policy.ask_encrypted == "always" or (policy.ask_encrypted == "unstored" and body.get("store") is False)
        if wanted and policy.turns != "none" and isinstance(include, list) and _ENCRYPTED not in include:
            return body | {"include": [*include, _ENCRYPTED]}
        return body


def _is_own(item: Object) -> bool:
    """A message or a call, which is whole without its id. A hosted tool's item is not."""
    return item.get("type") in _CALLS or item.get("role") == "assistant"


def _stands_alone(item: Object) -> bool:
    """Otherwise only its id is of use, and only if the provider has stored the item."""
    return bool(item.get("encrypted_content") or item.get("content"))


def _usable(item: Object, follower: Object, body: Object, policy: Policy) -> Object | None:
    if not _stands_alone(item):
        paired = follower.get("id") or not policy.pair_ids
        return item if item.get("id") and paired and body.get("store") is not False else None
    if policy.summary_only and not item.get("encrypted_content"):
        return None
    if policy.pair_ids and not follower.get("id"):
        return {key: value for key, value in item.items() if key != "id"}
    return item


def _reasoning_in(items: list[Object]) -> Reasoning:
    outline = layout.outline(items, _is_reasoning)
    return {OUTPUT_ITEMS: outline} if outline else {}


def _read_input(item: Object, at: int) -> Message:
    if string(item.get("type")).endswith("_output"):
        text, others = split_content(item.get("output"))
        return Message("tool", at, at + 1, text, others, answers=string(item.get("call_id")))
    text, others = split_content(item.get("content", [item]))
    return Message("system" if item.get("role") in ("system", "developer") else "user", at, at + 1, text, others)


def _read_output(items: list[Object], at: int) -> Message:
    text = "".join(split_content(item.get("content"))[0] for item in items if item.get("role") == "assistant")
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
    return Message("assistant", at, at + len(items), text, hosted, calls, _reasoning_in(items))


class _ResponsesAssembler(Assembler):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._done: dict[int, Object] = {}
        self._open: dict[int, Object] = {}
        self._texts: dict[int, list[str]] = defaultdict(list)
        self._status = ""

    def add(self, event: Object) -> None:
        kind, at = string(event.get("type")), position(event.get("output_index"))
        if kind.endswith(".delta"):
            self.started = True
            if kind == "response.output_text.delta":
                self._texts[at].append(string(event.get("delta")))
        elif kind == "response.output_item.added":
            self._open[at] = mapping(event.get("item"))
        elif kind == "response.output_item.done":
            self._done[position(event.get("output_index"), len(self._done))] = mapping(event.get("item"))
        elif kind in _ENDINGS or "output" in event:
            self._end(mapping(event.get("response", event)))
        elif kind == "error" or event.get("error"):
            self.error = event.get("error") or event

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
        return [Reply(message.text, list(message.calls), message.reasoning, self._status)] if items else []
