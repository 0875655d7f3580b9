"""Fits a request's thinking level, or its off switch, to those that the model takes."""

from collections.abc import Sequence

from ..dialects import Dialect
from ..model import Json, Object
from ..rules.keys import EFFORTS, LEVELS
from ..rules.policy import Policy
from ..wire.jsontext import mapping, string, with_member

OFF = LEVELS[0]
_LEVEL_PATHS = ("reasoning_effort", "reasoning.effort", "output_config.effort", "think")
_OFF_SWITCHES = {"thinking.type": "disabled", "enable_thinking": False, "reasoning.enabled": False, "think": False}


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
