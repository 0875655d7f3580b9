"""Writes a damaged store anew, with all that can still be read. SQLite can neither change nor free a bad page."""

import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from ..backend import StoreUnavailable
from ..encoding import addresses_in, decode
from . import tables, upgrading

_REPLY = """SELECT packed, digest, body
            FROM replies r JOIN texts t ON t.n = r.text WHERE r.n = ?"""


def rebuild(reader: sqlite3.Connection, writer: sqlite3.Connection) -> int:
    """Takes two connections to the store, and returns how many replies are lost.

    It is one transaction in the same file, so other relays keep it open, and a crash leaves it as it was.
    """
    lost: list[int] | None = None
    with closing(sqlite3.connect("")) as copy:  # a temporary file
        copy.executescript(";".join([tables.PAGE_LAYOUT, *tables.SCHEMA]))

        def fill_once_locked(status: int, _remaining: int, _total: int) -> None:
            """A backup locks the store at its first page. Filling the copy only then loses no one else's write."""
            nonlocal lost
            if status == sqlite3.SQLITE_BUSY:
                raise StoreUnavailable("database is locked")
            if lost is None:
                with copy:
                    lost = _fill(copy, reader)

        copy.backup(writer, pages=1, progress=fill_once_locked)
    return len(lost or ())


def _fill(copy: sqlite3.Connection, damaged: sqlite3.Connection) -> list[int]:
    """Returns the numbers of the replies that are lost."""
    lost, has_older = [], False
    for n, used in sorted(_last_uses(damaged).items()):
        copy.execute("INSERT INTO uses VALUES (?, ?)", (n, used))
        packed, digest, body = next(_readable(damaged, _REPLY, n), (b"", b"", b""))
        if record := decode(packed, body):
            text = tables.add_text(copy, digest or n.to_bytes(16), body)
            copy.execute("INSERT INTO replies VALUES (?, ?, ?, ?, ?)", (n, text, record.user, record.chat, packed))
            tables.add_keys(copy, addresses_in(packed) or (), n)
            has_older |= record.older is not None
        else:
            copy.execute("INSERT INTO replies VALUES (?, 0, '', '', x'')", (n,))
            lost.append(n)
    _keep_claims(copy, damaged, set(lost))
    copy.executemany("INSERT OR IGNORE INTO facts VALUES (?, ?)", _readable(damaged, "SELECT name, value FROM facts"))
    tables.set_fact(copy, "epoch", secrets.token_hex(8))  # so that relays ask again for what the damage has hidden
    if has_older and not tables.fact(copy, "upgrade"):
        upgrading.begin(copy)
    return lost


def _last_uses(damaged: sqlite3.Connection) -> dict[int, float]:
    """By reply. Three trees list the replies, so what one has lost another has."""
    now = time.time()
    uses = {n: now for (n,) in _readable(damaged, "SELECT n FROM replies INDEXED BY replies_by_text ORDER BY text")}
    for order in ("used", "reply"):
        rows = _readable(damaged, f"SELECT reply, used FROM uses ORDER BY {order}")
        uses |= {n: used for n, used in rows if n in uses or used}
    return {n: used or now for n, used in uses.items() if n}


def _keep_claims(copy: sqlite3.Connection, damaged: sqlite3.Connection, lost: set[int]) -> None:
    """A lost reply keeps its addresses until it is evicted, or a rival at one of them would look unique."""
    for direction in ("ASC", "DESC") if lost else ():  # up to a bad page, from either side
        rows = _readable(damaged, f"SELECT key, reply FROM keys ORDER BY key {direction}")
        copy.executemany("INSERT OR IGNORE INTO keys VALUES (?, ?)", (row for row in rows if row[1] in lost))


def _readable(damaged: sqlite3.Connection, query: str, *parameters: int) -> Iterator[Any]:
    """The rows before the first bad page."""
    try:
        yield from damaged.execute(query, parameters)
    except sqlite3.Error as error:
        if not tables.is_damage(error):
            raise
