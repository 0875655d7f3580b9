"""Chooses the reasoning that each assistant message goes with: the store's, the client's, a filler or none."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from .. import reasons
from ..dialects import Dialect
from ..matching.history import History
from ..matching.keys import Step
from ..matching.matcher import Match
from ..matching.recall import Recall
from ..matching.record import Opened, thoughts_of
from ..matching.scope import digest
from ..model import SUMMARY, Message, Thought, Thoughts, is_signed, size_of, without_forms
from ..open_webui.replies import without_spaces
from ..report import Action, Verdict
from ..rules.policy import BUDGET, ON_MISS, SUMMARY_ONLY, TURNS, UNTOUCHED, Policy
from ..wire.jsontext import encode
from .plan import Plan
from .prefix import Prefix

BROUGHT = "brought by the client"
AS_SENT, WITHOUT_LABEL = "sent as the client sent it", "sent as the client would have without the label"
_ONLY_A_SUMMARY, _FORM_STRIPPED = "only a summary", "this host must not get its form"
_KEY_FOR = {_ONLY_A_SUMMARY: "summary_only", _FORM_STRIPPED: "strip"}  # the rule key that is behind a reason

type _Choice = tuple[Thoughts, Verdict]


@dataclass(slots=True)
class _Case:
    """One assistant message, with what is known of it."""

    step: Step
    match: Match
    age: int  # how many turns have begun since
    brought: str  # its thought, if Open WebUI has sent that
    its_replies: Sequence[Opened]  # those that were proven, and that this model gave


class Chooser:
    """Open WebUI sends a thought only because the relay has asked for it, so that is treated like stored reasoning.

    What any other client sends is its own wish, and is kept.
    """

    def __init__(self, plan: Plan, history: History, recall: Recall) -> None:
        self._plan, self._history, self._recall = plan, history, recall
        self._dialect, self._policy = plan.provider_dialect, plan.policy
        self._cases = list(map(self._case_of, history.steps, recall.matches, history.ages))
        self._oldest_affordable = self._oldest_affordable_turn()
        self._why_not_restorable = self._dialect.why_not_restorable(plan.body, plan.policy)
        self._stripped, self._banned = set(self._dialect.stripped_forms(plan.policy)), set(plan.lesson.banned)
        self._turns, self._filler = plan.policy[TURNS], plan.policy[ON_MISS]
        self._usual_rule = plan.policy.rule_for("field", "turns", "on_miss")

    def _case_of(self, step: Step, match: Match, age: int) -> _Case:
        its_replies = [reply for reply in match.usable if self._history.is_from_this_model(reply.record)]
        return _Case(step, match, age, step.brought.text if self._history.is_open_webui else "", its_replies)

    def choose(self, number: int, prefix: Prefix | None) -> _Choice:
        """Screens what the client has sent, applies `turns`, adds what the store has, and fills what is missing."""
        case = self._cases[number]
        message, is_deleted = case.step.message, case.match.why == reasons.THOUGHT_DELETED
        sent = self._beside_its_thought(case) if case.brought or is_deleted else message.thoughts
        from_client = self._screen(case, sent) if sent else None
        if why := self._why_not_restorable or _why_left_out(self._turns, message, case.age):
            return self._left_out(case, why) if from_client is None else from_client
        stored, from_store = self._restorable(case, prefix)
        thoughts, verdict = stored, from_store
        if from_client is not None:
            thoughts, verdict = self._combine(case, from_client, stored, from_store)
        return self._fill(message, thoughts, verdict, from_store) or (thoughts, verdict)

    def _left_out(self, case: _Case, why: str) -> _Choice:
        is_a_guess = not self._why_not_restorable and TURNS.name in self._plan.lesson.guess
        had_any = case.brought or any(reply.thoughts for reply in case.its_replies)
        return {}, self._verdict(case.step.message, "skipped", why, "turns", lost=bool(is_a_guess and had_any))

    def _beside_its_thought(self, case: _Case) -> Thoughts:
        """Open WebUI keeps a reply's details as they came, even when the user has edited their text away."""
        step, match = case.step, case.match
        if not step.other_thoughts or case.its_replies:
            return step.other_thoughts
        is_stale = bool(match.replies) or match.is_withheld or match.why == reasons.ANOTHER_MODEL
        could_be_edited = step.place.depth < self._recall.running_from
        kept = {}
        for form, thought in step.other_thoughts.items():
            differs = bool(thought.text.strip()) and without_spaces(thought.text) != without_spaces(step.brought.text)
            is_outdated = is_stale or (could_be_edited and differs)
            if form == "tags" or not is_outdated:
                kept[form] = thought
        return kept

    def _screen(self, case: _Case, sent: Thoughts) -> _Choice:
        """The client's own reasoning, less what the provider would refuse."""
        message = case.step.message
        others = [reply for reply in case.match.replies if not self._history.is_from_this_model(reply.record)]
        foreign = signature_digests(thought for reply in others for thought in reply.thoughts.values())
        foreign = set() if self._dialect.drops_foreign_signatures else foreign
        kept, verdict = {}, self._verdict(message, "kept", "sent by the client")
        for form, thought in sent.items():
            digests = signature_digests([thought]) if foreign or self._banned else set()
            if form in self._stripped:
                verdict = self._verdict(message, "stripped", f"this host must not get {form}", "strip")
            elif digests & foreign:
                verdict = self._verdict(message, "stripped", f"signed by {reasons.ANOTHER_MODEL}")
            elif digests & self._banned:
                verdict = Verdict(message.start, "stripped", reasons.REFUSED, "learned", lost=True)
            else:
                kept[form] = thought
        return kept, verdict

    def _combine(self, case: _Case, from_client: _Choice, stored: Thoughts, from_store: Verdict) -> _Choice:
        thoughts, verdict = from_client
        if case.brought:
            has_a_text = any(one.text for form, one in thoughts.items() if form != "tags")
            adds_nothing = not stored or (has_a_text and from_store.reason == BROUGHT)
            return from_client if adds_nothing else ({**thoughts, **stored}, from_store)
        if self._dialect.is_a_repaired_copy(thoughts, stored):
            return stored, from_store
        if lacking := self._dialect.lacking(thoughts, stored):
            thoughts = {form: thought for form, thought in thoughts.items() if not thought.is_blank} | dict(lacking)
            verdict = from_store
        return self._with_text_moved(case.step.message.thoughts, thoughts, verdict)

    def _with_text_moved(self, sent: Thoughts, thoughts: Thoughts, verdict: Verdict) -> _Choice:
        """The host may read another form than the client has sent, or refuse that one."""
        refused = {form: thought for form, thought in sent.items() if form in self._stripped and thought.text.strip()}
        if not (moved := self._dialect.move_to_field({**refused, **thoughts}, self._policy)):
            return thoughts, verdict
        allowed = without_forms(moved, self._stripped)
        fields = [form for form, thought in allowed.items() if thought is not thoughts.get(form)]
        if fields and verdict.action != "restored":
            verdict = verdict._replace(action="kept", reason=f"sent by the client, moved to {', '.join(fields)}")
        return allowed, verdict

    def _restorable(self, case: _Case, prefix: Prefix | None) -> _Choice:
        """What may go back of its reply, or else of its brought thought."""
        message, match, replies = case.step.message, case.match, case.its_replies
        if not replies and (match.usable or match.why == reasons.ANOTHER_MODEL):
            return {}, self._verdict(message, "missed", reasons.ANOTHER_MODEL)
        if not (replies or case.brought):
            return {}, self._without_its_reply(case)
        thinking = [reply for reply in replies if reply.thoughts]
        if replies and not thinking:
            why = replies[-1].contents.why_empty
            return {}, self._verdict(message, "skipped", why or "the reply had no reasoning", _KEY_FOR.get(why, ""))
        if case.age > self._oldest_affordable:
            return {}, self._verdict(message, "skipped", reasons.OVER_BUDGET, "budget")
        if case.step.place.depth < self._plan.lesson.given_up:
            return {}, Verdict(message.start, "skipped", reasons.NO_ROOM, "learned")
        if not replies:
            return self._as_text(case)
        stored = thoughts_of(thinking)
        # Adding a block would also change the prefix of each later block that the client sent itself.
        has_moved = prefix and (message.start < self._last_signed or not prefix.fits(thinking[-1].contents.prefix))
        if has_moved and is_signed(stored):
            return {}, self._verdict(message, "skipped", reasons.PREFIX_CHANGED, "prefix_bound", lost=True)
        return self._fit(message, stored, thinking[-1], match.why)

    @cached_property
    def _last_signed(self) -> int:
        """Where the last message starts on which the client has sent a signature."""
        signed = [step.message for step in self._history.steps if is_signed(step.message.thoughts)]
        return signed[-1].start if signed else -1

    def _without_its_reply(self, case: _Case) -> Verdict:
        why = case.match.why
        is_the_users_wish = why in (reasons.THOUGHT_EDITED, reasons.THOUGHT_DELETED)
        is_a_loss = not (is_the_users_wish or self._recall.habits.never_reasons or why == reasons.PART_OF_AN_EARLIER)
        return self._verdict(case.step.message, "skipped" if is_the_users_wish else "missed", why, lost=is_a_loss)

    def _as_text(self, case: _Case) -> _Choice:
        """A thought that the store does not know: it is old or edited, or the store has been lost."""
        usual_form = self._recall.habits.shown_as
        is_a_summary = self._policy[SUMMARY_ONLY] or usual_form == SUMMARY
        thoughts = {} if is_a_summary else self._dialect.from_text(case.brought, usual_form, self._policy)
        if not thoughts:
            return {}, self._without_its_reply(case)
        return thoughts, Verdict(case.step.message.start, "restored", BROUGHT, self._usual_rule, size_of(thoughts))

    def _fit(self, message: Message, stored: Thoughts, reply: Opened, proof: str) -> _Choice:
        """The stored reasoning in the forms that this provider takes. `reply` knows the size of its own."""
        sendable = self._dialect.sendable(stored, message, self._plan.body, self._policy)
        allowed = without_forms(sendable, self._stripped)
        if not allowed:
            why = _why_not_sent(stored, sendable, self._policy)
            return {}, self._verdict(message, "skipped", why, _KEY_FOR.get(why, ""))
        if self._banned and signature_digests(allowed.values()) & self._banned:
            return {}, Verdict(message.start, "skipped", reasons.REFUSED, "learned", lost=True)
        size = reply.text_size if allowed is reply.thoughts or allowed == reply.thoughts else size_of(allowed)
        return allowed, Verdict(message.start, "restored", proof, self._usual_rule, size)

    def _fill(self, message: Message, thoughts: Thoughts, verdict: Verdict, from_store: Verdict) -> _Choice | None:
        """Adds the rule's filler, if the message still lacks what the provider demands."""
        if self._filler is None or not (filled := self._dialect.fill(thoughts, message, self._filler, self._policy)):
            return None
        if verdict.action == "kept" and all(thought.is_blank for thought in thoughts.values()):
            verdict = from_store
        if verdict.action == "restored":
            return filled, verdict
        reason = "the client's reasoning is in another form" if verdict.action == "kept" else verdict.reason
        return filled, self._verdict(message, "filled", reason, "on_miss", lost=from_store.lost)

    def _verdict(self, message: Message, action: Action, reason: str, key: str = "", lost: bool = False) -> Verdict:
        return Verdict(message.start, action, reason, self._policy.rule_for(key) if key else self._usual_rule, 0, lost)

    def _oldest_affordable_turn(self) -> int:
        """The running turn does not count, or the cut could move in mid-loop and change its blocks' prefix."""
        budget, spent = self._policy[BUDGET], 0
        for case in reversed(self._cases) if budget is not None else ():
            size = sum(reply.size for reply in case.its_replies) or len(encode(case.brought))
            spent += size if case.age else 0
            if spent > (budget or 0):
                return case.age - 1
        return max(self._history.ages, default=0)


