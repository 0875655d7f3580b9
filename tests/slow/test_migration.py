"""Stores that releases wrote: on Redis and Valkey, and under real relays that start together and are killed at work."""

import json
import zlib
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from reasoning_relay import store
from reasoning_relay.core.matching.older import format1
from reasoning_relay.core.matching.record import unseal
from reasoning_relay.store.backend import StoreUnavailable, Upgrade
from reasoning_relay.store.encoding import FORMAT, decode
from tests.support.bench import WIDE, Stored, WideBench
from tests.support.proxy import Proxy, cli, listening, until
from tests.support.redis_server import RedisServer
from tests.support.stores import RawRedis, RawSqlite, complaints, stats, upgrade
from tests.support.upstream import Answer
from tests.support.wire import CHAT, assistant, error, reasoning_in, user
from tests.unit.older_chats import CHATS
from tests.unit.test_older_stores import ALONE, EITHER, ONLY_1, OlderStores, dump_of
from tests.unit.test_store_format import CLIENTS, CONVERSATION, REPLIES

HERE = Path(__file__).parent
COPIES = 200  # of each reply, so that the upgrade takes many batches


def redis_dump_of(version):
    return (HERE / f"store-format-{version}-chats.redis.txt").read_text()


def formats_in(raw):
    parsed = [json.loads(zlib.decompress(encoded)) for encoded, _ in raw.rows()]
    return {1 if isinstance(fields, list) else fields["format"] for fields in parsed}


class TestRedis(OlderStores):
    @pytest.fixture(scope="class", params=["redis-server", "valkey-server"])
    @staticmethod
    def server(request, tmp_path_factory):
        with RedisServer(tmp_path_factory.mktemp("redis"), request.param) as server:
            yield server

    @pytest.fixture
    def raw(self, server):
        with closing(RawRedis(server)) as raw:
            yield raw

    @pytest.fixture
    def dump(self, version):
        return redis_dump_of(version)

    @pytest.mark.parametrize("version", range(1, FORMAT + 1))
    @pytest.mark.parametrize("client", CLIENTS)
    def test_it_restores_a_conversation_with_and_without_ids(self, raw, version, client):
        raw.restore((HERE / f"store-format-{version}.redis.jsonl").read_text())
        with closing(store.connect(raw.location)) as backend:
            upgrade(backend)
            turn = WideBench(store=Stored(backend)).chat(CONVERSATION, headers=CLIENTS[client])
        assert turn.reasoning() == [f"{client} thought {at}" for at in REPLIES]

    @ONLY_1
    def test_no_plain_text_is_left_and_earlier_releases_keep_out(self, backend, raw, server):
        texts = {text for _, text in raw.rows()}
        upgrade(backend)
        left = {server.client.hget(name, "body") for name in server.client.keys("reasoning-relay:text:*")}
        assert len(left) == len(CHATS) and left.isdisjoint(texts)
        assert server.client.get("reasoning-relay:format") == b"%d" % FORMAT  # each of their scripts checks that

    @ONLY_1
    def test_a_full_server_holds_the_upgrade_up(self, backend, raw, server):
        raw.multiply(5)
        backend.upgrade()
        before = backend.stats()
        server.client.config_set("maxmemory", 1)
        try:
            with pytest.raises(StoreUnavailable, match="maxmemory"):
                upgrade(backend)
        finally:
            server.client.config_set("maxmemory", 0)
        assert backend.stats() == before
        upgrade(backend)
        assert formats_in(raw) == {FORMAT}


@ONLY_1
def test_a_redis_that_restarts_halfway_is_still_sealed_whole(tmp_path, version):
    with RedisServer(tmp_path) as server, closing(store.connect(server.url)) as backend:
        raw = RawRedis(server)
        raw.restore(redis_dump_of(version))
        raw.multiply(20)
        for _ in range(8):
            backend.upgrade()
        assert formats_in(raw) == {version, FORMAT}
        server.client.save()
        server.stop()
        server.start()
        upgrade(backend)
        assert formats_in(raw) == {FORMAT}


