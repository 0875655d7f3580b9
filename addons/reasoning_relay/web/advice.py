"""What a person should do about a flow, if anything."""

from collections import defaultdict

from ..core.dialects.chat.forms.text import Tags
from ..core.exchange import Capture
from ..core.healing.trials import lesson_as_rule
from ..core.reasons import NOT_SENT, OWN_NOT_CARRIED, UNKNOWN_THOUGHT, UNPROVEN, explanation_of
from ..core.rules.policy import Target
from .changes import is_bridged, messages_of, name_steps
from .lines import entry


def losses(capture: Capture) -> list[str]:
    """For the top of a view, so that no one has to look for them among fifty steps."""
    lost = [(step, verdict) for step, verdict in enumerate(capture.report.verdicts, 1) if verdict.lost]
    not_carried = _steps_sent_with_reasoning(capture) if lost and is_bridged(capture) else set()
    steps: dict[tuple[str, bool, bool], list[int]] = defaultdict(list)
    for step, verdict in lost:
        steps[verdict.reason, verdict.action == "filled", step in not_carried].append(step)
    lines = []
    for (reason, is_filled, had_its_own), numbers in steps.items():
        sentences = [f"The reasoning of {name_steps(numbers)} ({reason})."]
        sentences.append("A filler went in its place." if is_filled else "The request went without it.")
        if had_its_own:
            sentences.append(OWN_NOT_CARRIED)
        if reason == NOT_SENT or (capture.report.needs_provider and reason in UNPROVEN):
            sentences.append(capture.report.advice_on_unsent)
        else:
            sentences.append(explanation_of(reason, may_reassure=not had_its_own and not _was_refused(capture)))
        lines += entry("LOST", " ".join(filter(None, sentences)))
    return lines


def unknown_thoughts(capture: Capture) -> list[str]:
    """Names the steps whose thoughts stayed behind. That is no loss, but a reader would wonder."""
    steps = [step for step, verdict in enumerate(capture.report.verdicts, 1) if verdict.reason == UNKNOWN_THOUGHT]
    if not steps:
        return []
    return entry("unknown", f"The thought of {name_steps(steps)} stayed behind. {explanation_of(UNKNOWN_THOUGHT)}")


def _steps_sent_with_reasoning(capture: Capture) -> set[int]:
    replies = [message for message in messages_of(capture)[0] if message.role == "assistant" and message.says_something]
    # Tags stay in the text.
    return {step for step, reply in enumerate(replies, 1) if reply.thoughts.keys() - {Tags.name}}


def _was_refused(capture: Capture) -> bool:
    """Then the loss may be the cause, and is not to be called harmless."""
    return capture.outcome.status in (400, 422) or bool(capture.outcome.lesson or capture.lesson)


def lessons(capture: Capture) -> list[str]:
    """Nothing is learned, and no rule is advised, until a retry has passed."""
    lesson, outcome = capture.lesson, capture.outcome
    if outcome.lesson == lesson:
        return entry("HEALING", "The provider failed. The same request is sent once more, in the next row.")
    if outcome.lesson is not None:
        which = "This retry failed too" if capture.retry else "The provider refused this request"
        return entry("HEALING", f"{which}. The next try is changed, and its row says whether that helped.")
    if capture.retry and not outcome.status:
        return entry("HEALING", "This is a retry after a refusal.")
    has_passed = outcome.is_a_success and not outcome.error and (outcome.holds_a_reply or outcome.fault)
    if capture.retry and not has_passed:
        return entry("NOT HEALED", "This retry failed too, so nothing was learned.")
    if not lesson:
        return (
            entry("HEALED", "The same request passed at the second try. Nothing was learned.") if capture.retry else []
        )
    if lesson.holds_only_once:
        return entry("HEALED", "This retry passed without the relay's changes. The next request has them again.")
    return entry("LEARNED", _what_was_learned(capture))


def _what_was_learned(capture: Capture) -> str:
    lesson = capture.lesson
    opening = "This retry passed. Its change holds" if capture.retry else "After an earlier refusal, a change holds"
    sentences = [f"{opening} for this conversation on this model, and for no other."]
    if lesson.guess:
        sentences.append("It is a guess, and lapses after an hour.")
    if lesson.banned:
        sentences.append("Reasoning whose signature was refused stays out.")
    if lesson.replies_without_room:
        sentences.append(f"The first {lesson.replies_without_room} steps go without their reasoning, for lack of room.")
    kept = sum(verdict.size for verdict in capture.report.verdicts[lesson.replies_without_room :])
    target = Target(capture.sent.host, capture.sent.port, capture.sent.path, capture.report.model)
    if capture.retry and (rule := lesson_as_rule(lesson, target, kept)):
        sentences.append(f"To keep it for all, add to your rules file:\n{rule}")
    return " ".join(sentences)
