"""Asks the store for the replies of a history, and judges which of them the user has edited or deleted."""

import asyncio
from dataclasses import dataclass, replace
from typing import NamedTuple

from .. import reasons
from ..model import is_signed
from ..offload import Runner
from .history import History
from .keys import Step
from .matcher import Match, Search, is_proven_without_its_question
from .older import OlderSearch
from .record import Record, Records

_PAUSES = (0.005, 0.015, 0.04, 0.1)  # seconds


class Habits(NamedTuple):
    """What earlier exchanges, of any conversation, have shown."""

    client_brings: bool = False  # this connection of Open WebUI sends each thought back
    shown_as: str = ""  # the form that this model's thoughts come in, or SUMMARY
    never_reasons: bool = False  # this model's latest replies have all come without reasoning


@dataclass(frozen=True)
class Recall:
    matches: list[Match]  # one for each assistant message
    prior: list[str]  # before each of those and after the last, a digest of the reasoning that counts as an input
    running_from: int  # from this step on, the user has had no chance to edit
    was_stopped: bool  # the request continues a loop in which the user has changed a thought
    client_brings: bool | None  # what this request shows of its connection, if anything
    was_labelled: bool
    habits: Habits


class Asking(NamedTuple):
    store: Records
    run: Runner
    may_wait: bool  # for a reply that another process is writing
    was_labelled: bool  # this relay has served the connection a list with the label
    habits: Habits | None  # given only by replay, as a recording does not hold the other conversations


async def recall(history: History, asking: Asking) -> Recall:
    store, run = asking.store, asking.run
    search, older = await _search(history, store, run)
    result = await run(_judge, search, older, asking)
    if asking.may_wait and _may_lack_its_last_reply(history, result) and await store.is_shared():
        # The client has had the last reply before the store has, and another process may still be writing it.
        addresses = await run(search.all_addresses, history.steps[-1:])
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            if not _claims_in(await store.find(addresses), addresses) <= _claims_in(search.found, addresses):
                search, older = await _search(history, store, run)
                result = await run(_judge, search, older, asking)
            if not store.is_complete or not _may_lack_its_last_reply(history, result):
                break
    for copy in older.copies if older else ():
        store.put(copy)
    store.touch([reply.record for match in result.matches for reply in match.usable])
    return result


async def _search(history: History, store: Records, run: Runner) -> tuple[Search, OlderSearch | None]:
    search, older = Search(history), None

    async def find(addresses: list[str]) -> None:
        search.found |= await store.find(addresses) if addresses else {}
        search.is_complete &= store.is_complete

    await find(await run(search.likeliest_addresses))
    doubtful = await run(search.doubtful_steps)
    await find([*await run(search.all_addresses, doubtful), *_addresses_of_habits(history)])
    if doubtful and store.has_older:
        older = OlderSearch(search, doubtful)
        await find(await run(older.first_addresses))
        await find(await run(older.further_addresses))
    return search, older


def _addresses_of_habits(history: History) -> list[str]:
    may_have_deleted = history.is_open_webui and not history.brings_thoughts
    return [history.model_address, *[history.connection_address] * may_have_deleted] if history.replies else []


def _claims_in(found: dict[str, list[Record]], addresses: list[str]) -> set[tuple[str, str]]:
    return {(address, record.id) for address in addresses for record in found.get(address, ())}


def _may_lack_its_last_reply(history: History, result: Recall) -> bool:
    if not result.matches:
        return False
    last = result.matches[-1]
    # An id that is a hash of the call seems unique for as long as the asker's own record is missing.
    return not last.replies or is_proven_without_its_question(history.steps[-1], last)


def _judge(search: Search, older: OlderSearch | None, asking: Asking) -> Recall:
    history = search.history
    matches, prior = search.matches(older.match if older else None)
    _keep_the_twins_in_use(history, matches)
    running_from = _start_of_the_running_steps(history, matches)
    of_connection = search.found.get(history.connection_address, ())
    client_brings = _shown_of_the_connection(history, matches, running_from, is_new=not of_connection)
    was_stopped = history.is_open_webui and _watch_for_an_edit(history, matches, running_from)
    if was_stopped:
        running_from, client_brings = len(matches), True
    # After a restart, only the chat's last reply shows that the list has been served.
    last_replies = matches[-1].replies if matches else ()
    was_labelled = asking.was_labelled or any(reply.contents.was_labelled for reply in last_replies)
    habits = asking.habits or _habits_in(search, was_labelled)
    if client_brings is not None:
        habits = habits._replace(client_brings=client_brings)
    for number, (step, match) in enumerate(zip(history.steps, matches, strict=True)):
        if search.has_another_models_thought(step, match):
            matches[number] = Match(reasons.ANOTHER_MODEL)
        elif why := _how_it_was_altered(search, step, match, habits, is_running=number >= running_from):
            matches[number] = replace(match, why=why, is_withheld=True)
    return Recall(matches, prior, running_from, was_stopped, client_brings, was_labelled, habits)


