"""All that the relay knows of the store formats that releases 0.1.0 (format 1) and 0.2.0 (format 2) wrote.

Their digests are one-way, so a record can be filed under today's keys only when a request brings its secrets. Until
then `sealed` keeps it safe, and `OlderSearch` looks for it after a miss. The digests in this file must never change.
"""

import hashlib
import json
import re
import zlib
from base64 import b64decode
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import NamedTuple

from .. import reasons
from ..dialects import join_thoughts, thoughts_from
from ..model import Call, Json, Message, Object, Thoughts, originals, text_of
from ..open_webui.prompts import opens_turn, split_personal_part, take_off_templates, with_templates_of
from ..open_webui.replies import parsed_arguments, results_of_fused_steps, without_spaces
from ..wire.jsontext import dumps, hash_value
from .clock import DATE, MOMENT, TIME, WEEKDAY, utc_offsets_of
from .filing import file_reply
from .keys import CALL_ID, SAME_INPUTS, TICKET, Step
from .matcher import Match, Search
from .record import Contents, Opened, Record, decrypt, seal, unseal
from .scope import account_of, digest

_FIELDS_1 = "id keys created source loop parent asked origin context previous results depth prefix user chat".split()  # noqa: SIM905
_MONTH, _YEAR = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}", r"20(?:2[4-9]|[3-9]\d)"
_MOMENTS_1 = re.compile(
    rf"\b(?:{_YEAR}[-/.]\d\d?[-/.]\d\d?T?|\d\d?[-/.]\d\d?[-/.]{_YEAR}|{_MONTH} \d\d?,? {_YEAR}|\d\d? {_MONTH},? {_YEAR}"
    rf"|{WEEKDAY})|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\s?[AaPp][Mm]\b)?"
)
_DATES_2, _TIMES_2, _NOW = re.compile(rf"\b(?:{DATE}|{WEEKDAY})(?!\d)"), re.compile(TIME), "~"
_IDENTIFIER_OR_DATE = re.compile(rf"\b(?:[^\W_]+(?:_+[^\W_]+)+|[a-z]+[A-Z]\w*|{DATE})\b|(?<=`)[\w.-]+(?=`)")


# The upgrade. It needs no secret: each format kept its digests of the inputs in the clear, and they become the key.


def addresses_in(fields: Json) -> list[str]:
    """Those that an old record is filed under until it is sealed."""
    return list(fields[1] if isinstance(fields, list) else fields["keys"])


def sealed(fields: Json, text: bytes) -> Record:
    """An old record, with nothing left in it that can be read or guessed."""
    if isinstance(fields, list):
        return _sealed_1(dict(zip(_FIELDS_1, fields, strict=True)), json.loads(zlib.decompress(text)))
    return _sealed_2(fields, text)


def _sealed_1(old: Object, reasoning: Object) -> Record:
    """Its keys are its id, one for each random call id, and then three or four for each version of its answer."""
    keys, count = list(old["keys"]), len(old["keys"]) - 1
    secrets = [keys[-1], *(f"{old['context']} {asked[1]}" for asked in (old["asked"], old["origin"]))]
    keys[-1] = digest("sealed", keys[-1])
    if count % 3:
        # With four, the first may be a digest of a repeated call, which could be guessed if it stood alone.
        is_ambiguous = count % 4 == 0 and old["depth"]
        secrets.append(f"{keys[1]} {old['previous']} {old['results']}" if is_ambiguous else keys[1])
        keys[1] = digest("sealed", keys[1])
    payload, locks = seal({"thoughts": reasoning, "prefix": old["prefix"]}, secrets)
    questions = [old["asked"][1], old["origin"][1], *(["".join(old["asked"][2:4])] if old["asked"][4] else [])]
    kept = {"format": 1, "loop": old["loop"], "questions": questions, "given": [old["parent"]] * bool(old["parent"])}
    return _record(old, keys, payload, locks, kept)


