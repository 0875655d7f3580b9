"""A record as the bytes that a backend holds, and the migrations that bring older bytes up to date."""

import hashlib
import json
import zlib
from collections.abc import Callable
from dataclasses import fields

from ..core.matching.format1 import Asked, Prompt
from ..core.matching.place import Inputs
from ..core.matching.record import Record
from ..core.model import Json


def _name_the_fields(values: Json) -> Json:
    """Format 1 held a record's fields by position. Its reasoning can be sealed only once a request brings a secret."""
    names = "id keys created source loop parent asked origin context previous results depth prefix user chat"
    named = dict(zip(names.split(), values, strict=True))
    named["format1"] = [named.pop(name) for name in ("context", "asked", "origin")]
    return named | {"given": [named["parent"]] if named["parent"] else []}


# Each takes a record from one format to the next. They run as a record is read, so no store is ever half migrated.
MIGRATIONS: list[Callable[[Json], Json]] = [_name_the_fields]
FORMAT = len(MIGRATIONS) + 1  # it also covers the tables, and how core.matching derives its keys and digests

_STORED = [field for field in fields(Record) if field.name not in ("payload", "is_temporary", "unlocked")]


def pack(record: Record) -> bytes:
    """All but the reasoning. A field that has its default is left out."""
    named = {field.name: value for field in _STORED if (value := getattr(record, field.name)) != field.default}
    compressor = zlib.compressobj(1, zlib.DEFLATED, 12, 4)  # a small window: the set-up is most of the cost
    return (
        compressor.compress(json.dumps({"format": FORMAT, **named}, separators=(",", ":")).encode())
        + compressor.flush()
    )


def pack_text(record: Record) -> tuple[bytes, bytes]:
    """The digest under which the sealed reasoning is stored, and that reasoning."""
    return hashlib.sha256(record.payload).digest()[:16], record.payload


def unpack(packed: bytes, text: bytes | None) -> Record | None:
    """None if zlib's checksum shows damage: a miss is better than the wrong reasoning."""
    try:
        named = json.loads(zlib.decompress(packed))
        format = named.pop("format") if isinstance(named, dict) else 1
        for migrate in MIGRATIONS[format - 1 :]:
            named = migrate(named)
        named = {name: tuple(value) if isinstance(value, list) else value for name, value in named.items()}
        if inputs := named.get("inputs"):
            named["inputs"] = Inputs._make(tuple(part) if isinstance(part, list) else part for part in inputs)
        if old := named.get("format1"):
            named["format1"] = Prompt(old[0], Asked(*old[1]), Asked(*old[2]))
        return Record(**named, payload=zlib.decompress(text) if text and format == 1 else text or b"")
    except (zlib.error, ValueError, TypeError, KeyError):
        return None
