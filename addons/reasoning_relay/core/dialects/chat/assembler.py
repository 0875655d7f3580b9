"""Builds replies from the deltas of a response."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from ...model import SUMMARY, Call, Json, Object, Reply, Thought, Thoughts, by_form, text_of
from ...rules.policy import Policy
from ...wire.jsontext import integer, mapping, objects, string
from ..base import Assembler, arguments_text, split_content
from ..inline import REASONING_TAGS, has_a_lone_closing_tag, imply_opening, tag_pairs
from .forms import FORMS
from .forms.base import ChatForm, Draft
from .forms.blocks import ReasoningItems, ThinkingChunks
from .forms.carried import Carried
from .forms.details import Details, Mirror
from .forms.text import TEXT_FIELDS, Tags
from .repairs import REPAIR, finish_of


class ChatAssembler(Assembler):
    may_end = re.compile(rb'"(?:finish_reason|error)"(?!: ?null)')

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._choices: dict[int, Choice] = defaultdict(Choice)
        self._fingerprint = ""

    def add(self, event: Object) -> bool:
        if not self.started:
            self._fingerprint = _fingerprint_of(event) or self._fingerprint
        if "usage" in event:
            self.usage = mapping(event["usage"]) or self.usage
        if "error" in event:
            self.error = event["error"] or self.error
        ends = False
        for at, entry in enumerate(objects(event.get("choices"))):
            choice, delta = self._choices[integer(entry.get("index"), at)], entry.get("delta")
            if isinstance(delta, dict):  # some hosts send a running `message` beside it
                choice.add(delta)
            elif "message" in entry and not choice.started:
                choice.add(mapping(entry["message"]), is_streamed=False, is_whole=True)
            self.started = self.started or choice.started
            if "usage" in entry:
                self.usage = mapping(entry["usage"]) or self.usage
            if finish := finish_of(entry):
                choice.finish = string(finish)
                ends = self.ended = all(choice.finish for choice in self._choices.values())
        return ends

    def replies(self) -> list[Reply]:
        return [choice.reply(self.policy, self.ended, self._fingerprint) for _, choice in sorted(self._choices.items())]

    def refusal(self) -> str:
        return "\n".join(filter(None, (choice.refusal() for choice in self._choices.values())))


class Choice:
    """The deltas of one choice. For each token it only keeps the pieces; the forms read them at the end."""

    def __init__(self) -> None:
        self.finish = ""
        self.started = False
        self._is_streamed, self._is_whole = True, False
        self._pieces: dict[str, list[Json]] = defaultdict(list)
        self._calls: list[Object] = []  # each has an id, a name, and a list of pieces for every other member
        self._slots: dict[int, Object] = {}  # the call that is open at each index

    def add(self, delta: Object, is_streamed: bool = True, is_whole: bool = False) -> None:
        self._is_streamed, self._is_whole = is_streamed, is_whole
        for member, value in delta.items():
            if member == "tool_calls":
                for piece in objects(value):
                    self._add_call(piece)
            elif value is not None:
                self._pieces[member].append(value)
            self.started = self.started or (bool(value) and member != "role")

    def _add_call(self, piece: Object) -> None:
        part = read_call(piece)
        slot = integer(piece.get("index"), integer(mapping(piece.get("function")).get("index"), -1))
        call = self._slots.get(slot)
        if not call or (part.name and self._is_another_call(part, call, slot)):
            call = self._slots[slot] = {"id": "", "name": "", "arguments": []}
            self._calls.append(call)
        call["id"] = call["id"] or part.id
        call["name"] += "" if part.name == call["name"] else part.name
        call["arguments"].append(part.arguments)
        for member in piece.keys() - {"id", "name", "arguments", "index", "function"}:
            call.setdefault(member, []).append(piece[member])

    def _is_another_call(self, part: Call, call: Object, slot: int) -> bool:
        """Whether a piece opens a new call.

        A piece with a name may also repeat or continue the name of the call at its index.
        """
        has_another_id = part.id and call["id"] and part.id != call["id"]
        return bool(not self._is_streamed or has_another_id or (slot < 0 and not part.id))

    def reply(self, policy: Policy, ended: bool, fingerprint: str = "") -> Reply:
        text = "".join([split_content(piece)[0] for piece in self._pieces.get("content", ())])
        if policy[REPAIR].get("opening_tag") or self._lacks_its_opening_tag(text, policy):
            text = imply_opening(text, tag_pairs(policy))
        draft = Draft(self._pieces, text, self._calls, self._is_streamed, ended or bool(self.finish))
        received = _assembled(draft, FORMS.values(), policy)
        if nested := self._nested_pieces():
            members = [form for form in FORMS.values() if form.is_a_member]
            for form, thought in _assembled(replace(draft, pieces=nested), members, policy).items():
                received[form] = max(received.get(form, thought), thought, key=_richness)
        calls = [Call(call["id"], call["name"], "".join(call["arguments"])) for call in self._calls]
        shown = self._shown(received, policy)
        return Reply(text, calls, _without_repeats(received, policy), self.finish, *shown, fingerprint)

    def refusal(self) -> str:
        return "".join(map(string, self._pieces.get("refusal", ())))

    def _lacks_its_opening_tag(self, text: str, policy: Policy) -> bool:
        """Whether the answer closes a think tag that it never opened, as the repair `think_tags` judges it."""
        has_a_text_field = any(any(self._pieces.get(field, ())) for field in TEXT_FIELDS)
        may_be_repaired = self._is_whole and not has_a_text_field and policy[REPAIR].get("think_tags")
        return bool(may_be_repaired) and has_a_lone_closing_tag(text)

    def _shown(self, received: Thoughts, policy: Policy) -> tuple[str, str]:
        """The text that Open WebUI makes a thought of, with the help of the repairs, and its form."""
        texts = {name: "".join(map(string, self._pieces.get(name, ()))) for name in TEXT_FIELDS}
        if ThinkingChunks.name in received and policy[REPAIR].get("list_content"):
            texts[ThinkingChunks.name] = received[ThinkingChunks.name].text
        if Tags.name in received:
            texts[Tags.name] = _shown_of_blocks(received[Tags.name].original, self._is_streamed, policy)
        form = next((form for form, text in texts.items() if text.strip()), "")
        if not form:
            return "", ""
        return texts[form], SUMMARY if any(map(_is_a_summary, received.values())) else form

    def _nested_pieces(self) -> dict[str, list[Json]]:
        """The pieces of a member that a gateway has nested.

        Gateways repeat members under `provider_specific_fields`, and at times only that copy is signed.
        """
        nested: dict[str, list[Json]] = defaultdict(list)
        for piece in objects(self._pieces.get("provider_specific_fields")):
            for member, value in piece.items():
                nested[member] += [] if value is None else [value]
        return {member: values for member, values in nested.items() if values}


def _fingerprint_of(event: Object) -> str:
    """How the server names itself. LM Studio gives the model's name there, which no glob could tell from another."""
    fingerprint = string(event.get("system_fingerprint"))
    return "its-model" if fingerprint and fingerprint == event.get("model") else fingerprint


