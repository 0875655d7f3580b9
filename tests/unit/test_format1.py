"""Replies that release 0.1.0 stored come back to their own chats, unless a twin makes them doubtful."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from reasoning_relay import store
from tests.support.bench import Bench, Stored
from tests.support.wire import OPEN_WEBUI, assistant, call, chat_stream, result, system, user

LONG = " ".join(f"Fact number {n} about the tides." for n in range(40))
HASHED, RANDOM = call("call_7c1e9a40b3d2f6e8a5c4"), call("call_Zk3p9Qw2Lm8Rt5Yx")
COUNTED = [call("call_0", arguments=f'{{"page": {page}}}') for page in (1, 2)]
JWT = {"headers": {"authorization": "Bearer e30.eyJpc3MiOiJhIiwic3ViIjoiYiJ9.c2ln"}}
INTERPRETER = "\n#### Code Interpreter\n\nYou have access to a Python code interpreter."


def memory(fact):
    return system(f"<memory_context>{fact}</memory_context>")


def cited(question):
    return user(f"### Task:\nCite.\n<context>\n<source>a file</source>\n</context>\n\n{question}")


# The thought -> the history, the reply and the request's options.
WRITTEN = {
    "from a file": ([memory("tea"), cited("When is\nhigh\nwater?")], [LONG], {}),
    "with her tool": ([user("hi")], ["Hello!"], {"tools": [{"type": "function"}]}),
    "without it": ([user("hi")], ["Hello!"], {}),
    "her call": ([memory("hers"), user("Look.")], ["", HASHED], {}),
    "his call": ([memory("his"), user("Look.")], ["", HASHED], {}),
    "private": ([memory("hers"), user("Search.")], ["", RANDOM], {}),
    "after it": ([memory("hers"), user("Search."), assistant("", RANDOM), result(RANDOM)], ["Done."], {}),
    "under a JWT": ([system("It is 2026-03-01."), user("Well?")], ["Yes."], JWT),
    "with code": ([user(f"Plot the tides.{INTERPRETER}")], [f"A plot. {LONG}"], {}),
    "repeated": ([cited("<user_query>\nLow water?\n</user_query>\nLow water?")], [f"At six. {LONG}"], {}),
    "her tool alone": ([user("hey")], ["Hey!"], {"tools": [{"type": "function"}]}),
    "page 1": ([user("Read.")], ["", COUNTED[0]], {}),
    "page 2": ([user("Read."), assistant("", COUNTED[0]), result(COUNTED[0])], ["", COUNTED[1]], {}),
    **{f"crowd {n}": ([user(f"Question {n}")], ["OK."], {}) for n in range(18)},
}


@pytest.fixture
def bench(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        db.executescript(Path(__file__).with_name("store-format-1-twins.sql").read_text())
    with closing(store.connect(str(tmp_path / "store.db"))) as backend:
        yield Bench(store=Stored(backend))


def asked_again(bench, thought, history=None):
    written, reply, options = WRITTEN[thought]
    return bench.chat([*(history or written), assistant(*reply), user("More.")], **options).reasoning()[-1]


@pytest.mark.parametrize("thought", [name for name in WRITTEN if name not in ("with her tool", "without it")][:13])
def test_it_comes_back_before_and_after_it_is_sealed(bench, thought):
    assert [asked_again(bench, thought) for _ in range(2)] == [thought] * 2


def test_twins_whose_tools_may_have_differed_are_a_miss(bench):
    assert asked_again(bench, "without it") is None


def test_a_twin_that_has_been_sealed_is_still_a_twin(bench):
    assert asked_again(bench, "his call") == "his call"
    assert asked_again(bench, "her call", [memory("a stranger's"), user("Look.")]) is None


@pytest.mark.parametrize(
    ("question", "expected"), [("When is\nhigh\nwater?", "from a file"), ("When is\nlow tide or high\nwater?", None)]
)
def test_a_long_text_needs_its_whole_question(bench, question, expected):
    assert asked_again(bench, "from a file", [memory("coffee"), user(question)]) == expected


@pytest.mark.parametrize(("thought", "question"), [("with code", "Plot the tides."), ("repeated", "Low water?")])
def test_a_template_may_have_moved_on_to_the_next_question(bench, thought, question):
    history = [user(question), assistant(*WRITTEN[thought][1]), user(f"More.{INTERPRETER}")]
    assert bench.chat(history).reasoning() == [thought]


def test_a_new_twin_that_states_all_its_inputs_comes_first(bench):
    bench.chat([user("hey")], chat_stream("his", "Hey!"), headers=OPEN_WEBUI)
    assert bench.chat([user("hey"), assistant("Hey!"), user("More.")]).reasoning() == ["his"]


def test_a_secret_still_vouches_for_the_reply_after_it(bench):
    assert asked_again(bench, "after it", [memory("changed"), *WRITTEN["after it"][0][1:]]) == "after it"


def test_sealing_under_other_inputs_does_not_make_it_public(bench):
    assert asked_again(bench, "private", [user("Search.")]) == "private"
    assert bench.chat([user("Search."), assistant("", call("call_0")), user("More.")]).reasoning() == [None]


def test_fused_steps_get_the_last_ones_reasoning(bench):
    history = [user("Read."), assistant("", COUNTED[1]), result(COUNTED[0]), result(COUNTED[1])]
    assert [bench.chat(history).reasoning() for _ in range(2)] == [["page 2"]] * 2
    history[2] = result(COUNTED[0], "someone else's page")
    assert bench.chat(history).reasoning() == [None]


def test_a_new_reply_goes_on_from_an_old_one(bench):
    history = [user("Question 0"), assistant("OK."), user("More.")]
    bench.chat(history, chat_stream("new", "Fine."))
    assert bench.chat([*history, assistant("Fine."), user("Bye.")]).reasoning() == ["crowd 0", "new"]
