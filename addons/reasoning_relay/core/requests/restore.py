"""Decides what reasoning each assistant message carries, and writes it into the request's body."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce

from ..dialects import Dialect, join_thoughts
from ..matching.history import History
from ..matching.matcher import THOUGHT_DELETED, Match
from ..matching.scope import digest
from ..matching.seal import Recalled
from ..model import Json, Message, Object, Thought, Thoughts, is_signed
from ..report import Action, Verdict
from ..rules.keys import (
    BUDGET,
    ON_MISS,
    PREFIX_BOUND,
    SET,
    SET_IF_THINKING,
    SUMMARY_ONLY,
    TURNS,
    UNLESS_SENT,
    UNTOUCHED,
)
from ..rules.policy import Policy
from ..wire.jsontext import encode, mapping
from .mend import without_thinking_if_forced, without_thinking_if_lost
from .plan import Plan
from .prefix import Prefix

ANOTHER_MODEL = "another model"
PREFIX_CHANGED = "the prompt that its signature is bound to has changed"
REFUSED = "the provider refused its signature"
OVER_BUDGET = "over the size budget"
NO_ROOM = "the context has no room for it"
AS_SENT = "sent as the client sent it"
# These say who may see or keep a chat.
PRIVACY_FIELDS = (
    *("store", "prompt_cache_retention"),  # OpenAI
    "provider",  # OpenRouter
    "providerOptions",  # Vercel
    "inference_geo",  # Anthropic
    "no-log",  # LiteLLM
)
_ONLY_A_SUMMARY, _FORM_STRIPPED = "only a summary", "this host must not get its form"
_KEY_FOR = {_ONLY_A_SUMMARY: "summary_only", _FORM_STRIPPED: "strip"}  # the rule key that is behind a reason


@dataclass(frozen=True, slots=True)
class Restored:
    body: Object  # the very object that came in, if nothing changed
    verdicts: list[Verdict]
    carried: list[tuple[int, Thoughts]]  # where each assistant message now starts, and its reasoning
    notes: list[str]
    memo: Json = None  # the bridge's
    prefix: str = ""  # a digest of the whole request, if that has been worked out on the way


def restore(plan: Plan, history: History, matches: list[Match]) -> Restored:
    dialect, body, policy = plan.provider_dialect, plan.body, plan.policy
    if policy[UNTOUCHED]:
        return _untouched(plan, history)
    items, chooser = dialect.items(body) or [], _Chooser(plan, history, matches)
    prefix = Prefix(dialect, body, is_large=plan.document.is_large) if policy[PREFIX_BOUND] else None
    out: list[Json] = []
    verdicts, carried, done, changed = [], [], 0, False
    for number, at in enumerate(history.replies):
        message = history.messages[at]
        between, own = items[done : message.start], items[message.start : message.end]
        if prefix:
            prefix.extend(between)
        thoughts, verdict = chooser.choose(number, prefix)
        if thoughts != message.thoughts:
            own, changed = dialect.write(own, message, thoughts, policy), True
        if prefix:
            prefix.extend(own)
        verdicts.append(verdict)
        carried.append((len(out) + len(between), thoughts))
        out += between + own
        done = message.end
    if prefix:
        prefix.extend(items[done:])
    if changed:
        body = body | {dialect.history_key: out + items[done:]}
    body = without_thinking_if_forced(dialect, _with_rule_fields(body, policy), policy)  # a rule may have set an effort
    body, switched_off = without_thinking_if_lost(dialect, body, verdicts, policy)
    body, adjustments = dialect.adjust(body, policy)
    last_memo = matches[-1].replies[-1].extras.memo if matches and matches[-1].replies else None
    body, memo = plan.bridge.finish(body, policy, last_memo, plan.request.time) if plan.bridge else (body, None)
    notes = [*plan.notes, *_losses(verdicts), *switched_off, *adjustments]
    if prefix and any((switched_off, adjustments, policy[SET], policy[SET_IF_THINKING])):  # it has changed since
        prefix = Prefix(dialect, body, dialect.items(body) or (), plan.document.is_large)
    return Restored(body, verdicts, carried, notes, memo, prefix.digest() if prefix else "")


def _untouched(plan: Plan, history: History) -> Restored:
    messages, rule = [history.messages[at] for at in history.replies], plan.policy.rule_for(UNTOUCHED.name)
    verdicts = [
        Verdict(message.start, "kept" if message.thoughts else "skipped", AS_SENT, rule) for message in messages
    ]
    body = _with_rule_fields(plan.body, plan.policy, only=PRIVACY_FIELDS)
    note = AS_SENT if body is plan.body else f"{AS_SENT}, but for the rules' privacy fields"
    return Restored(body, verdicts, [(message.start, message.thoughts) for message in messages], [note])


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


type _Choice = tuple[Thoughts, Verdict]


class _Chooser:
    """Chooses between the client's own reasoning, the store's and a filler, for one message at a time."""

    def __init__(self, plan: Plan, history: History, matches: list[Match]) -> None:
        self._plan, self._history, self._matches = plan, history, matches
        self._dialect, self._policy = plan.provider_dialect, plan.policy
        self._messages = [history.messages[at] for at in history.replies]
        self._ages = history.reply_ages()
        self._oldest_affordable = self._oldest_affordable_turn()
        self._last_signed = max(
            (message.start for message in self._messages if is_signed(message.thoughts)), default=-1
        )
        self._why_not_restorable = self._dialect.why_not_restorable(plan.body, plan.policy)
        self._stripped, self._banned = self._dialect.stripped_forms(plan.policy), set(plan.lesson.banned)
        self._usual_rule = plan.policy.rule_for("field", "turns", "on_miss")

    def choose(self, number: int, prefix: Prefix | None) -> _Choice:
        message, match = self._messages[number], self._matches[number]
        own = self._screen(message, match) if message.thoughts else None
        if why := self._why_not_restorable or _why_left_out(self._policy[TURNS], message, self._ages[number]):
            return own or ({}, self._verdict(message, "skipped", why, "turns"))
        stored, from_store = self._recall(number, prefix)
        thoughts, verdict = own or (stored, from_store)
        if own and self._dialect.is_a_repaired_copy(thoughts, stored):
            thoughts, verdict = stored, from_store
        elif own and (lacking := self._dialect.lacking(thoughts, stored)):
            thoughts = {form: thought for form, thought in thoughts.items() if not thought.is_blank} | dict(lacking)
            verdict = from_store
        return self._fill(message, thoughts, verdict, from_store) or (thoughts, verdict)

    def _screen(self, message: Message, match: Match) -> _Choice:
        """The client's own reasoning, less what the provider would refuse."""
        others = [one for one in match.replies if not self._history.is_from_this_model(one.record)]
        foreign = signature_digests(thought for one in others for thought in one.thoughts.values())
        foreign = set() if self._dialect.drops_foreign_signatures else foreign
        kept, verdict = {}, self._verdict(message, "kept", "sent by the client")
        for form, thought in message.thoughts.items():
            digests = signature_digests([thought]) if foreign or self._banned else set()
            if form in self._stripped:
                verdict = self._verdict(message, "stripped", f"this host must not get {form}", "strip")
            elif digests & foreign:
                verdict = self._verdict(message, "stripped", f"signed by {ANOTHER_MODEL}")
            elif digests & self._banned:
                verdict = Verdict(message.start, "stripped", REFUSED, "learned", lost=True)
            else:
                kept[form] = thought
        if self._policy[TURNS] != "none" and (moved := self._dialect.move_to_field(kept, self._policy)):
            fields = [form for form, thought in moved.items() if thought is not kept.get(form)]
            return moved, replace(verdict, reason=f"{verdict.reason}, moved to {', '.join(fields)}")
        return kept, verdict

    def _recall(self, number: int, prefix: Prefix | None) -> _Choice:
        """What the store has that may go back, and the verdict if the client has nothing of its own."""
        message, match = self._messages[number], self._matches[number]
        if match.why == THOUGHT_DELETED:
            return {}, self._verdict(message, "skipped", match.why)
        if not (replies := self._own_replies(match)):
            return {}, self._verdict(message, "missed", ANOTHER_MODEL if match.replies else match.why, lost=True)
        if not (thinking := [one for one in replies if one.thoughts]):
            why = replies[-1].extras.why_empty
            return {}, self._verdict(message, "skipped", why or "the reply had no reasoning", _KEY_FOR.get(why, ""))
        if self._ages[number] > self._oldest_affordable:
            return {}, self._verdict(message, "skipped", OVER_BUDGET, "budget")
        if number < self._plan.lesson.given_up:
            return {}, Verdict(message.start, "skipped", NO_ROOM, "learned")
        stored = reduce(join_thoughts, [one.thoughts for one in thinking])
        # Adding a block would also change the prefix of each later block that the client sent itself.
        has_moved = prefix and (message.start < self._last_signed or thinking[-1].extras.prefix != prefix.digest())
        if has_moved and is_signed(stored):
            return {}, self._verdict(message, "skipped", PREFIX_CHANGED, "prefix_bound", lost=True)
        return self._fit(message, stored, match.why)

    def _own_replies(self, match: Match) -> list[Recalled]:
        return [one for one in match.replies if self._history.is_from_this_model(one.record)]

    def _fit(self, message: Message, stored: Thoughts, proof: str) -> _Choice:
        """The stored reasoning in the forms that this provider takes."""
        sendable = self._dialect.sendable(stored, message, self._plan.body, self._policy)
        allowed = {form: thought for form, thought in sendable.items() if form not in self._stripped}
        if not allowed:
            why = _why_not_sent(stored, sendable, self._policy)
            return {}, self._verdict(message, "skipped", why, _KEY_FOR.get(why, ""))
        if self._banned and signature_digests(allowed.values()) & self._banned:
            return {}, Verdict(message.start, "skipped", REFUSED, "learned", lost=True)
        return allowed, Verdict(message.start, "restored", proof, self._usual_rule, sum(map(_size, allowed.values())))

    def _fill(self, message: Message, thoughts: Thoughts, verdict: Verdict, from_store: Verdict) -> _Choice | None:
        """Adds the rule's filler, if the message still lacks what the provider demands."""
        filler = self._policy[ON_MISS]
        if filler is None or not (filled := self._dialect.fill(thoughts, message, filler, self._policy)):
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
        for match, age in zip(reversed(self._matches), reversed(self._ages), strict=True) if budget is not None else ():
            spent += sum(one.size for one in self._own_replies(match)) if age else 0
            if spent > (budget or 0):
                return age - 1
        return max(self._ages, default=0)


