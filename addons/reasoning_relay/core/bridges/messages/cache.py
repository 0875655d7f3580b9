"""Marks Claude's prompt cache.

A write costs a quarter more than plain input, and a read a tenth of it. So only what has stayed the same since the
conversation's last request is marked, as that is likely to be read again.
"""

import hashlib
from typing import NamedTuple

from ...model import Json, Object
from ...rules import parsers
from ...rules.keys import Key
from ...wire.jsontext import mapping, objects, to_bytes

CACHE = Key("cache", parsers.flag, True, "Claude's bridge: mark [the prompt cache](bridges.md#the-prompt-cache).")

_MARK = {"cache_control": {"type": "ephemeral"}}
_LIFETIME = 300  # seconds
_LOOKBACK = 20  # blocks before a mark in which an earlier entry is found
_PREAMBLE = 2  # the tools and the system prompt come before the messages


class Memo(NamedTuple):
    """What a request leaves for the next. A prefix is a number of parts: the tools, the system prompt, each message."""

    time: float
    prefixes: list[tuple[int, str]]  # each with its digest. The last is the whole request.
    run: int  # for how many requests the conversation has only grown
    last_run: int | None  # the same, when it last changed


def mark_cache(body: Object, last_memo: Json, now: float) -> tuple[Object, Json]:
    parts = _parts(body)
    if "cache_control" in body or any("cache_control" in block for part in parts for block in part):
        return body, None  # the client sees to it
    last = Memo(*last_memo) if last_memo else None
    own = sorted({1, _PREAMBLE, _start_of_the_turn(parts), len(parts)})
    earlier = dict(last.prefixes if last else ())
    digests = _digests(body, {*own, *earlier})
    same = [length for length, digest in earlier.items() if digests.get(length) == digest]
    has_grown = len(same) == len(earlier)
    run, last_run = (0, None) if not last else (last.run + 1, last.last_run) if has_grown else (0, last.run)
    memo = Memo(now, [(length, digests[length]) for length in own], run, last_run)
    # After a pause all has expired, and the user may well pause again. A tool loop is about to go on.
    if not last or (now - last.time > _LIFETIME and not _has_results(parts[-1])):
        return body, memo
    if not has_grown:
        return _marked(body, same), memo
    if run == last_run == 1:  # as under a clock, with one tool step in each turn: it will change again now
        return _marked(body, same[:_PREAMBLE]), memo
    preamble = [] if last_run is None else same[:_PREAMBLE]
    is_out_of_sight = sum(map(len, parts[same[-1] :])) >= _LOOKBACK - 1
    return _marked(body, preamble + same[-1:] * is_out_of_sight) | _MARK, memo


def _parts(body: Object) -> list[list[Object]]:
    return [body.get("tools", []), body.get("system", []), *(message["content"] for message in body["messages"])]


def _has_results(part: list[Object]) -> bool:
    return any(block.get("type") == "tool_result" for block in part)


def _start_of_the_turn(parts: list[list[Object]]) -> int:
    """Before the question, which Open WebUI rewrites for documents and citations."""
    for length in reversed(range(_PREAMBLE, len(parts))):
        if not any(block.get("type") in ("tool_use", "tool_result") for block in parts[length]):
            return length
    return _PREAMBLE


def _digests(body: Object, lengths: set[int]) -> dict[int, str]:
    options = [body.get("tool_choice"), body.get("thinking"), mapping(body.get("output_config")).get("effort")]
    parts = [body.get("tools"), body.get("system"), *body["messages"]]
    running, digests, start = hashlib.sha256(), {}, 0
    for length in sorted(length for length in lengths if length <= len(parts)):
        if start == _PREAMBLE:  # a change in these costs the messages
            running.update(to_bytes(options))
        running.update(to_bytes(parts[start:length])[1:-1] + b",")
        digests[length], start = running.hexdigest()[:16], length
    return digests


def _marked(body: Object, lengths: list[int]) -> Object:
    """With a mark on the last block of each prefix."""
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
