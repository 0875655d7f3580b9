"""What the relay changed in a request: a short list, and a diff."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from os.path import commonprefix

from ..core.dialects import DIALECTS, Dialect, dialect_for
from ..core.exchange import Capture
from ..core.model import Json, Message, Object
from ..core.open_webui.thoughts import brought_in
from ..core.report import Verdict
from ..core.text import format_size
from ..core.wire.jsontext import dumps, encode, mapping, objects, parse_at_any_depth
from ..fixtures.differences import ABSENT, differences
from ..fixtures.exchanges import bodies_of
from .lines import content_of, counted, entry, reasoning_of

_SHORT, _LONG = 80, 600  # characters shown of what has stayed, and of what has changed
_PROMPT = ("messages", "input", "system", "instructions")

type _Part = tuple[str, str]  # of a message: a label, and a text


def clients_dialect(capture: Capture) -> Dialect:
    return dialect_for(capture.sent.path) or DIALECTS[capture.report.dialect]


def is_bridged(capture: Capture) -> bool:
    return clients_dialect(capture).name != capture.report.dialect


def messages_of(capture: Capture) -> tuple[list[Message], list[Message]]:
    """As sent, and as forwarded."""
    (sent, forwarded), policy, providers = bodies_of(capture), capture.policy, DIALECTS[capture.report.dialect]
    has_any = providers.items(forwarded) is not None  # an edit may have taken them out
    return clients_dialect(capture).read(sent, policy), providers.read(forwarded, policy) if has_any else []


def changes(capture: Capture) -> list[str]:
    """A line for each kind of change. Empty only if the provider got the body that the client sent."""
    sent, forwarded = bodies_of(capture)
    if sent == forwarded and not is_bridged(capture):
        return []
    found = [f"sent to {capture.forwarded.path} in place of {capture.sent.path}"] if is_bridged(capture) else []
    found += _of_reasoning(capture.report.verdicts)
    if count := sum(len(one.tickets) for one in brought_in(clients_dialect(capture).items(sent) or [])):
        found.append(f"took out {counted(count, 'ticket')}")
    found += capture.report.notes
    if b"cache_control" in capture.forwarded.body and b"cache_control" not in capture.sent.body:
        found.append("marked the prompt cache")
    paths = [one.path.partition("[")[0] for one in differences(*_settings_of(capture)[:2])]
    if paths or not found:
        found.append(f"{', '.join(dict.fromkeys(paths)) or 'messages'} (see the view “Diff”)")
    return found


def _settings_of(capture: Capture) -> tuple[Object, Object, int]:
    """Both bodies without their prompts, and without the tools that a bridge has only spelt anew. Those are counted."""
    sent, forwarded = ({name: body[name] for name in body if name not in _PROMPT} for body in bodies_of(capture))
    if not is_bridged(capture):
        return sent, forwarded, 0
    alike = set(map(_meaning_of, objects(sent.get("tools")))) & set(map(_meaning_of, objects(forwarded.get("tools"))))
    for body in (sent, forwarded):
        body["tools"] = [tool for tool in objects(body.get("tools")) if _meaning_of(tool) not in alike]
    return sent, forwarded, len(alike)


def _meaning_of(tool: Object) -> str:
    own = mapping(tool.get("function")) or tool
    return dumps([own.get("name"), own.get("description") or "", own.get("parameters") or own.get("input_schema")])


def _of_reasoning(verdicts: list[Verdict]) -> Iterator[str]:
    changed = [(step, verdict) for step, verdict in enumerate(verdicts, 1) if not verdict.is_unchanged]
    size = format_size(sum(verdict.size for _, verdict in changed))
    wordings = {"restored": f"restored {size} of reasoning to", "filled": "added a filler to"}
    steps: dict[str, list[int]] = defaultdict(list)
    for step, verdict in changed:
        field = verdict.reason.partition("moved to ")[2]
        wording = f"moved reasoning to {field} in" if field else wordings.get(verdict.action, "removed reasoning from")
        steps[wording].append(step)
    return (f"{wording} {name_steps(numbers)}" for wording, numbers in steps.items())


def name_steps(numbers: list[int]) -> str:
    """As in `steps 1-3, 7`."""
    runs: list[list[int]] = []
    for number in numbers:
        runs += [] if runs and runs[-1][-1] == number - 1 else [[]]
        runs[-1].append(number)
    named = ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
    return f"step{'s' * (len(numbers) > 1)} {named}"


def diff(capture: Capture) -> str:
    """Header values are left out, as they may be keys."""
    sent, forwarded, (old_body, new_body) = capture.sent, capture.forwarded, bodies_of(capture)
    lines = ["- as the client sent it", "+ as edited by hand" if capture.edited else "+ as forwarded to the provider"]
    if sent.path != forwarded.path:
        lines += ["", "path", f"- {sent.path}", f"+ {forwarded.path}"]
    if names := [name for name, *_ in differences(sent.headers, forwarded.headers)]:
        lines += ["", "headers", *(f"{'-' if name not in forwarded.headers else '+'} {name}" for name in names)]
    if old_body == new_body:
        return "\n".join([*lines, "", "The body is the same."])
    if is_bridged(capture):  # the two APIs spell every message differently, so compare what they say
        lines += ["", "messages", *_compared(*(list(_parts(side)) for side in messages_of(capture)))]
        old_body, new_body, tools = _settings_of(capture)
        lines += ["", "tools", f"  {tools} unchanged, but for the other API's spelling"] if tools else []
    return "\n".join([*lines, *_changed_values(old_body, new_body)])


def _changed_values(old_body: Object, new_body: Object) -> Iterator[str]:
    for path, old, new in differences(old_body, new_body):
        if isinstance(old, str) and isinstance(new, str) and (start := len(commonprefix([old, new])) - _SHORT) > 0:
            old, new = f"…{old[start:]}", f"…{new[start:]}"  # or the cut could come before the difference
        yield from ("", path)
        yield from (f"{sign} {_spelt(value)}" for sign, value in (("-", old), ("+", new)) if value is not ABSENT)


def _parts(messages: Sequence[Message]) -> Iterator[_Part]:
    for message in messages:
        yield message.role, content_of(message)
        for form, thought in message.thoughts.items():
            yield " reasoning", f"as {form}: {reasoning_of({form: thought})}"
        for call in message.calls:
            arguments = parse_at_any_depth(encode(call.arguments))
            yield " call", f"{call.name}({dumps(arguments) if arguments else call.arguments})"


def _compared(old: list[_Part], new: list[_Part]) -> Iterator[str]:
    """In one pass, as difflib takes time by the square and would hold up every stream."""
    waiting, surplus = deque(old), Counter(old)
    surplus.subtract(new)
    for part in new:
        while waiting and waiting[0] != part and surplus[waiting[0]] > 0:
            surplus[waiting[0]] -= 1
            yield _signed("-", waiting.popleft())
        if waiting and waiting[0] == part:
            yield _signed(" ", waiting.popleft())
        else:
            surplus[part] += 1
            yield _signed("+", part)
    yield from (_signed("-", part) for part in waiting)


def _signed(sign: str, part: _Part) -> str:
    most = _SHORT if sign == " " else _LONG if part[0] == " reasoning" else None  # a text may differ only at its end
    return "\n".join(f"{sign} {line}" for line in entry(*part, most))


def _spelt(value: Json) -> str:
    text = dumps(value)
    return text if len(text) <= _LONG else f"{text[:_LONG]}… ({len(text):,} characters)"
