"""One chat request, with all that the relay decided about it."""

from dataclasses import dataclass, replace

from .healing.lessons import Lesson
from .healing.trials import Trial
from .matching.history import History
from .matching.matcher import Match
from .matching.scope import Scope
from .model import Request
from .report import Report
from .requests.plan import Plan, document_of
from .requests.restore import Restored
from .wire.limits import Unreadable


@dataclass(frozen=True)
class Exchange:
    plan: Plan
    history: History
    matches: list[Match]  # one for each assistant message
    restored: Restored
    forwarded: Request  # what the provider gets
    report: Report
    untaught: tuple[Plan, History]  # the request as it reads without any lesson. A retry is known by that.
    trial: Trial | None  # set if the client is repeating a request that was refused
    learns: bool = True  # whether the store and the lessons learn from the response
    edited: bool = False

    @property
    def retries(self) -> int:
        return self.trial.count if self.trial else 0

    @property
    def lesson_to_keep(self) -> Lesson:
        """None of a trial that any new chat with the same first message could have come upon, minutes later."""
        is_anyones = self.trial and not self.trial.first_error and not self.matches and not self.plan.scope.chat
        return Lesson() if is_anyones else self.plan.lesson

    @property
    def is_as_sent(self) -> bool:
        return not self.plan.bridge and self.restored.body == self.plan.as_sent

    def as_edited(self, request: Request) -> "Exchange":
        """The exchange after someone has changed `forwarded` in mitmweb. A reply belongs to what was really sent."""
        plan, dialect = self.plan, self.plan.provider_dialect
        edited = replace(self, forwarded=request, edited=True)
        try:
            body = document_of(request).value
        except Unreadable:
            body = {}
        goes_elsewhere = request.path != self.forwarded.path or Scope.of(request) != Scope.of(self.forwarded)
        if goes_elsewhere or dialect.items(body) is None:
            return replace(edited, learns=False)
        messages = dialect.read(body, plan.policy)
        if messages == dialect.read(self.restored.body, plan.policy):
            messages = list(self.history.messages)  # as the client will send them again
        target = replace(plan.target, model=dialect.model(body, request.path))
        history = History(
            messages, dialect.tools(body), plan.scope, target, plan.policy, self.history.clocks, request.time
        )
        matches = self.matches if len(history.replies) == len(self.matches) else []
        knows_what_it_was_given = len(matches) == len(self.matches)
        edited = replace(edited, learns=self.learns and knows_what_it_was_given)
        return replace(edited, history=history, matches=matches, restored=replace(self.restored, body=body, prefix=""))
