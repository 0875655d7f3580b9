"""What a dialect provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ..jsontext import dumps, string
from ..rules.policy import Policy
from ..values import Json, Message, Object, Reasoning, Reply

_TEXT_PARTS = ("text", "input_text", "output_text")


class Assembler(ABC):
    """Builds replies from a response. It must not keep an event itself, which a repair may go on to change."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.started = False  # a first token has come
        self.ended = False  # the events say that the reply is whole
        self.usage: Object = {}
        self.error: Json = None

    @abstractmethod
    def add(self, event: Object) -> None:
        """One event of a stream, or a whole body."""

    @abstractmethod
    def replies(self) -> list[Reply]:
        """What has come so far, without reasoning that is only half there."""


class Dialect(ABC):
    name: str
    endpoint: str
    other_endpoints: tuple[str, ...] = ()  # of the same API, such as its list of models
    endings: tuple[bytes, ...]  # an event that holds one of these is read at once, as it may end the reply
    history_key = "messages"
    preamble_keys: tuple[str, ...] = ("tools",)  # what else a signature can be bound to
    json_lines = False
    polices_signatures = False  # the provider itself discards the signatures of its other models

    def model(self, body: Object, path: str) -> str:
        return string(body.get("model"))

    def error(self, message: str, kind: str) -> Object:
        """An error in the shape that this API's clients read. Most follow OpenAI's."""
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}

    def items(self, body: Object) -> list[Json] | None:
        """The history, or None if this is some other API at a path like ours."""
        items = body.get(self.history_key)
        return items if isinstance(items, list) else None

    @abstractmethod
    def read(self, body: Object, policy: Policy) -> list[Message]: ...

    @abstractmethod
    def assembler(self, policy: Policy) -> Assembler: ...

    def lasting(self, reasoning: Reasoning, body: Object) -> Reasoning:
        """What of a reply's reasoning can be of use after the request that it answers."""
        return reasoning

    def hindrance(self, body: Object, policy: Policy) -> str:
        """Why this request must get no reasoning, if so."""
        return ""

    @abstractmethod
    def sendable(self, stored: Reasoning, message: Message, body: Object, policy: Policy) -> Reasoning:
        """Stored reasoning in the forms in which it may go onto this message."""

    def respell(self, sent: Reasoning, policy: Policy) -> Reasoning:
        """The client's own reasoning, under the name that the provider reads."""
        return sent

    def fill(self, reasoning: Reasoning, message: Message, policy: Policy) -> Reasoning:
        """`reasoning` with the rule's filler, if it lacks what the provider demands."""
        return reasoning

    @abstractmethod
    def write(self, items: list[Json], message: Message, reasoning: Reasoning, policy: Policy) -> list[Json]:
        """A copy of the message's items, with `reasoning` in place of their own."""

    def adjust(self, body: Object, policy: Policy, notes: list[str]) -> Object:
        """Last changes to the request as a whole."""
        return body


def split_content(content: Json) -> tuple[str, Sequence[Json]]:
    """A message's text, and its other parts."""
    if isinstance(content, str):
        return content, ()
    if not isinstance(content, list):
        return "", () if content is None else [content]
    texts, others = [], []
    for part in content:
        if isinstance(part, dict) and part.get("type") in _TEXT_PARTS:
            texts.append(string(part.get("text")))
        else:
            others.append(part)
    return "".join(texts), others


def arguments_text(arguments: Json) -> str:
    return arguments if isinstance(arguments, str) else "" if arguments is None else dumps(arguments)


def position(value: Json, default: int = 0) -> int:
    return value if isinstance(value, int) else default
