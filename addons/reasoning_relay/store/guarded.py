"""The store as the event loop sees it: it never blocks, never raises, and mends itself."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from weakref import WeakValueDictionary

from ..core.logtext import describe
from ..core.matching.record import Found, Record
from .backend import Backend, StoreRefused, StoreSetAside, StoreUnavailable
from .memory import Memory
from .worker import Worker

log = logging.getLogger(__name__)

TICK = 1.0  # seconds between rounds of upkeep
_LOOKUP_TIME = 0.5
_PAUSES = (0.005, 0.015, 0.04, 0.1)
_UNWRITTEN = 64 * 2**20  # bytes of reasoning that may wait for a store that is down
_BATCH = 200
_LINGER = 0.02  # after a write, so that under load several replies share the next commit


class Store:
    """Reads and writes have a thread each, so that a locked or full database still answers lookups."""

    def __init__(self, connect: Callable[[], Backend], max_age: float, max_size: int) -> None:
        """Raises StoreRefused. A store that is only unavailable is no reason not to start."""
        self.max_age, self.max_size = max_age, max_size
        self.errors = 0
        self.faults: dict[str, str] = {}  # "read" or "write" -> the cause
        self._memory = Memory()
        self._lock = threading.Lock()  # for the unwritten records, which the writer takes from its own thread
        self._unwritten: dict[str, Record] = {}
        self._unwritten_size = 0
        self._writing = False
        self._touched: set[str] = set()
        self._epoch: str | None = None
        self._just_forgot = False
        self._stale: WeakValueDictionary[str, Record] = WeakValueDictionary()  # found before a `forget`, and still held
        self._loop = asyncio.get_running_loop()
        backend = connect()
        self.where = backend.where
        self._writer, self._reader = Worker(backend), Worker(connect())
        try:
            self._epoch = self._writer.submit(lambda db: db.epoch()).result(3)
        except StoreRefused:
            self._writer.stop(0)
            self._reader.stop(0)
            raise
        except (StoreUnavailable, TimeoutError) as error:
            self._failed("write", error)
        self._upkeep = self._loop.create_task(self._keep_up())

    @property
    def retry_pauses(self) -> Sequence[float]:
        return () if self.faults else _PAUSES

    @property
    def is_complete(self) -> bool:
        return "read" not in self.faults

    async def find(self, keys: list[str], unique: bool = False) -> Found:
        found = self._memory.lookup(keys)
        wanted = list(dict.fromkeys(key for key in keys if not (unique and key in found)))
        if wanted and self.is_complete:
            known = {record.id for records in found.values() for record in records}
            for key, records in (await self._read(lambda db: db.find(wanted, known)) or {}).items():
                stored = {record.id: self._memory.get(record.id) or record for record in records}
                found[key] = [*stored.values(), *found.get(key, ())]
        return found

    def put(self, record: Record) -> None:
        self._memory.put(record)
        if record.is_temporary:
            return
        with self._lock:
            self._dequeue(record.id)
            self._unwritten[record.id] = record
            self._unwritten_size += len(record.payload) + 2000
            while self._unwritten_size > _UNWRITTEN and len(self._unwritten) > 1:
                self._dequeue(next(iter(self._unwritten)))
            idle, self._writing = not self._writing, True
        if idle:  # a write that fails stays "in progress", and the upkeep tries it again
            self._writer.submit(self._write_or_report)

    def touch(self, records: list[Record]) -> None:
        self._memory.touch([record for record in records if self._stale.get(record.id) is not record])
        if len(self._touched) < 100_000:
            self._touched.update([record.id for record in records if not record.is_temporary])

    async def answers(self) -> bool:
        return not self.faults and await self._read(lambda db: db.epoch()) is not None

    def close(self) -> None:
        """Blocks until what is unwritten is written, or five seconds have passed."""
        self._upkeep.cancel()
        touched = list(self._touched)
        self._reader.stop(1)
        self._writer.submit(self._write)
        self._writer.submit(lambda db: touched and db.touch(touched, time.time()))
        self._writer.stop(5)
        if self._unwritten:
            log.warning("the store %s did not take the last %d replies", self.where, len(self._unwritten))

    async def _read[T](self, job: Callable[[Backend], T]) -> T | None:
        future = self._reader.submit(job)
        try:
            async with asyncio.timeout(_LOOKUP_TIME):
                return await asyncio.wrap_future(future)
        except Exception as error:
            if future.done() and not future.cancelled() and not future.exception():
                return future.result()  # it was the event loop that was late
            self._failed("read", error)
            return None

    def _dequeue(self, id: str) -> None:
        if record := self._unwritten.pop(id, None):
            self._unwritten_size -= len(record.payload) + 2000

    def _write(self, db: Backend) -> None:
        """On the writer's thread."""
        while True:
            with self._lock:
                batch = list(islice(self._unwritten.values(), _BATCH))
                self._writing = bool(batch)
            if not batch:
                return
            db.put(batch, time.time())
            with self._lock:
                for record in batch:
                    if self._unwritten.get(record.id) is record:
                        self._dequeue(record.id)
            if len(batch) < _BATCH:
                time.sleep(_LINGER)

    def _write_or_report(self, db: Backend) -> None:
        try:
            self._write(db)
        except Exception as error:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._failed, "write", error)

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(TICK)
            self._memory.expire(time.time() - self.max_age)
            try:
                await self._tidy()
                self._mended("write")
            except Exception as error:
                self._failed("write", error)
            if "read" in self.faults and await self._read(lambda db: db.epoch()) is not None:
                self._mended("read")

    async def _tidy(self) -> None:
        self._apply_forgetting(await self._on_writer(lambda db: db.epoch()))
        try:
            await self._note_uses()  # first, so that a live chat is never the least recently used
            await self._on_writer(self._write)
        except StoreUnavailable:
            await self._evict()  # a store that is full needs it most
            raise
        while await self._evict():
            await self._note_uses()

    def _apply_forgetting(self, epoch: str) -> None:
        """Empties the memory after a `forget`. Twice, since a lookup that was under way can still add to it."""
        forgot = bool(epoch) and self._epoch not in (None, epoch)
        if forgot or self._just_forgot:
            self._stale.update((record.id, record) for record in self._memory.records())
            self._memory = Memory()
            with self._lock:
                self._memory.touch(list(self._unwritten.values()))
        self._epoch, self._just_forgot = epoch, forgot

    async def _evict(self) -> bool:
        return await self._on_writer(lambda db: db.evict(time.time() - self.max_age, self.max_size))

    async def _note_uses(self) -> None:
        if not (touched := list(self._touched)):
            return
        missing = await self._on_writer(lambda db: db.touch(touched, time.time()))
        self._touched.difference_update(touched)
        if missing and not self._just_forgot and await self._on_writer(lambda db: db.epoch()) == self._epoch:
            for record in filter(None, map(self._memory.get, missing)):  # the database was replaced under a live chat
                self.put(record)

    async def _on_writer[T](self, job: Callable[[Backend], T]) -> T:
        future = asyncio.wrap_future(self._writer.submit(job))
        if not (await asyncio.wait([future], timeout=5))[0]:
            self._failed("write", TimeoutError())
        return await future  # no more jobs pile up behind one that hangs

    def _failed(self, kind: str, error: Exception) -> None:
        self.errors += 1
        known = isinstance(error, StoreUnavailable | StoreRefused)
        cause = str(error) if known else "it does not answer" if isinstance(error, TimeoutError) else describe(error)
        needs_a_person = isinstance(error, StoreRefused | StoreSetAside) and cause not in self.faults.values()
        if not self.faults or needs_a_person:
            log.warning("the store %s is unavailable (%s); chats go on from memory until it is back", self.where, cause)
        self.faults[kind] = cause

    def _mended(self, kind: str) -> None:
        if self.faults.pop(kind, None) and not self.faults:
            log.info("the store %s is back", self.where)
