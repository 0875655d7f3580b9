"""Anthropic Messages, where reasoning is signed blocks among a message's content."""

import re
from collections import defaultdict
from collections.abc import Sequence

from ..model import Call, Json, Message, Object, Reply, Thought, Thoughts, by_form, text_of
from ..rules import parsers
from ..rules.keys import ON_MISS, UNSIGNED_BLOCKS, Key
from ..rules.policy import Policy
from ..wire.jsontext import integer, mapping, objects, string, strings
from . import layout
from .base import Assembler, Dialect, Form, arguments_text, split_content

THINKING = Key[str | None](
    "thinking",
    parsers.one_of("manual", "adaptive", "either"),
    None,
    "Messages: the model takes a budget (`manual`), an effort (`adaptive`) or `either`.",
)
THINKS_BY_DEFAULT = Key(
    "thinks_by_default", parsers.flag, False, "Messages: the model thinks unless it is told not to."
)
_STREAMED = ("text", "thinking", "signature", "partial_json")


class ContentBlocks(Form):
    """The thinking blocks of a message. The value is a layout of all its blocks."""

    name = "content_blocks"

    def thought(self, original: Json) -> Thought:
        return thought_of_blocks(self.name, original, layout.reasoning_in(original))


def thought_of_blocks(form: str, original: Json, blocks: list[Object]) -> Thought:
    return Thought(form, original, "".join(strings(blocks, "thinking")), strings(blocks, "signature", "data"))


def has_signature(block: Object) -> bool:
    return bool(string(block.get("signature")) or string(block.get("data")))


def is_thinking(block: Object) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking")


def _blocks(content: Json) -> list[Object]:
    return [{"type": "text", "text": content}] if content and isinstance(content, str) else objects(content)


class Messages(Dialect):
    name = "messages"
    endpoint = "/v1/messages"
    other_endpoints = ("/v1/messages/count_tokens",)
    forms = (ContentBlocks(),)
    keys = (ON_MISS, UNSIGNED_BLOCKS, THINKING, THINKS_BY_DEFAULT)
    streamed_texts = _STREAMED
    preamble_keys = ("system", "tools")
    effort_path = "output_config.effort"
    opening_events = ("message_start",)
    drops_foreign_signatures = True

    def error(self, message: str, kind: str) -> Object:
        return {"type": "error", "error": {"type": kind, "message": message}}

    def holds_pieces(self, event: Object) -> bool:
        return "delta" in event

    def assembler(self, policy: Policy) -> Assembler:
        return _MessagesAssembler(policy)

    def read(self, body: Object, policy: Policy) -> list[Message]:
        messages = [Message("system", 0, 0, *split_content(body["system"]))] if body.get("system") else []
        for at, item in enumerate(map(mapping, body["messages"])):
            blocks = _blocks(item.get("content"))
            if item.get("role") == "assistant":
                messages.append(_read_assistant(blocks, at))
                continue
            results = [block for block in blocks if block.get("type") == "tool_result"]
            for block in results:
                text, others = split_content(block.get("content"))
                messages.append(Message("tool", at, at + 1, text, others, answers=string(block.get("tool_use_id"))))
            rest = [block for block in blocks if block.get("type") != "tool_result"]
            if rest or not results:
                messages.append(
                    Message("system" if item.get("role") == "system" else "user", at, at + 1, *split_content(rest))
                )
        return messages

    def why_not_restorable(self, body: Object, policy: Policy) -> str:
        mode = mapping(body.get("thinking")).get("type")
        off = mode == "disabled" or (mode is None and policy[THINKING] and not policy[THINKS_BY_DEFAULT])
        return "thinking is off" if off else ""

    def sendable(self, stored: Thoughts, message: Message, body: Object, policy: Policy) -> Thoughts:
        if not (message.text or message.calls or message.attachments):
            return {}  # a message may not end in a thinking block
        blocks = [entry["item"] for entry in _layout(stored) if "item" in entry]
        if blocks and len(stored) == 1 and (all(map(has_signature, blocks)) or policy[UNSIGNED_BLOCKS]):
            return stored
        return _thoughts(layout.keep(_layout(stored), lambda block: policy[UNSIGNED_BLOCKS] or has_signature(block)))

    def from_text(self, text: str, usual_form: str, policy: Policy) -> Thoughts:
        return _thoughts([{"item": {"type": "thinking", "thinking": text}}]) if policy[UNSIGNED_BLOCKS] else {}

    def fill(self, thoughts: Thoughts, message: Message, filler: str, policy: Policy) -> Thoughts | None:
        return None if thoughts else self.from_text(filler, "", policy) or None

    def write(self, items: list[Json], message: Message, thoughts: Thoughts, policy: Policy) -> list[Json]:
        others = [block for block in _blocks(items[0].get("content")) if not is_thinking(block)]
        return [{**items[0], "content": layout.weave(_layout(thoughts), others)}]

    def with_failed_results(self, items: list[Json], after: Message, calls: Sequence[Call], text: str) -> list[Json]:
        failed = [{"type": "tool_result", "tool_use_id": call.id, "is_error": True, "content": text} for call in calls]
        if after.role == "assistant":
            return [*items[: after.end], {"role": "user", "content": failed}, *items[after.end :]]
        blocks = _blocks(items[after.start]["content"])
        content = sorted([*blocks, *failed], key=lambda block: block.get("type") != "tool_result")  # results go first
        return [*items[: after.start], items[after.start] | {"content": content}, *items[after.end :]]

    def needs_an_opening_thought(self, body: Object) -> bool:
        return mapping(body.get("thinking")).get("type") == "enabled"


