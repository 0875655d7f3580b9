"""The blocks of the Messages API and the items of the Responses API, as gateways such as LiteLLM pass them on."""

from ....model import Json, Object, Thought
from ....rules.policy import Policy
from ....wire.jsontext import objects, string
from ...messages import has_signature, thought_of_blocks
from ...responses import thought_of_items
from .base import ChatForm, Draft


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
    """A signature closes a block. The piece that brings it may repeat the block's whole text."""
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
        """An item that comes again under the same id replaces the earlier one."""
        items = {string(item.get("id")) or at: item for at, item in enumerate(draft.entries(self.name))}
        return list(items.values()) or None
