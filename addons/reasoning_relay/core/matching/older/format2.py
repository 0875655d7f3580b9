"""Format 2, of release 0.2.0. It sealed its reasoning, but a guessed question and answer opened the seal.

A record's locks are, in this order: its ticket's, if it has one; one for each unguessable call id; a weak one for each
version of its answer; and one more if its request had no question. The upgrade cannot open any of them. It leaves the
strong ones as they are, and seals the rest under the record's inputs.
"""

import hashlib
import json
import re
import zlib
from base64 import b64decode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product

from ...model import Message, Object, originals
from ...offload import let_other_threads_run
from ...open_webui.prompts import opens_turn, split_personal_part, take_off_templates
from ...wire.jsontext import dumps, hash_value
from ..clock import MOMENT, utc_offsets_of
from ..keys import Step
from ..record import Record, decrypt, seal, unseal
from ..scope import digest
from .shared import (
    Kept,
    Keys,
    OldReply,
    as_bytes,
    as_record,
    fused_results,
    kept_of,
    newest_question,
    plain,
    scoped,
    sha256,
    shape_of,
    words_of,
)

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
DATE = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|{_MONTH} \d\d?,? \d{{4}}|\d\d? {_MONTH},? \d{{4}}"
_DAYS = re.compile(rf"\b(?:{DATE}|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day)(?!\d)")
TIMES = re.compile(r"(?<![\d:])\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\s?[AaPp][Mm]\b)?")
_NOW = "~"  # marks a date or time that was the current one


def sealed(old: Object, payload: bytes) -> Record:
    locks = old.get("locks", [])
    strong = bool(old.get("has_ticket")) + _has_a_call_lock(old)
    weak_locks, new_locks = seal({"locks": locks[strong:]}, _secrets_in(old))
    kept = Kept(
        format=2,
        loop=old["loop"],
        questions=[old.get("question", "")],
        parents=old.get("given", ()),
        lesson=old.get("lesson", ""),
        joined=old.get("joined", ()),
        is_fusable=bool(old.get("fused_earlier")),
        has_ticket=old.get("has_ticket", False),
        locks=locks[:strong],
        weak_locks=weak_locks.hex(),
    )
    return as_record(old, old["keys"], payload, new_locks, kept)


def _secrets_in(old: Object) -> Iterator[str]:
    if not old.get("inputs"):  # no request can be said to hold them
        return
    system, timeless, moments, tools, earlier, question, documents = old["inputs"]
    moments = [_NOW if moment.startswith(_NOW) else moment for moment in moments]
    for history in filter(None, (earlier, old.get("fused_earlier"))):
        rest = tools, history, question, *documents
        yield _secret(system, *rest)
        if _NOW in moments:
            yield _secret(timeless, *moments, *rest)


def _secret(*inputs: str) -> str:
    return digest(*inputs, size=64)


def _has_a_call_lock(old: Object) -> bool:
    """Whether a call id can open the record.

    It shows only in the counts: a call id has one lock and one address, and a version of the answer has several.

    False if a record with no call id could have these counts.
    """
    tickets, is_a_later_reply = bool(old.get("has_ticket")), bool(old.get("depth"))
    locks = len(old.get("locks", ())) - tickets
    addresses = len(old["keys"]) - tickets - 2  # two are its id and its place
    prompts = [len(set(old["inputs"][:2]))] if old.get("inputs") else [1, 2]  # with its clock, and without
    histories = 2 if old.get("fused_earlier") else 1
    for prompt_count in prompts:
        per_version = 1 + is_a_later_reply + bool(old["chat"]) + prompt_count * histories
        per_resealed_version = per_version + 2  # a record of format 1 that 0.2.0 sealed kept its old addresses too
        if addresses == locks * per_version or addresses >= locks * per_resealed_version:
            return False
        versions_if_no_question = locks - 1
        if is_a_later_reply and addresses / (versions_if_no_question or 1) in (per_version, per_resealed_version):
            return False
    return locks > 1


def open_strong_lock(record: Record, secrets: Iterable[str]) -> OldReply | None:
    """Opens a record with a ticket, or with the secret of a call."""
    return _open_any(record, kept_of(record).locks, secrets)


def open_weak_lock(record: Record, input_secrets: Iterable[str], answer_secret: str) -> OldReply | None:
    weak_locks = bytes.fromhex(kept_of(record).weak_locks)
    for secret in input_secrets:
        if data := unseal(weak_locks, record.locks, secret):
            return _open_any(record, json.loads(data)["locks"], [answer_secret])
    return None


def answer_secret(scope: str, shape: str, asked: str) -> str:
    """The secret that an answer and its inputs give. It opens a weak lock."""
    return f"text {scope} {shape} {take_off_templates(plain(asked))[0]}"


def _open_any(record: Record, locks: Sequence[str], secrets: Iterable[str]) -> OldReply | None:
    for secret, lock in product(secrets, locks):
        if key := decrypt(sha256(f"lock {secret}"), b64decode(lock), record.id.encode()):
            return open_with_key(record, key)
    return None


