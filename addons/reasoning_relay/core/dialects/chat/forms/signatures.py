"""Thought signatures, which ride on a tool call or on the message itself.

The value lists `{"call": position or None, "id": ..., "fields": ...}`, where `fields` are the members that hold one.
"""

from collections.abc import Collection, Sequence

from ....model import Json, Message, Object, Thought
from ....rules.policy import Policy
from ....wire.jsontext import dumps, mapping, objects, string, strings
from .base import ChatForm, Draft

_MEMBERS = ("extra_content", "provider_specific_fields")


class Signatures(ChatForm):
    name = "extra_content"
    is_a_member = False

    def thought(self, original: Json) -> Thought:
        members = [mapping(value) for entry in objects(original) for value in mapping(entry.get("fields")).values()]
        vendors = [mapping(value) for member in members for value in member.values()]
        lists = [dumps(member["thought_signatures"]) for member in members if "thought_signatures" in member]
        return Thought(self.name, original, signatures=(*strings(members + vendors, "thought_signature"), *lists))

    def members(self, policy: Policy) -> Collection[str]:
        return _MEMBERS

    def read(self, message: Object, policy: Policy) -> Json:
        found: list[Object] = [{"call": None, "id": "", "fields": fields}] if (fields := _carried_by(message)) else []
        for position, call in enumerate(objects(message.get("tool_calls"))):
            if fields := _carried_by(call):
                found.append({"call": position, "id": string(call.get("id")), "fields": fields})
        return found or None

    def write(self, message: Object, value: Json, policy: Policy) -> Object:
        fields: dict[int | None, Object] = {entry["call"]: entry["fields"] for entry in value or ()}

        def sign(holder: Object, position: int | None) -> Object:
            old = _carried_by(holder)
            if not old and position not in fields:
                return holder
            return {key: inner for key, inner in holder.items() if key not in old} | fields.get(position, {})

        calls = [sign(call, position) for position, call in enumerate(objects(message.get("tool_calls")))]
        return {**sign(message, None), **({"tool_calls": calls} if calls else {})}

    def join(self, first: Json, second: Json) -> Json:
        return second  # the message has only its calls

    def assemble(self, draft: Draft, policy: Policy) -> Json:
        calls = [{"id": call["id"], **_last_signed(call)} for call in draft.calls]
        return self.read({**_last_signed(draft.pieces), "tool_calls": calls}, policy)

    def fit(self, stored: Thought, message: Message) -> Thought | None:
        """The signatures whose calls the client still has: found by id, or by position where ids were replaced."""
        ids = [call.id for call in message.calls]
        trust_ids = len(set(ids)) == len(ids) and any(entry["id"] and entry["id"] in ids for entry in stored.original)
        found = []
        for entry in stored.original:
            if entry["call"] is None or (not trust_ids and entry["call"] < len(ids)):
                found.append(entry)
            elif trust_ids and entry["id"] in ids:
                found.append({**entry, "call": ids.index(entry["id"])})
        return self.thought(found) if found else None

    def names_in_errors(self, thought: Thought) -> Sequence[str]:
        return _MEMBERS

    def with_stand_in(self, signed: Thought | None, stand_in: str) -> Thought | None:
        """The signatures, with a stand-in for the first call. None if that has its own, as only that one is checked."""
        entries = signed.original if signed else []
        if any(entry["call"] == 0 for entry in entries):
            return None
        fields = {"extra_content": {"google": {"thought_signature": stand_in}}}
        return self.thought([*entries, {"call": 0, "id": "", "fields": fields}])


def _carried_by(holder: Object) -> Object:
    fields: Object = {}
    if "extra_content" in holder:
        for vendor, extra in mapping(holder["extra_content"]).items():
            if signature := string(mapping(extra).get("thought_signature")):
                fields["extra_content"] = {vendor: {"thought_signature": signature}}
    if "provider_specific_fields" in holder:
        nested = mapping(holder["provider_specific_fields"])
        if signed := {name: nested[name] for name in ("thought_signature", "thought_signatures") if nested.get(name)}:
            fields["provider_specific_fields"] = signed
    return fields


def _last_signed(pieces: dict[str, list[Json]]) -> Object:
    signed = [_carried_by({member: value}) for member in _MEMBERS for value in pieces.get(member, ())]
    return {member: value for fields in signed for member, value in fields.items()}
