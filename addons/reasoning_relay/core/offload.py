"""Where the steps of a request run. A heavy one gets a thread, so that other people's tokens need not wait for it."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .matching.record import Found, Record, Records

# Up to these, a step takes some tens of milliseconds at most.
_MOST_BYTES = 2**19
_MOST_MESSAGES = 300

_THREADS = ThreadPoolExecutor(2, "reasoning-heavy")  # Python runs one at a time; more would only crowd out the loop

type Lookup[T] = Callable[[Records], Coroutine[Any, Any, T]]


class OnTheLoop:
    async def run[T](self, step: Callable[..., T], /, *arguments: object) -> T:
        return step(*arguments)

    async def look_up[T](self, lookup: Lookup[T], store: Records) -> T:
        return await lookup(store)


class OnAThread(OnTheLoop):
    async def run[T](self, step: Callable[..., T], /, *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(_THREADS, step, *arguments)

    async def look_up[T](self, lookup: Lookup[T], store: Records) -> T:
        return await self.run(asyncio.run, lookup(_FromAThread(store, asyncio.get_running_loop())))


def runner_for(size: int, messages: int = 0) -> OnTheLoop:
    return OnAThread() if size > _MOST_BYTES or messages > _MOST_MESSAGES else OnTheLoop()


class _FromAThread:
    """The store belongs to the event loop, so this hands each call over to that."""

    def __init__(self, store: Records, loop: asyncio.AbstractEventLoop) -> None:
        self._store, self._loop = store, loop

    @property
    def is_complete(self) -> bool:
        return self._store.is_complete

    async def is_shared(self) -> bool:
        return await self._on_the_loop(self._store.is_shared())

    async def find(self, keys: list[str], unique: bool = False) -> Found:
        return await self._on_the_loop(self._store.find(keys, unique))

    def put(self, record: Record) -> None:
        self._loop.call_soon_threadsafe(self._store.put, record)

    def touch(self, records: list[Record]) -> None:
        self._loop.call_soon_threadsafe(self._store.touch, records)

    async def _on_the_loop[T](self, call: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, self._loop))
