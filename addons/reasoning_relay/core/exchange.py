"""One chat request with all that the relay decided about it, and the capture that is kept of it."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from . import reasons
from .healing.lessons import Lesson, Trial
from .matching.history import History
from .matching.keys import TICKET
from .matching.recall import Habits, Recall
from .matching.scope import Scope
from .model import Object, Request
from .open_webui.headers import name_of
from .open_webui.prompts import background_task
from .report import Report
from .requests.plan import Plan, document_of
from .requests.restore import Restored
from .responses.outcome import Outcome
from .rules.policy import Policy
from .wire.limits import Unreadable


@dataclass(frozen=True)
class Exchange:
    plan: Plan
    history: History
    recall: Recall
    restored: Restored
    forwarded: Request  # what the provider gets
    report: Report
    without_lesson: tuple[Plan, History]  # the request as it reads under the rules alone. A retry is known by that.
    trial: Trial | None  # set if the client is repeating a request that was refused
    learns: bool = True  # whether the store and the lessons learn from the response
    edited: bool = False

    @property
    def retries(self) -> int:
        return self.trial.count if self.trial else 0

    @property
    def lesson_to_keep(self) -> Lesson:
        """None of a trial that any new chat with the same first message could have come upon, minutes later."""
        is_a_first_message = not self.history.replies and not self.plan.scope.chat
        return Lesson() if self.trial and not self.trial.error and is_a_first_message else self.plan.lesson

    @property
    def is_as_sent(self) -> bool:
        return not self.plan.bridge and self.restored.body == self.plan.as_sent

    def as_edited(self, request: Request) -> "Exchange":
        """The exchange after someone has changed `forwarded` in mitmweb. A reply belongs to what was really sent."""
        plan, dialect, old = self.plan, self.plan.provider_dialect, self.history
        edited = replace(self, forwarded=request, edited=True)
        try:
            body = document_of(request).value
        except Unreadable:
            body = {}
        goes_elsewhere = request.path != self.forwarded.path or Scope.of(request) != Scope.of(self.forwarded)
        if goes_elsewhere or dialect.items(body) is None:
            return replace(edited, learns=False)
        messages, recall = dialect.read(body, plan.policy), self.recall
        unedited = dialect.read(self.restored.body, plan.policy)
        if [one.thoughts for one in messages if one.thoughts] != [one.thoughts for one in unedited if one.thoughts]:
            recall = replace(recall, prior=[secrets.token_hex(12)])  # no client will hold that reasoning
        if messages == unedited:
            messages = list(old.messages)  # as the client will send them again
        target = replace(plan.target, model=dialect.model(body, request.path))
        history = History(
            plan.request, messages, dialect.tools(body), plan.brought, plan.scope, target, plan.policy, old.clocks
        )
        edited = replace(edited, learns=self.learns and len(history.replies) == len(old.replies))
        return replace(edited, history=history, recall=recall, restored=replace(self.restored, body=body, prefix=""))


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
    """All that passed in one exchange. mitmweb shows it, and the recorder writes it."""

    sent: Request
    forwarded: Request
    report: Report
    outcome: Outcome
    known: list[Known]
    lesson: Lesson
    retry: bool  # it follows a healed refusal
    habits: Habits = field(default_factory=Habits)
    policy: Policy = field(default_factory=Policy)  # for reading the traffic; a fixture does not hold it
    edited: bool = False  # by hand, at an intercept
    replayable: bool = True  # it has ended, was not edited by hand, and is within the limits
    bodies: tuple[Object, Object] | None = None  # for the recorder, those of the two requests, parsed; they then count
    from_version_1: bool = False  # it was first recorded in that format
    tickets: tuple[str, ...] = ()  # those that release 0.2.0 handed out with the response, if that recorded it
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
            habits=exchange.recall.habits,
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
    for number, (match, verdict) in enumerate(zip(exchange.recall.matches, exchange.report.verdicts, strict=True)):
        step = history.steps[number]
        if match.why == reasons.ANOTHER_MODEL:  # it is known by its thought alone
            yield Known(number, step.thought.address, another_model=True, prefix_changed=False, reasoning={})
        for reply in match.usable:
            is_foreign = not history.is_from_this_model(reply.record)
            has_moved = verdict.reason == reasons.PREFIX_CHANGED
            ticket = step.brought.tickets[-1] if match.why == TICKET else ""
            yield Known(number, reply.record.id, is_foreign, has_moved, reply.contents.reasoning, ticket)