def _size(thought: Thought) -> int:
    text_size = len(thought.text) if thought.text.isascii() else len(encode(thought.text))
    return text_size + sum(map(len, thought.signatures))


def _why_left_out(turns: str, message: Message, age: int) -> str:
    if turns == "all":
        return ""
    included = {"current": not age, "tool_calls": message.calls, "current_silent": not (age or message.text.strip())}
    return "" if included.get(turns) else f"turns: {turns}"


def _losses(verdicts: list[Verdict]) -> list[str]:
    given_up = Counter(verdict.reason for verdict in verdicts if verdict.reason in (PREFIX_CHANGED, REFUSED, NO_ROOM))
    return [f"gave up the reasoning of {count} ({reason})" for reason, count in given_up.items()]


def _with_rule_fields(body: Object, policy: Policy, only: Collection[str] = ()) -> Object:
    always, if_thinking = (
        {path: value for path, value in policy[key].items() if not only or path.partition(".")[0] in only}
        for key in (SET, SET_IF_THINKING)
    )
    body = _with_defaults(body, always)
    thinks = policy[TURNS] != "none" and mapping(body.get("thinking")).get("type") != "disabled"
    clashes = any(body.get(name) is not None for name in policy[UNLESS_SENT])
    return _with_defaults(body, {**if_thinking, **always}) if if_thinking and thinks and not clashes else body


def _with_defaults(body: Object, fields: Mapping[str, Json]) -> Object:
    """A null cancels the paths below it that come before it."""
    wanted: Object = {}
    for path, value in fields.items():
        wanted = {
            other: kept for other, kept in wanted.items() if value is not None or not other.startswith(f"{path}.")
        }
        wanted |= {} if value is None else {path: value}
    for path, value in wanted.items():
        keys = path.split(".")
        body = _with_default(body, keys, value, fills_null=keys[0] in PRIVACY_FIELDS)
    return body


def _with_default(holder: Object, path: list[str], value: Json, fills_null: bool) -> Object:
    key, *rest = path
    is_set = holder.get(key) is not None if fills_null else key in holder
    if not rest:
        return holder if is_set else holder | {key: value}
    inner = holder[key] if is_set else {}
    if not isinstance(inner, dict) or (edited := _with_default(inner, rest, value, fills_null)) is inner:
        return holder
    return holder | {key: edited}
