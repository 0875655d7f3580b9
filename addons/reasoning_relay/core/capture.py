"""All that passed in one exchange. mitmweb shows it, and the recorder writes it."""

from dataclasses import dataclass, field

from .exchange import Exchange
from .healing.lessons import Lesson
from .model import Request
from .report import Report
from .response import Outcome
from .restore import PREFIX_CHANGED
from .rules.policy import Policy


@dataclass(frozen=True)
class Known:
    """A stored reply that the request was proven to hold."""

    reply: int  # which of the request's assistant messages, from 0
    id: str
    another_model: bool
    prefix_changed: bool
    reasoning: bytes  # JSON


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

    @staticmethod
    def of(exchange: Exchange, outcome: Outcome) -> "Capture":
        plan, source = exchange.plan, exchange.history.source
        known = [
            Known(n, record.id, record.source != source, verdict.reason == PREFIX_CHANGED, record.payload)
            for n, (found, verdict) in enumerate(zip(exchange.matches, exchange.report.verdicts, strict=False))
            if (record := found.record)
        ]
        replayable = bool(outcome.status) and exchange.learns and not exchange.edited and not outcome.fault
        traffic = plan.request, exchange.forwarded, exchange.report, outcome
        return Capture(*traffic, known, plan.lesson, bool(exchange.retry), plan.policy, exchange.edited, replayable)

    def size(self) -> int:
        outcome = self.outcome
        bodies = [self.sent.body, *outcome.chunks, outcome.delivered.body if outcome.delivered else b""]
        return sum(map(len, bodies)) + sum(len(known.reasoning) for known in self.known)
