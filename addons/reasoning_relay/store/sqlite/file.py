"""A connection to the store's file, and what each of its faults means. The file is never renamed or deleted."""

import errno
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from ..backend import StoreRefused, StoreUnavailable, newer_format
from ..encoding import FORMAT
from . import tables
from .rebuilding import rebuild

log = logging.getLogger(__name__)

_BUSY_TIME = 2
_CREATING = threading.Lock()  # the reader and the writer often find at the same moment that the file is gone
_CANNOT_WRITE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)


class StoreFile:
    def __init__(self, path: Path, create: bool) -> None:
        self._path, self._may_create = path, create
        self._db: sqlite3.Connection | None = None
        self._inode = 0
        self._is_read_only = False

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """One view of the store, even if it cannot be written."""
        with self._explaining_faults(), ExitStack() as stack:
            try:
                db = self._connection()
            except sqlite3.Error as error:
                if tables.error_code(error) not in _CANNOT_WRITE or not _size_of(self._path):
                    raise
                db = stack.enter_context(closing(self._connect_read_only()))
                self._is_new(db)  # it refuses what is no store
            db.execute("BEGIN")
            try:
                yield db
            finally:
                db.rollback()  # a commit would fail once a bad page has been met
                if self._is_read_only:  # while it stays open, no connection of this process can write
                    self.close()

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """If a bad page is in the way, the store is rebuilt, so that the caller's next try works."""
        with self._explaining_faults():
            db = self._connection()
            try:
                yield db
            except sqlite3.Error as error:
                if not tables.is_damage(error):
                    raise
                self._rebuild()
                raise StoreUnavailable("it was damaged, and is ready for another try") from None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self.writing() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def rebuild_if_damaged(self) -> None:
        """It reads the whole file."""
        with self.reading() as db:
            is_sound = tables.are_sound(db)
        if not is_sound:
            with self._explaining_faults():
                self._rebuild()

    def empty_the_log(self) -> bool:
        """False if another program's open read prevents it."""
        with self.writing() as db:
            return _patiently(lambda: not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])

    def close(self) -> None:
        db, self._db = self._db, None
        if db:
            with suppress(sqlite3.Error):
                db.close()

    def _rebuild(self) -> None:
        self.close()
        with closing(self._connect()) as reader, closing(self._connect()) as writer:
            lost = rebuild(reader, writer)
        log.warning("%s had a damaged page, and has been rebuilt; replies lost: %d", self._path, lost)

    @contextmanager
    def _explaining_faults(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if tables.error_code(error) not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL):
                self.close()  # one that was opened read-only, or whose file was emptied, would never work again
            has_no_room = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_IOERR_SHMSIZE
            raise StoreUnavailable("database or disk is full" if has_no_room else str(error)) from None
        except OSError as error:
            kind = StoreUnavailable if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO) else StoreRefused
            raise kind(f"cannot open {self._path}: {error.strerror}") from None

    def _connection(self) -> sqlite3.Connection:
        if self._db and self._inode != _inode(self._path):  # SQLite would go on writing to a deleted file
            self.close()
        self._db = self._db or self._connect()
        return self._db

    def _connect(self) -> sqlite3.Connection:
        if self._path.is_dir():
            raise StoreRefused(f"{self._path} is a folder; reasoning_store names a file")
        if not self._may_create and not self._path.exists():
            raise StoreRefused(f"there is no store at {self._path}; name the relay's with --store")
        if self._create() and self._inode:
            log.warning("the store %s is gone; starting a new one", self._path)
        self._inode = _inode(self._path)
        db = sqlite3.connect(self._path, timeout=_BUSY_TIME, isolation_level=None, check_same_thread=False)
        try:
            if self._is_new(db):
                self._add_tables(db)
            db.executescript(
                "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 8388608"
            )
            self._is_read_only = not os.access(self._path, os.W_OK) or _shares_a_read_only_shm(db)
        except BaseException:
            db.close()
            raise
        return db

    def _connect_read_only(self) -> sqlite3.Connection:
        """Even to read, SQLite writes an index of its log to the -shm file. These two ways do without that.

        The first takes the file for one that never changes, so such a connection must not be kept.
        """
        way = "readonly_shm=1" if _size_of(Path(f"{self._path}-wal")) else "immutable=1"
        uri = f"{self._path.absolute().as_uri()}?mode=ro&{way}"
        return sqlite3.connect(uri, uri=True, timeout=_BUSY_TIME, isolation_level=None)

    def _create(self) -> bool:
        """Whether there was no file."""
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _CREATING, suppress(FileExistsError):
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            for suffix in ("-wal", "-shm"):  # left by a store that was deleted
                Path(f"{self._path}{suffix}").unlink(missing_ok=True)
            return True
        return False

    def _is_new(self, db: sqlite3.Connection) -> bool:
        """Raises StoreRefused if it is neither new nor a store that this release can use."""
        try:
            application, version, has_tables = db.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
            ).fetchone()
        except sqlite3.Error as error:
            if tables.error_code(error) not in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                raise
            raise StoreRefused(
                f"{self._path} is not a store, or is damaged beyond repair; "
                "point reasoning_store elsewhere, or move the file away"
            ) from None
        if has_tables and application != tables.APPLICATION:
            raise StoreRefused(f"{self._path} is another program's database; point reasoning_store elsewhere")
        if version > FORMAT:
            raise newer_format(str(self._path), version)
        return not has_tables

    def _add_tables(self, db: sqlite3.Connection) -> None:
        self._path.chmod(0o600)
        db.executescript(tables.PAGE_LAYOUT)
        if not _patiently(lambda: _start_wal(db)):
            raise StoreUnavailable("database is locked")
        with db:
            db.execute("BEGIN IMMEDIATE")
            for statement in tables.SCHEMA if self._is_new(db) else ():  # another process may have been first
                db.execute(statement)


def _shares_a_read_only_shm(db: sqlite3.Connection) -> bool:
    """A process opens the -shm file once. So a connection made beside a read-only one cannot write either."""
    db.execute("PRAGMA busy_timeout = 0")  # a store that is only busy can be written, so there is no need to wait
    try:
        db.executescript("BEGIN IMMEDIATE; ROLLBACK")
    except sqlite3.Error as error:
        return tables.error_code(error) == sqlite3.SQLITE_READONLY
    finally:
        db.execute(f"PRAGMA busy_timeout = {_BUSY_TIME * 1000}")
    return False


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
        if tables.error_code(error) != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True


def _inode(path: Path) -> int:
    try:
        return path.stat().st_ino
    except OSError:
        return 0


def _size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
