"""The store as a file."""

import shutil
import sqlite3
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from reasoning_relay import store
from reasoning_relay.cli import main
from reasoning_relay.store.backend import Selection, StoreRefused, StoreUnavailable
from reasoning_relay.store.encoding import FORMAT
from reasoning_relay.store.sqlite import file as store_file
from tests.support.stores import key, noise, record, stats


@pytest.fixture
def path(tmp_path):
    return tmp_path / "folder" / "store.db"


@pytest.fixture
def backend(path):
    with closing(store.connect(str(path))) as backend:
        backend.put([record("a")], 1)
        yield backend


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(statement)


def on_disk(path):
    return b"".join(file.read_bytes() for file in path.parent.iterdir())


def test_only_its_owner_can_read_it(backend, path):
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in [path.parent, *path.parent.iterdir()]}
    assert modes == {"folder": 0o700, "store.db": 0o600, "store.db-wal": 0o600, "store.db-shm": 0o600}


def test_an_empty_file_that_was_made_for_it_is_closed_to_others(tmp_path):
    (path := tmp_path / "store.db").touch(0o644)
    assert stats(path).replies == 0
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_lookup_made_while_the_store_was_read_only_does_not_keep_it_so(backend, path, tmp_path):
    left_by_a_kill = shutil.copytree(path.parent, tmp_path / "copy") / path.name
    with closing(store.connect(str(left_by_a_kill))) as reader, closing(store.connect(str(left_by_a_kill))) as writer:
        with closing(sqlite3.connect(f"{left_by_a_kill.as_uri()}?mode=ro&readonly_shm=1", uri=True)) as read_only:
            read_only.execute("SELECT * FROM facts").fetchall()
            assert reader.stats().replies == 1
        writer.put([record("b")], 2)
        assert reader.stats().replies == 2


@pytest.mark.parametrize("command", ["stats", "forget --all"])
class TestCommandsLeaveOtherFilesAlone:
    def refused(self, command, path, capsys):
        before = on_disk(path), sorted(path.parent.iterdir())
        assert main([*command.split(), "--store", str(path)]) == 2
        assert (on_disk(path), sorted(path.parent.iterdir())) == before
        return capsys.readouterr().err

    def test_a_newer_format(self, command, backend, path, capsys):
        backend.close()
        execute(path, f"PRAGMA user_version = {FORMAT + 1}")
        assert f"newer reasoning-relay (store format {FORMAT + 1}" in self.refused(command, path, capsys)

    def test_another_database(self, command, tmp_path, capsys):
        execute(tmp_path / "webui.db", "CREATE TABLE chat (id)")
        assert "another program's database" in self.refused(command, tmp_path / "webui.db", capsys)

    def test_no_database(self, command, tmp_path, capsys):
        (tmp_path / "notes.txt").write_text("my notes\n" * 100)
        assert "is not a store" in self.refused(command, tmp_path / "notes.txt", capsys)

    def test_no_file(self, command, tmp_path, capsys):
        assert "there is no store at" in self.refused(command, tmp_path / "typo.db", capsys)


@pytest.mark.parametrize("options", [[], ["--all", "--user", "ann"]])
def test_forget_must_be_told_what(backend, path, capsys, options):
    assert main(["forget", "--store", str(path), *options]) == 2
    assert "say what to forget" in capsys.readouterr().err and backend.stats().replies == 1


@pytest.mark.parametrize("size", [100, 100_000])
def test_forgotten_text_is_gone_from_the_files(backend, path, size):
    secret = record("secret", noise(0, size), user="ann")
    body = secret.payload
    pieces = [body[at : at + 24] for at in range(0, len(body) - 24, 1000)]
    backend.put([secret, record("after")], 1)
    assert pieces[0] in on_disk(path)
    with closing(store.connect(str(path))) as other:
        other.forget(Selection(user="ann"))
    left = on_disk(path)
    assert not any(piece in left for piece in pieces)


def test_forget_says_so_if_a_reader_keeps_the_text_in_the_file(backend, path, capsys, monkeypatch):
    monkeypatch.setattr(store_file, "_BUSY_TIME", 0.05)
    with closing(sqlite3.connect(path)) as reader:
        reader.executescript("BEGIN; SELECT * FROM texts")
        assert main(["forget", "--store", str(path), "--all"]) == 2
    assert "forget again" in capsys.readouterr().err
    assert main(["forget", "--store", str(path), "--all"]) == 0
    assert record("a").payload not in on_disk(path)


def test_a_file_that_a_later_release_takes_over_gets_no_more_replies(backend, path):
    execute(path, f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(StoreRefused, match="newer reasoning-relay"):
        backend.put([record("b")], 2)


def test_eviction_shrinks_the_file(backend, path):
    backend.put([record(n, noise(n, 20_000)) for n in range(150)], 1)
    backend.evict(2, 10**9)
    backend.close()
    assert path.stat().st_size < 150_000


def test_a_damaged_row_is_a_miss_and_can_be_evicted(backend, path):
    execute(path, "UPDATE replies SET packed = x'4889000102'")
    assert not backend.find([key("a")]).get(key("a"))
    backend.evict(2, 10**9)
    backend.put([record("b")], 3)
    assert backend.find([key("a"), key("b")]) == {key("b"): [record("b")]}


def test_connections_that_make_the_file_at_once_lose_nothing(tmp_path):
    barrier = threading.Barrier(4)

    def put(path, n):
        with closing(store.connect(str(path))) as backend:
            barrier.wait()
            backend.put([record(n)], 1)

    with ThreadPoolExecutor(4) as pool:
        for path in (tmp_path / f"{n}.db" for n in range(15)):
            list(pool.map(put, [path] * 4, range(4)))
            assert stats(path).replies == 4


def test_a_file_that_is_emptied_while_open_works_again(backend, path):
    execute(path, "PRAGMA wal_checkpoint(TRUNCATE)")
    path.write_bytes(b"")
    with suppress(StoreUnavailable):
        backend.epoch()
    backend.put([record("b")], 1)
    assert list(backend.find([key("a"), key("b")])) == [key("b")]


@pytest.mark.parametrize("location", ["redis:/:hunter2@127.0.0.1", "REDISS:hunter2@127.0.0.1", "sql://u:hunter2@db"])
def test_a_mistyped_url_is_not_taken_for_a_file(location):
    with pytest.raises(StoreRefused, match="redis://") as refusal:
        store.connect(location)
    assert "hunter2" not in str(refusal.value)
