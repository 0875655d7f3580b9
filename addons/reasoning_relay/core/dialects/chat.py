"""OpenAI Chat Completions: reading a history, and writing each form into a message."""

import re
from typing import Literal
from urllib.parse import unquote

from .. import forms
from ..forms import CHUNKS, DETAILS, LIST_FIELDS, MIRROR, SIGNATURES, TAGS, TEXT_FIELDS, signatures, tags
from ..jsontext import mapping, objects, string
from ..rules.policy import Policy
from ..values import Call, Json, Message, Object, Reasoning
from .base import Assembler, Dialect, arguments_text, split_content
from .chat_reply import ChatAssembler

_ROLES: dict[str, Literal["system", "tool"]] = {
    "system": "system",
    "developer": "system",
    "tool": "tool",
    "function": "tool",
}
_REASONING_KEYS = frozenset((*TEXT_FIELDS, *LIST_FIELDS))
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")


class ChatCompletions(Dialect):
    name = "chat"
    endpoint = "/chat/completions"
    other_endpoints: tuple[str, ...] = (
        *("/models", "/completions", "/embeddings", "/rerank"),
        *("/audio/speech", "/audio/transcriptions", "/images/generations", "/images/edits"),
    )
    endings: tuple[bytes, ...] = (b"[DONE]", b'_reason":"', b'_reason": "')
    text_field = "reasoning_content"

    def model(self, body: Object, path: str) -> str:
        deployment = _DEPLOYMENT.search(path)
        return unquote(deployment[1]) if deployment else super().model(body, path)

    def assembler(self, policy: Policy) -> Assembler:
        return ChatAssembler(policy)

    def read(self, body: Object, policy: Policy) -> list[Message]:
        messages = []
        for at, item in enumerate(body["messages"]):
            item = mapping(item)
            role, content = item.get("role"), item.get("content")
            text, others = (content, ()) if type(content) is str else split_content(content)
            if role == "assistant":
                messages.append(_read_assistant(Message("assistant", at, at + 1, text, others), item, policy))
                continue
            if "images" in item or "files" in item:
                others = [*others, *filter(None, (item.get("images"), item.get("files")))]
            answers = string(item.get("tool_call_id"))
            messages.append(Message(_ROLES.get(string(role), "user"), at, at + 1, text, others, answers=answers))
        return messages

    def field(self, policy: Policy) -> str | None:
        return policy.field

    def sendable(self, stored: Reasoning, message: Message, body: Object, policy: Policy) -> Reasoning:
        field = self.field(policy)
        if len(stored) == 1 and not policy.summary_only:  # the usual case: one text field
            (form,) = stored
            if form in TEXT_FIELDS and field in (None, form):
                return stored
        structured = {form: stored[form] for form in (*LIST_FIELDS, CHUNKS) if form in stored}
        if signed := signatures.placed(stored.get(SIGNATURES, []), [call.id for call in message.calls]):
            structured[SIGNATURES] = signed
        if policy.summary_only:
            return {form: value for form, value in structured.items() if forms.is_sealed(value) or value == []}
        plain = {form: stored[form] for form in TEXT_FIELDS if form in stored}
        if blocks := [block for block in stored.get(TAGS, ()) if tags.spell(block) not in message.text]:
            plain[TAGS] = blocks
        if MIRROR in stored and field in (None, *TEXT_FIELDS):
            plain[stored[MIRROR]] = forms.text_of(stored)
        elif DETAILS in structured and field in TEXT_FIELDS and not plain and not forms.is_sealed(stored[DETAILS]):
            plain[field] = forms.text_of(stored)
        if plain and field and field not in plain and field not in (DETAILS, SIGNATURES):
            # A tag in mid-answer may be markup that the client cut out. It goes back where it stood.
            inline = [block for block in plain.get(TAGS, ()) if block["at"]]
            opening = plain | {TAGS: [block for block in plain.get(TAGS, ()) if not block["at"]]}
            converted = _as_form(field, forms.text_of(opening), policy) if not inline or opening[TAGS] else {}
            plain = ({TAGS: inline} if inline else {}) | converted
        return plain | structured

    def respell(self, sent: Reasoning, policy: Policy) -> Reasoning:
        field = self.field(policy)
        other = next((form for form in TEXT_FIELDS if form in sent), None)
        if field not in TEXT_FIELDS or not other or field in sent:
            return sent
        return {field if form == other else form: value for form, value in sent.items()}

    def fill(self, reasoning: Reasoning, message: Message, policy: Policy) -> Reasoning:
        assert policy.on_miss is not None
        field = self.field(policy)
        if field == SIGNATURES:  # only the first call of a step is checked
            signed = reasoning.get(SIGNATURES, [])
            if not message.calls or any(entry["call"] == 0 for entry in signed):
                return reasoning
            return reasoning | {SIGNATURES: signed + signatures.dummy(policy.on_miss)}
        if field in (None, DETAILS):
            if any(reasoning.values()):
                return reasoning
            field = next((form for form in TEXT_FIELDS if form in reasoning), self.text_field)
        assert field
        if reasoning.get(field) or reasoning.get(field) == policy.on_miss or field in policy.strip:
            return reasoning
        return reasoning | _as_form(field, policy.on_miss, policy)

    def write(self, items: list[Json], message: Message, reasoning: Reasoning, policy: Policy) -> list[Json]:
        item, had = dict(items[0]), message.reasoning
        for form in {**had, **reasoning}:
            value = reasoning.get(form)
            if value is had.get(form):
                continue
            if form == SIGNATURES:
                item = signatures.write(item, value or [])
            elif form == TAGS:
                item["content"] = _with_tags(item.get("content"), value or [], TAGS in had, policy)
            elif form == CHUNKS:
                item["content"] = _with_chunks(item.get("content"), value or [])
            elif value is None:
                del item[form]
            else:
                item[form] = value
        return [item]


