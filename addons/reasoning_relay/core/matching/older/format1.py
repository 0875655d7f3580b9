"""Format 1, of release 0.1.0. It stored reasoning in the clear, and left tools, dates and times out of its digests.

A record's addresses are, in this order:

| How many                         | Address | Made from the scope and                             |
|----------------------------------|---------|-----------------------------------------------------|
| 1                                | its id  |                                                     |
| 1 for each unguessable call id   | call    | that id                                             |
| 1 for each version of its answer | shape   | that version                                        |
| 1 for each version               | trail   | that version and the earlier replies                |
| 1 for each version               | exact   | that version and all its inputs                     |
| as many again, if it is fusable  | exact   | the same, as it looks once its turn's steps are one |
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...model import Json, Message, Object, originals
from ...offload import let_other_threads_run
from ...open_webui.prompts import opens_turn, split_personal_part, take_off_templates, with_templates_of
from ..keys import Step
from ..record import Record, seal, unseal
from ..scope import digest
from .shared import (
    Kept,
    Keys,
    OldReply,
    as_bytes,
    as_record,
    fused_results,
    hidden,
    newest_question,
    plain,
    scoped,
    sha256,
    shape_of,
    with_hidden,
    words_of,
)

_FIELDS = "id keys created source loop parent asked origin context previous results depth prefix user chat"
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_YEAR = r"20(?:2[4-9]|[3-9]\d)"
MOMENTS = re.compile(  # what it left out of a system prompt
    rf"\b(?:{_YEAR}[-/.]\d\d?[-/.]\d\d?T?|\d\d?[-/.]\d\d?[-/.]{_YEAR}|{_MONTH} \d\d?,? {_YEAR}|\d\d? {_MONTH},? {_YEAR}"
    r"|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day)|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\s?[AaPp][Mm]\b)?"
)


def named(values: Sequence[Json]) -> Object:
    return dict(zip(_FIELDS.split(), values, strict=True))


def named_from_format_2(fields: Object) -> Object:
    """Reads a record of format 1 that is spelt as in format 2.

    Release 0.2.0 wrote a record of format 1 so, still unsealed, if the database lost it under a running chat.
    """
    context, asked, origin = fields["format1"]
    return {"parent": "", "depth": 0, "prefix": "", **fields, "context": context, "asked": asked, "origin": origin}


def sealed(old: Object, reasoning: bytes) -> Record:
    """Seals a record of format 1.

    `asked` describes its question, and `origin` the same before any tool's citations were put around it.
    """
    _, asked, first_line, last_line, has_sources = old["asked"]
    questions = list(dict.fromkeys([asked, old["origin"][1]]))
    secrets = [f"{old['context']} {question}" for question in questions]
    addresses = list(old["keys"])
    for first, second in _secret_pairs(len(addresses) - 1, old["depth"]):
        secrets.append(f"{old['keys'][first]} {old['keys'][second]}")
        for position in (first, second):
            addresses[position] = hidden(old["keys"][position])
    if has_sources:  # they are retrieved anew each time, and the question has no digest without them
        questions.append(first_line + last_line)
    payload, locks = seal({"thoughts": json.loads(reasoning), "prefix": old["prefix"]}, secrets)
    kept = Kept(1, old["loop"], questions, parents=[old["parent"]] if old["parent"] else [])
    return as_record(old, addresses, payload, locks, kept)


def _secret_pairs(count: int, depth: int) -> Iterator[tuple[int, int]]:
    """The positions of the addresses that become keys: one pair for its call id, and one for fused steps.

    It takes two, since SQLite now and then leaves a copy of a deleted address in the unused part of a page.
    Only `count`, the number of addresses after the id, tells whether the first is a call's or a guessable shape.
    """
    if count == 3:  # one version, and no call
        return
    may_be_fusable = depth > 0
    if count % 3 == 0 or (may_be_fusable and count % 4 == 0):
        # If it has no call, the second is its first exact address, so the pair still takes all its inputs.
        versions = count // 3 if count % 3 == 0 else count // 4
        yield 1, 1 + 2 * versions
    else:
        yield 1, 2
    if may_be_fusable:
        yield 1, count


def open_with(record: Record, secrets: Iterable[str]) -> OldReply | None:
    for secret in secrets:
        if data := unseal(record.payload, record.locks, secret):
            return OldReply(record, json.loads(data))
    return None


class Trace:
    """Walks through a history, and makes the digests of it that release 0.1.0 made."""

    def __init__(self, messages: Sequence[Message], scope: str, chat: str) -> None:
        self._messages, self._scope = messages, scope
        self._newest_question = newest_question(messages)
        self._context = hashlib.sha256(f"{scope}{chat}".encode())  # all so far but the text of the question
        self._trail = self._context.copy()  # the replies so far
        self._asked = ""
        self._turn = [""]  # the context as the turn began, and then each of its messages but the replies
        self._has_moments = False

    def keys_of(self, steps: Mapping[int, Step]) -> Iterator[tuple[Step, Keys]]:
        """The keys of these steps, which are given by their positions among the messages."""
        for at, message in enumerate(self._messages):
            let_other_threads_run(at)
            if at in steps:
                yield steps[at], self._keys(at, steps[at])
            self._add(message, self._messages[at - 1] if at else None)

    def _add(self, message: Message, before: Message | None) -> None:
        if opens_turn(message, before):
            self._context.update(sha256(self._asked) + _digest_with(message, ""))
            self._asked, self._turn = plain(message.text), [self._context.hexdigest()]
            return
        own = _digest_of(message)
        self._context.update(own)
        if message.role == "assistant":
            self._trail.update(own)
        else:
            self._turn.append(own.hex())
        if message.role == "system" and MOMENTS.search(split_personal_part(message.text)[0]):
            self._has_moments = True

    def _keys(self, at: int, step: Step) -> Keys:
        scope, calls = self._scope, step.message.calls
        versions = [shape_of(step.text, calls)]
        if calls and step.text:  # a client may drop the calls
            versions.append(shape_of(step.text, ()))
        call_addresses = [scoped(scope, "call", call.id) for call in calls]
        shapes = [scoped(scope, "shape", version) for version in versions]
        trails = [scoped(scope, "trail", version, self._trail.hexdigest()[:16]) for version in versions]

        question = take_off_templates(self._asked)[0]
        wordings = [self._asked, question, with_templates_of(question, self._newest_question)]
        asked = [self._text_digest(wording) for wording in dict.fromkeys(wordings)]
        first_line, last_line = question.partition("\n")[0], question.rpartition("\n")[2]
        outer_lines = self._text_digest(first_line.strip())[:8] + self._text_digest(last_line.strip())[:8]

        context = self._context.hexdigest()[:16]
        exact = [scoped(scope, "exact", versions[0], context, asked[0])]
        input_secrets = [f"{context} {one}" for one in asked]
        if (results := fused_results(self._messages, at, _digest_of)) is not None:
            fused = [scoped(scope, "exact", version, digest(*self._turn, *results), asked[0]) for version in versions]
            exact.append(fused[0])
            input_secrets += _pairs([*call_addresses[:1], shapes[0]], fused)
        return Keys(
            addresses=with_hidden(exact),
            questions=[*asked, outer_lines],
            call_secrets=_pairs(call_addresses[:1], [*call_addresses[1:], *shapes, *trails]),
            input_secrets=[] if self._has_moments else input_secrets,
            clockless_secrets=input_secrets if self._has_moments else [],
        )

    def _text_digest(self, text: str) -> str:
        return scoped(self._scope, "text", text)[:16]


def _pairs(firsts: Sequence[str], seconds: Sequence[str]) -> list[str]:
    """The secrets that `_secret_pairs` can have made of these addresses."""
    return [f"{first} {second}" for first in firsts for second in seconds]


def _digest_of(message: Message) -> bytes:
    if message.role == "user":
        return _digest_with(message, "") + sha256(message.text)
    if message.role == "system":
        common, personal = split_personal_part(message.text)
        return _digest_with(message, plain(MOMENTS.sub("#", common) + personal))
    return _digest_with(message, words_of(message))


def _digest_with(message: Message, text: str) -> bytes:
    """The running digest with one more message, in which `text` stands for the message's own."""
    running = hashlib.sha256(as_bytes(text))
    if message.attachments or message.thoughts:
        running.update(b"\xff" + json.dumps([message.attachments, originals(message.thoughts)]).encode())
    return running.digest() + message.role.encode()
