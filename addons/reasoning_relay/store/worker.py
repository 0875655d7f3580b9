"""Runs jobs on the database, off the event loop."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from .backend import Backend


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
