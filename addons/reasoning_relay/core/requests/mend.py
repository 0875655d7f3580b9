"""What the rules change in a request, other than its reasoning. Each change is written once, for every dialect."""

from collections.abc import Mapping, Sequence

from ..dialects import Dialect
from ..model import Call, Json, Message, Object, is_signed
from ..report import Verdict
from ..rules.policy import (
    DROP_EMPTY,
    EFFORTS,
    FAIL_UNANSWERED,
    LEAVE_OUT,
    LEVELS,
    SET,
    SET_IF_THINKING,
    THINKING_OFF,
    THINKING_OFF_IF_FORCED,
    THINKING_OFF_ON_MISS,
    TURNS,
    UNLESS_SENT,
    Policy,
)
from ..wire.jsontext import mapping, string, with_member

NO_RESULT = "No result."


OFF = LEVELS[0]
_LEVEL_PATHS = ("reasoning_effort", "reasoning.effort", "output_config.effort", "think")
_OFF_SWITCHES = {"thinking.type": "disabled", "enable_thinking": False, "reasoning.enabled": False, "think": False}


def with_settings_fitted(dialect: Dialect, body: Object, policy: Policy) -> tuple[Object, list[str]]:
    """The client's body, without what the model is known to refuse, and notes. It comes before bridging."""
    body, notes = with_effort_fitted(dialect, body, policy)
    if not (refused := [name for name, is_on in policy[LEAVE_OUT].items() if is_on and name in body]):
        return body, notes
    kept = {name: value for name, value in body.items() if name not in refused or name == dialect.history_key}
    return kept, [*notes, f"left out {', '.join(refused)}"]


def mend(dialect: Dialect, body: Object, messages: Sequence[Message], policy: Policy) -> tuple[Object, list[str]]:
    """The body, and a note for each kind of change. It comes before restoring, as signatures bind to the result."""
    items = dialect.items(body) or []
    empty = {message.start for message in messages[:-1] if _is_empty(message, items)} if policy[DROP_EMPTY] else set()
    unanswered = _unanswered(messages) if policy[FAIL_UNANSWERED] else {}
    notes = ["left out an empty assistant message"] * bool(empty)
    notes += ["marked a call without a result as failed"] * bool(unanswered)
    if notes:
        items = list(items)
        for at, message in reversed(list(enumerate(messages))):  # from the end, so that positions hold
            if at in unanswered:
                items = dialect.with_failed_results(items, message, unanswered[at], NO_RESULT)
            elif message.role == "assistant" and message.start in empty:
                del items[message.start : message.end]
        body = body | {dialect.history_key: items}
    if (off := without_thinking_if_forced(dialect, body, policy)) is not body:
        return off, [*notes, "thinking is off, as tool_choice forces a call"]
    return body, notes


def without_thinking_if_forced(dialect: Dialect, body: Object, policy: Policy) -> Object:
    is_forced = policy[THINKING_OFF_IF_FORCED] and dialect.forces_a_call(body)
    return off if is_forced and (off := _off(dialect, body, policy)) != body else body


def _is_empty(message: Message, items: list[Json]) -> bool:
    if message.role != "assistant" or message.says_something:
        return False
    return not any(map(mapping(items[message.start]).get, ("refusal", "function_call", "audio")))


def _unanswered(messages: Sequence[Message]) -> dict[int, list[Call]]:
    """The calls with no result, by the position of the message after which their results belong."""
    waiting: list[tuple[int, Call]] = []
    for at, message in enumerate(messages):
        waiting += [(at, call) for call in message.calls]
        if message.role == "tool" and waiting:
            # Ids can repeat, so a result answers the latest call that fits. Without ids, results come in order.
            fitting = [entry for entry in waiting if message.answers in ("", entry[1].id) or not entry[1].id]
            if fitting:
                waiting.remove(next(entry for entry in fitting if entry[0] == fitting[-1][0]))
    found: dict[int, list[Call]] = {}
    for at, call in waiting:
        while at + 1 < len(messages) and messages[at + 1].role == "tool":
            at += 1
        found.setdefault(at, []).append(call)
    return found


