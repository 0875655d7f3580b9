"""Where the steps of a request run. A heavy one gets a thread, so that other people's tokens need not wait for it."""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from .matching.record import Finder, Found

# Up to these, a step takes some tens of milliseconds at most.
_MOST_BYTES = 2**19
_MOST_MESSAGES = 300
_HUGE = 10  # times those. Such requests have a thread of their own, so that a long chat does not queue behind them.

type Lookup[T] = Callable[[Finder], Coroutine[Any, Any, T]]


class Runner:
    """Runs each step at once, on the event loop."""

    async def run[T](self, step: Callable[..., T], /, *arguments: object) -> T:
        return step(*arguments)

    async def look_up[T](self, lookup: Lookup[T], store: Finder) -> T:
        return await lookup(store)


class _OnAThread(Runner):
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "reasoning-heavy")

    async def run[T](self, step: Callable[..., T], /, *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, step, *arguments)

    async def look_up[T](self, lookup: Lookup[T], store: Finder) -> T:
        """The store belongs to the event loop. So each query is answered there, and the thread never waits."""
        stepwise, found = _Stepwise(lookup), None
        while isinstance(result := await self.run(stepwise.go_on, found), _Query):
            found = await store.find(result.keys, result.unique)
            stepwise.is_complete &= store.is_complete  # now, as the store may have mended when the lookup goes on
        return result


_FOR_LIGHT, _FOR_HEAVY, _FOR_HUGE = Runner(), _OnAThread(), _OnAThread()


def runner_for(size: int, messages: int = 0) -> Runner:
    weight = max(size / _MOST_BYTES, messages / _MOST_MESSAGES)
    return _FOR_LIGHT if weight <= 1 else _FOR_HEAVY if weight <= _HUGE else _FOR_HUGE


@dataclass(frozen=True)
class _Query:
    keys: list[str]
    unique: bool

    def __await__(self) -> Generator["_Query", Found, Found]:
        return (yield self)


class _Stepwise[T]:
    """Stands in for the store, and pauses a lookup at each query."""

    def __init__(self, lookup: Lookup[T]) -> None:
        self._lookup, self.is_complete = lookup, True
        self._running: Coroutine[Any, Any, T] | None = None

    def go_on(self, answer: Found | None) -> T | _Query:
        """The lookup's next query, or its result."""
        self._running = self._running or self._lookup(self)
        try:
            return self._running.send(answer)  # type: ignore[no-any-return]
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    async def find(self, keys: list[str], unique: bool = False) -> Found:
        return await _Query(keys, unique)