def _read_assistant(message: Message, item: Object, policy: Policy) -> Message:
    calls = objects(item.get("tool_calls"))
    message.calls = [_read_call(call) for call in calls]
    found = message.reasoning
    if not _REASONING_KEYS.isdisjoint(item):
        # A null says nothing, but a strict host refuses the key all the same.
        found |= {form: item[form] for form in TEXT_FIELDS if isinstance(item.get(form), str)}
        found |= {form: item[form] for form in LIST_FIELDS if isinstance(item.get(form), list)}
        found |= {form: item[form] or "" for form in policy.strip if form in item and form in _REASONING_KEYS}
    if message.text and (opening := tags.leading(message.text, policy.pairs)):
        found[TAGS] = [opening[0]]
    if chunks := [part for part in message.attachments if _is_chunk(part)]:
        found[CHUNKS] = chunks
        message.attachments = [part for part in message.attachments if not _is_chunk(part)]
    if signed := signatures.read(item, calls):
        found[SIGNATURES] = signed
    return message


def _read_call(call: Object) -> Call:
    function = mapping(call.get("function") or call.get("custom"))
    arguments = function.get("arguments", function.get("input"))
    return Call(string(call.get("id")), string(function.get("name")), arguments_text(arguments))


def _is_chunk(part: Json) -> bool:
    return mapping(part).get("type") == "thinking"


def _as_form(form: str, text: str, policy: Policy) -> Reasoning:
    if form == TAGS:
        opening, closing = policy.pairs[0]
        return {TAGS: [{"at": 0, "open": opening, "text": text, "close": closing, "gap": ""}]}
    if form == CHUNKS:
        return {CHUNKS: [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]}
    return {form: text}


def _with_tags(content: Json, blocks: list[Object], replace: bool, policy: Policy) -> Json:
    if isinstance(content, list):
        at = next((at for at, part in enumerate(content) if string(mapping(part).get("text")).strip()), None)
        if at is None:
            return [{"type": "text", "text": tags.insert("", blocks)}, *content]
        part = {**content[at], "text": _with_tags(content[at]["text"], blocks, replace, policy)}
        return [*content[:at], part, *content[at + 1 :]]
    text = string(content)
    if replace and (opening := tags.leading(text, policy.pairs)):
        text = opening[1]
    return tags.insert(text, blocks)


def _with_chunks(content: Json, chunks: list[Object]) -> Json:
    if isinstance(content, list):
        return [*chunks, *(part for part in content if not _is_chunk(part))] or ""
    return [*chunks, *([{"type": "text", "text": content}] if content else [])]