def without_thinking_if_lost(
    dialect: Dialect, body: Object, verdicts: Sequence[Verdict], policy: Policy
) -> tuple[Object, list[str]]:
    """After restoring. A host that thinks may demand reasoning which cannot be had, and no filler will do."""
    when = policy[THINKING_OFF_ON_MISS]
    if not when or not (when == "any" or dialect.needs_an_opening_thought(body)):
        return body, []
    turn = _running_turn(dialect.read(body, policy))
    if turn and not turn[0].thoughts:
        why = "the block that opened the turn is lost"
    elif turn and when == "unsigned" and not is_signed(turn[0].thoughts):
        why = "the thought that opened the turn has no signature"
    elif when == "any" and any(verdict.action in ("missed", "filled") for verdict in verdicts):
        why = "reasoning that the host demands is lost"
    else:
        return body, []
    if (off := _off(dialect, body, policy)) == body:
        return body, []
    items = list(dialect.items(body) or ())
    for message in reversed([message for message in turn if message.thoughts]):
        items[message.start : message.end] = dialect.write(items[message.start : message.end], message, {}, policy)
    return off | {dialect.history_key: items}, [f"thinking is off for this step, as {why}"]


def _running_turn(messages: Sequence[Message]) -> list[Message]:
    """Its assistant messages. Text beside tool results opens no turn."""
    turn: list[Message] = []
    for before, message in zip([None, *messages], messages, strict=False):
        if message.role == "user" and not (before and before.role == "tool"):
            turn = []
        elif message.role == "assistant":
            turn.append(message)
    return turn


def _off(dialect: Dialect, body: Object, policy: Policy) -> Object:
    switches = policy[THINKING_OFF] or dialect.thinking_off(body)
    for path, value in switches.items():
        body = with_member(body, path.split("."), value)
    return body


def with_rule_fields(body: Object, policy: Policy) -> Object:
    always, if_thinking = policy[SET], policy[SET_IF_THINKING]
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
        body = _with_default(body, path.split("."), value)
    return body


def _with_default(holder: Object, path: list[str], value: Json) -> Object:
    key, *rest = path
    is_set = holder.get(key) is not None
    if not rest:
        return holder if is_set else holder | {key: value}
    inner = holder[key] if is_set else {}
    if not isinstance(inner, dict) or (edited := _with_default(inner, rest, value)) is inner:
        return holder
    return holder | {key: edited}


def effort_in(body: Object) -> str:
    """Empty if the request names none."""
    if _off_switches_in(body):
        return OFF
    return next((level.lower() for path in _LEVEL_PATHS if (level := string(_at(body, path)))), "")


def nearest(asked: str, taken: Sequence[str]) -> str:
    """Off only if there is nothing else. Of two that are as near, the one towards `high`."""

    def distance(level: str) -> tuple[bool, int, int]:
        at = LEVELS.index(level)
        return level == OFF, abs(at - LEVELS.index(asked)), abs(at - LEVELS.index("high"))

    return asked if asked in taken else min(taken, key=distance)


def with_effort_fitted(dialect: Dialect, body: Object, policy: Policy) -> tuple[Object, list[str]]:
    """The body, and a note if it has changed. A level that the relay does not know stays, unless none is taken."""
    taken = policy[EFFORTS]
    if taken is None or not (asked := effort_in(body)) or asked in taken or (taken and asked not in LEVELS):
        return body, []
    level = nearest(asked, taken) if taken else None
    paths = [path for path in _LEVEL_PATHS if string(_at(body, path))]
    paths = paths or ["reasoning.effort" if isinstance(body.get("reasoning"), dict) else dialect.effort_path]
    for switch in _off_switches_in(body):
        body = with_member(body, ["thinking"] if switch == "thinking.type" else switch.split("."), None)
    for path in paths:
        body = with_member(body, path.split("."), level)
    if not level:
        return body, ["left out the effort, as this model takes none"]
    return body, [f"sent effort {level} for {asked}, the nearest that this model takes"]


def _off_switches_in(body: Object) -> list[str]:
    return [path for path, off in _OFF_SWITCHES.items() if _at(body, path) == off]


def _at(body: Object, path: str) -> Json:
    outer, _, inner = path.partition(".")
    return mapping(body.get(outer)).get(inner) if inner else body.get(outer)
