"""What stays of a reply through everything that a client does to it."""

import hashlib
import json
import re
from collections.abc import Sequence
from itertools import pairwise

from ..dialects import inline
from ..model import Call, Message
from ..open_webui.replies import FOLDED_THOUGHT, altered_versions, lasting_text, parsed_arguments

LONG_TEXT = 600  # bytes, spaces aside: too long to guess
_SAMPLES, _SAMPLE = 32, 32  # how many samples of an answer are sought in its prompt, and their length
_MOST_SEARCHED = 64 * 2**20  # characters, over all samples. A sample that is not sought counts as copied.

_canonical = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode
_WORD = re.compile(r"[A-Za-z0-9]{8,}")


def visible(text: str, pairs: inline.Pairs) -> str:
    """The answer without reasoning, markup or spacing."""
    return lasting_text(inline.split(text, (*pairs, FOLDED_THOUGHT))[0]) if text else ""


def is_long(text: str, prompt: Sequence[Message], as_written: str) -> bool:
    """Whether a visible text is too long to guess, not counting what it has copied from the prompt."""
    size = len(text.encode("utf-8", "surrogatepass"))
    if size < LONG_TEXT:
        return False
    starts = range(0, max(len(as_written) - _SAMPLE, 1), max(len(as_written) // _SAMPLES, 1))
    own, affordable = 0, _MOST_SEARCHED // max(sum(len(message.text) for message in prompt), 1)
    for start in starts[:affordable]:
        sample = max(as_written[start : start + _SAMPLE].splitlines(), key=len).strip()
        own += not any(sample in message.text for message in prompt)
        if size * own >= LONG_TEXT * len(starts):
            return True
    return False


def fingerprint(text: str, calls: Sequence[Call]) -> str:
    """Of the calls, or else of the visible text."""
    parts = [[call.name, arguments] for call in calls for arguments in parsed_arguments(call.arguments)]
    # In UTF-16, an emoji and its two halves from two events are the same bytes.
    spelt = _canonical(parts or text).encode("utf-16", "surrogatepass")
    return hashlib.sha256(spelt).hexdigest()


def shapes(text: str, calls: Sequence[Call]) -> list[str]:
    """Its fingerprint, then those that it has once a client has dropped or confused its calls."""
    versions = [(text, calls), *altered_versions(text, calls)]
    return list(dict.fromkeys(fingerprint(*version) for version in versions))


def unguessable(call: Call) -> bool:
    """Whether an id holds a random run, as opposed to names, counters and timestamps. When in doubt, it does not."""
    for word in _WORD.findall(call.id[:200].replace(call.name, "_") if len(call.name) > 3 else call.id[:200]):
        if word.isdigit() and len(word) >= 17 and not word.startswith(("1", "20")):  # 64 random bits, and no clock
            return True
        kinds = ["0" if letter.isdigit() else "A" if letter.isupper() else "a" for letter in word]
        changes = sum(a != b for a, b in pairwise(kinds))
        # Without a digit, a few changes of case are only a camelCase name.
        if changes >= (3 if "0" in kinds else len(word) * 0.45) and len(set(word)) >= 6:
            return True
    return False
