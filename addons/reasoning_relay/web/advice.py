"""What a person should do about a flow, if anything."""

from collections import defaultdict

from ..core.capture import Capture
from ..core.healing.advice import lesson_as_rule
from ..core.remedies import explanation_of
from .changes import name_steps
from .lines import entry


def losses(capture: Capture) -> list[str]:
    """For the top of a view, so that no one has to look for them among fifty steps."""
    steps: dict[tuple[str, bool], list[int]] = defaultdict(list)
    for step, verdict in enumerate(capture.report.verdicts, 1):
        if verdict.lost:
            steps[verdict.reason, verdict.action == "filled"].append(step)
    lines = []
    for (reason, is_filled), lost in steps.items():
        outcome = "A filler went in its place." if is_filled else "The request went without it."
        lines += entry("LOST", f"The reasoning of {name_steps(lost)} ({reason}). {outcome} {explanation_of(reason)}")
    return lines


def lessons(capture: Capture) -> list[str]:
    if not (lesson := capture.outcome.lesson or capture.lesson):
        return []
    if capture.outcome.lesson:
        opening = "The provider refused this request, and the next try is changed. If that passes, the change holds"
    elif capture.retry:
        opening = "This is a retry after a refusal. If it passes, its change holds"
    else:
        opening = "After an earlier refusal, a change holds"
    sentences = [f"{opening} for this conversation on this model, and for no other."]
    if lesson.guess:
        sentences.append("It is a guess, and lapses after an hour.")
    if lesson.banned:
        sentences.append("Reasoning whose signature was refused stays out.")
    if lesson.given_up:
        sentences.append(f"The first {lesson.given_up} steps go without their reasoning, for lack of room.")
    kept = sum(verdict.size for verdict in capture.report.verdicts[lesson.given_up :])
    if rule := lesson_as_rule(lesson, capture.sent.host, capture.report.model, kept):
        sentences.append(f"To keep it for all, add to your rules file:\n{rule}")
    return entry("LEARNED", " ".join(sentences))
