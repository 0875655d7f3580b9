"""Goes through a JSON value piece by piece. One library call on a large image would hold up all other threads."""

import time
from collections.abc import Callable, Iterator
from json import JSONEncoder

from ..model import Json

_PIECE = 2**20  # characters
_MESSAGES_IN_A_ROW = 320  # a request with more is on a thread, where a pause costs no one


def spelt(value: Json, encoder: JSONEncoder, in_pieces: bool = True) -> Iterator[str]:
    """What `encoder.encode` would return. For a small value, it is quicker not to have it `in_pieces`."""
    if in_pieces and isinstance(value, str) and len(value) > _PIECE:
        yield '"'
        for start in range(0, len(value), _PIECE):
            yield encoder.encode(value[start : start + _PIECE])[1:-1]
        yield '"'
    elif in_pieces and isinstance(value, dict) and value:
        for n, key in enumerate(sorted(value) if encoder.sort_keys else value):
            yield (encoder.item_separator if n else "{") + encoder.encode(key) + encoder.key_separator
            yield from spelt(value[key], encoder)
        yield "}"
    elif in_pieces and isinstance(value, list) and value:
        for n, entry in enumerate(value):
            yield encoder.item_separator if n else "["
            yield from spelt(entry, encoder)
        yield "]"
    else:
        yield encoder.encode(value)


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


def give_way(position: int) -> None:
    """Call it at each message of a loop that hashes. Now and then it pauses, so that the event loop gets a turn.

    Hashing lets go of Python for a moment. That is too short for a waiting thread to wake, but restarts its wait.
    """
    if position > 1 and position % _MESSAGES_IN_A_ROW < 2:  # two, as some loops see only every other message
        time.sleep(0.0002)
