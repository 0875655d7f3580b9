"""OpenAI's Chat Completions, which nearly every provider speaks, each with reasoning in a form of its own."""

import re
from collections.abc import Collection, Sequence
from typing import Any, Literal
from urllib.parse import unquote

from ...model import NO_THOUGHTS, Call, Json, Message, Object, Thought, Thoughts, by_form, text_of
from ...rules import parsers
from ...rules.keys import LABEL, ON_MISS, SUMMARY_ONLY, TAGS, Key
from ...rules.policy import Policy
from ...wire.jsontext import mapping, objects, string
from ..base import Assembler, Dialect, Form, Rewriter, split_content
from .assembler import ChatAssembler, read_call
from .forms import FORMS
from .forms.base import ChatForm
from .forms.blocks import ThinkingChunks, is_chunk
from .forms.carried import CARRY
from .forms.details import Details, Mirror, is_damaged_copy
from .forms.signatures import Signatures
from .forms.text import TEXT_FIELDS, Tags
from .repairs import REPAIR, OwnTags, Repairs, tags_to_move

FIELD = Key[str | None](
    "field",
    lambda node: parsers.one_of(*(name for name, form in FORMS.items() if form.can_be_the_field))(node),
    None,
    "Where text reasoning goes: `reasoning_content`, `reasoning`, `thinking`, `tags` or `thinking_chunks`. A client's "
    "text in another form goes there too. `reasoning_details` sends details without "
    "the text field that repeats them. `extra_content` makes `on_miss` a thought signature.",
    if_unset="the form it arrived in",
    if_untouched="cancelled",
)
STRIP = Key[tuple[str, ...]](
    "strip",
    lambda node: parsers.list_of(parsers.one_of(*FORMS))(node),
    (),
    "Forms to remove, even if the client sent them. Of `tags`, only a block that opens the message.",
    if_untouched="cancelled",
)

_ROLES: dict[str, Literal["system", "tool"]] = {"system": "system", "developer": "system"}
_ROLES |= {"tool": "tool", "function": "tool"}
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")


