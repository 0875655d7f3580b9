"""Chooses what to try after a refusal: what its wording teaches, then less and less of what the relay has caused."""

import re
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

from ..bridges import BRIDGE
from ..dialects.chat import FIELD, STRIP
from ..dialects.chat.forms import FORMS
from ..dialects.responses import ASK_ENCRYPTED
from ..exchange import Exchange
from ..matching.scope import digest
from ..model import Object, Response, Thoughts
from ..open_webui.label import gets_the_label
from ..open_webui.thoughts import without_what_the_label_caused
from ..requests.choosing import signature_digests
from ..requests.effort import OFF, effort_in
from ..requests.plan import read_request
from ..requests.restore import Restored, restore
from ..rules.keys import EFFORTS, LEVELS, SET, SET_IF_THINKING, TURNS, UNTOUCHED
from ..rules.policy import ErrorPattern
from ..wire.jsontext import dumps
from .complaints import Complaint
from .lessons import ONCE, Lesson, merged
from .trials import MAX_RETRIES, REDIRECT_WINDOW, WINDOW, Trial, conversation_keys, request_key

_OVERFLOWS = ("too_long", "too_large")
_HALVINGS = 2  # retries that keep some of the finished turns' reasoning, after the context has overflowed
_NEGLIGIBLE = 0.01  # of a request. So little reasoning is not why it is too large.
_USUAL_LEVELS = ("low", "medium", "high")
_MOST_BANNED = 2000
_MESSAGE_INDEX = re.compile(r"(?:messages|input)\W{1,3}(\d{1,6})")

type _Remedies = Iterator[tuple[str, Lesson]]  # each with what the complaint is taken to mean


def next_trial(exchange: Exchange, complaint: Complaint, error: Response | None) -> Trial | None:
    """None if nothing is left that would make the request a new one. `error` is None if the client will see it."""
    last = exchange.trial
    if exchange.retries >= MAX_RETRIES or not complaint.may_be_our_doing:
        return None
    tried = (last.tried if last and last.error else frozenset()) | {digest(dumps(exchange.restored.body))}
    for cause, lesson in _remedies(exchange, complaint, is_seen=not error):
        if digest(dumps(_body_under(lesson, exchange))) in tried:
            continue
        keys = [request_key(*exchange.without_lesson)]
        keys += [] if error else conversation_keys(exchange.plan, exchange.history, exchange.recall.matches)
        now = max(exchange.plan.request.time, time.time())  # the refusal may come long after the request
        expires = now + (REDIRECT_WINDOW if error else WINDOW)
        to_show = error and error_to_show(last, complaint, error)
        return Trial(lesson, cause, exchange.retries + 1, exchange.report.loop, tried, to_show, tuple(keys), expires)
    return None


def error_to_show(last: Trial | None, complaint: Complaint, error: Response) -> Response:
    """The newest, unless a guess has caused it, or an earlier one has named the fault in the client's own request."""
    if not (last and last.error):
        return error
    asks_for_a_change = complaint.means("missing") or any(pattern.learn for pattern in complaint.patterns)
    is_a_guesss_doing = bool(last.lesson.guess) and asks_for_a_change
    return last.error if is_a_guesss_doing or (last.cause == "invalid" and error.status == 400) else error


