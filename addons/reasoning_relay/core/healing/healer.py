"""Leads one exchange through its trial, and tells the operator about it."""

import json
import logging
import re
from dataclasses import replace

from ..exchange import Exchange
from ..model import Response
from ..responses.reader import Outcome
from ..rules.keys import BUDGET
from ..rules.policy import Target
from ..text import describe, printable
from .complaints import Complaint, read_complaint
from .lessons import Lesson
from .remedies import error_to_show, next_trial
from .trials import MAX_RETRIES, Trial, Trials, location

log = logging.getLogger(__name__)

_COMPLAINTS = {
    "missing": "demands reasoning",
    "refused": "refuses a part of the request",
    "bad_signature": "refuses a signature",
    "level": "refuses a thinking level",
    "no_endpoint": "refuses the endpoint that the bridge leads to",
    "too_long": "finds the request too long",
}


class Healer:
    def __init__(self, trials: Trials, exchange: Exchange, may_redirect: bool) -> None:
        self._trials, self._exchange, self._may_redirect = trials, exchange, may_redirect
        self._is_settled = not exchange.learns
        self._next: Trial | None = None
        self._advice = ""

    def refused(self, refusal: Response, for_client: Response) -> Response:
        """What the client gets: a 307 if there is something new to try and it can follow that, or else an error."""
        target, complaint = self._exchange.plan.request.target, self._read(refusal)
        can_redirect = self._may_redirect and not target.startswith("//")  # as a Location, that names another host
        trial = self._try_again(complaint, for_client if can_redirect else None)
        if trial and can_redirect:
            return Response(307, refusal.headers | {"location": location(target, trial)}, refusal.body)
        return error_to_show(self._exchange.trial, complaint, for_client)

    def refused_too_late(self, refusal: Response) -> None:
        """The client has had the headers of a 200, so the next try is taught instead."""
        if not self._is_settled:
            self._try_again(self._read(refusal), None)

    def passed(self) -> None:
        """The lesson itself is kept by the reply's record."""
        if not self._is_settled and (trial := self._exchange.trial) and trial.cause:
            self._trials.end(trial)
            if not (trial.error or trial.lesson.holds_only_once):
                # The user has seen the error, and Regenerate must not fail again. With no cause it is not told twice.
                self._trials.begin(replace(trial, cause=""))
            self._advice = about_success(trial, self._exchange)
            self._trials.note(self._advice)
        self._is_settled = True

    def tell(self, outcome: Outcome) -> None:
        outcome.advice, outcome.follows_redirects = self._advice, self._may_redirect
        if self._next:
            outcome.complaint, outcome.lesson = self._next.cause, self._next.lesson

    def _read(self, refusal: Response) -> Complaint:
        return read_complaint(refusal.status, refusal.body, self._exchange.restored.body, self._exchange.plan.book)

    def _try_again(self, complaint: Complaint, for_client: Response | None) -> Trial | None:
        if self._is_settled:
            return None
        self._is_settled, exchange = True, self._exchange
        if exchange.trial:
            self._trials.end(exchange.trial)
        try:
            trial = next_trial(exchange, complaint, for_client)
        except Exception as fault:  # the client must get its error all the same
            log.warning("a response passes unread: %s", describe(fault))
            return None
        if trial:
            self._trials.begin(trial)
            self._next, self._advice = trial, about_refusal(trial, exchange.plan.target)
        return trial


def about_refusal(trial: Trial, target: Target) -> str:
    when = "the client will retry" if trial.error else "the next try will differ"
    return f"{_complaint(trial, target)}; {when} ({trial.count} of at most {MAX_RETRIES})"


def about_success(trial: Trial, exchange: Exchange) -> str:
    """With the rule that makes the lesson hold for every conversation."""
    target, ages = exchange.plan.target, exchange.history.ages
    kept = sum(verdict.size for verdict, age in zip(exchange.restored.verdicts, ages, strict=False) if age)
    if trial.lesson.holds_only_once:
        return f"{_complaint(trial, target)}, and took a changed one. The change holds for that request only"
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
