"""The default store: one file, which several processes can share."""

import json
import secrets
import sqlite3
import time
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path

from ...core.matching.record import TWINS, Found, Record
from ..backend import NOTICE_TIME, Selection, Stats, StoreUnavailable, Upgrade, found_from, newer_format
from ..encoding import FORMAT, decode, encode, text_digest
from . import tables, upgrading
from .file import StoreFile

_BATCH = 200
_KEY_SIZE = 12  # bytes
_UNKNOWN_REPLY = 0  # no reply has this number
# `:keys` is all the keys in one blob, as JSON cannot hold bytes. It gives pairs of a key's position and a reply.
_NEWEST = f"""
    WITH wanted (at, key) AS (SELECT key, substr(:keys, value, {_KEY_SIZE}) FROM json_each(:starts))
    SELECT json_group_array(json_array(at, reply)) FROM wanted CROSS JOIN keys USING (key)
    WHERE reply >= coalesce(
        (SELECT reply FROM keys WHERE key = wanted.key ORDER BY reply DESC LIMIT 1 OFFSET {TWINS - 1}), 0
    )"""


class SqliteBackend:
    def __init__(self, path: Path, create: bool = True) -> None:
        self._file = StoreFile(path, create)
        self.where = str(path)
        self.records_read = 0

    def find(self, addresses: list[str], known: Collection[str] = ()) -> Found:
        with self._file.reading() as db:
            newest = _newest(db, list({*addresses, *known}))  # a record's id is one of its addresses
            claims = {address: newest[address] for address in addresses if address in newest}
            known_numbers = {n for id in known for n in newest.get(id, ())} - {_UNKNOWN_REPLY}
            records = self._read(db, list(set[int]().union(*claims.values()) - known_numbers))
        return found_from(claims, records, known_numbers)

    def _read(self, db: sqlite3.Connection, numbers: list[int]) -> dict[int, Record | None]:
        """Leaves out those on a bad page."""
        query = """SELECT r.n, packed, body FROM replies r JOIN texts t ON t.n = r.text
                   WHERE r.n IN (SELECT value FROM json_each(?))"""
        records = {}
        try:
            for n, packed, body in db.execute(query, (json.dumps(numbers),)) if numbers else ():
                records[n] = decode(packed, body)
                self.records_read += 1
        except sqlite3.Error as error:
            if not tables.is_damage(error):
                raise
            for n in numbers if len(numbers) > 1 else ():
                records |= self._read(db, [n])
        return records

    def put(self, records: list[Record], now: float) -> None:
        add = "INSERT INTO replies (text, user, chat, packed) VALUES (?, ?, ?, ?)"
        rows = [(record, encode(record), text_digest(record)) for record in records]
        with self._file.transaction() as db:
            self._take_over(db)
            for record, packed, digest in rows:
                for (n,) in db.execute("SELECT reply FROM keys WHERE key = ?", (bytes.fromhex(record.id),)).fetchall():
                    tables.remove_reply(db, n)
                text = tables.add_text(db, digest, record.payload)
                n = db.execute(add, (text, record.user, record.chat, packed)).lastrowid
                db.execute("INSERT INTO uses VALUES (?, ?)", (n, now))
                tables.add_keys(db, record.addresses, n)

    def touch(self, ids: list[str], now: float) -> list[str]:
        update = "UPDATE uses SET used = ? WHERE reply IN (SELECT reply FROM keys WHERE key = ?)"
        with self._file.transaction() as db:
            return [id for id in ids if not db.execute(update, (now, bytes.fromhex(id))).rowcount]

    def evict(self, unused_since: float, max_size: int) -> bool:
        with self._file.writing() as db:
            oldest = db.execute("SELECT min(used) FROM uses").fetchone()[0]
            if oldest is None:
                return False
            if upgrading.began_after(db, oldest):
                max_size += min(upgrading.growth(db), max_size)
            if oldest >= unused_since and tables.size(db) <= max_size:
                return False
        idlest = "SELECT reply, used FROM uses ORDER BY used, reply LIMIT ?"
        with self._file.transaction() as db:
            for n, used in db.execute(idlest, (_BATCH,)).fetchall():
                if used >= unused_since and tables.size(db) <= max_size:
                    break
                tables.remove_reply(db, n)
        self._shrink()
        return True

    def forget(self, selection: Selection) -> int:
        chosen = """SELECT n FROM replies JOIN uses ON reply = n WHERE n > :after
                    AND (:unused_since IS NULL OR used < :unused_since)
                    AND (:user IS NULL OR user = :user) AND (:chat IS NULL OR chat = :chat)
                    ORDER BY n LIMIT :batch"""
        self.repair()  # or a reply could stay in the file, out of the query's sight
        count, numbers = 0, [0]
        while numbers:
            time.sleep(0.01)  # SQLite's lock has no queue: a running relay can write only in a gap
            with self._file.transaction() as db:
                conditions = asdict(selection) | {"after": numbers[-1], "batch": _BATCH}
                numbers = [n for (n,) in db.execute(chosen, conditions)]
                for n in numbers:
                    tables.remove_reply(db, n)
                tables.set_fact(db, "epoch", secrets.token_hex(8))
                tables.set_fact(db, f"forgot {selection.to_json()}", time.time())
            count += len(numbers)
        self._shrink()
        if not self._file.empty_the_log():
            raise StoreUnavailable(
                f"forgot {count}, but the text stays in {self.where} while another program is reading it; "
                "close that, and forget again"
            )
        return count

    def epoch(self) -> str:
        with self._file.reading() as db:
            return tables.fact(db, "epoch")

    def forgotten(self) -> dict[Selection, float]:
        with self._file.reading() as db:
            rows = db.execute("SELECT substr(name, 8), value FROM facts WHERE name LIKE 'forgot %'").fetchall()
        return {Selection.from_json(selection): float(when) for selection, when in rows}

    def mark_running(self, relay: str, seconds: float) -> None:
        expire = "DELETE FROM facts WHERE name LIKE ? AND CAST(value AS REAL) <= ?"
        with self._file.transaction() as db:
            now = time.time()
            tables.set_fact(db, f"relay {relay}", int(now + seconds))
            db.executemany(expire, [("relay %", now), ("forgot %", now - NOTICE_TIME)])

    def running_relays(self) -> list[str]:
        query = "SELECT substr(name, 7) FROM facts WHERE name LIKE 'relay %' AND CAST(value AS REAL) > ?"
        with self._file.reading() as db:
            return [relay for (relay,) in db.execute(query, (time.time(),))]

    def upgrade(self) -> Upgrade:
        with self._file.writing() as db:
            if tables.version(db) < FORMAT:
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    self._take_over(db)
            return upgrading.go_on(db)

    def repair(self) -> None:
        self._file.rebuild_if_damaged()

    def stats(self) -> Stats:
        with self._file.reading() as db:
            replies, oldest = db.execute("SELECT count(*), min(used) FROM uses").fetchone()
            return Stats(replies, db.execute("SELECT count(*) FROM texts").fetchone()[0], tables.size(db), oldest)

    def close(self) -> None:
        self._file.close()

    def _take_over(self, db: sqlite3.Connection) -> None:
        version = tables.version(db)
        if version > FORMAT:  # a later release has taken it over since this one connected
            raise newer_format(self.where, version)
        if version < FORMAT:
            upgrading.begin(db)

    def _shrink(self) -> None:
        with self._file.writing() as db:
            db.executescript("PRAGMA incremental_vacuum")


def _newest(db: sqlite3.Connection, keys: list[str]) -> dict[str, list[int]]:
    """The replies under each key that has any. It is one row, as each row makes the thread wait for its turn."""
    starts = [*range(1, len(keys) * _KEY_SIZE, _KEY_SIZE)]
    try:
        [pairs] = db.execute(_NEWEST, {"keys": bytes.fromhex("".join(keys)), "starts": json.dumps(starts)}).fetchone()
    except sqlite3.Error as error:
        if not tables.is_damage(error):
            raise
        if len(keys) == 1:
            return {keys[0]: [_UNKNOWN_REPLY]}
        return {key: numbers for one in keys for key, numbers in _newest(db, [one]).items()}
    found: dict[str, list[int]] = {}
    for at, n in sorted(json.loads(pairs), reverse=True):
        found.setdefault(keys[at], []).append(n)
    return found
