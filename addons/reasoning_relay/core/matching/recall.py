"""Asks the store for the replies of a history, and notes there which of them have been used or brought back."""

import asyncio
from dataclasses import dataclass, replace

from ..offload import Runner
from .history import History
from .matcher import Match, Search, is_as_shown, is_proven_without_its_question
from .older import OlderSearch
from .record import Record, Records

_PAUSES = (0.005, 0.015, 0.04, 0.1)  # seconds


@dataclass(frozen=True)
class Recall:
    """What the store knows of a history."""

    matches: list[Match]  # one for each assistant message
    earlier_reasoning_digests: list[str]  # one before each of those, and one after the last
    running_from: int  # from this step on, the user has had no chance to edit
    came_back: frozenset[str] = frozenset()  # the ids of records whose thought is missing, but has come back before


async def recall(history: History, store: Records, run: Runner, may_wait: bool) -> Recall:
    """Finds the stored reply of each assistant message.

    With `may_wait`, it gives another process a moment to write the last reply.
    """
    search, older = await _search(history, store, run)
    result = await run(_match_all, search, older)
    if may_wait and _may_lack_its_last_reply(history, result) and await store.is_shared():
        # The client has had the last reply before the store has, and another process may still be writing it.
        addresses = await run(search.all_addresses, history.steps[-1:])
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            if not _claims_in(await store.find(addresses), addresses) <= _claims_in(search.found, addresses):
                search, older = await _search(history, store, run)
                result = await run(_match_all, search, older)
            if not store.is_complete or not _may_lack_its_last_reply(history, result):
                break
    for copy in older.copies if older else ():
        store.put(copy)
    store.touch(_records_in_use(history, result.matches))
    if not history.is_open_webui:
        return result
    _mark_what_has_come_back(history, result.matches, store)
    return replace(result, came_back=await _marked_but_missing(history, result.matches, store))


async def _search(history: History, store: Records, run: Runner) -> tuple[Search, OlderSearch | None]:
    search, older = Search(history), None

    async def find(addresses: list[str]) -> None:
        search.found |= await store.find(addresses) if addresses else {}
        search.is_complete &= store.is_complete

    await find(await run(search.likeliest_addresses))
    if doubtful := await run(search.doubtful_steps):
        await find(await run(search.all_addresses, doubtful))
    if doubtful and store.has_older:
        older = OlderSearch(search, doubtful)
        await find(await run(older.first_addresses))
        await find(await run(older.further_addresses))
    return search, older


def _claims_in(found: dict[str, list[Record]], addresses: list[str]) -> set[tuple[str, str]]:
    return {(address, record.id) for address in addresses for record in found.get(address, ())}


def _may_lack_its_last_reply(history: History, result: Recall) -> bool:
    if not result.matches:
        return False
    last = result.matches[-1]
    # An id that is a hash of the call seems unique for as long as the asker's own record is missing.
    return not last.replies or is_proven_without_its_question(history.steps[-1], last)


def _match_all(search: Search, older: OlderSearch | None) -> Recall:
    history = search.history
    matches, earlier_reasoning_digests = search.matches(older.match if older else None)
    _keep_the_twins_in_use(history, matches)
    return Recall(matches, earlier_reasoning_digests, _start_of_the_running_steps(history, matches))


def _keep_the_twins_in_use(history: History, matches: list[Match]) -> None:
    """Prefers an older twin to one that is newer than the chat's next reply, and so cannot be the chat's own."""
    for number in reversed(range(len(matches) - 1)):
        match, following = matches[number], matches[number + 1].replies
        if not match.twins or match.has_unguessable_key or history.steps[number].brought.text or not following:
            continue
        own = [one for one in (*match.twins, *match.replies) if history.is_from_this_model(one.record)]
        if older := [one for one in own if one.record.created <= following[0].record.created]:
            matches[number] = replace(match, replies=older[-1:], twins=[one for one in own if one is not older[-1]])
            matches[number].is_as_shown = is_as_shown(history.steps[number], matches[number])


def _start_of_the_running_steps(history: History, matches: list[Match]) -> int:
    """The first step of the last turn, or the reply with which Continue opened that turn again."""
    start = len(matches)
    while start and history.is_in_the_running_turn(history.steps[start - 1]):
        start -= 1
        for reply in matches[start].replies:
            if reply.contents.is_continued:
                return start
    return start


def _records_in_use(history: History, matches: list[Match]) -> list[Record]:
    """The records that the chat will need again. One that is not open still shows whose a brought thought is."""
    records = []
    for step, match in zip(history.steps, matches, strict=True):
        is_deleted = history.brings_thoughts and history.is_open_webui and not (step.brought.text or match.is_as_shown)
        if match.unopened and step.brought.text:
            records.append(match.unopened)
        elif not is_deleted:
            records += [reply.record for reply in match.replies]
    return records


def _mark_what_has_come_back(history: History, matches: list[Match], store: Records) -> None:
    """Marks each reply whose thought Open WebUI brings. If that is missing later, the user has deleted it."""
    for step, match in zip(history.steps, matches, strict=True):
        if step.brought.text and (match.is_as_shown or match.has_unguessable_key):
            for reply in match.replies:
                if not reply.record.is_marked and history.is_from_this_model(reply.record):
                    store.update(reply.record.marked())


async def _marked_but_missing(history: History, matches: list[Match], store: Records) -> frozenset[str]:
    if history.brings_thoughts:  # then any that is missing was deleted
        return frozenset()
    records = [reply.record for match in matches if not match.is_as_shown for reply in match.replies]
    unmarked = [record.mark for record in records if not record.is_marked]
    by_other_relays = await store.find(unmarked) if unmarked and not store.is_alone else {}
    return frozenset([record.id for record in records if record.is_marked or record.mark in by_other_relays])
