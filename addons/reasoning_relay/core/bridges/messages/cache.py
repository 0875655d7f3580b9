"""Marks Claude's prompt cache.

A write costs a quarter more than plain input, and a read a tenth of it. So only what has stayed the same since the
conversation's last request is marked, as that is likely to be read again.
"""

import hashlib
from typing import NamedTuple

from ...model import Json, Object
from ...rules import parsers
from ...rules.keys import Key
from ...wire.jsontext import bytes_to_hash, mapping, objects

CACHE = Key("cache", parsers.flag, True, "Claude's bridge: mark [the prompt cache](providers.md#claude).")

_MARK = {"cache_control": {"type": "ephemeral"}}
_LIFETIME = 300  # seconds
_LOOKBACK = 20  # blocks before a mark in which an earlier entry is found
_PREAMBLE = 2  # the tools and the system prompt come before the messages


class Streak(NamedTuple):
    """For how many requests in a row something has held."""

    length: int = 0
    last_length: int | None = None  # when it last ended

    def after(self, holds: bool) -> "Streak":
        return Streak(self.length + 1, self.last_length) if holds else Streak(0, self.length)

    @property
    def may_go_on(self) -> bool:
        """Whether the streak is likely to last.

        It is not if it has just begun and the last one ended as early, as when each turn has one tool step.
        """
        return self.length > 1 or (self.length == 1 and self.last_length not in (0, 1))


class Memo(NamedTuple):
    """What a request leaves for the next. A prefix is a number of parts: the tools, the system prompt, each message."""

    time: float
    prefixes: list[tuple[int, str]]  # each with its digest. The last is the whole request.
    in_time: Streak  # each request came before the cache had expired
    growing: Streak  # each only added to the one before


def mark_cache(body: Object, last_memo: Json, now: float) -> tuple[Object, Json]:
    parts = _parts(body)
    if "cache_control" in body or any("cache_control" in block for part in parts for block in part):
        return body, None  # the client sees to it
    last = Memo(*last_memo) if last_memo else None
    own_lengths = sorted({1, _PREAMBLE, _start_of_the_turn(parts), len(parts)})
    earlier = dict(last.prefixes if last else ())
    digests = _digests(body, {*own_lengths, *earlier})
    unchanged = [length for length, digest in earlier.items() if digests.get(length) == digest]
    in_time = Streak(*last.in_time).after(now - last.time <= _LIFETIME) if last else Streak()
    growing = Streak(*last.growing).after(len(unchanged) == len(earlier)) if last else Streak()
    memo = Memo(now, [(length, digests[length]) for length in own_lengths], in_time, growing)
    return _with_marks_that_pay(body, unchanged, growing) if in_time.may_go_on else body, memo


def _with_marks_that_pay(body: Object, unchanged: list[int], growing: Streak) -> Object:
    """Marks the prefixes that the next request is likely to have too.

    `unchanged` has the lengths of those of the last request's prefixes that this one has too, the shortest first.
    """
    preamble = unchanged[:_PREAMBLE]
    if not growing.may_go_on:
        return _marked(body, preamble if growing.length else unchanged)
    lengths = [] if growing.last_length is None else preamble  # messages have changed before, and may do so again
    new_blocks = sum(map(len, _parts(body)[unchanged[-1] :]))
    if new_blocks >= _LOOKBACK - 1:  # the last request's entry would not be found from the end
        lengths.append(unchanged[-1])
    return _marked(body, lengths) | _MARK  # on the body itself, the mark stands for the whole request


def _parts(body: Object) -> list[list[Object]]:
    return [body.get("tools", []), body.get("system", []), *(message["content"] for message in body["messages"])]


def _start_of_the_turn(parts: list[list[Object]]) -> int:
    """The length of the prefix before the question, since Open WebUI rewrites that for documents and citations."""
    for length in reversed(range(_PREAMBLE, len(parts))):
        if not any(block.get("type") in ("tool_use", "tool_result") for block in parts[length]):
            return length
    return _PREAMBLE


def _digests(body: Object, lengths: set[int]) -> dict[int, str]:
    options = [body.get("tool_choice"), body.get("thinking"), mapping(body.get("output_config")).get("effort")]
    parts = [body.get("tools"), body.get("system"), *map(_with_signatures_for_thoughts, body["messages"])]
    running, digests, start = hashlib.sha256(), {}, 0
    for length in sorted(length for length in lengths if length <= len(parts)):
        if start == _PREAMBLE:  # a change in these costs the messages
            running.update(bytes_to_hash(options))
        for part in parts[start:length]:
            running.update(bytes_to_hash(part))
        digests[length], start = running.hexdigest()[:16], length
    return digests


def _with_signatures_for_thoughts(message: Object) -> Json:
    """A signature tells its block from any other, and is far shorter."""
    if message["role"] != "assistant":
        return message
    return [block.get("signature") or block for block in message["content"]]


def _marked(body: Object, lengths: list[int]) -> Object:
    """The body, with a cache mark on the last block of each prefix."""
    body = body | {"messages": list(body["messages"])}
    for length in lengths:
        if length > _PREAMBLE:
            message = body["messages"][length - _PREAMBLE - 1]
            body["messages"][length - _PREAMBLE - 1] = message | {"content": _with_mark(message["content"])}
        elif blocks := objects(body.get(name := "tools" if length == 1 else "system")):
            body[name] = _with_mark(blocks)
    return body


def _with_mark(blocks: list[Object]) -> list[Object]:
    return [*blocks[:-1], blocks[-1] | _MARK]
