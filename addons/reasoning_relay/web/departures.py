"""Remembers which exchanges of a conversation have left the flow list, so that saving can say what is missing."""

_MOST = 100_000  # exchanges


class Departures:
    def __init__(self) -> None:
        self._by_loop: dict[str, set[str]] = {}  # the loop that lost one least recently comes first
        self._count = 0

    def add(self, loop: str, exchange: str) -> None:
        gone = self._by_loop[loop] = self._by_loop.pop(loop, set())
        if exchange not in gone:
            gone.add(exchange)
            self._count += 1
        while self._count > _MOST:
            self._count -= len(self._by_loop.pop(next(iter(self._by_loop))))

    def of(self, loop: str) -> set[str]:
        """One of them may be in the list all the same: as a duplicate, or opened from a file."""
        return self._by_loop.get(loop, set())
