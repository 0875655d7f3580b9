"""The default store: one file, which several processes can share."""

import errno
import json
import logging
import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from ..core.matching.record import TWINS, Found, Record
from .backend import Selection, Stats, StoreRefused, StoreSetAside, StoreUnavailable, Upgrade, newer_format
from .encoding import FORMAT, addresses_in, decode, encode, text_digest, upgraded

log = logging.getLogger(__name__)

_APPLICATION = int.from_bytes(b"RRly")
_SIDE_FILES = ("-wal", "-shm")
_BATCH, _UPGRADE_BATCH = 200, 100
_BUSY_TIME = 2
_FILES = threading.RLock()  # the reader and the writer often find at the same moment that the file needs replacing
_SCHEMA = (
    "CREATE TABLE texts (n INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, body BLOB NOT NULL)",
    "CREATE TABLE replies (n INTEGER PRIMARY KEY, text INTEGER NOT NULL, user TEXT, chat TEXT, packed BLOB NOT NULL)",
    "CREATE INDEX replies_by_text ON replies (text)",
    "CREATE TABLE keys (key BLOB, reply INTEGER, PRIMARY KEY (key, reply)) WITHOUT ROWID",
    # A table of its own, so that noting a use rewrites little.
    "CREATE TABLE uses (reply INTEGER PRIMARY KEY, used REAL NOT NULL)",
    "CREATE INDEX uses_by_time ON uses (used)",
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
)
_ADD_REPLY = "INSERT INTO replies (text, user, chat, packed) VALUES (?, ?, ?, ?)"
_ADD_KEY, _DROP_KEY = "INSERT OR IGNORE INTO keys VALUES (?, ?)", "DELETE FROM keys WHERE key = ? AND reply = ?"
_DROP_UNUSED_TEXT = "DELETE FROM texts WHERE n = :text AND NOT EXISTS (SELECT 1 FROM replies WHERE text = :text)"
_KEY_SIZE = 12  # bytes
# `:keys` is all the keys in one blob, as JSON cannot hold bytes. It gives pairs of a key's position and a reply.
_NEWEST = f"""
    WITH wanted (at, key) AS (SELECT key, substr(:keys, value, {_KEY_SIZE}) FROM json_each(:starts))
    SELECT json_group_array(json_array(at, reply)) FROM wanted CROSS JOIN keys USING (key)
    WHERE reply >= coalesce(
        (SELECT reply FROM keys WHERE key = wanted.key ORDER BY reply DESC LIMIT 1 OFFSET {TWINS - 1}), 0
    )"""


class _Row(NamedTuple):
    n: int
    packed: bytes
    text: int
    body: bytes


