"""Rules, and the policy that they add up to."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from ..model import Json, Object
from .families import family_of
from .keys import UNTOUCHED, Key

_THINKING_FIELD = re.compile(r"think|reasoning|enable_thinking")


@dataclass(frozen=True)
class Policy:
    """What the rules that match one request add up to. Read it by key, as in `policy[TURNS]`."""

    settings: Mapping[str, Json] = field(default_factory=dict)
    origins: Mapping[str, str] = field(default_factory=dict)  # a key's name -> the rule that set it
    users_keys: frozenset[str] = frozenset()  # the names of those that a rule of the user's own has set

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
    fingerprint: str = ""  # the `system_fingerprint` of the chat's earlier replies, if a rule names it

    @property
    def server(self) -> str:
        """The host and any port, as a rule or `check` takes them."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Rule:
    name: str
    settings: Object
    hosts: tuple[str, ...] = ()  # globs in lower case; empty matches everything
    models: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()
    families: tuple[str, ...] = ()

    def matches(self, target: Target) -> bool:
        return (
            self.matches_host(target.host, target.port)
            and _any_glob(self.models, target.model)
            and _any_glob(self.paths, target.path.rstrip("/"))
            and (not self.families or family_of(target.model) in self.families)
            and (not self.fingerprints or self.names_fingerprint(target.fingerprint))
        )

    def names_fingerprint(self, fingerprint: str) -> bool:
        return bool(fingerprint and self.fingerprints) and _any_glob(self.fingerprints, fingerprint)

    def matches_host(self, host: str, port: int) -> bool:
        return _any_glob(self.hosts, *_host_names(host, port))


def _host_names(host: str, port: int) -> tuple[str, str]:
    host = host.rstrip(".")
    return host, f"{host}:{port}"


def _any_glob(globs: tuple[str, ...], *names: str) -> bool:
    return not globs or any(fnmatchcase(name.lower(), glob) for glob in globs for name in names)


MEANINGS = (
    *("missing", "refused", "bad_signature", "level", "history", "too_long", "too_large", "no_endpoint", "invalid"),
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
    keys: Mapping[str, Key[Any]] = field(default_factory=dict)  # all that it could have used, by name
    template_flags: Mapping[str, Json] = field(default_factory=dict)  # request fields for `probe` to try


class RuleBook:
    """The shipped rules, then whatever the relay has learned, then the user's."""

    def __init__(self, shipped: RuleFile, user: RuleFile) -> None:
        self.shipped, self.user = shipped, user
        self.rules, self.errors = shipped.rules + user.rules, user.errors + shipped.errors
        self._plain_policy = lru_cache(256)(self._layer)
        self.names_host = lru_cache(1024)(self._names_host)
        self._by_fingerprint = [rule for rule in self.rules if rule.fingerprints]

    def policy(self, target: Target, lesson: Object | None = None) -> Policy:
        return self._layer(target, lesson) if lesson else self._plain_policy(target)

    def shipped_policy(self, target: Target) -> Policy:
        """What is known of the host and model, whatever the user's rules say."""
        return _add_up(rule for rule in self.shipped.rules if rule.matches(target))

    def names_fingerprint(self, fingerprint: str) -> bool:
        return any(rule.names_fingerprint(fingerprint) for rule in self._by_fingerprint)

    def about(self, *keys: Key[Any]) -> "RuleBook":
        """Only the rules that set one of these keys. They are few, and so quick to try on many models."""
        files = [
            replace(file, rules=tuple(rule for rule in file.rules if any(key.name in rule.settings for key in keys)))
            for file in (self.shipped, self.user)
        ]
        return RuleBook(*files)

    def _layer(self, target: Target, lesson: Object | None = None) -> Policy:
        own = [rule for rule in self.user.rules if rule.matches(target)]
        learned = _giving_way(dict(lesson), _add_up(own).settings) if lesson else {}
        shipped = [rule for rule in self.shipped.rules if rule.matches(target)]
        policy = _add_up([*shipped, Rule("learned", learned), *own])
        if policy[UNTOUCHED]:
            policy = _add_up(self._as_untouched(shipped, Rule("learned", learned), own))
        return replace(policy, users_keys=frozenset(name for rule in own for name in rule.settings))

    def _as_untouched(self, shipped: list[Rule], learned: Rule, own: list[Rule]) -> list[Rule]:
        """The rules, less what `untouched` cancels. A lesson comes before all of the user's rules, so those hold."""
        cancelled = max((at + 1 for at, rule in enumerate(own) if UNTOUCHED.name in rule.settings), default=0)
        return [
            *(self._with_keys_that(rule, "holds") for rule in shipped),
            self._with_keys_that(learned, "holds", "holds if learned"),
            *(self._with_keys_that(rule, "holds", "holds if the user's") for rule in own[:cancelled]),
            *own[cancelled:],
        ]

    def _with_keys_that(self, rule: Rule, *fates: str) -> Rule:
        keys = self.shipped.keys
        return replace(
            rule, settings={name: value for name, value in rule.settings.items() if keys[name].if_untouched in fates}
        )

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


def _giving_way(learned: Object, users: Mapping[str, Json]) -> Object:
    """A lesson's keys, less whatever would undo one of the user's own by way of another key."""
    if "strip" in learned:
        learned["strip"] = tuple(form for form in learned["strip"] if form != users.get("field"))
    if flags := learned.pop("set", None):
        flags = {path: value for path, value in flags.items() if path not in users.get("set_if_thinking", ())}
        learned |= {"set": flags} if flags else {}
    if any(_THINKING_FIELD.match(path) for key in ("set", "set_if_thinking") for path in users.get(key, ())):
        return {name: value for name, value in learned.items() if not name.startswith("thinking_off")}
    return learned


def _add_up(rules: Iterable[Rule]) -> Policy:
    """A later rule wins key by key. In a key that takes a mapping, it wins entry by entry."""
    settings: Object = {}
    origins: dict[str, str] = {}
    for rule in rules:
        for key, value in rule.settings.items():
            settings[key] = (settings.get(key) or {}) | value if value and isinstance(value, dict) else value
            origins[key] = rule.name
    return Policy(settings, origins)
