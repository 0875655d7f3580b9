"""The store's contract on real servers."""

from contextlib import closing

import pytest

from reasoning_relay import store
from reasoning_relay.cli import main
from reasoning_relay.store.backend import Selection, StoreUnavailable
from reasoning_relay.store.encoding import FORMAT
from tests.support.proxy import free_port
from tests.support.redis_server import Forwarder, RedisServer
from tests.support.stores import record, stats
from tests.unit.test_store_contract import Contract


class TestRedis(Contract):
    @pytest.fixture(scope="class", params=["redis", "redis with a password", "redis with TLS", "valkey"])
    @staticmethod
    def server(request, tmp_path_factory, authority):
        kind, folder = request.param, tmp_path_factory.mktemp("redis")
        program, tls = f"{kind.split()[0]}-server", authority if "TLS" in kind else None
        with RedisServer(folder, program, "with" in kind, tls) as server:
            server.url = server.url.replace("redis", kind.split()[0], 1)
            yield server

    @pytest.fixture
    def location(self, server):
        server.client.flushall()
        return server.url


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture
def backend(server):
    with closing(store.connect(server.url)) as backend:
        backend.put([record("a", None, "shared"), record("b", None, "shared")], 1)
        yield backend


def test_forget_leaves_only_counters_and_other_programs_keys(server, backend):
    server.client.set("theirs", "1")
    backend.forget(Selection())
    ours = [f"reasoning-relay:{name}".encode() for name in ("epoch", "forgotten", "format", "size", "texts")]
    assert sorted(server.client.keys()) == [*ours, b"theirs"]


def test_a_full_server_can_still_forget(server, backend):
    server.client.config_set("maxmemory", 1)
    assert backend.forget(Selection()) == 2


@pytest.mark.parametrize("command", ["stats", "forget --all"])
def test_a_newer_format_is_refused(server, backend, capsys, command):
    server.client.set("reasoning-relay:format", FORMAT + 1)
    assert main([*command.split(), "--store", server.url]) == 2
    assert f"newer reasoning-relay (store format {FORMAT + 1}" in capsys.readouterr().err
    assert server.client.zcard("reasoning-relay:uses") == 2


def test_the_servers_certificate_is_verified(tmp_path, authority):
    with RedisServer(tmp_path, authority=authority) as server, pytest.raises(StoreUnavailable, match="CERTIFICATE"):
        stats(server.url.partition("?")[0])


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2/x@{address}",
        "redis://:hunter2#x@{address}",
        "redis://{address}?hunter2@{address}",
        "redis://:hunter2",
        "redis://:hunter2@[{address}",
        "redis://:hunter2@{address}/first",
        "redis://:hunter2@{address}?colour=red",
        "redis://:hunter2@{address}?socket_timeout=soon",
    ],
)
def test_a_bad_url_is_refused_without_its_password(server, capsys, url):
    assert main(["stats", "--store", url.format(address=f"127.0.0.1:{server.port}")]) == 2
    printed = capsys.readouterr().err
    assert "not a valid redis://" in printed and "hunter2" not in printed


def test_the_options_of_mitmweb_show_the_store_without_its_password(start_proxy):
    location = f"redis://:store-secret@127.0.0.1:{free_port()}/0"
    options = start_proxy(web=True, reasoning_store=location).web("GET", "/options")
    assert "store-secret" not in str(options)
    assert options["reasoning_store"]["value"].endswith(location.partition("@")[2])


def test_after_a_failover_behind_one_address_it_writes_to_the_new_primary(tmp_path):
    with RedisServer(tmp_path) as old, RedisServer(tmp_path) as new, Forwarder(old.port) as address:
        with closing(store.connect(f"redis://127.0.0.1:{address.server_address[1]}")) as backend:
            backend.put([record("a")], 1)
            old.client.replicaof("127.0.0.1", new.port)
            address.port = new.port
            with pytest.raises(StoreUnavailable, match=r"(?i)read ?only"):
                backend.put([record("b")], 1)
            backend.put([record("b")], 1)
        assert new.client.zcard("reasoning-relay:uses") == 1
