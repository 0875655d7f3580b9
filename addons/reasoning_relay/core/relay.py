"""The way in to the core, for the live proxy and for fixture replay alike."""

import asyncio
import secrets
from collections.abc import Callable

from .exchange import Exchange, retry_key
from .healing import Lessons
from .matching.matcher import Match, match
from .matching.record import Records
from .reading import Reading, read_request
from .recent import Recent
from .rules.policy import RuleBook
from .values import Request

_LARGE = 2**20  # a body that would hold up other streams, if read on the event loop


class Relay:
    def __init__(self, store: Records) -> None:
        self.store = store
        self.lessons = Lessons()
        self._recent = Recent()

    async def open(self, request: Request, book: RuleBook) -> Exchange | None:
        """None if this is no chat request. Raises Unreadable, or bridge.Untranslatable."""
        large = len(request.body) > _LARGE or "content-encoding" in request.headers
        reading = await _run(large, lambda: read_request(request, book, self.lessons, self._recent))
        if not reading:
            return None
        matches = await self._match(reading)
        records = [found.record for found in matches if found.record]
        self.store.touch(records)
        retry = self.lessons.take_retry(retry_key(reading)) if self.lessons.awaits_retry(request.time) else None
        loop = (
            retry.loop if retry else records[-1].loop if records else reading.history.scope.chat or secrets.token_hex(8)
        )
        return await _run(large, lambda: Exchange(reading, matches, loop, retry, book, self.store, self.lessons))

    async def _match(self, reading: Reading) -> list[Match]:
        """Another process may still be writing the last reply, which the client has had before the store."""
        matches = await match(reading.history, self.store)
        for pause in self.store.retry_pauses if reading.policy.turns != "none" else ():
            if not matches or matches[-1].record or not self.store.retry_pauses:
                break
            await asyncio.sleep(pause)
            matches = await match(reading.history, self.store)
        return matches


async def _run[T](in_thread: bool, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if in_thread else work()
