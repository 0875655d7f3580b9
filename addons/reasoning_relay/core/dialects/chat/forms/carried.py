"""Further members of a message, which a rule names. The value is `{"text": {...}, "signature": {...}}`."""

from collections.abc import Collection, Mapping, Sequence

from yaml import MappingNode, Node

from ....model import Json, Object, Thought
from ....rules import parsers
from ....rules.keys import Key
from ....rules.policy import Policy
from ....wire.jsontext import dumps, mapping, string
from .base import ChatForm, Draft
from .text import CUMULATIVE, TEXT_FIELDS, join

_KINDS = ("text", "signature")
_READ_ANYWAY = (
    "role",
    "content",
    "tool_calls",
    "reasoning_details",
    "thinking_blocks",
    "reasoning_items",
    *TEXT_FIELDS,
)


def _parse(node: Node) -> dict[str, str]:
    if isinstance(node, MappingNode):
        kinds = {parsers.text(name): parsers.one_of(*_KINDS)(kind) for name, kind in parsers.pairs(node, "`carry`")}
    else:
        kinds = dict.fromkeys(parsers.list_of(parsers.text)(node), "text")
    for name in kinds.keys() & _READ_ANYWAY:
        raise parsers.Invalid(node, f"`carry` is for further fields; `{name}` is read anyway")
    return kinds


CARRY = Key[Mapping[str, str]](
    "carry",
    _parse,
    {},
    "Further fields of a reply that go back on its message: a list, or a mapping such as `{my_text: text, my_seal: "
    "signature}`. A text's streamed pieces are joined. Of a signature the last counts, and no other model gets it.",
)


class Carried(ChatForm):
    name = "carried"
    can_be_the_field = False
    is_a_member = False
    keys = (CARRY,)

    def thought(self, original: Json) -> Thought:
        texts, signatures = (mapping(mapping(original).get(kind)).values() for kind in _KINDS)
        return Thought(self.name, original, "".join(map(string, texts)), tuple(map(dumps, signatures)))

    def members(self, policy: Policy) -> Collection[str]:
        return policy[CARRY]

    def read(self, message: Object, policy: Policy) -> Json:
        found: dict[str, Object] = {}
        for member, kind in policy[CARRY].items():
            if message.get(member):
                found.setdefault(kind, {})[member] = message[member]
        return found or None

    def write(self, message: Object, value: Json, policy: Policy) -> Object:
        return {name: inner for name, inner in message.items() if name not in policy[CARRY]} | _members(value)

    def join(self, first: Json, second: Json) -> Json:
        return second  # a signature belongs to one text

    def assemble(self, draft: Draft, policy: Policy) -> Json:
        members = {member: _whole(draft.pieces.get(member, []), kind, policy) for member, kind in policy[CARRY].items()}
        return self.read(members, policy)

    def names_in_errors(self, thought: Thought) -> Sequence[str]:
        return list(_members(thought.original))


def _members(value: Json) -> Object:
    return {name: inner for kind in _KINDS for name, inner in mapping(mapping(value).get(kind)).items()}


def _whole(pieces: list[Json], kind: str, policy: Policy) -> Json:
    if kind == "text" and all(isinstance(piece, str) for piece in pieces):
        return join(pieces, policy[CUMULATIVE])
    if all(isinstance(piece, list) for piece in pieces):
        return [entry for piece in pieces for entry in piece]
    return next(filter(None, reversed(pieces)), None)
