"""A request as a transcript."""

from collections import Counter
from collections.abc import Sequence

from ..core import forms
from ..core.forms import tags
from ..core.logtext import printable
from ..core.report import Report, Verdict
from ..core.units import format_size
from ..core.values import Message

_OLDER, _NEWEST = 300, 2000  # characters shown of a text
_MARGIN = " " * 12


def entry(label: str, text: str, most: int | None) -> list[str]:
    """Further lines are indented, so no text can pass for a line of the view's own."""
    if most is not None:
        short = " ".join(text[: most * 2].split())
        text = short if len(short) <= most and len(text) <= most * 2 else f"{short[:most]}… ({len(text):,} characters)"
    first, *rest = text.splitlines() or [""]
    return [f"{label:<11} {first}".rstrip(), *(_MARGIN + line for line in rest)]


def transcript(messages: Sequence[Message], model: str, report: Report | None, max_lines: int | None) -> str:
    """With `max_lines`, each text takes one line, and the oldest steps are folded if it still does not fit."""
    replies = [at for at, message in enumerate(messages) if message.role == "assistant"]
    verdicts = report.verdicts if report and len(report.verdicts) == len(replies) else []
    head = [printable(model) or "unnamed model"]
    if report:
        head = [
            " · ".join([head[0], report.dialect, f"loop {report.loop[:4]}", f"step {report.step}", *report.counts()])
        ]
        head += [f"{'note':<11} {note}" for note in report.notes]
    sections: list[tuple[list[str], Verdict | None]] = []
    shown: set[int] = set()
    steps = {at: step for step, at in enumerate(replies)}
    for at, message in enumerate(messages):
        most = None if max_lines is None else _NEWEST if at >= (replies[-1] if replies else 0) else _OLDER
        if message.role == "assistant":
            verdict = verdicts[steps[at]] if verdicts else None
            sections.append((_step(messages, at, steps[at] + 1, verdict, most, shown), verdict))
        elif at not in shown:
            sections.append((["", *entry(message.role, _text(message), most)], None))
    return "\n".join(head + _fit(sections, max_lines and max_lines - len(head)))


def _text(message: Message) -> str:
    return message.text + (f" [+{len(message.attachments)} not text]" if message.attachments else "")


def _step(
    messages: Sequence[Message], at: int, step: int, verdict: Verdict | None, most: int | None, shown: set[int]
) -> list[str]:
    message = messages[at]
    heading = ["assistant"]
    if verdict:
        size = f" {format_size(verdict.size)}" if verdict.size else ""
        why = f"{'evidence' if verdict.outcome == 'restored' else 'why'}: {verdict.reason}"
        heading = [verdict.outcome.upper() + size, why, f"rule: {printable(verdict.rule)}"]
    lines = ["", f"{f'step {step}':<11} {' · '.join(heading)}"]
    if message.reasoning:
        thought, sealed = forms.text_of(message.reasoning), forms.is_sealed(message.reasoning)
        carrier = f"[{', '.join(message.reasoning)}{', signed' if sealed else ''}]"
        lines += entry("  reasoning", f"{carrier} {thought if thought.strip() or sealed else repr(thought)}", most)
    text = _text(message)
    for block in message.reasoning.get(forms.TAGS, ()):
        text = text.replace(tags.spell(block), "", 1)
    lines += entry("  text", text, most) if text.strip() else []
    results: list[int] = []
    while at + 1 + len(results) < len(messages) and messages[at + 1 + len(results)].role == "tool":
        results.append(at + 1 + len(results))
    for call in message.calls:
        lines += entry("  call", f"{call.name}({call.arguments})", most)
        answers = [n for n in results if n not in shown and messages[n].answers in (call.id, "")]
        shown.update(answers[:1])
        lines += entry("    result", _text(messages[answers[0]]) if answers else "(none)", most)
    return lines


def _fit(sections: list[tuple[list[str], Verdict | None]], max_lines: int | None) -> list[str]:
    size = sum(len(lines) for lines, _ in sections)
    folded: list[Verdict | None] = []
    while max_lines and size > max_lines - 3 and len(sections) - len(folded) > 2:
        lines, verdict = sections[1 + len(folded)]
        folded.append(verdict)
        size -= len(lines)
    if folded:
        tally = ", ".join(f"{name} {count}" for name, count in Counter(v.outcome for v in folded if v).items())
        note = f"… {len(folded)} older messages{f' ({tally})' if tally else ''}; the view “Transcript in full” has them"
        sections = [sections[0], (["", note], None), *sections[1 + len(folded) :]]
    return [line for lines, _ in sections for line in lines]
