"""Decides which stored reply each assistant message is. A miss is always better than a guess."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, chain, islice
from typing import NamedTuple

from ..model import Call
from .history import History, ticket_key
from .proofs import (
    HOLDS,
    NEVER_SEEN,
    PROOFS,
    SAME_ANSWER,
    SAME_QUESTION,
    STORE_DOWN,
    Case,
    Proof,
    by_chat_id,
    by_same_inputs,
    why_inputs_differ,
)
from .record import Finder, Found, Record
from .seal import Recalled, unlock, unlock_parent, unlock_with_key

TICKET_UNKNOWN = "its ticket is not in the store"
SAME_CALL_ID = "another reply has the same call id"
THOUGHT_DELETED = "the user deleted its thought"
SPLIT = "part of an earlier message"
_NO_OPENING = 80  # characters: a shorter answer, such as "No.", may just be how another one begins
_ANCESTORS = 8  # lookups for replies that a proven one names, and that no key of the history leads to


class Match(NamedTuple):
    why: str  # the proof, or the reason for the miss
    replies: Sequence[Recalled] = ()  # several if the client has joined them into one message
    is_secret: bool = False
    twins: Sequence[Recalled] = ()  # others that pass the same proof

    @property
    def record(self) -> Record | None:
        return self.replies[-1].record if self.replies else None

    @property
    def ids(self) -> list[str]:
        return [recalled.record.id for recalled in (*self.replies, *self.twins)]


async def match(history: History, store: Finder) -> list[Match]:
    """One match for each assistant message."""
    matches = await _by_evidence(history, await _by_tickets(history, store), store)
    if await _by_splitting(history, matches, store):
        matches = await _by_evidence(history, matches, store)
    await _add_joined_replies(history, matches, store)
    _leave_out_deleted(history, matches)
    _use_each_once(matches)
    return matches


def may_lack_its_last_reply(history: History, matches: list[Match]) -> bool:
    if not matches or not (record := matches[-1].record):
        return bool(matches) and matches[-1].why != THOUGHT_DELETED
    # An id that is a hash of the call seems unique for as long as the asker's own record is missing.
    is_in_a_loop = matches[-1].why == "call id" and history.messages[-1].role == "tool"
    return is_in_a_loop and not Case(history, history.replies[-1], {}).has_question(record)


def keys_of_last_reply(history: History) -> list[str]:
    at = history.replies[-1]
    calls, tickets = history.messages[at].calls, history.tickets.get(at, ())
    return [*map(ticket_key, tickets), *map(history.call_key, calls), *Case(history, at, {}).keys]


async def _by_evidence(history: History, matches: list[Match], store: Finder) -> list[Match]:
    """For the messages that are still unproven. Each step asks the store once, or not at all."""
    matches = await _by_call_ids(history, matches, store)
    if cases := await _gather_evidence(history, matches, store):
        _judge_in_order(cases, matches)
        if await _follow_parents(cases, matches, store):
            _judge_in_order(cases, matches)
        _choose_among_twins(matches)
    return matches


async def _by_tickets(history: History, store: Finder) -> list[Match]:
    keys = {ticket: ticket_key(ticket) for tickets in history.tickets.values() for ticket in tickets}
    if not keys:
        return [Match(NEVER_SEEN)] * len(history.replies)
    found = await store.find(list(keys.values()), unique=True)
    matches = []
    for at in history.replies:
        tickets = history.tickets.get(at, ())
        opened = [unlock(record, ticket) for ticket in tickets for record in found.get(keys[ticket], ())]
        replies = list({recalled.record.id: recalled for recalled in opened if recalled}.values())
        matches.append(Match("ticket", replies, True) if replies else Match(TICKET_UNKNOWN if tickets else NEVER_SEEN))
    return matches


async def _by_call_ids(history: History, matches: list[Match], store: Finder) -> list[Match]:
    """An id is proof only if no other reply has it, and only the whole store can tell that."""
    all_calls = [history.messages[at].calls for at in history.replies]
    unproven = {n: calls for n, calls in enumerate(all_calls) if calls and not matches[n].replies}
    keys = {call.id: history.call_key(call) for calls in unproven.values() for call in calls if call.id}
    found = await store.find(list(keys.values())) if keys else {}
    if doubtful := [history.replies[n] for n in unproven if history.tickets.get(history.replies[n])]:
        history.locate(doubtful)
    for n in unproven if store.is_complete else ():
        twins = [(call, found.get(keys.get(call.id, ""), [])) for call in unproven[n]]
        matches[n] = _by_call_id(Case(history, history.replies[n], found), twins) or matches[n]
    return matches


def _by_call_id(case: Case, candidates: list[tuple[Call, list[Record]]]) -> Match | None:
    """Several replies, if the client has merged their calls into one message."""
    alone = [(call, records[0]) for call, records in candidates if len(records) == 1]
    # The secret covers the call's name and arguments.
    opened = [unlock(record, case.history.call_secret(call)) for call, record in alone if _may_be_its_own(case, record)]
    if replies := {recalled.record.id: recalled for recalled in opened if recalled}:
        return Match("call id", list(replies.values()), True)
    return Match(SAME_CALL_ID) if any(len(records) > 1 for _, records in candidates) else None


def _may_be_its_own(case: Case, record: Record) -> bool:
    if case.history.tickets.get(case.at):  # either that is damaged, or its record has gone and the id is a hash
        return case.has_question(record) and case.looks_like(record)
    return not record.format1 or case.looks_like(record)  # one of format 1 has no lock


async def _gather_evidence(history: History, matches: list[Match], store: Finder) -> dict[int, Case]:
    """A case for each message that is still unproven. They share one `found`."""
    found: Found = {}
    cases = {n: Case(history, at, found) for n, at in enumerate(history.replies) if not matches[n].replies}
    if not cases:
        return cases
    history.locate([case.at for case in cases.values()])
    found |= await store.find([key for case in cases.values() for key in case.keys])
    # Among many twins, three kinds of record can be out of sight: its own, one of format 1, and one that is named.
    crowded = [case for case in cases.values() if case.is_crowded]
    known = {record.id: record for records in found.values() for record in records}
    proven = {id for found_match in matches for id in found_match.ids}
    named = {id for record in known.values() for id in record.given} - known.keys() - proven
    if more := [key for case in crowded for key in (*case.narrower_keys, *case.format1_keys)]:
        found |= await store.find(more + sorted(named))
    for case in cases.values():
        case.is_complete = store.is_complete
    return cases


def _judge_in_order(cases: dict[int, Case], matches: list[Match]) -> None:
    """From the first message to the last, as a proof can rest on the replies before it."""
    everything = {record.id: record for records in next(iter(cases.values())).found.values() for record in records}
    by_depth: dict[int, list[Record]] = {}
    for record in everything.values():
        by_depth.setdefault(record.depth, []).append(record)
    proven: set[str] = set()
    for n in range(len(matches)):
        if (case := cases.get(n)) and not matches[n].replies:
            case.proven = proven
            case.parents = [*matches[n - 1].replies, *matches[n - 1].twins] if n and matches[n - 1].is_secret else ()
            alike = _candidates(case, by_depth.get(case.place.depth, []))
            with_footer = None if alike else _without_footer(case)
            matches[n] = with_footer or _judge(case, alike, matches[n].why)
        proven.update(matches[n].ids)


def _candidates(case: Case, as_deep: list[Record]) -> list[Record]:
    """The records that look like it. Of all that other messages have found, only those at its depth can be its own."""
    records = list(case.found.get(case.shape_key, ()))
    if case.is_crowded:
        keys = case.place_key, *case.narrower_keys, *case.format1_keys
        records += filter(case.looks_like, chain(as_deep, *(case.found.get(key, ()) for key in keys)))
    return list({record.id: record for record in records}.values())


def _without_footer(case: Case) -> Match | None:
    """For a message like no stored reply. A filter may have added to the end of one that was made at this place."""
    here = case.found.get(case.place_key, [])
    lengths = {record.length for record in here if 0 < record.length < len(case.text)}
    lines = case.history.messages[case.at].text.splitlines() if lengths else []
    line_ends = set(accumulate(len("".join(line.split())) for line in lines))
    for length in sorted((length for length in lengths if length in line_ends or length >= _NO_OPENING), reverse=True):
        start = replace(case, length=length)
        if alike := list(filter(start.looks_like, here)):
            return _judge(start, alike, NEVER_SEEN)
    return None


def _judge(case: Case, candidates: list[Record], miss: str) -> Match:
    reasons = []
    for proof in PROOFS:
        if case.history.tickets.get(case.at) and proof.test is not by_chat_id:
            continue  # its own reply has gone from the store, so all that looks like it is a twin's
        results = [(record, proof.test(case, record)) for record in candidates]
        holding = [record for record, result in results if result == HOLDS]
        if holding and (passed := _opened(case, holding)):
            return _best_of(case, passed, proof)
        reasons += [result for _, result in results if result]
    return Match(_likeliest(case, candidates, reasons) if miss not in (TICKET_UNKNOWN, SAME_CALL_ID) else miss)


def _opened(case: Case, records: Iterable[Record]) -> list[Recalled]:
    return list(filter(None, map(case.unlock, records)))


def _best_of(case: Case, passed: list[Recalled], proof: Proof) -> Match:
    def rank(recalled: Recalled) -> tuple[bool, ...]:
        record, history = recalled.record, case.history
        is_own_chat = bool(record.chat) and record.chat == history.scope.chat
        has_this_very_prompt = bool(record.inputs and record.inputs.system == case.place.inputs.system)
        return (
            history.is_from_this_model(record),
            not record.format1,  # such a one may have had inputs that it does not state
            is_own_chat,
            not why_inputs_differ(case, record),
            has_this_very_prompt,  # what looks like a clock may be none
            not record.has_ticket,  # a message with no ticket is more likely a reply that was given none
        )

    *twins, best = sorted(passed, key=lambda one: (rank(one), one.record.created)) if len(passed) > 1 else passed
    return Match(proof.name, [best], proof.is_secret, twins)


def _likeliest(case: Case, candidates: list[Record], reasons: list[str]) -> str:
    """A secret that failed only for a twin says most. After that, what differs in the nearest candidate."""
    if decisive := [reason for reason in (STORE_DOWN, SAME_ANSWER, SAME_QUESTION) if reason in reasons]:
        return decisive[0]
    if not candidates:
        return NEVER_SEEN if case.is_complete else STORE_DOWN

    def likeness(record: Record) -> tuple[bool, int]:
        same = sum(a == b for a, b in zip(record.inputs or (), case.place.inputs, strict=False))
        return case.has_question(record), same

    return by_same_inputs(case, max(candidates, key=likeness)) or NEVER_SEEN


async def _follow_parents(cases: dict[int, Case], matches: list[Match], store: Finder) -> bool:
    """A reply that a secret proves names the one before it. Returns whether that proved any."""
    found = next(iter(cases.values())).found
    known = {record.id: record for records in found.values() for record in records}
    lookups, proved_any = _ANCESTORS, False
    for n in sorted(cases, reverse=True):
        child = matches[n + 1].replies[0] if n + 1 < len(matches) and matches[n + 1].is_secret else None
        if matches[n].replies or not child or not (id := child.record.parent):
            continue
        if id not in known and lookups:
            lookups -= 1
            known |= {record.id: record for record in (await store.find([id], unique=True)).get(id, ())}
        if id in known and cases[n].looks_like(known[id]):  # or the client has put another message in its place
            parent = unlock_parent(known[id], child, cases[n].shape)
            if parents := [parent] if parent else _opened(cases[n], [known[id]]):
                matches[n], proved_any = Match("named by the next reply", parents, True), True
    return proved_any


def _choose_among_twins(matches: list[Match]) -> None:
    """Takes the twin that the next reply was made with, so that a history stays the same as it grows."""
    for n in reversed(range(len(matches) - 1)):
        child = matches[n + 1].replies[0].record if matches[n + 1].replies else None
        for twin in matches[n].twins:
            if child and twin.record.id == child.parent:
                matches[n] = matches[n]._replace(replies=[twin])


async def _add_joined_replies(history: History, matches: list[Match], store: Finder) -> None:
    """Where the client has made one message of several replies, the last of them holds the keys of the others."""
    joined = {}
    for n, found_match in enumerate(matches):
        record = found_match.record if found_match.why != "ticket" and len(found_match.replies) == 1 else None
        if not (record and record.joined):
            continue
        if not record.fused_earlier or Case(history, history.replies[n], {}).fused_results:
            joined[n] = record.joined
    found = await store.find([id for ids in joined.values() for id in ids], unique=True) if joined else {}
    for n, ids in joined.items():
        last = matches[n].replies[-1]
        earlier = [
            unlock_with_key(record, last.extras.keys_of.get(id, "")) for id in ids for record in found.get(id, ())
        ]
        matches[n] = matches[n]._replace(replies=[*filter(None, earlier), last])


async def _by_splitting(history: History, matches: list[Match], store: Finder) -> bool:
    """A client may merge steps into one message with all their calls. Then each step must be proven as it was."""
    merged = {at for n, at in enumerate(history.replies) if matches[n].why == NEVER_SEEN and history.can_be_split(at)}
    if not merged:
        return False
    split = history.with_steps_split(merged)
    steps, proved_any = iter(await _by_evidence(split, [Match(NEVER_SEEN)] * len(split.replies), store)), False
    for n, at in enumerate(history.replies):
        parts = list(islice(steps, len(history.messages[at].calls) if at in merged else 1))
        if at in merged and all(part.replies for part in parts):
            replies = [recalled for part in parts for recalled in part.replies]
            matches[n], proved_any = Match(parts[-1].why, replies, all(part.is_secret for part in parts)), True
    return proved_any


def _leave_out_deleted(history: History, matches: list[Match]) -> None:
    """A client that brings tickets drops one only with its thought."""
    bringing = [n for n, at in enumerate(history.replies) if history.tickets.get(at)]
    if not bringing:
        return
    # It may have begun to bring them in mid-chat: after an upgrade, or under another name for the same model.
    first = matches[bringing[0]].record
    for n in range(0 if first and first.follows_tickets else bringing[0], len(matches)):
        record, tickets = matches[n].record, history.tickets.get(history.replies[n])
        if record and record.has_ticket and not tickets and history.is_from_this_model(record):
            matches[n] = Match(THOUGHT_DELETED)


def _use_each_once(matches: list[Match]) -> None:
    """A client may split one reply's calls over several messages. The reasoning belongs before the first."""
    used: set[str] = set()
    for n, found in enumerate(matches):
        unused = [recalled for recalled in found.replies if recalled.record.id not in used]
        if len(unused) < len(found.replies):
            matches[n] = found._replace(replies=unused) if unused else Match(SPLIT)
        used.update(recalled.record.id for recalled in unused)
