"""Plain text in a member of the message, under one of several names."""

from itertools import pairwise

from ....model import Json, Object, Thought
from ....rules import parsers
from ....rules.keys import Key
from ....rules.policy import Policy
from ....wire.jsontext import string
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
    """Some hosts repeat the whole text in each piece. `a`, `and` proves nothing, so judge the whole stream."""
    texts = [text for text in texts if text]
    if maybe_cumulative and sum(map(len, texts[:-1])) >= 8 and all(b.startswith(a) for a, b in pairwise(texts)):
        return texts[-1]
    return "".join(texts)
