"""Rules, and the policy that they add up to."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Literal

from ..forms import tags as inline
from ..values import Json, Object

_MERGED = ("set", "set_if_thinking", "repair")  # mappings whose own keys are overridden one by one


@dataclass(frozen=True)
class Policy:
    """docs/rules.md explains each key."""

    field: str | None = None
    turns: Literal["all", "current", "tool_calls", "current_silent", "none"] = "all"
    on_miss: str | None = None
    set: Mapping[str, Json] = dataclasses.field(default_factory=dict)
    set_if_thinking: Mapping[str, Json] = dataclasses.field(default_factory=dict)
    strip: tuple[str, ...] = ()
    tags: inline.Pairs = ()
    repair: Mapping[str, bool] = dataclasses.field(default_factory=dict)
    budget: int | None = None
    summary_only: bool = False
    cumulative: bool = False
    signed_formats: tuple[str, ...] = ()
    unsigned_blocks: bool = False
    prefix_bound: bool = False
    thinking_off_on_miss: bool = False
    pair_ids: bool = False
    ask_encrypted: Literal["always", "unstored", "never"] = "unstored"
    bridge: bool = False
    thinking: Literal["manual", "adaptive", "either"] | None = None
    thinks_by_default: bool = False
    efforts: tuple[str, ...] = ("low", "medium", "high", "xhigh", "max")
    max_tokens: int = 32000
    origins: Mapping[str, str] = dataclasses.field(default_factory=dict)  # key -> the rule that set it

    @cached_property
    def pairs(self) -> inline.Pairs:
        return self.tags + inline.DEFAULT_PAIRS

    def rule_for(self, *keys: str) -> str:
        return next((self.origins[key] for key in keys if key in self.origins), "default")


@dataclass(frozen=True)
class Target:
    host: str
    port: int
    path: str
    model: str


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
            and _any_glob(self.paths, target.path)
        )

    def matches_host(self, host: str, port: int) -> bool:
        return _any_glob(self.hosts, *_host_names(host, port))


def _host_names(host: str, port: int) -> tuple[str, str]:
    host = host.rstrip(".")
    return host, f"{host}:{port}"


def _any_glob(globs: tuple[str, ...], *names: str) -> bool:
    return not globs or any(fnmatchcase(name.lower(), glob) for glob in globs for name in names)


@dataclass(frozen=True)
class ErrorPattern:
    """A provider's complaint that the relay can act on."""

    text: re.Pattern[str]
    means: Literal["missing", "refused", "bad_signature"]
    learn: Object


@dataclass(frozen=True)
class RuleFile:
    rules: tuple[Rule, ...] = ()
    errors: tuple[ErrorPattern, ...] = ()


class RuleBook:
    """The shipped rules, then whatever the relay has learned, then the user's."""

    def __init__(self, shipped: RuleFile, user: RuleFile) -> None:
        self.shipped, self.user = shipped, user
        self.errors = user.errors + shipped.errors
        self._plain_policy = lru_cache(256)(self._layer)
        self.names_host = lru_cache(1024)(self._names_host)

    def policy(self, target: Target, lesson: Object | None = None) -> Policy:
        return self._layer(target, lesson) if lesson else self._plain_policy(target)

    def _layer(self, target: Target, lesson: Object | None = None) -> Policy:
        own = [rule for rule in self.user.rules if rule.matches(target)]
        learned = dict(lesson or {})
        if "strip" in learned:  # it would undo a user's `field` from the side
            learned["strip"] = tuple(form for form in learned["strip"] if form != _add_up(own).field)
        return _add_up([*(r for r in self.shipped.rules if r.matches(target)), Rule("learned", learned), *own])

    def _names_host(self, host: str, port: int) -> bool:
        """Whether to decrypt. A glob such as `*:11434` names a port, not a host."""
        return any(
            _any_glob((glob,), *_host_names(host, port))
            for rule in self.shipped.rules + self.user.rules
            for glob in rule.hosts
            if not glob.startswith("*:")
        )

    def user_names_exactly(self, host: str, port: int) -> bool:
        """Whether a rule of the user's own spells this host out. Only its port may be a wildcard."""
        name, with_port = _host_names(host.lower(), port)
        spellings = {name, with_port, f"{name}:*"}
        return any(not spellings.isdisjoint(rule.hosts) for rule in self.user.rules)


def _add_up(rules: Iterable[Rule]) -> Policy:
    settings: Object = {}
    origins: dict[str, str] = {}
    for rule in rules:
        for key, value in rule.settings.items():
            settings[key] = settings.get(key, {}) | value if key in _MERGED else value
            origins[key] = rule.name
    return Policy(**settings, origins=origins)
