"""A record as the bytes that a backend holds, and the migrations that bring older bytes up to date."""

import hashlib
import json
import zlib
from collections.abc import Callable
from dataclasses import fields

from ..core.matching.place import Asked
from ..core.matching.record import Record
from ..core.model import Json


def _name_the_fields(values: Json) -> Json:
    """Format 1 held a record's fields by position."""
    names = "id keys created source loop parent asked origin context previous results depth prefix user chat"
    return dict(zip(names.split(), values, strict=True))


# Each takes a record from one format to the next. They run as a record is read, so no store is ever half migrated.
MIGRATIONS: list[Callable[[Json], Json]] = [_name_the_fields]
FORMAT = len(MIGRATIONS) + 1  # it also covers the tables, and how core.matching derives its keys and digests


def pack(record: Record) -> bytes:
    """All but the reasoning."""
    named = {field.name: getattr(record, field.name) for field in fields(record) if field.name != "payload"}
    return _deflate(json.dumps({"format": FORMAT, **named}, separators=(",", ":")).encode())


def pack_text(record: Record) -> tuple[bytes, bytes]:
    """The digest under which equal reasoning is stored once, and the reasoning."""
    return hashlib.sha256(record.payload).digest()[:16], _deflate(record.payload)


def _deflate(data: bytes) -> bytes:
    compressor = zlib.compressobj(1, zlib.DEFLATED, 12, 4)  # a small window: the set-up is most of the cost
    return compressor.compress(data) + compressor.flush()


def unpack(packed: bytes, text: bytes | None) -> Record | None:
    """None if zlib's checksum shows damage: a miss is better than the wrong reasoning."""
    try:
        named = json.loads(zlib.decompress(packed))
        for migrate in MIGRATIONS[named.pop("format") - 1 if isinstance(named, dict) else 0 :]:
            named = migrate(named)
        named |= {"keys": tuple(named["keys"]), "asked": Asked(*named["asked"]), "origin": Asked(*named["origin"])}
        return Record(**named, payload=b"" if text is None else zlib.decompress(text))
    except (zlib.error, ValueError, TypeError, KeyError):
        return None
