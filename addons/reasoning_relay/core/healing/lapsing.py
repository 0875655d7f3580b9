"""Finds a conversation's lesson again. Each part of it holds only while its cause does."""

import json
from dataclasses import replace
from functools import lru_cache

from ..lessons import GUESS_LIFETIME, Lesson
from ..matching.history import History
from ..matching.matcher import Match
from ..matching.scope import digest
from ..model import Object
from ..requests.settings import thinking_settings_in
from ..rules.keys import EFFORTS, LEAVE_OUT
from ..wire.jsontext import dumps

_THINKING = "thinking settings"  # among a lesson's causes; the others are named after the fields that it leaves out


def lesson_in(history: History, matches: list[Match], body: Object) -> Lesson:
    """What still holds of the lesson of the newest reply which is surely this conversation's own."""
    for match in reversed(matches):
        if match.replies and _is_surely_its_own(history, match):
            lesson = _parsed(match.replies[-1].contents.lesson)
            if lesson.chat_size and history.size < lesson.chat_size:
                lesson = replace(lesson.without_guess(), replies_without_room=0, chat_size=0)
            if history.request.time - lesson.guessed_at >= GUESS_LIFETIME:
                lesson = lesson.without_guess()
            return while_its_causes_hold(lesson, body)
    return Lesson()


def _is_surely_its_own(history: History, match: Match) -> bool:
    """Whether a match is surely of this conversation.

    Without an unguessable key, any of the twins may be this conversation's, so they must all agree.
    """
    if not history.is_from_this_model(match.replies[-1].record):
        return False
    if match.has_unguessable_key:
        return True
    lessons = {reply.contents.lesson for reply in (*match.replies, *match.twins)}
    return len(lessons) == 1 and match.replies[0].record.chat == history.scope.chat


@lru_cache(256)
def _parsed(text: str) -> Lesson:
    return Lesson.from_json(json.loads(text)) if text else Lesson()


def with_its_causes(lesson: Lesson, body: Object) -> Lesson:
    """Notes the settings of the client's body that the lesson is about."""
    causes = {name: _digest_of(body[name]) for name in lesson.settings.get(LEAVE_OUT.name, ()) if name in body}
    if lesson.guess or EFFORTS.name in lesson.settings or LEAVE_OUT.name in lesson.settings:
        causes[_THINKING] = _digest_of(thinking_settings_in(body))
    return replace(lesson, causes=lesson.causes | causes)


def while_its_causes_hold(lesson: Lesson, body: Object) -> Lesson:
    """The lesson without the parts whose cause the user has changed since.

    If the new value is refused too, that heals anew.

    A level was refused as a value. A field that is left out may have been refused as a value, or in a clash with
    thinking. A guess may stand for either.
    """
    if not lesson:
        return lesson
    if lesson.causes.get(_THINKING) != _digest_of(thinking_settings_in(body)):
        others = {name: value for name, value in lesson.settings.items() if name not in (EFFORTS.name, LEAVE_OUT.name)}
        return replace(lesson.without_guess(), settings=others, causes={})
    left_out = lesson.settings.get(LEAVE_OUT.name, {})
    changed = {name for name in left_out if name in body and lesson.causes.get(name) != _digest_of(body[name])}
    if not changed:
        return lesson
    unchanged = {name: value for name, value in left_out.items() if name not in changed}
    return replace(lesson, settings=lesson.settings | {LEAVE_OUT.name: unchanged})


def _digest_of(value: object) -> str:
    return digest(dumps(value), size=8)