class SqliteBackend:
    def __init__(self, path: Path, mend: bool = True) -> None:
        self._path, self._mend = path, mend
        self.where = str(path)
        self._db: sqlite3.Connection | None = None
        self._inode = 0
        self.records_read = 0

    def find(self, addresses: list[str], known: Collection[str] = ()) -> Found:
        rows = """SELECT r.n, packed, body FROM replies r JOIN texts t ON t.n = r.text
                  WHERE r.n IN (SELECT value FROM json_each(?))"""
        with self._transaction("DEFERRED") as db:
            numbers = self._newest(db, addresses)
            wanted = {n for found in numbers.values() for n in found}
            wanted -= {n for found in self._newest(db, list(known)).values() for n in found}
            records = {}
            for n, packed, body in db.execute(rows, (json.dumps([*wanted]),)) if wanted else ():
                records[n] = decode(packed, body)
                self.records_read += 1
        return {key: [record for n in found if (record := records.get(n))] for key, found in numbers.items()}

    def put(self, records: list[Record], now: float) -> None:
        rows = [(record, encode(record), text_digest(record)) for record in records]
        with self._transaction() as db:
            self._take_over(db)
            for record, packed, digest in rows:
                self._remove(db, self._numbers(db, record.id))
                text = self._add_text(db, digest, record.payload)
                n = db.execute(_ADD_REPLY, (text, record.user, record.chat, packed)).lastrowid
                db.execute("INSERT INTO uses VALUES (?, ?)", (n, now))
                db.executemany(_ADD_KEY, _key_rows(record.addresses, n))

    def touch(self, ids: list[str], now: float) -> list[str]:
        update = "UPDATE uses SET used = ? WHERE reply IN (SELECT reply FROM keys WHERE key = ?)"
        with self._transaction() as db:
            return [id for id in ids if not db.execute(update, (now, bytes.fromhex(id))).rowcount]

    def evict(self, unused_since: float, max_size: int) -> bool:
        with self._transaction("DEFERRED") as db:
            oldest = db.execute("SELECT min(used) FROM uses").fetchone()[0]
            if oldest is None:
                return False
            if oldest <= float(self._fact(db, "last use before upgrade") or "-inf"):
                max_size += min(int(self._fact(db, "upgrade growth")), max_size)
            if oldest >= unused_since and self._size(db) <= max_size:
                return False
        with self._transaction() as db:
            for n, used in db.execute(
                "SELECT reply, used FROM uses ORDER BY used, reply LIMIT ?", (_BATCH,)
            ).fetchall():
                if used >= unused_since and self._size(db) <= max_size:
                    break
                self._remove(db, [n])
        with self._guard() as db:
            db.executescript("PRAGMA incremental_vacuum")
        return True

    def forget(self, selection: Selection) -> int:
        chosen = """SELECT n FROM replies JOIN uses ON reply = n WHERE n > :after
                    AND (:unused_since IS NULL OR used < :unused_since)
                    AND (:user IS NULL OR user = :user) AND (:chat IS NULL OR chat = :chat)
                    ORDER BY n LIMIT :batch"""
        count, numbers = 0, [0]
        while numbers:
            time.sleep(0.01)  # SQLite's lock has no queue: a running relay can write only in a gap
            with self._transaction() as db:
                conditions = asdict(selection) | {"after": numbers[-1], "batch": _BATCH}
                numbers = [n for (n,) in db.execute(chosen, conditions)]
                self._remove(db, numbers)
                self._set_fact(db, "epoch", secrets.token_hex(8))
            count += len(numbers)
        with self._guard() as db:
            db.executescript("PRAGMA incremental_vacuum")
            if not _patiently(lambda: not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]):
                raise StoreUnavailable(
                    f"forgot {count}, but the text stays in {self.where} while another program is reading it; "
                    "close that, and forget again"
                )
        return count

    def epoch(self) -> str:
        with self._guard() as db:
            return self._fact(db, "epoch")

    def mark_running(self, relay: str, seconds: float) -> None:
        with self._transaction() as db:
            now = time.time()
            self._set_fact(db, f"relay {relay}", int(now + seconds))
            db.execute("DELETE FROM facts WHERE name LIKE 'relay %' AND CAST(value AS REAL) <= ?", (now,))

    def running_relays(self) -> list[str]:
        query = "SELECT substr(name, 7) FROM facts WHERE name LIKE 'relay %' AND CAST(value AS REAL) > ?"
        with self._guard() as db:
            return [relay for (relay,) in db.execute(query, (time.time(),))]

    def upgrade(self) -> Upgrade:
        """The fact `upgrade` has the number of the last reply that has been sealed, and then "done"."""
        with self._guard() as db:
            if self._version(db) < FORMAT:
                with self._transaction():
                    self._take_over(db)
            progress = self._fact(db, "upgrade")
            if progress in ("", "done"):
                return Upgrade.DONE if progress else Upgrade.NEVER_NEEDED
            following = "SELECT reply FROM uses WHERE reply > ? ORDER BY reply LIMIT ?"
            numbers = [n for (n,) in db.execute(following, (int(progress), _UPGRADE_BATCH)).fetchall()]
            if not numbers:
                self._finish_upgrade(db)
            elif not self._seal(db, numbers):
                for n in numbers:
                    if not self._seal(db, [n]):
                        log.warning("the upgrade passes over a stored reply on a damaged page of %s", self.where)
                        self._note_progress(db, n)
        return Upgrade.UNDER_WAY

    def _take_over(self, db: sqlite3.Connection) -> None:
        """From now on older releases keep out."""
        if (version := self._version(db)) > FORMAT:  # a later release has taken it over since this one connected
            raise newer_format(self.where, version)
        if version == FORMAT:
            return
        db.execute(f"PRAGMA user_version = {FORMAT}")
        # One that is running reads the version only when it connects. This makes its next write fail, so that it does.
        db.execute("ALTER TABLE replies ADD COLUMN keeps_older_releases_out")
        self._set_fact(db, "upgrade", 0)
        self._set_fact(db, "upgrade growth", 0)
        self._set_fact(db, "last use before upgrade", db.execute("SELECT max(used) FROM uses").fetchone()[0] or 0)

    def _seal(self, db: sqlite3.Connection, numbers: list[int]) -> bool:
        """False if it meets a damaged page. The upgrade reads every page, and one of them must not cost the file."""
        query = "SELECT r.n, packed, text, body FROM replies r JOIN texts t ON t.n = r.text WHERE r.n BETWEEN ? AND ?"
        try:
            rows = [_Row(*row) for row in db.execute(query, (numbers[0], numbers[-1])).fetchall()]
            records = upgraded((row, row.packed, row.body) for row in rows)  # before the lock, which others need too
            with db:
                db.execute("BEGIN IMMEDIATE")
                size = self._size(db)
                for row, record in records.items():
                    self._replace(db, row, record)
                self._set_fact(db, "upgrade growth", int(self._fact(db, "upgrade growth")) + self._size(db) - size)
                self._note_progress(db, numbers[-1])
        except sqlite3.Error as error:
            if _code(error) != sqlite3.SQLITE_CORRUPT:
                raise
            return False
        return True

    def _replace(self, db: sqlite3.Connection, old: _Row, record: Record | None) -> None:
        """Unless it has been forgotten since it was read, or sealed by another relay."""
        if not db.execute("SELECT 1 FROM replies WHERE n = ? AND packed = ?", (old.n, old.packed)).fetchall():
            return
        if not record:
            self._remove(db, [old.n])
            return
        if record.payload != old.body:
            # A sealed text is like no other, so its number will do for a digest, and spares a write to a far page.
            text = self._add_text(db, old.n.to_bytes(16), record.payload)
            db.execute("UPDATE replies SET text = ? WHERE n = ?", (text, old.n))
            db.execute(_DROP_UNUSED_TEXT, {"text": old.text})
        db.execute("UPDATE replies SET packed = ? WHERE n = ?", (encode(record), old.n))
        before, after = set(addresses_in(old.packed) or ()), set(record.addresses)
        if before != after:
            db.executemany(_DROP_KEY, _key_rows(before - after, old.n))
            db.executemany(_ADD_KEY, _key_rows(after - before, old.n))

    @staticmethod
    def _note_progress(db: sqlite3.Connection, n: int) -> None:
        """Unless another relay has got further."""
        is_behind = "name = 'upgrade' AND value != 'done' AND CAST(value AS INTEGER) < :n"
        db.execute(f"UPDATE facts SET value = :n WHERE {is_behind}", {"n": n})

    def _finish_upgrade(self, db: sqlite3.Connection) -> None:
        """The file and its log hold the old pages until a checkpoint has emptied the log."""
        # The first kind waits for no one. The second would keep all writers waiting for a reader that stays.
        is_busy, pages, pages_copied = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        if not is_busy and pages_copied < pages:
            raise StoreUnavailable("another program is reading the file")
        if not is_busy and not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            self._set_fact(db, "upgrade", "done")

    def stats(self) -> Stats:
        with self._transaction("DEFERRED") as db:
            replies, oldest = db.execute("SELECT count(*), min(used) FROM uses").fetchone()
            return Stats(replies, db.execute("SELECT count(*) FROM texts").fetchone()[0], self._size(db), oldest)

    def close(self) -> None:
        db, self._db = self._db, None
        if db:
            with suppress(sqlite3.Error):
                db.close()

    @staticmethod
    def _newest(db: sqlite3.Connection, keys: list[str]) -> dict[str, list[int]]:
        """The replies under each key that has any. It is one row, as each row makes the thread wait for its turn."""
        starts = [*range(1, len(keys) * _KEY_SIZE, _KEY_SIZE)]
        [pairs] = db.execute(_NEWEST, {"keys": bytes.fromhex("".join(keys)), "starts": json.dumps(starts)}).fetchone()
        found: dict[str, list[int]] = {}
        for at, n in sorted(json.loads(pairs), reverse=True):
            found.setdefault(keys[at], []).append(n)
        return found

    @staticmethod
    def _version(db: sqlite3.Connection) -> int:
        return int(db.execute("PRAGMA user_version").fetchone()[0])

    @staticmethod
    def _fact(db: sqlite3.Connection, name: str) -> str:
        rows = db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchall()
        return str(rows[0][0]) if rows else ""

    @staticmethod
    def _set_fact(db: sqlite3.Connection, name: str, value: str | float) -> None:
        db.execute("REPLACE INTO facts VALUES (?, ?)", (name, str(value)))

    @staticmethod
    def _add_text(db: sqlite3.Connection, digest: bytes, body: bytes) -> int | None:
        known = db.execute("SELECT n FROM texts WHERE digest = ?", (digest,)).fetchone()
        return known[0] if known else db.execute("INSERT INTO texts VALUES (NULL, ?, ?)", (digest, body)).lastrowid

    @staticmethod
    def _numbers(db: sqlite3.Connection, id: str) -> list[int]:
        return [n for (n,) in db.execute("SELECT reply FROM keys WHERE key = ?", (bytes.fromhex(id),))]

    @staticmethod
    def _remove(db: sqlite3.Connection, numbers: list[int]) -> None:
        for n in numbers:
            db.execute("DELETE FROM uses WHERE reply = ?", (n,))
            for text, packed in db.execute("SELECT text, packed FROM replies WHERE n = ?", (n,)).fetchall():
                db.execute("DELETE FROM replies WHERE n = ?", (n,))
                db.execute(_DROP_UNUSED_TEXT, {"text": text})
                if addresses := addresses_in(packed):
                    db.executemany(_DROP_KEY, _key_rows(addresses, n))
                else:  # its number will be used again, so no key may be left to point at it
                    db.execute("DELETE FROM keys WHERE reply = ?", (n,))

    @staticmethod
    def _size(db: sqlite3.Connection) -> int:
        pages, free, size = (
            db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
        )
        return int((pages - free) * size)

    @contextmanager
    def _transaction(self, kind: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        with self._guard() as db, db:
            db.execute(f"BEGIN {kind}")
            yield db

    @contextmanager
    def _guard(self) -> Iterator[sqlite3.Connection]:
        try:
            if self._db and self._inode != _inode(self._path):  # SQLite would go on writing to a deleted file
                self.close()
            yield self._db or self._connect()
        except sqlite3.Error as error:
            if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise self._set_aside() from None
            if _code(error) not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL):
                self.close()  # one that was opened read-only, or whose file was emptied, would never work again
            raise StoreUnavailable(str(error)) from None
        except OSError as error:
            kind = StoreUnavailable if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO) else StoreRefused
            raise kind(f"cannot open {self.where}: {error.strerror}") from None

    def _connect(self) -> sqlite3.Connection:
        if self._path.is_dir():
            raise StoreRefused(f"{self.where} is a folder; reasoning_store names a file")
        if not self._mend and not self._path.exists():
            raise StoreRefused(f"there is no store at {self.where}; name the relay's with --store")
        if self._create() and self._inode:
            log.warning("the store %s is gone; starting a new one", self.where)
        self._inode = _inode(self._path)
        db = self._db = sqlite3.connect(self._path, timeout=_BUSY_TIME, isolation_level=None, check_same_thread=False)
        try:
            if self._is_new(db):
                self._path.chmod(0o600)
                db.executescript("PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL")
                if not _patiently(lambda: _start_wal(db)):
                    raise StoreUnavailable("database is locked")
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    for statement in _SCHEMA if self._is_new(db) else ():  # another process may have been first
                        db.execute(statement)
            db.executescript(
                "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 8388608"
            )
        except BaseException:
            self.close()
            raise
        return db

    def _create(self) -> bool:
        """Whether there was no file."""
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _FILES, suppress(FileExistsError):
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            for suffix in _SIDE_FILES:  # left by a store that was deleted
                Path(f"{self._path}{suffix}").unlink(missing_ok=True)
            return True
        return False

    def _is_new(self, db: sqlite3.Connection) -> bool:
        application, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION:
            raise StoreRefused(f"{self.where} is another program's database; point reasoning_store elsewhere")
        if version > FORMAT:
            raise newer_format(self.where, version)
        return not tables

    def _set_aside(self) -> Exception:
        if not self._mend:
            return StoreRefused(f"{self.where} is corrupt, or is not a store")
        aside = f"{self._path}.corrupt-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        try:
            with _FILES:
                if self._inode != _inode(self._path):  # another connection was first
                    return StoreUnavailable("the file was corrupt, and has been replaced")
                for suffix in (*_SIDE_FILES, ""):
                    with suppress(FileNotFoundError):
                        os.rename(f"{self._path}{suffix}", aside + suffix)
                with suppress(OSError):
                    self._create()  # now, or the next connection would report it gone
            return StoreSetAside(f"the file is corrupt, and was set aside as {aside}")
        except OSError as error:
            return StoreUnavailable(f"the file is corrupt, and cannot be set aside: {error.strerror}")
        finally:
            self.close()


def _key_rows(addresses: Iterable[str], reply: int | None) -> list[tuple[bytes, int | None]]:
    return [(bytes.fromhex(address), reply) for address in addresses]


def _code(error: sqlite3.Error) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _patiently(attempt: Callable[[], bool]) -> bool:
    """For the locks that SQLite does not wait for itself."""
    deadline = time.monotonic() + _BUSY_TIME
    while not (done := attempt()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return done


def _start_wal(db: sqlite3.Connection) -> bool:
    try:
        db.executescript("PRAGMA journal_mode = WAL")
    except sqlite3.Error as error:
        if _code(error) != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True


def _inode(path: Path) -> int:
    try:
        return path.stat().st_ino
    except OSError:
        return 0
