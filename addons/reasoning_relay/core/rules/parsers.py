"""Reads the values of a rules file. Working on YAML's nodes gives each complaint a line, and keeps `no` as text."""

import json
import re
from collections.abc import Callable, Collection, Iterator

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from ..model import Json, Object
from ..text import parse_size, suggestion

MATCHED = ("host", "model", "path", "fingerprint", "family")
FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")


class Invalid(Exception):
    def __init__(self, node: Node, cause: str) -> None:
        self.line, self.cause = node.start_mark.line + 1, cause


def pairs(node: Node, what: str) -> Iterator[tuple[Node, Node]]:
    if not isinstance(node, MappingNode):
        raise Invalid(node, f"{what} must be a mapping of `key: value`")
    seen = set()
    for key, value in node.value:
        if (name := text(key).lower()) in seen:
            raise Invalid(key, f"`{name}` is given twice")
        seen.add(name)
        yield key, value


def fields(node: Node, known: Collection[str], what: str) -> dict[str, Node]:
    found = {}
    for key, value in pairs(node, what):
        if (name := key.value.lower()) not in known:
            hint = "indent it under `match`" if name in MATCHED and "match" in known else suggestion(name, known)
            raise Invalid(key, f"unknown key {key.value!r}; {hint}")
        found[name] = value
    return found


def is_null(node: Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def entries(node: Node | None) -> list[Node]:
    if node is None or is_null(node):
        return []
    if not isinstance(node, SequenceNode):
        raise Invalid(node, "expected a list, with `- ` before each entry")
    return list(node.value)


def several(node: Node) -> list[Node]:
    return list(node.value) if isinstance(node, SequenceNode) else [node]


def some(node: Node) -> list[Node]:
    if not several(node):
        raise Invalid(node, "an empty list matches nothing; leave the key out to match everything")
    return several(node)


def text(node: Node) -> str:
    if not isinstance(node, ScalarNode):
        raise Invalid(node, "expected text; put it in quotes if it starts with [ or {")
    if not node.style and node.value.startswith(("“", "‘", "„")):
        raise Invalid(node, "YAML knows only straight quotes")
    return str(node.value)


def one_of(*choices: str) -> Callable[[Node], str]:
    def read(node: Node) -> str:
        if (word := text(node).strip().lower()) not in choices:
            raise Invalid(node, f"unknown value {node.value!r}; {suggestion(word, choices)}")
        return word

    return read


def list_of(read: Callable[[Node], Json]) -> Callable[[Node], Json]:
    return lambda node: tuple(map(read, several(node)))


def flag(node: Node) -> bool:
    return FLAGS[one_of(*FLAGS)(node)]


def flag_or(*words: str) -> Callable[[Node], bool | str]:
    return lambda node: FLAGS.get(word := one_of(*words, *FLAGS)(node), word)


def switches(read_name: Callable[[Node], str]) -> Callable[[Node], dict[str, bool]]:
    """Reads a set of switches. A list turns its names on. A mapping can turn them off as well."""

    def read(node: Node) -> dict[str, bool]:
        if isinstance(node, MappingNode):
            return {read_name(name): flag(value) for name, value in pairs(node, "it")}
        return dict.fromkeys(map(read_name, several(node)), True)

    return read


def member_of_an_item(node: Node) -> str:
    if not all(text(node).partition(".")):
        raise Invalid(
            node, f"expected a type or a role, a dot and a field, such as reasoning.status, not {node.value!r}"
        )
    return text(node)


def path(node: Node) -> str:
    if not re.fullmatch(r"(/[\w.~%:@+-]+)+", text(node), re.ASCII):
        raise Invalid(node, f"expected a path such as /openai/v1/responses, not {node.value!r}")
    return text(node)


def size(node: Node) -> int:
    try:
        return parse_size(text(node))
    except ValueError as error:
        raise Invalid(node, str(error)) from None


def count(node: Node) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text(node)):
        raise Invalid(node, f"expected a whole number above 0, not {node.value!r}")
    return int(node.value)


def filler(node: Node) -> str:
    if isinstance(node, ScalarNode) and not node.style and node.value.lower() in ("none", "skip", *FLAGS):
        raise Invalid(node, '`on_miss` takes the text to send, such as " ", or null for none')
    return text(node)


def tag_pairs(node: Node) -> tuple[tuple[str, str], ...]:
    listed = several(node)
    given = [node] if listed and isinstance(listed[0], ScalarNode) else listed
    for pair in given:
        if len(several(pair)) != 2 or not all(map(text, several(pair))):
            raise Invalid(pair, 'a tag pair is an opening and a closing tag, such as ["[THINK]", "[/THINK]"]')
    return tuple((text(pair.value[0]), text(pair.value[1])) for pair in given)


def request_fields(node: Node, prefix: str = "") -> Object:
    """Reads request fields.

    Nested mappings become dotted paths, so that both spellings leave the client's own members alone.
    """
    found: Object = {}
    for key, value in pairs(node, "`set`"):
        path = prefix + key.value
        if not all(path.split(".")):
            raise Invalid(key, f"{path!r} is not a path such as thinking.keep")
        if isinstance(value, MappingNode) and value.value:
            found |= request_fields(value, path + ".")
            continue
        found[path] = _json(value)
    return found


def _json(node: Node) -> Json:
    """A value as JSON would read it. What YAML alone reads as a flag, a number or a date could be meant either way."""
    if isinstance(node, MappingNode):
        return {key.value: _json(value) for key, value in pairs(node, "a value")}
    if isinstance(node, SequenceNode):
        return list(map(_json, node.value))
    word = text(node)
    if not node.tag.startswith("tag:yaml.org,2002:") or "/" in node.tag:
        raise Invalid(node, "this tag has no JSON form")
    if is_null(node):
        return None
    if isinstance(node, ScalarNode) and node.style:
        return word
    if word.lower() in ("true", "false") or _NUMBER.fullmatch(word):
        return json.loads(word.lower())
    if word.lower() in FLAGS:
        raise Invalid(
            node, f'`{word}` can mean two things; write {json.dumps(FLAGS[word.lower()])}, or "{word}" for the text'
        )
    if node.tag != "tag:yaml.org,2002:str":
        raise Invalid(node, f"`{word}` has no JSON form; write a number as JSON does, or put it in quotes")
    return word
