"""The store as the event loop sees it: it never blocks, never raises, and recovers by itself."""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import batched
from operator import methodcaller
from weakref import WeakValueDictionary

from ..core.matching.record import Found, Record
from ..core.text import describe
from .backend import Backend, Selection, StoreRefused, StoreUnavailable, Upgrade
from .memory import Memory
from .worker import Backlog, Worker

log = logging.getLogger(__name__)

TICK = 1.0  # seconds between rounds of upkeep
# A store is down once it has answered nothing for five tenths of a second in a row. Counted so, one long pause of
# the relay's own process is only one of them.
_SILENCE, _SILENCES = 0.1, 5
_LOOKUP_KEYS = 128  # a large request asks for so many at a time, and others get their turn in between
_RUNNING_FOR = 60  # seconds for which a relay counts as running. It renews that after a third.
_BATCH = 200
_MOST_UPDATED = 5000  # records that may wait for a store that is down
_LINGER = 0.02  # after a write, so that under load several replies share the next commit
_UPGRADE_PAUSE = 0.01
_REPAIR_PAUSE = 3600


class Store:
    """Reads and writes have a thread each, so that a locked or full database still answers lookups."""

    def __init__(self, connect: Callable[[], Backend], max_age: float, max_size: int) -> None:
        """Raises StoreRefused. A store that is only unavailable is no reason not to start."""
        self.max_age, self.max_size = max_age, max_size
        self.errors = 0
        self.faults: dict[str, str] = {}  # "read" or "write" -> the cause
        self._memory = Memory()
        self._backlog = Backlog()
        self._is_stalled = False  # a write has failed, and only the upkeep tries again
        self._lingers_until = 0.0
        self._touched: set[str] = set()
        self._updated: dict[str, Record] = {}  # by id. They are written when their use is noted.
        self._epoch: str | None = None
        self._just_forgot = False
        self.is_alone = False  # no other relay uses the database
        self._upgrade = Upgrade.UNDER_WAY  # until the database has said otherwise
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
        self._name, self._marked_at = secrets.token_hex(8), -math.inf
        self._writer.submit(self._mark_running)
        chores = self._keep_up(), self._seal_older_records(), _keep_repairing(connect)
        self._tasks = [self._loop.create_task(chore) for chore in chores]

    @property
    def is_complete(self) -> bool:
        return "read" not in self.faults

    @property
    def has_older(self) -> bool:
        return self._upgrade is not Upgrade.NEVER_NEEDED

    async def is_shared(self) -> bool:
        relays = None if self.faults else await self._read(lambda db: db.running_relays())
        if relays is not None:
            self._note_company(relays)
        return bool(relays) and not self.is_alone

    async def find(self, addresses: list[str]) -> Found:
        """While no one else writes to the database, it is asked about each address only once."""
        memory = self._memory
        found = memory.lookup(addresses)
        wanted = dict.fromkeys(address for address in addresses if address not in memory.settled)
        for batch in batched(wanted, _LOOKUP_KEYS):
            if not self.is_complete:
                break
            is_still = self._upgrade is not Upgrade.UNDER_WAY  # the upgrade moves records to other addresses
            known = {record.id for address in batch for record in found.get(address, ())}
            if (in_the_database := await self._read(methodcaller("find", list(batch), known))) is None:
                break
            unreadable = {address for address, records in in_the_database.items() if not records}
            for address, records in in_the_database.items():
                in_memory = found.get(address, ()) if records else ()  # or it would pass for the only claim
                found[address] = [*(memory.get(one.id) or one for one in records), *in_memory]
            if self.is_alone and is_still:
                memory.settle(set(batch) - unreadable, found)
        return found

    def _note_company(self, relays: list[str]) -> None:
        self.is_alone = all(relay == self._name for relay in relays)
        if not self.is_alone:
            self._memory.settled.clear()

    def put(self, record: Record) -> None:
        self._memory.put(record)
        if not record.is_temporary and self._backlog.add(record):
            self._writer.submit(self._keep_writing)

    def update(self, record: Record) -> None:
        if record.id in self._stale:
            return
        self._memory.put(record)
        if not record.is_temporary and len(self._updated) < _MOST_UPDATED:
            self._updated[record.id] = record
            self._touched.add(record.id)

    def touch(self, records: list[Record]) -> None:
        stale = self._stale
        self._memory.touch([one for one in records if stale.get(one.id) is not one] if stale else records)
        if len(self._touched) < 100_000:
            self._touched.update([record.id for record in records if not record.is_temporary])

    async def answers(self) -> bool:
        return not self.faults and await self._read(lambda db: db.epoch()) is not None

    def close(self) -> None:
        """Blocks until what is unwritten is written, or five seconds have passed."""
        for task in self._tasks:
            task.cancel()
        touched, updated = list(self._touched), list(self._updated.values())
        self._reader.stop(1)
        self._writer.submit(self._write_the_rest)
        self._writer.submit(lambda db: touched and self._write_uses(db, touched, updated))
        self._writer.submit(lambda db: db.mark_running(self._name, 0))
        self._writer.stop(5)
        if self._backlog:
            log.warning("the store %s did not take the last %d replies", self.where, len(self._backlog))

    async def _read[T](self, job: Callable[[Backend], T]) -> T | None:
        """Time in the queue does not count, for as long as the store goes on answering those before."""
        future = self._reader.submit(job)
        answer = asyncio.wrap_future(future)
        try:
            silences = 0
            while not future.done():
                if silences == _SILENCES:
                    raise TimeoutError
                progress = self._reader.progress
                await asyncio.wait([answer], timeout=_SILENCE)
                silences = silences + 1 if self._reader.progress == progress else 0
            return future.result()
        except Exception as error:
            self._failed("read", error)
            return None
        finally:
            if not answer.cancel():
                answer.exception()  # or asyncio would log it as never retrieved

    def _write_batch(self, db: Backend) -> int:
        """On the writer's thread, as are the next four. Returns how many replies it has written."""
        if batch := self._backlog.oldest(_BATCH):
            db.put(batch, time.time())
            self._backlog.remove_written(batch)
        return len(batch)

    def _keep_writing(self, db: Backend) -> None:
        """After each batch it goes to the back of the queue, or steady traffic would starve the upkeep."""
        if (pause := self._lingers_until - time.monotonic()) > 0:
            time.sleep(pause)
        try:
            if self._write_batch(db) < _BATCH:
                self._lingers_until = time.monotonic() + _LINGER
        except Exception as error:
            self._is_stalled = True
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._failed, "write", error)
            return
        if self._backlog.writer_must_go_on():
            self._writer.submit(self._keep_writing)

    def _write_the_rest(self, db: Backend) -> None:
        while self._write_batch(db):
            pass

    def _write_uses(self, db: Backend, touched: list[str], updated: list[Record]) -> list[str]:
        """Returns the ids that the database does not have. Those records are not updated, as they may be forgotten."""
        missing = db.touch(touched, time.time())
        gone = set(missing)
        for batch in batched([record for record in updated if record.id not in gone], _BATCH):
            db.put(list(batch), time.time())
        return missing

    def _mark_running(self, db: Backend) -> list[str]:
        """Tells other relays that this one may write what they are looking for, and returns all that are running."""
        relays = db.running_relays()
        if time.monotonic() - self._marked_at > _RUNNING_FOR / 3 or self._name not in relays:
            db.mark_running(self._name, _RUNNING_FOR)
            self._marked_at = time.monotonic()
        return relays

    async def _seal_older_records(self) -> None:
        """It goes on asking, as an earlier release may yet be the first to write to an empty database."""
        while True:
            if await self._upgrade_batch(reports_a_fault=False):
                log.info("upgrading the store %s; chats go on meanwhile", self.where)
                self._memory.settled.clear()
                while await self._upgrade_batch(reports_a_fault=True):
                    await asyncio.sleep(_UPGRADE_PAUSE)  # for chats, and for other processes that want to write
                log.info("the store's upgrade is done")
            await asyncio.sleep(TICK)

    async def _upgrade_batch(self, reports_a_fault: bool) -> bool:
        """Returns whether there is more to do. It waits out any fault."""
        while True:
            try:
                self._upgrade = await asyncio.wrap_future(self._writer.submit(lambda db: db.upgrade()))
                return self._upgrade is Upgrade.UNDER_WAY
            except Exception as error:
                if reports_a_fault:
                    log.warning("the store's upgrade is waiting (%s)", _cause_of(error))
                reports_a_fault = False
                await asyncio.sleep(TICK)

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(TICK)
            self._memory.expire(time.time() - self.max_age)
            try:
                await self._tidy()
                self._recovered("write")
            except Exception as error:
                self._failed("write", error)
            if "read" in self.faults and await self._read(lambda db: db.epoch()) is not None:
                self._recovered("read")

    async def _tidy(self) -> None:
        await self._apply_forgetting()
        try:
            self._note_company(await self._on_writer(self._mark_running))
            await self._note_uses()  # first, so that a live chat is never the least recently used
            await self._resume_writing()
        except StoreUnavailable:
            await self._evict()  # a store that is full needs it most
            raise
        while await self._evict():
            await self._note_uses()

    async def _resume_writing(self) -> None:
        if self._is_stalled:
            await self._on_writer(self._write_batch)  # raises if the store still takes nothing
            self._is_stalled = False
            self._writer.submit(self._keep_writing)

    async def _apply_forgetting(self) -> None:
        """Twice after a `forget`, since a lookup that was under way can still add to the memory."""
        epoch = await self._on_writer(lambda db: db.epoch())
        forgot = bool(epoch) and self._epoch not in (None, epoch)
        if forgot or self._just_forgot:
            self._forget(await self._on_writer(lambda db: db.forgotten()))
        self._epoch, self._just_forgot = epoch, forgot

    def _forget(self, forgotten: dict[Selection, float]) -> None:
        """What the database has is simply read again. Of what only this relay has, no more goes than was named."""

        def was_named(record: Record) -> bool:
            used = self._memory.last_use(record)
            return any(record.created <= when and named.includes(record, used) for named, when in forgotten.items())

        unwritten = self._backlog.forget(was_named)
        for record in self._memory.records():
            must_stay = record.id in unwritten or (record.is_temporary and not was_named(record))
            if not must_stay:
                self._stale[record.id] = record
                self._memory.drop(record.id)
        self._memory.settled.clear()

    async def _evict(self) -> bool:
        return await self._on_writer(lambda db: db.evict(time.time() - self.max_age, self.max_size))

    async def _note_uses(self) -> None:
        if not (touched := list(self._touched)):
            return
        updated = list(self._updated.values())
        missing = await self._on_writer(lambda db: self._write_uses(db, touched, updated))
        for record in updated:
            self._updated.pop(record.id, None)
        self._touched.difference_update(touched)
        self._touched.update(self._updated)  # these have come meanwhile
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
        cause = _cause_of(error)
        needs_a_person = isinstance(error, StoreRefused) and cause not in self.faults.values()
        if not self.faults or needs_a_person:
            log.warning("the store %s is unavailable (%s); chats go on from memory until it is back", self.where, cause)
        self.faults[kind] = cause

    def _recovered(self, kind: str) -> None:
        if self.faults.pop(kind, None) and not self.faults:
            log.info("the store %s is back", self.where)


async def _keep_repairing(connect: Callable[[], Backend]) -> None:
    """Some damage raises no error, and hides ever more replies as others are written.

    Looking for it takes too long for the reader's or the writer's thread.
    """
    while True:
        worker = Worker(connect())
        repair = worker.submit(lambda db: db.repair())
        worker.stop(0)
        with suppress(StoreUnavailable, StoreRefused):  # the upkeep meets the same faults, and reports them
            await asyncio.wrap_future(repair)
        await asyncio.sleep(_REPAIR_PAUSE)


def _cause_of(error: Exception) -> str:
    """It is safe to log."""
    if isinstance(error, StoreUnavailable | StoreRefused):
        return str(error)
    return "it does not answer" if isinstance(error, TimeoutError) else describe(error)
