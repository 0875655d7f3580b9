"""Recent records. They make a reply findable at once, and carry a running loop through a fault in the database."""

import time
from collections import OrderedDict
from collections.abc import Iterable

from ..core.matching.record import TWINS, Found, Record

CAPACITY = 24 * 2**20
_OVERHEAD = 5000  # bytes that Python needs for a record and its addresses
_MOST_SETTLED = 50_000


def _cost(record: Record) -> int:
    return _OVERHEAD + 4 * len(record.payload)  # it is held compressed and, once used, as text


class Memory:
    is_complete, is_alone, has_older = True, True, False

    def __init__(self, capacity: float = CAPACITY) -> None:
        self._capacity, self._size = capacity, 0
        self._records: OrderedDict[str, Record] = OrderedDict()  # least recently used first
        self._used: dict[str, float] = {}
        self._at: dict[str, dict[str, Record]] = {}  # the newest TWINS records at each address, by id
        self.settled: set[str] = set()  # addresses for which the database has nothing more to give

    def lookup(self, addresses: Iterable[str]) -> Found:
        return {address: list(records.values()) for address in addresses if (records := self._at.get(address))}

    async def is_shared(self) -> bool:
        return False

    async def find(self, addresses: list[str]) -> Found:
        return self.lookup(addresses)

    def get(self, id: str) -> Record | None:
        return self._records.get(id)

    def records(self) -> list[Record]:
        return list(self._records.values())

    def last_use(self, record: Record) -> float:
        return self._used.get(record.id, record.created)

    def put(self, record: Record) -> None:
        self.drop(record.id)
        self._records[record.id], self._used[record.id] = record, time.time()
        self._size += _cost(record)
        for address in record.addresses:
            records = self._at.setdefault(address, {})
            records[record.id] = record
            if len(records) > TWINS:
                del records[min(records.values(), key=lambda one: one.created).id]
        while self._size > self._capacity and len(self._records) > 1:
            self.drop(next(iter(self._records)))

    update = put

    def settle(self, addresses: Iterable[str], found: Found) -> None:
        """Notes those of the addresses for which it holds all that was found."""
        if len(self.settled) > _MOST_SETTLED:
            self.settled.clear()
        for address in addresses:
            held = self._at.get(address, ())
            if all(record.id in held for record in found.get(address, ())):
                self.settled.add(address)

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
            self.drop(id)

    def drop(self, id: str) -> None:
        if record := self._records.pop(id, None):
            del self._used[id]
            record.opened.clear()  # or the two would hold each other until the next full garbage collection
            self._size -= _cost(record)
            for address in record.addresses:
                if self._at.get(address, {}).pop(id, None):
                    self.settled.discard(address)
                    if not self._at[address]:
                        del self._at[address]
