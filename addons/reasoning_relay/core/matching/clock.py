"""Finds the clock in a system prompt, so that the passing of time does not make it another prompt.

A clock is a full date, with any time and weekday beside it, that is now at some offset from UTC. Any other date, and
a bare time or weekday, may be a fact about someone.
"""

import re
from collections.abc import Sequence
from datetime import date, timedelta
from typing import NamedTuple

from ..open_webui.prompts import split_personal_part
from .scope import digest

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
DATE = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|{_MONTH} \d\d?,? \d{{4}}|\d\d? {_MONTH},? \d{{4}}"
WEEKDAY = "|".join(_WEEKDAYS)
TIME = r"(?<![\d:])\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\s?[AaPp][Mm]\b)?"
_BESIDE, _GAP = f"(?:{TIME}|{WEEKDAY})", r"(?: at | on |[ ,(T]{1,3})"
MOMENT = re.compile(rf"\b(?:{_BESIDE}{_GAP}){{0,2}}({DATE})(?!\d)(?:{_GAP}{_BESIDE}){{0,2}}")
_YEAR = re.compile(r"\d{4}")  # a quick test for a prompt with no date

# Minutes ahead of UTC, of all the time zones that are in use.
_OFFSETS = (*range(-720, 841, 60), -570, -210, -150, 210, 270, 330, 345, 390, 525, 570, 630, 765, 825)
_AGES = range(-1, 6)  # minutes: a prompt is made before documents are retrieved, and clocks differ a little
_DAY = 1440  # minutes
_MOST_DATES = 40  # any more stay text
_REMEMBERED, _LONGEST_LOOP = 1000, 3600  # prompts, and seconds


class SystemPrompt(NamedTuple):
    """A system prompt, as three digests and the clocks in it."""

    exact: str = ""
    without_clocks: str = ""
    without_dates: str = ""
    utc_offsets: tuple[int, ...] = ()  # for each clock, a bit for each offset at which it is now

    def followed_by(self, other: "SystemPrompt") -> "SystemPrompt":
        return SystemPrompt(
            digest(self.exact, other.exact),
            digest(self.without_clocks, other.without_clocks),
            digest(self.without_dates, other.without_dates),
            self.utc_offsets + other.utc_offsets,
        )

    def has_clocks_like(self, utc_offsets: Sequence[int]) -> bool:
        return all(ours & theirs for ours, theirs in zip(self.utc_offsets, utc_offsets, strict=False))


class Clocks:
    """Remembers how it has read a prompt. Through a long tool loop the clock stays as it is, and grows old."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[float, SystemPrompt]] = {}

    def read(self, prompt: str, now: float) -> SystemPrompt:
        exact = digest(prompt)
        since, known = self._known.get(exact, (0, None))
        if not known or not 0 <= now - since < _LONGEST_LOOP:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            known = _read(prompt, exact, now)
            self._known[exact] = now, known
        return known


def _read(prompt: str, exact: str, now: float) -> SystemPrompt:
    common, personal = split_personal_part(prompt)
    if not _YEAR.search(common):
        return SystemPrompt(exact, exact, exact)
    clocks: list[int] = []

    def unless_a_clock(moment: re.Match[str]) -> str:
        if not (offsets := utc_offsets_of(moment, now)):
            return moment[0]
        clocks.append(offsets)
        return "\0"  # no prompt has it, as it is removed from them

    without_clocks, without_dates = (MOMENT.sub(new, common, _MOST_DATES) + personal for new in (unless_a_clock, "\0"))
    return SystemPrompt(exact, digest(without_clocks), digest(without_dates), tuple(clocks))


def utc_offsets_of(moment: re.Match[str], now: float) -> int:
    """A bit for each offset at which this date, with all that stands beside it, is now."""
    beside, minute = moment[0].replace(moment[1], " "), int(now // 60)
    today = minute // _DAY
    days = [day for day in (today - 1, today, today + 1) if _names(moment[1], re.findall(WEEKDAY, beside), day)]
    times = set(map(_minute_of, re.findall(TIME, beside)))
    if not days or len(times) > 1:
        return 0

    def is_now(offset: int) -> bool:
        if not times:
            return (minute + offset) // _DAY in days
        local = (divmod(minute + offset - age, _DAY) for age in _AGES)
        return any(day in days and time in times for day, time in local)

    return sum(1 << bit for bit, offset in enumerate(_OFFSETS) if is_now(offset))


def _names(text: str, weekdays: list[str], days_since_1970: int) -> bool:
    day = date(1970, 1, 1) + timedelta(days_since_1970)
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    if any(weekday != _WEEKDAYS[day.weekday()] for weekday in weekdays):
        return False
    if len(numbers) == 2:
        return numbers == [day.day, day.year] and _MONTHS[day.month - 1] in text
    return numbers in ([day.year, day.month, day.day], [day.day, day.month, day.year], [day.month, day.day, day.year])


def _minute_of(time: str) -> int:
    hour, minute = map(int, re.findall(r"\d+", time)[:2])
    half = time.lower()[-2:]
    return (hour % 12 + 12 * (half == "pm") if half in ("am", "pm") else hour) * 60 + minute
