"""Digests of what came before a message. They are all that the store knows of prompts and tool results."""

import hashlib
import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..clients.open_webui.prompts import PERSONAL_PART, SOURCES_END, opens_turn
from ..model import Message, originals
from .scope import Scope, digest

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_YEAR = r"20(?:2[4-9]|[3-9]\d)"  # a date of birth is no clock
_CLOCK = re.compile(
    rf"\b(?:{_YEAR}[-/.]\d\d?[-/.]\d\d?T?|\d\d?[-/.]\d\d?[-/.]{_YEAR}|{_MONTH} \d\d?,? {_YEAR}|\d\d? {_MONTH},? {_YEAR}"
    r"|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day)|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\s?[AaPp][Mm]\b)?"
)


class Asked(NamedTuple):
    """Enough of a user's text to know it again inside a template, or without one."""

    length: int
    whole: str
    first_line: str
    last_line: str
    sources_end: int  # where a template's retrieved sources end, if it has any


@dataclass
class Place:
    scope: Scope
    question: str  # the user's text that opened the turn; kept apart, since clients wrap and unwrap it
    context: str  # everything else so far
    trail: str  # the earlier replies alone
    previous: str  # the last of them
    results: str  # the tool results since then
    depth: int  # how many replies came before
    steps: int  # how many of them in this turn
    inputs: list[str]  # the context as the turn began, then after each of its tool results; it goes on growing
    seen: int  # how many of those results came before

    @cached_property
    def asked(self) -> Asked:
        sources, _, inner = self.question.rpartition(SOURCES_END)
        inner = inner.lstrip()
        lines = inner.partition("\n")[0], inner.rpartition("\n")[2]
        first, last = (self._short(line.strip())[:8] for line in lines)
        return Asked(len(self.question), self._short(self.question), first, last, len(sources.rstrip()))

    def _short(self, text: str) -> str:
        return self.scope.key("text", text)[:16]

    def holds(self, asked: Asked) -> bool:
        """Whether the user's text here is that one, perhaps inside a template, or with more sources in its template."""
        text, size = self.question, asked.length
        if size >= len(text) or not size:
            return asked.whole == self.asked.whole
        before, after = text[:-size], text[size:]
        if (
            asked.sources_end
            and self._short(text[: asked.sources_end] + text[asked.sources_end - size :]) == asked.whole
        ):
            return True
        return (before.rstrip(" ").endswith(("\n", ">")) and self._short(text[-size:]) == asked.whole) or (
            after.lstrip(" ").startswith(("\n", "<")) and self._short(text[:size]) == asked.whole
        )

    def agrees(self, asked: Asked) -> bool:
        """The same, or that one with its template removed or rendered anew."""
        mine = self.asked
        if mine.sources_end and (asked.first_line, asked.last_line) == (mine.first_line, mine.last_line):
            return True
        unwrapped = asked.length > mine.length and (
            asked.first_line == mine.first_line or asked.last_line == mine.last_line
        )
        return unwrapped or self.holds(asked)


def trace(
    messages: Sequence[Message], digests: Sequence[bytes], scope: Scope, wanted: Collection[int]
) -> dict[int, Place]:
    """The place before each wanted position. `len(messages)` is the place of the reply to come."""
    places: dict[int, Place] = {}
    context, trail = (hashlib.sha256(f"{scope.secret}{scope.chat}".encode()) for _ in range(2))
    question, previous = "", b""
    results: list[bytes] = []
    depth = steps = 0
    inputs: list[str] = [""]
    for at in range(len(messages) + 1):
        if at in wanted:
            places[at] = Place(
                scope,
                question,
                context.hexdigest()[:16],
                trail.hexdigest()[:16],
                _brief(scope, [previous]),
                _brief(scope, results),
                depth,
                steps,
                inputs,
                len(inputs) - 1,
            )
        if at == len(messages):
            break
        message, digested = messages[at], digests[at]
        if message.role == "assistant":
            trail.update(digested)
            previous, results, depth, steps = digested, [], depth + 1, steps + 1
        elif message.role == "tool":
            results.append(digested)
            inputs.append(digested.hex())
        elif opens_turn(message, messages[at - 1] if at else None):
            context.update(_hash(question).digest() + digested)
            question, steps, inputs = _plain(message.text), 0, [context.hexdigest()]
            continue
        else:
            digested += _hash(message.text).digest() if message.role == "user" else b""
            inputs.append(digested.hex())
        context.update(digested)
    return places


def inputs_digest(place: Place, later: int = 0) -> str:
    """What went into the turn, its own steps aside, counting `later` results that now stand after this place."""
    return digest(*place.inputs[: place.seen + 1 + later])


def message_digest(message: Message) -> bytes:
    """A digest of a message. A user's text is left to `trace`."""
    if message.role == "assistant":
        calls = "".join([f"{call.id}\0{call.name}\0{call.arguments}\0" for call in message.calls])
        text = calls + "".join(_plain(message.text).split()) if message.text else calls
    elif message.role == "tool":
        text = _plain(message.text)
    else:
        text = _timeless(message.text) if message.role == "system" else ""
    digested = _hash(text)
    if message.attachments or message.thoughts:
        digested.update(
            b"\xff" + json.dumps([message.attachments, originals(message.thoughts)]).encode()
        )  # no text has that byte
    return digested.digest() + message.role.encode()


def _hash(text: str) -> "hashlib._Hash":
    return hashlib.sha256(text.encode("utf-8", "surrogatepass"))


def _brief(scope: Scope, digests: list[bytes]) -> str:
    return hashlib.sha256(b"".join([scope.secret.encode(), *digests])).hexdigest()[:12]


def _plain(text: str) -> str:
    return text.replace("\0", "").strip()


def _timeless(prompt: str) -> str:
    personal = PERSONAL_PART.search(prompt)
    cut = personal.start() if personal else len(prompt)
    return _plain(_CLOCK.sub("#", prompt[:cut]) + prompt[cut:])
