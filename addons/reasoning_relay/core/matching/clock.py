"""Finds the current date and time in a system prompt, so that a moving clock does not make it another prompt."""

import re
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_DATE = re.compile(
    rf"\b(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|{_MONTH} \d\d?,? \d{{4}}|\d\d? {_MONTH},? \d{{4}}"
    rf"|{'|'.join(_WEEKDAYS)})(?!\d)"
)
_TIME = re.compile(r"(?<![\d:])(\d\d?):(\d\d)(?::\d\d(?:\.\d+)?)?(?:\s?([AaPp])[Mm]\b)?")
# Minutes ahead of UTC, of all the time zones that are in use.
_ZONES = (*range(-720, 841, 60), -570, -210, -150, 210, 270, 330, 345, 390, 525, 570, 630, 765, 825)
_MOST = 40  # any more are left in the prompt, where they must stay as they are
_AGE = range(-1, 6)  # minutes: a prompt is made before documents are retrieved, and clocks differ a little


class Moment(NamedTuple):
    text: str
    is_now: bool  # in some time zone


def split_moments(prompt: str, now: float) -> tuple[str, list[Moment]]:
    """The prompt with `#` for each date, weekday and time, and those. The current one may be a clock or a fact."""
    moment = datetime.fromtimestamp(now, UTC)
    days = {(moment + timedelta(minutes=zone - age)).date() for zone in (-720, 0, 840) for age in (_AGE[0], _AGE[-1])}
    minutes = {(moment.hour * 60 + moment.minute + zone - age) % 1440 for zone in _ZONES for age in _AGE}
    lines, moments = prompt.split("\n"), list[Moment]()
    for number, line in enumerate(lines):
        dates = [Moment(text, any(_names(text, day) for day in days)) for text in _DATE.findall(line)]
        line = _DATE.sub("#", line)
        is_today = all(date.is_now for date in dates)  # a time beside another day's date is a time of that day
        times = [Moment(found[0], is_today and _minute_of(found) in minutes) for found in _TIME.finditer(line)]
        if len(moments) + len(dates) + len(times) <= _MOST:
            lines[number], moments = _TIME.sub("#", line), [*moments, *dates, *times]
    return "\n".join(lines), moments


def _names(text: str, day: date) -> bool:
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    if not numbers:
        return text == _WEEKDAYS[day.weekday()]
    if len(numbers) == 2:
        return numbers == [day.day, day.year] and _MONTHS[day.month - 1] in text
    return numbers in ([day.year, day.month, day.day], [day.day, day.month, day.year], [day.month, day.day, day.year])


def _minute_of(time: re.Match[str]) -> int:
    hour, half = int(time[1]), (time[3] or "").lower()
    return (hour % 12 + 12 * (half == "p") if half else hour) * 60 + int(time[2])
