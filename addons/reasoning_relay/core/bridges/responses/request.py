"""Translates the request. A field that it leaves out is named in the report."""

from collections.abc import Iterator

from ...dialects.chat.assembler import read_call
from ...model import Json, Object
from ...rules import parsers
from ...rules.keys import Key
from ...rules.policy import Policy
from ...wire.jsontext import mapping, objects, string
from ..base import Untranslatable
from ..chat import Notes, Part, messages_of, read_fields, token_limit, tools_of

SUMMARY = Key(
    "summary",
    parsers.one_of("auto", "concise", "detailed", "none"),
    "auto",
    "The Responses bridge: the summary of the reasoning to ask for: `auto`, `concise`, `detailed` or `none`.",
)

_THE_SAME = ["stream", "store", "temperature", "top_p", "parallel_tool_calls", "user", "safety_identifier", "metadata"]
_THE_SAME += ["service_tier", "moderation", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"]
_ESSENTIAL = ("audio", "modalities", "logprobs", "web_search_options", "data_sources")
_FEWEST_TOKENS = 16


def translate_request(body: Object, policy: Policy) -> tuple[Object, list[str]]:
    notes = Notes(["bridged to Responses"])
    chat = read_fields(body, (*_THE_SAME, "verbosity", "reasoning"), _ESSENTIAL, notes)
    # Chat Completions stores nothing unless it is asked to. Responses would.
    body = {"model": chat.get("model"), "input": list(_items(chat, notes)), "store": False}
    body |= {name: chat[name] for name in _THE_SAME if name in chat}
    limit = token_limit(chat)
    if limit and limit < _FEWEST_TOKENS:
        notes.add(f"raised the limit to {_FEWEST_TOKENS} tokens, the lowest there")
    optional = {
        "tools": [_tool(kind, definition) for kind, definition, _ in tools_of(chat, ("function", "custom"))],
        "tool_choice": _tool_choice(chat.get("tool_choice")),
        "max_output_tokens": limit and max(limit, _FEWEST_TOKENS),
        "reasoning": _reasoning(chat, policy),
        "text": _text_options(chat),
    }
    return body | {name: value for name, value in optional.items() if value}, notes


def _items(chat: Object, notes: Notes) -> Iterator[Object]:
    kinds: dict[str, str] = {}  # of the calls, by id
    for said in messages_of(chat, notes):
        if said.role == "tool":
            id = string(said.as_sent.get("tool_call_id"))
            yield {"type": f"{kinds.get(id, 'function_call')}_output", "call_id": id, "output": _content(said.parts)}
        elif said.role != "assistant":
            yield {"role": said.role, "content": _content(said.parts)}
        elif (text := "".join(part.text for part in said.parts)).strip():
            yield {"role": "assistant", "content": text}
        for given in objects(said.as_sent.get("tool_calls")):
            call, is_custom = read_call(given), "custom" in given
            kinds[call.id] = "custom_tool_call" if is_custom else "function_call"
            arguments = {"input" if is_custom else "arguments": call.arguments}
            yield {"type": kinds[call.id], "call_id": call.id, "name": call.name, **arguments}


def _content(parts: list[Part]) -> Json:
    blocks = list(map(_part, parts))
    is_one_text = len(blocks) == 1 and blocks[0].keys() == {"type", "text"}
    return parts[0].text if is_one_text else blocks or ""


def _part(part: Part) -> Object:
    inner = mapping(part.as_sent.get(part.kind))
    if part.kind == "text":
        block = {"type": "input_text", "text": part.text}
    elif part.kind == "image_url":
        block = {"type": "input_image", "image_url": part.text, "detail": inner.get("detail") or "auto"}
    else:
        block = {"type": "input_file"} | _members(inner, "file_data", "file_id", "filename")
    return block | _members(part.as_sent, "prompt_cache_breakpoint")


def _members(holder: Object, *names: str) -> Object:
    return {name: holder[name] for name in names if holder.get(name) is not None}


def _tool(kind: str, definition: Object) -> Object:
    tool = {"type": kind} | _members(definition, "name", "description")
    if kind == "function":  # there a function is strict unless it says otherwise
        parameters = definition.get("parameters") or {"type": "object", "properties": {}}
        return tool | {"parameters": parameters, "strict": bool(definition.get("strict"))}
    return tool | ({"format": _flat(definition["format"])} if definition.get("format") else {})


def _flat(wrapped: Json) -> Object:
    """`{"type": "a", "a": {...}}` there has the inner members beside its type."""
    kind = string(mapping(wrapped).get("type"))
    return {"type": kind, **mapping(mapping(wrapped).get(kind))}


def _tool_choice(wish: Json) -> Json:
    if not isinstance(wish, dict):
        return wish
    choice = _flat({"type": "function"} | wish)
    return choice | ({"tools": list(map(_flat, objects(choice["tools"])))} if "tools" in choice else {})


def _reasoning(chat: Object, policy: Policy) -> Object:
    effort = {"effort": string(chat["reasoning_effort"]).lower()} if "reasoning_effort" in chat else {}
    reasoning = effort | _members(mapping(chat.get("reasoning")), "effort", "summary", "context", "mode")
    if policy[SUMMARY] == "none" or reasoning.get("effort") == "none":
        return {name: value for name, value in reasoning.items() if name != "summary"}
    return {"summary": policy[SUMMARY]} | reasoning


def _text_options(chat: Object) -> Object:
    if "response_format" not in chat:
        return _members(chat, "verbosity")
    shape = _flat(chat["response_format"])
    if shape["type"] not in ("text", "json_object") and not isinstance(shape.get("schema"), dict):
        raise Untranslatable("response_format", "must have a schema")
    defaults = {"name": "response", "strict": False} if shape["type"] == "json_schema" else {}
    return {"format": defaults | shape} | _members(chat, "verbosity")
