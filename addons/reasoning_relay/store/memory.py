"""Recent records. They make a reply findable at once, and carry a running loop through a fault in the database."""

import time
from collections import OrderedDict

from ..core.matching.record import TWINS, Found, Record

CAPACITY = 24 * 2**20
_OVERHEAD = 4000  # bytes that Python needs for a record and its keys


def _cost(record: Record) -> int:
    return _OVERHEAD + 4 * len(record.payload)  # it is held compressed and, once used, as text


class Memory:
    is_complete = True

    def __init__(self, capacity: float = CAPACITY) -> None:
        self._capacity, self._size = capacity, 0
        self._records: OrderedDict[str, Record] = OrderedDict()  # least recently used first
        self._used: dict[str, float] = {}
        self._keys: dict[str, dict[str, Record]] = {}  # all records under each key, by id, the newest last

    def lookup(self, keys: list[str]) -> Found:
        """Fewer than TWINS records under a key are all that it has. The matcher relies on that."""
        return {key: list(records.values())[-TWINS:] for key in dict.fromkeys(keys) if (records := self._keys.get(key))}

    async def is_shared(self) -> bool:
        return False

    async def find(self, keys: list[str], unique: bool = False) -> Found:
        return self.lookup(keys)

    def get(self, id: str) -> Record | None:
        return self._records.get(id)

    def records(self) -> list[Record]:
        return list(self._records.values())

    def put(self, record: Record) -> None:
        self._drop(record.id)
        self._records[record.id], self._used[record.id] = record, time.time()
        self._size += _cost(record)
        for key in record.keys:
            self._keys.setdefault(key, {})[record.id] = record
        while self._size > self._capacity and len(self._records) > 1:
            self._drop(next(iter(self._records)))

    def touch(self, records: list[Record]) -> None:
        now = time.time()
        for record in records:
            if record.id in self._records:
                self._records.move_to_end(record.id)
                self._used[record.id] = now
            else:
                self.put(record)

    def expire(self, unused_since: float) -> None:
        while self._records and self._used[id := next(iter(self._records))] < unused_since:
            self._drop(id)

    def _drop(self, id: str) -> None:
        if record := self._records.pop(id, None):
            del self._used[id]
            self._size -= _cost(record)
            for key in set(record.keys):
                del self._keys[key][id]
                if not self._keys[key]:
                    del self._keys[key]
