"""Recordings of real providers: the reasoning is taken out of each request, and must come back."""

import copy
import json
import re
import secrets
from itertools import groupby

import pytest

from tests.slow.shared_data import load
from tests.support.bench import Bench, Turn

RECORDINGS = load("recordings/*/*.json")
FIELDS = ("reasoning_content", "reasoning", "thinking", "reasoning_details", "thinking_blocks", "reasoning_items")
BLOCKS = ("thinking", "redacted_thinking", "reasoning")
THINK = re.compile(r"^\s*<think>(.*?)</think>\s*", re.S)
CONTENTS = (
    "text",
    "summary",
    "thinking",
    "data",
    "signature",
    "encrypted_content",
    *FIELDS,
    "content",
    "thought_signature",
)
# The recording client invented a message; or it dropped the question of a finished turn, which a call id then needs.
ODD = ("tool-use-failed", "o4-mini-encrypted-tool-stream")


def with_random_ids(recording):
    ids = {}
    text = re.sub(
        r"REDACTED_\d+", lambda m: ids.setdefault(m[0], "7fK2" + secrets.token_hex(10)), json.dumps(recording)
    )
    return json.loads(text)


def history(body):
    found = body.get("messages", body.get("input"))
    return found if isinstance(found, list) else []


def take_out(body):
    """The body without reasoning, and the reasoning that stood on or before each remaining entry."""
    body, taken, waiting, kept = copy.deepcopy(body), [], [], []
    for entry in history(body):
        if entry.get("type") == "reasoning":
            waiting.append(entry)
            continue
        found, waiting = waiting, []
        if entry.get("role") == "assistant":
            found += [{name: entry.pop(name)} for name in (*FIELDS, "extra_content") if name in entry]
            found += [made.pop("extra_content") for made in entry.get("tool_calls") or () if "extra_content" in made]
            content = entry.get("content")
            if isinstance(content, list):
                found += [{**part, "at": at} for at, part in enumerate(content) if part["type"] in BLOCKS]
                entry["content"] = [part for part in content if part["type"] not in BLOCKS]
            elif tagged := THINK.match(content or ""):
                found.append({"text": tagged[1]})
                entry["content"] = content[tagged.end() :]
        kept.append(entry)
        taken.append(found)
    history(body)[:] = kept
    return body, taken


def contents(value, key=""):
    """Each text, signature and ciphertext, whatever field it is in."""
    if isinstance(value, dict):
        return {found for name, inner in value.items() for found in contents(inner, name)}
    if isinstance(value, list):
        return {found for inner in value for found in contents(inner, key)}
    return {value.strip()} - {""} if isinstance(value, str) and key in CONTENTS else set()


def comparable(body):
    """A text is the same whether it is spelt as a string or as one part."""
    entries = copy.deepcopy(history(body))
    for entry in entries:
        entry.pop("phase", None)  # it is restored too
        content = entry.get("content")
        if isinstance(content, list) and len(content) == 1 and content[0].keys() == {"type", "text"}:
            entry["content"] = content[0]["text"]
        if entry.get("role") == "assistant" and isinstance(entry.get("content"), str):
            entry["content"] = entry["content"].lstrip()
    return entries


def exchanges_of(name):
    for exchange in with_random_ids(RECORDINGS[name])["exchanges"]:
        request, response = exchange["request"], exchange["response"]
        url, body = request["url"].partition("#")[0], request["body"]
        if body is None:  # some sources keep only the response
            body = {"stream": True, "messages": [], "input": []}
        yield url, body, response


# Shipped rules leave out older turns that the recording clients sent, and take Grok's calls to another API.
AS_RECORDED = 'rules: [{turns: all}, {match: {model: "grok*"}, bridge: false}]'


@pytest.mark.parametrize("name", RECORDINGS)
def test_recording(name):
    recording, bench, answered, checked = RECORDINGS[name], Bench(AS_RECORDED), "", 0
    has_truth = (
        recording["kind"] == "round-trip" and recording["match"] != "differs" and not any(odd in name for odd in ODD)
    )
    for url, original, response in exchanges_of(name):
        bare, expected = take_out(original)
        exchange = bench.open(bare, url)
        assert (exchange is None) == name.startswith("gemini/")
        if exchange is None:
            continue
        rest, got = take_out(Turn(exchange).body)
        assert comparable(rest) == comparable(bare)
        assert all(
            rest[key] == value for key, value in bare.items() if key not in ("messages", "input", "thinking", "include")
        )
        for wanted, found in zip(expected, got, strict=True):
            if has_truth:
                assert contents(wanted) <= contents(found)
                assert not wanted or [p["at"] for p in wanted if "at" in p] == [p["at"] for p in found if "at" in p]
                checked += len(contents(wanted))
            for text in contents(found) - {"skip_thought_signature_validator"}:
                assert text in answered, "the provider never sent this"
        data = response["body"].encode()
        chunks = [data[at : at + 97] for at in range(0, len(data), 97)]
        delivered, outcome = bench.deliver(
            exchange, chunks, response["status"], {"content-type": response["content_type"] or ""}
        )
        assert not outcome.fault
        if not re.search("mistral--|think-tags", name):  # the repairs, and nothing else, change a response
            assert delivered.body == data
        assert outcome.stored or response["status"] != 200 or '"error"' in response["body"]
        answered += "".join(strings_by_key(response["body"]))
    assert checked or not has_truth or name.startswith("gemini/")


def strings_by_key(body):
    """The strings of a response, those under one key joined, so that a streamed text stands whole."""
    try:
        events = [json.loads(body)]
    except ValueError:
        lines = [line.strip().removeprefix("data:").strip() for line in body.splitlines()]
        events = [json.loads(line) for line in lines if line.startswith("{")]

    def leaves(value, key):
        if isinstance(value, dict | list):
            for name, inner in value.items() if isinstance(value, dict) else ((key, inner) for inner in value):
                yield from leaves(inner, name)
        elif isinstance(value, str):
            yield key, value

    ordered = sorted(leaves(events, ""), key=lambda leaf: leaf[0])
    return ["".join(text for _, text in group) for _, group in groupby(ordered, lambda leaf: leaf[0])]
