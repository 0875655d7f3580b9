"""Hashes a JSON value without spelling it out, which for a large image would hold up all other threads."""

from collections.abc import Callable

from ..model import Json

_PIECE = 2**20  # characters; no other thread can run while one is being encoded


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
