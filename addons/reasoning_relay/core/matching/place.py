"""Digests of what came before a message. They are all that the store knows of prompts and tool results."""

import hashlib
from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

from ..model import Message, originals
from ..open_webui.prompts import opens_turn, split_personal_part, take_off_templates
from ..open_webui.replies import without_spaces
from ..wire.jsontext import hash_value, let_other_threads_run
from .clock import Moment, split_moments
from .scope import Scope, digest

_REMEMBERED = 1000  # system prompts
_NOW = "~"


class Inputs(NamedTuple):
    """What a reply was made from, apart from the reasoning that the relay had put into its prompt."""

    system: str
    system_without_clock: str  # with its dates and times taken out
    moments: tuple[str, ...]  # a digest of each of those, with _NOW before it if it was the current one
    tools: str
    earlier: str  # all other messages before it, but for the text of the question
    question: str  # the user's text that opened the turn, less any template
    documents: tuple[str, ...]  # what templates had put around the question

    def has_system_prompt_of(self, other: "Inputs") -> bool:
        """Each date or time must be the same in both, or have been the current one in both."""
        return self.system == other.system or (
            self.system_without_clock == other.system_without_clock
            and all(
                ours.lstrip(_NOW) == theirs.lstrip(_NOW) or ours[0] == theirs[0] == _NOW
                for ours, theirs in zip(self.moments, other.moments, strict=False)
            )
        )

    def are_those_of(self, other: "Inputs") -> bool:
        return self.has_system_prompt_of(other) and self[3:] == other[3:]

    def lasting(self) -> "Inputs":
        """Without what changes as the clock moves."""
        return self._replace(system="", moments=tuple(_NOW if one[0] == _NOW else one for one in self.moments))


class Place(NamedTuple):
    """Where a reply stands in a history."""

    inputs: Inputs
    question: str
    previous: str  # a digest of the reply before it
    results: str  # and of the tool results since then
    depth: int  # how many replies came before
    # `earlier` as the turn began, then each message of the turn but the replies. It goes on growing.
    turn: Sequence[str]
    turn_length: int  # how many entries of `turn` came before

    def without_steps(self, later: int = 0) -> str:
        """`earlier` with the turn's own replies left out, and with so many later tool results counted in."""
        return digest(*self.turn[: self.turn_length + later], size=16)


class Clocks:
    """Remembers which times in a system prompt were now. Through a long tool loop the clock stays, and grows old."""

    def __init__(self) -> None:
        self._known: dict[bytes, tuple[bytes, list[Moment]]] = {}

    def read(self, prompt: str, now: float) -> tuple[bytes, bytes, list[Moment]]:
        """Digests of the prompt as it is and without its dates and times, and those."""
        exact = sha256(prompt)
        if not (known := self._known.get(exact)):
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            common, personal = split_personal_part(prompt)
            timeless, moments = split_moments(common, now)
            known = self._known[exact] = sha256(f"{len(moments)} {timeless}{personal}"), moments
        return exact, *known


def trace(
    messages: Sequence[Message], scope: Scope, tools: str, clocks: Clocks, now: float, wanted: Collection[int]
) -> dict[int, Place]:
    """The place before each wanted position. `len(messages)` is the place of the reply to come."""
    places: dict[int, Place] = {}
    system, timeless, earlier = (hashlib.sha256(scope.secret.encode()) for _ in range(3))
    asked, previous, depth = "", b"", 0
    moments: tuple[str, ...] = ()
    results: list[bytes] = []
    turn = [""]

    @cache  # all steps of a turn have one question, which can be long
    def read_question(text: str, may_cite_results: bool) -> tuple[str, str, tuple[str, ...]]:
        question, documents = split_question(text, scope, may_cite_results)
        return question, scope.key("question", question)[:16], documents

    for at in range(len(messages) + 1):
        if at in wanted:
            question, question_digest, documents = read_question(asked, may_cite_results=len(turn) > 1)
            prompts = system.hexdigest()[:16], timeless.hexdigest()[:16], moments
            inputs = Inputs(*prompts, tools, earlier.hexdigest()[:16], question_digest, documents)
            before = brief(scope, [previous]), brief(scope, results)
            places[at] = Place(inputs, question, *before, depth, turn, len(turn))
        if at == len(messages):
            break
        let_other_threads_run(at)
        message = messages[at]
        if message.role == "system":
            exact, without_moments, found = clocks.read(plain(message.text), now)
            system.update(exact + message_digest(message, message.name))
            timeless.update(without_moments + message_digest(message, message.name))
            moments += tuple(_NOW * one.is_now + scope.key("moment", one.text)[:8] for one in found)
        elif opens_turn(message, messages[at - 1] if at else None):
            earlier.update(sha256(asked) + message_digest(message, message.name))
            asked, turn = plain(message.text), [earlier.hexdigest()]
        elif message.role == "assistant":
            earlier.update(previous := message_digest(message))
            results, depth = [], depth + 1
        else:
            earlier.update(own := message_digest(message))
            results += [own] if message.role == "tool" else []
            turn.append(own.hex())
    return places


def split_question(text: str, scope: Scope, may_cite_results: bool = False) -> tuple[str, tuple[str, ...]]:
    """The user's own words, and a digest of each thing that a template has added to them."""
    question, documents = take_off_templates(text, may_cite_results)
    return question, tuple(sorted({scope.key("document", document)[:12] for document in documents}))


def message_digest(message: Message, text: str | None = None) -> bytes:
    """With `text`, that stands for the message's own."""
    running = hashlib.sha256((lasting_words(message) if text is None else text).encode("utf-8", "surrogatepass"))
    if message.attachments or message.thoughts:
        running.update(b"\xff")  # no text has this byte
        hash_value(running.update, [message.attachments, originals(message.thoughts)])
    return running.digest() + message.role.encode()


def lasting_words(message: Message) -> str:
    if message.role != "assistant":
        return plain(message.text)
    calls = "".join([f"{call.id}\0{call.name}\0{call.arguments}\0" for call in message.calls])
    return calls + without_spaces(message.text)  # clients respace an answer


def sha256(text: str) -> bytes:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).digest()


def brief(scope: Scope, digests: list[bytes]) -> str:
    return hashlib.sha256(b"".join([scope.secret.encode(), *digests])).hexdigest()[:12]


def plain(text: str) -> str:
    return text.replace("\0", "").strip()
