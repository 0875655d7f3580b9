"""Compares a history with a record of store format 1, which described its prompt in other digests.

Those left out the tools and any date in the system prompt, so such a record is trusted only if it has no twin.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from ..model import Message, originals
from ..open_webui.prompts import SOURCES_END, as_repeated, opens_turn, split_personal_part, with_templates_of
from .place import lasting_words, plain, sha256
from .scope import Scope, digest

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_YEAR = r"20(?:2[4-9]|[3-9]\d)"
_ANY_DATE_OR_TIME = re.compile(
    rf"\b(?:{_YEAR}[-/.]\d\d?[-/.]\d\d?T?|\d\d?[-/.]\d\d?[-/.]{_YEAR}|{_MONTH} \d\d?,? {_YEAR}|\d\d? {_MONTH},? {_YEAR}"
    r"|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day)|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\s?[AaPp][Mm]\b)?"
)


class Asked(NamedTuple):
    """The user's text, with any template around it."""

    length: int
    whole: str
    first_line: str  # these two are of the text after the template's sources
    last_line: str
    sources_end: int  # 0 if there was no template


class Prompt(NamedTuple):
    """What a record of format 1 knows of its prompt."""

    context: str  # all but the question
    asked: Asked
    origin: Asked  # the question as the turn began, before any tool's citations were put around it


class OldPlace(NamedTuple):
    scope: Scope
    text: str  # the question, with any template
    context: str
    turn: Sequence[str]
    seen: int

    def _digest(self, text: str) -> str:
        return self.scope.key("text", text)[:16]

    def exact_key(self, shape: str, later: int | None = None) -> str:
        """With `later`, the key of a reply that was fused with the steps before it."""
        context = self.context if later is None else digest(*self.turn[: self.seen + later])
        return self.scope.key("exact", shape, context, self._digest(self.text))

    def holds(self, prompt: Prompt) -> bool:
        """Whether all that the prompt had is here, perhaps inside a template, or with more sources in its template."""
        return prompt.context == self.context and any(map(self._holds, (prompt.asked, prompt.origin)))

    def _holds(self, asked: Asked) -> bool:
        text, size, end = self.text, asked.length, asked.sources_end
        if size >= len(text) or not size:
            return asked.whole == self._digest(text)
        parts = [text[:end] + text[end - size :]] if end else []
        parts += [text[-size:]] if text[:-size].rstrip(" ").endswith(("\n", ">")) else []
        parts += [text[:size]] if text[size:].lstrip(" ").startswith(("\n", "<")) else []
        return asked.whole in map(self._digest, parts)

    def has_question(self, prompt: Prompt, question: str, newest: str) -> bool:
        """`newest` is the last question of the history, to which the client has moved its templates."""
        wordings = question, self.text, with_templates_of(question, newest)
        if not {prompt.asked.whole, prompt.origin.whole}.isdisjoint(map(self._digest, wordings)):
            return True
        return any(self._follows_the_sources(prompt.asked, text) for text in (*wordings, as_repeated(question)))

    def _follows_the_sources(self, asked: Asked, text: str) -> bool:
        """Of a question inside a template, the record has only the length and the first and last lines."""
        lines = (self._digest(line.strip())[:8] for line in (text.partition("\n")[0], text.rpartition("\n")[2]))
        spacing = asked.length - asked.sources_end - len(SOURCES_END) - len(text)
        return bool(asked.sources_end) and 0 <= spacing <= 4 and (asked.first_line, asked.last_line) == tuple(lines)


def trace(messages: Sequence[Message], scope: Scope) -> dict[int, OldPlace]:
    """The place before each assistant message."""
    places, text, turn = {}, "", [""]
    context = hashlib.sha256(f"{scope.secret}{scope.chat}".encode())
    for at, message in enumerate(messages):
        if message.role == "assistant":
            places[at] = OldPlace(scope, text, context.hexdigest()[:16], turn, len(turn))
            context.update(_message_digest(message))
        elif opens_turn(message, messages[at - 1] if at else None):
            context.update(sha256(text) + _message_digest(message, ""))
            text, turn = plain(message.text), [context.hexdigest()]
        else:
            context.update(own := _digest_of(message))
            turn.append(own.hex())
    return places


def _digest_of(message: Message) -> bytes:
    if message.role == "system":
        common, personal = split_personal_part(message.text)
        return _message_digest(message, plain(_ANY_DATE_OR_TIME.sub("#", common) + personal))
    return _message_digest(message) if message.role == "tool" else _message_digest(message, "") + sha256(message.text)


def _message_digest(message: Message, text: str | None = None) -> bytes:
    data = (lasting_words(message) if text is None else text).encode("utf-8", "surrogatepass")
    if message.attachments or message.thoughts:
        data += b"\xff" + json.dumps([message.attachments, originals(message.thoughts)]).encode()
    return hashlib.sha256(data).digest() + message.role.encode()
