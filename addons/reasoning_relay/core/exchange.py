"""One chat request with all that the relay decided about it, and the capture that is kept of it."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from . import reasons
from .lessons import Lesson, Trial
from .matching.history import History
from .matching.keys import TICKET
from .matching.recall import Recall
from .matching.scope import Scope
from .matching.whose_thought import Status
from .model import Object, Request
from .open_webui.headers import name_of
from .open_webui.prompts import background_task
from .outcome import Outcome
from .report import Report
from .requests.plan import Plan, document_of, without_the_label
from .requests.restore import Restored
from .rules.policy import Policy
from .wire.limits import Unreadable


@dataclass(frozen=True)
class Exchange:
    plan: Plan
    history: History  # the request as it reads under the rules alone
    recall: Recall
    restored: Restored
    forwarded: Request  # what the provider gets
    report: Report
    known_lesson: Lesson  # what the conversation had learned before
    trial: Trial | None  # set if the client is repeating a request that was refused
    learns: bool = True  # whether the store and the lessons learn from the response
    edited: bool = False

    @property
    def retries(self) -> int:
        return self.trial.count if self.trial else 0

    @property
    def lesson_to_keep(self) -> Lesson:
        """The lesson that its reply is stored with.

        A trial's is not kept after an edit, or if any new chat with the same first message could have come upon it.
        """
        is_a_first_message = not self.history.replies and not self.plan.scope.chat
        proves_nothing = self.edited or (self.trial and not self.trial.error and is_a_first_message)
        return self.known_lesson if proves_nothing else self.plan.lesson

    @property
    def is_changed(self) -> bool:
        """Whether the provider would have got another request without the relay."""
        return bool(self.plan.bridge) or self.restored.body != without_the_label(self.plan)

    def report_after(self, outcome: Outcome) -> Report:
        """The report, in the light of the response. That can be the first sign of whether the model reasons at all."""
        if not outcome.ended or any(reply.has_reasoning for reply in outcome.replies):
            return self.report
        has_reasoned = any(verdict.size for verdict in self.report.verdicts)
        return self.report if has_reasoned else self.report.of_a_model_that_does_not_reason()

    def as_edited(self, request: Request) -> "Exchange":
        """The exchange after someone has changed `forwarded` in mitmweb. A reply belongs to what was really sent."""
        plan, dialect, old = self.plan, self.plan.provider_dialect, self.history
        try:
            body = document_of(request).value
        except Unreadable:  # `forwarded` stays, as all that shows or saves an exchange must be able to read it
            return replace(self, edited=True, learns=False)
        edited = replace(self, forwarded=request, edited=True)
        goes_elsewhere = request.path != self.forwarded.path or Scope.of(request) != Scope.of(self.forwarded)
        if goes_elsewhere or dialect.items(body) is None:
            return replace(edited, learns=False)
        messages, recall = dialect.read(body, plan.policy), self.recall
        unedited = dialect.read(self.restored.body, plan.policy)
        if [one.thoughts for one in messages if one.thoughts] != [one.thoughts for one in unedited if one.thoughts]:
            recall = replace(
                recall, earlier_reasoning_digests=[secrets.token_hex(12)]
            )  # no client will hold that reasoning
        if messages == unedited:
            messages = list(old.messages)  # as the client will send them again
        target = replace(plan.target, model=dialect.model(body, request.path))
        history = History(
            plan.request, messages, dialect.tools(body), plan.brought, plan.scope, target, plan.policy, old.clocks
        )
        edited = replace(edited, learns=self.learns and len(history.replies) == len(old.replies))
        return replace(edited, history=history, recall=recall, restored=replace(self.restored, body=body, prefix=""))


class Known(NamedTuple):
    """A stored reply that the request was known to hold."""

    reply: int  # which of the request's assistant messages, from 0
    id: str
    another_model: bool
    prefix_changed: bool
    reasoning: Object
    ticket: str = ""  # the one that proved it
    status: Status = Status.OWN  # `reasoning` is empty where the request has no need of it
    is_open: bool = True
    shown_as: str = ""  # these two are its record's
    fingerprint: str = ""

    @property
    def name(self) -> str:
        """What tells it from the others.

        A fixture states each once. One that is stated without its reasoning must be stated again with it.
        """
        return self.id if self.status is Status.OWN and self.is_open else f"{self.id} {self.status.value}"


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
            report=exchange.report_after(outcome),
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
    for case, verdict in zip(exchange.restored.cases, exchange.report.verdicts, strict=True):
        if case.status in (Status.ADMITTED, Status.UNKNOWN):
            continue
        step, match, is_foreign = exchange.history.steps[case.number], case.match, case.status is Status.FOREIGN
        replies = [(reply.record, reply.contents.reasoning) for reply in match.replies]
        if match.unopened and (step.brought.text or step.has_details):
            replies = [(match.unopened, {})]
        needs_its_reasoning = case.status is Status.OWN or (is_foreign and step.has_details)
        for record, reasoning in replies:
            yield Known(
                case.number,
                record.id,
                another_model=is_foreign,
                prefix_changed=verdict.reason == reasons.PREFIX_CHANGED,
                reasoning=reasoning if needs_its_reasoning else {},
                ticket=step.brought.tickets[-1] if match.proof == TICKET else "",
                status=case.status,
                is_open=bool(match.replies),
                shown_as=record.shown_as,
                fingerprint=record.fingerprint,
            )