def _sealed_2(old: Object, payload: bytes) -> Record:
    """Its locks are a ticket's, one for each random call id, and then those that its question and answer open."""
    locks, secrets = old.get("locks", []), []
    if inputs := old.get("inputs"):
        system, timeless, moments, tools, earlier, question, documents = inputs
        masked = [_NOW if moment.startswith(_NOW) else moment for moment in moments]
        for before in filter(None, (earlier, old.get("fused_earlier"))):
            secrets += _secrets_2(system, timeless, masked, [tools, before, question, *documents])
    weak_locks, new_locks = seal({"locks": locks}, secrets)
    kept = {name: old[name] for name in ("loop", "lesson", "given", "joined", "has_ticket") if old.get(name)}
    kept |= {"format": 2, "questions": [old.get("question", "")], "is_fusable": bool(old.get("fused_earlier"))}
    kept |= {"weak_locks": weak_locks.hex(), "locks": locks[: bool(old.get("has_ticket")) + _has_a_call_lock(old)]}
    return _record(old, old["keys"], payload, new_locks, kept)


def _has_a_call_lock(old: Object) -> bool:
    """It shows only in the counts: a call id has one lock and one key, and a version of the answer has several keys."""
    keys, locks = (len(old.get(name, ())) - bool(old.get("has_ticket")) for name in ("keys", "locks"))
    keys -= 2  # its id and its place
    prompts = [len(set(old["inputs"][:2]))] if old.get("inputs") else [1, 2]
    histories = 2 if old.get("fused_earlier") else 1
    per_version = [1 + bool(old.get("depth")) + bool(old["chat"]) + count * histories for count in prompts]
    # A step that had no question has one lock more, and no key for it.
    return all(keys < each * locks and keys != each * (locks - 1) for each in per_version)


def _secrets_2(system: str, timeless: str, moments: Sequence[str], rest: Sequence[str]) -> list[str]:
    return [digest(system, *rest, size=64), *([digest(timeless, *moments, *rest, size=64)] if _NOW in moments else [])]


def _record(old: Object, addresses: Sequence[str], payload: bytes, locks: tuple[str, ...], kept: Object) -> Record:
    known = old["created"], old["source"], old["user"], old["chat"]
    return Record(old["id"], tuple(addresses), *known, payload, locks, older=kept)


# Finding them again.


class _Reply(NamedTuple):
    record: Record
    contents: Object  # as its format sealed them

    @property
    def thoughts(self) -> Thoughts:
        return thoughts_from(self.contents["thoughts"])

    @property
    def shown(self) -> str:
        return text_of({form: thought for form, thought in self.thoughts.items() if form != "carried"})


class _Keys(NamedTuple):
    """Of one message, in one format."""

    addresses: list[str]
    questions: list[str]
    of_calls: list[str]  # secrets
    of_inputs: list[str]


