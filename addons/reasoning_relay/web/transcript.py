"""A request as a transcript."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from ..core.dialects import inline
from ..core.dialects.chat.forms.details import Mirror
from ..core.dialects.chat.forms.text import Tags
from ..core.exchange import Capture
from ..core.model import Message
from ..core.open_webui.headers import is_temporary
from ..core.open_webui.prompts import take_off_templates
from ..core.report import Report, Verdict
from ..core.requests.choosing import BROUGHT
from ..core.text import format_size, printable
from ..fixtures.format import SUFFIX
from .advice import lessons, losses, unknown_thoughts
from .changes import changes
from .lines import content_of, entry, reasoning_of, unescaped
from .story import headline, refusal_in, what_became_of

_OLDER, _NEWEST = 300, 2000  # characters shown of a text
_OPENING = 2  # messages that are never folded: the system prompt and the first question
_FOR_NOTES = 5  # lines


class _Section(NamedTuple):
    """A message, or a step with its results."""

    lines: list[str]
    verdict: Verdict | None = None
    is_a_question: bool = False


def transcript(
    messages: Sequence[Message], model: str, report: Report | None, max_lines: int | None, opening: Sequence[str] = ()
) -> str:
    """With `max_lines`, each text takes one line, and the oldest steps are folded if it still does not fit."""
    title = [printable(model) or "unnamed model", *([report.dialect, *headline(report)] if report else [])]
    head = [" · ".join(title), *opening]
    sections = list(_sections(messages, report.verdicts if report else [], is_shortened=max_lines is not None))
    return "\n".join(head + _fit(sections, max_lines and max_lines - len(head)))


def _sections(messages: Sequence[Message], verdicts: list[Verdict], is_shortened: bool) -> Iterator[_Section]:
    steps = {at: step for step, at in enumerate(at for at, one in enumerate(messages) if one.role == "assistant")}
    newest = max(steps, default=0)
    shown: set[int] = set()  # the results that stand under their calls
    for at, message in enumerate(messages):
        most = (_NEWEST if at >= newest else _OLDER) if is_shortened else None
        if at in steps:
            verdict = verdicts[steps[at]] if len(verdicts) == len(steps) else None
            yield _Section(_step(messages, at, steps[at] + 1, verdict, most, shown), verdict)
        elif at not in shown:
            lines = ["", *entry(message.role, content_of(_question(message) if most else message), most)]
            follows_a_tool = at > 0 and messages[at - 1].role == "tool"  # as a tool's image does
            yield _Section(lines, is_a_question=message.role == "user" and not follows_a_tool)


def opening_of(capture: Capture) -> list[str]:
    """What the relay did, what to do about it, and how to save the conversation."""
    name, _, about = capture.source.partition("\n")
    lines = (entry("fixture", name) if name else []) + (entry("about", about) if about else [])
    lines += entry("REFUSED", words, _NEWEST) if (words := refusal_in(capture)) else []
    found = changes(capture)
    lines += entry("changed", "\n".join(found) or "; ".join(["nothing", *capture.report.notes]))
    lines += losses(capture) + unknown_thoughts(capture) + lessons(capture)
    if name or capture.task or is_temporary(capture.sent.headers):
        return lines
    loop = capture.report.loop[:8]
    return lines + entry("to save", f"reasoning.save {loop} {loop}{SUFFIX}")


def _heading(message: Message, verdict: Verdict | None) -> str:
    form = ", ".join(form for form in message.thoughts if form != Mirror.name)
    if not verdict:
        return f"assistant, with {form}" if form else "assistant"
    sign = "🔶 " if verdict.lost else "✅ " if verdict.action == "restored" else ""
    what = [sign + what_became_of(verdict).upper(), verdict.size and format_size(verdict.size), form and f"as {form}"]
    is_brought = verdict.is_unchanged or verdict.reason == BROUGHT
    source = "brought by Open WebUI" if is_brought else f"from the store, by: {verdict.reason}"
    why = source if verdict.action == "restored" else f"why: {verdict.reason}"
    return f"{' '.join(word for word in what if word)} · {why} · rule: {printable(verdict.rule)}"


def _question(message: Message) -> Message:
    """Open WebUI puts documents and instructions first, and those would fill the line."""
    question = take_off_templates(message.text)[0] if message.role == "user" else message.text
    return message if question == message.text else replace(message, text=f"[in a template] {question}")


def _said(message: Message, most: int | None) -> list[str]:
    text = content_of(message)
    for block in message.thoughts[Tags.name].original if Tags.name in message.thoughts else ():
        text = text.replace(inline.spell(block), "", 1)
    lines = entry("  reasoning", reasoning_of(message.thoughts), most) if message.thoughts else []
    return lines + (entry("  text", text, most) if text.strip() else [])


def _step(
    messages: Sequence[Message], at: int, step: int, verdict: Verdict | None, most: int | None, shown: set[int]
) -> list[str]:
    message = messages[at]
    lines = ["", *entry(f"step {step}", _heading(message, verdict)), *_said(message, most)]
    results: list[int] = []
    while at + 1 + len(results) < len(messages) and messages[at + 1 + len(results)].role == "tool":
        results.append(at + 1 + len(results))
    for call in message.calls:
        lines += entry("  call", f"{call.name}({unescaped(call.arguments)})", most)
        answers = [n for n in results if n not in shown and messages[n].answers in (call.id, "")]
        shown.update(answers[:1])
        lines += entry("    result", content_of(messages[answers[0]]) if answers else "(none)", most)
    return lines


def _fit(sections: list[_Section], max_lines: int | None) -> list[str]:
    """Folds the oldest sections until the rest fit. The opening, the last question and the last section stay."""
    last_question = max((at for at, section in enumerate(sections) if section.is_a_question), default=0)
    size, folded = sum(len(section.lines) for section in sections), set[int]()
    for at in range(_OPENING, len(sections) - 1):
        if max_lines and size > max_lines - _FOR_NOTES and at != last_question:
            folded.add(at)
            size -= len(sections[at].lines)
    lines = []
    for is_folded, run in groupby(range(len(sections)), folded.__contains__):
        some = [sections[at] for at in run]
        lines += ["", _note_on(some)] if is_folded else [line for section in some for line in section.lines]
    return lines


def _note_on(folded: list[_Section]) -> str:
    counts = Counter(what_became_of(section.verdict) for section in folded if section.verdict)
    tally = ", ".join(f"{name} {count}" for name, count in counts.items())
    return f"… {len(folded)} older messages{f' ({tally})' if tally else ''}; the view “Transcript in full” has them"