def _remedies(exchange: Exchange, complaint: Complaint, is_seen: bool) -> _Remedies:
    """Someone who has seen an error should not see a second, so then there are no small steps."""
    plan, known, now = exchange.plan, exchange.plan.lesson, exchange.plan.request.time
    has_label = _has_what_the_label_caused(exchange)
    may_teach = exchange.retries < MAX_RETRIES - 1 - has_label  # the last retries are for the client's own request
    if complaint.means(*_OVERFLOWS):
        yield from _after_an_overflow(exchange, complaint, in_steps=may_teach and not is_seen)
        return
    for pattern in complaint.patterns if may_teach else ():
        yield from ((pattern.means, lesson) for lesson in _taught(pattern, complaint, exchange))
    if plan.bridge and complaint.is_about_the_endpoint:
        yield "no_endpoint", known.guessing({BRIDGE.name: False}, now)
    if plan.lesson.without_label or (exchange.is_as_sent and not has_label):
        return
    cause = "invalid" if complaint.means("invalid") else "unknown"
    is_a_refusal = complaint.status in (400, 422) and cause == "unknown"
    if is_a_refusal and may_teach and not is_seen and not plan.policy[UNTOUCHED]:
        without_flags = known.guessing(_without_flags(exchange), now)
        yield cause, without_flags
        yield cause, without_flags.guessing({TURNS.name: "current"}, now)
    guessed_at = ONCE if complaint.status >= 500 else now  # a server may fail by chance
    if not (is_seen and has_label):
        yield cause, known.as_sent(guessed_at)
    if has_label:
        yield cause, known.as_sent(guessed_at, without_label=True)


def _after_an_overflow(exchange: Exchange, complaint: Complaint, in_steps: bool) -> _Remedies:
    plan, history = exchange.plan, exchange.history
    known = reduce(_with, [pattern.learn for pattern in complaint.patterns if pattern.means in _OVERFLOWS], plan.lesson)
    known = replace(known, chat_size=history.size)
    added = sum(verdict.size for verdict in exchange.restored.verdicts)
    is_about_bytes = complaint.status == 413 and not complaint.means("too_long")
    size = len(exchange.forwarded.body) if is_about_bytes else history.size
    if known.given_up or added > _NEGLIGIBLE * size:
        if in_steps:
            yield "too_long", replace(known, given_up=max(known.given_up, _replies_to_give_up(exchange)))
        if exchange.retries < MAX_RETRIES - 1:
            yield "too_long", replace(known, given_up=len(history.replies))
    yield "too_long", known.as_sent(plan.request.time, without_label=_has_what_the_label_caused(exchange))


def _has_what_the_label_caused(exchange: Exchange) -> bool:
    plan = exchange.without_lesson[0]
    is_labelled = exchange.history.is_open_webui and gets_the_label(plan.policy)
    return is_labelled and without_what_the_label_caused(plan.as_sent) is not plan.as_sent


def _body_under(lesson: Lesson, exchange: Exchange) -> Object:
    old, clocks = exchange.plan, exchange.history.clocks
    plan, history = read_request(old.request, old.client_dialect, old.document, old.book, lesson, clocks)
    has_other_messages = len(history.replies) != len(exchange.history.replies)
    if has_other_messages and not plan.policy[UNTOUCHED]:  # which is change enough
        return plan.body
    return restore(plan, history, exchange.recall).body


def _with(lesson: Lesson, settings: Object) -> Lesson:
    return replace(lesson, settings=merged(lesson.settings, settings))


def _suggested(lesson: Lesson, settings: Object, complaint: Complaint) -> Lesson:
    """A server's own failure may name a part of the request by chance."""
    return lesson.guessing(settings, ONCE) if settings and complaint.status >= 500 else _with(lesson, settings)


def _taught(pattern: ErrorPattern, complaint: Complaint, exchange: Exchange) -> Iterator[Lesson]:
    known, stripped = exchange.plan.lesson, exchange.plan.policy[STRIP]
    # A guess may have left out what is now missed, or stand in the way of what is learned.
    if pattern.means == "missing" or (pattern.learn and UNTOUCHED.name in known.guess):
        known = known.without_guess()
    lesson = _with(known, pattern.learn)
    if pattern.means == "missing" and (wanted := pattern.learn.get(FIELD.name)) in stripped:
        yield _with(lesson, {STRIP.name: tuple(form for form in stripped if form != wanted)})
    elif pattern.means == "refused" and not pattern.learn:
        yield _suggested(lesson, _without_what_it_names(complaint, exchange), complaint)
    elif pattern.means == "level" and not pattern.learn:
        yield from (
            _suggested(lesson, {EFFORTS.name: levels}, complaint) for levels in _levels_to_try(complaint, exchange)
        )
    elif pattern.means == "bad_signature":
        suspects = _suspects(complaint.text, exchange.restored, is_first_try=not exchange.retries)
        refused = signature_digests(thought for thoughts in suspects for thought in thoughts.values())
        yield replace(lesson, banned=tuple(dict.fromkeys((*lesson.banned, *sorted(refused))))[-_MOST_BANNED:])
    else:
        yield lesson


