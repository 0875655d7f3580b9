"""The retry policy: what is tried after an error, and in which order.

| After                    | The relay                                                                      |
|--------------------------|--------------------------------------------------------------------------------|
| A wording that it knows  | Makes that change                                                              |
| An unknown 400 or 422    | Repairs the history, and then takes its own additions out, step by step        |
| Any other unknown 4xx    | Sends the request as it would be without the relay                             |
| An unknown 500 or 502    | Sends the same body once more, and then one without its additions, if that can |
|                          | pass. Neither happens if it has not changed the request.                       |
| Any other 5xx            | Passes it on                                                                   |

A try is passed over if its body has been refused already. No try holds a thought that `whose_thought` has held back.
"""

from collections.abc import Iterator, Set
from dataclasses import replace
from typing import NamedTuple

from ..bridges import BRIDGE
from ..exchange import Exchange
from ..lessons import MAX_RETRIES, Lesson
from ..matching.scope import digest
from ..requests.plan import plan_under
from ..requests.restore import restore
from ..rules.keys import REPAIR_HISTORY, TURNS, UNTOUCHED
from ..wire.jsontext import dumps
from . import remedies
from .complaints import OVERFLOWS, Complaint
from .lapsing import with_its_causes

FAILURE = "failure"  # as the cause of a retry: the server's own
_REFUSALS, _FAILURES = (400, 422), (500, 502)


class Retry(NamedTuple):
    cause: str  # what the complaint is taken to mean
    lesson: Lesson
    is_a_repeat: bool = False  # it is meant to have the same body


def next_retry(exchange: Exchange, complaint: Complaint, tried: Set[str], user_sees_it: bool) -> Retry | None:
    """The first retry in the order whose body is not among those `tried`. None if none is left."""
    is_over = exchange.retries >= MAX_RETRIES or exchange.plan.lesson.keeps_bridge
    if is_over or not complaint.may_be_our_doing or exchange.plan.is_switched_off:
        return None
    for retry in _in_order(exchange, complaint, user_sees_it):
        if retry.is_a_repeat or _digest_under(retry.lesson, exchange) not in tried:
            return retry._replace(lesson=with_its_causes(retry.lesson, exchange.plan.as_sent))
    return None


def _in_order(exchange: Exchange, complaint: Complaint, user_sees_it: bool) -> Iterator[Retry]:
    plan = exchange.plan
    has_tries_to_spare = exchange.retries < MAX_RETRIES - 1  # the last is kept for the last resort
    in_steps = has_tries_to_spare and not user_sees_it  # someone who has seen one error should not see a second
    if complaint.means(*OVERFLOWS):
        yield from _after_an_overflow(exchange, complaint, in_steps, has_tries_to_spare)
        return
    for pattern in complaint.patterns if has_tries_to_spare else ():
        yield from (Retry(pattern.means, lesson) for lesson in remedies.taught_by(pattern, complaint, exchange))
    if plan.bridge and complaint.is_about_the_endpoint:
        yield Retry("no_endpoint", plan.lesson.guessing({BRIDGE.name: False}, plan.request.time))
    if complaint.status < 500:
        yield from _after_a_refusal(exchange, complaint, in_steps)
    elif complaint.status in _FAILURES and exchange.is_changed:
        yield from _after_a_failure(exchange)


def _after_an_overflow(exchange: Exchange, complaint: Complaint, in_steps: bool, may_teach: bool) -> Iterator[Retry]:
    lesson = remedies.noting_the_overflow(exchange, complaint)
    if lesson.replies_without_room or remedies.reasoning_takes_room(exchange, complaint):
        if in_steps:
            yield Retry(
                "too_long",
                replace(lesson, replies_without_room=max(lesson.replies_without_room, remedies.older_half(exchange))),
            )
        if may_teach:
            yield Retry("too_long", replace(lesson, replies_without_room=len(exchange.history.replies)))
    yield Retry("too_long", lesson.without_the_relay(exchange.plan.request.time))


def _after_a_refusal(exchange: Exchange, complaint: Complaint, in_steps: bool) -> Iterator[Retry]:
    plan, lesson, now = exchange.plan, exchange.plan.lesson, exchange.plan.request.time
    cause = "invalid" if complaint.means("invalid") else "unknown"
    may_be_one_part = complaint.status in _REFUSALS and cause == "unknown" and not plan.policy[UNTOUCHED]
    if may_be_one_part and (in_steps or not exchange.is_changed):
        yield Retry("history", lesson.with_settings({REPAIR_HISTORY.name: {"calls": True}}))
    if lesson.is_the_last_resort or not exchange.is_changed:
        return
    if may_be_one_part and in_steps:
        without_flags = lesson.guessing(remedies.without_flags(exchange), now)
        yield Retry(cause, without_flags)
        yield Retry(cause, without_flags.guessing({TURNS.name: "current"}, now))
        if plan.bridge:  # the provider's own endpoint may refuse what only the bridge can carry
            yield Retry(cause, without_flags.guessing({TURNS.name: "none"}, now))
    yield Retry(cause, lesson.without_the_relay(now))


def _after_a_failure(exchange: Exchange) -> Iterator[Retry]:
    trial, lesson = exchange.trial, exchange.plan.lesson
    if not (trial and trial.is_a_repeat):
        yield Retry((trial and trial.cause) or FAILURE, lesson, is_a_repeat=True)
    elif not remedies.needs_the_relays_changes(exchange):
        yield Retry(FAILURE, lesson.without_additions())


def digest_of(body: object) -> str:
    return digest(dumps(body))


def _digest_under(lesson: Lesson, exchange: Exchange) -> str:
    plan = plan_under(exchange.plan, lesson, exchange.plan.target.fingerprint)
    return digest_of(restore(plan, exchange.history, exchange.recall).body)
