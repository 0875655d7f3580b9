"""A record as the bytes that a backend holds: its fields, and beside them its text, which is the sealed payload."""

import hashlib
import json
import logging
import zlib
from collections.abc import Iterable
from dataclasses import fields

from ..core.matching import older
from ..core.matching.record import Record, compress
from ..core.model import Json
from ..core.wire.jsontext import to_bytes

log = logging.getLogger(__name__)

FORMAT = 3  # it also covers the tables, and how core.matching makes its keys

_STORED = [field for field in fields(Record) if field.name not in ("payload", "is_temporary", "opened")]
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError)


def encode(record: Record) -> bytes:
    """All but the payload. A field that has its default is left out."""
    named = {field.name: value for field in _STORED if (value := getattr(record, field.name)) != field.default}
    named["checksum"] = zlib.crc32(record.payload)  # to the matcher, a damaged payload would look like no rival
    return compress(to_bytes({"format": FORMAT, **named}))


def text_digest(record: Record) -> bytes:
    """The payload is stored under this."""
    return hashlib.sha256(record.payload).digest()[:16]


def decode(encoded: bytes, text: bytes) -> Record | None:
    """None if it is damaged: a miss is better than the wrong reasoning. One of an older format comes sealed."""
    try:
        named = _parse(encoded)
        if not _is_current(named):
            return older.sealed(named, text)
        del named["format"]
        named.pop("client_brings", None)  # release 0.3 wrote it
        if named.pop("checksum", None) not in (None, zlib.crc32(text)):
            return None
        named |= {name: tuple(named.get(name, ())) for name in ("addresses", "locks")}
        return Record(**named, payload=text)
    except (zlib.error, *_MALFORMED):
        return None


def addresses_in(encoded: bytes) -> list[str] | None:
    """Those that it is filed under. None if it is damaged."""
    try:
        named = _parse(encoded)
        return named["addresses"] if _is_current(named) else older.addresses_in(named)
    except (zlib.error, *_MALFORMED):
        return None


def upgraded[Row](rows: Iterable[tuple[Row, bytes, bytes]]) -> dict[Row, Record | None]:
    """Takes each row's name, fields and text. Gives the record that is to replace it, if it has an older format.

    None is for a row that fails its checksum. It can never be restored or sealed, and part of it may be readable.
    """
    records: dict[Row, Record | None] = {}
    for row, encoded, text in rows:
        try:
            if not _is_current(named := _parse(encoded)):
                records[row] = older.sealed(named, text)
        except zlib.error:
            log.warning("the upgrade drops a stored reply that is damaged")
            records[row] = None
        except _MALFORMED:
            log.warning("the upgrade leaves a stored reply as it is, since no release wrote such a one")
    return records


def _parse(encoded: bytes) -> Json:
    return json.loads(zlib.decompress(encoded))


def _is_current(named: Json) -> bool:
    return isinstance(named, dict) and named["format"] == FORMAT
