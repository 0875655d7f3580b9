"""What the store holds, and what it takes to read it."""

import asyncio
import json
import re
import sqlite3
import zlib
from contextlib import closing
from dataclasses import replace

import pytest

from reasoning_relay import store
from reasoning_relay.core.matching.record import unseal
from reasoning_relay.core.matching.scope import id_digest
from reasoning_relay.core.pipeline import Relay
from reasoning_relay.store.guarded import Store
from reasoning_relay.store.memory import Memory
from tests.support.bench import Bench, Stored, request, rule_book
from tests.support.wire import (
    CHAT,
    OPEN_WEBUI,
    SSE,
    assistant,
    call,
    chat_body,
    chat_stream,
    deltas,
    long_thought,
    result,
    system,
    user,
)

THOUGHT, GREETING = long_thought("Private"), "Hello! How can I help you today?"


def stored(response, rules="", history=None, **options):
    memory = Memory()
    turn = Bench(rules, store=memory, **options).chat(history or [user("a")], response, headers=OPEN_WEBUI)
    return [memory.get(id) for id in turn.outcome.stored], turn


def read_by_guessing(path, guess, **options):
    """What someone reads who has the file and the API key, and makes every key that a guessed chat gives."""
    history = Bench(**options.pop("bench", {})).chat(guess, **options).exchange.history
    step = history.steps[-1]
    keys = [step.thought, *step.secret_keys]
    keys += [key_of(inputs) for key_of in (step.exact_key, step.prompt_key) for inputs in step.inputs("", True)]
    with closing(sqlite3.connect(path)) as db:
        rows = db.execute("SELECT packed, body FROM replies JOIN texts ON texts.n = text").fetchall()
    opened = []
    for packed, body in rows:
        in_the_clear = zlib.decompress(packed).decode()
        secrets = [*(key.secret for key in keys), *re.findall("[0-9a-f]{2,}", in_the_clear)]
        opened += filter(None, (unseal(body, json.loads(in_the_clear)["locks"], secret) for secret in secrets))
    return b"".join(opened)


ANN = {"X-OpenWebUI-User-Id": "ann", "X-OpenWebUI-Chat-Id": "3f2b8c1e-7a4d"}
HER_INPUTS = {
    "memories": {"history": [system("<memory_context>She has MS.</memory_context>"), user("hi")]},
    "a document": {"history": [user("### Task:\nCite.\n<context>Her scan.</context>\nhi")]},
    "a date": {"history": [system("Born 1990-01-02."), user("hi")], "guess": [system("Born 1990-01-01."), user("hi")]},
    "a tool": {"options": {"tools": [{"type": "function", "function": {"name": "her_diary"}}]}},
    "a thought": {
        "history": [user("a"), assistant("b", reasoning_content="She has MS."), user("hi")],
        "guess": [user("a"), assistant("b"), user("hi")],
    },
    "her ids": {"options": {"headers": ANN}, "guessed": {"headers": {name: id_digest(id) for name, id in ANN.items()}}},
}


@pytest.mark.parametrize("key", ["sk-shared", ""], ids=["with the API key", "a server with no key"])
@pytest.mark.parametrize("thought", [THOUGHT, "Greet her."], ids=["long", "short"])
@pytest.mark.parametrize("lacking", HER_INPUTS)
def test_the_file_and_a_guessed_chat_open_nothing_that_was_made_from_more(tmp_path, lacking, thought, key):
    case, path = HER_INPUTS[lacking], tmp_path / "store.db"
    history, options = case.get("history", [user("hi")]), case.get("options", {})
    stream = deltas(
        {
            "reasoning_content": thought,
            "content": GREETING,
            "extra_content": {"google": {"thought_signature": "HIDDEN"}},
        }
    )
    with closing(store.connect(str(path))) as backend:
        Bench(store=Stored(backend), key=key).chat(history, stream, **options)
    guess = [*case.get("guess", [user("hi")]), assistant(GREETING, reasoning_content="Greet her.")]
    assert read_by_guessing(path, guess, bench={"key": key}, **case.get("guessed", {})) == b""
    assert not any(text.encode() in path.read_bytes() for text in (thought, "HIDDEN", "Hello", "sk-shared"))
    if lacking != "a thought":
        assert b"HIDDEN" in read_by_guessing(path, [*history, assistant(GREETING)], bench={"key": key}, **options)


