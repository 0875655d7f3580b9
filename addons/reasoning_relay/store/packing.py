"""A record as the bytes that a backend holds."""

import hashlib
import json
import zlib
from dataclasses import fields

from ..core.matching import older
from ..core.matching.record import Record, compress
from ..core.model import Json

FORMAT = 3  # it also covers the tables, and how core.matching makes its keys

_STORED = [field for field in fields(Record) if field.name not in ("payload", "is_temporary", "opened")]
_DAMAGED = (zlib.error, ValueError, TypeError, LookupError)  # zlib has a checksum


def pack(record: Record) -> bytes:
    """All but the payload. A field that has its default is left out."""
    named = {field.name: value for field in _STORED if (value := getattr(record, field.name)) != field.default}
    return compress(json.dumps({"format": FORMAT, **named}, separators=(",", ":")).encode())


def pack_text(record: Record) -> tuple[bytes, bytes]:
    """The digest under which the payload is stored, and that."""
    return hashlib.sha256(record.payload).digest()[:16], record.payload


def unpack(packed: bytes, text: bytes) -> Record | None:
    """None if it is damaged: a miss is better than the wrong reasoning. One of an older format comes sealed."""
    try:
        named = json.loads(zlib.decompress(packed))
        if not _is_current(named):
            return older.sealed(named, text)
        del named["format"]
        named |= {name: tuple(named.get(name, ())) for name in ("addresses", "locks")}
        return Record(**named, payload=text)
    except _DAMAGED:
        return None


def describe_packed(packed: bytes) -> tuple[list[str], bool] | None:
    """The addresses that it is filed under, and whether it has today's format. None if it is damaged."""
    try:
        named = json.loads(zlib.decompress(packed))
        return (named["addresses"], True) if _is_current(named) else (older.addresses_in(named), False)
    except _DAMAGED:
        return None


def upgraded(packed: bytes, text: bytes) -> Record | None:
    """None if it has today's format already, or is damaged."""
    described = describe_packed(packed)
    return unpack(packed, text) if described and not described[1] else None


def _is_current(named: Json) -> bool:
    return isinstance(named, dict) and named["format"] == FORMAT
