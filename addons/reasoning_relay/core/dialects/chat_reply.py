"""OpenAI Chat Completions: assembling a response."""

from collections import defaultdict
from dataclasses import dataclass, field

from .. import forms
from ..forms import details, signatures, tags
from ..jsontext import mapping, objects, string
from ..rules.policy import Policy
from ..values import Call, Object, Reasoning, Reply
from .base import Assembler, arguments_text, position, split_content

_TEXTS = frozenset(("content", *forms.TEXT_FIELDS))


class ChatAssembler(Assembler):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._choices: dict[int, Choice] = defaultdict(Choice)

    def add(self, event: Object) -> None:
        if "usage" in event:
            self.usage = mapping(event["usage"]) or self.usage
        if "error" in event:
            self.error = event["error"] or self.error
        entries = event.get("choices")
        for at, entry in enumerate(entries if type(entries) is list else ()):  # runs for each token, so no helpers
            if type(entry) is not dict:
                continue
            index, delta = entry.get("index"), entry.get("delta")
            choice = self._choices[index if type(index) is int else at]
            if type(delta) is dict:  # some hosts send a running `message` beside it
                choice.add(delta)
            elif "message" in entry and not choice.started:
                choice.add(mapping(entry["message"]), whole=True)
            self.started = self.started or choice.started
            if "usage" in entry:
                self.usage = mapping(entry["usage"]) or self.usage
            if finish := entry.get("finish_reason"):
                choice.finish = string(finish)
                self.ended = all(choice.finish for choice in self._choices.values())

    def replies(self) -> list[Reply]:
        return [choice.reply(self.policy, self.ended) for _, choice in sorted(self._choices.items())]


@dataclass
class _OpenCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    signed: Object = field(default_factory=dict)


class Choice:
    """The deltas of one choice."""

    def __init__(self) -> None:
        self.finish = ""
        self.started = False
        self._whole = False
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._lists: dict[str, list[Object]] = defaultdict(list)
        self._calls: list[_OpenCall] = []
        self._slots: dict[int, _OpenCall] = {}
        self._signed: Object = {}

    def add(self, delta: Object, whole: bool = False) -> None:
        self._whole = whole
        for key, value in delta.items():
            if value is None:
                continue
            if key in _TEXTS and type(value) is str:
                self._texts[key].append(value)
            elif key == "content":
                text, others = split_content(value)
                self._texts[key].append(text)
                if chunks := [part for part in objects(others) if part.get("type") == "thinking"]:
                    self._lists[forms.CHUNKS] += chunks
            elif key == "tool_calls":
                for piece in objects(value):
                    self._add_call(piece)
            elif key in forms.LIST_FIELDS:
                self._lists[key] += objects(value)
            else:
                self._signed |= signatures.carried_by({key: value})
                continue
            self.started = self.started or bool(value)

    def _add_call(self, piece: Object) -> None:
        function = mapping(piece.get("function") or piece.get("custom"))
        id, name = string(piece.get("id")), string(function.get("name"))
        slot = position(piece.get("index"), position(function.get("index"), -1))
        call = self._slots.get(slot)
        # A name opens another call, unless it only repeats or continues the one at its index.
        another = call and name and (self._whole or (id and call.id and id != call.id) or (slot < 0 and not id))
        if not call or another:
            call = self._slots[slot] = _OpenCall()
            self._calls.append(call)
        call.id = call.id or id
        call.name += "" if name == call.name else name
        call.arguments.append(arguments_text(function.get("arguments", function.get("input"))))
        call.signed |= signatures.carried_by(piece)

    def reply(self, policy: Policy, ended: bool) -> Reply:
        text = "".join(self._texts.get("content", ()))
        calls = [Call(call.id, call.name, "".join(call.arguments)) for call in self._calls]
        if policy.repair.get("opening_tag"):
            text = tags.imply_opening(text, policy.pairs)
        reasoning = self._fields(policy)
        if not forms.text_of(reasoning) and (blocks := tags.split(text, policy.pairs)[1]):
            whole = ended or self.finish or calls or blocks[-1]["close"]
            reasoning = {form: value for form, value in reasoning.items() if value}
            reasoning |= {forms.TAGS: blocks} if whole else {}
        signed = signatures.read(self._signed, [{"id": call.id, **call.signed} for call in self._calls])
        return Reply(text, calls, reasoning | ({forms.SIGNATURES: signed} if signed else {}), self.finish)

    def _fields(self, policy: Policy) -> Reasoning:
        texts = {form: details.join(self._texts[form], policy.cumulative) for form in _present(self._texts)}
        name = max(texts, key=lambda form: bool(texts[form]), default=None)  # hosts that use two send the text twice
        found: Reasoning = {}
        repeated = False  # the text field only repeats one of the lists
        for form, pieces in self._lists.items():
            if form == forms.DETAILS:
                merged = pieces if self._whole else details.merge(pieces, policy.cumulative)
                entries = details.replayable(merged, policy.signed_formats)
                if name and entries == merged and not forms.is_sealed(entries) and details.text(entries):
                    found[forms.MIRROR] = name
            elif form == forms.THINKING_BLOCKS:
                entries = list(filter(forms.is_sealed, merged := _merge_blocks(pieces, self._whole)))
            elif form == forms.CHUNKS:
                entries = merged = _merge_chunks(pieces)
            else:
                entries = merged = list({string(item.get("id")) or at: item for at, item in enumerate(pieces)}.values())
            if entries or (form == forms.DETAILS and not merged):
                found[form] = entries
            repeated = repeated or bool(forms.text_of({form: merged}))
        return {name: texts[name]} | found if name and not repeated else found


def _present(texts: dict[str, list[str]]) -> list[str]:
    return [form for form in forms.TEXT_FIELDS if form in texts]


def _merge_blocks(pieces: list[Object], whole: bool) -> list[Object]:
    """A signature closes a block. The piece that brings it may repeat the block's whole text."""
    if whole:
        return pieces
    blocks: list[Object] = []
    texts: list[str] = []
    for piece in pieces:
        if piece.get("type") == "redacted_thinking":
            blocks.append(piece)
        elif signature := piece.get("signature"):
            text, last = "".join(texts), string(piece.get("thinking"))
            blocks.append(
                {"type": "thinking", "thinking": text if last == text else text + last, "signature": signature}
            )
            texts = []
        else:
            texts.append(string(piece.get("thinking")))
    return blocks + ([{"type": "thinking", "thinking": "".join(texts)}] if any(texts) else [])


def _merge_chunks(pieces: list[Object]) -> list[Object]:
    """`closed` can be true on many pieces of one chunk, so only a signature ends it."""
    groups: list[list[Object]] = []
    for piece in pieces:
        if not groups or groups[-1][-1].get("signature"):
            groups.append([])
        groups[-1].append(piece)
    return [
        {"type": "thinking", "thinking": [{"type": "text", "text": forms.text_of({forms.CHUNKS: group})}]}
        | ({"signature": group[-1]["signature"]} if group[-1].get("signature") else {})
        for group in groups
    ]
