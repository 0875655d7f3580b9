"""What refusals have taught, and which requests the client is about to repeat."""

from collections import OrderedDict
from dataclasses import dataclass, field, replace

from ..model import Object

LIFETIME = 24 * 3600
RETRY_WINDOW = 60  # seconds in which the same request counts as a retry
MOST = 2000  # lessons, running retries, and refused signatures in one lesson


@dataclass(frozen=True)
class Lesson:
    settings: Object = field(default_factory=dict)  # a rule's keys
    banned: tuple[str, ...] = ()  # digests of refused signatures
    expires: float = 0
    cause: str = ""  # what the provider's complaint meant
    summary: str = ""  # for the operator: what was refused, and the rule that makes the lesson permanent


@dataclass(frozen=True)
class Retry:
    count: int
    loop: str
    before: Lesson  # to go back to, if what was learned turns out not to help
    expires: float


class Lessons:
    """Per credential and model. They live in memory: after a restart one refusal teaches them again."""

    def __init__(self) -> None:
        self._lessons: OrderedDict[str, Lesson] = OrderedDict()
        self._retries: OrderedDict[str, Retry] = OrderedDict()

    def recall(self, key: str, now: float) -> Lesson:
        lesson = self._lessons.get(key)
        return lesson if lesson and lesson.expires > now else Lesson()

    def summaries(self, now: float) -> list[str]:
        """Of the lessons in force."""
        live = [lesson.summary for lesson in self._lessons.values() if lesson.expires > now]
        return list(dict.fromkeys(filter(None, live)))

    def teach(self, key: str, lesson: Lesson) -> None:
        _insert(self._lessons, key, lesson)

    def confirm(self, key: str, now: float) -> None:
        if lesson := self._lessons.get(key):
            self._lessons[key] = replace(lesson, expires=now + LIFETIME)

    def awaits_retry(self, now: float) -> bool:
        while self._retries and next(iter(self._retries.values())).expires <= now:
            self._retries.popitem(last=False)
        return bool(self._retries)

    def expect_retry(self, key: str, count: int, loop: str, before: Lesson, now: float) -> None:
        _insert(self._retries, key, Retry(count, loop, before, now + RETRY_WINDOW))

    def take_retry(self, key: str) -> Retry | None:
        return self._retries.pop(key, None)


def _insert[T](table: OrderedDict[str, T], key: str, value: T) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > MOST:
        table.popitem(last=False)
