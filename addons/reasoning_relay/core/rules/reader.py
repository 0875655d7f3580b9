"""Reads a rules file. It walks YAML's nodes, so that each complaint has a line and `no` or `4.10` stay text."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from .. import forms
from ..logtext import printable, suggestion
from ..units import parse_size
from ..values import Json, Object
from .policy import ErrorPattern, Policy, Rule, RuleFile

MAX_BYTES = 2**20
MAX_NODES = 100_000  # counted with aliases expanded
MAX_NESTING = 32
REPAIRS = ("call_index", "list_content", "think_tags", "opening_tag")
_MATCHED = ("host", "model", "path")


class RulesError(ValueError):
    """Reads `file:line: cause`."""


class _Invalid(Exception):
    def __init__(self, node: Node, cause: str) -> None:
        self.line, self.cause = node.start_mark.line + 1, cause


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
        top = _fields(root, ("rules", "errors"), "the file, which starts with `rules:`,")
        return RuleFile(
            tuple(_rule(node, Path(name).name) for node in _entries(top.get("rules"))),
            tuple(map(_error_pattern, _entries(top.get("errors")))),
        )
    except _Invalid as error:
        line, cause = error.line, error.cause
    except yaml.MarkedYAMLError as error:
        # An open quote or bracket shows only at the end of the file: point at where it began.
        unclosed = re.search("end of stream|stream end|expected ':'", str(error.problem))
        mark = (unclosed and error.context_mark) or error.problem_mark
        line, cause = mark.line + 1 if mark else 1, ", ".join(filter(None, (error.context, error.problem)))
        cause += "; put a glob that starts with * in quotes" if "alias" in cause else ""
        cause += "; indent with spaces, not tabs" if "'\\t'" in cause else ""
    except yaml.reader.ReaderError as error:
        line, cause = data[: error.position].count(b"\n") + 1, f"{error.reason}; save the file as UTF-8"
    except RecursionError:
        line, cause = 1, f"nested deeper than the limit of {MAX_NESTING}"
    except (ValueError, OverflowError):  # PyYAML's scanner, on an escape such as "\U99999999"
        line, cause = 1, "an escape in a quoted text names no character"
    cause += "; the file has no-break spaces, which YAML takes for letters" if "\xa0".encode() in data else ""
    raise RulesError(f"{name}:{line}: {printable(cause, 400)}")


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
                raise _Invalid(node, f"more than the limit of {MAX_NODES} values")
        if not children:
            return
        level, count = children, count + len(children)
    raise _Invalid(level[0], f"nested deeper than the limit of {MAX_NESTING}")


def _rule(node: Node, file: str) -> Rule:
    fields = _fields(node, ("name", "match", *_SETTINGS), "a rule")
    name = _text(fields.pop("name")) if "name" in fields else f"{file}:{node.start_mark.line + 1}"
    match = _fields(fields.pop("match"), _MATCHED, "`match`") if "match" in fields else {}
    globs = {key: tuple(_glob(key, entry) for entry in _some(value)) for key, value in match.items()}
    settings = _settings(fields)
    if settings.get("field") in settings.get("strip", ()):
        raise _Invalid(fields["strip"], f"`strip` removes {settings['field']}, which `field` asks for")
    return Rule(name, settings, globs.get("host", ()), globs.get("model", ()), globs.get("path", ()))


def _glob(key: str, node: Node) -> str:
    glob = _text(node).strip().lower()
    if not glob:
        raise _Invalid(node, f"`{key}` is empty")
    if key == "host" and "/" in glob:
        raise _Invalid(node, "`host` takes a name such as api.example.com, with no scheme or path")
    if "," in glob or (key != "model" and " " in glob):
        raise _Invalid(node, f"to give `{key}` several globs, write a list: [a, b]")
    if key == "path" and glob[0] not in "/*":
        raise _Invalid(node, "`path` is matched whole, so it starts with / or *")
    return glob


def _error_pattern(node: Node) -> ErrorPattern:
    fields = _fields(node, ("text", "means", "learn"), "an error pattern")
    for key in ("text", "means"):
        if key not in fields:
            raise _Invalid(node, f"an error pattern needs `{key}`")
    try:
        pattern = re.compile(_text(fields["text"]), re.IGNORECASE)
    except (re.error, OverflowError) as error:
        raise _Invalid(fields["text"], f"not a regular expression: {error}") from None
    learn = _settings(_fields(fields["learn"], _SETTINGS, "`learn`")) if "learn" in fields else {}
    return ErrorPattern(pattern, _one_of("missing", "refused", "bad_signature")(fields["means"]), learn)


def _settings(fields: dict[str, Node]) -> Object:
    """`null` takes a key back to its default."""
    for key, node in fields.items():
        if _is_null(node) and not node.value:
            raise _Invalid(node, f"`{key}` has no value; to go back to its default, write null")
    return {key: getattr(Policy(), key) if _is_null(node) else _SETTINGS[key](node) for key, node in fields.items()}


def _pairs(node: Node, what: str) -> Iterator[tuple[Node, Node]]:
    if not isinstance(node, MappingNode):
        raise _Invalid(node, f"{what} must be a mapping of `key: value`")
    seen = set()
    for key, value in node.value:
        if (name := _text(key).lower()) in seen:
            raise _Invalid(key, f"`{name}` is given twice")
        seen.add(name)
        yield key, value


def _fields(node: Node, known: Collection[str], what: str) -> dict[str, Node]:
    fields = {}
    for key, value in _pairs(node, what):
        if (name := key.value.lower()) not in known:
            hint = "indent it under `match`" if name in _MATCHED and "match" in known else suggestion(name, known)
            raise _Invalid(key, f"unknown key {key.value!r}; {hint}")
        fields[name] = value
    return fields


def _is_null(node: Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def _entries(node: Node | None) -> list[Node]:
    if node is None or _is_null(node):
        return []
    if not isinstance(node, SequenceNode):
        raise _Invalid(node, "expected a list, with `- ` before each entry")
    return list(node.value)


def _several(node: Node) -> list[Node]:
    return list(node.value) if isinstance(node, SequenceNode) else [node]


def _some(node: Node) -> list[Node]:
    if not _several(node):
        raise _Invalid(node, "an empty list matches nothing; leave the key out to match everything")
    return _several(node)


def _text(node: Node) -> str:
    if not isinstance(node, ScalarNode):
        raise _Invalid(node, "expected text; put it in quotes if it starts with [ or {")
    if not node.style and node.value.startswith(("“", "‘", "„")):
        raise _Invalid(node, "YAML knows only straight quotes")
    return str(node.value)


def _one_of(*choices: str) -> Callable[[Node], Json]:
    def read(node: Node) -> str:
        if (word := _text(node).strip().lower()) not in choices:
            raise _Invalid(node, f"unknown value {node.value!r}; {suggestion(word, choices)}")
        return word

    return read


def _list_of(read: Callable[[Node], Json]) -> Callable[[Node], Json]:
    return lambda node: tuple(map(read, _several(node)))


def _flag(node: Node) -> bool:
    return _one_of("true", "false", "yes", "no", "on", "off")(node) in ("true", "yes", "on")


def _size(node: Node) -> int:
    try:
        return parse_size(_text(node))
    except ValueError as error:
        raise _Invalid(node, str(error)) from None


def _count(node: Node) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", _text(node)):
        raise _Invalid(node, f"expected a whole number above 0, not {node.value!r}")
    return int(node.value)


_NOT_FILLERS = ("none", "true", "false", "yes", "no", "on", "off", "skip")


def _filler(node: Node) -> str:
    if isinstance(node, ScalarNode) and not node.style and node.value.lower() in _NOT_FILLERS:
        raise _Invalid(node, '`on_miss` takes the text to send, such as " ", or null for none')
    return _text(node)


def _tag_pairs(node: Node) -> tuple[tuple[str, ...], ...]:
    entries = _several(node)
    pairs = [node] if entries and isinstance(entries[0], ScalarNode) else entries
    for pair in pairs:
        if len(_several(pair)) != 2 or not all(map(_text, _several(pair))):
            raise _Invalid(pair, 'a tag pair is an opening and a closing tag, such as ["[THINK]", "[/THINK]"]')
    return tuple(tuple(map(_text, _several(pair))) for pair in pairs)


def _repairs(node: Node) -> dict[str, bool]:
    if isinstance(node, MappingNode):
        return {name: _flag(value) for name, value in _fields(node, REPAIRS, "`repair`").items()}
    return dict.fromkeys(_list_of(_one_of(*REPAIRS))(node), True)


def _request_fields(node: Node, prefix: str = "") -> Object:
    """Nested mappings become dotted paths, so that both spellings leave the client's own members alone."""
    fields: Object = {}
    for key, value in _pairs(node, "`set`"):
        path = prefix + key.value
        if not all(path.split(".")):
            raise _Invalid(key, f"{path!r} is not a path such as thinking.keep")
        if isinstance(value, MappingNode) and value.value:
            fields |= _request_fields(value, path + ".")
            continue
        try:
            constructed = yaml.constructor.SafeConstructor().construct_document(value)
            fields[path] = json.loads(json.dumps(constructed, allow_nan=False))
        except (TypeError, ValueError, LookupError, AttributeError):
            raise _Invalid(value, "this value has no JSON form; put it in quotes") from None
    return fields


_SETTINGS: dict[str, Callable[[Node], Json]] = {
    "field": _one_of(*forms.TEXT_FIELDS, forms.TAGS, forms.DETAILS, forms.CHUNKS, forms.SIGNATURES),
    "turns": _one_of("all", "current", "tool_calls", "current_silent", "none"),
    "on_miss": _filler,
    "set": _request_fields,
    "set_if_thinking": _request_fields,
    "strip": _list_of(_one_of(*forms.CHAT_FORMS)),
    "tags": _tag_pairs,
    "repair": _repairs,
    "budget": _size,
    "summary_only": _flag,
    "cumulative": _flag,
    "signed_formats": _list_of(_text),
    "unsigned_blocks": _flag,
    "prefix_bound": _flag,
    "thinking_off_on_miss": _flag,
    "pair_ids": _flag,
    "ask_encrypted": _one_of("always", "unstored", "never"),
    "bridge": _flag,
    "thinking": _one_of("manual", "adaptive", "either"),
    "thinks_by_default": _flag,
    "efforts": _list_of(_one_of(*Policy.efforts)),
    "max_tokens": _count,
}
