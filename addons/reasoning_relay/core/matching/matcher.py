"""Weighs the evidence. A fingerprint only finds candidates; a miss is always better than a guess."""

from dataclasses import dataclass
from itertools import pairwise

from .history import History
from .record import Found, Record, Records

NEVER_SEEN = "never seen"
NO_EVIDENCE = "not enough evidence"
_PARENT_ROUNDS = 8  # lookups for named parents that had dropped out of the newest twins


@dataclass(slots=True)
class Match:
    record: Record | None
    why: str  # the evidence, or the reason for the miss
    anchors: tuple[str, ...] = ()  # records that a stranger could not have proven here


@dataclass(slots=True)
class _Candidate:
    record: Record
    why: str
    anchored: bool
    rank: tuple[bool, ...]


async def match(history: History, store: Records) -> list[Match]:
    """One match for each assistant message. The lookups of each round are one batch."""
    call_keys = [history.call_keys(at) for at in history.replies]
    found = await store.find([key for keys in call_keys for key in keys], unique=True)
    matches = [_by_call_id(keys, found) for keys in call_keys]
    if named := [n for n, (this, child) in enumerate(pairwise(matches)) if not this.record and _parent_id(child)]:
        found = await store.find([_parent_id(matches[n + 1]) for n in named], unique=True)
        for n in named:
            _adopt(history, matches, n, next(iter(found.get(_parent_id(matches[n + 1]), ())), None))
    unproven = [(n, at) for n, at in enumerate(history.replies) if not matches[n].record]
    history.locate([at for _, at in unproven])
    if unproven:
        keys = {at: (history.exact_keys(at), history.trail_keys(at) + history.shape_keys(at)) for _, at in unproven}
        found = await store.find([key for exact, loose in keys.values() for key in exact + loose])
        for n, at in unproven:
            matches[n] = _weigh(history, at, *keys[at], found, matches[n - 1].anchors if n else ())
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


def _weigh(
    history: History, at: int, exact: list[str], loose: list[str], found: Found, anchors: tuple[str, ...]
) -> Match:
    place, chat, long = history.places[at], history.scope.chat, history.is_long(at)
    records = {record.id: record for key in exact + loose for record in found.get(key, ())}
    proven = []
    for record in records.values():
        same_context = record.context == place.context
        holds_all = any(key in record.keys for key in exact)
        agrees = holds_all or place.agrees(record.asked)
        # The same words can answer two turns of one chat.
        in_place = agrees and (record.depth == place.depth or record.previous == place.previous)
        follows = agrees and record.parent in anchors and record.results == place.results
        if follows:
            why = "follows a proven reply"
        elif in_place and chat and record.chat == chat:
            why = "chat id"
        elif in_place and long:
            why = "long text"
        elif holds_all or (same_context and (place.holds(record.asked) or place.holds(record.origin))):
            why = "same context"
        else:
            continue
        rank = exact[0] in record.keys, holds_all, same_context, follows, record.source == history.source
        proven.append(_Candidate(record, why, why != "same context", rank))
    if not proven:
        return Match(None, NO_EVIDENCE if records else NEVER_SEEN)
    best = max(proven, key=lambda candidate: (candidate.rank, candidate.record.created))
    twins = [candidate for candidate in proven if candidate.rank == best.rank]
    origins = {(twin.record.context, twin.record.asked.whole) for twin in twins}
    if len(origins) > 1 and not best.rank[1] and not (chat and all(twin.record.chat == chat for twin in twins)):
        return Match(None, NO_EVIDENCE)  # they came from different prompts, so at most one is this person's
    return Match(best.record, best.why, tuple(twin.record.id for twin in twins if twin.anchored))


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
