"""Reads and writes JSON of any shape and size."""

import base64
import gc
import json
import marshal
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BytesIO
from itertools import batched
from operator import length_hint

from ..model import Json, Object
from . import limits
from .limits import Unreadable

_UTF8 = json.JSONEncoder(ensure_ascii=False, check_circular=False, allow_nan=False, separators=(",", ":"))
_ASCII = json.JSONEncoder(check_circular=False, allow_nan=False, separators=(",", ":"))  # it takes half the time
dumps: Callable[[Json], str] = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_scan = json.JSONDecoder().scan_once  # type: ignore[attr-defined]  # raw_decode without its Python frame
# Other threads get a turn only while Python code runs, which the hook does after each object.
_scan_with_pauses = json.JSONDecoder(object_hook=lambda value: value).scan_once  # type: ignore[attr-defined]
_LARGE = 2**22  # bytes. One library call on a larger document would hold up all other threads.
_TOO_DEEP = f"the JSON is nested deeper than the limit of {limits.NESTING}"

_PIECE, _COST_OF_A_VALUE = 2**20, 16  # characters
_BATCH = 32  # entries of a list


def encode(text: str) -> bytes:
    """JSON text as UTF-8. A lone surrogate turns into its JSON escape."""
    return text.encode("utf-8", "backslashreplace")


def to_bytes(value: Json) -> bytes:
    return encode(dumps(value))


def loads(data: bytes) -> Json:
    """Parses JSON. Raises ValueError for what is not JSON, and Unreadable for what is nested too deeply."""
    text = data.decode().strip("\ufeff \t\r\n")
    try:
        value, end = (_scan_with_pauses if len(data) > _LARGE else _scan)(text, 0)
    except RecursionError:
        raise Unreadable(_TOO_DEEP) from None
    except StopIteration:
        raise ValueError("not JSON") from None
    if end != len(text):
        raise ValueError("more than one JSON value")
    if len(data) > 2 * limits.NESTING:
        _check_nesting(value)
    return value


def parse_at_any_depth(data: bytes) -> Object:
    """Parses a JSON object, whatever its depth. Empty if it is no object, or too deep even for Python."""
    try:
        return mapping(json.loads(data))
    except (ValueError, RecursionError):
        return {}


def _check_nesting(value: Json) -> None:
    level = [value]
    for _ in range(limits.NESTING):
        if not (level := gc.get_referents(*level)):  # all that its lists and objects hold, with no loop in Python
            return
    if any(isinstance(inner, dict | list) for inner in level):
        raise Unreadable(_TOO_DEEP)


def with_member(holder: Object, path: list[str], value: Json) -> Object:
    """A copy with this value at the path. None removes the member."""
    key, *rest = path
    if value is None and key not in holder:
        return holder
    if rest:
        return holder | {key: with_member(mapping(holder.get(key)), rest, value)}
    return {name: inner for name, inner in holder.items() if name != key} if value is None else holder | {key: value}


def all_within(value: Json) -> Iterator[Json]:
    """The value, and then all that it holds, at any depth."""
    yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from all_within(inner)


def transformed(value: Json, change: Callable[[Json], Json]) -> Json:
    """A copy, with `change` applied to all that it holds, and then to itself. Members' names stay as they are."""
    if isinstance(value, dict):
        return change({name: transformed(inner, change) for name, inner in value.items()})
    return change([transformed(inner, change) for inner in value] if isinstance(value, list | tuple) else value)


def jwt_claims(token: str) -> Object:
    """The claims of a JWT, which are not verified. Empty if it is no JWT."""
    try:
        return mapping(loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    except (ValueError, IndexError):
        return {}


def string(value: Json) -> str:
    return value if isinstance(value, str) else ""


def mapping(value: Json) -> Object:
    return value if isinstance(value, dict) else {}


def objects(value: Json) -> list[Object]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def integer(value: Json, default: int = 0) -> int:
    return value if isinstance(value, int) else default


def strings(holders: Iterable[Object], *keys: str) -> tuple[str, ...]:
    """The texts, other than empty ones, that these objects have under these keys."""
    return tuple([text for holder in holders for key in keys if isinstance(text := holder.get(key), str) and text])


class Document:
    """A body that is a JSON object."""

    def __init__(self, data: bytes) -> None:
        try:
            value = loads(data)
        except Unreadable:
            raise
        except ValueError:
            value = None
        if not isinstance(value, dict):
            raise Unreadable("the body is not a JSON object")
        self.value: Object = value
        self.size, self._is_ascii = len(data), data.isascii()

    def render(self, edited: Object, added: int = 0) -> bytes:
        """A body to send in its place, about `added` bytes larger. If this one is all ASCII, so is that."""
        out = BytesIO()  # piece by piece, as other threads could not run during one large join
        try:
            for piece in json_pieces(edited, _ASCII if self._is_ascii else _UTF8, is_large=self.size + added > _LARGE):
                out.write(encode(piece))
        except ValueError:
            raise Unreadable("it holds a number that JSON cannot spell, such as NaN or 1e400") from None
        return out.getvalue()


def json_pieces(value: Json, encoder: json.JSONEncoder, is_large: bool = True) -> Iterator[str]:
    """What `encoder.encode` would return: in one piece, or in many if it `is_large`."""
    if is_large and isinstance(value, str) and len(value) > _PIECE:
        yield '"'
        for start in range(0, len(value), _PIECE):
            yield encoder.encode(value[start : start + _PIECE])[1:-1]
        yield '"'
    elif is_large and isinstance(value, dict) and value:
        for n, key in enumerate(value):
            yield (encoder.item_separator if n else "{") + encoder.encode(key) + encoder.key_separator
            yield from json_pieces(value[key], encoder)
        yield "}"
    elif is_large and isinstance(value, list) and value:
        for n, batch in enumerate(batched(value, _BATCH)):
            yield encoder.item_separator if n else "["
            yield from _pieces_of_entries(batch, encoder)
        yield "]"
    else:
        yield encoder.encode(value)


def _pieces_of_entries(entries: tuple[Json, ...], encoder: json.JSONEncoder) -> Iterator[str]:
    if _is_small(entries):
        yield encoder.encode(entries)[1:-1]
        return
    for n, entry in enumerate(entries):
        yield encoder.item_separator if n else ""
        yield from json_pieces(entry, encoder)


def _is_small(values: Sequence[Json]) -> bool:
    """Whether all that they hold is less than one piece. It stops counting as soon as it is not."""
    room = _PIECE
    while values and (room := room - sum(map(length_hint, values)) - _COST_OF_A_VALUE * len(values)) > 0:
        values = gc.get_referents(*values)
    return room > 0


def bytes_to_hash(value: Json) -> bytes:
    """A value as bytes to hash, five times as fast as JSON.

    Later versions of marshal's format depend on which objects are shared.
    """
    return marshal.dumps(value, 2)


def hash_value(update: Callable[[bytes], None], value: Json) -> None:
    """Feeds a JSON value to a hash. Each value comes with its kind and its length, so no two give the same bytes."""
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
