"""Stores that releases wrote, under real relays that start together and are killed at work."""

import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPException
from pathlib import Path

import pytest

from reasoning_relay import store
from reasoning_relay.store.packing import FORMAT
from tests.support.bench import Bench, Stored
from tests.support.proxy import Proxy, listening, until
from tests.support.redis_server import RedisServer
from tests.support.stores import stats
from tests.support.upstream import Answer
from tests.support.wire import CHAT, error, reasoning_in
from tests.unit.test_store_format import CLIENTS, CONVERSATION, REPLIES, check_sealing_on_use, dump_of


def load_dump(server, version):
    """Rebuilds what a release left in Redis for test_store_format's conversation. Bytes are Latin-1."""
    for line in Path(__file__).with_name(f"store-format-{version}.redis.jsonl").read_text().splitlines():
        server.client.execute_command(*(word.encode("latin-1") for word in json.loads(line)))


@pytest.fixture(params=["sqlite", "redis"])
def location(request, tmp_path):
    if request.param == "sqlite":
        with closing(sqlite3.connect(tmp_path / "old.db")) as db:
            db.executescript(dump_of(1).read_text())
        yield str(tmp_path / "old.db")
        return
    with RedisServer(tmp_path) as server:
        load_dump(server, 1)
        yield server.url
        assert server.client.get("reasoning-relay:format") == b"%d" % FORMAT


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
@pytest.mark.parametrize("client", CLIENTS)
def test_redis_restores_its_conversation(tmp_path, version, client):
    with RedisServer(tmp_path) as server, closing(store.connect(server.url)) as backend:
        load_dump(server, version)
        turn = Bench(store=Stored(backend, 1)).chat(CONVERSATION, headers=CLIENTS[client])
    assert turn.reasoning() == [f"{client} thought {at}" for at in REPLIES]


def test_a_reply_is_sealed_when_it_is_used(location):
    check_sealing_on_use(location)


@pytest.mark.parametrize("pause", [0, 0.005, 0.03])
def test_several_relays_and_kill_9_lose_nothing(location, tmp_path, confdir, upstream, pause):
    upstream.respond = lambda _: Answer(error("only the request matters"), 500)
    settings = {"confdir": confdir, "reasoning_store": location, "reasoning_max_age": "36500d"}

    def ask(proxy, client):
        headers = {"Authorization": "Bearer sk-shared", **CLIENTS[client]}
        with suppress(OSError, HTTPException):
            proxy.chat(f"http://llm.test:443{CHAT}", CONVERSATION, headers)

    for is_killed in (True, False):
        upstream.received.clear()
        with ExitStack() as stack, ThreadPoolExecutor(6) as pool:
            proxies = [Proxy(tmp_path, "--mode", f"upstream:{upstream.url}", **settings).launch() for _ in range(3)]
            for proxy in proxies:
                stack.callback(proxy.stop)
            until(lambda: all(listening(proxy.port) for proxy in proxies), "the relays", 60)  # noqa: B023
            asked = [pool.submit(ask, proxy, client) for proxy in proxies for client in CLIENTS]
            until(lambda: upstream.received, "the first request")
            time.sleep(pause)
            for proxy in proxies if is_killed else ():
                proxy.process.kill()
            [future.result() for future in asked]
    expected = [[f"{client} thought {at}" for at in REPLIES] for client in sorted(CLIENTS) for _ in range(3)]
    assert sorted(reasoning_in(received.body) for received in upstream.received) == expected
    assert stats(location).replies == len(CLIENTS) * len(REPLIES)
