"""Rules, and the policy that they add up to."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from ..model import Json, Object
from .keys import CHANGES, EFFORTS, LEAVE_OUT, SET, SET_IF_THINKING, UNTOUCHED, Key

_THINKING_FIELD = re.compile(r"think|reasoning|enable_thinking")


@dataclass(frozen=True)
class Policy:
    """What the rules that match one request add up to. Read it by key, as in `policy[TURNS]`."""

    settings: Mapping[str, Json] = field(default_factory=dict)
    origins: Mapping[str, str] = field(default_factory=dict)  # a key's name -> the rule that set it

    def __getitem__[T](self, key: Key[T]) -> T:
        return self.settings.get(key.name, key.default)  # type: ignore[no-any-return]

    def with_value[T](self, key: Key[T], value: T) -> "Policy":
        return replace(self, settings={**self.settings, key.name: value})

    def rule_for(self, *names: str) -> str:
        return next((self.origins[name] for name in names if name in self.origins), "default")


@dataclass(frozen=True)
class Target:
    host: str
    port: int
    path: str
    model: str

    @property
    def server(self) -> str:
        """As a rule or `check` takes it."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Rule:
    name: str
    settings: Object
    hosts: tuple[str, ...] = ()  # globs in lower case; empty matches everything
    models: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()

    def matches(self, target: Target) -> bool:
        return (
            self.matches_host(target.host, target.port)
            and _any_glob(self.models, target.model)
            and _any_glob(self.paths, target.path.rstrip("/"))
        )

    def matches_host(self, host: str, port: int) -> bool:
        return _any_glob(self.hosts, *_host_names(host, port))


def _host_names(host: str, port: int) -> tuple[str, str]:
    host = host.rstrip(".")
    return host, f"{host}:{port}"


def _any_glob(globs: tuple[str, ...], *names: str) -> bool:
    return not globs or any(fnmatchcase(name.lower(), glob) for glob in globs for name in names)


MEANINGS = (
    *("missing", "refused", "bad_signature", "level", "too_long", "too_large", "no_endpoint", "invalid"),
    *("account", "unrelated"),  # no other request would pass either
)


@dataclass(frozen=True)
class ErrorPattern:
    """A provider's complaint that the relay can act on."""

    text: re.Pattern[str]
    means: str  # one of MEANINGS
    learn: Object


@dataclass(frozen=True)
class RuleFile:
    rules: tuple[Rule, ...] = ()
    errors: tuple[ErrorPattern, ...] = ()


class RuleBook:
    """The shipped rules, then whatever the relay has learned, then the user's."""

    def __init__(self, shipped: RuleFile, user: RuleFile) -> None:
        self.shipped, self.user = shipped, user
        self.rules, self.errors = shipped.rules + user.rules, user.errors + shipped.errors
        self._plain_policy = lru_cache(256)(self._layer)
        self.names_host = lru_cache(1024)(self._names_host)

    def policy(self, target: Target, lesson: Object | None = None) -> Policy:
        return self._layer(target, lesson) if lesson else self._plain_policy(target)

    def about(self, *keys: Key[Any]) -> "RuleBook":
        """Only the rules that set one of these keys. They are few, and so quick to try on many models."""
        files = [
            RuleFile(tuple(rule for rule in file.rules if any(key.name in rule.settings for key in keys)))
            for file in (self.shipped, self.user)
        ]
        return RuleBook(*files)

    def _layer(self, target: Target, lesson: Object | None = None) -> Policy:
        own = [rule for rule in self.user.rules if rule.matches(target)]
        learned = dict(lesson or {})
        theirs = _add_up(own).settings if learned else {}
        if "strip" in learned:  # it would undo a user's `field` from the side
            learned["strip"] = tuple(form for form in learned["strip"] if form != theirs.get("field"))
        if flags := learned.pop("set", None):  # and this their `set_if_thinking`
            flags = {path: value for path, value in flags.items() if path not in theirs.get("set_if_thinking", ())}
            learned |= {"set": flags} if flags else {}
        if any(_THINKING_FIELD.match(path) for key in ("set", "set_if_thinking") for path in theirs.get(key, ())):
            learned = {name: value for name, value in learned.items() if not name.startswith("thinking_off")}
        shipped = [rule for rule in self.shipped.rules if rule.matches(target)]
        policy = _add_up([*shipped, Rule("learned", learned), *own])
        return _add_up(_as_untouched(shipped, Rule("learned", learned), own)) if policy[UNTOUCHED] else policy

    def _names_host(self, host: str, port: int) -> bool:
        """Whether to decrypt. A glob such as `*:11434` names a port, not a host."""
        return any(
            _any_glob((glob,), *_host_names(host, port))
            for rule in self.rules
            for glob in rule.hosts
            if not glob.startswith("*:")
        )

    def user_names_exactly(self, host: str, port: int) -> bool:
        """Whether a rule of the user's own spells out this host and its port, or `*` for all ports."""
        name, with_port = _host_names(host.lower(), port)
        spellings = {with_port, f"{name}:*"}
        return any(not spellings.isdisjoint(rule.hosts) for rule in self.user.rules)


def _as_untouched(shipped: list[Rule], learned: Rule, own: list[Rule]) -> list[Rule]:
    """The rules, less the changes that `untouched` cancels. A lesson comes before all of the user's, so those hold."""
    cancelled = max((at + 1 for at, rule in enumerate(own) if UNTOUCHED.name in rule.settings), default=0)
    return [
        *map(_without_changes, shipped),
        _without_changes(learned, but=(EFFORTS, LEAVE_OUT)),  # the provider has refused the client's own values
        *(_without_changes(rule, but=(SET, SET_IF_THINKING)) for rule in own[:cancelled]),
        *own[cancelled:],
    ]


def _without_changes(rule: Rule, but: Iterable[Key[Any]] = ()) -> Rule:
    dropped = set(CHANGES) - {key.name for key in but}
    return replace(rule, settings={name: value for name, value in rule.settings.items() if name not in dropped})


def _add_up(rules: Iterable[Rule]) -> Policy:
    """A later rule wins key by key. In a key that takes a mapping, it wins entry by entry."""
    settings: Object = {}
    origins: dict[str, str] = {}
    for rule in rules:
        for key, value in rule.settings.items():
            settings[key] = (settings.get(key) or {}) | value if value and isinstance(value, dict) else value
            origins[key] = rule.name
    return Policy(settings, origins)
