"""Reads a provider's error: which known wordings it has, and whether the request may have caused it."""

import re
from dataclasses import dataclass

from ..model import Json, Object
from ..rules.policy import ErrorPattern, RuleBook
from ..wire.jsontext import all_within, mapping

OVERFLOWS = ("too_long", "too_large")
_READ = 2**14  # bytes from each end of an error. One that quotes the request may have its own words last.
_BUSY_OR_SPENT = (402, 408, 429, 503, 504, 529)
_UNAUTHORISED = (401, 407)
_NOT_THERE = (404, 405, 501)
_NOT_ABOUT_THE_REQUEST = ("account", "unrelated")
# For an error inside a 200, by the words in its type or code. These are OpenAI's, Azure's, Anthropic's and Google's.
_STATUSES = dict.fromkeys(("rate_limit", "too_many", "quota", "exhausted"), 429)
_STATUSES |= dict.fromkeys(("overloaded", "slow_down", "capacity", "unavailable"), 503)
_STATUSES |= {
    "timeout": 504,
    "billing": 402,
    "authentication": 401,
    "permission": 403,
    "not_found": 404,
    "too_large": 413,
}
_STATUSES |= dict.fromkeys(("invalid", "context_length", "unsupported", "policy", "badrequest"), 400)
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")
_QUOTED_MEMBER = re.compile(r"""\w+\\*['"]\s*:""")
_WORD = re.compile(r"\w+")
_TOO_LARGE = ErrorPattern(re.compile(""), "too_large", {})


@dataclass(frozen=True)
class Complaint:
    status: int
    text: str
    patterns: list[ErrorPattern]  # those that it matches, and that may teach something
    may_be_our_doing: bool  # it is no rate limit, overload, spent budget or moderation block

    def means(self, *meanings: str) -> bool:
        return any(pattern.means in meanings for pattern in self.patterns)

    def names(self, word: str) -> bool:
        """Whether the error names this word.

        A member of a quoted message, as in `"reasoning": "..."`, is not named by that.
        """
        return word in _WORD.findall(_QUOTED_MEMBER.sub("", self.text))

    @property
    def is_about_the_endpoint(self) -> bool:
        """Whether the error says that there is no endpoint at this path, or none for this key."""
        return self.status in _NOT_THERE or self.means("no_endpoint")


def read_complaint(status: int, error: bytes, request: Object, book: RuleBook) -> Complaint:
    ends = error if len(error) <= 2 * _READ else error[:_READ] + b" " + error[-_READ:]
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", ends.decode(errors="replace"))
    patterns = [pattern for pattern in book.errors if _says(text, pattern.text, request)]
    has_other_wording = any(pattern.means in _NOT_ABOUT_THE_REQUEST for pattern in patterns)
    if has_other_wording or status in _BUSY_OR_SPENT:
        # A limit on tokens can be too low for this one request. And some gateways give a bad signature as a 429.
        still_count = ("too_large",) if has_other_wording else ("too_large", "bad_signature")
        patterns = [pattern for pattern in patterns if pattern.means in still_count]
        return Complaint(status, text, patterns, may_be_our_doing=bool(patterns))
    if status in _UNAUTHORISED:  # then only an unmistakable wording counts
        patterns = [pattern for pattern in patterns if pattern.learn or pattern.means != "refused"]
        return Complaint(status, text, patterns, may_be_our_doing=bool(patterns))
    return Complaint(status, text, patterns + [_TOO_LARGE] * (status == 413), may_be_our_doing=True)


def status_of(error: Json) -> int:
    """The status that an error inside a 200 would have had."""
    names = [str(mapping(error).get(member)).lower() for member in ("code", "status", "type")]
    for name in names:
        if re.fullmatch(r"[45]\d\d", name):
            return int(name)
    return next((status for name in names for word, status in _STATUSES.items() if word in name), 500)


def _says(error: str, wording: re.Pattern[str], request: Object) -> bool:
    if not (found := list(wording.finditer(error))):
        return False
    # Without spaces, as a match can start inside a word. A bar marks where a text starts or ends.
    texts = [text for text in all_within(request) if isinstance(text, str) and wording.search(text)]
    quotable = "".join(f"|{''.join(_words(text))}|" for text in texts)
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
