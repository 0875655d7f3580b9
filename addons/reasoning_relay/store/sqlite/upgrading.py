"""Seals the replies that earlier releases wrote, a batch at a time.

The fact `upgrade` has the number of the last reply that has been sealed, and then "done".
"""

import sqlite3
from typing import NamedTuple

from ...core.matching.record import Record
from ..backend import StoreUnavailable, Upgrade
from ..encoding import FORMAT, addresses_in, encode, upgraded
from . import tables

_BATCH = 100


class _Row(NamedTuple):
    n: int
    packed: bytes
    text: int
    body: bytes


def begin(db: sqlite3.Connection) -> None:
    """From now on older releases keep out."""
    db.execute(f"PRAGMA user_version = {FORMAT}")
    # One that is running reads the version only when it connects. This makes its next write fail, so that it does.
    db.execute("ALTER TABLE replies ADD COLUMN keeps_older_releases_out")
    tables.set_fact(db, "upgrade", 0)
    tables.set_fact(db, "upgrade growth", 0)
    tables.set_fact(db, "last use before upgrade", db.execute("SELECT max(used) FROM uses").fetchone()[0] or 0)


def go_on(db: sqlite3.Connection) -> Upgrade:
    progress = tables.fact(db, "upgrade")
    if progress in ("", "done"):
        return Upgrade.DONE if progress else Upgrade.NEVER_NEEDED
    following = """SELECT r.n, packed, text, body FROM replies r JOIN texts t ON t.n = r.text
                   WHERE r.n > ? ORDER BY r.n LIMIT ?"""
    if rows := [_Row(*row) for row in db.execute(following, (int(progress), _BATCH)).fetchall()]:
        _seal(db, rows)
    else:
        _finish(db)
    return Upgrade.UNDER_WAY


def growth(db: sqlite3.Connection) -> int:
    return int(tables.fact(db, "upgrade growth") or 0)


def began_after(db: sqlite3.Connection, used: float) -> bool:
    return used <= float(tables.fact(db, "last use before upgrade") or "-inf")


def _seal(db: sqlite3.Connection, rows: list[_Row]) -> None:
    records = upgraded((row, row.packed, row.body) for row in rows)  # before the lock, which others need too
    with db:
        db.execute("BEGIN IMMEDIATE")
        size = tables.size(db)
        for row, record in records.items():
            _replace(db, row, record)
        tables.set_fact(db, "upgrade growth", growth(db) + tables.size(db) - size)
        # Another relay may have got further.
        is_behind = "name = 'upgrade' AND value != 'done' AND CAST(value AS INTEGER) < :n"
        db.execute(f"UPDATE facts SET value = :n WHERE {is_behind}", {"n": max(row.n for row in rows)})


def _replace(db: sqlite3.Connection, old: _Row, record: Record | None) -> None:
    """Unless it has been forgotten since it was read, or sealed by another relay."""
    if not db.execute("SELECT 1 FROM replies WHERE n = ? AND packed = ?", (old.n, old.packed)).fetchall():
        return
    if not record:
        tables.remove_reply(db, old.n)
        return
    if record.payload != old.body:
        # A sealed text is like no other, so its number will do for a digest, and spares a write to a far page.
        text = tables.add_text(db, old.n.to_bytes(16), record.payload)
        db.execute("UPDATE replies SET text = ? WHERE n = ?", (text, old.n))
        tables.drop_text_if_unused(db, old.text)
    db.execute("UPDATE replies SET packed = ? WHERE n = ?", (encode(record), old.n))
    before, after = set(addresses_in(old.packed) or ()), set(record.addresses)
    if before != after:
        tables.drop_keys(db, before - after, old.n)
        tables.add_keys(db, after - before, old.n)


def _finish(db: sqlite3.Connection) -> None:
    """The file and its log hold the old pages until a checkpoint has emptied the log."""
    # The first kind waits for no one. The second would keep all writers waiting for a reader that stays.
    is_busy, pages, pages_copied = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
    if not is_busy and pages_copied < pages:
        raise StoreUnavailable("another program is reading the file")
    if not is_busy and not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        tables.set_fact(db, "upgrade", "done")
