"""Repairs a history whose calls and results a host would refuse. Nothing that a user or a tool has said is left out."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..dialects import Dialect
from ..matching.scope import digest
from ..model import Call, Json, Message, Object
from ..rules.keys import DROP_EMPTY, FAIL_UNANSWERED, REPAIR_HISTORY
from ..rules.policy import Policy
from ..wire.jsontext import dumps, mapping

NO_RESULT, NO_NAME, ACKNOWLEDGEMENT = "No result.", "unknown_tool", "Noted."
STRAY_RESULT = "The result of an earlier tool call:"
_NOT_IN_A_NAME, _LONGEST_NAME = re.compile(r"[^\w-]", re.ASCII), 64
_STRICT_ID = re.compile("[A-Za-z0-9]{9}")  # Mistral takes no other, and every host takes these


@dataclass(eq=False)
class _Pair:
    """A call, with the positions of its message and of its result."""

    call: Call
    made_at: int
    answered_at: int | None = None


def _pairs_in(messages: Sequence[Message]) -> list[_Pair]:
    pairs: list[_Pair] = []
    waiting: list[_Pair] = []
    for at, message in enumerate(messages):
        if message.calls:
            made = [_Pair(call, at) for call in message.calls]
            pairs += made
            waiting += made
        elif message.role == "tool":
            # Ids can repeat, so a result answers the latest call that fits. Without ids, results come in order.
            fitting = [pair for pair in waiting if message.answers in ("", pair.call.id) or not pair.call.id]
            if answered := next((pair for pair in fitting if pair.made_at == fitting[-1].made_at), None):
                answered.answered_at = at
                waiting.remove(answered)
    return pairs


# ---- The calls and results that are there. This comes before a bridge, which could not translate them.


def with_valid_calls(dialect: Dialect, body: Object, policy: Policy) -> tuple[Object, list[str]]:
    """Gives each call a name, JSON arguments and an id, and puts its result after it. Notes any change."""
    parts = policy[REPAIR_HISTORY]
    if not (dialect.repairs_calls and any(parts.values())) or dialect.why_not_restorable(body, policy):
        return body, []
    items, messages = dialect.items(body) or [], dialect.read(body, policy)
    repaired = list(_Repair(dialect, items, messages, dumps(dialect.tools(body)), bool(parts.get("ids"))).items())
    return (body, []) if repaired == items else (body | {dialect.history_key: repaired}, ["repaired the tool history"])


class _Repair:
    def __init__(
        self, dialect: Dialect, items: list[Json], messages: list[Message], tools: str, needs_strict_ids: bool
    ) -> None:
        self._dialect, self._items, self._messages = dialect, items, messages
        self._tools, self._needs_strict_ids = tools, needs_strict_ids
        self._ids: set[str] = set()  # those that no further call may have
        self._pairs: dict[int, list[_Pair]] = {}
        for pair in _pairs_in(messages):
            self._pairs.setdefault(pair.made_at, []).append(pair)

    def items(self) -> Iterator[Json]:
        answered = {pair.answered_at for pairs in self._pairs.values() for pair in pairs}
        for at, message in enumerate(self._messages):
            own = self._items[message.start : message.end]
            if message.calls:
                yield from self._step(own, self._pairs[at])
            elif message.role != "tool" or not self._dialect.answers_a_call(own[0]):
                yield from own
            elif at not in answered:
                yield from _as_the_users_words(own[0].get("content", own[0].get("output")))

    def _step(self, items: list[Json], pairs: list[_Pair]) -> Iterator[Json]:
        if not self._needs_strict_ids:  # some providers repeat their ids from step to step, and rely on them
            self._ids.clear()
        calls = {pair: self._valid(pair) for pair in pairs}
        yield from self._dialect.with_calls(items, list(calls.values()))
        results = {pair.answered_at: call for pair, call in calls.items() if pair.answered_at is not None}
        for at, call in sorted(results.items()):
            yield self._dialect.as_result_of(call, self._items[self._messages[at].start])

    def _valid(self, pair: _Pair) -> Call:
        id = pair.call.id
        while not id or id in self._ids or (self._needs_strict_ids and not _STRICT_ID.fullmatch(id)):
            id = digest(id, str(pair.made_at), size=9)
        self._ids.add(id)
        name = pair.call.name
        if not name or f'"name":{dumps(name)}' not in self._tools:  # a host that takes a tool also takes its name
            name = _NOT_IN_A_NAME.sub("_", name.strip())[:_LONGEST_NAME] or NO_NAME
        return Call(id, name, _as_a_json_object(pair.call.arguments))


def _as_a_json_object(arguments: str) -> str:
    """The arguments themselves if they are one. Otherwise one that quotes them, so the model sees what went wrong."""
    try:
        if isinstance(json.loads(arguments), dict):
            return arguments
    except (ValueError, RecursionError):
        pass
    return dumps({"invalid_arguments": arguments} if arguments.strip() else {})


def _as_the_users_words(content: Json) -> list[Object]:
    """Makes a user's message of a result that answers no call. Both APIs spell such a message alike."""
    if isinstance(content, list) and content:
        return [{"role": "user", "content": STRAY_RESULT}, {"role": "user", "content": content}]
    return [{"role": "user", "content": f"{STRAY_RESULT}\n{content if isinstance(content, str) else dumps(content)}"}]