def _levels_to_try(complaint: Complaint, exchange: Exchange) -> Iterator[tuple[str, ...]]:
    """Those that the error lists, or else the usual ones; and then none at all."""
    if not (refused := effort_in(exchange.restored.body)):
        return
    words = re.findall(r"\w+", complaint.text, re.ASCII)
    listed = tuple(level for level in LEVELS if level in words and level != refused)
    if listed and listed != (OFF,):  # whoever asks for thinking is better served by the model's default
        yield listed
    elif refused not in _USUAL_LEVELS:
        yield _USUAL_LEVELS
    yield ()


def _without_what_it_names(complaint: Complaint, exchange: Exchange) -> Object:
    sent = {form: thought for _, thoughts in exchange.restored.carried for form, thought in thoughts.items()}
    forms = [
        form for form in sent if form in FORMS and any(map(complaint.names, FORMS[form].names_in_errors(sent[form])))
    ]
    if forms:
        return {STRIP.name: (*exchange.plan.policy[STRIP], *sorted(forms))}
    flags = [path for path in _flags(exchange) if any(map(complaint.names, path.split(".")))]
    branches = {path.partition(".")[0] for path in flags}  # half of an object may be refused as well
    flags = [path for path in _flags(exchange) if path.partition(".")[0] in branches]
    return {SET.name: dict.fromkeys(flags)} if flags else {}


def _flags(exchange: Exchange) -> list[str]:
    policy = exchange.plan.policy
    return [path for path, value in {**policy[SET_IF_THINKING], **policy[SET]}.items() if value is not None]


def _without_flags(exchange: Exchange) -> Object:
    settings: Object = {SET.name: dict.fromkeys(flags)} if (flags := _flags(exchange)) else {}
    has_asked = exchange.restored.body.get("include") != exchange.plan.body.get("include")
    return settings | ({ASK_ENCRYPTED.name: "never"} if has_asked else {})


def _replies_to_give_up(exchange: Exchange) -> int:
    """Whole finished turns, from the oldest on. Halving leaves room to grow, so that the cut can stay where it is."""
    ages, verdicts = exchange.history.ages, exchange.restored.verdicts
    sizes = [verdict.size for verdict, age in zip(verdicts, ages, strict=True) if age]
    room = sum(sizes) // 2 if exchange.retries < _HALVINGS else 0
    left = sum(sizes)
    for n, size in enumerate(sizes):
        if left <= room and (n == 0 or ages[n] != ages[n - 1]):
            return n
        left -= size
    return len(sizes)


def _suspects(error: str, sent: Restored, is_first_try: bool) -> list[Thoughts]:
    """At first the signed messages that the error names, or else those that the relay restored. Then all."""
    indexes = {int(index) for index in _MESSAGE_INDEX.findall(error)}
    signed, named, restored = [], [], []
    for (at, thoughts), verdict in zip(sent.carried, sent.verdicts, strict=True):
        if verdict.action == "filled" or not signature_digests(thoughts.values()):
            continue
        signed.append(thoughts)
        if at in indexes or any(id in error for thought in thoughts.values() for id in thought.ids):
            named.append(thoughts)
        if verdict.action == "restored":
            restored.append(thoughts)
    return (named or restored or signed) if is_first_try else signed
