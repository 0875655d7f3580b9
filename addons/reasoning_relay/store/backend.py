"""What a database must do to be the store."""

import json
from collections.abc import Collection, Mapping
from dataclasses import astuple, dataclass
from enum import Enum, auto
from typing import Protocol, Self

from ..core.matching.record import Found, Record
from .encoding import FORMAT

NOTICE_TIME = 3600  # seconds for which the store tells running relays what a `forget` has named


class StoreUnavailable(Exception):
    """For now. The message is safe to log."""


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

    def includes(self, record: Record, used: float) -> bool:
        is_idle = self.unused_since is None or used < self.unused_since
        return is_idle and self.user in (None, record.user) and self.chat in (None, record.chat)

    def to_json(self) -> str:
        return json.dumps(astuple(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        return cls(*json.loads(text))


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
        """Leaves out the records with these ids, which the caller has already. See also `found_from`."""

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
        """Tells running relays that something was forgotten or rebuilt. Empty if nothing ever was."""

    def forgotten(self) -> dict[Selection, float]:
        """What has been forgotten lately, and when. Relays hold replies that the database has never seen."""

    def mark_running(self, relay: str, seconds: float) -> None:
        """Notes that a relay will be running for so long, unless it says more. With 0 it has stopped."""

    def running_relays(self) -> list[str]: ...

    def upgrade(self) -> Upgrade:
        """Seals a batch of the records that earlier releases wrote. It is atomic, and goes on where the last ended."""

    def repair(self) -> None:
        """Looks for damage, and rebuilds the database if there is any. It may take long."""

    def stats(self) -> Stats: ...

    def close(self) -> None: ...


def found_from[Id](claims: Mapping[str, list[Id]], records: Mapping[Id, Record | None], known: Collection[Id]) -> Found:
    """Takes the replies that claim each address, and the records that were read for those which are not `known`.

    An address gets an empty list if any of its records is unreadable. The rest would pass for all that claim it, and a
    key that two people share would look like the secret of one.
    """
    found: Found = {}
    for address, ids in claims.items():
        if wanted := [id for id in ids if id not in known]:
            readable = [record for id in wanted if (record := records.get(id))]
            found[address] = readable if len(readable) == len(wanted) else []
    return found
