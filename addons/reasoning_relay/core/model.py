"""The values that pass through the core. Every dialect reads its traffic into these.

No value is changed once it is made. `Call` and `Message` are not frozen only because that is three times as slow.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

type Json = Any
type Object = dict[str, Any]
type Headers = dict[str, str]  # with lower-case names

SUMMARY = "summary"  # in place of a form: the text only describes the reasoning


@dataclass(frozen=True, slots=True)
class Request:
    scheme: str
    host: str
    port: int
    target: str  # path and query
    headers: Headers
    body: bytes
    time: float

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: Headers
    body: bytes


class Thought(NamedTuple):
    """The reasoning that a message carries in one form. Only that form knows how to read `original`."""

    form: str
    original: Json  # as it goes back to the provider, and where in the message it stands
    text: str = ""  # the part that a person can read
    signatures: tuple[str, ...] = ()  # signatures and ciphertexts, which only the model that made them accepts
    ids: tuple[str, ...] = ()  # what the provider calls its parts

    @property
    def is_blank(self) -> bool:
        return not (self.original.strip() if isinstance(self.original, str) else self.original)


type Thoughts = Mapping[str, Thought]  # by the name of the form
NO_THOUGHTS: Thoughts = MappingProxyType({})


def by_form(*thoughts: Thought) -> dict[str, Thought]:
    return {thought.form: thought for thought in thoughts}


def without_forms(thoughts: Thoughts, forms: set[str]) -> Thoughts:
    """The thoughts without these forms. It is the same object if it has none of them."""
    if forms.isdisjoint(thoughts):
        return thoughts
    return {form: thought for form, thought in thoughts.items() if form not in forms}


def text_of(thoughts: Thoughts) -> str:
    """The first readable text. If there are several, they repeat each other."""
    return min((thought.text for thought in thoughts.values() if thought.text), key=str.isspace, default="")


def is_signed(thoughts: Thoughts) -> bool:
    return any(thought.signatures for thought in thoughts.values())


def size_of(thoughts: Thoughts) -> int:
    """The bytes of their texts and signatures."""
    texts = [text for thought in thoughts.values() for text in (thought.text, *thought.signatures)]
    return sum(len(text.encode(errors="backslashreplace")) for text in texts)


def originals(thoughts: Thoughts) -> Object:
    """The thoughts as the store and fixtures hold them."""
    return {form: thought.original for form, thought in thoughts.items()}


@dataclass(slots=True)
class Call:
    id: str
    name: str
    arguments: str


@dataclass(slots=True)
class Message:
    """One message of a history. It spans `items[start:end]` of the request's list."""

    role: Literal["system", "user", "assistant", "tool"]
    start: int
    end: int
    text: str
    attachments: Sequence[Json] = ()  # images, hosted-tool results and whatever else is not text
    calls: Sequence[Call] = ()
    thoughts: Thoughts = NO_THOUGHTS
    answers: str = ""  # a tool result's call id
    name: str = ""  # the speaker's

    @property
    def says_something(self) -> bool:
        return bool(self.calls or self.attachments or (self.text and not self.text.isspace()))


@dataclass(frozen=True, slots=True)
class Reply:
    """One choice of a response."""

    text: str
    calls: Sequence[Call]
    thoughts: Thoughts
    finish: str = ""
    shown: str = ""  # the text that a client gets as its thought
    shown_as: str = ""  # the form that this came in, or SUMMARY
    fingerprint: str = ""  # how the server names itself, in `system_fingerprint`

    @property
    def is_empty(self) -> bool:
        return not (self.text or self.calls or self.has_reasoning)

    @property
    def has_reasoning(self) -> bool:
        return not all(thought.is_blank for thought in self.thoughts.values())