def _thoughts(outline: list[Object]) -> Thoughts:
    return by_form(ContentBlocks().thought(outline)) if outline else {}


def _layout(thoughts: Thoughts) -> list[Object]:
    return list(thoughts[ContentBlocks.name].original) if ContentBlocks.name in thoughts else []


def _read_assistant(blocks: list[Object], at: int) -> Message:
    calls, others = [], []
    for block in blocks:
        if block.get("type") == "tool_use":
            calls.append(Call(string(block.get("id")), string(block.get("name")), arguments_text(block.get("input"))))
        elif not is_thinking(block):
            others.append(block)
    has_thinking = len(calls) + len(others) < len(blocks)
    thoughts = _thoughts(layout.outline(blocks, is_thinking)) if has_thinking else {}
    return Message("assistant", at, at + 1, *split_content(others), calls, thoughts)


class _MessagesAssembler(Assembler):
    may_end = re.compile(rb'"(?:message_delta|message_stop|error)"')

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._blocks: dict[int, Object] = {}
        self._pieces: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._closed: set[int] = set()
        self._stop = ""
        self._stop_details: Object = {}

    def add(self, event: Object) -> bool:
        kind, at, delta = event.get("type"), integer(event.get("index")), mapping(event.get("delta"))
        if kind == "content_block_delta":
            self.started = True
            for key in _STREAMED:
                if key in delta:
                    self._pieces[at][key].append(string(delta[key]))
        elif kind == "content_block_start":
            self._blocks[at] = mapping(event.get("content_block"))
        elif kind == "content_block_stop":
            self._closed.add(at)
        elif kind == "message_start":
            self.usage = dict(mapping(mapping(event.get("message")).get("usage")))
        elif kind in ("message_delta", "message_stop"):
            self.usage |= mapping(event.get("usage"))
            self._stop = string(delta.get("stop_reason")) or self._stop
            self._stop_details |= mapping(delta.get("stop_details"))
            self.ended = bool(self._stop) or kind == "message_stop"
        elif kind == "error" or event.get("error"):
            self.error = event.get("error")
        elif "content" in event:
            self._blocks = dict(enumerate(objects(event["content"])))
            self._closed = set(self._blocks)
            self.usage, self._stop = mapping(event.get("usage")), string(event.get("stop_reason"))
            self._stop_details = mapping(event.get("stop_details"))
            self.started = self.ended = True
        return self.ended and kind in ("message_delta", "message_stop")

    def unfinished_text(self) -> str:
        return "".join("".join(self._pieces[at].get("thinking", ())) for at in self._pieces if at not in self._closed)

    def refusal(self) -> str:
        return (string(self._stop_details.get("explanation")) or "(no reason given)") if self._stop == "refusal" else ""

    def replies(self) -> list[Reply]:
        blocks = []
        for at, block in sorted(self._blocks.items()):
            block = block | {key: string(block.get(key)) + "".join(texts) for key, texts in self._pieces[at].items()}
            if arguments := block.pop("partial_json", ""):
                block["input"] = arguments
            if at in self._closed or not is_thinking(block):
                blocks.append(block)
        message = _read_assistant(blocks, 0)
        shown = text_of(message.thoughts)
        reply = Reply(message.text, message.calls, message.thoughts, self._stop, shown, shown and ContentBlocks.name)
        return [reply] if blocks else []
