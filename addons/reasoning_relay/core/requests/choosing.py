"""Chooses the reasoning that each assistant message goes with: the store's, the client's, a filler or none.

`whose_thought` has decided what may go. This file applies the rules' limits, and fits the rest to the host.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from .. import reasons
from ..dialects import Dialect
from ..matching.history import History
from ..matching.matcher import Match
from ..matching.record import Opened, thoughts_of
from ..matching.scope import digest
from ..matching.whose_thought import Status
from ..model import NO_THOUGHTS, SUMMARY, Message, Thought, Thoughts, is_signed, originals, size_of, without_forms
from ..open_webui.thoughts import are_details, without_details
from ..report import Action, Verdict
from ..rules.keys import BUDGET, ON_MISS, SUMMARY_ONLY, TURNS
from ..rules.policy import Policy
from ..wire.jsontext import encode, to_bytes
from .cases import Case, current_reasoning_of, may_reason, own_records, shows_deletions, why_left_out
from .plan import Plan
from .prefix import Prefix

BROUGHT = "brought by the client"
_ONLY_A_SUMMARY, _FORM_STRIPPED = "only a summary", "this host must not get its form"
_KEY_FOR = {_ONLY_A_SUMMARY: "summary_only", _FORM_STRIPPED: "strip"}  # the rule key that is behind a reason
_LEARNED = "learned"  # in place of a rule key


class _Offer(NamedTuple):
    """The reasoning that the client or the relay has for a message, or why it has none."""

    action: Action
    reason: str
    key: str = ""  # the rule key that is behind the reason
    lost: bool = False
    thoughts: Thoughts = NO_THOUGHTS
    size: int = 0


_NOTHING_SENT = _Offer("kept", "sent by the client")
_LOST_AS_UNSENT = _Offer("missed", reasons.NOT_SENT, lost=True)


class Chooser:
    """Gives each message its reasoning and its verdict.

    Open WebUI sends a thought only because the relay has asked for it, so that counts as the relay's offer. What any
    other client sends is its own wish, and is kept.
    """

    def __init__(self, plan: Plan, history: History, cases: list[Case]) -> None:
        self._plan, self._history, self._cases = plan, history, cases
        self._dialect, self._policy = plan.provider_dialect, plan.policy
        self._oldest_affordable = self._oldest_affordable_turn()
        self._why_not_restorable = self._dialect.why_not_restorable(plan.body, plan.policy)
        self._stripped, self._banned = set(self._dialect.stripped_forms(plan.policy)), set(plan.lesson.banned)
        self._turns, self._shows_deletions = plan.policy[TURNS], shows_deletions(history, cases)
        self._filler = None if self._why_not_restorable else plan.policy[ON_MISS]
        self._usual_rule = plan.policy.rule_for("field", "turns", "on_miss")

    def choose(self, case: Case, prefix: Prefix | None) -> tuple[Thoughts, Verdict]:
        message, limit, filler = case.message, self._limit_on(case), self._filler
        chosen = relays = limit or self._relays_offer(case, prefix)
        if case.sent:
            chosen = self._better_of(self._clients_offer(case, limit), relays, case, not limit and self._may_move(case))
        if filler is not None and (filled := self._dialect.fill(chosen.thoughts, message, filler, self._policy)):
            chosen = self._as_filled(chosen, relays)._replace(thoughts=filled)
        action, reason, key, is_lost, thoughts, size = chosen
        rule = self._rule_for(key) if key else self._usual_rule
        return thoughts, Verdict(message.start, action, reason, rule, size, is_lost, thoughts == message.thoughts)

    def _rule_for(self, key: str) -> str:
        return key if key == _LEARNED else self._policy.rule_for(key)

    # The limits.

    def _limit_on(self, case: Case) -> _Offer | None:
        """Why the relay must add nothing to this message, if so."""
        if self._why_not_restorable:
            return _Offer("skipped", self._why_not_restorable)
        if case.age > self._oldest_affordable:  # before `turns`, which may be shipped, and then covers less
            return _Offer("skipped", reasons.OVER_BUDGET, BUDGET.name)
        if why := self._turns != "all" and why_left_out(self._turns, case.message, case.age, case is self._cases[-1]):
            had_any = case.brought.text or any(reply.thoughts for reply in case.own_replies)
            is_lost = bool(had_any) and TURNS.name in self._plan.lesson.guess
            return _Offer("missed" if is_lost else "skipped", why, TURNS.name, is_lost)
        if case.number < self._plan.lesson.replies_without_room:
            return _Offer("skipped", reasons.NO_ROOM, _LEARNED)
        return None

    def _oldest_affordable_turn(self) -> int:
        """The age of the oldest turn within the budget.

        The running turn does not count, or the cut could move in mid-loop and change its blocks' prefix.
        """
        budget, spent = self._policy[BUDGET], 0
        for case in reversed(self._cases) if budget is not None else ():
            spent += self._cost_of(case) if case.age else 0
            if spent > (budget or 0):
                return case.age - 1
        return max(self._history.ages, default=0)

    def _cost_of(self, case: Case) -> int:
        stored = sum(reply.size for reply in case.own_replies)
        details = originals({form: thought for form, thought in case.sent.items() if are_details(form)})
        details_size = len(to_bytes(details)) if details and self._history.is_open_webui else 0
        text = len(encode(case.brought.text)) if case.status in (Status.OWN, Status.EDITED, Status.ADMITTED) else 0
        return stored or details_size or text

    # What the client has sent of its own accord.

    def _clients_offer(self, case: Case, limit: _Offer | None) -> _Offer:
        """What the client has sent, less what the provider would refuse.

        If it has lost anything so, the offer says why.
        """
        sent = current_reasoning_of(case, self._shows_deletions)
        if sent and limit and limit.key in self._policy.users_keys and self._history.is_open_webui:
            sent = without_details(sent)  # only a user's own limit covers what Open WebUI sends anyway
        return self._screened(sent, case.match) if sent else _NOTHING_SENT

    def _screened(self, sent: Thoughts, match: Match) -> _Offer:
        others = [reply for reply in match.replies if not self._history.is_from_this_model(reply.record)]
        foreign = signature_digests(thought for reply in others for thought in reply.thoughts.values())
        foreign = set() if self._dialect.drops_foreign_signatures else foreign
        kept, offer = {}, _NOTHING_SENT
        for form, thought in sent.items():
            digests = signature_digests([thought]) if foreign or self._banned else set()
            if form in self._stripped:
                offer = _Offer("stripped", f"this host must not get {form}", "strip")
            elif digests & foreign:
                offer = _Offer("stripped", f"signed by {reasons.ANOTHER_MODEL}")
            elif digests & self._banned:
                offer = _Offer("stripped", reasons.REFUSED, _LEARNED, lost=True)
            else:
                kept[form] = thought
        return offer._replace(thoughts=kept)

    # What the relay has.

    def _relays_offer(self, case: Case, prefix: Prefix | None) -> _Offer:
        match case.status:
            case Status.OWN if case.match.replies:
                return self._stored(case, prefix)
            case Status.OWN | Status.EDITED | Status.ADMITTED:
                return self._as_text(case) or self._none_found(case)
            case Status.DELETED:
                return _Offer("skipped", reasons.THOUGHT_DELETED)
            case Status.UNSENT:
                return _unsent(case.match.replies)
            case Status.FOREIGN:
                return _Offer("missed", reasons.ANOTHER_MODEL)
            case Status.UNKNOWN if case.brought.text and case.match.why_missed != reasons.STORE_DOWN:
                return _Offer("missed", reasons.UNKNOWN_THOUGHT)
            case Status.UNKNOWN:
                return self._none_found(case)

    def _stored(self, case: Case, prefix: Prefix | None) -> _Offer:
        """The stored reasoning, in the forms that this provider takes."""
        message, replies = case.message, case.match.replies
        if not (thinking := [reply for reply in replies if reply.thoughts]):
            return _for_a_reply_without_reasoning(replies[-1])
        last = thinking[-1]
        stored = last.thoughts if len(thinking) == 1 else thoughts_of(thinking)
        # Adding a block would also change the prefix of each later block that the client sent itself.
        has_moved = prefix and (message.start < self._last_signed or not prefix.fits(last.contents.prefix))
        if has_moved and is_signed(stored):
            return _Offer("missed", reasons.PREFIX_CHANGED, "prefix_bound", lost=True)
        sendable = self._dialect.sendable(stored, message, self._plan.body, self._policy)
        if not (allowed := without_forms(sendable, self._stripped) if self._stripped else sendable):
            why = _why_not_sent(stored, sendable, self._policy)
            return _Offer("skipped", why, _KEY_FOR.get(why, ""))
        if self._banned and signature_digests(allowed.values()) & self._banned:
            return _Offer("missed", reasons.REFUSED, _LEARNED, lost=True)
        size = last.text_size if allowed is last.thoughts or allowed == last.thoughts else size_of(allowed)
        return _Offer("restored", case.match.proof, "", False, allowed, size)

    @cached_property
    def _last_signed(self) -> int:
        """Where the last message starts on which the client has sent a signature."""
        signed = [case.message for case in self._cases if is_signed(case.message.thoughts)]
        return signed[-1].start if signed else -1

    def _as_text(self, case: Case) -> _Offer | None:
        """The brought thought, in the form that this model's replies have. None if the host takes no bare text."""
        own = case.match.record if case.status is not Status.ADMITTED else None
        usual_form = (own and own.shown_as) or self._usual_form
        if not case.brought.text or self._policy[SUMMARY_ONLY] or usual_form == SUMMARY:
            return None
        thoughts = self._dialect.from_text(case.brought.text, usual_form, self._policy)
        return _Offer("restored", BROUGHT, thoughts=thoughts, size=size_of(thoughts)) if thoughts else None

    def _none_found(self, case: Case) -> _Offer:
        why = reasons.THOUGHT_EDITED if case.status is Status.EDITED else case.match.why_missed
        if why in (reasons.THOUGHT_EDITED, reasons.THOUGHT_DELETED):
            return _Offer("skipped", why)
        return _Offer("missed", why, lost=why != reasons.PART_OF_AN_EARLIER and self._had_reasoning(case))

    def _had_reasoning(self, case: Case) -> bool:
        """Whether a message whose reply is not open may have had any, for all that this request shows."""
        if case.brought.text:
            return True
        if case.status is Status.OWN and case.match.unopened:
            return case.match.unopened.had_reasoning
        would_be_brought = self._history.is_open_webui and self._history.brings_thoughts
        return not would_be_brought and self._may_reason

    @cached_property
    def _may_reason(self) -> bool:
        return may_reason(self._history, self._cases)

    @cached_property
    def _usual_form(self) -> str:
        forms = [record.shown_as for record in own_records(self._history, self._cases) if record.shown_as]
        return forms[-1] if forms else ""

    # The two together.

    def _better_of(self, clients: _Offer, relays: _Offer, case: Case, may_move: bool) -> _Offer:
        """The relay's offer if it adds anything, and then with what stays of the client's."""
        if clients is _NOTHING_SENT:
            return relays
        sent, stored = clients.thoughts, relays.thoughts
        if case.brought.text:
            has_its_text = relays.reason == BROUGHT and any(one.text for form, one in sent.items() if form != "tags")
            return clients if has_its_text or not stored else relays._replace(thoughts={**sent, **stored})
        if self._dialect.is_a_repaired_copy(sent, stored):
            return relays
        better = clients
        if lacking := self._dialect.lacking(sent, stored):
            not_blank = {form: thought for form, thought in sent.items() if not thought.is_blank}
            better = relays._replace(thoughts=not_blank | dict(lacking))
        return self._with_text_moved(better, case.message.thoughts) if may_move else better

    def _may_move(self, case: Case) -> bool:
        """Whether the client's text may go to the host's field. Details outlive a thought that must not go."""
        return not self._history.is_open_webui or case.status in (Status.OWN, Status.EDITED, Status.ADMITTED)

    def _with_text_moved(self, offer: _Offer, sent: Thoughts) -> _Offer:
        """Moves the client's text to the host's field. The host may not read the form that it came in, or refuse it."""
        refused = {form: thought for form, thought in sent.items() if form in self._stripped and thought.text.strip()}
        if not (moved := self._dialect.move_to_field({**refused, **offer.thoughts}, self._policy)):
            return offer
        allowed = without_forms(moved, self._stripped)
        fields = [form for form, thought in allowed.items() if thought is not offer.thoughts.get(form)]
        if fields and offer.action != "restored":
            offer = offer._replace(action="kept", reason=f"sent by the client, moved to {', '.join(fields)}")
        return offer._replace(thoughts=allowed)

    def _as_filled(self, chosen: _Offer, relays: _Offer) -> _Offer:
        """Says why a message needed the filler."""
        is_blank = chosen.action == "kept" and all(thought.is_blank for thought in chosen.thoughts.values())
        cause = relays if is_blank else chosen
        if cause.action == "restored":  # the model's own reasoning was empty, or is in a further form
            return cause
        reason = "the client's reasoning is in another form" if cause.action == "kept" else cause.reason
        return _Offer("filled", reason, cause.key or ON_MISS.name, relays.lost)


