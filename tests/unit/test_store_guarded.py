"""The memory and the threads in front of a backend, with faults at moments that a real one gives only by chance."""

import asyncio
import logging
import sqlite3
import threading
from contextlib import closing

import pytest

from reasoning_relay.store import guarded, worker
from reasoning_relay.store.backend import Selection, StoreUnavailable, newer_format
from reasoning_relay.store.memory import Memory
from reasoning_relay.store.sqlite import SqliteBackend
from tests.support.stores import key, noise, record
from tests.unit.test_store_contract import NO_LIMIT, eventually, held


class Faulty:
    """Calls `before[name]` ahead of each method."""

    def __init__(self, backend, before):
        self._backend, self._before = backend, before

    def __getattr__(self, name):
        self._before.get(name, lambda: None)()
        return getattr(self._backend, name)


def fail(error):
    def raises():
        raise error

    return raises


@pytest.fixture
def backend(tmp_path):
    with closing(SqliteBackend(tmp_path / "store.db")) as backend:
        backend.epoch()
        yield backend


@pytest.fixture
def run(tmp_path, backend, monkeypatch):
    monkeypatch.setattr(guarded, "TICK", 0.01)

    async def run(scenario):
        before = {}
        opened = guarded.Store(lambda: Faulty(SqliteBackend(tmp_path / "store.db"), before), NO_LIMIT, NO_LIMIT)
        with closing(opened):
            await scenario(opened, before)

    return lambda scenario: asyncio.run(run(scenario))


def test_a_full_store_is_still_evicted_from_and_so_mends_itself(run, backend):
    async def scenario(opened, before):
        before["put"] = fail(StoreUnavailable("full"))
        opened.put(record("new"))
        await eventually(lambda: opened.faults)
        backend.put([record("old")], 1)
        opened.max_age = 1000
        await eventually(lambda: not held(backend, "old"))
        before.clear()
        await eventually(lambda: not opened.faults)

    run(scenario)
    assert held(backend, "old", "new") == ["new"]


def test_a_request_in_flight_does_not_bring_back_what_was_forgotten(run, backend):
    async def scenario(opened, before):
        opened.put(record("a"))
        await eventually(lambda: held(backend, "a"))
        in_flight = (await opened.find([key("a")]))[key("a")]
        backend.forget(Selection())
        while await opened.find([key("a")]):
            await asyncio.sleep(0)
        for _ in range(20):  # it is in flight for many rounds of upkeep
            opened.touch(in_flight)
            await asyncio.sleep(guarded.TICK)
        assert await opened.find([key("a")]) == {}

    run(scenario)
    assert not held(backend, "a")


def test_forget_does_not_cost_others_their_unwritten_replies(run, backend):
    async def scenario(opened, before):
        opened.put(record("ann", user="ann"))
        await eventually(lambda: held(backend, "ann"))
        before["put"] = fail(StoreUnavailable("full"))
        opened.put(record("bob"))
        backend.forget(Selection(user="ann"))
        while key("ann") in (found := await opened.find([key("ann"), key("bob")])):
            await asyncio.sleep(0.005)
        assert list(found) == [key("bob")]

    run(scenario)


def test_a_forgotten_reply_that_was_waiting_is_never_written(run, backend):
    async def scenario(opened, before):
        before["put"] = fail(StoreUnavailable("full"))
        opened.put(record("ann", user="ann"))
        opened.put(record("bob"))
        await eventually(lambda: opened.faults)
        backend.forget(Selection(user="ann"))
        while await opened.find([key("ann")]):
            await asyncio.sleep(0.005)
        before.clear()

    run(scenario)
    assert held(backend, "ann", "bob") == ["bob"]


def test_a_refusal_is_logged_once_even_behind_another_fault(run, caplog):
    async def scenario(opened, before):
        for error in (StoreUnavailable("database is locked"), newer_format("store.db", 2)):
            before["epoch"], errors = fail(error), opened.errors
            await eventually(lambda: opened.errors > errors + 3)  # noqa: B023

    run(scenario)
    first, second = caplog.messages
    assert "locked" in first and "newer reasoning-relay" in second


def test_an_unexpected_error_is_logged_without_its_text(run, caplog):
    async def scenario(opened, before):
        before["find"] = fail(ValueError("private words"))
        assert await opened.find([key("a")]) == {}

    run(scenario)
    assert "ValueError" in caplog.text and "private words" not in caplog.text


def test_lookups_go_on_while_a_write_hangs(run, backend):
    async def scenario(opened, before):
        thawed = threading.Event()
        before["put"] = thawed.wait
        opened.put(record("new"))
        backend.put([record("old")], 1e10)
        assert len(await opened.find([key("old"), key("new")])) == 2
        thawed.set()

    run(scenario)
    assert held(backend, "new") == ["new"]


def test_only_the_newest_replies_wait_for_a_store_that_is_down(run, backend, monkeypatch):
    async def scenario(opened, before):
        before["put"] = fail(StoreUnavailable("gone"))
        for n in range(20):
            opened.put(record(n, noise(n, 10_000)))
        before.clear()

    monkeypatch.setattr(worker, "BACKLOG_SIZE", 50_000)
    run(scenario)
    assert held(backend, *range(20)) == [16, 17, 18, 19]


def test_an_upgrade_that_is_held_up_says_why_once_and_goes_on(run, tmp_path, caplog):
    async def scenario(opened, before):
        tries = []

        def fail_after_the_first_batch():
            tries.append(None)
            if 1 < len(tries) < 5:
                raise StoreUnavailable("database or disk is full")

        await eventually(lambda: not opened.has_older)
        before["upgrade"] = fail(StoreUnavailable("not yet"))
        await opened._on_writer(lambda _: None)
        with closing(sqlite3.connect(tmp_path / "store.db")) as db:
            db.execute("PRAGMA user_version = 2")  # as when a backup is put back
        before["upgrade"] = fail_after_the_first_batch
        await eventually(lambda: "is done" in caplog.text)
        assert opened.has_older

    caplog.set_level(logging.INFO)
    run(scenario)
    assert caplog.messages[1:] == [
        "the store's upgrade is waiting (database or disk is full)",
        "the store's upgrade is done",
    ]


def test_the_memory_drops_the_least_recently_used():
    memory = Memory(capacity=16_000)
    for name in "abc":
        memory.put(record(name, None, "shared"))
    memory.touch([record("a")])
    memory.put(record("d"))
    assert list(memory.lookup([key(name) for name in "abcd"])) == [key(name) for name in "acd"]
    assert [twin.id for twin in memory.lookup([key("shared")])[key("shared")]] == [key("a"), key("c")]
