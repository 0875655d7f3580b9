"""Anthropic Messages, where reasoning is signed blocks among a message's content."""

from collections import defaultdict

from ..forms import CONTENT_BLOCKS, is_sealed, layout
from ..jsontext import mapping, objects, string
from ..rules.policy import Policy
from ..values import Call, Json, Message, Object, Reasoning, Reply
from .base import Assembler, Dialect, arguments_text, position, split_content


def is_thinking(block: Object) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking")


def _blocks(content: Json) -> list[Object]:
    return [{"type": "text", "text": content}] if content and isinstance(content, str) else objects(content)


class Messages(Dialect):
    name = "messages"
    endpoint = "/v1/messages"
    other_endpoints = ("/v1/messages/count_tokens",)
    endings = (b"message_",)
    preamble_keys = ("system", "tools")
    polices_signatures = True

    def error(self, message: str, kind: str) -> Object:
        return {"type": "error", "error": {"type": kind, "message": message}}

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

    def hindrance(self, body: Object, policy: Policy) -> str:
        mode = mapping(body.get("thinking")).get("type")
        off = mode == "disabled" or (mode is None and policy.thinking and not policy.thinks_by_default)
        return "thinking is off" if off else ""

    def sendable(self, stored: Reasoning, message: Message, body: Object, policy: Policy) -> Reasoning:
        if not (message.text or message.calls or message.attachments):
            return {}  # a message may not end in a thinking block
        kept = layout.keep(stored.get(CONTENT_BLOCKS, []), lambda block: policy.unsigned_blocks or is_sealed(block))
        return {CONTENT_BLOCKS: kept} if kept else {}

    def fill(self, reasoning: Reasoning, message: Message, policy: Policy) -> Reasoning:
        if reasoning or not policy.unsigned_blocks:
            return reasoning
        return {CONTENT_BLOCKS: [{"item": {"type": "thinking", "thinking": policy.on_miss}}]}

    def write(self, items: list[Json], message: Message, reasoning: Reasoning, policy: Policy) -> list[Json]:
        others = [block for block in _blocks(items[0].get("content")) if not is_thinking(block)]
        return [{**items[0], "content": layout.weave(reasoning.get(CONTENT_BLOCKS, []), others)}]

    def adjust(self, body: Object, policy: Policy, notes: list[str]) -> Object:
        """In manual mode a running turn must open with a thinking block. Without it, go on without thinking."""
        if not policy.thinking_off_on_miss or mapping(body.get("thinking")).get("type") != "enabled":
            return body
        turn: list[Message] = []
        previous = ""
        for message in self.read(body, policy):
            if message.role == "user" and previous != "tool":  # text beside tool results is the same turn
                turn = []
            elif message.role == "assistant":
                turn.append(message)
            previous = message.role
        if not turn or turn[0].reasoning:
            return body
        notes.append("thinking is off for this step, as the block that opened the turn is lost")
        items = list(body["messages"])
        for message in turn:
            items[message.start : message.end] = self.write([items[message.start]], message, {}, policy)
        return body | {"thinking": {"type": "disabled"}, "messages": items}


def _read_assistant(blocks: list[Object], at: int) -> Message:
    calls = [
        Call(string(block.get("id")), string(block.get("name")), arguments_text(block.get("input")))
        for block in blocks
        if block.get("type") == "tool_use"
    ]
    text, hosted = split_content(
        [block for block in blocks if not is_thinking(block) and block.get("type") != "tool_use"]
    )
    outline = layout.outline(blocks, is_thinking)
    return Message("assistant", at, at + 1, text, hosted, calls, {CONTENT_BLOCKS: outline} if outline else {})


class _MessagesAssembler(Assembler):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._blocks: dict[int, Object] = {}
        self._pieces: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._closed: set[int] = set()
        self._stop = ""

    def add(self, event: Object) -> None:
        kind, at, delta = event.get("type"), position(event.get("index")), mapping(event.get("delta"))
        if kind == "content_block_delta":
            self.started = True
            for key in ("text", "thinking", "signature", "partial_json"):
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
            self.ended = bool(self._stop) or kind == "message_stop"
        elif kind == "error":
            self.error = event.get("error")
        elif "content" in event:
            self._blocks = dict(enumerate(objects(event["content"])))
            self._closed = set(self._blocks)
            self.usage, self._stop = mapping(event.get("usage")), string(event.get("stop_reason"))
            self.started = self.ended = True

    def replies(self) -> list[Reply]:
        blocks = []
        for at, block in sorted(self._blocks.items()):
            block = block | {key: string(block.get(key)) + "".join(texts) for key, texts in self._pieces[at].items()}
            if arguments := block.pop("partial_json", ""):
                block["input"] = arguments
            if at in self._closed or not is_thinking(block):
                blocks.append(block)
        message = _read_assistant(blocks, 0)
        return [Reply(message.text, list(message.calls), message.reasoning, self._stop)] if blocks else []
