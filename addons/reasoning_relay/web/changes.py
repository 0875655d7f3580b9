"""What the relay changed in a request: a short list, and a diff."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..core.capture import Capture
from ..core.dialects import DIALECTS, dialect_for
from ..core.model import Json
from ..core.report import Verdict
from ..core.tickets import take_tickets
from ..core.units import format_size
from ..core.wire.differences import ABSENT, Difference, differences
from ..core.wire.jsontext import dumps
from ..fixtures.exchanges import bodies_of

_SHORT, _LONG = 80, 600  # characters of a value in the list, and in the diff
_PROMPT = ("messages", "input", "system", "instructions")


def changes(capture: Capture) -> list[str]:
    (sent, forwarded), dialect = bodies_of(capture), dialect_for(capture.sent.path) or DIALECTS[capture.report.dialect]
    is_bridged = dialect.name != capture.report.dialect
    found = [f"sent to {capture.forwarded.path} in place of {capture.sent.path}"] if is_bridged else []
    found += _of_reasoning(capture.report.verdicts)
    if count := sum(map(len, take_tickets(dialect, sent)[1])):
        found.append(f"took out {count} ticket{'s' * (count > 1)}")
    found += capture.report.notes
    old, new = ({name: value for name, value in body.items() if name not in _PROMPT} for body in (sent, forwarded))
    if not is_bridged:
        return found + list(map(_of_a_field, _leaves(differences(old, new))))
    # The bridge has named what it left out. Its other fields say the client's in other words, or are its own.
    own = {name: value for name, value in new.items() if name not in old}
    if settings := [f"{path} = {_spelt(value, _SHORT)}" for path, _, value in _leaves(differences({}, own))]:
        found.append(f"set {', '.join(settings)}")
    is_marked = b"cache_control" in capture.forwarded.body and b"cache_control" not in capture.sent.body
    return found + ["marked the prompt cache"] * is_marked


def _of_reasoning(verdicts: list[Verdict]) -> Iterator[str]:
    steps: dict[str, list[int]] = defaultdict(list)
    for step, verdict in enumerate(verdicts, 1):
        if verdict.action in ("restored", "filled", "stripped"):
            steps[verdict.action].append(step)
        if "moved to" in verdict.reason:
            steps[verdict.reason.partition("moved ")[2]].append(step)
    size = format_size(sum(verdict.size for verdict in verdicts))
    wordings = {
        "restored": f"added {size} of reasoning to",
        "filled": "added a filler to",
        "stripped": "removed reasoning from",
    }
    for what, numbers in steps.items():
        yield f"{wordings.get(what, f'moved reasoning {what} in')} {name_steps(numbers)}"


def name_steps(numbers: list[int]) -> str:
    """As in `steps 1-3, 7`."""
    runs: list[list[int]] = []
    for number in numbers:
        runs += [] if runs and runs[-1][-1] == number - 1 else [[]]
        runs[-1].append(number)
    named = ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
    return f"step{'s' * (len(numbers) > 1)} {named}"


def _leaves(found: Iterable[Difference]) -> Iterator[Difference]:
    """A new object is named by its members, as a rule names them."""
    for one in found:
        is_a_new_object = one.old is ABSENT and isinstance(one.new, dict) and one.new
        yield from _leaves(differences({}, one.new, one.path)) if is_a_new_object else [one]


def _of_a_field(difference: Difference) -> str:
    path, old, new = difference
    if new is ABSENT:
        return f"left out {path}"
    return f"set {path} = {_spelt(new, _SHORT)}" + ("" if old is ABSENT else f", in place of {_spelt(old, _SHORT)}")


def diff(capture: Capture) -> str:
    """Header values are left out, as they may be keys."""
    sent, forwarded, lines = capture.sent, capture.forwarded, ["- as the client sent it", "+ as the provider got it"]
    if sent.path != forwarded.path:
        lines += ["", "path", f"- {sent.path}", f"+ {forwarded.path}"]
    if names := [name for name, *_ in differences(sent.headers, forwarded.headers)]:
        lines += ["", "headers", *(f"{'-' if name not in forwarded.headers else '+'} {name}" for name in names)]
    found = list(differences(*bodies_of(capture)))
    for path, old, new in found:
        lines += [
            "",
            path,
            *(f"{sign} {_spelt(value, _LONG)}" for sign, value in (("-", old), ("+", new)) if value is not ABSENT),
        ]
    return "\n".join(lines if found else [*lines, "", "The body is the same."])


def _spelt(value: Json, most: int) -> str:
    text = dumps(value)
    return text if len(text) <= most else f"{text[:most]}… ({len(text):,} characters)"
