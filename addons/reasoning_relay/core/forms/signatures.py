"""Thought signatures, which ride on a tool call or on the message itself.

The value lists `{"call": position or None, "id": ..., "fields": ...}`, where `fields` are the members that hold one.
"""

from ..jsontext import mapping, objects, string
from ..values import Object


def carried_by(holder: Object) -> Object:
    fields: Object = {}
    if "extra_content" in holder:
        for vendor, extra in mapping(holder["extra_content"]).items():
            if signature := string(mapping(extra).get("thought_signature")):
                fields["extra_content"] = {vendor: {"thought_signature": signature}}
    if "provider_specific_fields" in holder and (
        signature := string(mapping(holder["provider_specific_fields"]).get("thought_signature"))
    ):
        fields["provider_specific_fields"] = {"thought_signature": signature}
    return fields


def read(message: Object, calls: list[Object]) -> list[Object]:
    found: list[Object] = [{"call": None, "id": "", "fields": fields}] if (fields := carried_by(message)) else []
    for position, call in enumerate(calls):
        if fields := carried_by(call):
            found.append({"call": position, "id": string(call.get("id")), "fields": fields})
    return found


def dummy(signature: str) -> list[Object]:
    return [{"call": 0, "id": "", "fields": {"extra_content": {"google": {"thought_signature": signature}}}}]


def placed(value: list[Object], ids: list[str]) -> list[Object]:
    """The signatures whose calls the client still has: found by id, or by position where ids were replaced."""
    trust_ids = len(set(ids)) == len(ids) and any(entry["id"] and entry["id"] in ids for entry in value)
    found = []
    for entry in value:
        if entry["call"] is None:
            found.append(entry)
        elif trust_ids:
            found += [{**entry, "call": ids.index(entry["id"])}] if entry["id"] in ids else []
        elif entry["call"] < len(ids):
            found.append(entry)
    return found


def write(message: Object, value: list[Object]) -> Object:
    """A copy of the message with these signatures and no others."""
    fields: dict[int | None, Object] = {entry["call"]: entry["fields"] for entry in value}

    def sign(holder: Object, position: int | None) -> Object:
        old = carried_by(holder)
        if not old and position not in fields:
            return holder
        return {key: inner for key, inner in holder.items() if key not in old} | fields.get(position, {})

    calls = [sign(call, position) for position, call in enumerate(objects(message.get("tool_calls")))]
    return {**sign(message, None), **({"tool_calls": calls} if calls else {})}
