"""Weighs the evidence. A fingerprint only finds candidates; a miss is always better than a guess."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from .history import History
from .record import TWINS, Found, Record, Records

NEVER_SEEN = "never seen"
NO_EVIDENCE = "not enough evidence"
_SAME_CONTEXT = "same context"  # the one kind of evidence that two strangers can share by chance
_PARENT_ROUNDS = 8  # lookups for named parents that had dropped out of the newest twins


@dataclass(slots=True)
class Match:
    record: Record | None
    why: str  # the evidence, or the reason for the miss
    anchors: tuple[str, ...] = ()  # records that a stranger could not have proven here


class _Rank(NamedTuple):
    exact: bool  # the same calls or text, from the very same request
    holds_all: bool  # or what a client makes of them
    at_hand: bool  # or with a template around the question
    follows: bool
    own_chat: bool
    own_model: bool


@dataclass(slots=True)
class _Candidate:
    record: Record
    why: str
    rank: _Rank


async def match(history: History, store: Records) -> list[Match]:
    """One match for each assistant message. The lookups of each round are one batch."""
    found = await store.find([key for keys in history.call_keys for key in keys], unique=True)
    matches = [_by_call_id(keys, found) for keys in history.call_keys]
    if named := [n for n, (this, child) in enumerate(pairwise(matches)) if not this.record and _parent_id(child)]:
        found = await store.find([_parent_id(matches[n + 1]) for n in named], unique=True)
        for n in named:
            _adopt(history, matches, n, next(iter(found.get(_parent_id(matches[n + 1]), ())), None))
    unproven = [(n, at) for n, at in enumerate(history.replies) if not matches[n].record]
    history.locate([at for _, at in unproven])
    if unproven:
        kinds = history.exact_keys, history.trail_keys, history.shape_keys
        found = await store.find([key for _, at in unproven for keys in kinds for key in keys(at)])
        for n, at in unproven:
            matches[n] = _weigh(history, at, found, matches[n - 1].anchors if n else ())
        known = {record.id: record for records in found.values() for record in records}
        await _follow_parents(history, matches, {n for n, _ in unproven}, known, store)
    _use_each_once(matches)
    return matches


def _by_call_id(keys: list[str], found: Found) -> Match:
    for key in keys:
        records = found.get(key)
        if records and len(records) == 1:  # an id that two replies share only looked random
            return Match(records[0], "call id", (records[0].id,))
    return Match(None, NEVER_SEEN)


def _weigh(history: History, at: int, found: Found, anchors: tuple[str, ...]) -> Match:
    exact, trail = history.exact_keys(at), history.trail_keys(at)
    records = {record.id: record for key in exact + trail + history.shape_keys(at) for record in found.get(key, ())}
    long = history.is_long(at)
    proven = [proof for record in records.values() if (proof := _prove(history, at, record, exact, anchors, long))]
    if not proven:
        return Match(None, NO_EVIDENCE if records else NEVER_SEEN)
    best = max(proven, key=lambda candidate: (candidate.rank, candidate.record.created))
    if not best.rank.holds_all:
        # Twins from different prompts are different people's. Which model wrote one does not say whose it is.
        rivals = [rival.record for rival in proven if rival.rank[:-1] == best.rank[:-1]]
        disputed = len({(rival.context, rival.asked.whole) for rival in rivals}) > 1
        crowded = not best.rank.at_hand and len(found.get(trail[0], ())) >= TWINS  # the right one may be out of sight
        if (disputed or crowded) and not best.rank.own_chat:
            return Match(None, NO_EVIDENCE)
    anchored = [twin.record.id for twin in proven if twin.rank == best.rank and twin.why != _SAME_CONTEXT]
    return Match(best.record, best.why, tuple(anchored))


def _prove(
    history: History, at: int, record: Record, exact: list[str], anchors: tuple[str, ...], long: bool
) -> _Candidate | None:
    place = history.places[at]
    holds_all = any(key in record.keys for key in exact)
    at_hand = holds_all or (record.context == place.context and any(map(place.holds, (record.asked, record.origin))))
    agrees = holds_all or place.agrees(record.asked)
    # The same words can answer two turns of one chat.
    in_place = agrees and (record.depth == place.depth or record.previous == place.previous)
    follows = agrees and record.parent in anchors and record.results == place.results
    own_chat = bool(record.chat) and record.chat == history.scope.chat
    evidence = {
        "follows a proven reply": follows,
        "chat id": in_place and own_chat,
        "long text": in_place and long,
        _SAME_CONTEXT: at_hand,
    }
    rank = _Rank(exact[0] in record.keys, holds_all, at_hand, follows, own_chat, record.source == history.source)
    return next((_Candidate(record, why, rank) for why, holds in evidence.items() if holds), None)


async def _follow_parents(
    history: History, matches: list[Match], doubtful: set[int], known: dict[str, Record], store: Records
) -> None:
    """A proven reply names the one before it. That settles twins, and keeps a history stable as it grows."""
    rounds = _PARENT_ROUNDS
    for n in reversed(range(len(matches) - 1)):
        id, current = _parent_id(matches[n + 1]), matches[n].record
        if n not in doubtful or not id or (current and current.id == id):
            continue
        if id not in known and rounds:
            rounds -= 1
            known |= {record.id: record for record in (await store.find([id], unique=True)).get(id, ())}
        _adopt(history, matches, n, known.get(id))


def _parent_id(child: Match) -> str:
    return child.record.parent if child.record else ""


def _adopt(history: History, matches: list[Match], n: int, parent: Record | None) -> None:
    """Unless the client has since put another message in the parent's place."""
    if parent and any(key in parent.keys for key in history.shape_keys(history.replies[n])):
        matches[n] = Match(parent, "named by the next reply")


def _use_each_once(matches: list[Match]) -> None:
    """A client may split one reply's calls over several messages. The reasoning belongs before the first."""
    used = set()
    for n, found in enumerate(matches):
        if found.record and found.record.id in used:
            matches[n] = Match(None, "part of an earlier message")
        elif found.record:
            used.add(found.record.id)
