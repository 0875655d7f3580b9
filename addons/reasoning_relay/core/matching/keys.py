"""The keys of an assistant message. A reply is filed under them, and the same code makes them again to find it.

| Key         | Made from                                                                        |
|-------------|----------------------------------------------------------------------------------|
| Its thought | The text that the client was shown, unless that is short enough to guess         |
| Call id     | The scope, an unguessable id and the call; in a finished turn more must agree    |
| Chat id     | The scope, the forwarded chat id, the question and the position                  |
| Same inputs | The scope, and all that the reply was made from                                  |
"""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise

from ..dialects.inline import Pairs
from ..model import Call, Message, Thoughts
from ..open_webui.replies import parsed_arguments, without_code_output, without_markup, without_spaces
from ..open_webui.thoughts import DETAILS, Brought, are_details
from .clock import SystemPrompt
from .record import Contents, Record
from .scope import Scope, digest

THOUGHT, CALL_ID, CHAT_ID, SAME_INPUTS, TICKET = "its thought", "call id", "chat id", "same inputs", "ticket"
LONG_THOUGHT = 200  # bytes, spaces aside: too long to guess
_OPENING = 100  # bytes of an answer, spaces aside
_ADDRESS = 24  # hex digits of a digest that the store gets. The rest is the secret.
_WORD = re.compile(r"[A-Za-z0-9]{8,}")
_HEX = re.compile(r"[0-9a-f]*[a-f][0-9a-f]*|[0-9A-F]*[A-F][0-9A-F]*")
# Where a record's hints have these, in hex digits.
_EARLIER_HINT, _THOUGHT_HINT = slice(2, 4), slice(12, 14)
_canonical = json.JSONEncoder(sort_keys=True).encode


@dataclass(slots=True)
class Key:
    proof: str  # what reports call it
    address: str  # finds the record
    secret: str  # opens it
    may_be_a_digest: bool = False  # a call id that a provider could have made from the call alone


@dataclass(slots=True)
class Place:
    """Where a reply stands in a history. The first five are digests of its inputs, other than reasoning."""

    system: SystemPrompt
    tools: str
    earlier: str  # all other messages before it, but for the text of the question
    question: str
    documents: str
    depth: int  # how many replies came before it
    turn: int  # how many turns have begun
    turn_start: int  # the position after the question
    before_turn: str  # `earlier` as it was there


@dataclass(slots=True)
class Inputs:
    """One reading of all that a reply was made from."""

    mark: str  # is sealed with the reply, to compare
    secret: str
    ignores_clocks: bool


def _hash(words: str) -> str:
    """Quicker than `digest`, but only spaces keep the parts apart.

    So each use starts with a word of its own, and all parts but the last are digests, numbers or empty.
    """
    return hashlib.sha256(words.encode("utf-8", "surrogatepass")).hexdigest()


def _key(proof: str, made: str, may_be_a_digest: bool = False) -> Key:
    return Key(proof, made[:_ADDRESS], made[_ADDRESS:], may_be_a_digest)


def ticket_key(ticket: str) -> Key:
    """Release 0.2.0 handed out a random ticket with each thought, and chats still hold those."""
    return _key(TICKET, _hash(f"ticket {ticket}"))


_NO_THOUGHT = _key(THOUGHT, "")


def signature_addresses(thoughts: Thoughts) -> list[str]:
    """The address of a reply's first signature.

    Open WebUI keeps details through any edit, so it shows an edit. It opens nothing.
    """
    details = thoughts.get(DETAILS)
    return [digest("signed", signature) for signature in details.signatures[:1]] if details else []


