"""Reasoning as plain text: in a member of the message, or between tags such as <think> and </think> in its answer."""

from itertools import pairwise

from ....model import Json, Message, Object, Thought
from ....rules import parsers
from ....rules.keys import Key
from ....rules.policy import Policy
from ....wire.jsontext import mapping, objects, string, strings
from ...base import split_content
from ...inline import insert, leading, spell, split, tag_pairs
from .base import ChatForm, Draft

TEXT_FIELDS = ("reasoning_content", "reasoning", "thinking")
CUMULATIVE = Key("cumulative", parsers.flag, False, "Each streamed piece may repeat the text so far.")


class TextField(ChatForm):
    is_plain_text = True
    keys = (CUMULATIVE,)

    def __init__(self, name: str) -> None:
        self.name, self.streamed_texts = name, (name,)

    def thought(self, original: Json) -> Thought:
        return Thought(self.name, original, string(original))

    def read(self, message: Object, policy: Policy) -> Json:
        return value if isinstance(value := message.get(self.name), str) else None

    def join(self, first: Json, second: Json) -> Json:
        return f"{first}\n{second}" if first and second else first or second

    def assemble(self, draft: Draft, policy: Policy) -> Json:
        texts = [piece for piece in draft.pieces.get(self.name, ()) if isinstance(piece, str)]
        return join(texts, policy[CUMULATIVE]) if texts else None

    def from_text(self, text: str, policy: Policy) -> Thought:
        return self.thought(text)


def join(texts: list[str], maybe_cumulative: bool) -> str:
    """Joins a text's pieces.

    Some hosts repeat the whole text in each, and as two pieces such as `a` and `and` prove nothing, the whole stream is
    judged.
    """
    texts = [text for text in texts if text]
    if maybe_cumulative and sum(map(len, texts[:-1])) >= 8 and all(b.startswith(a) for a, b in pairwise(texts)):
        return texts[-1]
    return "".join(texts)


class Tags(ChatForm):
    name = "tags"
    is_plain_text = True
    is_a_member = False

    def thought(self, original: Json) -> Thought:
        return Thought(self.name, original, "".join(strings(objects(original), "text")))

    def read(self, message: Object, policy: Policy) -> Json:
        if not message.get("content"):
            return None
        opening = leading(split_content(message["content"])[0], tag_pairs(policy))
        return [opening[0]] if opening else None

    def write(self, message: Object, value: Json, policy: Policy) -> Object:
        def with_blocks(text: str) -> str:
            opening = leading(text, tag_pairs(policy))
            return insert(opening[1] if opening else text, value or [])

        content = message.get("content")
        if not isinstance(content, list):
            return message | {"content": with_blocks(string(content))}
        at = next((at for at, part in enumerate(content) if string(mapping(part).get("text")).strip()), None)
        if at is None:
            return message | {"content": [{"type": "text", "text": with_blocks("")}, *content]}
        part = {**content[at], "text": with_blocks(content[at]["text"])}
        return message | {"content": [*content[:at], part, *content[at + 1 :]]}

    def assemble(self, draft: Draft, policy: Policy) -> Json:
        blocks = split(draft.text, tag_pairs(policy))[1]
        return blocks if blocks and (draft.has_ended or draft.calls or blocks[-1]["close"]) else None

    def fit(self, stored: Thought, message: Message) -> Thought | None:
        missing = [block for block in stored.original if spell(block) not in message.text]
        return self.thought(missing) if missing else None

    def from_text(self, text: str, policy: Policy) -> Thought:
        opening, closing = tag_pairs(policy)[0]
        return self.thought([{"at": 0, "open": opening, "text": text, "close": closing, "gap": ""}])
