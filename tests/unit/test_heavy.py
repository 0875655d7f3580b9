"""One request must not hold up everyone's tokens. These tests count work; the benchmark times it."""

import asyncio
import gzip
import threading
import time
from contextlib import closing
from dataclasses import replace

import pytest

from reasoning_relay.core import pipeline, recall
from reasoning_relay.core.dialects.chat.assembler import ChatAssembler
from reasoning_relay.core.matching import history, place
from reasoning_relay.core.offload import runner_for
from reasoning_relay.core.responses import delivery
from reasoning_relay.store import guarded, sqlite
from reasoning_relay.store.guarded import Store
from reasoning_relay.store.memory import Memory
from reasoning_relay.store.sqlite import SqliteBackend
from tests.support.bench import Bench, Turn, request
from tests.support.stores import key, record
from tests.support.wire import DONE, JSON, assistant, call, chat_body, chat_stream, delta, result, user


def spy(monkeypatch, holder, name):
    """Returns a list that gets the thread of each call."""
    real, threads = getattr(holder, name), []

    def watched(*arguments, **named):
        threads.append(threading.current_thread())
        return real(*arguments, **named)

    monkeypatch.setattr(holder, name, watched)
    return threads


@pytest.mark.parametrize(
    ("padding", "is_heavy"),
    [([user("a")], False), ([user("a" * 600_000)], True), ([user("a"), assistant("b")] * 200 + [user("c")], True)],
    ids=["light", "large", "long"],
)
def test_a_heavy_request_is_worked_on_a_thread_to_the_end_of_its_reply(monkeypatch, padding, is_heavy):
    bench, made = Bench(), call()
    bench.chat(padding, chat_stream("R", "", made))
    steps = [(pipeline, "read_request"), (recall, "match"), (history, "trace"), (pipeline, "restore")]
    spies = [spy(monkeypatch, *step) for step in steps]
    turn = bench.chat([*padding, assistant("", made), result(made)], chat_stream("S", "Done."))
    assert turn.reasoning()[-1] == "R" and turn.outcome.stored
    assert all(threads and (threading.main_thread() not in threads) == is_heavy for threads in spies)


def test_a_heavy_lookup_holds_no_thread_while_the_store_is_asked():
    class Stuck(Memory):
        async def find(self, keys, unique=False):
            asked.set()
            await asyncio.Event().wait()

    async def scenario():
        bench, body = Bench(), {"messages": [user("a"), assistant("b")] * 200 + [user("c")]}
        heavy = request(bench.url, body), bench.book
        stuck = [asyncio.create_task(pipeline.Relay(Stuck()).forward(*heavy)) for _ in range(2)]
        await asked.wait()
        assert await asyncio.wait_for(bench.relay.forward(*heavy), 30)
        assert not any(task.done() for task in stuck)

    asked = asyncio.Event()
    asyncio.run(scenario())


def test_a_heavy_lookup_does_not_trust_a_failed_read_once_the_store_has_mended():
    class MendsAtOnce(Memory):
        async def find(self, keys, unique=False):
            self.is_complete = False
            asyncio.get_running_loop().call_soon(setattr, self, "is_complete", True)
            return await super().find(keys, unique)

    async def lookup(store):
        await store.find([key("a")])
        mended.wait(30)  # as if other work had kept the thread busy
        return store.is_complete

    async def scenario():
        asyncio.get_running_loop().call_later(0.05, mended.set)
        return await runner_for(2**20).look_up(lookup, MendsAtOnce())

    mended = threading.Event()
    assert asyncio.run(scenario()) is False


def test_a_small_compressed_request_is_light_once_it_has_been_read(monkeypatch):
    bench, restored = Bench(), spy(monkeypatch, pipeline, "restore")
    made = request(bench.url, {"messages": [user("a")]}, {"content-encoding": "gzip"})
    asyncio.run(bench.relay.forward(replace(made, body=gzip.compress(made.body)), bench.book))
    assert restored == [threading.main_thread()]


@pytest.mark.parametrize(("size", "is_heavy"), [(10, False), (600_000, True)])
def test_a_large_whole_reply_is_read_on_a_thread_and_stored_on_the_loop(monkeypatch, size, is_heavy):
    bench, body = Bench(), chat_body(assistant("Hi.", reasoning_content="R" * size))
    read, stored = spy(monkeypatch, delivery, "record_of"), spy(monkeypatch, Memory, "put")
    exchange = bench.chat([user("a")], stream=False).exchange
    asyncio.run(bench.relay.receive(exchange, 200, {"content-type": JSON, "content-length": "1"}).take_whole(body))
    assert (threading.main_thread() not in read, stored) == (is_heavy, [threading.main_thread()])
    assert bench.chat([user("a"), assistant("Hi."), user("b")]).reasoning() == ["R" * size]


def test_a_long_question_is_not_read_again_for_each_step_nor_kept(monkeypatch):
    bench, messages = Bench(), [user("A document. " * 1000)]
    for step in range(20):
        made = call(f"functions.read:{step}", arguments=f'{{"page": {step}}}')
        bench.chat(messages, chat_stream(f"R{step}", "", made))
        messages += [assistant("", made), result(made)]
    splits, secrets = spy(monkeypatch, place, "split_question"), spy(monkeypatch, history.History, "text_secret")
    assert bench.chat(messages).reasoning() == [f"R{step}" for step in range(20)]
    assert len(splits) <= 2 and len(secrets) == 1
    assert max(len(name) for record in bench.relay.store.records() for name in record.unlocked) < 200


