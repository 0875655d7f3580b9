"""Parts of type `thinking` in a list-valued `content`, as Mistral sends them."""

from ....model import Json, Object, Thought
from ....rules.policy import Policy
from ....wire.jsontext import mapping, objects, strings
from ...base import split_content
from .base import ChatForm, Draft


def is_chunk(part: Json) -> bool:
    return mapping(part).get("type") == "thinking"


def text_of_chunks(chunks: Json) -> str:
    return "".join(split_content(chunk.get("thinking"))[0] for chunk in objects(chunks))


def _chunk(text: str) -> Object:
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


class ThinkingChunks(ChatForm):
    name = "thinking_chunks"
    is_a_member = False

    def thought(self, original: Json) -> Thought:
        return Thought(self.name, original, text_of_chunks(original), strings(objects(original), "signature"))

    def read(self, message: Object, policy: Policy) -> Json:
        return list(filter(is_chunk, objects(message.get("content")))) or None

    def write(self, message: Object, value: Json, policy: Policy) -> Object:
        content = message.get("content")
        if isinstance(content, list):
            return message | {"content": [*(value or ()), *(part for part in content if not is_chunk(part))] or ""}
        return message | {"content": [*(value or ()), *([{"type": "text", "text": content}] if content else [])]}

    def assemble(self, draft: Draft, policy: Policy) -> Json:
        """`closed` can be true on many pieces of one chunk, so only a signature ends it."""
        groups: list[list[Object]] = []
        for piece in filter(is_chunk, draft.entries("content")):
            if not groups or groups[-1][-1].get("signature"):
                groups.append([])
            groups[-1].append(piece)
        signed = [{"signature": group[-1]["signature"]} if group[-1].get("signature") else {} for group in groups]
        return [_chunk(text_of_chunks(group)) | end for group, end in zip(groups, signed, strict=True)] or None

    def from_text(self, text: str, policy: Policy) -> Thought:
        return self.thought([_chunk(text)])
