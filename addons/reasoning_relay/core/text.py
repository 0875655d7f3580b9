"""Text for people: names that are safe in a log line, and sizes and ages as they type and read them."""

import difflib
import re
import traceback
from collections.abc import Iterable
from pathlib import Path

from .wire.limits import Unreadable

_SIZES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
_AGES = {
    spelling: seconds
    for name, seconds in {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}.items()
    for spelling in (name[0], name, name + "s")
}


def printable(text: str, limit: int = 120) -> str:
    """A name that a client chose, on one line and with no terminal escapes."""
    text = text[:limit]
    return text if text.isprintable() else ascii(text)[1:-1]


def describe(error: Exception) -> str:
    """An exception's type and place, for the log. Its message may quote a chat."""
    if isinstance(error, Unreadable):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"


def suggestion(word: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    nearest = difflib.get_close_matches(word.lower(), choices, 1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"expected one of {', '.join(choices)}"


def parse_size(text: str) -> int:
    return int(_parse(text, _SIZES, "a size such as 500kB or 1GB"))


def parse_age(text: str) -> float:
    return _parse(text, _AGES, "an age such as 12h or 90d")


def _parse(text: str, units: dict[str, int], expected: str) -> float:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *([a-z]*)", text.strip().lower())
    if not found or found[2] not in units:
        raise ValueError(f"expected {expected}, not {text!r}")
    return float(found[1]) * units[found[2]]


def format_size(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"
