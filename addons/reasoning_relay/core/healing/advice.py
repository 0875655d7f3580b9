"""What the operator is told about a trial."""

import json
import re

from ..exchange import Exchange
from ..logtext import printable
from ..rules.keys import BUDGET
from ..rules.policy import Target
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
    target, settings = exchange.plan.target, trial.lesson.rule
    if trial.lesson.given_up:
        pairs = zip(exchange.restored.verdicts, exchange.history.reply_ages(), strict=False)
        settings[BUDGET.name] = f"{max(sum(verdict.size for verdict, age in pairs if age) // 1000, 1)}kB"
    if not settings:
        return f"{_complaint(trial, target)}, and took the request without that reasoning"
    model = re.sub(r"[^\w./:@+-]", "?", target.model[:200], flags=re.ASCII) or "*"
    lines = [
        f"{_complaint(trial, target)}, and took a changed request. That conversation keeps the change; to make it for "
        "all, add to your rules file:",
        "rules:",
        f"  - match: {{host: {json.dumps(target.host)}, model: {json.dumps(model)}}}",  # JSON is YAML too
    ]
    return "\n".join(lines + [f"    {key}: {json.dumps(value)}" for key, value in settings.items()])


def _complaint(trial: Trial, target: Target) -> str:
    what = _COMPLAINTS.get(trial.cause, "refuses a request that the relay had changed")
    return f"{printable(target.model)} at {printable(target.host, 255)} {what}"
