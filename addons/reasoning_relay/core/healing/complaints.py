"""Reads a provider's error: which known wordings it has, leaving aside what it only quotes from the request."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..model import Json, Object
from ..rules.policy import ErrorPattern, RuleBook

_READ = 2**14  # bytes from each end of an error. One that quotes the request may have its own words last.
_INVALID = (400, 413, 422)
_NOT_THERE = (404, 405, 501)
_ABOUT_THE_ACCOUNT = (401, 402, 403, 407, 429)
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")
_QUOTED_MEMBER = re.compile(r"""\w+\\*['"]\s*:""")
_WORD = re.compile(r"\w+")
_TOO_LARGE = ErrorPattern(re.compile(""), "too_long", {})


@dataclass(frozen=True)
class Complaint:
    text: str
    patterns: list[ErrorPattern]
    is_invalid: bool  # it finds fault with the request itself, so a changed one may pass
    is_about_the_endpoint: bool = False  # there may be none at this path, or none for this key

    def names(self, word: str) -> bool:
        """A member of a quoted message, as in `"reasoning": "..."`, is not named by that."""
        return self.is_invalid and word in _WORD.findall(_QUOTED_MEMBER.sub("", self.text))


def read_complaint(status: int, error: bytes, request: Object, book: RuleBook) -> Complaint:
    ends = error if len(error) <= 2 * _READ else error[:_READ] + b" " + error[-_READ:]
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", ends.decode(errors="replace"))
    patterns = [pattern for pattern in book.errors if _says(text, pattern.text, request)]
    if any(pattern.means == "account" for pattern in patterns):
        return Complaint(text, [], is_invalid=False)
    patterns += [_TOO_LARGE] if status == 413 else []
    is_invalid = status in _INVALID or (bool(patterns) and status not in _ABOUT_THE_ACCOUNT)
    is_about_the_endpoint = status in _NOT_THERE or any(pattern.means == "no_endpoint" for pattern in patterns)
    return Complaint(text, patterns, is_invalid, is_about_the_endpoint)


def _says(error: str, wording: re.Pattern[str], request: Object) -> bool:
    if not (found := list(wording.finditer(error))):
        return False
    # Without spaces, as a match can start inside a word. A bar marks where a text starts or ends.
    quotable = "".join(f"|{''.join(_words(text))}|" for text in _texts_in(request) if wording.search(text))
    return not quotable or not all(_is_quoted(match, quotable) for match in found)


def _is_quoted(match: re.Match[str], quotable: str) -> bool:
    """Whether the request has these words with the two before or after them, or with as many as its text has."""
    before, after = _words(match.string[: match.start()])[-2:], _words(match.string[match.end() :])[:2]
    own = _words(match[0])
    runs = [[*before, *own]] * (len(before) == 2) + [[*own, *after]] * (len(after) == 2)
    runs += [["|", *start, *own, *end, "|"] for start in ([], before[-1:]) for end in ([], after[:1])]
    return any("".join(run) in quotable for run in runs)


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _texts_in(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _texts_in(inner)
