"""A remembered reply, as the store holds it."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from .format1 import Prompt
from .place import Inputs

TWINS = 16  # a store gives at most this many records for a key, the newest


@dataclass(frozen=True)
class Record:
    id: str
    keys: tuple[str, ...]  # it is found under each of these digests; the id is one of them
    created: float
    source: str  # a digest of the host, the path and the model
    loop: str  # shared by the replies of one conversation
    user: str  # these two are what `forget` goes by
    chat: str
    payload: bytes  # the reasoning, sealed; as plain JSON in a record of format 1
    locks: tuple[str, ...] = ()  # the payload's key, sealed under each secret that can prove the reply
    question: str = ""  # a digest of the user's text
    inputs: Inputs | None = None  # None if no request can be said to hold them
    given: tuple[str, ...] = ()  # records whose reasoning was in its prompt, less those that others of them were given
    parent: str = ""  # the record that the reply before it was proven to be
    joined: tuple[str, ...] = ()  # earlier records that the client may have made one message with this one
    fused_earlier: str = ""  # `inputs.earlier` as it looks once the client has fused the turn's steps
    previous: str = ""  # these three are those of its Place
    results: str = ""
    depth: int = 0
    lesson: str = ""  # as JSON: what its conversation had learned from refusals
    length: int = 0  # of its visible text, unless that was cut short
    has_own_long_text: bool = False
    has_ticket: bool = False
    follows_tickets: bool = False  # an earlier message of its request brought one
    format1: Prompt | None = None  # in place of `inputs`, in a record that has not been sealed yet
    prefix: str = ""  # in such a record too; later ones have it under their seal
    is_temporary: bool = False  # it stays in memory
    unlocked: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)  # by secret; never stored


type Found = dict[str, list[Record]]


class Finder(Protocol):
    """What the matcher needs of a store."""

    @property
    def is_complete(self) -> bool:
        """False while part of the store cannot be read, so that a reply's twin may be out of sight."""

    async def find(self, keys: list[str], unique: bool = False) -> Found:
        """With `unique`, a key cannot have two records, so the first place that has one will do."""


class Records(Finder, Protocol):
    """What the core needs of a store."""

    async def is_shared(self) -> bool:
        """Whether another process may be about to write a reply."""

    def put(self, record: Record) -> None:
        """Findable at once. It replaces a record with the same id."""

    def touch(self, records: list[Record]) -> None: ...
