"""Stores that earlier releases wrote must go on working.

If this fails, the tables, `encode` or a key's derivation has changed: undo that, or raise FORMAT and migrate.
`python -m tests.unit.test_store_format` writes the dump of the current format. Never remake a released one.
"""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from reasoning_relay import store
from reasoning_relay.core.matching.scope import id_digest
from reasoning_relay.store.backend import Selection
from reasoning_relay.store.encoding import FORMAT
from tests.support.bench import Stored, WideBench
from tests.support.wire import assistant, call, chat_stream, result, system, user

RANDOM, GUESSABLE = call("call_9f3Ka7Qm2Xw8Lp4Zr6Tb1Vn5", "weather", '{"city": "Oslo"}'), call("call_0", "clock")
CONVERSATION = [
    system("Be brief."),
    user("Do I need a coat?"),
    assistant("", RANDOM),
    result(RANDOM, "4 °C"),
    assistant("", GUESSABLE),
    result(GUESSABLE, "evening"),
    assistant("Yes."),
    user("Why?"),
    assistant("It is four degrees in Oslo, and the evening will be colder still. " * 5),
    user("Thanks."),
]
REPLIES = [at for at, message in enumerate(CONVERSATION) if message["role"] == "assistant"]
CLIENTS = {"anonymous": {}, "named": {"X-OpenWebUI-User-Id": "ann", "X-OpenWebUI-Chat-Id": "chat-1"}}


def dump_of(version):
    return Path(__file__).with_name(f"store-format-{version}.sql")


@pytest.fixture(params=range(1, FORMAT + 1))
def backend(request, tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        db.executescript(dump_of(request.param).read_text())
    with closing(store.connect(str(tmp_path / "store.db"))) as backend:
        yield backend


@pytest.mark.parametrize("client", CLIENTS)
def test_it_restores_its_conversation(backend, client):
    for count, at in enumerate(REPLIES, 1):  # each reply as the last, where no later one vouches for it
        turn = WideBench(store=Stored(backend, 1)).chat(CONVERSATION[: at + 2], headers=CLIENTS[client])
        assert turn.reasoning() == [f"{client} thought {at}" for at in REPLIES[:count]]


def test_its_conversation_can_go_on_and_be_forgotten(backend):
    bench = WideBench(store=Stored(backend, 1))
    bench.chat(CONVERSATION, chat_stream("a new thought", "Welcome."))
    assert bench.chat([*CONVERSATION, assistant("Welcome."), user("Bye.")]).reasoning()[-1] == "a new thought"
    assert backend.forget(Selection(user=id_digest("ann"), chat=id_digest("chat-1"))) == len(REPLIES)


def write_dump():
    with tempfile.TemporaryDirectory() as folder, closing(store.connect(f"{folder}/store.db")) as backend:
        for client, headers in CLIENTS.items():
            for at in REPLIES:
                text, calls = CONVERSATION[at]["content"], CONVERSATION[at].get("tool_calls", ())
                reply = chat_stream(f"{client} thought {at}", text, *calls)
                WideBench(store=Stored(backend, 0)).chat(CONVERSATION[:at], reply, headers=headers)
        with closing(sqlite3.connect(backend.where)) as db:
            names = "page_size", "auto_vacuum", "journal_mode", "application_id", "user_version"
            pragmas = [f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};" for name in names]
            lines = ["-- Written by test_store_format.py.", *pragmas, *db.iterdump()]
    dump_of(FORMAT).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    write_dump()