def as_sent(plan: Plan, history: History, number: int, recall: Recall) -> _Choice:
    """Under `untouched`. Only the user's own rules can still limit, move, strip or fill what the client has sent."""
    dialect, policy, step, age = plan.provider_dialect, plan.policy, history.steps[number], history.ages[number]
    is_left_out = _why_left_out(policy[TURNS], step.message, age)
    is_limited = history.is_open_webui and (is_left_out or (age and policy[BUDGET] is not None))
    sent = step.other_thoughts if is_limited else step.message.thoughts
    sent = dialect.move_to_field(sent, policy) or sent
    kept = without_forms(sent, set(dialect.stripped_forms(policy)))
    filler = None if is_left_out else policy[ON_MISS]
    filled = None if filler is None else dialect.fill(kept, step.message, filler, policy)
    action: Action = "filled" if filled else "kept" if kept else "stripped" if sent else "skipped"
    is_lost = UNTOUCHED.name in plan.lesson.guess and not (kept or recall.habits.never_reasons)
    rule = policy.rule_for(UNTOUCHED.name)
    return filled or kept, Verdict(step.message.start, action, how_it_was_sent(plan), rule, 0, is_lost)


def how_it_was_sent(plan: Plan) -> str:
    return WITHOUT_LABEL if plan.lesson.without_label else AS_SENT


