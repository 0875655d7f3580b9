"""What the relay changed in a request: a short list, and a diff."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence

from ..core.dialects import DIALECTS, Dialect, dialect_for
from ..core.dialects.chat.forms.text import Tags
from ..core.exchange import Capture
from ..core.model import Json, Message, Object, Thought
from ..core.open_webui.thoughts import brought_in, without_tickets
from ..core.report import Verdict
from ..core.text import format_size
from ..core.wire.jsontext import dumps
from ..fixtures.differences import ABSENT, Difference, differences
from ..fixtures.exchanges import bodies_of

_SHORT, _LONG = 80, 600  # characters of a value in the list, and in the diff
_PROMPT = ("messages", "input", "system", "instructions")
_REWORDED = ("tools", "tool_choice")  # a bridge says the same in other words
_MOVED = re.compile(r"moved (\S+) to (\S+)")  # in a note


def clients_dialect(capture: Capture) -> Dialect:
    return dialect_for(capture.sent.path) or DIALECTS[capture.report.dialect]


def is_bridged(capture: Capture) -> bool:
    return clients_dialect(capture).name != capture.report.dialect


class Translation:
    """The messages of a bridged request, on both sides of the bridge."""

    def __init__(self, capture: Capture) -> None:
        (sent, forwarded), dialect = bodies_of(capture), clients_dialect(capture)
        self._sent = dialect.read(without_tickets(sent, dialect.history_key), capture.policy)
        self._forwarded = DIALECTS[capture.report.dialect].read(forwarded, capture.policy)

    def steps_without_their_own_reasoning(self) -> list[int]:
        """Those for which the client sent reasoning that the provider did not get."""
        carried = [thought for message in self._forwarded for thought in message.thoughts.values()]
        arrived = {mark for thought in carried for mark in _marks_of(thought)}
        replies = [message for message in self._sent if message.role == "assistant" and message.says_something]
        steps = []
        for step, reply in enumerate(replies, 1):
            own = [thought for form, thought in reply.thoughts.items() if form != Tags.name]  # tags stay in the text
            if any(_marks_of(thought) and arrived.isdisjoint(_marks_of(thought)) for thought in own):
                steps.append(step)
        return steps

    def system_messages_moved(self) -> int:
        return _late_system_messages(self._sent) - _late_system_messages(self._forwarded)


def _marks_of(thought: Thought) -> list[str]:
    """What it can be known by in another form."""
    return [mark for mark in (thought.text.strip(), *thought.signatures) if mark]


def _late_system_messages(messages: Sequence[Message]) -> int:
    count, has_begun = 0, False
    for message in messages:
        if message.role != "system":
            has_begun = True
        elif has_begun and message.text.strip():
            count += 1
    return count


def changes(capture: Capture) -> list[str]:
    sent, forwarded = bodies_of(capture)
    found = [f"sent to {capture.forwarded.path} in place of {capture.sent.path}"] if is_bridged(capture) else []
    found += _of_reasoning(capture.report.verdicts)
    if count := sum(len(one.tickets) for one in brought_in(clients_dialect(capture).items(sent) or [])):
        found.append(f"took out {_counted(count, 'ticket')}")
    found += capture.report.notes
    old, new = _without(sent, _PROMPT), _without(forwarded, _PROMPT)
    if is_bridged(capture):
        return [*found, *_of_a_bridge(capture, _without(old, _REWORDED), _without(new, _REWORDED))]
    moved = {path for note in capture.report.notes if (move := _MOVED.fullmatch(note)) for path in move.groups()}
    return found + [_of_a_field(one) for one in _leaves(differences(old, new)) if one.path not in moved]


def _of_a_bridge(capture: Capture, old: Object, new: Object) -> Iterator[str]:
    """Its notes name the fields that it has left out."""
    translation = Translation(capture)
    if steps := translation.steps_without_their_own_reasoning():
        yield f"left out the client's own reasoning in {name_steps(steps)}"
    if count := translation.system_messages_moved():
        yield f"moved {_counted(count, 'system message')} from the middle of the chat to `system`"
    added = _without(new, old)
    if settings := [f"{path} = {_spelt(value, _SHORT)}" for path, _, value in _leaves(differences({}, added))]:
        yield f"set {', '.join(settings)}"
    in_both = {name: value for name, value in old.items() if name in new}
    yield from map(_of_a_field, _leaves(differences(in_both, _without(new, added))))
    if b"cache_control" in capture.forwarded.body and b"cache_control" not in capture.sent.body:
        yield "marked the prompt cache"


def _without(fields: Object, names: Container[str]) -> Object:
    return {name: value for name, value in fields.items() if name not in names}


def _counted(count: int, thing: str) -> str:
    return f"1 {thing}" if count == 1 else f"{count} {thing}s"


def _of_reasoning(verdicts: list[Verdict]) -> Iterator[str]:
    steps: dict[str, list[int]] = defaultdict(list)
    for step, verdict in enumerate(verdicts, 1):
        if verdict.action in ("restored", "filled", "stripped"):
            steps[verdict.action].append(step)
        if "moved to" in verdict.reason:
            steps[verdict.reason.partition("moved ")[2]].append(step)
    size = format_size(sum(verdict.size for verdict in verdicts))
    wordings = {
        "restored": f"restored {size} of reasoning to",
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
