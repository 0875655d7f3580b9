"""Decides what reasoning each assistant message carries, and writes the request."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from . import forms
from .binding import Prefix
from .dialects import Dialect
from .forms import details
from .jsontext import dumps, encode, mapping, objects
from .matching.history import History
from .matching.matcher import Match
from .matching.scope import digest
from .report import Verdict
from .rules.policy import Policy
from .values import Json, Message, Object, Reasoning

ANOTHER_MODEL = "another model"
PREFIX_CHANGED = "the prompt that its signature is bound to has changed"
REFUSED = "the provider refused its signature"
OVER_BUDGET = "over the size budget"


@dataclass(slots=True)
class Restored:
    body: Object  # the very object that came in, if nothing changed
    verdicts: list[Verdict]
    carried: list[tuple[int, Reasoning]]  # where each assistant message now starts, and its reasoning
    notes: list[str]


def seal_digests(*values: Json) -> set[str]:
    """How signed reasoning is named once a provider has refused it. An item that is only an id counts too."""
    ids = [mapping(entry.get("item")).get("id") for value in values for entry in objects(value)]
    return {digest(str(seal)) for seal in (*forms.seals(list(values)), *ids) if seal}


class Restorer:
    def __init__(
        self, dialect: Dialect, body: Object, history: History, policy: Policy, banned: Collection[str]
    ) -> None:
        self._dialect, self._body, self._history, self._policy, self._banned = dialect, body, history, policy, banned
        self._hindrance = dialect.hindrance(body, policy)
        self._rule = policy.rule_for("field", "turns", "on_miss")

    def restore(self, matches: list[Match]) -> Restored:
        dialect, body, policy, history = self._dialect, self._body, self._policy, self._history
        items = dialect.items(body) or []
        messages = [history.messages[at] for at in history.replies]
        ages = history.turns()
        oldest = self._oldest_affordable_turn(matches, ages)
        prefix = Prefix(dialect, body) if policy.prefix_bound else None
        # Adding a block would also change the prefix of each later block that the client sent itself.
        frozen = max((m.start for m in messages if forms.is_sealed(m.reasoning)), default=-1) if prefix else -1
        result = Restored(body, [], [], [])
        out: list[Json] = []
        done, changed = 0, False
        for message, match, age in zip(messages, matches, ages, strict=True):
            between, own = items[done : message.start], items[message.start : message.end]
            obstacle = OVER_BUDGET if age > oldest else ""
            if prefix:
                prefix.extend(between)
                if match.record and (message.start < frozen or match.record.prefix != prefix.digest()):
                    obstacle = obstacle or (PREFIX_CHANGED if forms.is_sealed(match.record.reasoning) else "")
            reasoning, verdict = self._decide(message, match, age, obstacle)
            if reasoning != message.reasoning:
                own, changed = dialect.write(own, message, reasoning, policy), True
            if prefix:
                prefix.extend(own)
            out += between
            result.verdicts.append(verdict)
            result.carried.append((len(out), reasoning))
            out += own
            done = message.end
        given_up = Counter(verdict.reason for verdict in result.verdicts if verdict.reason in (PREFIX_CHANGED, REFUSED))
        result.notes += [f"gave up the reasoning of {count} ({reason})" for reason, count in given_up.items()]
        if changed:
            body = body | {dialect.history_key: out + items[done:]}
        thinks = policy.turns != "none" and mapping(body.get("thinking")).get("type") != "disabled"
        for path, value in {**(policy.set_if_thinking if thinks else {}), **policy.set}.items():
            body = body if value is None else _with_default(body, path.split("."), value)
        result.body = dialect.adjust(body, policy, result.notes)
        return result

    def _oldest_affordable_turn(self, matches: list[Match], ages: list[int]) -> int:
        """Not counting the running turn, or the cut could move in mid-loop and change its blocks' prefix."""
        if self._policy.budget is not None:
            spent = 0
            for match, age in zip(reversed(matches), reversed(ages), strict=True):
                if age and match.record and match.record.source == self._history.source and match.record.reasoning:
                    spent += len(match.record.payload)
                if spent > self._policy.budget:
                    return age - 1
        return max(ages, default=0)

    def _decide(self, message: Message, match: Match, age: int, obstacle: str) -> tuple[Reasoning, Verdict]:
        policy = self._policy
        reasoning, verdict = self._screen(message, match) if message.reasoning else ({}, None)
        if excluded := self._hindrance or _left_out(policy.turns, message, age):
            return reasoning, verdict or Verdict(message.start, "skipped", excluded, policy.rule_for("turns"))
        stored, outcome = self._recall(message, match, obstacle)
        if added := _missing_from(reasoning, stored) if reasoning else stored:
            reasoning = {form: value for form, value in reasoning.items() if not forms.is_blank(value)} | added
            verdict = outcome
        elif not verdict or (verdict.outcome == "kept" and all(map(forms.is_blank, reasoning.values()))):
            verdict = verdict if verdict and policy.on_miss is None else outcome
        if policy.on_miss is not None and (filled := self._dialect.fill(reasoning, message, policy)) is not reasoning:
            if verdict.outcome == "restored":
                return filled, verdict
            reason = verdict.reason if verdict.outcome != "kept" else "the client's reasoning is in another form"
            return filled, Verdict(message.start, "filled", reason, policy.rule_for("on_miss"), lost=outcome.lost)
        if verdict is outcome and reasoning and not added:
            verdict = Verdict(message.start, "kept", "sent by the client", self._rule)
        return reasoning, verdict

    def _screen(self, message: Message, match: Match) -> tuple[Reasoning, Verdict]:
        """The client's own reasoning wins, unless the provider would refuse it."""
        policy, record = self._policy, match.record
        foreign: set[str] = set()
        if record and record.source != self._history.source and not self._dialect.polices_signatures:
            foreign = seal_digests(*record.reasoning.values())
        verdict = Verdict(message.start, "kept", "sent by the client", self._rule)
        kept = {}
        for form, value in message.reasoning.items():
            seals = seal_digests(value) if foreign or self._banned else set()
            if form in policy.strip:
                verdict = Verdict(message.start, "stripped", f"this host must not get {form}", policy.rule_for("strip"))
            elif not seals.isdisjoint(foreign):
                verdict = Verdict(message.start, "stripped", f"signed by {ANOTHER_MODEL}", self._rule)
            elif not seals.isdisjoint(self._banned):
                verdict = Verdict(message.start, "stripped", REFUSED, "learned", lost=True)
            else:
                kept[form] = value
        if policy.turns != "none" and (respelt := self._dialect.respell(kept, policy)) is not kept:
            verdict.reason += f", moved to {policy.field}"
            return respelt, verdict
        return kept, verdict

    def _recall(self, message: Message, match: Match, obstacle: str) -> tuple[Reasoning, Verdict]:
        """What the store has that may go back, and the verdict if the client has nothing of its own."""
        policy, record, at = self._policy, match.record, message.start
        if not record:
            return {}, Verdict(at, "missed", match.why, self._rule, lost=True)
        if record.source != self._history.source:
            return {}, Verdict(at, "missed", ANOTHER_MODEL, self._rule, lost=True)
        if not record.reasoning:
            return {}, Verdict(at, "skipped", "the reply had no reasoning", self._rule)
        if obstacle:
            rule = policy.rule_for("budget" if obstacle == OVER_BUDGET else "prefix_bound")
            return {}, Verdict(at, "skipped", obstacle, rule, lost=obstacle == PREFIX_CHANGED)
        stored = self._dialect.sendable(record.reasoning, message, self._body, policy)
        if policy.strip and not stored.keys().isdisjoint(policy.strip):
            stored = {form: value for form, value in stored.items() if form not in policy.strip}
            if not stored:
                return {}, Verdict(at, "skipped", "this host must not get its form", policy.rule_for("strip"))
        if self._banned and not seal_digests(*stored.values()).isdisjoint(self._banned):
            return {}, Verdict(at, "skipped", REFUSED, "learned", lost=True)
        if not stored and policy.summary_only and not forms.is_sealed(record.reasoning):
            return {}, Verdict(at, "skipped", "only a summary", policy.rule_for("summary_only"))
        if not stored:
            return {}, Verdict(at, "skipped", "nothing in it can go back here", self._rule)
        size = sum(map(_size, stored.values()))
        return stored, Verdict(at, "restored", match.why, self._rule, size)


