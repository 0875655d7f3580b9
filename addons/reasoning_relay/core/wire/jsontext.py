"""JSON that can be edited without respelling the rest: `1.10` and `1e400` reach the provider as they were written."""

import base64
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from json import JSONEncoder

from ..model import Json, Object
from . import limits
from .limits import Unreadable

type Span = tuple[int, int]

_UTF8 = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))
_ASCII = json.JSONEncoder(check_circular=False, separators=(",", ":"))  # it takes half the time
dumps: Callable[[Json], str] = _UTF8.encode
_scan = json.JSONDecoder().scan_once  # type: ignore[attr-defined]  # raw_decode without its Python frame
_OPENING = re.compile(r"[ \t\r\n]*[\[{][ \t\r\n]*").match
_SEPARATOR = re.compile(r"[ \t\r\n]*([,:\]}])[ \t\r\n]*").match
_LARGE = 2**22  # bytes. What is made of a larger document is spelt piece by piece.
_TOO_DEEP = f"the JSON is nested deeper than the limit of {limits.NESTING}"

_PIECE = 2**20  # characters
_MESSAGES_IN_A_ROW = 320  # a request with more is on a thread, where a pause costs no one


def encode(text: str) -> bytes:
    """JSON text as UTF-8. A lone surrogate turns into its JSON escape."""
    return text.encode("utf-8", "backslashreplace")


def to_bytes(value: Json) -> bytes:
    return encode(dumps(value))


def loads(data: bytes) -> Json:
    """Raises ValueError for what is not JSON, and Unreadable for what is nested too deeply."""
    text = data.decode().strip("\ufeff \t\r\n")
    try:
        value, end = _scan(text, 0)
    except RecursionError:
        raise Unreadable(_TOO_DEEP) from None
    except StopIteration:
        raise ValueError("not JSON") from None
    if end != len(text):
        raise ValueError("more than one JSON value")
    if len(data) > 2 * limits.NESTING:
        _check_nesting(value)
    return value


