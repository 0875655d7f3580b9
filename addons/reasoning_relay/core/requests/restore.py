"""Writes the chosen reasoning into the request's body, and makes the last changes to it."""

from collections import Counter
from dataclasses import dataclass

from ..matching.history import History
from ..matching.recall import Recall
from ..model import Json, Object, Thoughts
from ..reasons import NO_ROOM, REFUSED
from ..report import Verdict
from ..rules.policy import PREFIX_BOUND, SET, SET_IF_THINKING, UNTOUCHED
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
    dialect, body, policy = plan.provider_dialect, plan.body, plan.policy
    items, cases = dialect.items(body) or [], cases_of(plan, history, recall)
    chooser = (AsSent if policy[UNTOUCHED] else Chooser)(plan, history, cases)
    prefix = Prefix(dialect, body, policy) if policy[PREFIX_BOUND] else None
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
    if is_changed:
        body = body | {dialect.history_key: written}
    body = with_rule_fields(body, policy)
    body, _ = without_thinking_if_it_clashes(dialect, body, policy)  # again, as a rule may have set an effort
    body, switched_off = without_thinking_if_lost(dialect, body, verdicts, policy)
    body, adjustments = dialect.adjust(body, policy)
    body, left_out = without_members_of_items(dialect, body, policy)
    adjustments += left_out
    last_replies = recall.matches[-1].replies if recall.matches else ()
    last_memo = last_replies[-1].contents.memo if last_replies else None
    body, memo = plan.bridge.finish(body, policy, last_memo, plan.request.time) if plan.bridge else (body, None)
    notes = [*plan.notes, *plan.mends, *_losses(verdicts), *switched_off, *adjustments]
    if policy[UNTOUCHED]:
        notes.append(
            AS_SENT
            + (", but for your own rules" if body is not plan.body and policy.users_keys - {UNTOUCHED.name} else "")
        )
    if prefix and any((switched_off, adjustments, policy[SET], policy[SET_IF_THINKING])):  # it has changed since
        prefix = Prefix.of(dialect, body, policy)
    return Restored(body, cases, verdicts, carried, notes, memo, prefix.mark() if prefix else "")


def _losses(verdicts: list[Verdict]) -> list[str]:
    """Notes on what a lesson has cost. The log line itself gives the reasons of missed and filled messages."""
    reasons = [verdict.reason for verdict in verdicts if verdict.action in ("skipped", "stripped")]
    given_up = Counter([reason for reason in reasons if reason in (REFUSED, NO_ROOM)])
    return [f"gave up the reasoning of {count} ({reason})" for reason, count in given_up.items()]
