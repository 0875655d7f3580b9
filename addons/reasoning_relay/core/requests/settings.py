"""What the rules change in a request's settings, such as its thinking level. It serves every dialect."""

from collections.abc import Mapping, Sequence

from ..dialects import Dialect
from ..model import Json, Message, Object, is_signed
from ..report import Verdict
from ..rules.keys import (
    EFFORTS,
    LEAVE_OUT,
    LEAVE_OUT_OF_ITEMS,
    LEVELS,
    SET,
    SET_IF_THINKING,
    THINKING_OFF,
    THINKING_OFF_IF_CONTINUED,
    THINKING_OFF_IF_FORCED,
    THINKING_OFF_ON_MISS,
    TURNS,
    UNLESS_SENT,
)
from ..rules.policy import Policy
from ..wire.jsontext import mapping, string, with_member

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


def without_thinking_if_it_clashes(dialect: Dialect, body: Object, policy: Policy) -> tuple[Object, list[str]]:
    """Switches thinking off if the request has something that the model takes only without it."""
    if policy[THINKING_OFF_IF_FORCED] and dialect.forces_a_call(body):
        why = "tool_choice forces a call"
    elif policy[THINKING_OFF_IF_CONTINUED] and _ends_with_a_reply(dialect.items(body) or []):
        why = "the request continues an answer"
    else:
        return body, []
    off = _off(dialect, body, policy)
    return (body, []) if off == body else (off, [f"thinking is off, as {why}"])


def _ends_with_a_reply(items: list[Json]) -> bool:
    return bool(items) and mapping(items[-1]).get("role") == "assistant"


def kind_of(item: Object) -> str:
    """What `leave_out_of_items` calls an entry of the history."""
    return string(item.get("role")) or string(item.get("type"))


def without_members_of_items(dialect: Dialect, body: Object, policy: Policy) -> tuple[Object, list[str]]:
    """Applies `leave_out_of_items`, also to the items that the relay has put in."""
    names = [name for name, is_on in policy[LEAVE_OUT_OF_ITEMS].items() if is_on]
    items = kept = dialect.items(body) or []
    for kind, _, member in (name.partition(".") for name in names):
        kept = [with_member(item, [member], None) if kind_of(mapping(item)) == kind else item for item in kept]
    return (body, []) if kept == items else (body | {dialect.history_key: kept}, [f"left out {', '.join(names)}"])


def without_thinking_if_lost(
    dialect: Dialect, body: Object, verdicts: Sequence[Verdict], policy: Policy
) -> tuple[Object, list[str]]:
    """Switches thinking off if the host demands reasoning that is lost, and no filler will do.

    It comes after restoring.
    """
    when = policy[THINKING_OFF_ON_MISS]
    if not when or not (when == "any" or dialect.needs_an_opening_thought(body)):
        return body, []
    turn = _running_turn(dialect.read(body, policy))
    if not (why := _what_is_lost(turn, verdicts, when)) or (off := _off(dialect, body, policy)) == body:
        return body, []
    items = list(dialect.items(body) or ())
    for message in reversed([message for message in turn if message.thoughts]):
        items[message.start : message.end] = dialect.write(items[message.start : message.end], message, {}, policy)
    return off | {dialect.history_key: items}, [f"thinking is off for this step, as {why}"]


def _what_is_lost(turn: list[Message], verdicts: Sequence[Verdict], when: bool | str) -> str:
    """`when` is the value of `thinking_off_on_miss`."""
    if turn and not turn[0].thoughts:
        return "the block that opened the turn is lost"
    if turn and when == "unsigned" and not is_signed(turn[0].thoughts):
        return "the thought that opened the turn has no signature"
    if when == "any" and any(verdict.action in ("missed", "filled") for verdict in verdicts):
        return "reasoning that the host demands is lost"
    return ""


def _running_turn(messages: Sequence[Message]) -> list[Message]:
    """The assistant messages of the running turn. Text beside tool results opens no turn."""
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
    """Adds the fields that the body lacks. A null cancels the paths below it that come before it."""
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


def thinking_settings_in(body: Object) -> list[Json]:
    """All that the request says about thinking, as it spells that."""
    return [_at(body, path) for path in (*_LEVEL_PATHS, *_OFF_SWITCHES, "thinking.budget_tokens")]


def effort_in(body: Object) -> str:
    """The thinking level, as the request spells it. Empty if it names none."""
    if _off_switches_in(body):
        return OFF
    return next((level for path in _LEVEL_PATHS if (level := string(_at(body, path)))), "")


def nearest(asked: str, taken: Sequence[str]) -> str:
    """The level nearest to the one asked for.

    It is off only if there is nothing else, and of two that are as near it is the one towards `high`.
    """

    def distance(level: str) -> tuple[bool, int, int]:
        at = LEVELS.index(level)
        return level == OFF, abs(at - LEVELS.index(asked)), abs(at - LEVELS.index("high"))

    return asked if asked in taken else min(taken, key=distance)


def with_effort_fitted(dialect: Dialect, body: Object, policy: Policy) -> tuple[Object, list[str]]:
    """The body, and a note if it has changed. A level that the relay does not know stays, unless none is taken."""
    taken = policy[EFFORTS]
    if taken == () and body.get("think") is True:  # Ollama's switch is its level too
        return with_member(body, ["think"], None), ["left out think, as this model does not think"]
    if taken is None or not (asked := effort_in(body)) or asked in taken or (taken and asked.lower() not in LEVELS):
        return body, []
    if not taken:
        return _with_effort(dialect, body, None), ["left out the effort, as this model takes none"]
    level = nearest(asked.lower(), taken)
    return _with_effort(dialect, body, level), [f"sent effort {level} for {asked}, the nearest that this model takes"]


def _with_effort(dialect: Dialect, body: Object, level: str | None) -> Object:
    """The body with this level wherever it has named one, and with no switch that turns thinking off."""
    paths = [path for path in _LEVEL_PATHS if string(_at(body, path))]
    paths = paths or ["reasoning.effort" if isinstance(body.get("reasoning"), dict) else dialect.effort_path]
    for switch in _off_switches_in(body):
        body = with_member(body, ["thinking"] if switch == "thinking.type" else switch.split("."), None)
    for path in paths:
        body = with_member(body, path.split("."), level)
    return body


def _off_switches_in(body: Object) -> list[str]:
    return [path for path, off in _OFF_SWITCHES.items() if _at(body, path) == off]


def _at(body: Object, path: str) -> Json:
    outer, _, inner = path.partition(".")
    return mapping(body.get(outer)).get(inner) if inner else body.get(outer)
