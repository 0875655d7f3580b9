"""Replies that releases 0.1.0 and 0.2.0 stored come back to their own chats, and to no one else."""

import json
import re
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from reasoning_relay import store
from reasoning_relay.core.matching import older
from reasoning_relay.core.matching.record import unseal
from reasoning_relay.core.matching.scope import account_of, digest
from reasoning_relay.store.backend import Upgrade
from tests.support.bench import Bench, Stored, request
from tests.support.wire import OPEN_WEBUI, assistant, call, chat_stream, result, system, user
from tests.unit.older_chats import (
    CHATS,
    COUNTED,
    HASHED,
    INTERPRETER,
    LONE,
    RANDOM,
    THEN,
    THOUGHTS,
    cited,
    memory,
    step,
)

A_WEEK_LATER = THEN + 7 * 86400
EITHER = pytest.mark.parametrize("version", [1, 2])


def dump_of(version):
    return Path(__file__).with_name(f"store-format-{version}-chats.sql").read_text()


def ticket_of(name):
    data = re.search(f"ticket of {name}: (.*)", dump_of(2))[1]
    return [{"type": "reasoning.encrypted", "format": "reasoning-relay-v1", "data": data}]


def upgrade(backend):
    while backend.upgrade() is Upgrade.UNDER_WAY:
        pass


@pytest.fixture
def backend(tmp_path, version):
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        db.executescript(dump_of(version))
    with closing(store.connect(str(tmp_path / "store.db"))) as backend:
        yield backend


@pytest.fixture(params=["before the upgrade has reached it", "upgraded"])
def bench(request, backend):
    if request.param == "upgraded":
        upgrade(backend)
    return Bench(store=Stored(backend))


def asked_again(bench, name, history=None, **options):
    written, reply, own_options = CHATS[name]
    messages = [*(history or written), assistant(*reply), user("More.")]
    return bench.chat(messages, **own_options | {"at": THEN} | options).reasoning()[-1]


NOT_ALONE = ("a twin with her tool", "a twin without it", "her surgery", "second half")


@EITHER
def test_each_comes_back_before_and_after_it_is_copied(bench):
    names = [name for name in CHATS if name not in NOT_ALONE]
    for _ in range(2):
        assert [asked_again(bench, name) for name in names] == [THOUGHTS.get(name, name) for name in names]


@EITHER
def test_the_copy_has_todays_keys_and_the_chat_goes_on(bench):
    history = [*CHATS["after plain"][0], assistant("Bye!"), user("Wait.")]
    bench.chat(history, chat_stream("new", "Yes?"))
    bench.relay.store.has_older = False
    assert bench.chat([*history, assistant("Yes?"), user("No.")]).reasoning() == ["plain", "after plain", "new"]


@EITHER
def test_the_label_may_have_come_since(bench):
    history = [user("Good day."), assistant("Good day!", reasoning_content="plain"), user("Bye.")]
    turn = bench.chat(
        [*history, assistant("Bye!", reasoning_content=" after plain"), user("Wait.")], headers=OPEN_WEBUI
    )
    assert (turn.reasoning(), turn.reasons) == (["plain", "after plain"], ["same inputs"] * 2)


@EITHER
@pytest.mark.parametrize("name", ["step 1", "step 2", "step 3", "two calls", "a lone hashed id"])
def test_a_call_id_outlives_a_changed_memory(bench, name):
    assert asked_again(bench, name, [memory("changed"), *CHATS[name][0][1:]]) == name


@EITHER
def test_a_copy_that_a_call_id_has_proven_is_not_public(bench):
    assert asked_again(bench, "step 1", [user("Search.")]) == "step 1"
    guessed = call("call_0", arguments=RANDOM[0]["function"]["arguments"])
    assert bench.chat([user("Search."), assistant("", guessed), user("More.")]).reasoning() == [None]


@EITHER
def test_a_hashed_id_needs_its_question_and_no_rival(bench):
    assert bench.chat([user("Any news?"), *step(LONE), user("More.")]).reasoning() == [None]
    assert asked_again(bench, "his hashed id") == "his hashed id"
    assert bench.chat([memory("a stranger's"), user("Look."), *step(HASHED)]).reasoning() == [None]


@EITHER
@pytest.mark.parametrize(
    ("name", "history"),
    [
        ("her memories", [memory("his"), user("hi")]),
        ("her memories", [user("hi")]),
        ("her guessable call", [user("Time?")]),
        ("her file", [user("Safe?")]),
        ("her surgery", [system("Surgery is at 19:00."), user("When?")]),
        ("after plain", [user("Hello."), assistant("Good day!"), user("Bye.")]),
    ],
)
def test_other_inputs_get_nothing(bench, name, history):
    assert asked_again(bench, name, history) is None


@EITHER
def test_her_tool_stays_hers(bench):
    assert asked_again(bench, "her tool", tools=None) is None


@pytest.mark.parametrize(("version", "expected"), [(1, None), (2, "a twin without it")])
def test_twins_whose_tools_differed(bench, expected):
    assert asked_again(bench, "a twin without it") == expected


@EITHER
def test_a_clock_may_have_moved(bench):
    history = [system("It is Friday, 2027-01-22 12:00."), user("Now?")]
    assert asked_again(bench, "with a clock", history, at=A_WEEK_LATER) == "with a clock"


