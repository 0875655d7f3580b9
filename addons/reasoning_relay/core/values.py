"""What every dialect reads a conversation into."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

type Json = Any
type Object = dict[str, Any]
type Reasoning = dict[str, Any]  # the name of a form -> its value; never changed once built
type Headers = dict[str, str]  # with lower-case names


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
    reasoning: Reasoning = field(default_factory=dict)
    answers: str = ""  # a tool result's call id


@dataclass(slots=True)
class Reply:
    """One choice of a response."""

    text: str
    calls: list[Call]
    reasoning: Reasoning
    finish: str = ""