@pytest.mark.parametrize("finish", ["null", "stop"])
def test_a_finish_reason_on_every_token_does_not_store_the_reply_each_time(monkeypatch, finish):
    bench, assembled = Bench(), spy(monkeypatch, ChatAssembler, "replies")
    stream = bench.begin()
    for chunk in [delta({"reasoning_content": "R"}, finish)] * 500 + [delta({"content": "Hi."}, finish), DONE]:
        assert stream.feed(chunk) == chunk
    assert len(assembled) < 12
    assert bench.chat([user("a"), assistant("Hi."), user("b")]).reasoning() == ["R" * 500]


def test_nor_does_an_error_in_mid_stream_make_it_read_again_at_each_token(monkeypatch):
    assembled, tokens = spy(monkeypatch, ChatAssembler, "replies"), [delta({"content": "a"}, "null")] * 200
    Bench().chat([user("a")], [*tokens, b'data: {"error": "hiccup"}\n\n', *tokens])
    assert len(assembled) < 5


class Slow(SqliteBackend):
    def find(self, keys, known=()):
        time.sleep(len(keys) / 2000)
        return super().find(keys, known)


def test_large_lookups_leave_a_healthy_store_up_and_let_a_small_one_pass(tmp_path):
    keys = [key(n) for n in range(1500)]  # as one lookup, more than the time limit
    with closing(SqliteBackend(tmp_path / "store.db")) as backend:
        backend.put([record(n) for n in range(1500)], time.time())

    async def scenario():
        with closing(Store(lambda: Slow(tmp_path / "store.db"), 1e9, 10**9)) as store:
            large = asyncio.create_task(store.find(keys))
            queue = [asyncio.create_task(store.find(keys[:200])) for _ in range(7)]
            await asyncio.sleep(0)
            assert await store.find(keys[:1]) and not large.done()
            assert [len(found) for found in await asyncio.gather(large, *queue)] == [1500] + [200] * 7
            assert not store.errors

    asyncio.run(scenario())


def test_one_lookup_of_many_records_is_not_taken_for_silence(tmp_path, monkeypatch):
    with closing(SqliteBackend(tmp_path / "store.db")) as backend:
        backend.put([record(n, None, "shared") for n in range(16)], time.time())
    real = sqlite.unpack
    monkeypatch.setattr(sqlite, "unpack", lambda *row: time.sleep(0.05) or real(*row))

    async def scenario():
        with closing(Store(lambda: SqliteBackend(tmp_path / "store.db"), 1e9, 10**9)) as store:
            assert len((await store.find([key("shared")]))[key("shared")]) == 16 and not store.errors

    asyncio.run(scenario())


def test_a_relay_attends_again_when_the_store_has_lost_that(tmp_path, monkeypatch):
    monkeypatch.setattr(guarded, "TICK", 0.01)

    async def scenario(backend):
        with closing(Store(lambda: SqliteBackend(tmp_path / "store.db"), 1e9, 10**9)):
            for _ in range(2):
                async with asyncio.timeout(10):
                    while not backend.attending():
                        await asyncio.sleep(0.01)
                backend.attend(*backend.attending(), 0)

    with closing(SqliteBackend(tmp_path / "store.db")) as backend:
        asyncio.run(scenario(backend))


def test_steady_writes_do_not_starve_the_upkeep(tmp_path, monkeypatch):
    monkeypatch.setattr(guarded, "TICK", 0.01)
    evictions = spy(monkeypatch, SqliteBackend, "evict")

    class NeverDone(SqliteBackend):
        def put(self, records, now):
            super().put(records, now)
            if not evictions:  # another reply has come in the meantime
                stores[0].put(record(now))

    async def scenario():
        with closing(Store(lambda: NeverDone(tmp_path / "store.db"), 1e9, 10**9)) as store:
            stores.append(store)
            store.put(record("first"))
            while not evictions and not store.errors:
                await asyncio.sleep(0.01)
            assert not store.errors

    stores = []
    asyncio.run(scenario())


@pytest.mark.parametrize("has_a_replica", [False, True])
def test_an_unknown_last_reply_is_waited_for_only_where_another_relay_runs(tmp_path, monkeypatch, has_a_replica):
    matched, waited = spy(monkeypatch, recall, "match"), spy(monkeypatch, recall, "keys_of_last_reply")

    async def scenario():
        with closing(SqliteBackend(tmp_path / "store.db")) as backend:
            backend.attend("another", 60 * has_a_replica)
        with closing(Store(lambda: SqliteBackend(tmp_path / "store.db"), 1e9, 10**9)) as store:
            bench, body = Bench(store=store), {"messages": [user("a"), assistant("Hi."), user("b")]}
            return Turn(await bench.relay.forward(request(bench.url, body), bench.book))

    assert asyncio.run(scenario()).outcomes == ["missed"]
    assert (len(matched), bool(waited)) == (1, has_a_replica)
