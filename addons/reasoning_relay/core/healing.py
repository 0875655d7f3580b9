"""Learns from a provider's refusal, so that the client's next try passes."""

import json
import re
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from . import forms
from .jsontext import objects
from .logtext import printable
from .restore import Restored, seal_digests
from .rules.policy import ErrorPattern, Policy, Target
from .values import Object, Reasoning

STATUSES = (400, 422)
MAX_RETRIES = 2
LIFETIME = 24 * 3600
_RETRY_WINDOW = 60  # seconds in which the same request counts as a retry
_MOST = 2000  # lessons, running retries, and refused signatures in one lesson
_ERROR_TEXT = 2**14
_MESSAGE_INDEX = re.compile(r"(?:messages|input)\W{1,3}(\d{1,6})")


@dataclass(frozen=True)
class Lesson:
    settings: Object = field(default_factory=dict)  # a rule's keys
    banned: tuple[str, ...] = ()  # digests of refused signatures
    expires: float = 0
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
        _insert(self._retries, key, Retry(count, loop, before, now + _RETRY_WINDOW))

    def take_retry(self, key: str) -> Retry | None:
        return self._retries.pop(key, None)


def _insert[T](table: OrderedDict[str, T], key: str, value: T) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > _MOST:
        table.popitem(last=False)


def complaints(patterns: Sequence[ErrorPattern], error: bytes) -> list[ErrorPattern]:
    return [pattern for pattern in patterns if pattern.text.search(_text(error))]


def _text(error: bytes) -> str:
    return error[:_ERROR_TEXT].decode(errors="replace")


def draw(
    pattern: ErrorPattern, error: bytes, known: Lesson, policy: Policy, sent: Restored, first: bool, now: float
) -> Lesson:
    """`known`, with what this complaint adds to it."""
    settings, banned = known.settings | pattern.learn, known.banned
    if pattern.means == "missing" and (wanted := pattern.learn.get("field")) in policy.strip:
        settings["strip"] = tuple(form for form in policy.strip if form != wanted)
    elif pattern.means == "refused" and not pattern.learn:
        settings |= _without_what_it_names(_text(error), known, policy, sent)
    elif pattern.means == "bad_signature":
        refused = [seal for reasoning in _suspects(_text(error), sent, first) for seal in _seals(reasoning)]
        banned = tuple(dict.fromkeys((*banned, *refused)))[-_MOST:]
    # A word in an unrelated error can look like a refusal, so that lesson lasts only if the retry bears it out.
    return Lesson(settings, banned, now + (_RETRY_WINDOW if pattern.means == "refused" else LIFETIME))


def _without_what_it_names(error: str, known: Lesson, policy: Policy, sent: Restored) -> Object:
    words = set(re.findall(r"\w+", error))
    present = {form for _, reasoning in sent.carried for form in reasoning if form in forms.CHAT_FORMS} - {forms.TAGS}
    named = sorted(form for form in present if ("thinking" if form == forms.CHUNKS else form) in words)
    if named:
        return {"strip": (*policy.strip, *named)}
    flags = [path for path in (*policy.set, *policy.set_if_thinking) if not words.isdisjoint(path.split("."))]
    return {"set": known.settings.get("set", {}) | dict.fromkeys(flags)} if flags else {}


def _seals(reasoning: Reasoning) -> list[str]:
    return sorted(seal_digests(*reasoning.values()))


def _suspects(error: str, sent: Restored, first: bool) -> list[Reasoning]:
    """At first the messages that the error names, or else those that the relay restored. Then all."""
    signed = [
        (at, reasoning, verdict)
        for (at, reasoning), verdict in zip(sent.carried, sent.verdicts, strict=True)
        if _seals(reasoning)
    ]
    signed = [entry for entry in signed if entry[2].outcome != "filled"]
    indexes = {int(index) for index in _MESSAGE_INDEX.findall(error)}
    named = [
        reasoning for at, reasoning, _ in signed if at in indexes or any(id in error for id in _item_ids(reasoning))
    ]
    ours = [reasoning for _, reasoning, verdict in signed if verdict.outcome == "restored"]
    return (first and (named or ours)) or [reasoning for _, reasoning, _ in signed]


def _item_ids(reasoning: Reasoning) -> list[str]:
    entries = [
        entry.get("item", entry) for value in reasoning.values() for entry in objects(value) if "kind" not in entry
    ]
    return [str(entry["id"]) for entry in entries if entry.get("id")]


def advice(pattern: ErrorPattern, target: Target, lesson: Lesson) -> str:
    who = f"{printable(target.model)} at {printable(target.host, 255)}"
    if pattern.means == "bad_signature":
        return f"{who} refused a signature; the client will retry without that reasoning"
    what = "demands reasoning" if pattern.means == "missing" else "refuses a field"
    keep = "This holds for a day; to keep it, add to your rules file:"
    return f"{who} {what}; the client will retry. {keep}\n{_as_yaml(target, lesson.settings)}"


def _as_yaml(target: Target, settings: Object) -> str:
    """The lines that make a lesson permanent. JSON is YAML too."""
    model = re.sub(r"[^\w./:@+-]", "?", target.model[:200], flags=re.ASCII) or "*"
    match = f"{{host: {json.dumps(target.host)}, model: {json.dumps(model)}}}"
    return "\n".join(
        ["rules:", f"  - match: {match}", *(f"    {key}: {json.dumps(value)}" for key, value in settings.items())]
    )
