"""A reply as the store holds it, and its seal.

The contents are encrypted under a random key. The record has one lock for each secret that can prove the reply, and
each lock holds that key.
"""

import hashlib
import hmac
import json
import secrets
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ..dialects import join_thoughts, thoughts_from
from ..model import Json, Object, Thoughts, originals, size_of
from ..wire.jsontext import to_bytes

TWINS = 16  # a store gives at most this many records for an address, the newest
_NONCE = 12  # bytes
_TAG = 8  # hex digits that tell which lock a secret fits
_STORED_NAMES = {"shown_digest": "shown"}


@dataclass(frozen=True)
class Contents:
    """What is sealed."""

    reasoning: Object = field(default_factory=dict)  # by form
    why_empty: str = ""  # set if it had reasoning that could never go back
    shown_digest: str = ""  # of the thought that the client was shown, if any
    answers: Sequence[str] = ()  # digests of its answer, as a client may send that back
    opening: str = ""  # how the answer begins, to know it by if it is cut short or added to
    made_from: Sequence[str] = ()  # digests of its inputs: as they were, and without the clock
    utc_offsets: Sequence[int] = ()  # those of the clocks in its system prompt
    question: str = ""  # a digest of it. Empty if the provider held the start of the turn.
    is_continued: bool = False  # the user pressed Continue for it. The client may join it to the reply before.
    earlier: Object = field(default_factory=dict)  # the reasoning of that, or of steps that a client may fuse it with
    replaces: Sequence[str] = ()  # the ids of the records of an older format that it is a copy of
    loop: str = ""  # shared by the replies of one conversation
    lesson: str = ""  # as JSON: what its conversation had learned from refusals
    prefix: str = ""  # a digest of the request that a signature may be bound to
    memo: Json = None  # what a bridge wants to know at the next request

    def as_json(self) -> Object:
        return {_STORED_NAMES.get(name, name): value for name, value in vars(self).items() if value}


@dataclass(frozen=True)
class Record:
    """Whoever reads the store sees all of this."""

    id: str
    addresses: tuple[str, ...]  # it is found under each of these digests; the id is one of them
    created: float
    source: str  # a digest of the host, the path and the model
    user: str  # these two are what `forget` goes by
    chat: str
    payload: bytes  # its sealed contents
    locks: tuple[str, ...] = ()
    hints: str = ""  # a byte for each part of its inputs, and one for its thought: too little to test a guess
    shown_as: str = ""  # that of its Reply
    had_reasoning: bool = False
    fingerprint: str = ""  # that of its Reply, if a rule names it
    older: Object | None = field(default=None, hash=False)  # set if an earlier release wrote it; see older/
    is_temporary: bool = False  # it stays in memory
    opened: dict[str, "Opened"] = field(default_factory=dict, compare=False, repr=False)  # by secret; never stored

    @cached_property
    def mark(self) -> str:
        """The address that it gains once its thought has come back. Being an address, other relays can look it up."""
        return self.id[::-1]

    @property
    def is_marked(self) -> bool:
        return self.addresses[-1] == self.mark

    def marked(self) -> "Record":
        return replace(self, addresses=(*self.addresses, self.mark), opened={})

    def open(self, secret: str) -> "Opened | None":
        """Decrypts the record. None if the secret fits none of its locks, or if the record is damaged."""
        opened = self.opened.get(secret)
        if not opened and (data := unseal(self.payload, self.locks, secret)):
            by_other_secrets = list(self.opened.values())
            opened = by_other_secrets[0] if by_other_secrets else Opened(self, _contents_in(data))
            self.opened[secret] = opened
        return opened


def _contents_in(data: bytes) -> Contents:
    named = json.loads(data)
    named.pop("was_labelled", None)  # release 0.3 wrote it
    return Contents(shown_digest=named.pop(_STORED_NAMES["shown_digest"], ""), **named)