def _unsent(replies: Sequence[Opened]) -> _Offer:
    """The offer for a thought that Open WebUI did not send.

    That is a loss, unless the host could not have taken it back anyway.
    """
    if any(reply.contents.why_empty for reply in replies) and not any(reply.thoughts for reply in replies):
        return _for_a_reply_without_reasoning(replies[-1])
    return _LOST_AS_UNSENT


def _for_a_reply_without_reasoning(reply: Opened) -> _Offer:
    why = reply.contents.why_empty
    return _Offer("skipped", why or "the reply had no reasoning", _KEY_FOR.get(why, ""))


def signature_digests(thoughts: Iterable[Thought]) -> set[str]:
    """How signed reasoning is named once a provider has refused it. An item that is only an id counts too."""
    return {digest(name) for thought in thoughts for name in (*thought.signatures, *thought.ids)}


def why_nothing_fits(dialect: Dialect, thoughts: Thoughts, message: Message, policy: Policy) -> str:
    """Why no later request under this policy could get any of a new reply's thoughts, if so."""
    if (
        why := why_left_out(policy[TURNS], message, age=0, is_last=True)
        if policy[TURNS] in ("tool_calls", "none")
        else ""
    ):
        return why
    sendable = dialect.could_ever_send(thoughts, message, policy)
    return "" if sendable.keys() - set(dialect.stripped_forms(policy)) else _why_not_sent(thoughts, sendable, policy)


def _why_not_sent(stored: Thoughts, sendable: Thoughts, policy: Policy) -> str:
    if sendable:
        return _FORM_STRIPPED
    return _ONLY_A_SUMMARY if policy[SUMMARY_ONLY] and not is_signed(stored) else "nothing in it can go back here"
