"""What a database must do to be the store."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from ..core.matching.record import Found, Record
from .encoding import FORMAT


class StoreUnavailable(Exception):
    """For now. The message is safe to log."""


class StoreSetAside(StoreUnavailable):
    """The file was corrupt, and an empty one has taken its place."""


class StoreRefused(Exception):
    """Until someone acts: it is another program's file, or a later version's."""


def newer_format(where: str, found: int) -> StoreRefused:
    return StoreRefused(
        f"{where} was written by a newer reasoning-relay (store format {found}, this one reads {FORMAT}); "
        "upgrade, or point reasoning_store elsewhere"
    )


@dataclass(frozen=True)
class Selection:
    """Records that meet every condition given."""

    unused_since: float | None = None
    user: str | None = None
    chat: str | None = None


@dataclass(frozen=True)
class Stats:
    replies: int
    texts: int
    size: int
    least_recent_use: float | None


class Upgrade(Enum):
    NEVER_NEEDED = auto()
    UNDER_WAY = auto()
    DONE = auto()


class Backend(Protocol):
    """One connection, for one thread. It connects when first used, and again after a fault."""

    where: str  # safe to log
    records_read: int  # it grows during a lookup, so that a long one is not taken for one that hangs

    def find(self, addresses: list[str], known: Collection[str] = ()) -> Found:
        """Leaves out the records with these ids, which the caller has already."""

    def put(self, records: list[Record], now: float) -> None: ...

    def touch(self, ids: list[str], now: float) -> list[str]:
        """Returns the ids that it does not have."""

    def evict(self, unused_since: float, max_size: int) -> bool:
        """Removes a batch, least recently used first. Returns whether there may be more to remove.

        What the upgrade has added does not count towards `max_size` while any reply is unused since the upgrade began.
        """

    def forget(self, selection: Selection) -> int:
        """Also changes the epoch."""

    def epoch(self) -> str:
        """Tells running relays that something was forgotten. Empty if nothing ever was."""

    def mark_running(self, relay: str, seconds: float) -> None:
        """Notes that a relay will be running for so long, unless it says more. With 0 it has stopped."""

    def running_relays(self) -> list[str]: ...

    def upgrade(self) -> Upgrade:
        """Seals a batch of the records that earlier releases wrote. It is atomic, and goes on where the last ended."""

    def stats(self) -> Stats: ...

    def close(self) -> None: ...
