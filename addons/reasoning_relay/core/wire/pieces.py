"""Goes through a JSON value piece by piece. One library call on a large image would hold up all other threads."""

from collections.abc import Callable
from json import JSONEncoder

from ..model import Json

_PIECE = 2**20  # characters


def spell_value(write: Callable[[bytes], object], value: Json, encoder: JSONEncoder) -> None:
    """Writes what `encoder.encode` would return, which must be ASCII."""
    if isinstance(value, str) and len(value) > _PIECE:
        write(b'"')
        for start in range(0, len(value), _PIECE):
            write(encoder.encode(value[start : start + _PIECE])[1:-1].encode())
        write(b'"')
    elif isinstance(value, dict) and value:
        for n, key in enumerate(sorted(value) if encoder.sort_keys else value):
            write(f"{encoder.item_separator if n else '{'}{encoder.encode(key)}{encoder.key_separator}".encode())
            spell_value(write, value[key], encoder)
        write(b"}")
    elif isinstance(value, list) and value:
        for n, entry in enumerate(value):
            write(encoder.item_separator.encode() if n else b"[")
            spell_value(write, entry, encoder)
        write(b"]")
    else:
        write(encoder.encode(value).encode())


def hash_value(update: Callable[[bytes], None], value: Json) -> None:
    """Each value comes with its kind and its length, so no two give the same bytes."""
    if isinstance(value, str):
        update(b"s%d:" % len(value))
        for start in range(0, len(value), _PIECE):
            update(value[start : start + _PIECE].encode("utf-8", "surrogatepass"))
    elif isinstance(value, dict):
        update(ascii(list(value)).encode())
        for member in value.values():
            hash_value(update, member)
    elif isinstance(value, list | tuple):
        update(b"l%d:" % len(value))
        for entry in value:
            hash_value(update, entry)
    else:
        update(b"%a;" % value)