def _how_it_was_altered(search: Search, step: Step, match: Match, habits: Habits, is_running: bool) -> str:
    """Whether the user has edited or deleted its thought."""
    shown = "".join([reply.contents.shown for reply in match.replies])
    if match.replies and shown == step.thought.address:
        return ""
    if not match.replies and (match.why == reasons.ANOTHER_MODEL or not search.has_outdated_details(step)):
        return ""
    if not step.thought.address:
        had_one = shown or (not match.replies and habits.shown_as)
        return reasons.THOUGHT_DELETED if had_one and habits.client_brings and not is_running else ""
    # A running step needs its signature, and only a filter can have changed its thought.
    needs_its_signature = is_running and (not match.replies or is_signed(match.replies[-1].thoughts))
    return "" if needs_its_signature else reasons.THOUGHT_EDITED


def _keep_the_twins_in_use(history: History, matches: list[Match]) -> None:
    """A twin that is newer than the chat's next reply cannot be its own, and would change the history's prefix."""
    for number in reversed(range(len(matches) - 1)):
        match, following = matches[number], matches[number + 1].replies
        if not match.twins or match.is_secret or history.steps[number].brought.text or not following:
            continue
        own = [one for one in (*match.twins, *match.replies) if history.is_from_this_model(one.record)]
        if older := [one for one in own if one.record.created <= following[0].record.created]:
            matches[number] = replace(match, replies=older[-1:], twins=[one for one in own if one is not older[-1]])


def _start_of_the_running_steps(history: History, matches: list[Match]) -> int:
    """Continue opens a finished turn again. Until then the user could edit it."""
    start = len(matches)
    while start and history.is_in_the_running_turn(history.steps[start - 1]):
        start -= 1
        for reply in matches[start].replies:
            if reply.contents.is_continued:
                return start
    return start


def _watch_for_an_edit(history: History, matches: list[Match], running_from: int) -> bool:
    """Whether the user has stopped the loop, changed a thought and pressed Continue. It notes what it sees for that.

    A running loop grows with each request. So a thought that changes while the loop has not grown was edited.
    """
    has_changed = False
    for step, match in zip(history.steps[running_from:], matches[running_from:], strict=True):
        if len(match.replies) != 1 or match.twins or not history.is_from_this_model(match.replies[0].record):
            continue  # it may be another chat's, or have come over another connection
        reply = match.replies[0]
        if reply.contents.shown != step.thought.address:
            has_changed |= reply.steps_when_last_brought >= len(matches)
        elif reply.contents.shown:
            reply.steps_when_last_brought = len(matches)
    return has_changed


def _shown_of_the_connection(history: History, matches: list[Match], running_from: int, is_new: bool) -> bool | None:
    """Whether it brings thoughts. None if this request does not tell."""
    if not history.is_open_webui:
        return None
    if history.brings_thoughts:
        return True
    lacks_its_thought = [any(reply.contents.shown for reply in match.replies) for match in matches]
    has_never_brought_one = is_new and sum(lacks_its_thought) > 1
    return False if has_never_brought_one or any(lacks_its_thought[running_from:]) else None


def _habits_in(search: Search, was_labelled: bool) -> Habits:
    """Those of the newest replies that had something to tell."""
    history = search.history
    if of_connection := search.found.get(history.connection_address):
        # Two connections can share a URL and a key. So one request of the other must not undo everyone's deletions.
        brings = any(record.client_brings for record in of_connection)
    else:  # until a request has shown whether the label took, a thought that is missing may have been deleted
        brings = was_labelled
    of_model = sorted(search.found.get(history.model_address, ()), key=lambda record: record.created, reverse=True)
    shown_as = next((record.shown_as for record in of_model if record.shown_as), "")
    never_reasons = bool(of_model) and not any(record.had_reasoning for record in of_model)
    return Habits(history.is_open_webui and brings, shown_as, never_reasons)