def _size(value: Json) -> int:
    text = value if isinstance(value, str) else dumps(value)
    return len(text) if text.isascii() else len(encode(text))


def _left_out(turns: str, message: Message, age: int) -> str:
    if turns == "all":
        return ""
    included = {"current": not age, "tool_calls": message.calls, "current_silent": not (age or message.text.strip())}
    return "" if included.get(turns) else f"turns: {turns}"


def _missing_from(sent: Reasoning, stored: Reasoning) -> Reasoning:
    """What to add to a message on which the client has sent something."""
    if all(map(forms.is_blank, sent.values())):
        return {} if stored == sent else stored
    if sent.keys() == {forms.TAGS} and forms.text_of(sent).strip() not in forms.text_of(stored):
        return {form: value for form, value in stored.items() if form != forms.TAGS}  # the answer opens with a tag
    added = {form: value for form, value in stored.items() if forms.is_sealed(value) and forms.is_blank(sent.get(form))}
    theirs, ours = objects(sent.get(forms.DETAILS)), stored.get(forms.DETAILS)
    if theirs and ours and theirs != ours and details.is_copy(theirs, ours):
        added[forms.DETAILS] = ours
    return added


def _with_default(holder: Object, path: list[str], value: Json) -> Object:
    key, *rest = path
    if not rest:
        return holder if key in holder else holder | {key: value}
    inner = holder.get(key, {})
    if not isinstance(inner, dict) or (edited := _with_default(inner, rest, value)) is inner:
        return holder
    return holder | {key: edited}