def _check_nesting(value: Json) -> None:
    level: list[Json] = [[value]]
    for _ in range(limits.NESTING + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise Unreadable(_TOO_DEEP)


def with_member(holder: Object, path: list[str], value: Json) -> Object:
    """A copy with this value at the path. None removes the member."""
    key, *rest = path
    if value is None and key not in holder:
        return holder
    if rest:
        return holder | {key: with_member(mapping(holder.get(key)), rest, value)}
    return {name: inner for name, inner in holder.items() if name != key} if value is None else holder | {key: value}


def jwt_claims(token: str) -> Object:
    """Not verified. Empty if it is no JWT."""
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
    """A JSON object that remembers where its members, and the elements of its lists, stand in the text."""

    def __init__(self, data: bytes) -> None:
        self._element_spans: dict[int, list[Span]] = {}
        try:
            self._text = data.decode("utf-8-sig").strip(" \t\r\n")
            self.value, self._top_spans, end = self._members(*self._open(0, "{}"), is_top=True)
            if end != len(self._text):
                raise ValueError
        except RecursionError:
            raise Unreadable(_TOO_DEEP) from None
        except (ValueError, StopIteration):
            raise Unreadable("the body is not a JSON object") from None
        self._ascii = memoryview(data) if len(data) == len(self._text) else None  # then offsets are those of the bytes
        self.size, self.is_large = len(data), len(data) > _LARGE
        _check_nesting(self.value)

    def render(self, edited: Object) -> bytes:
        """`edited` as JSON. Whatever it shares with `self.value`, by identity, is copied from the text."""
        out = BytesIO()  # piece by piece, as other threads could not run during one large join
        self._write(edited, self.value, (0, len(self._text)), out)
        return out.getvalue()

    def spell(self, value: Json) -> bytes:
        """Any value as JSON, in the manner of this document: if that is all ASCII, so is this."""
        self._write_new(value, out := BytesIO())
        return out.getvalue()

    def _write_new(self, value: Json, out: BytesIO) -> None:
        for piece in spelt(value, _ASCII if self._ascii else _UTF8, in_pieces=self.is_large):
            out.write(encode(piece))

    def _copy(self, start: int, end: int) -> bytes | memoryview:
        return self._ascii[start:end] if self._ascii else self._text[start:end].encode()

    def _write(self, new: Json, old: Json, span: Span, out: BytesIO) -> None:
        if new is old:
            out.write(self._copy(*span))
        elif new and old and type(new) is type(old) is dict:
            self._write_object(new, old, span, out)
        elif new and old and type(new) is type(old) is list:
            self._write_list(new, old, span, out)
        else:
            self._write_new(new, out)

    def _write_object(self, new: Object, old: Object, span: Span, out: BytesIO) -> None:
        """Copies the members up to the first that has changed. The usual edit is at the end."""
        changed = next((key for key, value in old.items() if new.get(key, ...) is not value), None)
        same_until, spans = (span[1] - 1, {}) if changed is None else self._members_from(changed, span)
        out.write(self._copy(span[0], same_until))
        comma = "," if same_until > span[0] + 1 else ""
        for key, value in new.items():
            if key in spans or key not in old:
                out.write(encode(f"{comma}{dumps(key)}:"))
                self._write(value, old.get(key, ...), spans.get(key, span), out)
                comma = ","
        out.write(b"}")

    def _members_from(self, key: str, span: Span) -> tuple[int, dict[str, Span]]:
        """Where the members before this one end, and the spans of the rest. If in doubt, all are the rest."""
        start, end = span
        if not start:
            return 1, self._top_spans
        at = self._text.find(dumps(key), start, end)
        comma = self._text.rfind(",", start, max(at, start))
        if comma > 0 and not self._text[comma + 1 : at].strip():
            with suppress(ValueError, StopIteration):
                _, spans, stop = self._members(at, ",")
                if stop == end:  # or it was a member of some inner object
                    return comma, spans
        return start + 1, self._members(*self._open(start, "{}"))[1]

    def _write_list(self, new: list[Json], old: list[Json], span: Span, out: BytesIO) -> None:
        if span[0] not in self._element_spans:
            self._elements(span[0])
        spans = self._element_spans[span[0]]
        # An edit keeps each element in its place, or adds and removes whole ones.
        origins = None if len(new) == len(old) else {id(element): position for position, element in enumerate(old)}
        for position, element in enumerate(new):
            out.write(b"," if position else b"[")
            origin = position if origins is None else origins.get(id(element))
            if origin is None:
                self._write_new(element, out)
            else:
                self._write(element, old[origin], spans[origin], out)
        out.write(b"]")

    def _members(self, at: int, mark: str, is_top: bool = False) -> tuple[Object, dict[str, Span], int]:
        text, members, spans = self._text, {}, {}
        while mark == ",":
            key, at = _scan(text, at)
            colon = _SEPARATOR(text, at)
            if not isinstance(key, str) or not colon or colon[1] != ":":
                raise ValueError
            at = colon.end()
            members[key], end = self._elements(at) if is_top and text.startswith("[", at) else _scan(text, at)
            spans[key] = at, end
            at, mark = self._after(end, "}")
        return members, spans, at

    def _elements(self, start: int) -> tuple[list[Json], int]:
        text = self._text
        elements: list[Json] = []
        spans = self._element_spans[start] = []
        at, mark = self._open(start, "[]")
        while mark == ",":
            element, end = _scan(text, at)
            elements.append(element)
            spans.append((at, end))
            at, mark = self._after(end, "]")
        return elements, at

    def _open(self, at: int, brackets: str) -> tuple[int, str]:
        """Past an opening bracket: as if after a comma, or past the closing bracket if that comes at once."""
        opening = _OPENING(self._text, at)
        if not opening or self._text[at] != brackets[0]:
            raise ValueError
        at = opening.end()
        return (at + 1, brackets[1]) if self._text.startswith(brackets[1], at) else (at, ",")

    def _after(self, at: int, closing: str) -> tuple[int, str]:
        found = _SEPARATOR(self._text, at)
        if found and found[1] == ",":
            return found.end(), ","
        if found and found[1] == closing:
            return found.end(1), closing
        raise ValueError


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
