"""For things that are worth one log line each."""

_REMEMBERED = 5000


class Once:
    def __init__(self) -> None:
        self._seen: set[str] = set()

    def __call__(self, key: str) -> bool:
        """Whether this is the first time. Past a bound it forgets, and so repeats itself."""
        if key in self._seen:
            return False
        if len(self._seen) >= _REMEMBERED:
            self._seen.clear()
        self._seen.add(key)
        return True
