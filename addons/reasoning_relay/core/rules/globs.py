"""Reads a rule's `match`. A glob that could match nothing is taken as it was meant, or refused with the cause."""

import re
from contextlib import suppress
from ipaddress import IPv6Address

from yaml import Node

from ..dialects import DIALECTS, api_for
from . import parsers
from .catalogue import can_match
from .parsers import Invalid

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