class OlderSearch:
    def __init__(self, search: Search, steps: Sequence[Step]) -> None:
        self._found, self._search, self._history = search.found, search, search.history
        request, scope = self._history.request, self._history.scope
        # Format 1 took a whole token for the account, even one that can rotate.
        accounts = account_of(request, request.headers.get("authorization", "")), scope.account
        self._scope_1, self._scope_2 = (digest(account, scope.user, size=32) for account in accounts)
        self._steps = {step.place.depth: step for step in steps}
        self._shapes = {number: _shape(step.text, step.message.calls) for number, step in self._steps.items()}
        self._addresses: dict[int, list[str]] = {}
        self._keys: dict[int, list[_Keys]] = {}
        self._proven: set[str] = set()
        self._counted = 0  # matches whose old ids are in `_proven`
        self.copies: list[Record] = []  # of those that were proven, under today's keys

    def first_addresses(self) -> list[str]:
        """Those that take no digest of the prompt. If they find nothing, that work is spared."""
        for number, step in self._steps.items():
            addresses = self._addresses[number] = [digest("ticket", ticket) for ticket in step.brought.tickets]
            for scope in {self._scope_1, self._scope_2}:
                keys = [
                    _key(scope, "shape", self._shapes[number]),
                    *(_key(scope, "call", call.id) for call in step.message.calls),
                ]
                addresses += keys + [digest("sealed", key) for key in keys]
        return [address for addresses in self._addresses.values() for address in addresses]

    def further_addresses(self) -> list[str]:
        """Among many look-alikes, a message's own record is found by its inputs."""
        wanted = [number for number in self._steps if self._candidates(number)]
        self._keys = {number: [] for number in wanted}
        for messages in self._readings() if wanted else ():
            for keys in (self._keys_1(messages), self._keys_2(messages)):
                for number, found in keys:
                    self._keys[number].append(found)
                    self._addresses[number] += found.addresses
        joined = [id for number in wanted for one in self._candidates(number) for id in _of(one).get("joined", ())]
        return joined + [address for keys in self._keys.values() for found in keys for address in found.addresses]

    def match(self, step: Step, given: str, earlier: Sequence[Match]) -> Match | None:
        number = step.place.depth
        if number not in self._keys or not self._search.is_complete:
            return None
        self._proven.update(
            id for one in earlier[self._counted :] for old in one.replies for id in old.contents.replaces
        )
        self._counted = len(earlier)
        if replies := self._by_tickets(step):
            return self._copied(TICKET, step, replies, [], given)
        proof, twins = CALL_ID, self._by_call_id(step)
        if not twins:
            proof, twins = SAME_INPUTS, self._by_inputs(step)
        if not twins:
            return None
        reply = twins.pop()
        has_lost_its_ticket = _of(reply.record).get("has_ticket") and not step.brought.tickets
        if has_lost_its_ticket and self._has_tickets and self._is_own(reply.record):
            return Match(reasons.THOUGHT_DELETED)  # a ticket goes only with its thought
        return self._copied(proof, step, self._with_joined(step, reply), twins, given)

    @cached_property
    def _has_tickets(self) -> bool:
        return any(step.brought.tickets for step in self._history.steps)

    def _candidates(self, number: int) -> list[Record]:
        records = (record for address in self._addresses[number] for record in self._found.get(address, ()))
        return list({record.id: record for record in records if record.older}.values())

    def _is_own(self, record: Record) -> bool:
        target = self._history.target
        source_1 = digest(self._scope_1, target.path.rstrip("/"), target.model, size=16)
        return record.source in (self._history.source, source_1)

    def _by_tickets(self, step: Step) -> list[_Reply]:
        candidates = self._candidates(step.place.depth)
        opened = [
            _open_2(record, _of(record).get("locks", ()), ticket)
            for ticket in step.brought.tickets
            for record in candidates
        ]
        return list({reply.record.id: reply for reply in opened if reply}.values())

    def _by_call_id(self, step: Step) -> list[_Reply]:
        number, history = step.place.depth, self._history
        keys = self._keys[number]
        replies = [
            reply
            for record in self._candidates(number)
            if (reply := _open(record, [secret for found in keys for secret in found.of_calls], text_secret=""))
        ]
        if len(replies) != 1 or any(self._found.get(key.address) for key in step.call_keys):
            return []
        record, shape = replies[0].record, _key(self._scope_1, "shape", self._shapes[number])
        has_its_question = any(question in _of(record)["questions"] for found in keys for question in found.questions)
        has_its_call = _of(record)["format"] == 2 or shape in record.addresses  # format 2's secret holds the call
        return replies if has_its_call and (history.is_in_the_running_turn(step) or has_its_question) else []

    def _by_inputs(self, step: Step) -> list[_Reply]:
        """The best is last."""
        number = step.place.depth
        secrets = [secret for found in self._keys[number] for secret in found.of_inputs]
        shapes = {_key(scope, "shape", self._shapes[number]) for scope in (self._scope_1, self._scope_2)}
        shapes |= {digest("sealed", shape) for shape in shapes}
        question = take_off_templates(self._question_of(step))[0]
        text_secret = f"text {self._scope_2} {self._shapes[number]} {question}"
        opened = [_open(one, secrets, text_secret) for one in self._candidates(number) if shapes & set(one.addresses)]
        replies = [reply for reply in opened if reply and self._holds_what_it_was_given(step, reply.record)]
        thought = without_spaces(step.brought.text)
        replies = [reply for reply in replies if thought and without_spaces(reply.shown) == thought] or replies
        # Format 1 did not record tools or dates. A twin, or a name from nowhere, shows that it had more inputs.
        oldest = [reply for reply in replies if _of(reply.record)["format"] == 1]
        if len({dumps(reply.contents) for reply in oldest}) > 1 or any(map(self._names_the_unknown, oldest)):
            replies = [reply for reply in replies if reply not in oldest]
        return sorted(replies, key=lambda reply: (self._is_own(reply.record), reply.record.created))

    def _question_of(self, step: Step) -> str:
        start = step.place.turn_start
        return _plain(self._history.messages[start - 1].text) if start else ""

    def _is_fused(self, step: Step) -> bool:
        return self._search.as_fused(step) is not None

    def _holds_what_it_was_given(self, step: Step, record: Record) -> bool:
        if _of(record)["format"] == 1 and self._is_fused(step):  # it names only the step that the client has dropped
            return True
        return all(id in self._proven or id in self._joined_to(step, record) for id in _of(record).get("given", ()))

    def _joined_to(self, step: Step, record: Record) -> Sequence[str]:
        is_apart = _of(record).get("is_fusable") and not self._is_fused(step)
        return () if is_apart else _of(record).get("joined", ())

    def _names_the_unknown(self, reply: _Reply) -> bool:
        return any(name not in self._all_text for name in _IDENTIFIER_OR_DATE.findall(text_of(reply.thoughts)))

    @cached_property
    def _all_text(self) -> str:
        history = self._history
        texts = [text for message in history.messages for text in (message.text, *map(" ".join, message.calls))]
        return " ".join([dumps(history.tools), *texts, *(step.brought.text for step in history.steps)])

    def _with_joined(self, step: Step, last: _Reply) -> list[_Reply]:
        """Where the client has made one message of several replies, the last of them holds the keys of the others."""
        keys = last.contents.get("keys_of", {})
        records = [record for id in self._joined_to(step, last.record) for record in self._found.get(id, ())]
        return [*filter(None, (_decrypt_2(record, bytes.fromhex(keys.get(record.id, ""))) for record in records)), last]

    def _copied(self, proof: str, step: Step, replies: list[_Reply], twins: list[_Reply], given: str) -> Match:
        """The old record stays, as it may be another chat's too."""
        old, sealed = replies[-1]
        contents = Contents(
            reasoning=originals(reduce(join_thoughts, [reply.thoughts for reply in replies])),
            replaces=[reply.record.id for reply in (*replies, *twins)],
            loop=_of(old)["loop"],
            lesson=_of(old).get("lesson", ""),
            **{name: sealed[name] for name in ("why_empty", "prefix", "memo") if name in sealed},
        )
        as_replied = (self._search.as_fused(step) or step).with_thought("".join(reply.shown for reply in replies))
        if proof != CALL_ID:  # another old record may have the same ids, and the copy's keys would not show that
            as_replied = as_replied.with_calls([call._replace(id=str(n)) for n, call in enumerate(step.message.calls)])
        is_secret = proof != SAME_INPUTS
        copy = file_reply(digest("copy", old.id), self._history, as_replied, contents, None if is_secret else given)
        record = replace(copy.record, created=old.created, user=old.user, chat=old.chat) if self._is_own(old) else old
        self.copies += [record] if self._is_own(old) else []
        return Match(proof, [Opened(record, copy.contents)], is_secret=is_secret)

    # The digests of the inputs, as each format made them.

    def _readings(self) -> Iterator[Sequence[Message]]:
        """Both formats counted the client's own thoughts as inputs. It may have begun to bring those since."""
        history = self._history
        yield history.messages
        if history.brings_thoughts:
            messages = list(history.messages)
            for at, step in zip(history.replies, history.steps, strict=True):
                others = {form: one for form, one in step.message.thoughts.items() if form != step.brought.form}
                messages[at] = step.message._replace(thoughts=others)
            yield messages

    def _keys_1(self, messages: Sequence[Message]) -> Iterator[tuple[int, _Keys]]:
        scope, number = self._scope_1, 0
        context = hashlib.sha256(f"{scope}{self._history.scope.chat}".encode())
        asked, turn, previous, results = "", [""], b"", list[bytes]()
        newest = next((_plain(message.text) for message in reversed(messages) if message.role == "user"), "")
        for at, message in enumerate(messages):
            if message.role == "assistant":
                if number in self._keys:
                    question = take_off_templates(asked)[0]
                    wordings = [
                        _key(scope, "text", one)[:16] for one in (asked, question, with_templates_of(question, newest))
                    ]
                    lines = [line.strip() for line in (question.partition("\n")[0], question.rpartition("\n")[2])]
                    contexts = [context.hexdigest()[:16]]
                    contexts += [digest(*turn, *later) for later in _fused_results(messages, at, _digest_1)]
                    exact = [_key(scope, "exact", self._shapes[number], one, wordings[0]) for one in contexts]
                    before = f"{_brief(scope, [previous])} {_brief(scope, results)}"
                    calls = [_key(scope, "call", call.id) for call in message.calls]
                    yield (
                        number,
                        _Keys(
                            addresses=exact + [digest("sealed", key) for key in exact],
                            questions=[*wordings, "".join(_key(scope, "text", line)[:8] for line in lines)],
                            of_calls=calls + [f"{call} {before}" for call in calls],
                            of_inputs=exact + [f"{contexts[0]} {wording}" for wording in wordings],
                        ),
                    )
                context.update(previous := _digest_1(message))
                number, results = number + 1, []
            elif opens_turn(message, messages[at - 1] if at else None):
                context.update(_sha256(asked) + _digest_1(message)[:-32])
                asked, turn = _plain(message.text), [context.hexdigest()]
            else:
                context.update(own := _digest_1(message))
                turn.append(own.hex())
                results += [own] if message.role == "tool" else []

    def _keys_2(self, messages: Sequence[Message]) -> Iterator[tuple[int, _Keys]]:
        scope, number = self._scope_2, 0
        system, timeless, earlier = (hashlib.sha256(scope.encode()) for _ in range(3))
        tools, asked, turn, moments = _key(scope, "tools", dumps(self._history.tools))[:16], "", [""], list[str]()
        newest = next((_plain(message.text) for message in reversed(messages) if message.role == "user"), "")
        held = {(), *(self._documents_2(newest, may_cite_results) for may_cite_results in (False, True))}
        for at, message in enumerate(messages):
            if message.role == "assistant":
                if number in self._keys:
                    question = _key(scope, "question", take_off_templates(asked)[0])[:16]
                    prompts = system.hexdigest()[:16], timeless.hexdigest()[:16]
                    histories = [earlier.hexdigest()[:16]]
                    histories += [digest(*turn, *later, size=16) for later in _fused_results(messages, at, _digest_2)]
                    rests = [
                        [tools, before, question, *documents]
                        for before in histories
                        for documents in {*held, self._documents_2(asked, may_cite_results=len(turn) > 1)}
                    ]
                    shape = self._shapes[number]
                    yield (
                        number,
                        _Keys(
                            addresses=[_key(scope, "inputs", shape, one, histories[-1], question) for one in prompts],
                            questions=[question],
                            of_calls=[f"call {scope} {_shape(b'', [call])} {call.id}" for call in message.calls],
                            of_inputs=[secret for rest in rests for secret in _secrets_2(*prompts, moments, rest)],
                        ),
                    )
                earlier.update(_digest_2(message))
                number += 1
            elif message.role == "system":
                without_moments, found = self._split_moments_2(_plain(message.text))
                system.update(_sha256(_plain(message.text)) + _digest_2(message, message.name))
                timeless.update(_sha256(f"{len(found)} {without_moments}") + _digest_2(message, message.name))
                moments += found
            elif opens_turn(message, messages[at - 1] if at else None):
                earlier.update(_sha256(asked) + _digest_2(message, message.name))
                asked, turn = _plain(message.text), [earlier.hexdigest()]
            else:
                earlier.update(own := _digest_2(message))
                turn.append(own.hex())

    def _documents_2(self, text: str, may_cite_results: bool) -> tuple[str, ...]:
        documents = take_off_templates(text, may_cite_results)[1]
        return tuple(sorted({_key(self._scope_2, "document", document)[:12] for document in documents}))

    def _split_moments_2(self, prompt: str) -> tuple[str, list[str]]:
        """The prompt with `#` for each date, weekday and time, and those. Only today's kind of clock counts as now."""
        common, personal = split_personal_part(prompt)
        lines, moments = [], []
        for line in common.split("\n"):
            clocks = " ".join(
                one[0] for one in MOMENT.finditer(line) if utc_offsets_of(one, self._history.request.time)
            )
            without_dates = _DATES_2.sub("#", line)
            texts = _DATES_2.findall(line) + _TIMES_2.findall(without_dates)
            moments += [_NOW if text in clocks else _key(self._scope_2, "moment", text)[:8] for text in texts]
            lines.append(_TIMES_2.sub("#", without_dates))
        return "\n".join(lines) + personal, moments


