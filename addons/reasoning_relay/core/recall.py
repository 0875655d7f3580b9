"""Asks the store for the replies of a history, and keeps those alive."""

import asyncio
from dataclasses import replace
from functools import partial

from .matching.filing import seal_old_records
from .matching.history import History
from .matching.matcher import Match, keys_of_last_reply, match, may_lack_its_last_reply
from .matching.record import Records
from .matching.scope import Scope
from .offload import Runner
from .requests.plan import Plan, history_of
from .rules.keys import TURNS

_PAUSES = (0.005, 0.015, 0.04, 0.1)  # seconds


async def recall(plan: Plan, history: History, store: Records, runner: Runner) -> list[Match]:
    """The stored reply, if any, that each assistant message is."""
    matches = await runner.look_up(partial(match, history), store)
    may_lack_one = plan.policy[TURNS] != "none" and await runner.run(may_lack_its_last_reply, history, matches)
    if may_lack_one and await store.is_shared():
        matches = await _after_another_replica(history, matches, store, runner)
    matches = await _with_format1(plan, history, matches, store, runner)
    for record in await runner.run(seal_old_records, history, matches):
        store.put(record)
    # One of format 1 that is still not sealed is another model's, and is left to expire.
    store.touch([one.record for found in matches for one in found.replies if not one.record.format1])
    return matches


async def _after_another_replica(history: History, matches: list[Match], store: Records, runner: Runner) -> list[Match]:
    """The client has had the last reply before the store has, and another process may still be writing it."""
    keys, judged = await runner.run(keys_of_last_reply, history), set[str]()
    for pause in _PAUSES:
        await asyncio.sleep(pause)
        candidates = {record.id for records in (await store.find(keys)).values() for record in records}
        if candidates - judged:
            matches, judged = await runner.look_up(partial(match, history), store), candidates
        if not store.is_complete or not await runner.run(may_lack_its_last_reply, history, matches):
            break
    return matches


async def _with_format1(
    plan: Plan, history: History, matches: list[Match], store: Records, runner: Runner
) -> list[Match]:
    """Store format 1 took a whole token for the account, even one that can rotate."""
    if all(found.replies for found in matches) or (scope := Scope.of(plan.request, as_format1=True)) == plan.scope:
        return matches
    history.format1 = await runner.run(history_of, replace(plan, scope=scope), history.clocks)
    old = await runner.look_up(partial(match, history.format1), store)
    return [new if new.replies or not then.replies else then for new, then in zip(matches, old, strict=True)]
