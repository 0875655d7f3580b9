"""What a rule can apply to: the globs of its `match`, and which of its keys have an effect there."""

import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import IPv6Address
from typing import Any

from yaml import Node

from ..bridges import BRIDGE, BRIDGES
from ..dialects import DIALECTS, Dialect, api_for
from . import parsers
from .keys import KEYS_FOR_ALL_DIALECTS, RETIRED_KEYS, Key
from .parsers import Invalid
from .policy import Rule, RuleBook

_BRACKETED = re.compile(r"\[([0-9a-f.]*:[0-9a-f.]*:[0-9a-f:.]*)\](:.*)?")
_PORT = re.compile(r"[\d*?\[\]!-]+")


def read_globs(key: str, node: Node) -> tuple[str, ...]:
    read = {"host": _hosts, "model": _models, "path": _paths}[key]
    return tuple(glob for entry in parsers.some(node) for glob in read(_glob(key, entry), entry))


def _glob(key: str, node: Node) -> str:
    glob = parsers.text(node).strip().lower()
    if not glob or parsers.is_null(node):
        raise Invalid(node, f"`{key}` is empty; leave the key out to match everything")
    if "," in glob or "|" in glob or (key != "model" and " " in glob):
        raise Invalid(node, f"to give `{key}` several globs, write a list: [a, b]")
    if glob.startswith("^") or glob.endswith("$") or "\\" in glob:
        raise Invalid(node, f"`{key}` takes a glob such as *.example.com, not a regular expression")
    return glob


def _hosts(glob: str, node: Node) -> list[str]:
    if "/" in glob or "@" in glob:
        raise Invalid(
            node, "`host` takes a name such as api.example.com, with no scheme or path, and no user or network size"
        )
    if bracketed := _BRACKETED.fullmatch(glob):
        name, port = bracketed[1], bracketed[2] or ""
    elif glob.count(":") > 1:
        name, port = glob, ""
    else:
        name, colon, number = glob.partition(":")
        port = colon + number
    if port and not (_PORT.fullmatch(port[1:]) and (not port[1:].isdecimal() or 0 < int(port[1:][:6]) < 2**16)):
        raise Invalid(node, f"{port[1:]!r} is not a port")
    name = name.rstrip(".") or "*"
    with suppress(ValueError):
        return [f"{spelling}{port}" for spelling in dict.fromkeys((name, IPv6Address(name).compressed))]
    with suppress(UnicodeError):  # mitmproxy gives international names decoded
        name = name.encode().decode("idna") if "xn--" in name else name
    return [f"*{name}{port}", f"{name[1:]}{port}"] if name.startswith(".") else [name + port]  # as in NO_PROXY


def _models(glob: str, node: Node) -> list[str]:
    """Brackets may be a part of the name, as in `model[1m]`."""
    return [glob, glob.replace("[", "[[]")] if "[" in glob else [glob]


def _paths(glob: str, node: Node) -> list[str]:
    if glob[0] not in "/*":
        raise Invalid(node, "`path` is matched whole, so it starts with / or *")
    if "=" in glob:
        raise Invalid(node, "`path` is matched without its query")
    glob = glob.rstrip("/")
    if glob and any(can_match((glob,), dialect) for dialect in DIALECTS.values()):
        return [glob]
    if api_for(glob):
        endpoints = ", ".join(dialect.endpoint for dialect in DIALECTS.values())
        raise Invalid(node, f"no chat request has this `path`; theirs end in {endpoints}")
    return [f"{glob}/*"]  # the path of a base URL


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
        if name in RETIRED_KEYS:
            yield name, RETIRED_KEYS[name]
        elif name not in read | read_if_bridged:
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