class ChatCompletions(Dialect):
    name = "chat"
    endpoint = "/chat/completions"
    other_endpoints: tuple[str, ...] = ("/models", "/completions", "/embeddings", "/rerank", "/audio/speech")
    other_endpoints += ("/audio/transcriptions", "/images/generations", "/images/edits")
    text_field = "reasoning_content"
    streamed_texts = ("content", "refusal", "arguments", "input")
    repairs_calls = True

    @property
    def forms(self) -> Sequence[Form]:  # type: ignore[override]
        return [*FORMS.values(), Mirror()]

    @property
    def keys(self) -> Sequence[Key[Any]]:  # type: ignore[override]
        own = FIELD, STRIP, ON_MISS, SUMMARY_ONLY, REPAIR, LABEL
        return [*own, *(key for form in FORMS.values() for key in form.keys)]

    def streamed_members(self, policy: Policy) -> Collection[str]:
        return {*self.streamed_texts, *policy[CARRY]}.union(*(form.streamed_texts for form in FORMS.values()))

    def model(self, body: Object, path: str) -> str:
        deployment = _DEPLOYMENT.search(path)
        return unquote(deployment[1]) if deployment else super().model(body, path)

    def read(self, body: Object, policy: Policy) -> list[Message]:
        items = list(map(mapping, body["messages"]))
        forms = _forms_that_may_be_in(items, policy)
        return [_read_message(item, at, forms, policy) for at, item in enumerate(items)]

    def reads_alike(self, body: Object, one: Policy, other: Policy) -> bool:
        stripped_by_one = set(one[STRIP]) ^ set(other[STRIP])  # such a member counts even if it holds no reasoning
        members = [item[name] for name in stripped_by_one for item in objects(body["messages"]) if name in item]
        are_all_read = all(isinstance(member, str | list) for member in members)
        return are_all_read and one[TAGS] == other[TAGS] and one[CARRY] == other[CARRY]

    def field(self, policy: Policy) -> str | None:
        return policy[FIELD]

    def stripped_forms(self, policy: Policy) -> Collection[str]:
        return policy[STRIP]

    def move_to_field(self, sent: Thoughts, policy: Policy) -> Thoughts | None:
        field = self.field(policy)
        if not field or policy[SUMMARY_ONLY] or (field in sent and not sent[field].is_blank):
            return None
        best = _text_to_move(sent, field, policy)
        if not best or best.form == field or not (moved := FORMS[field].from_text(best.text, policy)):
            return None
        is_kept = not FORMS[best.form].is_plain_text  # it may be signed
        return {**{form: thought for form, thought in sent.items() if is_kept or thought is not best}, field: moved}

    def from_text(self, text: str, usual_form: str, policy: Policy) -> Thoughts:
        usable = usual_form in FORMS and FORMS[usual_form].is_plain_text
        for form in filter(None, (self.field(policy), usual_form if usable else "", self.text_field)):
            if form not in policy[STRIP] and (thought := FORMS[form].from_text(text, policy)):
                return by_form(thought)
        return {}

    def sendable(self, stored: Thoughts, message: Message, body: Object, policy: Policy) -> Thoughts:
        field = self.field(policy)
        if stored.keys() == {self.text_field} and field in (None, self.text_field) and not policy[SUMMARY_ONLY]:
            return stored  # the usual case
        fitted = [fit for form in stored if form in FORMS and (fit := FORMS[form].fit(stored[form], message))]
        structured = {thought.form: thought for thought in fitted if not FORMS[thought.form].is_plain_text}
        if policy[SUMMARY_ONLY]:
            return {form: thought for form, thought in structured.items() if thought.signatures or not thought.original}
        texts = {thought.form: thought for thought in fitted if thought.form not in structured}
        texts = texts or _text_of_details(stored, field)
        return _in_field(texts, field, policy) | structured

    def could_ever_send(self, thoughts: Thoughts, message: Message, policy: Policy) -> Thoughts:
        return self.sendable(thoughts, message, {}, policy)

    def is_a_repaired_copy(self, sent: Thoughts, stored: Thoughts) -> bool:
        came_in_parts = ThinkingChunks.name in stored and self.text_field not in stored
        return came_in_parts and sent.keys() == {self.text_field} and text_of(sent) == text_of(stored)

    def lacking(self, sent: Thoughts, stored: Thoughts) -> Thoughts:
        if sent.keys() == {Tags.name} and text_of(sent).strip() not in text_of(stored):  # the answer opens with a tag
            return {form: thought for form, thought in stored.items() if form != Tags.name}
        theirs, ours = sent.get(Details.name), stored.get(Details.name)
        undamaged = by_form(ours) if theirs and ours and ours.original and is_damaged_copy(theirs, ours) else {}
        blanks = {
            form: stored[form]
            for form, thought in sent.items()
            if thought.is_blank and text_of(stored).strip() and form in stored
        }
        return {**super().lacking(sent, stored), **blanks, **undamaged}

    def fill(self, thoughts: Thoughts, message: Message, filler: str, policy: Policy) -> Thoughts | None:
        field = self.field(policy)
        if field == Signatures.name:
            added = Signatures().with_stand_in(thoughts.get(field), filler) if message.calls else None
            return {**thoughts, field: added} if added else None
        if not field or field == Details.name:
            if any(thought.original for thought in thoughts.values()):
                return None
            field = next((form for form in TEXT_FIELDS if form in thoughts), self.text_field)
        present = thoughts[field].original if field in thoughts else None
        if present or present == filler or field in policy[STRIP]:
            return None
        return {**thoughts, field: added} if (added := FORMS[field].from_text(filler, policy)) else None

    def write(self, items: list[Json], message: Message, thoughts: Thoughts, policy: Policy) -> list[Json]:
        item = items[0]
        for form in {**message.thoughts, **thoughts}:
            if (thought := thoughts.get(form)) is not message.thoughts.get(form):
                item = FORMS[form].write(item, thought and thought.original, policy)
        return [item]

    def with_failed_results(self, items: list[Json], after: Message, calls: Sequence[Call], text: str) -> list[Json]:
        failed = [self.result(call, text) for call in calls]
        return [*items[: after.end], *failed, *items[after.end :]]

    def result(self, call: Call, text: str) -> Object:
        return {"role": "tool", "tool_call_id": call.id, "content": text}

    def with_calls(self, items: list[Json], calls: Sequence[Call]) -> list[Json]:
        written = [_written(call, old) for call, old in zip(calls, objects(items[0]["tool_calls"]), strict=True)]
        return [items[0] | {"tool_calls": written}]

    def answers_a_call(self, item: Json) -> bool:
        return mapping(item).get("role") == "tool"

    def as_result_of(self, call: Call, item: Object) -> Object:
        name = {"name": call.name} if "name" in item else {}
        return item | name | {"tool_call_id": call.id, "content": item.get("content") or ""}

    def thinking_off(self, body: Object) -> Object:
        """The fields that switch thinking off. Hosts differ, so these follow the switch that the client has used."""
        if "enable_thinking" in body:
            return {"enable_thinking": False}
        if isinstance(body.get("reasoning"), dict):
            return {"reasoning": {"enabled": False}, "reasoning_effort": None}
        return {"thinking": {"type": "disabled"}, "reasoning_effort": None}

    def assembler(self, policy: Policy) -> Assembler:
        return ChatAssembler(policy)

    def repairs(self, policy: Policy, streamed: bool, restored: Sequence[Thoughts]) -> list[Rewriter]:
        repairs = Repairs(policy, self.text_field)
        own_tags = [OwnTags(pairs, self.text_field)] if (pairs := tags_to_move(policy)) else []
        return [*([repairs] if (repairs.for_streams if streamed else repairs.for_bodies) else []), *own_tags]

    def holds_pieces(self, event: Object) -> bool:
        return any("delta" in choice for choice in objects(event.get("choices")))