def open_with_key(record: Record, key: bytes) -> OldReply | None:
    data = decrypt(key, record.payload, record.id.encode())
    return OldReply(record, json.loads(zlib.decompress(data))) if data else None


class Trace:
    """Walks through a history, and makes the digests of it that release 0.2.0 made."""

    def __init__(self, messages: Sequence[Message], scope: str, tools: object, now: float) -> None:
        self._messages, self._scope, self._now = messages, scope, now
        self._tools = scoped(scope, "tools", dumps(tools))[:16]
        self._system = hashlib.sha256(scope.encode())
        self._timeless = self._system.copy()  # the system prompt without its dates and times
        self._moments: list[str] = []  # a digest of each of those, or _NOW
        self._earlier = self._system.copy()  # all other messages so far but the text of the question
        self._asked = ""
        self._turn = [""]  # `_earlier` as the turn began, and then each of its messages but the replies
        newest = newest_question(messages)
        # A reply may have had no documents, or those that now stand around the newest question.
        self._moved_documents = {(), self._documents(newest, False), self._documents(newest, True)}

    def keys_of(self, steps: Mapping[int, Step]) -> Iterator[tuple[Step, Keys]]:
        """The keys of these steps, which are given by their positions among the messages."""
        for at, message in enumerate(self._messages):
            let_other_threads_run(at)
            if at in steps:
                yield steps[at], self._keys(at, steps[at])
            self._add(message, self._messages[at - 1] if at else None)

    def _add(self, message: Message, before: Message | None) -> None:
        if message.role == "system":
            text, rest = plain(message.text), _digest_with(message, message.name)
            timeless, moments = self._split_moments(text)
            self._system.update(sha256(text) + rest)
            self._timeless.update(sha256(f"{len(moments)} {timeless}") + rest)
            self._moments += moments
        elif opens_turn(message, before):
            self._earlier.update(sha256(self._asked) + _digest_with(message, message.name))
            self._asked, self._turn = plain(message.text), [self._earlier.hexdigest()]
        else:
            own = _digest_of(message)
            self._earlier.update(own)
            if message.role != "assistant":
                self._turn.append(own.hex())

    def _keys(self, at: int, step: Step) -> Keys:
        scope, calls = self._scope, step.message.calls
        system, timeless = self._system.hexdigest()[:16], self._timeless.hexdigest()[:16]
        question = scoped(scope, "question", take_off_templates(self._asked)[0])[:16]
        histories = [self._earlier.hexdigest()[:16]]
        if (results := fused_results(self._messages, at, _digest_of)) is not None:
            histories.append(digest(*self._turn, *results, size=16))
        own_documents = self._documents(self._asked, may_cite_results=len(self._turn) > 1)
        rests = [
            (self._tools, history, question, *documents)
            for history, documents in product(histories, {own_documents, *self._moved_documents})
        ]
        shape = shape_of(step.text, calls)
        return Keys(
            addresses=[scoped(scope, "inputs", shape, one, histories[-1], question) for one in (system, timeless)],
            questions=[question],
            call_secrets=[f"call {scope} {shape_of(b'', [call])} {call.id}" for call in calls],
            input_secrets=[_secret(system, *rest) for rest in rests],
            clockless_secrets=[_secret(timeless, *self._moments, *rest) for rest in rests if _NOW in self._moments],
        )

    def _documents(self, text: str, may_cite_results: bool) -> tuple[str, ...]:
        documents = take_off_templates(text, may_cite_results)[1]
        return tuple(sorted({scoped(self._scope, "document", document)[:12] for document in documents}))

    def _split_moments(self, prompt: str) -> tuple[str, list[str]]:
        """The prompt with `#` for each date, weekday and time, and those. Only today's kind of clock counts as now."""
        common, personal = split_personal_part(prompt)
        lines, moments = [], []
        for line in common.split("\n"):
            clocks = [moment[0] for moment in MOMENT.finditer(line) if utc_offsets_of(moment, self._now)]
            current = _take_moments_from(" ".join(clocks))[1]
            timeless, texts = _take_moments_from(line)
            lines.append(timeless)
            moments += [_NOW if text in current else scoped(self._scope, "moment", text)[:8] for text in texts]
        return "\n".join(lines) + personal, moments


def _take_moments_from(line: str) -> tuple[str, list[str]]:
    without_days = _DAYS.sub("#", line)
    return TIMES.sub("#", without_days), _DAYS.findall(line) + TIMES.findall(without_days)


def _digest_of(message: Message) -> bytes:
    return _digest_with(message, words_of(message))


def _digest_with(message: Message, text: str) -> bytes:
    """The running digest with one more message, in which `text` stands for the message's own."""
    running = hashlib.sha256(as_bytes(text))
    if message.attachments or message.thoughts:
        running.update(b"\xff")
        hash_value(running.update, [message.attachments, originals(message.thoughts)])
    return running.digest() + message.role.encode()
