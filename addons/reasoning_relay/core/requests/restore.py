"""Writes the chosen reasoning into the request's body, and makes the last changes to it."""

from collections import Counter
from dataclasses import dataclass

from ..matching.history import History
from ..matching.recall import Recall
from ..model import Json, Object, Thoughts
from ..reasons import NO_ROOM, REFUSED
from ..report import Verdict
from ..rules.keys import PREFIX_BOUND, UNTOUCHED
from .cases import Case, cases_of
from .choosing import Chooser
from .plan import Plan
from .prefix import Prefix
from .settings import (
    with_rule_fields,
    without_members_of_items,
    without_thinking_if_it_clashes,
    without_thinking_if_lost,
)
from .untouched import AS_SENT, AsSent


@dataclass(frozen=True, slots=True)
class Restored:
    body: Object  # the very object that came in, if nothing changed
    cases: list[Case]  # this and the next two have an entry for each assistant message
    verdicts: list[Verdict]
    carried: list[tuple[int, Thoughts]]  # where each assistant message now starts, and its reasoning
    notes: list[str]
    memo: Json = None  # the bridge's
    prefix: str = ""  # the mark of the whole request, if signatures are bound to it


def restore(plan: Plan, history: History, recall: Recall) -> Restored:
    policy, cases = plan.policy, cases_of(plan, history, recall)
    prefix = Prefix(plan.provider_dialect, plan.body, policy) if policy[PREFIX_BOUND] else None
    with_reasoning, verdicts, carried = _write_reasoning(plan, history, cases, prefix)
    body, adjustments = _adjusted(plan, with_reasoning, verdicts)
    if prefix and body is not with_reasoning:
        prefix = Prefix.of(plan.provider_dialect, body, policy)
    last_replies = recall.matches[-1].replies if recall.matches else ()
    last_memo = last_replies[-1].contents.memo if last_replies else None
    body, memo = plan.bridge.finish(body, policy, last_memo, plan.request.time) if plan.bridge else (body, None)
    notes = [*plan.notes, *plan.mends, *_losses(verdicts), *adjustments, *_if_untouched(plan, body)]
    return Restored(body, cases, verdicts, carried, notes, memo, prefix.mark() if prefix else "")


def _write_reasoning(
    plan: Plan, history: History, cases: list[Case], prefix: Prefix | None
) -> tuple[Object, list[Verdict], list[tuple[int, Thoughts]]]:
    """The body with each message's reasoning, and what `Restored` tells of each message."""
    dialect, policy = plan.provider_dialect, plan.policy
    chooser = (AsSent if policy[UNTOUCHED] else Chooser)(plan, history, cases)
    items = dialect.items(plan.body) or []
    written, is_changed = list(items), False
    verdicts, carried = [], []
    for case in cases:
        message, shift = case.message, len(written) - len(items)  # in some APIs reasoning is an item of its own
        if prefix:
            prefix.advance_to(message.start)
        thoughts, verdict = chooser.choose(case, prefix)
        if prefix:
            prefix.add_reply(message, thoughts)
        if not verdict.is_unchanged:
            own = dialect.write(items[message.start : message.end], message, thoughts, policy)
            written[message.start + shift : message.end + shift] = own
            is_changed = True
        verdicts.append(verdict)
        carried.append((message.start + shift, thoughts))
    if prefix:
        prefix.advance_to(None)
    return (plan.body | {dialect.history_key: written} if is_changed else plan.body), verdicts, carried


def _adjusted(plan: Plan, body: Object, verdicts: list[Verdict]) -> tuple[Object, list[str]]:
    """The body with the changes to it as a whole, and notes on them. It is the same object if there are none."""
    dialect, policy = plan.provider_dialect, plan.policy
    body = with_rule_fields(body, policy)
    body, _ = without_thinking_if_it_clashes(dialect, body, policy)  # again, as a rule may have set an effort
    body, switched_off = without_thinking_if_lost(dialect, body, verdicts, policy)
    body, adjustments = dialect.adjust(body, policy)
    body, left_out = without_members_of_items(dialect, body, policy)
    return body, [*switched_off, *adjustments, *left_out]


def _if_untouched(plan: Plan, body: Object) -> list[str]:
    if not plan.policy[UNTOUCHED]:
        return []
    has_users_changes = body is not plan.body and plan.policy.users_keys - {UNTOUCHED.name}
    return [f"{AS_SENT}, but for your own rules" if has_users_changes else AS_SENT]


def _losses(verdicts: list[Verdict]) -> list[str]:
    """Notes on what a lesson has cost. The log line itself gives the reasons of missed and filled messages."""
    reasons = [verdict.reason for verdict in verdicts if verdict.action in ("skipped", "stripped")]
    given_up = Counter([reason for reason in reasons if reason in (REFUSED, NO_ROOM)])
    return [f"gave up the reasoning of {count} ({reason})" for reason, count in given_up.items()]