# ---- The messages that are missing or empty. This comes after a bridge, which may ask for it.


def with_whole_steps(
    dialect: Dialect, body: Object, messages: list[Message], policy: Policy
) -> tuple[Object, list[str]]:
    """Leaves out empty messages, and gives each call a result. Gives a note for each kind of change."""
    items, repairs_all = dialect.items(body) or [], any(policy[REPAIR_HISTORY].values())
    drops_empty, fails_unanswered = policy[DROP_EMPTY] or repairs_all, policy[FAIL_UNANSWERED] or repairs_all
    empty = {message.start for message in messages[:-1] if _is_empty(message, items)} if drops_empty else set()
    unanswered = _unanswered(messages) if fails_unanswered else {}
    notes = ["left out an empty assistant message"] * bool(empty)
    notes += ["marked a call without a result as failed"] * bool(unanswered)
    if notes:
        items = _completed(dialect, items, messages, empty, unanswered)
    needs_order = policy[REPAIR_HISTORY].get("order") and dialect.repairs_calls
    if needs_order and (ordered := _in_strict_order(dialect, items)) != items:
        items, notes = ordered, [*notes, "put a reply between a tool's result and the user"]
    return (body | {dialect.history_key: items} if notes else body), notes


def _completed(
    dialect: Dialect, items: list[Json], messages: list[Message], empty: set[int], unanswered: dict[int, list[Call]]
) -> list[Json]:
    items = list(items)
    for at, message in reversed(list(enumerate(messages))):  # from the end, so that positions hold
        if at in unanswered:
            items = dialect.with_failed_results(items, message, unanswered[at], NO_RESULT)
        elif message.role == "assistant" and message.start in empty:
            del items[message.start : message.end]
    return items


def _is_empty(message: Message, items: list[Json]) -> bool:
    if message.role != "assistant" or message.says_something:
        return False
    return not any(map(mapping(items[message.start]).get, ("refusal", "function_call", "audio")))


def _unanswered(messages: Sequence[Message]) -> dict[int, list[Call]]:
    """The calls with no result, by the position of the message after which their results belong."""
    found: dict[int, list[Call]] = {}
    if _are_answered_in_order(messages):
        return found
    for pair in _pairs_in(messages):
        if pair.answered_at is None:
            at = pair.made_at
            while at + 1 < len(messages) and messages[at + 1].role == "tool":
                at += 1
            found.setdefault(at, []).append(pair.call)
    return found


def _are_answered_in_order(messages: Sequence[Message]) -> bool:
    """Whether each call is answered in its turn, as is usual. That is far quicker to tell than which ones are not."""
    waiting: list[str] = []
    for message in messages:
        if message.role == "tool" and waiting and waiting[0] == message.answers:
            del waiting[0]
        elif waiting:
            return False
        elif message.calls:
            waiting = [call.id for call in message.calls]
    return not waiting


def _in_strict_order(dialect: Dialect, items: list[Json]) -> list[Json]:
    """Puts a short reply between a tool's result and a user's message, for a host that demands one."""
    ordered: list[Json] = []
    for item in items:
        if ordered and dialect.answers_a_call(ordered[-1]) and mapping(item).get("role") == "user":
            ordered.append({"role": "assistant", "content": ACKNOWLEDGEMENT})
        ordered.append(item)
    return ordered
