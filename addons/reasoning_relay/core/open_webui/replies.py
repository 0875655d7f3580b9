"""How it alters a reply before it sends that back as history."""

import ast
import json
import re
import warnings
from collections.abc import Sequence

from ..dialects import inline
from ..model import Call, Json, Message

_FOLDED_THOUGHT = ('<details type="reasoning"', "</details>")  # what 0.9.5 can leave of a thought

_MARKUP = re.compile(r"<\|(?:begin|end)_of_solution\|>|<code_interpreter\s[^<>]{0,200}(?=>)")
_CODE_START = "<code_interpreter"  # its attributes come and go
_OUTPUT_START, _OUTPUT_END = b"<code_interpreter_output>", b"</code_interpreter_output>"
_PYTHON_LITERAL = 100_000  # characters; the parser's memory grows fast


def without_markup(answer: str, tags: inline.Pairs) -> str:
    """An answer without the markup that Open WebUI adds, and without any reasoning between tags."""
    if not answer:
        return ""
    answer = inline.split(answer, (*tags, _FOLDED_THOUGHT))[0]
    if "<" not in answer:  # which is far quicker to tell
        return answer
    return _MARKUP.sub(lambda found: "" if found[0].endswith(">") else _CODE_START, answer)


def without_code_output(spaceless: bytes) -> bytes:
    return spaceless.rpartition(_OUTPUT_START)[0] if spaceless.endswith(_OUTPUT_END) else spaceless


def without_spaces(text: str) -> bytes:
    """A text without its spaces. Open WebUI trims texts, joins them with line breaks, and drops NUL."""
    return text.strip().encode("utf-8", "surrogatepass").translate(None, b" \t\r\n\0")


def with_confused_calls(calls: Sequence[Call]) -> Sequence[Call] | None:
    """The calls as Open WebUI 0.9.5 sends them back, which gives all that share an id the last one's arguments.

    None if no two do.
    """
    last = {call.id: call for call in calls}
    return [last[call.id] for call in calls] if len(last) < len(calls) else None


def will_be_fused(step: Sequence[Call], next_step: Sequence[Call]) -> bool:
    """Whether Open WebUI before 0.10 makes one message of two steps.

    It does if they share a call id, and keeps the last one's calls and all results.
    """
    return not {call.id for call in step}.isdisjoint(call.id for call in next_step)


def results_of_fused_steps(messages: Sequence[Message], at: int) -> int | None:
    """How many of the tool results after this message belong to earlier steps. None if it is not a fused one."""
    following, calls = 0, len(messages[at].calls)
    while at + 1 + following < len(messages) and messages[at + 1 + following].role == "tool":
        following += 1
    if following <= calls:
        return None
    return following - calls if calls else 0


def _rounded(number: str) -> float:
    return float(number) + 0.0  # it turns 1e3 into 1000.0, and long integers into floats


_scan = json.JSONDecoder(parse_int=_rounded, parse_float=_rounded, strict=False).raw_decode


def parsed_arguments(arguments: str) -> list[Json]:
    """A call's arguments as it reads them. It makes several calls of `{..}{..}`, and JSON of a Python literal."""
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
