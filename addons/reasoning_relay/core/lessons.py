"""A lesson is what a conversation's refusals have taught. Each of its replies is stored with the lesson in force."""

import json
from dataclasses import dataclass, field, replace

from .model import Json, Object, Response
from .rules.keys import UNTOUCHED
from .rules.reader import parse_rules
from .wire.jsontext import integer, mapping

MAX_RETRIES = 5
GUESS_LIFETIME = 3600  # seconds. The refusal may have come by chance, so the full request gets another try.
ONCE = 0  # as the time of a guess: it has lapsed by the next request
_STORED_NAMES = {"replies_without_room": "given_up"}


@dataclass(frozen=True)
class Lesson:
    settings: Object = field(default_factory=dict)  # a rule's keys
    banned: tuple[str, ...] = ()  # digests of refused signatures
    replies_without_room: int = 0  # so many replies, from the first on, have no room for their reasoning
    chat_size: int = 0  # when there was no room. A chat that is smaller again has room.
    guess: Object = field(default_factory=dict)  # more keys, which no wording has asked for
    guessed_at: int = 0
    keeps_bridge: bool = False  # a part of the guess: although it is `untouched`, the request stays on its bridge
    causes: Object = field(default_factory=dict)  # digests of the client's settings that parts of it depend on

    def __bool__(self) -> bool:
        return bool(self.settings or self.banned or self.replies_without_room or self.guess)

    @property
    def rule(self) -> Object:
        return merged(self.settings, self.guess)

    @property
    def holds_only_once(self) -> bool:
        return bool(self.guess) and self.guessed_at == ONCE

    @property
    def is_the_last_resort(self) -> bool:
        return UNTOUCHED.name in self.guess

    def with_settings(self, settings: Object) -> "Lesson":
        return replace(self, settings=merged(self.settings, settings))

    def without_guess(self) -> "Lesson":
        return replace(self, guess={}, guessed_at=0, keeps_bridge=False)

    def guessing(self, settings: Object, now: float) -> "Lesson":
        return replace(self, guess=merged(self.guess, settings), guessed_at=int(now))

    def without_the_relay(self, now: float) -> "Lesson":
        """The last resort after a refusal: the request as it would be had the relay never been there."""
        return self.without_guess().guessing({UNTOUCHED.name: True}, now)

    def without_additions(self) -> "Lesson":
        """The last resort after a server's own failure. It holds for one request, and does not leave a bridge."""
        return replace(self.without_the_relay(ONCE), keeps_bridge=True)

    def as_json(self) -> Object:
        return {_STORED_NAMES.get(name, name): value for name, value in vars(self).items() if value}

    @staticmethod
    def from_json(value: Json) -> "Lesson":
        """Reads a lesson as the store and fixtures hold it.

        Raises ValueError if its settings are not those of a valid rule.
        """
        value = mapping(value)
        rules = [value.get("settings", {}), value.get("guess", {})]
        settings, guess = (
            rule.settings for rule in parse_rules(json.dumps({"rules": rules}).encode(), "`lesson`").rules
        )
        banned = value["banned"] if isinstance(value.get("banned"), list) else []
        return Lesson(
            settings,
            banned=tuple(map(str, banned)),
            replies_without_room=integer(value.get(_STORED_NAMES["replies_without_room"])),
            chat_size=integer(value.get("chat_size")),
            guess=guess,
            guessed_at=integer(value.get("guessed_at")),
            keeps_bridge=bool(value.get("keeps_bridge")),
            causes=mapping(value.get("causes")),
        )


@dataclass(frozen=True)
class Trial:
    """A lesson that no retry has yet passed with."""

    lesson: Lesson
    cause: str = ""  # what the last complaint meant
    count: int = 0  # 1 for the first retry
    is_a_repeat: bool = False  # the server has failed, and gets the same body once more
    loop: str = ""
    tried: frozenset[str] = frozenset()  # digests of the bodies that have been refused
    error: Response | None = None  # for the client, if no retry passes. None if the client has had it.
    keys: tuple[str, ...] = ()
    expires: float = 0


def merged(old: Object, new: Object) -> Object:
    """Both rules' keys. In a key that takes a mapping, the new entries join the old ones."""
    return old | {
        name: {**old.get(name, {}), **value} if isinstance(value, dict) else value for name, value in new.items()
    }
