"""One request must not hold up everyone's tokens. These tests count work; the benchmark times it."""

import asyncio
import gc
import threading
import time
import weakref
from contextlib import closing

import pytest
from mitmproxy.test import tflow

from reasoning_relay.core import pipeline
from reasoning_relay.core.dialects.chat.assembler import ChatAssembler
from reasoning_relay.core.matching import history, matcher
from reasoning_relay.core.responses import delivery
from reasoning_relay.proxy.defaults import Defaults
from reasoning_relay.store import guarded, sqlite
from reasoning_relay.store.guarded import Store
from reasoning_relay.store.memory import Memory
from reasoning_relay.store.sqlite import SqliteBackend
from tests.support.bench import Bench, Turn, request
from tests.support.stores import key, record
from tests.support.wire import DONE, JSON, assistant, call, chat_body, chat_stream, delta, result, user
from tests.unit.test_store_contract import eventually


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
    steps = [
        (pipeline, "read_request"),
        (matcher.Search, "matches"),
        (history, "_read_question"),
        (pipeline, "restore"),
    ]
    spies = [spy(monkeypatch, *step) for step in steps]
    turn = bench.chat([*padding, assistant("", made), result(made)], chat_stream("S", "Done."))
    assert turn.reasoning()[-1] == "R" and turn.outcome.stored
    assert all(threads and (threading.main_thread() not in threads) == is_heavy for threads in spies)


def test_a_heavy_lookup_holds_no_thread_while_the_store_is_asked():
    class Stuck(Memory):
        async def find(self, keys):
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
        async def find(self, keys):
            self.is_complete = False
            asyncio.get_running_loop().call_soon(setattr, self, "is_complete", True)
            return await super().find(keys)

    bench, made, question = Bench(store=MendsAtOnce()), call(), user("a" * 600_000)
    bench.chat([question], chat_stream("R", "", made))
    turn = bench.chat([user("Another turn."), question, assistant("", made), result(made)])
    assert turn.reasons == ["the store cannot be read"]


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
    splits = spy(monkeypatch, history, "take_off_templates")
    assert bench.chat(messages).reasoning() == [f"R{step}" for step in range(20)]
    assert len(splits) <= 2
    assert max(len(name) for record in bench.relay.store.records() for name in record.opened) < 200


@pytest.mark.parametrize("finish", ["null", "stop"])
def test_a_finish_reason_on_every_token_does_not_store_the_reply_each_time(monkeypatch, finish):
    bench, assembled = Bench(), spy(monkeypatch, ChatAssembler, "replies")
    stream = bench.begin()
    for chunk in [delta({"reasoning_content": "R"}, finish)] * 500 + [delta({"content": "Hi."}, finish), DONE]:
        assert stream.feed(chunk) == chunk
    assert len(assembled) < 12
    assert bench.chat([user("a"), assistant("Hi."), user("b")]).reasoning() == ["R" * 500]


def test_an_error_in_mid_stream_does_not_make_the_reply_be_read_again_at_each_token(monkeypatch):
    assembled, tokens = spy(monkeypatch, ChatAssembler, "replies"), [delta({"content": "a"}, "null")] * 200
    Bench().chat([user("a")], [*tokens, b'data: {"error": "hiccup"}\n\n', *tokens])
    assert len(assembled) < 5


@pytest.mark.parametrize(("size", "is_freed"), [(2**20, False), (2**25, True)])
def test_a_huge_request_first_frees_what_earlier_ones_have_left_in_cycles(size, is_freed):
    flow, earlier = tflow.tflow(), tflow.tflow()
    flow.request.raw_content, earlier.metadata["cycle"] = bytes(size), earlier
    watched = weakref.ref(earlier)
    gc.collect()  # so that it is old, and no collection comes by chance
    del earlier
    Defaults().request(flow)
    assert (watched() is None) == is_freed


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
    real = sqlite.decode
    monkeypatch.setattr(sqlite, "decode", lambda *row: time.sleep(0.05) or real(*row))

    async def scenario():
        with closing(Store(lambda: SqliteBackend(tmp_path / "store.db"), 1e9, 10**9)) as store:
            assert len((await store.find([key("shared")]))[key("shared")]) == 16 and not store.errors

    asyncio.run(scenario())


def test_a_relay_marks_itself_as_running_again_when_the_store_has_lost_that(tmp_path, monkeypatch):
    monkeypatch.setattr(guarded, "TICK", 0.01)

    async def scenario(backend):
        with closing(Store(lambda: SqliteBackend(tmp_path / "store.db"), 1e9, 10**9)):
            for _ in range(2):
                async with asyncio.timeout(10):
                    while not backend.running_relays():
                        await asyncio.sleep(0.01)
                backend.mark_running(*backend.running_relays(), 0)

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
    matched, waited = spy(monkeypatch, matcher.Search, "matches"), spy(monkeypatch, Store, "find")

    async def scenario():
        with closing(SqliteBackend(tmp_path / "store.db")) as backend:
            backend.mark_running("another", 60 * has_a_replica)
        with closing(Store(lambda: SqliteBackend(tmp_path / "store.db"), 1e9, 10**9)) as store:
            bench, body = Bench(store=store), {"messages": [user("a"), assistant("Hi."), user("b")]}
            return Turn(await bench.relay.forward(request(bench.url, body), bench.book))

    assert asyncio.run(scenario()).outcomes == ["missed"]
    assert (len(matched), len(waited) > 4) == (1, has_a_replica)


@pytest.mark.parametrize("has_a_replica", [False, True])
def test_a_relay_that_is_alone_asks_the_database_about_an_address_once(tmp_path, monkeypatch, has_a_replica):
    asked = spy(monkeypatch, SqliteBackend, "find")

    async def scenario():
        with closing(SqliteBackend(tmp_path / "store.db")) as backend:
            backend.mark_running("another", 60 * has_a_replica)
            backend.put([record("older", None, "shared")], time.time())
        with closing(Store(lambda: SqliteBackend(tmp_path / "store.db"), 1e9, 10**9)) as store:
            await store.is_shared()
            await eventually(lambda: not store.has_older)
            store.put(record("newer", None, "shared"))
            for _ in range(3):
                found = await store.find([key("shared"), key("unknown")])
                assert {twin.id for twin in found[key("shared")]} == {key("older"), key("newer")}
                store.touch(found[key("shared")])

    asyncio.run(scenario())
    assert len(asked) == (3 if has_a_replica else 2)
