"""One chat request, with all that the relay decided about it."""

from dataclasses import dataclass, replace

from .healing.lessons import Retry
from .limits import Unreadable
from .matching.history import History
from .matching.matcher import Match
from .matching.scope import Scope
from .model import Request
from .plan import Plan, document_of
from .report import Report
from .restore import Restored


@dataclass(frozen=True)
class Exchange:
    plan: Plan
    history: History
    matches: list[Match]  # one for each assistant message
    restored: Restored
    forwarded: Request  # what the provider gets
    report: Report
    retry: Retry | None  # set if the client is repeating a request that the relay has healed
    learns: bool = True  # whether the store and the lessons learn from the response
    edited: bool = False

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
            messages, body.get("tools"), plan.scope, target, plan.policy, self.history.clocks, request.time
        )
        matches = self.matches if len(history.replies) == len(self.matches) else []
        edited = replace(
            edited, learns=self.learns and len(matches) == len(self.matches)
        )  # or what it was given is unknown
        return replace(edited, history=history, matches=matches, restored=replace(self.restored, body=body))
