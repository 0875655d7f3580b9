"""A store that fails, and relays that die or share one, each under a real mitmdump."""

import fcntl
import shutil
import signal
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPException

import pytest

from tests.support.namespaces import Machine
from tests.support.proxy import BIN, Proxy, until
from tests.support.redis_server import ENCODED, RedisServer
from tests.support.stores import METRICS, Loop, complaints, health, ride_out, stats
from tests.support.upstream import Upstream

at_start_and_later = pytest.mark.parametrize("at_start", [True, False], ids=["at start", "while running"])


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path, password=True) as server:
        yield server


@pytest.fixture
def path(tmp_path):
    stats(path := tmp_path / "folder" / "store.db")
    return path


@pytest.fixture(params=["sqlite", "redis"])
def location(request):
    return request.getfixturevalue("path") if request.param == "sqlite" else request.getfixturevalue("server").url


@pytest.fixture
def loop(upstream):
    return Loop(upstream)


@pytest.fixture
def broken(start_proxy, loop, at_start):
    """A relay whose store `damage` hits, either before it starts or in the middle of a loop."""

    def start(location, damage):
        if at_start:
            damage()
        proxy = start_proxy(reasoning_store=location)
        if not at_start:
            assert loop.step(proxy) and loop.step(proxy)
            until(lambda: stats(location).replies == 2, "the first replies")
            damage()
        return proxy

    return start


@pytest.mark.parametrize(("how", "grace"), [(signal.SIGKILL, 0.1), (signal.SIGTERM, 0)], ids=["kill", "term"])
def test_a_relay_that_dies_under_load_keeps_its_replies(start_proxy, upstream, location, how, grace):
    proxy, loops = start_proxy(reasoning_store=location), [Loop(upstream, n, size=2000) for n in range(8)]

    def work(loop):
        with suppress(OSError, HTTPException):
            while True:
                assert loop.step(proxy)

    with ThreadPoolExecutor(len(loops)) as pool:
        working = [pool.submit(work, loop) for loop in loops]
        try:
            until(lambda: all(len(loop.thoughts) >= 10 for loop in loops), "some load")
            owed = [list(loop.thoughts) for loop in loops]
            time.sleep(grace)
        finally:
            proxy.process.send_signal(how)
    for future in working:
        future.result()
    proxy.process.wait(30)
    again = start_proxy(reasoning_store=location)
    for loop, thoughts in zip(loops, owed, strict=True):
        whole = loop.step(again)
        assert loop.restored[: len(thoughts)] == thoughts
        assert whole or how == signal.SIGKILL
    assert not complaints(proxy) + complaints(again)


@pytest.mark.parametrize("guessable", [False, True], ids=["random ids", "guessable ids"])
def test_two_relays_take_alternate_steps(start_proxy, upstream, location, guessable):
    proxies = [start_proxy(reasoning_store=location) for _ in range(2)]
    for hang_up in (False, True):
        loop = Loop(upstream, guessable=guessable, hang_up=hang_up, size=2000)
        assert [n for n in range(40) if not loop.step(proxies[n % 2])] == []
    assert not any(map(complaints, proxies))


@at_start_and_later
def test_a_locked_file(broken, loop, path):
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        proxy = broken(path, lambda: other.execute("BEGIN EXCLUSIVE"))
        ride_out(proxy, loop, path, other.rollback, "database is locked")


@contextmanager
def lease(path):
    """Until it ends, Linux holds up any other process that opens the file, as a hung network disk would."""
    before = signal.signal(signal.SIGIO, lambda *_: None)
    with path.open("r+b") as file:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield file
    signal.signal(signal.SIGIO, before)


@at_start_and_later
def test_a_frozen_file(broken, loop, path):
    stats(frozen := path.with_name("frozen.db"))

    def swap():
        for file in path.parent.glob("store.db-*"):
            file.unlink()
        frozen.replace(path)

    with lease(frozen) as held:
        ride_out(broken(path, swap), loop, path, held.close, "it does not answer")