@EITHER
def test_a_template_may_have_moved_on_to_the_next_question(bench):
    history = [user("Plot the tides."), assistant("A plot."), user(f"More.{INTERPRETER}")]
    assert bench.chat(history).reasoning() == ["with code"]


@pytest.mark.parametrize("version", [2])
def test_and_so_may_a_document(bench):
    assert bench.chat([user("Safe?"), assistant("Yes."), cited("Why?")]).reasoning() == ["her file"]


@pytest.mark.parametrize(("version", "expected"), [(1, "page 2"), (2, "page 1\npage 2")])
def test_fused_steps(bench, expected):
    history = [user("Read."), assistant("", COUNTED[1]), result(COUNTED[0]), result(COUNTED[1])]
    assert [bench.chat(history).reasoning() for _ in range(2)] == [[expected]] * 2
    history[2] = result(COUNTED[0], "someone else's page")
    assert bench.chat(history).reasoning() == [None]


@pytest.mark.parametrize(("version", "expected"), [(1, "second half"), (2, "first half\nsecond half")])
def test_a_continued_answer(bench, expected):
    assert bench.chat([user("Tell."), assistant("Once\n upon a time."), user("More.")]).reasoning() == [expected]


@EITHER
def test_another_model_gets_none_of_it_and_takes_none_away(bench):
    assert [asked_again(bench, "plain", **options) for options in ({"model": "other"}, {})] == [None, "plain"]


@pytest.mark.parametrize("version", [2])
class TestTickets:
    def clone(self, bench, **brought):
        """Another key, another question and another answer."""
        said = assistant("Edited.", reasoning_details=ticket_of("with a ticket"), **brought)
        headers = OPEN_WEBUI | {"authorization": "Bearer another key"}
        return bench.chat([user("My salary is X. Fair?"), said, user("Why?")], headers=headers)

    @pytest.mark.parametrize("brought", [{}, {"reasoning_content": "with a ticket"}])
    def test_one_still_opens_its_reply(self, bench, brought):
        for _ in range(2):
            turn = self.clone(bench, **brought)
            assert turn.body["messages"][1] == assistant("Edited.", reasoning_content="with a ticket")
            assert turn.reasons == ["ticket"]

    def test_but_not_beside_a_thought_that_was_edited(self, bench):
        for _ in range(2):
            turn = self.clone(bench, reasoning_content="redacted")
            assert turn.body["messages"][1] == assistant("Edited.", reasoning_content="redacted")

    def test_a_thought_that_went_with_its_ticket_stays_out(self, bench):
        kept = assistant("Edited.", reasoning_details=ticket_of("with a ticket"))
        turn = bench.chat([user("Two?"), assistant("Two."), user("b"), kept, user("c")], headers=OPEN_WEBUI)
        assert (turn.reasoning(), turn.reasons[0]) == ([None, "with a ticket"], "the user deleted its thought")


@EITHER
def test_the_upgrade_deletes_nothing_and_keeps_each_time_of_use(backend):
    before = backend.stats()
    upgrade(backend)
    assert backend.upgrade() is Upgrade.DONE
    assert (backend.stats().replies, backend.stats().least_recent_use) == (len(CHATS), before.least_recent_use)


def rows_in(path):
    with closing(sqlite3.connect(path)) as db:
        rows = db.execute("SELECT packed, body FROM replies JOIN texts ON texts.n = text").fetchall()
    return [(json.loads(zlib.decompress(packed)), body) for packed, body in rows]


@pytest.mark.parametrize("version", [1])
def test_after_the_upgrade_no_plain_text_is_left_in_the_files(backend, tmp_path):
    texts = [body for _, body in rows_in(backend.where)]
    assert b"salary_lookup" in b"".join(map(zlib.decompress, texts))
    upgrade(backend)
    files = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert not [text for text in texts if text in files]


def opened_by_guessing(path, question, reply):
    """Tries all that the file holds and all that the API key and the guess give, on every lock of every format."""
    made = request("https://llm.test/v1/chat/completions", b"")
    scope = digest(account_of(made, "Bearer sk-shared"), "", size=32)
    step = Bench().chat([user(question), assistant(*reply)]).exchange.history.steps[0]
    shapes = [older._shape(step.text, step.message.calls), older._shape(step.text, ())]
    guesses = [f"text {scope} {shape} {question}" for shape in shapes]
    guesses += [older._key(scope, "shape", shape) for shape in shapes]
    opened = []
    for fields, body in rows_in(path):
        kept = fields.get("older", fields)
        record = older.Record(fields["id"], (), 0, "", "", "", body)
        secrets = [*guesses, *re.findall(r"[0-9a-f]{12,}", json.dumps(fields))]
        opened += [
            reply.contents for secret in secrets if (reply := older._open_2(record, kept.get("locks", ()), secret))
        ]
        for sealed in (body, bytes.fromhex(kept.get("weak_locks", ""))) if "older" in fields else ():
            opened += filter(None, (unseal(sealed, fields.get("locks", ()), secret) for secret in secrets))
    return opened


@pytest.mark.parametrize("name", ["her memories", "her guessable call"])
@EITHER
def test_a_guessed_question_and_answer_open_nothing_once_it_is_upgraded(backend, version, name):
    history, reply, _ = CHATS[name]
    if version == 2:
        assert name in str(opened_by_guessing(backend.where, history[-1]["content"], reply))
    upgrade(backend)
    assert opened_by_guessing(backend.where, history[-1]["content"], reply) == []
