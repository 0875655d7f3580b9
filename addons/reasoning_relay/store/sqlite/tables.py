"""The tables of a store, and the changes to them that take several statements."""

import sqlite3
from collections.abc import Iterable

from ..encoding import FORMAT, addresses_in

APPLICATION = int.from_bytes(b"RRly")
PAGE_LAYOUT = "PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL"
SCHEMA = (
    "CREATE TABLE texts (n INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, body BLOB NOT NULL)",
    "CREATE TABLE replies (n INTEGER PRIMARY KEY, text INTEGER NOT NULL, user TEXT, chat TEXT, packed BLOB NOT NULL)",
    "CREATE INDEX replies_by_text ON replies (text)",
    "CREATE TABLE keys (key BLOB, reply INTEGER, PRIMARY KEY (key, reply)) WITHOUT ROWID",
    # A table of its own, so that noting a use rewrites little.
    "CREATE TABLE uses (reply INTEGER PRIMARY KEY, used REAL NOT NULL)",
    "CREATE INDEX uses_by_time ON uses (used)",
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    f"PRAGMA application_id = {APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
)


class Inconsistent(sqlite3.DatabaseError):
    """SQLite has no checksums, so some damage shows only as a row that is not where it must be."""


def version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def size(db: sqlite3.Connection) -> int:
    pages, free, page_size = (
        db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * page_size)


def fact(db: sqlite3.Connection, name: str) -> str:
    rows = db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchall()
    return str(rows[0][0]) if rows else ""


def set_fact(db: sqlite3.Connection, name: str, value: str | float) -> None:
    db.execute("REPLACE INTO facts VALUES (?, ?)", (name, str(value)))


def add_text(db: sqlite3.Connection, digest: bytes, body: bytes) -> int | None:
    known = db.execute("SELECT n FROM texts WHERE digest = ?", (digest,)).fetchone()
    return known[0] if known else db.execute("INSERT INTO texts VALUES (NULL, ?, ?)", (digest, body)).lastrowid


def drop_text_if_unused(db: sqlite3.Connection, text: int) -> None:
    is_unused = "NOT EXISTS (SELECT 1 FROM replies WHERE text = :text)"
    db.execute(f"DELETE FROM texts WHERE n = :text AND {is_unused}", {"text": text})


def add_keys(db: sqlite3.Connection, addresses: Iterable[str], reply: int | None) -> None:
    db.executemany("INSERT OR IGNORE INTO keys VALUES (?, ?)", [(bytes.fromhex(one), reply) for one in addresses])


def drop_keys(db: sqlite3.Connection, addresses: Iterable[str], reply: int) -> None:
    db.executemany("DELETE FROM keys WHERE key = ? AND reply = ?", [(bytes.fromhex(one), reply) for one in addresses])


def remove_reply(db: sqlite3.Connection, n: int) -> None:
    row = db.execute("SELECT text, packed FROM replies WHERE n = ?", (n,)).fetchone()
    if not row or not db.execute("DELETE FROM uses WHERE reply = ?", (n,)).rowcount:
        raise Inconsistent
    text, packed = row
    db.execute("DELETE FROM replies WHERE n = ?", (n,))
    drop_text_if_unused(db, text)
    if addresses := addresses_in(packed):
        drop_keys(db, addresses, n)
    else:  # its number will be used again, so no key may be left to point at it
        db.execute("DELETE FROM keys WHERE reply = ?", (n,))


def are_sound(db: sqlite3.Connection) -> bool:
    try:
        return db.execute("PRAGMA quick_check(1)").fetchall() == [("ok",)]
    except sqlite3.Error as error:
        if not is_damage(error):
            raise
        return False


def error_code(error: sqlite3.Error) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def is_damage(error: sqlite3.Error) -> bool:
    """No statement here can break a constraint, unless a table and its index disagree."""
    return isinstance(error, Inconsistent) or error_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_CONSTRAINT)
