"""All that the relay knows of the store formats that releases 0.1.0 (`format1`) and 0.2.0 (`format2`) wrote.

Their digests are one-way, so a record can be filed under today's keys only when a request brings its secrets. Until
then `sealed` keeps it safe. That takes no secret: each format kept its digests of the inputs in the clear, and they
become the key. `search` looks for such a record after a miss. The digests in this package must never change.
"""

import zlib

from ...model import Json
from ..record import Record
from . import format1, format2
from .search import OlderSearch

__all__ = ["OlderSearch", "addresses_in", "sealed"]


def addresses_in(fields: Json) -> list[str]:
    """Those that an old record is filed under until it is sealed."""
    named = format1.named(fields) if isinstance(fields, list) else fields
    return list(named["keys"])


def sealed(fields: Json, text: bytes) -> Record:
    """An old record, with nothing left in it that can be read or guessed. Raises zlib.error if its text is damaged."""
    if isinstance(fields, list):
        return format1.sealed(format1.named(fields), zlib.decompress(text))
    if fields.get("format1"):
        return format1.sealed(format1.named_from_format_2(fields), text)
    return format2.sealed(fields, text)
