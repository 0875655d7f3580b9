"""What a database must do to be the store, and the bytes that it holds."""

import dataclasses
import hashlib
import json
import zlib
from dataclasses import dataclass
from typing import Protocol

from ..core.matching.place import Asked
from ..core.matching.record import Found, Record

FORMAT = 1  # covers the tables, `pack`, and how core.matching derives its keys and digests

_FIELDS = [field.name for field in dataclasses.fields(Record) if field.name != "payload"]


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


class Backend(Protocol):
    """One connection, for one thread. It connects when first used, and again after a fault."""

    where: str  # safe to log

    def find(self, keys: list[str]) -> Found: ...

    def put(self, records: list[Record], now: float) -> None: ...

    def touch(self, ids: list[str], now: float) -> list[str]:
        """Returns the ids that it does not have."""

    def evict(self, unused_since: float, max_size: int) -> bool:
        """Removes a batch, least recently used first. Returns whether there may be more to remove."""

    def forget(self, selection: Selection) -> int:
        """Also changes the epoch."""

    def epoch(self) -> str:
        """Tells running relays that something was forgotten. Empty if nothing ever was."""

    def stats(self) -> Stats: ...

    def close(self) -> None: ...


def pack(record: Record) -> bytes:
    """All but the reasoning."""
    return _deflate(json.dumps([getattr(record, name) for name in _FIELDS], separators=(",", ":")).encode())


def pack_text(record: Record) -> tuple[bytes, bytes]:
    """The digest under which equal reasoning is stored once, and the reasoning."""
    return hashlib.sha256(record.payload).digest()[:16], _deflate(record.payload)


def _deflate(data: bytes) -> bytes:
    compressor = zlib.compressobj(1, zlib.DEFLATED, 12, 4)  # a small window: the set-up is most of the cost
    return compressor.compress(data) + compressor.flush()


def unpack(packed: bytes, text: bytes | None) -> Record | None:
    """None if zlib's checksum shows damage: a miss is better than the wrong reasoning."""
    try:
        fields = dict(zip(_FIELDS, json.loads(zlib.decompress(packed)), strict=True))
        fields |= {"keys": tuple(fields["keys"]), "asked": Asked(*fields["asked"]), "origin": Asked(*fields["origin"])}
        return Record(**fields, payload=b"" if text is None else zlib.decompress(text))
    except (zlib.error, ValueError, TypeError):
        return None