def _shown_of_blocks(blocks: list[Object], is_streamed: bool, policy: Policy) -> str:
    """The text of those tagged blocks that Open WebUI shows as a thought.

    Open WebUI finds its own pairs of tags in a stream. Any other block is a thought only if a repair moves it.
    """
    is_moved = policy[REPAIR].get("own_tags" if is_streamed else "think_tags")
    closings = {closing for _, closing in REASONING_TAGS} if is_streamed else set()
    return "".join(
        block["text"]
        for number, block in enumerate(blocks)
        if block["close"] in closings or not block["close"] or (is_moved and number == block["at"] == 0)
    )


def _is_a_summary(thought: Thought) -> bool:
    """Whether what is shown is only a summary, as it is beside details or items that have one."""
    has_entries = thought.form in (Details.name, ReasoningItems.name)
    return has_entries and any(entry.get("summary") for entry in objects(thought.original))


def _assembled(draft: Draft, forms: Iterable[ChatForm], policy: Policy) -> dict[str, Thought]:
    values = [(form, form.assemble(draft, policy)) for form in forms]
    return by_form(*(form.thought(value) for form, value in values if value is not None))


def _richness(thought: Thought) -> tuple[int, bool, bool]:
    return len(thought.signatures), not thought.is_blank, bool(thought.text)


def _without_repeats(received: dict[str, Thought], policy: Policy) -> Thoughts:
    """Keeps the richest of several forms that hold the same text, and of that what a provider would take back."""
    inline, carried = received.pop(Tags.name, None), received.pop(Carried.name, None)
    fields = [thought for thought in received.values() if FORMS[thought.form].is_plain_text]
    structured = {form: thought for form, thought in received.items() if not FORMS[form].is_plain_text}
    returnable = {form: FORMS[form].returnable(thought.original, policy) for form, thought in structured.items()}
    kept = {form: FORMS[form].thought(value) for form, value in returnable.items() if value is not None}
    if field := max(fields, key=_richness, default=None):
        kept = _text_field_beside(structured, kept, field) | kept
    if inline and not text_of(kept).strip():  # beside other reasoning, a tag is part of the answer
        kept = {form: thought for form, thought in kept.items() if not thought.is_blank} | by_form(inline)
    return kept | (by_form(carried) if carried else {})


def _text_field_beside(structured: Thoughts, kept: Thoughts, field: Thought) -> dict[str, Thought]:
    """What to keep of a text field that came beside other forms.

    That is all of it if it has the only text, and only its name if it repeats details that go back whole and unsigned.
    """
    if not text_of(structured).strip():
        return by_form(field)
    details = kept.get(Details.name)
    is_mirrored = details and details == structured[Details.name] and details.text and not details.signatures
    return by_form(Mirror().thought(field.form)) if is_mirrored else {}


def read_call(call: Object) -> Call:
    function = mapping(call.get("function") or call.get("custom"))
    arguments = function.get("arguments", function.get("input"))
    return Call(string(call.get("id")), string(function.get("name")), arguments_text(arguments))
