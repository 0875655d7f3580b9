"""The bridge to OpenAI's Responses API, which alone keeps a model's reasoning from one step to the next."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ..dialects import DIALECTS
from ..dialects.base import Event, Rewriter
from ..dialects.chat.assembler import read_call
from ..dialects.responses import RESTORE_IDS
from ..dialects.responses.items import ARGUMENT_EVENTS, CALLS
from ..model import Json, Object, Request
from ..rules import parsers
from ..rules.keys import FAIL_UNANSWERED, Key
from ..rules.policy import Policy
from ..wire.jsontext import integer, mapping, objects, string
from .base import Bridge, Untranslatable
from .chat import (
    PING,
    ChatWriter,
    Notes,
    Part,
    chat_error,
    chat_usage,
    messages_of,
    read_fields,
    token_limit,
    tools_of,
)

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


_TEXTS = {  # the event -> the member of the client's delta, and the member that numbers an item's parts
    "response.output_text.delta": ("content", ""),
    "response.refusal.delta": ("refusal", ""),
    "response.reasoning_summary_text.delta": ("reasoning_content", "summary_index"),
    "response.reasoning_text.delta": ("reasoning_content", ""),
}


BRIDGE_WHEN = Key(
    "bridge_when",
    parsers.one_of("always", "tools"),
    "always",
    "The Responses bridge carries a request `always`, or only if it has `tools` and an effort other than `none`.",
)
BRIDGE_PATH = Key[str | None](
    "bridge_path",
    parsers.path,
    None,
    "The Responses bridge: the path that it sends to, such as `/openai/v1/responses`.",
    if_unset="beside the chat's",
)
_CHAT_PATH = re.compile(r"(/deployments/[^/]+)?/chat/completions/*$")  # on Azure, the body names the deployment


def translate_request(body: Object, policy: Policy) -> tuple[Object, list[str]]:
    """Translates the body. A field that it leaves out is named in a note."""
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
    """Respells `{"type": "a", "a": {...}}` as Responses has it, with the inner members beside the type."""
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


class ResponseTranslator(Rewriter):
    def __init__(self, body: Object, created: float) -> None:
        self._chat = ChatWriter(body, created)
        self._streamed: set[int] = set()  # the items of which something has gone to the client
        self._last_part: dict[str, tuple[int, int]] = {}  # where each member's text last came from

    def event(self, event: Object) -> list[Event]:
        kind, at, chat = string(event.get("type")), integer(event.get("output_index")), self._chat
        if chat.is_over:
            return []
        if kind in _TEXTS:
            member, numbering = _TEXTS[kind]
            return self._text(member, string(event.get("delta")), at, integer(event.get(numbering)))
        if kind in ARGUMENT_EVENTS:
            return self._arguments(at, string(event.get("delta")))
        response, item = mapping(event.get("response")), mapping(event.get("item"))
        match kind:
            case "response.created":
                chat.identify(response)
                return [chat.opening()]
            case "response.output_item.added":
                return self._open(at, item)
            case "response.output_item.done":
                return self._whole_item(at, item)
            case "response.completed" | "response.incomplete":
                self._note_the_end(response)
                return self._unstreamed(response) + chat.finish(self._finish(response), _usage(response)) + chat.close()
            case "response.failed" | "error" | "" if failure := response.get("error") or event.get("error") or kind:
                return chat.close(failure if failure != kind else _members_of_an_error(event))
            case "keepalive":
                return [PING]
        return []

    def end(self) -> list[Event]:
        return self._chat.end()

    def whole(self, body: Object) -> Object:
        if body.get("error") or body.get("status") == "failed" or not isinstance(body.get("output"), list):
            return chat_error(body.get("error") or body)
        self._chat.identify(body)
        self._note_the_end(body)
        return self._chat.completion_of(self._unstreamed(body), self._finish(body), _usage(body))

    def _note_the_end(self, response: Object) -> None:
        moderation = {side: _moderated(result) for side, result in mapping(response.get("moderation")).items()}
        self._chat.add_at_the_end(service_tier=response.get("service_tier"), moderation=moderation)
        self._chat.add_at_the_end(metadata=response.get("metadata"))

    def _unstreamed(self, response: Object) -> list[Event]:
        """The chunks for a response's final list of items.

        That may number them otherwise, so it counts only if the stream had none.
        """
        items = [] if self._streamed or self._chat.has_calls else objects(response.get("output"))
        return [event for at, item in enumerate(items) for event in self._whole_item(at, item)]

    def _open(self, at: int, item: Object) -> list[Event]:
        if item.get("type") not in CALLS:
            return []
        return self._chat.call(at, item.get("call_id"), item.get("name"), is_custom=item["type"] != "function_call")

    def _whole_item(self, at: int, item: Object) -> list[Event]:
        """The chunks for an item that was not streamed. Some hosts send an item only when it is done."""
        if at in self._streamed:
            return []
        events = self._open(at, item) + self._arguments(at, string(item.get("arguments", item.get("input"))))
        if item.get("type") == "reasoning":
            for number, part in enumerate(objects(item.get("summary")) or objects(item.get("content"))):
                events += self._text("reasoning_content", string(part.get("text")), at, number)
        for part in objects(item.get("content")) if item.get("type") == "message" else ():
            events += self._text("content", string(part.get("text")), at) + self._text(
                "refusal", string(part.get("refusal")), at
            )
        return events

    def _text(self, member: str, text: str, at: int, part: int = 0) -> list[Event]:
        if not text:
            return []
        self._streamed.add(at)
        if self._last_part.setdefault(member, (at, part)) != (at, part):  # the client has one text for them all
            self._last_part[member], text = (at, part), f"\n\n{text}"
        # Open WebUI would show a refusal as a blank message.
        return [self._chat.chunk({member: text} | ({"content": text} if member == "refusal" else {}))]

    def _arguments(self, at: int, text: str) -> list[Event]:
        events = self._chat.arguments(at, text)
        self._streamed.update([at] if events else [])
        return events

    def _finish(self, response: Object) -> str:
        if reason := mapping(response.get("incomplete_details")).get("reason"):
            return "content_filter" if reason == "content_filter" else "length"
        return "tool_calls" if self._chat.has_calls else "stop"


def _members_of_an_error(event: Object) -> Object:
    return {name: event[name] for name in ("message", "code", "param") if event.get(name)}


def _moderated(result: Json) -> Json:
    """Translates a result of moderation.

    Chat Completions has a list of results, where Responses has one. An error is the same in both.
    """
    if mapping(result).get("type") != "moderation_result":
        return result
    return {"type": "moderation_results", "model": result.get("model"), "results": [result]}


def _usage(response: Object) -> Object:
    usage = mapping(response.get("usage"))
    prompt, completion = (integer(usage.get(f"{side}_tokens")) for side in ("input", "output"))
    of_prompt, of_completion = (mapping(usage.get(f"{side}_tokens_details")) for side in ("input", "output"))
    return chat_usage(prompt, of_prompt, completion, of_completion, usage)


class ResponsesBridge(Bridge):
    provider_dialect = DIALECTS["responses"]
    keys = (BRIDGE_WHEN, BRIDGE_PATH, SUMMARY)
    translate_request = staticmethod(translate_request)
    translator = staticmethod(ResponseTranslator)

    def applies(self, body: Object, policy: Policy) -> bool:
        return policy[BRIDGE_WHEN] == "always" or (bool(body.get("tools")) and body.get("reasoning_effort") != "none")

    def adapt(self, policy: Policy) -> Policy:
        return policy.with_value(FAIL_UNANSWERED, True).with_value(RESTORE_IDS, True)

    def readdress(self, request: Request, policy: Policy) -> Request:
        path, mark, query = request.target.partition("?")
        return replace(request, target=(policy[BRIDGE_PATH] or _CHAT_PATH.sub("/responses", path)) + mark + query)
