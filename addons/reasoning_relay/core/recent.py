"""The last request of each running conversation. The next repeats it, and reading that is most of its cost."""

from dataclasses import dataclass
from itertools import accumulate

from .jsontext import Head
from .matching.history import History
from .rules.policy import Policy

_CAPACITY = 8 * 2**20  # bytes of requests; each is held once more, parsed
_SMALLEST = 2**14  # below this there is little to gain
_MOST = 64


@dataclass(frozen=True, eq=False)
class Step:
    head: Head
    policy: Policy
    history: History


class Recent:
    """Large requests are read on other threads. Replacing the tuple whole can lose a step, but nothing worse."""

    def __init__(self) -> None:
        self._steps: tuple[Step, ...] = ()  # newest first

    def find(self, secret: str, body: bytes) -> Step | None:
        own = (step for step in self._steps if step.history.scope.secret == secret)
        return next((step for step in own if body.startswith(step.head.data)), None)

    @staticmethod
    def wants(body: bytes) -> bool:
        return _SMALLEST <= len(body) <= _CAPACITY // 2

    def replace(self, old: Step | None, new: Step) -> None:
        steps = [new, *(step for step in self._steps if step is not old)][:_MOST]
        sizes = accumulate(len(step.head.data) for step in steps)
        self._steps = tuple(step for step, size in zip(steps, sizes, strict=True) if size <= _CAPACITY)
