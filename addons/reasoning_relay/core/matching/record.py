"""A remembered reply."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from ..dialects import thoughts_from
from ..model import Thoughts
from .place import Asked

TWINS = 16  # a store gives at most this many records for a key, the newest


@dataclass(frozen=True)
class Record:
    id: str
    keys: tuple[str, ...]  # it is found under each of these; the id is one of them
    created: float
    source: str  # a digest of the model and the endpoint
    loop: str  # shared by the replies of one conversation
    parent: str  # the record that the reply before it was proven to be
    asked: Asked
    origin: Asked  # the user's text as the turn began, before any tool's citations were wrapped around it
    context: str  # these four are those of its Place
    previous: str
    results: str
    depth: int
    prefix: str  # a digest of the request that a signature may be bound to
    user: str
    chat: str
    payload: bytes  # the reasoning, as JSON

    @cached_property
    def thoughts(self) -> Thoughts:
        return thoughts_from(json.loads(self.payload))


type Found = dict[str, list[Record]]


class Records(Protocol):
    """What the core needs of a store."""

    @property
    def retry_pauses(self) -> Sequence[float]:
        """Pauses after which a reply that another process has just seen may have arrived."""

    async def find(self, keys: list[str], unique: bool = False) -> Found:
        """With `unique`, a key is expected to have one record, so the first place that has any will do."""

    def put(self, record: Record) -> None:
        """Findable at once. It replaces a record with the same id."""

    def touch(self, records: list[Record]) -> None: ...
