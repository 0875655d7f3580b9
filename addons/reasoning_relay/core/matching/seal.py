"""Seals a reply's reasoning, so that only what proves the reply can read it.

The reasoning is encrypted under a random key. That key is encrypted once under each secret that can prove the reply.
"""

import json
import secrets
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ..dialects import thoughts_from
from ..model import Json, Object, Thoughts, originals
from ..wire.jsontext import to_bytes
from .place import sha256
from .record import Record

_NONCE = 12  # bytes


@dataclass(frozen=True)
class Extras:
    """What is sealed with a reply's reasoning."""

    keys_of: dict[str, str] = field(default_factory=dict)  # of the records that are joined to it, by their ids
    parent_lock: str = ""  # the key of the reply before it, sealed under that reply's shape
    why_empty: str = ""  # set if it had reasoning that could never go back
    prefix: str = ""  # a digest of the request that a signature may be bound to
    memo: Json = None  # what a bridge wants to know at the next request


@dataclass(frozen=True)
class Recalled:
    """A record, unlocked."""

    record: Record
    key: str  # empty in a record of format 1
    thoughts: Thoughts
    size: int  # bytes of reasoning, as JSON
    extras: Extras


def seal(id: str, thoughts: Thoughts, extras: Extras, opened_by: Iterable[str]) -> tuple[bytes, tuple[str, ...]]:
    """The payload, and a lock for each secret that is to open it."""
    key = secrets.token_bytes(16)
    contents = to_bytes(
        {"thoughts": originals(thoughts), **{name: value for name, value in vars(extras).items() if value}}
    )
    compressor = zlib.compressobj(1, zlib.DEFLATED, 12, 4)  # a small window: the set-up is most of the cost
    payload = _encrypt(key, compressor.compress(contents) + compressor.flush(), id)
    return payload, tuple(_lock(key, secret, id) for secret in opened_by)


def lock_parent(parent: Recalled, shape: str) -> str:
    """So that guessing one short exchange, such as "Thanks" and its answer, does not open the chat before it."""
    return _lock(bytes.fromhex(parent.key), f"parent {shape}", parent.record.id)


def unlock_parent(parent: Record, child: Recalled, shape: str) -> Recalled | None:
    return unlock_with_key(parent, _key_in([child.extras.parent_lock], f"parent {shape}", parent.id))


def unlock(record: Record, secret: str, memo: str = "") -> Recalled | None:
    """None if the secret opens none of its locks, or the record is damaged. A long secret is remembered by `memo`."""
    memo = memo or secret
    if memo not in record.unlocked:
        if not (recalled := unlock_with_key(record, _key_in(record.locks, secret, record.id))):
            return None
        record.unlocked[memo] = recalled
    return record.unlocked[memo]  # type: ignore[no-any-return]


def unlock_with_key(record: Record, key: str) -> Recalled | None:
    if key not in record.unlocked:
        if not (contents := _contents(record, bytes.fromhex(key))):
            return None
        thoughts = contents.pop("thoughts")
        size = len(to_bytes(thoughts)) if thoughts else 0
        own_key = "" if record.format1 else key
        record.unlocked[key] = Recalled(record, own_key, thoughts_from(thoughts), size, Extras(**contents))
    return record.unlocked[key]  # type: ignore[no-any-return]


def _contents(record: Record, key: bytes) -> Object | None:
    if record.format1:
        return {"thoughts": json.loads(record.payload), "prefix": record.prefix}
    compressed = _decrypt(key, record.payload, record.id) if key else None
    return json.loads(zlib.decompress(compressed)) if compressed else None


def _lock(key: bytes, secret: str, id: str) -> str:
    return b64encode(_encrypt(_key_from(secret), key, id)).decode()


def _key_in(locks: Iterable[str], secret: str, id: str) -> str:
    """Empty if the secret opens none of them."""
    lock_key = _key_from(secret)
    keys = (_decrypt(lock_key, b64decode(lock), id) for lock in locks)
    return next(filter(None, keys), b"").hex()


def _key_from(secret: str) -> bytes:
    """Unlike the digests that a record is found under, this one is never stored."""
    return sha256(f"lock {secret}")


def _encrypt(key: bytes, data: bytes, id: str) -> bytes:
    nonce = secrets.token_bytes(_NONCE)
    return nonce + AESGCM(key).encrypt(nonce, data, id.encode())


def _decrypt(key: bytes, sealed: bytes, id: str) -> bytes | None:
    try:
        return AESGCM(key).decrypt(sealed[:_NONCE], sealed[_NONCE:], id.encode())
    except (InvalidTag, ValueError):
        return None