def _written(call: Call, old: Object) -> Object:
    if old.get("custom"):  # its input is free text
        return old | {"id": call.id, "custom": mapping(old["custom"]) | {"name": call.name}}
    function = mapping(old.get("function")) | {"name": call.name, "arguments": call.arguments}
    return old | {"id": call.id, "type": "function", "function": function}


def _forms_that_may_be_in(items: list[Object], policy: Policy) -> list[ChatForm]:
    """The forms whose members occur in these messages.

    To look for each form on each message would be most of the work.
    """
    calls = objects([call for item in items if isinstance(item.get("tool_calls"), list) for call in item["tool_calls"]])
    names = set[str]().union(*items, *calls)
    return [form for form in FORMS.values() if not names.isdisjoint(form.members(policy))]


def _read_message(item: Object, at: int, forms: list[ChatForm], policy: Policy) -> Message:
    role = item.get("role")
    text, others = split_content(item.get("content"))
    if role == "assistant":
        calls = [read_call(call) for call in objects(item.get("tool_calls"))]
        others = others and [part for part in others if not is_chunk(part)]
        return Message("assistant", at, at + 1, text, others, calls, _read_thoughts(item, forms, policy))
    if "images" in item or "files" in item:
        others = [*others, *filter(None, (item.get("images"), item.get("files")))]
    answers, name = string(item.get("tool_call_id")), string(item.get("name"))
    return Message(_ROLES.get(string(role), "user"), at, at + 1, text, others, (), NO_THOUGHTS, answers, name)


def _read_thoughts(item: Object, forms: list[ChatForm], policy: Policy) -> Thoughts:
    found = {}
    for form in forms:
        if (value := form.read(item, policy)) is not None:
            found[form.name] = form.thought(value)
        elif form.is_a_member and form.name in item and form.name in policy[STRIP]:  # a strict host refuses a null too
            found[form.name] = form.thought(item[form.name] or "")
    return found


def _text_to_move(sent: Thoughts, field: str, policy: Policy) -> Thought | None:
    """The client's best text among the forms that this host would not read."""
    # A host that reads a text field reads no other form. One that reads tags or parts may take them as they came.
    forms = [form for form in sent if field in TEXT_FIELDS or form in TEXT_FIELDS or form in policy[STRIP]]
    texts = [sent[form] for form in forms if sent[form].text.strip() or form in TEXT_FIELDS]
    return min(texts, key=lambda text: (text.is_blank, text.form != field, text.form == Tags.name), default=None)


def _text_of_details(stored: Thoughts, field: str | None) -> dict[str, Thought]:
    """The text field that goes back beside unsigned details: the one that came with them, or the rule's."""
    details, mirror = stored.get(Details.name), stored.get(Mirror.name)
    if not details or details.signatures or field not in (None, *TEXT_FIELDS):
        return {}
    name = mirror.original if mirror else field
    return {name: FORMS[name].thought(text_of(stored))} if name else {}


def _in_field(texts: dict[str, Thought], field: str | None, policy: Policy) -> dict[str, Thought]:
    """The text in the rule's form. A tag in mid-answer may be markup that the client cut out, so that stays a tag."""
    if not texts or not field or field in texts:
        return texts
    blocks = texts[Tags.name].original if Tags.name in texts else []
    opening, inner = ([block for block in blocks if bool(block["at"]) == is_inner] for is_inner in (False, True))
    moved = FORMS[field].from_text(text_of(texts | by_form(Tags().thought(opening))), policy)
    if not moved:
        return texts
    return by_form(*([Tags().thought(inner)] if inner else []), *([moved] if opening or not inner else []))
