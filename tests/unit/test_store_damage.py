"""A store's file with 512 zero bytes in one page."""

import asyncio
import sqlite3
from contextlib import closing, suppress

import pytest

from reasoning_relay import store
from reasoning_relay.store import guarded
from reasoning_relay.store.backend import Selection, StoreUnavailable
from reasoning_relay.store.sqlite import rebuilding
from tests.support.stores import PAGE, key, noise, record, zero_part_of_a_page
from tests.unit.test_store_contract import NO_LIMIT, eventually, evict

# The first and the last are rivals, and lie on different pages.
RECORDS = [record(n, noise(n, 300), "shared" if n in (0, 599) else f"other {n}") for n in range(600)]
# SQLite notices a page without its header. Elsewhere, zeros may pass for rows.
anywhere = pytest.mark.parametrize("at", [0, PAGE // 2, PAGE - 512], ids=["header", "middle", "end"])


@pytest.fixture
def path(tmp_path):
    with closing(store.connect(str(path := tmp_path / "store.db"))) as backend:
        backend.put(RECORDS, 1)
    return path


@pytest.fixture
def backend(path):
    """It connects when first used, and so after the damage."""
    with closing(store.connect(str(path))) as backend:
        yield backend


def damage(path, table, at=0):
    """Hits the page with the first reply's row. Returns the replies that have a row there."""
    with closing(sqlite3.connect(path)) as db:
        query = {
            "texts": "SELECT body FROM texts ORDER BY n",
            "replies": "SELECT packed FROM replies ORDER BY n",
        }[table]
        rows = [row for (row,) in db.execute(query)]
    page = zero_part_of_a_page(path, rows[0], at)
    return {n for n, row in enumerate(rows) if row in page}


def lost(backend):
    found = backend.find([one.id for one in RECORDS])
    return {n for n, one in enumerate(RECORDS) if found.get(one.id) != [one]}


def is_sound(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@anywhere
@pytest.mark.parametrize("table", ["texts", "replies"])
def test_it_costs_only_the_replies_on_that_page(path, backend, table, at):
    on_the_page = damage(path, table, at)
    assert set() < lost(backend) <= on_the_page
    backend.repair()
    assert set() < lost(backend) <= on_the_page and is_sound(path)


@anywhere
def test_a_page_of_keys_costs_nothing_once_it_is_rebuilt(path, backend, at):
    zero_part_of_a_page(path, bytes.fromhex(key("other 7")), at)
    assert 0 < len(lost(backend)) < len(RECORDS) / 2
    backend.repair()
    assert not lost(backend) and is_sound(path)


@pytest.mark.parametrize("table", ["texts", "replies"])
def test_a_lost_reply_stays_a_rival_until_it_is_evicted(path, backend, table):
    damage(path, table)
    assert backend.find([key("shared")]) == {key("shared"): []}
    backend.repair()
    assert backend.find([key("shared")]) == {key("shared"): []}
    backend.touch([key(599)], 3)
    evict(backend, 2)
    assert backend.find([key("shared")]) == {key("shared"): [RECORDS[599]]}


def test_a_rival_may_be_on_a_bad_page_of_keys(path, backend):
    zero_part_of_a_page(path, bytes.fromhex(key("shared")))
    assert backend.find([key("shared")], known=[key(0), key("shared")]) == {key("shared"): []}


@anywhere
def test_eviction_gets_past_it(path, backend, at):
    damage(path, "replies", at)
    with suppress(StoreUnavailable):
        evict(backend, 2)
    evict(backend, 2)
    assert backend.stats().replies == 0


@anywhere
@pytest.mark.parametrize("table", ["texts", "replies"])
def test_forget_leaves_no_text_behind_it(path, backend, table, at):
    damage(path, table, at)
    backend.forget(Selection())
    files = b"".join(file.read_bytes() for file in path.parent.iterdir())
    assert not [one for one in RECORDS if one.payload[-40:] in files]


def test_a_rebuild_keeps_other_writers_waiting_and_their_file_open(path, backend, monkeypatch):
    on_the_page, fill = damage(path, "texts"), rebuilding._fill
    with closing(store.connect(str(path))) as other, closing(sqlite3.connect(path, timeout=0)) as writer:

        def fill_beside_others(*connections):
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                writer.execute("BEGIN IMMEDIATE")
            assert lost(other) == on_the_page
            return fill(*connections)

        monkeypatch.setattr(rebuilding, "_fill", fill_beside_others)
        inode = path.stat().st_ino
        backend.repair()
        other.put([record("new")], 2)
    assert backend.find([key("new")]) and path.stat().st_ino == inode and is_sound(path)


def test_a_rebuild_that_fails_changes_nothing(path, backend, monkeypatch):
    def fail(*_):
        raise sqlite3.OperationalError("database or disk is full")

    damage(path, "texts")
    before = path.read_bytes()
    monkeypatch.setattr(rebuilding, "_keep_claims", fail)
    with pytest.raises(StoreUnavailable, match="full"):
        backend.repair()
    backend.close()
    assert path.read_bytes() == before


def test_a_relay_finds_damage_that_raises_no_error(path, backend, caplog):
    async def run():
        with closing(guarded.Store(lambda: store.connect(str(path)), NO_LIMIT, NO_LIMIT)):
            await eventually(lambda: "has been rebuilt; replies lost: 0" in caplog.text)

    zero_part_of_a_page(path, bytes.fromhex(key("other 7")), PAGE - 512)
    asyncio.run(run())
    assert not lost(backend)
