"""What every backend must do. tests/slow/test_store_redis.py runs the same on Redis and Valkey."""

import asyncio
import sys
import time
from contextlib import closing
from dataclasses import replace

import pytest

from reasoning_relay import store
from reasoning_relay.cli import main
from reasoning_relay.core.matching.record import TWINS
from reasoning_relay.core.matching.scope import id_digest
from reasoning_relay.store import guarded
from reasoning_relay.store.backend import Selection, Stats
from reasoning_relay.store.encoding import encode
from tests.support.bench import Bench, Stored
from tests.support.stores import key, noise, record
from tests.support.wire import assistant, chat_stream, user

NO_LIMIT = 10**12


def held(backend, *names):
    found = backend.find([key(name) for name in names])
    return [name for name in names if key(name) in found]


def evict(backend, unused_since=0, max_size=NO_LIMIT):
    while backend.evict(unused_since, max_size):
        pass


async def eventually(check):
    async with asyncio.timeout(30):
        while not check():
            await asyncio.sleep(0.005)


class Contract:
    """Needs the fixture `location`: an empty store."""

    @pytest.fixture
    def backend(self, location):
        with closing(store.connect(location)) as backend:
            backend.epoch()
            yield backend

    @pytest.fixture
    def running(self, location, monkeypatch):
        """Runs a coroutine with the store as a relay has it."""
        monkeypatch.setattr(guarded, "TICK", 0.01)

        async def run(scenario, max_age=NO_LIMIT, max_size=NO_LIMIT):
            with closing(guarded.Store(lambda: store.connect(location), max_age, max_size)) as opened:
                await scenario(opened)

        return lambda *arguments, **limits: asyncio.run(run(*arguments, **limits))

    def test_a_record_returns_exactly_under_each_key(self, backend, location):
        stored = record("a", "é\0\ud83d 思考\n" * 50_000, "b", "c", created=1.25, user="u", chat="c")
        backend.put([stored], 1)
        with closing(store.connect(location)) as other:
            assert other.find([key(name) for name in "abcd"]) == {key(name): [stored] for name in "abc"}
        assert backend.find([]) == {}

    def test_a_lookup_takes_the_keys_of_a_very_long_chat(self, backend):
        backend.put([record("a")], 1)
        assert held(backend, *range(40_000), "a") == ["a"]

    def test_a_text_is_stored_once_and_goes_with_its_last_reply(self, backend):
        text = noise(0, 200_000)
        backend.put([record(0, text)], 1)
        one = backend.stats().size
        backend.put([record(n, text) for n in range(1, 20)], 2)
        assert backend.stats().texts == 1 and backend.stats().size < one + 50_000
        evict(backend, 1.5)
        assert backend.find([key(0), key(1)]) == {key(1): [record(1, text)]}
        evict(backend, 3)
        assert backend.stats().texts == 0 and backend.stats().size < one - 90_000

    def test_a_key_gives_its_newest_twins(self, backend):
        twins = [record(n, None, "shared", created=n) for n in range(TWINS + 5)]
        backend.put(twins, 1)
        assert set(backend.find([key("shared")])[key("shared")]) == set(twins[5:])
        assert held(backend, 0) == [0]

    def test_a_replacement_leaves_nothing_of_the_old_record(self, backend):
        new = record("a", "whole", "new key")
        backend.put([record("a", "part", "old key")], 1)
        backend.put([new], 2)
        assert backend.find([key("a"), key("old key"), key("new key")]) == {key("a"): [new], key("new key"): [new]}
        assert (backend.stats().replies, backend.stats().texts) == (1, 1)

    def test_age_counts_from_the_last_use(self, backend):
        backend.put([record(n) for n in range(450)], 10)
        backend.put([record("young")], 30)
        assert backend.touch([key(0), key("unknown")], 30) == [key("unknown")]
        evict(backend, 20)
        assert held(backend, *range(450), "young") == [0, "young"]

    def test_size_evicts_the_least_recently_used_and_no_more(self, backend):
        for n in range(300):
            backend.put([record(n, noise(n, 4000))], n)
        backend.touch([key(0)], 300)
        evict(backend, max_size=400_000)
        first, *rest = held(backend, *range(300))
        assert first == 0 and rest == list(range(rest[0], 300))
        assert 350_000 < backend.stats().size <= 400_000

    def test_the_prefix_is_stable_past_the_lifetime_and_over_restarts(self, location):
        messages, forwarded = [], []
        for minute in (0, 20, 40, 60):
            with closing(store.connect(location)) as backend:
                evict(backend, (minute - 30) * 60)
                messages.append(user(f"question {minute}"))
                reply = chat_stream(f"thought {minute}", f"answer {minute}")
                turn = Bench(store=Stored(backend, minute * 60)).chat(messages, reply)
            assert turn.body["messages"][: len(forwarded)] == forwarded
            forwarded = turn.body["messages"]
            messages.append(assistant(f"answer {minute}"))
        assert turn.reasoning() == ["thought 0", "thought 20", "thought 40"]

    def test_a_live_chat_keeps_its_oldest_turn_in_a_full_store(self, backend, running):
        async def scenario(opened):
            opened.put(record("live"))
            for n in range(60):
                opened.put(record(n, noise(n, 20_000)))
                opened.touch((await opened.find([key("live")]))[key("live")])
                await asyncio.sleep(0.005)
            await eventually(lambda: held(backend, 0, 59, "live") == [59, "live"] and backend.stats().size <= 300_000)

        running(scenario, max_size=300_000)
        assert held(backend, "live", 0) == ["live"]

    def test_a_relay_counts_as_running_until_it_stops_or_falls_silent(self, backend, running):
        async def scenario(opened):
            await eventually(backend.running_relays)
            assert not await opened.is_shared()
            backend.mark_running("killed", 2)
            assert await opened.is_shared()
            await eventually(lambda: "killed" not in backend.running_relays())

        running(scenario)
        assert backend.running_relays() == []

    def test_what_has_expired_leaves_the_memory_too(self, backend, running):
        async def scenario(opened):
            opened.put(record("a"))
            await eventually(lambda: held(backend, "a"))
            opened.max_age = 0
            await eventually(lambda: not held(backend, "a"))
            await asyncio.sleep(5 * guarded.TICK)
            assert await opened.find([key("a")]) == {}

        running(scenario)

    @pytest.mark.parametrize(
        ("options", "left"),
        [
            ("--older-than 2d", ["ann 2", "bob 3", "nobody"]),
            ("--user ANN", ["bob 3", "nobody"]),
            ("--chat 1", ["ann 2", "bob 3", "nobody"]),
            ("--chat https://chat.test/c/3/?tab=files", ["ann 1", "ann 2", "nobody"]),
            ("--user ann --older-than 2d", ["ann 2", "bob 3", "nobody"]),
            ("--user ann --chat 3", ["ann 1", "ann 2", "bob 3", "nobody"]),
            ("--chat /", ["ann 1", "ann 2", "bob 3", "nobody"]),
            ("--all", []),
        ],
    )
    def test_forget(self, backend, location, capsys, options, left):
        names = ["ann 1", "ann 2", "bob 3", "nobody"]
        for name in names:
            who, chat = name.split() if " " in name else ("", "")
            backend.put(
                [record(name, user=id_digest(who), chat=id_digest(chat))], time.time() - 3e5 * (name == "ann 1")
            )
        assert main(["forget", "--store", location, *options.split()]) == 0
        assert held(backend, *names) == left
        assert backend.stats().texts == len(left)
        assert capsys.readouterr().out.startswith(f"forgot {4 - len(left)} repl")

    def test_forget_takes_many_batches(self, backend):
        backend.put([record(n, user=str(n % 2)) for n in range(900)], 1)
        assert backend.forget(Selection(user="0")) == 450
        assert held(backend, *range(900)) == list(range(1, 900, 2))

    def test_forget_tells_relays_even_if_the_store_is_empty(self, backend):
        before = backend.epoch()
        assert backend.forget(Selection()) == 0
        assert backend.epoch() not in (before, "")

    def test_a_relay_neither_serves_nor_writes_back_what_was_forgotten(self, backend, running):
        async def scenario(opened):
            opened.put(record("ann", user="ann"))
            opened.put(record("bob", user="bob"))
            await eventually(lambda: backend.stats().replies == 2)
            backend.forget(Selection(user="ann"))
            async with asyncio.timeout(30):
                while found := (await opened.find([key("ann")])).get(key("ann")):
                    opened.touch(found)
                    await asyncio.sleep(0)
            await asyncio.sleep(10 * guarded.TICK)
            assert list(await opened.find([key("ann"), key("bob")])) == [key("bob")]

        running(scenario)
        assert held(backend, "ann", "bob") == ["bob"]

    @pytest.mark.parametrize(
        ("selections", "left"),
        [
            ([Selection(user="nobody")], ["ann", "bob", "eve"]),
            ([Selection(unused_since=1000)], ["ann", "bob", "eve"]),
            ([Selection(user="ann", chat="bob")], ["ann", "bob", "eve"]),
            ([Selection(user="ann"), Selection(chat="bob")], ["eve"]),
            ([Selection(unused_since=1e12)], []),
            ([Selection()], []),
        ],
    )
    def test_forget_takes_only_the_temporary_chats_that_it_names(self, backend, running, selections, left):
        async def scenario(opened):
            for name in ("ann", "bob", "eve"):
                opened.put(replace(record(name, user=name, chat=name), is_temporary=True))
            opened.put(replace(record("later", user="ann", created=time.time() + 60), is_temporary=True))
            for selection in selections:
                backend.forget(selection)
            await eventually(lambda: opened._epoch == backend.epoch())
            assert list(await opened.find(list(map(key, ["ann", "bob", "eve", "later"])))) == [
                *map(key, left),
                key("later"),
            ]

        running(scenario)

    @pytest.mark.parametrize("command", ["stats", "forget --all"])
    def test_a_command_names_its_store_and_says_if_no_relay_uses_it(self, backend, location, capsys, command):
        def printed():
            assert main([*command.split(), "--store", location]) == 0
            return capsys.readouterr().out

        assert backend.where in (alone := printed()) and "it uses another" in alone
        backend.mark_running("relay", 60)
        assert backend.where in (in_use := printed()) and "it uses another" not in in_use

    def test_an_unreadable_rival_does_not_make_a_key_look_unique(self, backend, running, monkeypatch):
        async def scenario(opened):
            opened.put(record("ann", None, "shared"))  # so it is in memory too
            for _ in range(2):
                found = await opened.find([key("shared"), key("ann")])
                assert found == {key("shared"): [], key("ann"): [record("ann", None, "shared")]}
                await asyncio.sleep(5 * guarded.TICK)

        bob = record("bob", None, "shared")
        with monkeypatch.context() as patch:  # his fields are stored beside a text that is not his
            patch.setattr(sys.modules[type(backend).__module__], "encode", lambda _: encode(bob))
            backend.put([replace(bob, payload=bytes(len(bob.payload)))], time.time())
        running(scenario)

    def test_stats(self, backend, location, capsys):
        empty = backend.stats()
        assert empty == Stats(0, 0, empty.size, None)
        backend.put([record("a", "same"), record("b", "same")], 1e9 + 86400)
        backend.put([record("c", noise(0, 100_000))], 2e9)
        full = backend.stats()
        assert full == Stats(3, 2, full.size, 1e9 + 86400) and 50_000 < full.size - empty.size < 120_000
        assert main(["stats", "--store", location]) == 0
        printed = capsys.readouterr().out
        assert "replies:  3\ntexts:    2\n" in printed and "last used 2001-09-" in printed and "hunter2" not in printed
        backend.forget(Selection())
        assert backend.stats() == empty


class TestSqlite(Contract):
    @pytest.fixture
    def location(self, tmp_path):
        return str(tmp_path / "store.db")
