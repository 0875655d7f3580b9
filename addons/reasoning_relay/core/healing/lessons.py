"""A lesson is what a conversation's refusals have taught. Each of its replies is stored with the lesson in force."""

import json
from dataclasses import dataclass, field, replace
from functools import lru_cache

from ..matching.history import History
from ..matching.matcher import Match
from ..model import Json, Object, Response
from ..rules.policy import UNTOUCHED
from ..rules.reader import parse_rules
from ..wire.jsontext import integer, mapping

MAX_RETRIES = 5
GUESS_LIFETIME = 3600  # seconds. The refusal may have come by chance, so the full request gets another try.
ONCE = 0  # as the time of a guess: it has lapsed by the next request


@dataclass(frozen=True)
class Lesson:
    settings: Object = field(default_factory=dict)  # a rule's keys
    banned: tuple[str, ...] = ()  # digests of refused signatures
    given_up: int = 0  # so many replies, from the first on, have no room for their reasoning
    chat_size: int = 0  # when there was no room. A chat that is smaller again has room.
    guess: Object = field(default_factory=dict)  # more keys, which no wording has asked for
    guessed_at: int = 0
    without_label: bool = False  # a part of the guess: the provider refuses what Open WebUI sends for the label

    def __bool__(self) -> bool:
        return bool(self.settings or self.banned or self.given_up or self.guess)

    @property
    def rule(self) -> Object:
        return merged(self.settings, self.guess)

    @property
    def holds_only_once(self) -> bool:
        return bool(self.guess) and self.guessed_at == ONCE

    def without_guess(self) -> "Lesson":
        return replace(self, guess={}, guessed_at=0, without_label=False)

    def guessing(self, settings: Object, now: float) -> "Lesson":
        return replace(self, guess=merged(self.guess, settings), guessed_at=int(now))

    def as_sent(self, now: float, without_label: bool = False) -> "Lesson":
        """The last resorts: the client's own request, and then that as it would be had the relay never been there."""
        return replace(self.without_guess().guessing({UNTOUCHED.name: True}, now), without_label=without_label)

    def as_json(self) -> Object:
        return {name: value for name, value in vars(self).items() if value}

    @staticmethod
    def from_json(value: Json) -> "Lesson":
        """Raises ValueError if its settings are not those of a valid rule."""
        value = mapping(value)
        rules = [value.get("settings", {}), value.get("guess", {})]
        settings, guess = (
            rule.settings for rule in parse_rules(json.dumps({"rules": rules}).encode(), "`lesson`").rules
        )
        banned = value["banned"] if isinstance(value.get("banned"), list) else []
        given_up, chat_size, guessed_at = (integer(value.get(name)) for name in ("given_up", "chat_size", "guessed_at"))
        without_label = bool(value.get("without_label"))
        return Lesson(settings, tuple(map(str, banned)), given_up, chat_size, guess, guessed_at, without_label)


@dataclass(frozen=True)
class Trial:
    """A lesson that no retry has yet passed with."""

    lesson: Lesson
    cause: str = ""  # what the last complaint meant
    count: int = 0  # 1 for the first retry
    loop: str = ""
    tried: frozenset[str] = frozenset()  # digests of the bodies that have been refused
    error: Response | None = None  # for the client, if no retry passes. None if the client has had it.
    keys: tuple[str, ...] = ()
    expires: float = 0


def merged(old: Object, new: Object) -> Object:
    """In a key that takes a mapping, the new entries join the old ones."""
    return old | {
        name: {**old.get(name, {}), **value} if isinstance(value, dict) else value for name, value in new.items()
    }


def lesson_in(history: History, matches: list[Match]) -> Lesson:
    """That of the newest reply which is surely this conversation's own."""
    for match in reversed(matches):
        reply = match.replies[-1] if match.replies else None
        if (
            reply
            and history.is_from_this_model(reply.record)
            and (match.has_unguessable_key or _all_agree(history, match))
        ):
            lesson = _parsed(reply.contents.lesson)
            if lesson.chat_size and history.size < lesson.chat_size:
                return replace(lesson.without_guess(), given_up=0, chat_size=0)
            return lesson if history.request.time - lesson.guessed_at < GUESS_LIFETIME else lesson.without_guess()
    return Lesson()


def _all_agree(history: History, match: Match) -> bool:
    """Without a secret, any of the twins may be this conversation's, and the others someone else's."""
    lessons = {reply.contents.lesson for reply in (*match.replies, *match.twins)}
    return len(lessons) == 1 and match.replies[0].record.chat == history.scope.chat


@lru_cache(256)
def _parsed(text: str) -> Lesson:
    return Lesson.from_json(json.loads(text)) if text else Lesson()
