"""Reads rules files, follows edits to them, and finds the keys that can have no effect where they stand."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import IPv6Address
from pathlib import Path
from typing import Any

import yaml
from yaml import MappingNode, Node, SequenceNode

from ...paths import SHIPPED_RULES
from ..bridges import BRIDGE, BRIDGES
from ..dialects import DIALECTS, Dialect, api_for
from ..model import Object
from ..text import printable
from . import parsers
from .families import FAMILIES
from .keys import KEYS_FOR_ALL_DIALECTS, Key
from .parsers import Invalid
from .policy import MEANINGS, ErrorPattern, Rule, RuleBook, RuleFile

MAX_BYTES = 2**20
MAX_NODES = 100_000  # counted with aliases expanded
MAX_NESTING = 32

log = logging.getLogger(__name__)


_BRACKETED = re.compile(r"\[([0-9a-f.]*:[0-9a-f.]*:[0-9a-f:.]*)\](:.*)?")
_PORT = re.compile(r"[\d*?\[\]!-]+")


class RulesError(ValueError):
    """Reads `file:line: cause`."""


def read_rules(path: Path) -> RuleFile:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise RulesError(f"{path}:1: cannot read the rules file: {error.strerror}") from None
    return parse_rules(data, str(path))


def parse_rules(data: bytes, name: str) -> RuleFile:
    if len(data) > MAX_BYTES:
        raise RulesError(f"{name}:1: the file is over the limit of {MAX_BYTES // 2**20} MiB")
    try:
        root = yaml.compose(data, yaml.SafeLoader)
        if root is None:
            return RuleFile()
        _check_extent(root)
        top = parsers.fields(root, ("rules", "errors", "template_flags"), "the file, which starts with `rules:`,")
        return RuleFile(
            tuple(_rule(node, Path(name).name) for node in parsers.entries(top.get("rules"))),
            tuple(map(_error_pattern, parsers.entries(top.get("errors")))),
            all_keys(),
            parsers.request_fields(top["template_flags"]) if "template_flags" in top else {},
        )
    except (Invalid, yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        line, cause = _explain(error, data)
    cause = printable(cause, 400)
    cause += "; the file has no-break spaces, which YAML takes for letters" if "\xa0".encode() in data else ""
    raise RulesError(f"{name}:{line}: {cause}")


def _explain(error: Exception, data: bytes) -> tuple[int, str]:
    """The line and the cause."""
    if isinstance(error, Invalid):
        return error.line, error.cause
    if isinstance(error, yaml.reader.ReaderError):
        return data[: error.position].count(b"\n") + 1, f"{error.reason}; save the file as UTF-8"
    if isinstance(error, RecursionError):
        return 1, f"nested deeper than the limit of {MAX_NESTING}"
    if not isinstance(error, yaml.MarkedYAMLError):  # PyYAML's scanner, on an escape such as "\U99999999"
        return 1, "an escape in a quoted text names no character"
    # An open quote or bracket shows only at the end of the file: point at where it began.
    unclosed = re.search("end of stream|stream end|expected ':'", str(error.problem))
    mark = (unclosed and error.context_mark) or error.problem_mark
    cause = ", ".join(filter(None, (error.context, error.problem)))
    cause += "; put a glob that starts with * in quotes" if "alias" in cause else ""
    cause += "; indent with spaces, not tabs" if "'\\t'" in cause else ""
    return mark.line + 1 if mark else 1, cause


def _check_extent(root: Node) -> None:
    level, count = [root], 0
    for _ in range(MAX_NESTING):
        children: list[Node] = []
        for node in level:
            if isinstance(node, MappingNode):
                children += [part for pair in node.value for part in pair]
            elif isinstance(node, SequenceNode):
                children += node.value
            if count + len(children) > MAX_NODES:
                raise Invalid(node, f"more than the limit of {MAX_NODES} values")
        if not children:
            return
        level, count = children, count + len(children)
    raise Invalid(level[0], f"nested deeper than the limit of {MAX_NESTING}")


def _rule(node: Node, file: str) -> Rule:
    fields = parsers.fields(node, ("name", "match", *all_keys()), "a rule")
    name = parsers.text(fields.pop("name")) if "name" in fields else f"{file}:{node.start_mark.line + 1}"
    match = parsers.fields(fields.pop("match"), parsers.MATCHED, "`match`") if "match" in fields else {}
    globs = {key: read_globs(key, value) for key, value in match.items()}
    settings = _settings(fields)
    if settings.get("field") in settings.get("strip", ()):
        raise Invalid(fields["strip"], f"`strip` removes {settings['field']}, which `field` asks for")
    return Rule(name, settings, *(globs.get(key, ()) for key in parsers.MATCHED))


def _error_pattern(node: Node) -> ErrorPattern:
    fields = parsers.fields(node, ("text", "means", "learn"), "an error pattern")
    for key in ("text", "means"):
        if key not in fields:
            raise Invalid(node, f"an error pattern needs `{key}`")
    try:
        pattern = re.compile(parsers.text(fields["text"]), re.IGNORECASE)
    except (re.error, OverflowError) as error:
        raise Invalid(fields["text"], f"not a regular expression: {error}") from None
    learn = _settings(parsers.fields(fields["learn"], all_keys(), "`learn`")) if "learn" in fields else {}
    return ErrorPattern(pattern, parsers.one_of(*MEANINGS)(fields["means"]), learn)


def _settings(fields: dict[str, Node]) -> Object:
    """Reads a rule's keys. `null` takes a key back to its default."""
    for key, node in fields.items():
        if parsers.is_null(node) and not node.value:
            raise Invalid(node, f"`{key}` has no value; to go back to its default, write null")
    keys = all_keys()
    return {
        name: keys[name].default if parsers.is_null(node) else keys[name].parse(node) for name, node in fields.items()
    }


def load_rules(user: Path | None = None) -> RuleBook:
    return RuleBook(read_rules(SHIPPED_RULES), read_rules(user) if user else RuleFile())


class LiveRules:
    """Follows edits, and keeps the last good rules through a bad one."""

    def __init__(self, user: Path | None) -> None:
        self._user = user
        self._seen = self._stamps()
        self._book = load_rules(user)
        self.fault = ""  # what is wrong with the files as they now stand

    def current(self) -> RuleBook:
        if (stamps := self._stamps()) != self._seen:
            self._seen = stamps
            try:
                self._book, self.fault = load_rules(self._user), ""
                log.info("rules reloaded")
            except RulesError as error:
                self.fault = str(error)
                log.warning("%s; keeping the last good rules", error)
        return self._book

    def _stamps(self) -> list[tuple[int, ...] | None]:
        return [_stamp(path) for path in (SHIPPED_RULES, self._user) if path]


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    # On Windows the first is when the file was made. Elsewhere it also shows a copy that keeps the old time.
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def read_globs(key: str, node: Node) -> tuple[str, ...]:
    read = {"host": _hosts, "model": _models, "path": _paths, "fingerprint": _models, "family": _families}[key]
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
    """The globs for a model. Brackets may be a part of the name, as in `model[1m]`."""
    return [glob, glob.replace("[", "[[]")] if "[" in glob else [glob]


def _families(glob: str, node: Node) -> list[str]:
    return [parsers.one_of(*FAMILIES)(node)]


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