def signature_digests(thoughts: Iterable[Thought]) -> set[str]:
    """How signed reasoning is named once a provider has refused it. An item that is only an id counts too."""
    return {digest(name) for thought in thoughts for name in (*thought.signatures, *thought.ids)}


def why_nothing_fits(dialect: Dialect, thoughts: Thoughts, message: Message, policy: Policy) -> str:
    """Why no later request under this policy could get any of a new reply's thoughts, if so."""
    if why := _why_left_out(policy[TURNS], message, age=0) if policy[TURNS] in ("tool_calls", "none") else "":
        return why
    sendable = dialect.could_ever_send(thoughts, message, policy)
    return "" if sendable.keys() - set(dialect.stripped_forms(policy)) else _why_not_sent(thoughts, sendable, policy)


def _why_not_sent(stored: Thoughts, sendable: Thoughts, policy: Policy) -> str:
    if sendable:
        return _FORM_STRIPPED
    return _ONLY_A_SUMMARY if policy[SUMMARY_ONLY] and not is_signed(stored) else "nothing in it can go back here"


def _why_left_out(turns: str, message: Message, age: int) -> str:
    if turns == "all":
        return ""
    included = {"current": not age, "tool_calls": message.calls, "current_silent": not (age or message.text.strip())}
    return "" if included.get(turns) else f"turns: {turns}"
