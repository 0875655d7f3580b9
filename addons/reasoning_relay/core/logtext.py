"""Text that is safe in a log line."""

import difflib
import traceback
from collections.abc import Iterable
from pathlib import Path

from .limits import Unreadable


def printable(text: str, limit: int = 120) -> str:
    """A name that a client chose, on one line and with no terminal escapes."""
    text = text[:limit]
    return text if text.isprintable() else ascii(text)[1:-1]


def describe(error: Exception) -> str:
    """An exception's message may quote a chat, so give only its type and place."""
    if isinstance(error, Unreadable):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"


def suggestion(word: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    nearest = difflib.get_close_matches(word.lower(), choices, 1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"expected one of {', '.join(choices)}"
