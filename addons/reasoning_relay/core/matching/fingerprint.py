"""What stays of a reply through everything that a client does to it."""

import ast
import hashlib
import json
import re
import warnings
from collections.abc import Sequence
from itertools import pairwise

from ..forms import tags
from ..values import Call, Json

LONG_TEXT = 200  # bytes, spaces aside: too long to guess

_MARKUP = re.compile(r"<\|(?:begin|end)_of_solution\|>|(?<=<code_interpreter)\s[^<>]{0,200}(?=>)")
_FOLDED = (('<details type="reasoning"', "</details>"),)
_CODE_END, _OUTPUT_START, _OUTPUT_END = "</code_interpreter>", "<code_interpreter_output>", "</code_interpreter_output>"
_WORD = re.compile(r"[A-Za-z0-9]{8,}")
_PYTHON_LITERAL = 100_000  # characters; the parser's memory grows fast


def _rounded(number: str) -> float:
    return float(number) + 0.0  # clients turn 1e3 into 1000.0 and long integers into floats


_scan = json.JSONDecoder(parse_int=_rounded, parse_float=_rounded, strict=False).raw_decode


def visible(text: str, pairs: tags.Pairs) -> str:
    """The answer without reasoning, markup or spacing."""
    if not text:
        return ""
    text = _MARKUP.sub("", tags.split(text, pairs + _FOLDED)[0])
    text = "".join(text.replace("\0", "").split())
    return text.rpartition(_OUTPUT_START)[0] if text.endswith(_OUTPUT_END) else text


def fingerprint(text: str, calls: Sequence[Call]) -> str:
    """Of the calls, or else of the visible text."""
    parts = [[call.name, arguments] for call in calls for arguments in _parse(call.arguments)]
    # In UTF-16, an emoji and its two halves from two events are the same bytes.
    spelt = json.dumps(parts or text, sort_keys=True, ensure_ascii=False).encode("utf-16", "surrogatepass")
    return hashlib.sha256(spelt).hexdigest()


def shapes(text: str, calls: Sequence[Call]) -> list[str]:
    """Its fingerprint, then those that it has once a client has dropped or confused its calls."""
    found = [fingerprint(text, calls)]
    last = {call.id: call for call in calls}
    if len(last) < len(calls):  # calls that share an id all get the last one's arguments
        found.append(fingerprint(text, [last[call.id] for call in calls]))
    if calls and text:
        found.append(fingerprint(text, ()))
    if _CODE_END in text and _OUTPUT_START not in text:  # what follows the code is cut
        found.append(fingerprint(text.partition(_CODE_END)[0] + _CODE_END, ()))
    return list(dict.fromkeys(found))


def _parse(arguments: str) -> list[Json]:
    """Several values where a client would split `{..}{..}` into several calls."""
    rest = arguments.strip()
    values: list[Json] = []
    try:
        while rest and len(values) < 100:
            value, end = _scan(rest)
            values.append(value)
            rest = rest[end:].lstrip()
        return [*values, rest] if rest else values or [{}]
    except (ValueError, RecursionError):
        return [_python_literal(arguments.strip())]


def _python_literal(arguments: str) -> Json:
    if len(arguments) > _PYTHON_LITERAL:
        return arguments
    try:
        with warnings.catch_warnings(action="ignore"):  # a warning would quote the arguments
            return _scan(json.dumps(ast.literal_eval(arguments)))[0]
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return arguments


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
