"""All that passed in one exchange. mitmweb shows it, and the recorder writes it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .exchange import Exchange
from .healing.lessons import Lesson
from .matching.history import ticket_key
from .model import Object, Request, originals
from .open_webui.headers import name_of
from .open_webui.prompts import background_task
from .report import Report
from .requests.restore import PREFIX_CHANGED
from .responses.reader import Outcome
from .rules.policy import Policy


class Known(NamedTuple):
    """A stored reply that the request was proven to hold."""

    reply: int  # which of the request's assistant messages, from 0
    id: str
    another_model: bool
    prefix_changed: bool
    reasoning: Object
    ticket: str = ""  # the one that proved it


@dataclass(frozen=True)
class Capture:
    sent: Request
    forwarded: Request
    report: Report
    outcome: Outcome
    known: list[Known]
    lesson: Lesson
    retry: bool  # it follows a healed refusal
    policy: Policy = field(default_factory=Policy)  # for reading the traffic; a fixture does not hold it
    edited: bool = False  # by hand, at an intercept
    replayable: bool = True  # it has ended, was not edited by hand, and is within the limits
    bodies: tuple[Object, Object] | None = None  # for the recorder, those of the two requests, parsed; they then count
    from_version_1: bool = False  # it was first recorded in that format
    user: str = ""  # a name to show
    task: str = ""  # set for a background task
    source: str = ""  # the name of the fixture that it was read from, and on further lines its description

    @staticmethod
    def of(exchange: Exchange, outcome: Outcome) -> "Capture":
        plan = exchange.plan
        replayable = bool(outcome.status) and exchange.learns and not exchange.edited and not outcome.fault
        return Capture(
            sent=plan.request,
            forwarded=exchange.forwarded,
            report=exchange.report,
            outcome=outcome,
            known=list(_known_in(exchange)) if replayable else [],  # only a fixture needs them, and they take time
            lesson=plan.lesson,
            retry=bool(exchange.trial),
            policy=plan.policy,
            edited=exchange.edited,
            replayable=replayable,
            user=name_of(plan.request.headers),
            task=background_task(plan.document.value),
        )

    def size(self) -> int:
        outcome = self.outcome
        bodies = [self.sent.body, *outcome.chunks, outcome.delivered.body if outcome.delivered else b""]
        return sum(map(len, bodies)) + sum(verdict.size for verdict in self.report.verdicts)


def _known_in(exchange: Exchange) -> Iterator[Known]:
    history = exchange.history
    for n, (found, verdict) in enumerate(zip(exchange.matches, exchange.report.verdicts, strict=False)):
        for one in found.replies:
            record, tickets = one.record, history.tickets.get(history.replies[n], ())
            ticket = next((ticket for ticket in tickets if ticket_key(ticket) in record.keys), "")
            is_foreign, has_moved = not history.is_from_this_model(record), verdict.reason == PREFIX_CHANGED
            yield Known(n, record.id, is_foreign, has_moved, originals(one.thoughts), ticket)
