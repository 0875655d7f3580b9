"""Leads one exchange through its trial: begins the next after a refusal, or ends it."""

import logging
from dataclasses import replace

from ..clients import Client
from ..exchange import Exchange
from ..logtext import describe
from ..model import Json, Response
from ..response import Outcome
from ..wire.jsontext import integer, mapping, to_bytes
from .advice import about_refusal, about_success
from .complaints import Complaint, read_complaint
from .redirects import location
from .refusals import error_to_show, next_trial
from .trials import Trial, Trials

log = logging.getLogger(__name__)


class Healer:
    def __init__(self, trials: Trials, exchange: Exchange, client: Client) -> None:
        self._trials, self._exchange, self._client = trials, exchange, client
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
        outcome = replace(outcome, advice=self._advice, follows_redirects=self._client.follows_redirects)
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
            trial = next_trial(exchange, complaint, self._client.follows_redirects, for_client)
        except Exception as fault:  # the client must get its error all the same
            log.warning("a response passes unread: %s", describe(fault))
            return None
        if trial:
            self._trials.begin(trial)
            self._next, self._advice = trial, about_refusal(trial, exchange.plan.target)
        return trial
