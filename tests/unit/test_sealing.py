"""What the store holds, and what it takes to read it."""

import asyncio
import sqlite3
import zlib
from contextlib import closing, suppress
from dataclasses import replace

import pytest

from reasoning_relay import store
from reasoning_relay.core.matching.fingerprint import fingerprint
from reasoning_relay.core.matching.seal import unlock, unlock_parent, unlock_with_key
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
    result,
    system,
    tickets_in,
    user,
)

THOUGHT = "a very private thought"


def stored(response, rules="", history=None, **options):
    memory = Memory()
    turn = Bench(rules, store=memory, **options).chat(history or [user("a")], response, headers=OPEN_WEBUI)
    return [memory.get(id) for id in turn.outcome.stored], turn


def test_the_file_holds_neither_the_reasoning_nor_anything_that_opens_it(tmp_path):
    made = call()
    with closing(store.connect(str(tmp_path / "store.db"))) as backend:
        turn = Bench(store=Stored(backend)).chat([user("a")], chat_stream(THOUGHT, "", made), headers=OPEN_WEBUI)
        [[record]] = backend.find(turn.outcome.stored).values()
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        blobs = list(db.execute("SELECT packed, body FROM replies, texts").fetchone())
    for blob in blobs[:2]:
        with suppress(zlib.error):
            blobs.append(zlib.decompress(blob))
    everything = b"".join(blobs) + (tmp_path / "store.db").read_bytes()
    [ticket] = turn.outcome.tickets
    assert not any(secret.encode() in everything for secret in (THOUGHT, ticket[4:], made["id"], "sk-shared"))
    for held in (*record.keys, *filter(None, record.inputs), record.source, ""):
        assert not unlock(record, held) and not unlock_with_key(record, held.ljust(32, "0"))
    assert unlock(record, ticket).thoughts["reasoning_content"].text == THOUGHT


def test_opening_a_reply_opens_the_one_before_it_only_with_that_ones_text():
    bench = Bench(store=(memory := Memory()))
    first = bench.chat([user("a")], chat_stream(THOUGHT, "Unguessable."))
    second = bench.chat(
        [user("a"), assistant("Unguessable."), user("Thanks")], chat_stream("Polite.", "OK."), headers=OPEN_WEBUI
    )
    parent = replace(memory.get(*first.outcome.stored), unlocked={})
    child = unlock(memory.get(*second.outcome.stored), *second.outcome.tickets)
    assert not child.extras.keys_of and not unlock_parent(parent, child, fingerprint("Hello!", ()))
    assert unlock_parent(parent, child, fingerprint("Unguessable.", ())).thoughts


def test_a_record_that_was_damaged_or_swapped_is_a_miss():
    ([record], turn), ([other], _) = (stored(chat_stream(THOUGHT, "Hi.")) for _ in range(2))
    flipped = record.payload[:-1] + bytes([record.payload[-1] ^ 1])
    for change in ({"payload": flipped}, {"payload": b""}, {"payload": other.payload}, {"id": other.id}):
        assert not unlock(replace(record, unlocked={}, **change), turn.outcome.tickets[0])


@pytest.mark.parametrize(
    ("response", "options"),
    [
        (chat_stream(THOUGHT, "Hi."), {"rules": "rules: [{turns: none}]"}),
        (chat_body(assistant("A title", reasoning_content=THOUGHT)), {"history": [user("### Task:\nA title.")]}),
    ],
    ids=["never returned", "background task"],
)
def test_a_reply_that_can_never_come_back_is_not_stored(response, options):
    records, turn = stored(response, **options)
    assert not records and not turn.outcome.tickets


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
    [record], turn = stored(chat_stream(THOUGHT, "Hi."), f"rules: [{{{rule}}}]")
    recalled = unlock(record, turn.outcome.tickets[0])
    assert (recalled.thoughts, recalled.extras.why_empty) == ({}, reason)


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
        _, body = await running.chat([user("a")], chat_stream(THOUGHT, "Hi."), headers)
        exchange, _ = await running.chat([user("a"), assistant("Hi.", reasoning_details=tickets_in(body))], (), headers)
        running.store.close()
        return exchange.forwarded.body

    assert THOUGHT.encode() in asyncio.run(run(str(tmp_path / "store.db")))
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
    assert not {*filter(None, one.inputs), *one.keys, one.previous} & {*other.inputs, *other.keys, other.previous}
