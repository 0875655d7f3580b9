"""Reads a provider's complaint, and turns it into a lesson."""

import hashlib
import json
import re
import time
from dataclasses import replace

from ..dialects.chat.dialect import FIELD, STRIP
from ..dialects.chat.forms import FORMS
from ..dialects.chat.forms.chunks import ThinkingChunks
from ..dialects.chat.forms.tags import Tags
from ..exchange import Exchange
from ..logtext import printable
from ..model import Object, Thoughts
from ..plan import Plan
from ..restore import Restored, restore, signature_digests
from ..rules.keys import SET, SET_IF_THINKING
from ..rules.policy import ErrorPattern, Target
from .lessons import LIFETIME, MOST, RETRY_WINDOW, Lesson, Lessons, Retry

STATUSES = (400, 422)
MAX_RETRIES = 2
_ERROR_TEXT = 2**14  # bytes of an error that are searched
_MESSAGE_INDEX = re.compile(r"(?:messages|input)\W{1,3}(\d{1,6})")


def heal(exchange: Exchange, status: int, error: bytes, lessons: Lessons) -> Lesson | None:
    """Learns from a refusal, if that changes the request. Otherwise a retry would only be refused again."""
    plan, retry, text = exchange.plan, exchange.retry, error[:_ERROR_TEXT].decode(errors="replace")
    patterns = [pattern for pattern in plan.book.errors if status in STATUSES and pattern.text.search(text)]
    if not patterns or not exchange.learns or plan.request.target.startswith("//"):
        return None
    now = max(plan.request.time, time.time())  # the refusal may come long after the request
    known = lessons.recall(plan.lesson_key, plan.request.time)
    count, before = (retry.count, retry.before) if retry else (0, known)
    for pattern in patterns if count < MAX_RETRIES else ():
        lesson = _add_to(known, pattern, text, exchange, now)
        if restore(plan.with_lesson(lesson), exchange.history, exchange.matches).body != exchange.restored.body:
            lessons.teach(plan.lesson_key, lesson)
            lessons.expect_retry(_retry_key(plan), count + 1, exchange.report.loop, before, now)
            return lesson
    if retry:
        lessons.teach(plan.lesson_key, before)
    return None


def take_retry(plan: Plan, lessons: Lessons) -> Retry | None:
    """The earlier try, if the client is repeating a request that was answered with a 307."""
    return lessons.take_retry(_retry_key(plan)) if lessons.awaits_retry(plan.request.time) else None


def _retry_key(plan: Plan) -> str:
    return plan.lesson_key + plan.scope.secret + hashlib.sha256(plan.request.body).hexdigest()


def _add_to(known: Lesson, pattern: ErrorPattern, error: str, exchange: Exchange, now: float) -> Lesson:
    settings, banned, stripped = known.settings | pattern.learn, known.banned, exchange.plan.policy[STRIP]
    if pattern.means == "missing" and (wanted := pattern.learn.get(FIELD.name)) in stripped:
        settings[STRIP.name] = tuple(form for form in stripped if form != wanted)
    elif pattern.means == "refused" and not pattern.learn:
        settings |= _without_what_it_names(error, known, exchange)
    elif pattern.means == "bad_signature":
        suspects = _suspects(error, exchange.restored, is_first_try=not exchange.retry)
        refused = signature_digests(thought for thoughts in suspects for thought in thoughts.values())
        banned = tuple(dict.fromkeys((*banned, *sorted(refused))))[-MOST:]
    # A word in an unrelated error can look like a refusal, so that lesson lasts only if the retry bears it out.
    lesson = Lesson(settings, banned, now + (RETRY_WINDOW if pattern.means == "refused" else LIFETIME), pattern.means)
    return replace(lesson, summary=_summary(lesson, exchange.plan.target))


def _without_what_it_names(error: str, known: Lesson, exchange: Exchange) -> Object:
    words, policy = set(re.findall(r"\w+", error)), exchange.plan.policy
    sent = {form for _, thoughts in exchange.restored.carried for form in thoughts if form in FORMS} - {Tags.name}
    if named := sorted(form for form in sent if ("thinking" if form == ThinkingChunks.name else form) in words):
        return {STRIP.name: (*policy[STRIP], *named)}
    flags = [path for path in (*policy[SET], *policy[SET_IF_THINKING]) if not words.isdisjoint(path.split("."))]
    return {SET.name: known.settings.get(SET.name, {}) | dict.fromkeys(flags)} if flags else {}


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


def _summary(lesson: Lesson, target: Target) -> str:
    who = f"{printable(target.model)} at {printable(target.host, 255)}"
    if lesson.cause == "bad_signature":
        return f"{who} refused a signature; the client will retry without that reasoning"
    what = "demands reasoning" if lesson.cause == "missing" else "refuses a field"
    model = re.sub(r"[^\w./:@+-]", "?", target.model[:200], flags=re.ASCII) or "*"
    lines = [
        f"{who} {what}; the client will retry. This holds for a day; to keep it, add to your rules file:",
        "rules:",
    ]
    lines.append(f"  - match: {{host: {json.dumps(target.host)}, model: {json.dumps(model)}}}")  # JSON is YAML too
    return "\n".join(lines + [f"    {key}: {json.dumps(value)}" for key, value in lesson.settings.items()])
