"""The reasoning that messages go with under the rule key `untouched`: what the client has sent."""

from ..matching.history import History
from ..matching.whose_thought import Status
from ..model import Thoughts, without_forms
from ..open_webui.thoughts import without_details
from ..report import Action, Verdict
from ..rules.keys import BUDGET, ON_MISS, TURNS, UNTOUCHED
from .cases import Case, current_reasoning_of, may_reason, shows_deletions, why_left_out
from .plan import Plan
from .prefix import Prefix

AS_SENT = "sent as it would be without the relay"


class AsSent:
    """Stands in for the Chooser. Only the user's own rules can still limit, move, strip or fill what was sent."""

    def __init__(self, plan: Plan, history: History, cases: list[Case]) -> None:
        self._plan, self._cases, self._is_open_webui = plan, cases, history.is_open_webui
        self._is_a_retry = plan.lesson.is_the_last_resort
        self._may_be_lost = self._is_a_retry and may_reason(history, cases)
        self._shows_deletions = shows_deletions(history, cases)

    def choose(self, case: Case, prefix: Prefix | None) -> tuple[Thoughts, Verdict]:
        dialect, policy, message = self._plan.provider_dialect, self._plan.policy, case.message
        sent = self._within_the_limits(case, self._not_held_back(case) if self._is_a_retry else message.thoughts)
        sent = dialect.move_to_field(sent, policy) or sent
        kept = without_forms(sent, set(dialect.stripped_forms(policy)))
        filled = None if (filler := policy[ON_MISS]) is None else dialect.fill(kept, message, filler, policy)
        is_lost = self._may_be_lost and not kept and case.status not in (Status.DELETED, Status.FOREIGN)
        without_any: Action = "stripped" if sent else "missed" if is_lost else "skipped"
        action: Action = "filled" if filled else "kept" if kept else without_any
        thoughts, rule = filled or kept, policy.rule_for(UNTOUCHED.name)
        return thoughts, Verdict(message.start, action, AS_SENT, rule, 0, is_lost, thoughts == message.thoughts)

    def _not_held_back(self, case: Case) -> Thoughts:
        """The message's reasoning, less what the first try has kept from the provider. No retry may hold that."""
        held_back = case.sent.keys() - current_reasoning_of(case, self._shows_deletions).keys()
        if case.status in (Status.FOREIGN, Status.UNKNOWN):
            held_back.add(case.brought.form)
        if self._is_open_webui:  # what any other client sends is its own wish
            usual = self._plan.book.policy(self._plan.target)
            held_back.update(self._plan.provider_dialect.stripped_forms(usual))
            held_back.update(
                form for form, one in case.sent.items() if one.signatures and case.status is Status.FOREIGN
            )
            if why_left_out(usual[TURNS], case.message, case.age, is_last=case is self._cases[-1]):
                held_back.add(case.brought.form)
        return without_forms(case.message.thoughts, held_back)

    def _within_the_limits(self, case: Case, sent: Thoughts) -> Thoughts:
        policy = self._plan.policy
        is_left_out = why_left_out(policy[TURNS], case.message, case.age, is_last=case is self._cases[-1])
        is_limited = self._is_open_webui and (is_left_out or (case.age and policy[BUDGET] is not None))
        return without_details(without_forms(sent, {case.brought.form})) if is_limited else sent
