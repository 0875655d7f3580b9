"""Signatures that hold only while everything before them is unchanged."""

import hashlib
import json
from collections.abc import Iterable

from ..dialects import Dialect
from ..model import Json, Object
from ..wire.jsontext import json_pieces

_CANONICAL = json.JSONEncoder(sort_keys=True)


class Prefix:
    """A running digest of a request as the provider gets it."""

    def __init__(self, dialect: Dialect, body: Object, items: Iterable[Json] = (), is_large: bool = False) -> None:
        self._hash, self._is_large = hashlib.sha256(), is_large
        self.extend([body.get(key) or None for key in dialect.preamble_keys])
        self.extend(items)

    def extend(self, items: Iterable[Json]) -> None:
        for item in items:
            for piece in json_pieces(_significant(item), _CANONICAL, self._is_large):
                self._hash.update(piece.encode())

    def digest(self) -> str:
        return self._hash.hexdigest()[:24]


def _significant(item: Json) -> Json:
    """Clients move their cache marks forward at each step, and spell a text as a block to hold one."""
    if isinstance(item, list):
        parts = [_significant(part) for part in item]
        only = parts[0] if len(parts) == 1 and isinstance(parts[0], dict) else {}
        return only["text"] if only.keys() == {"type", "text"} else parts
    if isinstance(item, dict):
        return {
            key: _significant(value) if key == "content" else value
            for key, value in item.items()
            if key != "cache_control"
        }
    return item