class Step:
    """An assistant message at its place."""

    def __init__(self, scope: Scope, place: Place, message: Message, tags: Pairs, brought: Brought) -> None:
        self.scope, self.place, self.message, self._tags, self.brought = scope, place, message, tags, brought
        self.spaceless = without_spaces(message.text) if message.text else b""
        thought = without_spaces(brought.text) if brought.text else b""
        self.thought = _key(THOUGHT, hashlib.sha256(b"thought " + thought).hexdigest()) if thought else _NO_THOUGHT
        self.has_long_thought = len(thought) >= LONG_THOUGHT
        self.other_thoughts = {form: one for form, one in message.thoughts.items() if form != brought.form}

    @property
    def has_details(self) -> bool:
        """Whether the message has reasoning in a form of its provider's own, such as `reasoning_details`."""
        return any(are_details(form) and not thought.is_blank for form, thought in self.other_thoughts.items())

    def at(self, place: Place) -> "Step":
        return Step(self.scope, place, self.message, self._tags, self.brought)

    def with_thought(self, text: str) -> "Step":
        return Step(self.scope, self.place, self.message, self._tags, replace(self.brought, text=text))

    def with_calls(self, calls: Sequence[Call]) -> "Step":
        return Step(self.scope, self.place, replace(self.message, calls=calls), self._tags, self.brought)

    # The keys that no one could guess.

    @cached_property
    def call_keys(self) -> list[Key]:
        """A key for each unguessable call id.

        The question is no part of it, so that an id which two questions have led to is seen to be no secret.
        """
        keys = []
        for call in self.message.calls:
            if is_unguessable(call.id, call.name):
                of_the_call = self.answer if len(self.message.calls) == 1 else _digest_of_calls([call])
                made = _hash(f"call {self.scope.secret} {of_the_call} {call.id}")
                keys.append(_key(CALL_ID, made, could_be_a_digest(call.id, call.name)))
        return keys

    @property
    def ids_may_be_digests(self) -> bool:
        """Whether its call ids prove nothing alone, as all who make such a call may get the same id."""
        return all(key.may_be_a_digest for key in self.call_keys)

    @property
    def chat_key(self) -> Key | None:
        chat, place = self.scope.chat_secret, self.place
        return _key(CHAT_ID, _hash(f"chat {chat} {place.question} {place.depth}")) if chat else None

    @property
    def secret_keys(self) -> list[Key]:
        keys = [ticket_key(ticket) for ticket in self.brought.tickets]
        if self.has_long_thought:
            keys.append(self.thought)
        keys += self.call_keys
        if chat_key := self.chat_key:
            keys.append(chat_key)
        return keys

    def best_addresses(self) -> list[str]:
        """The addresses of the best key that the message has."""
        addresses = [self.thought.address] if self.has_long_thought else []
        if self.brought.tickets:
            addresses.append(ticket_key(self.brought.tickets[-1]).address)
        if addresses := addresses or [key.address for key in self.call_keys]:
            return addresses
        chat_key = self.chat_key
        return [chat_key.address if chat_key else self.exact_address]

    # The same inputs.

    @cached_property
    def _prompt_words(self) -> str:
        """The digests of the reply's prompt, joined. They hold the scope's secret, so they are only to be hashed."""
        place = self.place
        return f"{self.scope.secret} {place.system.without_dates} {place.tools} {place.earlier} {place.question}"

    @property
    def prompt_address(self) -> str:
        """The address of all answers to this prompt."""
        return _hash(f"prompt {self._prompt_words}")[:_ADDRESS]

    @cached_property
    def exact_address(self) -> str:
        """The address of this very answer to this prompt. A common question has more answers than one lookup gives."""
        return _hash(f"exact {self._prompt_words} {self.answer}")[:_ADDRESS]

    @cached_property
    def answer_address(self) -> str:
        """The address of this answer to any prompt. It opens nothing."""
        return digest("answer", self.scope.secret, self.answer)

    @cached_property
    def exchange_address(self) -> str:
        """The address of this answer to this question, at any host.

        It opens nothing, and shows that another model gave it.
        """
        return digest("exchange", self.place.question, self.answer)

    def inputs(self, earlier_reasoning_digest: str, newest_documents: str | None = None) -> list[Inputs]:
        """The readings of the reply's inputs: with and without the clock, and with documents that may have moved.

        A client moves documents on to its newest question. To look for a reply, give those of that question, even if
        it has none. To file one, give nothing.
        """
        system, own = self.place.system, self.place.documents
        may_have_moved = newest_documents is not None and bool(own or newest_documents)
        documents = dict.fromkeys([own, newest_documents, ""]) if may_have_moved else [own]
        readings = []
        for of_system in (system.exact, system.without_clocks) if system.utc_offsets else (system.exact,):
            for held in documents:
                made = _hash(f"inputs {self._prompt_words} {of_system} {held} {earlier_reasoning_digest}")
                readings.append(Inputs(made[:16], made[16:], ignores_clocks=of_system != system.exact))
        return readings

    def exact_key(self, inputs: Inputs) -> Key:
        return Key(SAME_INPUTS, self.exact_address, inputs.secret + self.answer)

    def prompt_key(self, inputs: Inputs) -> Key:
        return Key(SAME_INPUTS, self.prompt_address, inputs.secret)

    def was_made_from(self, contents: Contents, readings: Sequence[Inputs]) -> bool:
        for inputs in readings:
            has_its_clocks = not inputs.ignores_clocks or self.place.system.has_clocks_like(contents.utc_offsets)
            if has_its_clocks and inputs.mark in contents.made_from:
                return True
        return False

    # Hints: a byte for each part of a reply. Most look-alikes differ in one, but a byte confirms no guess.

    def hints(self, earlier_reasoning_digest: str) -> list[str]:
        place = self.place
        parts = (
            place.question,
            place.earlier,
            place.system.without_clocks,
            place.tools,
            earlier_reasoning_digest,
            place.documents,
        )
        return [*map(self._hint, parts), self._hint_of_the_thought]

    def _hint(self, part: str) -> str:
        return _hash(f"hint {self.scope.secret} {part}")[:2]

    @cached_property
    def _hint_of_the_thought(self) -> str:
        """A byte of a hash of the thought. It is made without the scope, so that it outlasts a new API key."""
        return _hash(f"thought hint {self.answer} {self.thought.secret}")[:2]

    def may_have_the_thought_of(self, record: Record) -> bool:
        if self.has_long_thought:
            return self.thought.address in record.addresses
        if not self.thought.address:
            return not record.shown_as
        return record.hints[_THOUGHT_HINT] == self._hint_of_the_thought

    def may_have_the_history_of(self, record: Record) -> bool:
        return record.hints[_EARLIER_HINT] == self._hint(self.place.earlier)

    # The answer.

    @cached_property
    def text(self) -> bytes:
        """The answer, without all that comes and goes on its way through the client."""
        rest = without_markup(self.message.text, self._tags)
        return without_code_output(self.spaceless if rest == self.message.text else without_spaces(rest))

    @cached_property
    def answer(self) -> str:
        """A digest of its calls, or else of its text. It outlasts the ways in which clients respell them."""
        calls = self.message.calls
        return _digest_of_calls(calls) if calls else hashlib.sha256(b"text " + self.text).hexdigest()[:32]

    @property
    def has_long_answer(self) -> bool:
        """Whether it is a text too long for two replies to share by chance."""
        return not self.message.calls and len(self.text) >= LONG_THOUGHT

    @property
    def opening(self) -> str:
        return self.text[:_OPENING].decode("latin-1")

    def begins_like(self, contents: Contents) -> bool:
        """Whether it can be that answer, cut short by Stop or with a filter's footer."""
        ours, theirs = self.opening, contents.opening
        if self.message.calls or not (ours and theirs):
            return False
        if theirs.startswith(ours):
            return True
        # A short answer, such as "No.", may just be how another one begins. So a footer must start a new line.
        line_ends = accumulate(len(without_spaces(line)) for line in self.message.text.splitlines())
        return ours.startswith(theirs) and len(theirs) in line_ends


