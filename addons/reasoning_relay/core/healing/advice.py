"""What the operator is told about a trial."""

import json
import re

from ..exchange import Exchange
from ..logtext import printable
from ..rules.keys import BUDGET
from ..rules.policy import Target
from .lessons import Lesson
from .trials import MAX_RETRIES, Trial

_COMPLAINTS = {
    "missing": "demands reasoning",
    "refused": "refuses a part of the request",
    "bad_signature": "refuses a signature",
    "no_endpoint": "refuses the endpoint that the bridge leads to",
    "too_long": "finds the request too long",
}


def about_refusal(trial: Trial, target: Target) -> str:
    when = "the client will retry" if trial.first_error else "the next try will differ"
    return f"{_complaint(trial, target)}; {when} ({trial.count} of at most {MAX_RETRIES})"


def about_success(trial: Trial, exchange: Exchange) -> str:
    """With the rule that makes the lesson hold for every conversation."""
    target, ages = exchange.plan.target, exchange.history.reply_ages()
    kept = sum(verdict.size for verdict, age in zip(exchange.restored.verdicts, ages, strict=False) if age)
    if not (rule := lesson_as_rule(trial.lesson, target, kept)):
        return f"{_complaint(trial, target)}, and took the request without that reasoning"
    outcome = (
        "and took a changed request. That conversation keeps the change; to make it for all, add to your rules file"
    )
    return f"{_complaint(trial, target)}, {outcome}:\n{rule}"


def lesson_as_rule(lesson: Lesson, target: Target, kept: int) -> str:
    """Empty if no rule can say it. `kept` is the size of the reasoning for which there was room."""
    settings = lesson.rule | ({BUDGET.name: f"{max(kept // 1000, 1)}kB"} if lesson.given_up else {})
    glob = re.sub(r"[^\w./:@+-]", "?", target.model[:200], flags=re.ASCII) or "*"
    host = json.dumps(target.server)  # JSON is YAML too. Without its port, a loopback host would be opened whole.
    lines = ["rules:", f"  - match: {{host: {host}, model: {json.dumps(glob)}}}"]
    return "\n".join(lines + [f"    {key}: {json.dumps(value)}" for key, value in settings.items()]) if settings else ""


def _complaint(trial: Trial, target: Target) -> str:
    what = _COMPLAINTS.get(trial.cause, "refuses a request that the relay had changed")
    return f"{printable(target.model)} at {printable(target.host, 255)} {what}"
