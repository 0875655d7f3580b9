"""The reasoning that messages go with under the rule key `untouched`: what the client has sent."""

from ..matching.history import History
from ..model import Thoughts, without_forms
from ..open_webui.thoughts import are_details
from ..report import Action, Verdict
from ..rules.policy import BUDGET, ON_MISS, TURNS, UNTOUCHED
from .cases import Case, may_reason, why_left_out
from .plan import Plan
from .prefix import Prefix

AS_SENT, WITHOUT_LABEL = "sent as the client sent it", "sent as the client would have without the label"


class AsSent:
    """Stands in for the Chooser. Only the user's own rules can still limit, move, strip or fill what was sent."""

    def __init__(self, plan: Plan, history: History, cases: list[Case]) -> None:
        self._plan, self._is_open_webui = plan, history.is_open_webui
        self._may_be_lost = UNTOUCHED.name in plan.lesson.guess and may_reason(history, cases)

    def choose(self, case: Case, prefix: Prefix | None) -> tuple[Thoughts, Verdict]:
        dialect, policy, message = self._plan.provider_dialect, self._plan.policy, case.step.message
        sent = self._within_the_limits(case)
        sent = dialect.move_to_field(sent, policy) or sent
        kept = without_forms(sent, set(dialect.stripped_forms(policy)))
        filled = None if (filler := policy[ON_MISS]) is None else dialect.fill(kept, message, filler, policy)
        is_lost = self._may_be_lost and not kept
        without_any: Action = "stripped" if sent else "missed" if is_lost else "skipped"
        action: Action = "filled" if filled else "kept" if kept else without_any
        rule = policy.rule_for(UNTOUCHED.name)
        return filled or kept, Verdict(message.start, action, how_it_was_sent(self._plan), rule, 0, is_lost)

    def _within_the_limits(self, case: Case) -> Thoughts:
        policy, message = self._plan.policy, case.step.message
        is_left_out = why_left_out(policy[TURNS], message, case.age) or (case.age and policy[BUDGET] is not None)
        if not (is_left_out and self._is_open_webui):
            return message.thoughts
        return {form: thought for form, thought in case.step.other_thoughts.items() if not are_details(form)}


def how_it_was_sent(plan: Plan) -> str:
    return WITHOUT_LABEL if plan.lesson.without_label else AS_SENT