def _digest_of_calls(calls: Sequence[Call]) -> str:
    parts = [[call.name, arguments] for call in calls for arguments in parsed_arguments(call.arguments)]
    return hashlib.sha256(_canonical(parts).encode()).hexdigest()[:32]


def is_unguessable(id: str, name: str) -> bool:
    """Whether an id holds a random run, as opposed to names, counters and timestamps. When in doubt, it does not."""
    return bool(_random_runs(id[:200], name[:200]))


@lru_cache(4096)
def could_be_a_digest(id: str, name: str) -> bool:
    """Whether all that looks random in an id is hex, as a hash of the call would be."""
    return all(map(_HEX.fullmatch, _random_runs(id[:200], name[:200])))


@lru_cache(4096)  # each id comes again at every step of its chat
def _random_runs(id: str, name: str) -> tuple[str, ...]:
    return tuple(filter(_is_random, _WORD.findall(id.replace(name, "_") if len(name) > 3 else id)))


def _is_random(word: str) -> bool:
    if word.isdigit():
        return len(word) >= 17 and not word.startswith(("1", "20"))  # 64 random bits, and no clock
    kinds = ["0" if letter.isdigit() else "A" if letter.isupper() else "a" for letter in word]
    changes = sum(a != b for a, b in pairwise(kinds))
    # Without a digit, a few changes of case are only a camelCase name.
    return changes >= (3 if "0" in kinds else len(word) * 0.45) and len(set(word)) >= 6