def _of(record: Record) -> Object:
    assert record.older
    return record.older


def _open(record: Record, secrets: Sequence[str], text_secret: str) -> _Reply | None:
    """A record of format 2 opens by a strong lock of its own or, given `text_secret`, by a weak one inside the seal."""
    older = _of(record)
    if older["format"] == 2 and not text_secret:
        return next(filter(None, (_open_2(record, older["locks"], secret) for secret in secrets)), None)
    payload = record.payload if older["format"] == 1 else bytes.fromhex(older["weak_locks"])
    if not (data := next(filter(None, (unseal(payload, record.locks, secret) for secret in secrets)), None)):
        return None
    contents = json.loads(data)
    return _Reply(record, contents) if older["format"] == 1 else _open_2(record, contents["locks"], text_secret)


def _open_2(record: Record, locks: Sequence[str], secret: str) -> _Reply | None:
    keys = (decrypt(_sha256(f"lock {secret}"), b64decode(lock), record.id.encode()) for lock in locks)
    return _decrypt_2(record, key) if (key := next(filter(None, keys), None)) else None


def _decrypt_2(record: Record, key: bytes) -> _Reply | None:
    data = decrypt(key, record.payload, record.id.encode())
    return _Reply(record, json.loads(zlib.decompress(data))) if data else None


