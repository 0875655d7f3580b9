"""A request as a transcript."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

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
from .story import headline

_OLDER, _NEWEST = 300, 2000  # characters shown of a text
_OPENING = 2  # messages that are never folded: the system prompt and the question


def transcript(
    messages: Sequence[Message], model: str, report: Report | None, max_lines: int | None, opening: Sequence[str] = ()
) -> str:
    """With `max_lines`, each text takes one line, and the oldest steps are folded if it still does not fit."""
    replies = [at for at, message in enumerate(messages) if message.role == "assistant"]
    verdicts = report.verdicts if report and len(report.verdicts) == len(replies) else []
    title = [printable(model) or "unnamed model", *([report.dialect, *headline(report)] if report else [])]
    head = [" · ".join(title), *opening]
    sections: list[tuple[list[str], Verdict | None]] = []
    shown: set[int] = set()
    steps = {at: step for step, at in enumerate(replies)}
    for at, message in enumerate(messages):
        most = None if max_lines is None else _NEWEST if at >= (replies[-1] if replies else 0) else _OLDER
        if message.role == "assistant":
            verdict = verdicts[steps[at]] if verdicts else None
            sections.append((_step(messages, at, steps[at] + 1, verdict, most, shown), verdict))
        elif at not in shown:
            sections.append(
                (["", *entry(message.role, content_of(_question(message) if most else message), most)], None)
            )
    return "\n".join(head + _fit(sections, max_lines and max_lines - len(head)))


def opening_of(capture: Capture) -> list[str]:
    """What the relay did, what to do about it, and how to save the conversation."""
    name, _, about = capture.source.partition("\n")
    lines = (entry("fixture", name) if name else []) + (entry("about", about) if about else [])
    lines += entry("changed", "\n".join(changes(capture)) or "nothing")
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
    what = [sign + verdict.action.upper(), verdict.size and format_size(verdict.size), form and f"as {form}"]
    source = "brought by Open WebUI" if verdict.reason == BROUGHT else f"from the store, by: {verdict.reason}"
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


def _fit(sections: list[tuple[list[str], Verdict | None]], max_lines: int | None) -> list[str]:
    size = sum(len(lines) for lines, _ in sections)
    folded: list[Verdict | None] = []
    while max_lines and size > max_lines - 3 and len(sections) - len(folded) > _OPENING + 1:
        lines, verdict = sections[_OPENING + len(folded)]
        folded.append(verdict)
        size -= len(lines)
    if folded:
        tally = ", ".join(f"{name} {count}" for name, count in Counter(v.action for v in folded if v).items())
        note = f"… {len(folded)} older messages{f' ({tally})' if tally else ''}; the view “Transcript in full” has them"
        sections = [*sections[:_OPENING], (["", note], None), *sections[_OPENING + len(folded) :]]
    return [line for lines, _ in sections for line in lines]
