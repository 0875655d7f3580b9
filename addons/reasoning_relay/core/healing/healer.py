"""Leads one exchange through its trial, and tells the operator about it."""

import json
import logging
import re
from dataclasses import replace

from ..exchange import Exchange
from ..model import Json, Response
from ..responses.reader import Outcome
from ..rules.keys import BUDGET
from ..rules.policy import Target
from ..text import describe, printable
from ..wire.jsontext import integer, mapping, to_bytes
from .lessons import Lesson
from .refusals import Complaint, error_to_show, next_trial, read_complaint
from .trials import MAX_RETRIES, Trial, Trials, location

log = logging.getLogger(__name__)

_COMPLAINTS = {
    "missing": "demands reasoning",
    "refused": "refuses a part of the request",
    "bad_signature": "refuses a signature",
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
        """What the client gets: a 307 if there is something new to try, and otherwise the provider's first error."""
        target, complaint = self._exchange.plan.request.target, self._read(refusal.status, refusal.body)
        names_another_host = target.startswith("//")  # as a Location, it would
        if not names_another_host and (trial := self._try_again(complaint, for_client)):
            return Response(307, refusal.headers | {"location": location(target, trial)}, refusal.body)
        return error_to_show(self._exchange.trial, complaint, for_client)

    def failed_in_a_200(self, error: Json) -> None:
        """Its headers have gone out, so it is too late for a redirect. The next try is taught instead."""
        status = integer(mapping(error).get("code")) or integer(mapping(error).get("status"))
        if not self._is_settled:
            self._try_again(self._read(status, to_bytes(error)), None)

    def passed(self) -> None:
        """The lesson itself is kept by the reply's record."""
        if not self._is_settled and (trial := self._exchange.trial) and trial.cause:
            if trial.first_error:  # otherwise it stays, so that Regenerate does not fail again
                self._trials.end(trial)
            self._advice = about_success(trial, self._exchange)
            self._trials.note(self._advice)
        self._is_settled = True

    def told(self, outcome: Outcome) -> Outcome:
        outcome = replace(outcome, advice=self._advice, follows_redirects=self._may_redirect)
        return replace(outcome, complaint=self._next.cause, lesson=self._next.lesson) if self._next else outcome

    def _read(self, status: int, error: bytes) -> Complaint:
        return read_complaint(status, error, self._exchange.restored.body, self._exchange.plan.book)

    def _try_again(self, complaint: Complaint, for_client: Response | None) -> Trial | None:
        if self._is_settled:
            return None
        self._is_settled, exchange = True, self._exchange
        if exchange.trial:
            self._trials.end(exchange.trial)
        try:
            trial = next_trial(exchange, complaint, self._may_redirect, for_client)
        except Exception as fault:  # the client must get its error all the same
            log.warning("a response passes unread: %s", describe(fault))
            return None
        if trial:
            self._trials.begin(trial)
            self._next, self._advice = trial, about_refusal(trial, exchange.plan.target)
        return trial


def about_refusal(trial: Trial, target: Target) -> str:
    when = "the client will retry" if trial.first_error else "the next try will differ"
    return f"{_complaint(trial, target)}; {when} ({trial.count} of at most {MAX_RETRIES})"


def about_success(trial: Trial, exchange: Exchange) -> str:
    """With the rule that makes the lesson hold for every conversation."""
    target, ages = exchange.plan.target, exchange.history.ages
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