@at_start_and_later
def test_a_full_disk(tmp_path, confdir, at_start):
    (disk := tmp_path / "disk").mkdir()
    with Machine() as machine, machine.entered(), Upstream() as upstream:
        machine.run(f"mount -t tmpfs -o size=4m none {disk}")
        proxy, loop = Proxy(tmp_path, confdir=confdir, reasoning_store=disk / "store.db"), Loop(upstream, size=100_000)
        proxy.command = machine.prefix + proxy.command
        fill = f"cat /dev/zero > {disk}/filler 2> /dev/null || true"
        machine.run(fill if at_start else "true")
        with proxy:
            if not at_start:
                assert loop.step(proxy)
                machine.run(fill)
            assert all(loop.step(proxy) for _ in range(3))
            until(lambda: health(proxy) == 503, "the fault to show")
            assert loop.step(proxy)
            machine.run(f"rm {disk}/filler")
            until(lambda: health(proxy) == 200, "the store to be back")
        [line] = complaints(proxy)
        assert "disk is full" in line
        with proxy:
            assert loop.step(proxy)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_a_store_that_cannot_be_written_answers_after_a_restart(tmp_path, confdir, fault, how):
    (disk := tmp_path / "disk").mkdir()
    damage, mend = {
        # Without its -shm file, SQLite has no room of its own to use again.
        "full": (f": > {disk}/store.db-shm; cat /dev/zero > {disk}/filler 2> /dev/null || true", f"rm {disk}/filler"),
        "read-only": (f"mount -o remount,ro {disk}", f"mount -o remount,rw {disk}"),
    }[fault]
    with Machine() as machine, machine.entered(), Upstream() as upstream:
        machine.run(f"mount -t tmpfs -o size=4m none {disk}")
        proxy, loop = Proxy(tmp_path, confdir=confdir, reasoning_store=disk / "store.db"), Loop(upstream)
        proxy.command = machine.prefix + proxy.command
        ask = [*machine.prefix, BIN / "reasoning-relay", "stats", "--store", disk / "store.db"]

        def holds(replies):
            return f"replies:  {replies}\n" in subprocess.run(ask, capture_output=True, text=True).stdout

        with proxy:
            assert loop.step(proxy) and loop.step(proxy)
            until(lambda: holds(2), "the first replies")
            proxy.process.send_signal(how)
            proxy.process.wait(30)
        machine.run(damage)
        with proxy:
            until(lambda: health(proxy) == 503, "the fault to show")
            assert loop.step(proxy) and loop.step(proxy) and holds(2)
            machine.run(mend)
            until(lambda: health(proxy) == 200 and holds(4), "the store to be back")


def test_a_file_that_turns_to_rubbish_stays_until_someone_deletes_it(start_proxy, loop, path):
    proxy = start_proxy(reasoning_store=path)
    assert loop.step(proxy)
    until(lambda: stats(path).replies == 1, "the first reply")
    (rubbish := path.with_name("rubbish")).write_bytes(b"rubbish!" * 10_000)
    for file in path.parent.glob("store.db-*"):
        file.unlink()
    rubbish.replace(path)
    proxy.await_log("is not a store, or is damaged beyond repair")
    assert loop.step(proxy) and health(proxy) == 503
    assert path.read_bytes() == b"rubbish!" * 10_000
    path.unlink()
    proxy.await_log("store.db is back")
    assert loop.step(proxy)
    until(lambda: stats(path).replies == 3, "the whole loop in the new store")


def test_a_deleted_folder(start_proxy, loop, path):
    proxy = start_proxy(reasoning_store=path)
    assert loop.step(proxy) and loop.step(proxy)
    until(lambda: stats(path).replies == 2, "the first replies")
    shutil.rmtree(path.parent.rename(path.parent.with_name("trash")))
    assert loop.step(proxy)
    proxy.await_log("is gone")
    until(lambda: stats(path).replies == 3, "the whole loop in the new store")
    assert len(complaints(proxy)) == 1 and health(proxy) == 200


@at_start_and_later
@pytest.mark.parametrize("fault", ["gone", "frozen", "full", "read-only"])
def test_redis(broken, loop, server, fault):
    config = server.client.config_set
    damage, mend, cause = {
        "gone": (server.stop, server.start, "Connection"),
        "frozen": (server.freeze, server.thaw, ""),  # either timeout may come first
        "full": (lambda: config("maxmemory", 1), lambda: config("maxmemory", 0), "maxmemory"),
        "read-only": (
            lambda: config("min-replicas-to-write", 1),
            lambda: config("min-replicas-to-write", 0),
            "replicas",
        ),
    }[fault]
    proxy = broken(server.url, damage)
    ride_out(proxy, loop, server.url, mend, cause)
    assert f"redis://127.0.0.1:{server.port} is unavailable" in proxy.log
    assert "hunter2" not in proxy.log + proxy.send(f"http://127.0.0.1:{proxy.port}{METRICS}").body.decode()


def test_damaged_values_in_redis_are_misses(start_proxy, loop, server):
    first, second = (start_proxy(reasoning_store=server.url) for _ in range(2))
    assert loop.step(first)
    for name in until(lambda: server.client.keys("reasoning-relay:text:*"), "the reply"):
        server.client.hset(name, "body", "rubbish")
    assert not loop.step(second)
    loop.step(second)
    assert loop.restored == [None, loop.thoughts[1]] and not complaints(second)


def test_a_frozen_store_does_not_keep_the_relay_from_stopping(start_proxy, loop, server):
    proxy = start_proxy(reasoning_store=server.url)
    server.freeze()
    assert loop.step(proxy)
    proxy.stop()
    assert proxy.process.returncode == 0 and "did not take the last" in proxy.log


@pytest.mark.parametrize(("login", "cause"), [("hunter2-wrong", "refused the user"), ("hunter2/x", "not a valid")])
def test_a_wrong_password_stops_the_start_and_is_not_shown(tmp_path, confdir, server, login, cause):
    proxy = Proxy(tmp_path, confdir=confdir, reasoning_store=server.url.replace(ENCODED, login))
    try:
        assert proxy.launch().process.wait(60) == 2
    finally:
        proxy.stop()
    assert cause in proxy.log and "hunter2" not in proxy.log and "Traceback" not in proxy.log