class Opened:
    """A record that a request has proven its right to."""

    def __init__(self, record: Record, contents: Contents) -> None:
        self.record, self.contents = record, contents
        self.thoughts: Thoughts = thoughts_from(contents.reasoning)
        self.text_size = size_of(self.thoughts)

    @cached_property
    def size(self) -> int:
        """The size of its reasoning as JSON."""
        return len(to_bytes(self.contents.reasoning)) if self.contents.reasoning else 0

    @cached_property
    def reasoning_digest(self) -> str:
        return hashlib.sha256(to_bytes(self.contents.reasoning)).hexdigest()

    @cached_property
    def with_earlier(self) -> "Opened":
        """The reply with the reasoning of those before it, for a client that has made one message of them all."""
        thoughts = join_thoughts(thoughts_from(self.contents.earlier), self.thoughts)
        return Opened(self.record, replace(self.contents, reasoning=originals(thoughts), earlier={}))


def thoughts_of(replies: Sequence[Opened]) -> Thoughts:
    """The reasoning of the one message that a client has made of these replies."""
    thoughts = replies[0].thoughts if replies else {}
    for reply in replies[1:]:
        thoughts = join_thoughts(thoughts, reply.thoughts)
    return thoughts


type Found = dict[str, list[Record]]  # by address. An empty list means that a record there cannot be read.


class Records(Protocol):
    """What the core needs of a store."""

    @property
    def is_complete(self) -> bool:
        """Whether all of the store can be read. If not, a reply's twin may be out of sight."""

    @property
    def is_alone(self) -> bool:
        """Whether no other relay uses the database, so that no record can have changed there."""

    @property
    def has_older(self) -> bool:
        """Whether it may hold records that an earlier release wrote."""

    async def is_shared(self) -> bool:
        """Whether another process may be about to write a reply."""

    async def find(self, addresses: list[str]) -> Found: ...

    def put(self, record: Record) -> None:
        """Stores a record, which can be found at once. It replaces one with the same id."""

    def update(self, record: Record) -> None:
        """Replaces the record with the same id, unless that has been forgotten meanwhile."""

    def touch(self, records: list[Record]) -> None: ...


def seal(value: Object, opened_by: Iterable[str]) -> tuple[bytes, tuple[str, ...]]:
    """The encrypted value, and a lock for each secret that is to open it."""
    key, nonce = secrets.token_bytes(16), secrets.token_bytes(_NONCE)
    payload = nonce + AESGCM(key).encrypt(nonce, compress(to_bytes(value)), None)
    masks = [_mask(secret, nonce) for secret in opened_by]
    return payload, tuple(f"{tag}{int.from_bytes(key) ^ pad:032x}" for tag, pad in masks)


def unseal(payload: bytes, locks: Iterable[str], secret: str) -> bytes | None:
    """Decrypts a payload to its JSON. None if the secret fits no lock."""
    nonce = payload[:_NONCE]
    tag, pad = _mask(secret, nonce)
    for lock in locks:
        if lock.startswith(tag):
            key = (int(lock[_TAG:], 16) ^ pad).to_bytes(16)
            data = decrypt(key, payload)
            return data and zlib.decompress(data)
    return None


def _mask(secret: str, nonce: bytes) -> tuple[str, int]:
    """A lock's tag, and the one-time pad that hides the key in it. The nonce makes both new for each record."""
    made = hmac.digest(secret.encode(), nonce, "sha256").hex()
    return made[:_TAG], int(made[-32:], 16)


def decrypt(key: bytes, sealed: bytes, context: bytes | None = None) -> bytes | None:
    try:
        return AESGCM(key).decrypt(sealed[:_NONCE], sealed[_NONCE:], context)
    except (InvalidTag, ValueError):
        return None


def compress(data: bytes) -> bytes:
    compressor = zlib.compressobj(1, zlib.DEFLATED, 12, 4)  # a small window: the set-up is most of the cost
    return compressor.compress(data) + compressor.flush()
