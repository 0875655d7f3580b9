"""The records that wait to be written. The event loop adds them, and the writer's thread takes them."""

import threading
from collections.abc import Callable
from itertools import islice

from ..core.matching.record import Record

CAPACITY = 64 * 2**20  # bytes that may wait for a store that is down. Past that, the oldest are given up.
_OVERHEAD = 2000  # bytes of a record beside its payload


class Backlog:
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
            while self._size > CAPACITY and len(self._records) > 1:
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
