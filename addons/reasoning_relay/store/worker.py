"""Hands work from the event loop to the database's threads."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from itertools import islice
from queue import SimpleQueue
from typing import Any

from ..core.matching.record import Record
from .backend import Backend

BACKLOG_SIZE = 64 * 2**20  # bytes that may wait for a store that is down. Past that, the oldest are given up.
_OVERHEAD = 2000  # bytes of a record beside its payload


class Worker:
    """A thread that owns one connection.

    Not a ThreadPoolExecutor: Python waits for those at exit, and a frozen store would never let it.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._finished = 0  # jobs
        self._jobs: SimpleQueue[tuple[Callable[[Backend], Any], Future[Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="reasoning-store", daemon=True)
        self._thread.start()

    @property
    def progress(self) -> int:
        return self._finished + self._backend.records_read

    def submit[T](self, job: Callable[[Backend], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return future

    def stop(self, wait: float) -> None:
        """After the jobs that it already has."""
        self._jobs.put(None)
        self._thread.join(wait)

    def _serve(self) -> None:
        while entry := self._jobs.get():
            job, future = entry
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job(self._backend))
                except Exception as error:
                    future.set_exception(error)
                self._finished += 1
        self._backend.close()


class Backlog:
    """The records that wait to be written. The event loop adds them, and the writer's thread takes them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._records: dict[str, Record] = {}  # by id, the oldest first
        self._size = 0
        self._is_being_written = False

    def __len__(self) -> int:
        return len(self._records)

    def add(self, record: Record) -> bool:
        """Returns whether the writer has to be started."""
        with self._lock:
            self._remove(record.id)
            self._records[record.id] = record
            self._size += len(record.payload) + _OVERHEAD
            while self._size > BACKLOG_SIZE and len(self._records) > 1:
                self._remove(next(iter(self._records)))
            was_idle, self._is_being_written = not self._is_being_written, True
        return was_idle

    def oldest(self, count: int) -> list[Record]:
        with self._lock:
            return list(islice(self._records.values(), count))

    def remove_written(self, records: list[Record]) -> None:
        """One that has been replaced meanwhile stays."""
        with self._lock:
            for record in records:
                if self._records.get(record.id) is record:
                    self._remove(record.id)

    def writer_must_go_on(self) -> bool:
        """If not, the writer counts as stopped."""
        with self._lock:
            self._is_being_written = bool(self._records)
            return self._is_being_written

    def forget(self, is_named: Callable[[Record], bool]) -> set[str]:
        """Returns the ids of those that are left."""
        with self._lock:
            for record in list(filter(is_named, self._records.values())):
                self._remove(record.id)
            return set(self._records)

    def _remove(self, id: str) -> None:
        if record := self._records.pop(id, None):
            self._size -= len(record.payload) + _OVERHEAD
