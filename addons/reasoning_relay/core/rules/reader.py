"""Reads rules files, and follows edits to them."""

import logging
import re
from pathlib import Path

import yaml
from yaml import MappingNode, Node, SequenceNode

from ...paths import SHIPPED_RULES
from ..model import Object
from ..text import printable
from . import parsers
from .keys import RETIRED_KEYS, Key
from .parsers import Invalid
from .policy import MEANINGS, ErrorPattern, Rule, RuleBook, RuleFile
from .reach import all_keys, read_globs

MAX_BYTES = 2**20
MAX_NODES = 100_000  # counted with aliases expanded
MAX_NESTING = 32

log = logging.getLogger(__name__)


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
        top = parsers.fields(root, ("rules", "errors"), "the file, which starts with `rules:`,")
        return RuleFile(
            tuple(_rule(node, Path(name).name) for node in parsers.entries(top.get("rules"))),
            tuple(map(_error_pattern, parsers.entries(top.get("errors")))),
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
    fields = parsers.fields(node, ("name", "match", *all_keys(), *RETIRED_KEYS), "a rule")
    name = parsers.text(fields.pop("name")) if "name" in fields else f"{file}:{node.start_mark.line + 1}"
    match = parsers.fields(fields.pop("match"), parsers.MATCHED, "`match`") if "match" in fields else {}
    globs = {key: read_globs(key, value) for key, value in match.items()}
    settings = _settings(fields)
    if settings.get("field") in settings.get("strip", ()):
        raise Invalid(fields["strip"], f"`strip` removes {settings['field']}, which `field` asks for")
    return Rule(name, settings, globs.get("host", ()), globs.get("model", ()), globs.get("path", ()))


def _error_pattern(node: Node) -> ErrorPattern:
    fields = parsers.fields(node, ("text", "means", "learn"), "an error pattern")
    for key in ("text", "means"):
        if key not in fields:
            raise Invalid(node, f"an error pattern needs `{key}`")
    try:
        pattern = re.compile(parsers.text(fields["text"]), re.IGNORECASE)
    except (re.error, OverflowError) as error:
        raise Invalid(fields["text"], f"not a regular expression: {error}") from None
    learn = (
        _settings(parsers.fields(fields["learn"], (*all_keys(), *RETIRED_KEYS), "`learn`")) if "learn" in fields else {}
    )
    return ErrorPattern(pattern, parsers.one_of(*MEANINGS)(fields["means"]), learn)


def _settings(fields: dict[str, Node]) -> Object:
    """`null` takes a key back to its default."""
    for key, node in fields.items():
        if parsers.is_null(node) and not node.value:
            raise Invalid(node, f"`{key}` has no value; to go back to its default, write null")
    keys = all_keys() | {name: Key(name, parsers.flag, False, why) for name, why in RETIRED_KEYS.items()}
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
