"""All rule keys, gathered from their owners, and where each has an effect."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from ..bridges import BRIDGE, BRIDGES
from ..dialects import DIALECTS, Dialect
from .keys import KEYS_FOR_ALL_DIALECTS, Key
from .policy import Rule, RuleBook


def all_keys() -> dict[str, Key[Any]]:
    owned = [key for dialect in DIALECTS.values() for key in dialect.keys]
    owned += [BRIDGE, *(key for bridge in BRIDGES.values() for key in bridge.keys)]
    return {key.name: key for key in (*KEYS_FOR_ALL_DIALECTS, *owned)}


def idle_keys(rule: Rule, book: RuleBook) -> Iterator[tuple[str, str]]:
    """The keys of a rule that nothing reads where it matches, each with the reason."""
    dialects = [dialect for dialect in DIALECTS.values() if can_match(rule.paths, dialect)]
    read, read_if_bridged = _keys_read_in(dialects)
    may_bridge = any(other.settings.get(BRIDGE.name) and _share_a_host(rule, other) for other in book.rules)
    endpoints = " or ".join(dialect.endpoint for dialect in dialects)
    for name in rule.settings:
        if name not in read | read_if_bridged:
            yield name, f"its `path` matches only {endpoints}"
        elif name not in read and not may_bridge:
            yield name, "it needs a bridge, and no rule turns one on for its hosts"


def _keys_read_in(dialects: list[Dialect]) -> tuple[set[str], set[str]]:
    """The keys that count for requests in these dialects: always, and only on a bridge."""
    bridges = [bridge for bridge in BRIDGES.values() if bridge.client_dialect in dialects]
    always = {key.name for dialect in dialects for key in (*KEYS_FOR_ALL_DIALECTS, *dialect.keys)}
    bridged = {key.name for bridge in bridges for key in (*bridge.keys, *bridge.provider_dialect.keys)}
    return always | ({BRIDGE.name} if bridges else set()), bridged


def can_match(globs: tuple[str, ...], dialect: Dialect) -> bool:
    """Whether a glob can match a path that ends in the dialect's endpoint. Only its literal end can rule that out."""
    for glob in globs:
        *wild, end = re.split(r"[*?\]]", glob.rstrip("/"))
        if end.endswith(dialect.endpoint) or (wild and dialect.endpoint.endswith(end)):
            return True
    return not globs


def _share_a_host(one: Rule, other: Rule) -> bool:
    pairs = [(a.partition(":")[0], b.partition(":")[0]) for a in one.hosts for b in other.hosts]
    return not pairs or any(fnmatchcase(a, b) or fnmatchcase(b, a) for a, b in pairs)