def test_no_address_tests_a_guess_at_a_short_thought():
    def addresses(thought):
        (bench := Bench()).chat([user("hi")], chat_stream(thought, GREETING))
        [record] = bench.relay.store.records()
        return set(record.addresses) - {record.id}

    assert addresses("She earns 85000.") == addresses("She earns 90000.")


def opened_by_its_thought(record):
    history = Bench().chat([assistant("Hi.", reasoning_content=THOUGHT)]).exchange.history
    return record.open(history.steps[0].thought.secret)


def test_a_record_that_was_damaged_or_swapped_is_a_miss():
    ([record], _), ([other], _) = (stored(chat_stream(THOUGHT, "Hi.")) for _ in range(2))
    flipped = record.payload[:-1] + bytes([record.payload[-1] ^ 1])
    for payload in (flipped, b"", other.payload):
        assert not opened_by_its_thought(replace(record, opened={}, payload=payload))
    assert opened_by_its_thought(record).thoughts["reasoning_content"].text == THOUGHT


@pytest.mark.parametrize(
    ("response", "options"),
    [
        (chat_stream(THOUGHT, "Hi."), {"rules": "rules: [{turns: none}]"}),
        (chat_body(assistant("A title", reasoning_content=THOUGHT)), {"history": [user("### Task:\nA title.")]}),
    ],
    ids=["never returned", "background task"],
)
def test_a_reply_that_can_never_come_back_is_not_stored(response, options):
    records, _ = stored(response, **options)
    assert not records


def test_a_question_about_documents_is_no_background_task():
    asked = [user("### Task:\nCite.\n<context>a file</context>\nWell?")]
    assert stored(chat_body(assistant("Yes.", reasoning_content=THOUGHT)), history=asked)[0]


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ("summary_only: true", "only a summary"),
        ("strip: reasoning_content", "this host must not get its form"),
        ("turns: tool_calls", "turns: tool_calls"),
    ],
)
def test_reasoning_that_the_rule_never_returns_is_left_out_of_its_record(rule, reason):
    [record], _ = stored(chat_stream(THOUGHT, "Hi."), f"rules: [{{{rule}}}]")
    recalled = opened_by_its_thought(record)
    assert (recalled.thoughts, recalled.contents.why_empty) == ({}, reason)


class Running:
    """A relay with the store as the proxy has it: a cache before a database."""

    def __init__(self, location):
        self.store = Store(lambda: store.connect(location), 10**9, 10**12)
        self.relay = Relay(self.store)

    async def chat(self, messages, response=(), headers=None):
        body = {"model": "m", "stream": True, "messages": messages}
        exchange = await self.relay.forward(request(f"http://llm.test{CHAT}", body, headers), rule_book())
        delivered, _ = self.relay.receive(exchange, 200, {"content-type": SSE}).whole(response)
        return exchange, delivered.body


@pytest.mark.parametrize(("chat", "written"), [("temporary:abc", 0), ("local:abc", 0), ("local", 0), ("abc", 1)])
def test_a_temporary_chat_stays_in_memory(tmp_path, chat, written):
    async def run(location):
        running, headers = Running(location), {"X-OpenWebUI-Chat-Id": chat}
        await running.chat([user("a")], chat_stream(THOUGHT, "Hi."), headers)
        exchange, _ = await running.chat([user("a"), assistant("Hi.", reasoning_content=THOUGHT)], (), headers)
        running.store.close()
        return exchange.report.verdicts[0].reason

    assert asyncio.run(run(str(tmp_path / "store.db"))) == "its thought"
    with closing(store.connect(str(tmp_path / "store.db"))) as backend:
        assert backend.stats().replies == written


def test_a_call_id_must_be_unique_in_the_database_and_not_only_in_the_cache(tmp_path):
    async def run(location, made):
        for question in ("his", "hers"):  # with a restart between
            running = Running(location)
            await running.chat([user(question)], chat_stream(question, "", made))
            exchange, _ = await running.chat([user("his"), assistant("", made), result(made)])
            running.store.close()
        return exchange

    exchange = asyncio.run(run(str(tmp_path / "store.db"), call()))
    assert b'"reasoning_content":"his"' in exchange.forwarded.body


def test_digests_of_one_prompt_differ_from_key_to_key():
    history = [system("Be brief."), user("a"), assistant("B."), user("c")]
    ([one], _), ([other], _) = (stored(chat_stream(THOUGHT, "Hi."), history=history, key=key) for key in ("k1", "k2"))
    assert len(set(one.addresses) & set(other.addresses)) == 2  # the thought's and the exchange's
