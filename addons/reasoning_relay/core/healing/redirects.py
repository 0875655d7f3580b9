"""From the second retry on, the count travels in the URL. Otherwise each replica would begin a series of its own."""

import re
from dataclasses import replace

from ..model import Request
from ..rules.keys import UNTOUCHED
from .refusals import as_sent
from .trials import MAX_RETRIES, Trial

_NAME, _LAST = "reasoning-relay-retry", "last"
_PARAMETER = re.compile(rf"[?&]{_NAME}=(\d|{_LAST})$")


def location(target: str, trial: Trial) -> str:
    if trial.count == 1:
        return target
    count = _LAST if UNTOUCHED.name in trial.lesson.guess else trial.count
    return f"{target}{'&' if '?' in target else '?'}{_NAME}={count}"


def take_count(request: Request) -> tuple[Request, str]:
    """The request as the client first sent it, and what its redirect had added."""
    found = _PARAMETER.search(request.target)
    return (replace(request, target=request.target[: found.start()]), found[1]) if found else (request, "")


def counted(trial: Trial, count: str, now: float) -> Trial:
    """This process's trial, brought up to the count that another may have reached."""
    if count == _LAST:
        is_known = UNTOUCHED.name in trial.lesson.guess
        return (
            trial if is_known else replace(trial, lesson=as_sent(trial.lesson, now), cause="unknown", count=MAX_RETRIES)
        )
    return replace(trial, count=max(trial.count, int(count)))