def _key(scope: str, *parts: str) -> str:
    return _sha256(" ".join((scope, *parts))).hex()[:24]


def _brief(scope: str, digests: list[bytes]) -> str:
    return hashlib.sha256(b"".join([scope.encode(), *digests])).hexdigest()[:12]


def _sha256(text: str) -> bytes:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).digest()


def _plain(text: str) -> str:
    return text.replace("\0", "").strip()


def _shape(text: bytes, calls: Sequence[Call]) -> str:
    parts = [[call.name, arguments] for call in calls for arguments in parsed_arguments(call.arguments)]
    words = "".join(text.decode("utf-8", "surrogatepass").split())
    as_json = json.dumps(parts or words, sort_keys=True, ensure_ascii=False)
    return hashlib.sha256(as_json.encode("utf-16", "surrogatepass")).hexdigest()


def _fused_results(messages: Sequence[Message], at: int, digest_of: Json) -> list[list[str]]:
    """If the message is several steps fused, one list: the digests of the earlier steps' results."""
    count = results_of_fused_steps(messages, at)
    return [] if count is None else [[digest_of(result).hex() for result in messages[at + 1 : at + 1 + count]]]


def _words_of(message: Message) -> str:
    if message.role != "assistant":
        return _plain(message.text)
    calls = "".join([f"{call.id}\0{call.name}\0{call.arguments}\0" for call in message.calls])
    return calls + "".join(message.text.replace("\0", "").split())


def _digest_1(message: Message) -> bytes:
    """That of a user's message ends in a digest of its text."""
    text = "" if message.role == "user" else _words_of(message)
    if message.role == "system":
        common, personal = split_personal_part(message.text)
        text = _plain(_MOMENTS_1.sub("#", common) + personal)
    running = hashlib.sha256(text.encode("utf-8", "surrogatepass"))
    if message.attachments or message.thoughts:
        running.update(b"\xff" + json.dumps([message.attachments, originals(message.thoughts)]).encode())
    return running.digest() + message.role.encode() + (_sha256(message.text) if message.role == "user" else b"")


def _digest_2(message: Message, text: str | None = None) -> bytes:
    running = hashlib.sha256((_words_of(message) if text is None else text).encode("utf-8", "surrogatepass"))
    if message.attachments or message.thoughts:
        running.update(b"\xff")
        hash_value(running.update, [message.attachments, originals(message.thoughts)])
    return running.digest() + message.role.encode()
