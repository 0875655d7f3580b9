"""Where the steps of a request run. A heavy one gets a thread, so that other people's tokens need not wait for it."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

# Up to these, a step takes some tens of milliseconds at most.
_MOST_BYTES = 2**19
_MOST_MESSAGES = 300
_IN_A_ROW = _MOST_MESSAGES + 20  # messages between two pauses: more than the event loop ever gets
_HUGE = 10  # times those. Such requests have a thread of their own, so that a long chat does not queue behind them.
_FOR_HEAVY, _FOR_HUGE = (ThreadPoolExecutor(1, "reasoning-heavy") for _ in range(2))


class Runner:
    """Runs the steps of one request: on the event loop, until the request has proven to be heavy.

    That cannot be told at the start. A small body can hold thousands of messages, or lead to megabytes in the store.
    """

    def __init__(self) -> None:
        self._weight = 0.0

    def weigh(self, size: int, messages: int = 0) -> None:
        self._weight = max(self._weight, size / _MOST_BYTES, messages / _MOST_MESSAGES)

    async def __call__[T](self, step: Callable[..., T], /, *arguments: object) -> T:
        if self._weight <= 1:
            return step(*arguments)
        thread = _FOR_HEAVY if self._weight <= _HUGE else _FOR_HUGE
        return await asyncio.get_running_loop().run_in_executor(thread, step, *arguments)


def let_other_threads_run(position: int) -> None:
    """Pauses now and then, so that the event loop gets a turn. Call it at each message of a loop that hashes.

    Hashing lets go of Python for a moment. That is too short for a waiting thread to wake, but restarts its wait.
    """
    if position > 1 and position % _IN_A_ROW < 2:  # two, as some loops see only every other message
        time.sleep(0.0002)
