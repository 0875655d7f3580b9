"""How it alters a reply before it sends that back as history."""

import ast
import json
import re
import warnings
from collections.abc import Sequence

from ..model import Call, Json, Message, Object
from ..wire.jsontext import mapping, string

# The tag pairs that it removes from an answer by default, with all that stands between them.
REASONING_TAGS = (
    *((f"<{name}>", f"</{name}>") for name in ("think", "thinking", "reason", "reasoning", "thought", "Thought")),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("◁think▷", "◁/think▷"),
)
FOLDED_THOUGHT = ('<details type="reasoning"', "</details>")  # what 0.9.5 can leave of a thought

_MARKUP = re.compile(r"<\|(?:begin|end)_of_solution\|>|<code_interpreter\s[^<>]{0,200}(?=>)")
_CODE_START = "<code_interpreter"  # its attributes come and go
_CODE_END, _OUTPUT_START, _OUTPUT_END = "</code_interpreter>", "<code_interpreter_output>", "</code_interpreter_output>"
_PYTHON_LITERAL = 100_000  # characters; the parser's memory grows fast


def lasting_text(answer: str) -> str:
    """What is left of an answer without the markup, spacing and code output that it adds or removes."""
    text = _MARKUP.sub(lambda found: "" if found[0].endswith(">") else _CODE_START, answer)
    text = without_spaces(text)
    return text.rpartition(_OUTPUT_START)[0] if text.endswith(_OUTPUT_END) else text


def without_spaces(text: str) -> str:
    """Nor NUL, which it drops. The common ones go first, as bytes: `split` would make a string of every word."""
    thinned = text.encode("utf-8", "surrogatepass").translate(None, b" \n\0")
    return "".join(thinned.decode("utf-8", "surrogatepass").split())


def altered_versions(text: str, calls: Sequence[Call]) -> list[tuple[str, Sequence[Call]]]:
    """The texts and calls that a reply may come back with, other than its own."""
    found: list[tuple[str, Sequence[Call]]] = []
    last = {call.id: call for call in calls}
    if len(last) < len(calls):  # on 0.9.5, calls that share an id all get the last one's arguments
        found.append((text, [last[call.id] for call in calls]))
    if calls and text:  # after Stop, the calls are dropped
        found.append((text, ()))
    if _CODE_END in text and _OUTPUT_START not in text:  # what follows the code is cut
        found.append((text.partition(_CODE_END)[0] + _CODE_END, ()))
    return found


def will_be_fused(step: Sequence[Call], next_step: Sequence[Call]) -> bool:
    """Before 0.10 it makes one message of steps that share a call id, with the last one's calls and all results."""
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


def shown_reasoning(message: Object, is_streamed: bool) -> str:
    """The text of a delta or message that it shows as a thought."""
    text = message.get("reasoning_content") or message.get("reasoning") or (is_streamed and message.get("thinking"))
    return string(text)


def details_read(message: Object) -> Json:
    """The `reasoning_details` that it reads. Those of the message itself hide those that LiteLLM has nested."""
    return message.get("reasoning_details") or mapping(message.get("provider_specific_fields")).get("reasoning_details")
