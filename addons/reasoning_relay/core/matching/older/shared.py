"""What formats 1 and 2 have in common."""

import hashlib
import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...dialects import thoughts_from
from ...model import Call, Message, Object, Thoughts, text_of
from ...open_webui.replies import parsed_arguments, results_of_fused_steps
from ..record import Record
from ..scope import digest


class Kept(NamedTuple):
    """What stays readable of an old record once it is sealed. `Record.older` holds it."""

    format: int
    loop: str
    questions: Sequence[str] = ()  # digests of its question, in each wording that is known
    parents: Sequence[str] = ()  # the ids of the records whose reasoning was in its prompt
    # Only format 2 has the rest.
    lesson: str = ""
    joined: Sequence[str] = ()  # the ids of earlier records that the client may have made one message with this one
    is_fusable: bool = False  # those are steps that shared a call id with it
    has_ticket: bool = False
    locks: Sequence[str] = ()  # those of its own locks that no one could guess: a ticket's and a call id's
    weak_locks: str = ""  # the others, sealed under its inputs


def kept_of(record: Record) -> Kept:
    assert record.older
    return Kept(**record.older)


def as_record(old: Object, addresses: Sequence[str], payload: bytes, locks: tuple[str, ...], kept: Kept) -> Record:
    return Record(
        id=old["id"],
        addresses=tuple(addresses),
        created=old["created"],
        source=old["source"],
        user=old["user"],
        chat=old["chat"],
        payload=payload,
        locks=locks,
        older={name: value for name, value in kept._asdict().items() if value or name == "loop"},
    )


class OldReply(NamedTuple):
    """An old record, opened."""

    record: Record
    contents: Object  # as its format sealed them

    @property
    def kept(self) -> Kept:
        return kept_of(self.record)

    @property
    def thoughts(self) -> Thoughts:
        return thoughts_from(self.contents["thoughts"])

    @property
    def shown(self) -> str:
        return text_of({form: thought for form, thought in self.thoughts.items() if form != "carried"})


class Keys(NamedTuple):
    """The keys of one assistant message, in one format."""

    addresses: list[str]  # they find its own record among many with the same answer
    questions: list[str]  # to compare with `Kept.questions`
    call_secrets: list[str]
    input_secrets: list[str]
    clockless_secrets: list[str]  # those of its inputs that leave out a date or time in the system prompt


def scoped(scope: str, *parts: str) -> str:
    """An address within a scope, as both older formats made it."""
    return sha256(" ".join((scope, *parts))).hex()[:24]


def hidden(address: str) -> str:
    """What the upgrade files a record under, in place of an address that has become part of its key."""
    return digest("sealed", address)


def with_hidden(addresses: Sequence[str]) -> list[str]:
    """The addresses, and then their hidden forms.

    In this order, a lookup finds a record even if the upgrade moves it meanwhile.
    """
    return [*addresses, *map(hidden, addresses)]


def sha256(text: str) -> bytes:
    return hashlib.sha256(as_bytes(text)).digest()


def as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def plain(text: str) -> str:
    return text.replace("\0", "").strip()


def shape_of(text: bytes, calls: Sequence[Call]) -> str:
    """A digest of an answer: of its calls, or else of its visible text."""
    parts = [[call.name, arguments] for call in calls for arguments in parsed_arguments(call.arguments)]
    words = "".join(text.decode("utf-8", "surrogatepass").split())
    as_json = json.dumps(parts or words, sort_keys=True, ensure_ascii=False)
    return hashlib.sha256(as_json.encode("utf-16", "surrogatepass")).hexdigest()


def words_of(message: Message) -> str:
    if message.role != "assistant":
        return plain(message.text)
    calls = "".join([f"{call.id}\0{call.name}\0{call.arguments}\0" for call in message.calls])
    return calls + "".join(message.text.replace("\0", "").split())


def newest_question(messages: Sequence[Message]) -> str:
    """The text of the last question. The client moves its templates and documents on to that one."""
    return next((plain(message.text) for message in reversed(messages) if message.role == "user"), "")


def fused_results(messages: Sequence[Message], at: int, digest_of: Callable[[Message], bytes]) -> list[str] | None:
    """If the message is several steps fused, the digests of the earlier steps' results, which now stand after it."""
    count = results_of_fused_steps(messages, at)
    if count is None:
        return None
    return [digest_of(result).hex() for result in messages[at + 1 : at + 1 + count]]
