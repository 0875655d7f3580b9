"""Reasoning as a list of blocks: those of Messages and Responses as gateways pass them on, and parts of `content`."""

from collections.abc import Sequence

from ....model import Json, Object, Thought
from ....rules.policy import Policy
from ....wire.jsontext import mapping, objects, string, strings
from ...messages import has_signature, thought_of_blocks
from ...responses.items import thought_of_items
from .base import ChatForm, Draft

_BODIES = ("thinking", "summary", "reasoning", "content", "text")  # where a part may have its text


class ThinkingBlocks(ChatForm):
    name = "thinking_blocks"
    can_be_the_field = False
    streamed_texts = ("thinking", "signature")

    def thought(self, original: Json) -> Thought:
        return thought_of_blocks(self.name, original, objects(original))

    def assemble(self, draft: Draft, policy: Policy) -> Json:
        pieces = draft.entries(self.name)
        return (_merge_blocks(pieces) if draft.is_streamed else pieces) or None

    def returnable(self, value: Json, policy: Policy) -> Json:
        return [block for block in value if has_signature(block)] or None


def _merge_blocks(pieces: list[Object]) -> list[Object]:
    """Joins streamed pieces to whole blocks.

    A signature closes a block. The piece that brings it may repeat the block's whole text.
    """
    blocks: list[Object] = []
    texts: list[str] = []
    for piece in pieces:
        if piece.get("type") == "redacted_thinking":
            blocks.append(piece)
        elif signature := piece.get("signature"):
            text, last = "".join(texts), string(piece.get("thinking"))
            whole = text if last == text else text + last
            blocks.append({"type": "thinking", "thinking": whole, "signature": signature})
            texts = []
        else:
            texts.append(string(piece.get("thinking")))
    return blocks + ([{"type": "thinking", "thinking": "".join(texts)}] if any(texts) else [])


class ReasoningItems(ChatForm):
    name = "reasoning_items"
    can_be_the_field = False

    def thought(self, original: Json) -> Thought:
        return thought_of_items(self.name, original, objects(original))

    def assemble(self, draft: Draft, policy: Policy) -> Json:
        """Collects the items. An item that comes again under the same id replaces the earlier one."""
        items = {string(item.get("id")) or at: item for at, item in enumerate(draft.entries(self.name))}
        return list(items.values()) or None


def is_chunk(part: Json) -> bool:
    return mapping(part).get("type") in ("thinking", "reasoning", "redacted_thinking")


def text_of_chunks(chunks: Json) -> str:
    text = ""
    for chunk in objects(chunks):
        body = chunk.get(_body_of(chunk))
        text += body if isinstance(body, str) else "".join([string(part.get("text")) for part in objects(body)])
    return text


def _body_of(chunk: Object) -> str:
    for name in _BODIES:
        if name in chunk:
            return name
    return ""


def _signatures(chunk: Object) -> tuple[str, ...]:
    return strings([chunk, *objects(chunk.get("summary"))], "signature", "data")


def _is_opaque(chunk: Object) -> bool:
    return bool(strings([chunk, *objects(chunk.get("summary"))], "data"))


def _chunk(text: str) -> Object:
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


def _merged(pieces: list[Object]) -> Object:
    """One part, in the shape that its pieces have."""
    first, text = pieces[0], text_of_chunks(pieces)
    signature = {"signature": found[-1]} if (found := _signatures(pieces[-1])) else {}
    body = _body_of(first) or "thinking"
    if _is_opaque(first):
        return first
    if body == "summary":
        return {"type": first["type"], body: [{"type": "summary_text", "text": text} | signature]}
    if isinstance(first.get(body), str):
        return {"type": first["type"], body: text} | signature
    kind = next(iter(strings(objects(first.get(body)), "type")), "text") if body == "content" else "text"
    return {"type": first["type"], body: [{"type": kind, "text": text}]} | signature


class ThinkingChunks(ChatForm):
    name = "thinking_chunks"
    is_a_member = False

    def thought(self, original: Json) -> Thought:
        signatures = tuple(signature for chunk in objects(original) for signature in _signatures(chunk))
        return Thought(self.name, original, text_of_chunks(original), signatures)

    def read(self, message: Object, policy: Policy) -> Json:
        content = message.get("content")
        return (list(filter(is_chunk, content)) or None) if isinstance(content, list) else None

    def write(self, message: Object, value: Json, policy: Policy) -> Object:
        content = message.get("content")
        if isinstance(content, list):
            return message | {"content": [*(value or ()), *(part for part in content if not is_chunk(part))] or ""}
        return message | {"content": [*(value or ()), *([{"type": "text", "text": content}] if content else [])]}

    def assemble(self, draft: Draft, policy: Policy) -> Json:
        """Joins streamed pieces to whole chunks.

        `closed` can be true on many pieces of one chunk, so only a signature ends it.
        """
        groups: list[list[Object]] = []
        for piece in filter(is_chunk, draft.entries("content")):
            if not groups or _signatures(groups[-1][-1]) or _is_opaque(piece):
                groups.append([])
            groups[-1].append(piece)
        return list(map(_merged, groups)) or None

    def names_in_errors(self, thought: Thought) -> Sequence[str]:
        return strings(objects(thought.original), "type")

    def from_text(self, text: str, policy: Policy) -> Thought:
        return self.thought([_chunk(text)])