@pytest.fixture(params=["sqlite", "redis"])
def large(request, tmp_path, version):
    with ExitStack() as stack:
        if request.param == "sqlite":
            raw, dump = RawSqlite(tmp_path / "old.db"), dump_of(version)
        else:
            raw, dump = RawRedis(stack.enter_context(RedisServer(tmp_path))), redis_dump_of(version)
        raw.restore(dump)
        raw.multiply(COPIES)
        yield stack.enter_context(closing(raw))


@pytest.fixture
def start_relays(large, tmp_path, confdir, upstream):
    upstream.respond = lambda _: Answer(error("only the request matters"), 500)
    settings = {"confdir": confdir, "reasoning_store": large.location, "reasoning_max_age": "36500d"}
    with ExitStack() as stack:

        def start(count):
            (tmp_path / "wide.yaml").write_text(WIDE)
            settings["reasoning_rules"] = tmp_path / "wide.yaml"
            relays = [Proxy(tmp_path, "--mode", f"upstream:{upstream.url}", **settings) for _ in range(count)]
            for relay in relays:
                stack.callback(relay.launch().stop)
            until(lambda: any("upgrading the store" in relay.log for relay in relays), "the upgrade", 60)
            return relays

        yield start


def restored(relay, upstream, name):
    history, reply, options = CHATS[name]
    headers = {"Authorization": "Bearer sk-shared"}
    headers |= {header.title(): value for header, value in options.get("headers", {}).items()}
    fields = {"tools": options["tools"]} if "tools" in options else {}
    relay.chat(f"http://llm.test:443{CHAT}", [*history, assistant(*reply), user("More.")], headers, **fields)
    return reasoning_in(upstream.received[-1].body)[-1]


def await_the_end(large):
    """It only asks, and leaves the work to the relays."""
    until(lambda: large.upgrade_progress() == "done", "the end of the upgrade", 120)


def assert_whole(old_rows, raw):
    records = {record.id: record for record in (decode(*row) for row in raw.rows())}
    addresses = raw.addresses()
    assert addresses == {address for record in records.values() for address in record.addresses}
    for encoded, text in old_rows:
        fields = json.loads(zlib.decompress(encoded))
        if isinstance(fields, dict):
            assert records[fields["id"]].payload == text
            continue
        old = format1.named(fields)
        record = records[old["id"]]
        opened = unseal(record.payload, record.locks, f"{old['context']} {old['asked'][1]}")
        assert json.loads(opened)["thoughts"] == json.loads(zlib.decompress(text))


@EITHER
def test_relays_that_are_killed_halfway_lose_nothing_and_the_next_finish(large, start_relays, upstream, version):
    old_rows = large.rows()
    for count in (1, 2):
        before = large.upgrade_progress()
        relays = start_relays(count)
        until(lambda: large.upgrade_progress() not in ("", "0", before), "a batch")  # noqa: B023
        for relay in relays:
            relay.process.kill()
            relay.process.wait()
        assert formats_in(large) == {version, FORMAT}
        assert stats(large.location).replies == len(old_rows)
    relays = start_relays(2)
    until(lambda: all(listening(relay.port) for relay in relays), "the relays", 60)
    assert {name: restored(relays[0], upstream, name) for name in ALONE} == ALONE
    await_the_end(large)
    assert {name: restored(relays[1], upstream, name) for name in ALONE} == ALONE
    for relay in relays:
        relay.stop()
        assert not complaints(relay) and "Traceback" not in relay.log
    assert formats_in(large) == {FORMAT}
    assert_whole(old_rows, large)
    with closing(store.connect(large.location)) as backend:
        assert backend.upgrade() is Upgrade.DONE


@ONLY_1
def test_forget_in_the_middle_leaves_nothing(large, start_relays):
    [relay] = start_relays(1)
    printed = cli("forget", "--all", "--store", large.location).stdout
    assert printed.startswith(f"forgot {len(CHATS) * (COPIES + 1)} replies in ")
    await_the_end(large)
    left = stats(large.location)
    assert (left.replies, left.texts, large.addresses(), complaints(relay)) == (0, 0, set(), [])
