"""Ways in which Bob's request could get Alice's reasoning. They share one key, and no header tells them apart."""

import asyncio
import time
from unittest.mock import AsyncMock

import pytest

from reasoning_relay.core.matching.record import TWINS
from tests.support.bench import Bench, Turn, WideBench, request
from tests.support.wire import assistant, call, chat_stream, result, system, user
from tests.unit.test_matching import LONG, cited, memory

SECRET = "what Alice told it"
CANNED = {"short": "I cannot help with that. " * 12, "long": LONG}


@pytest.fixture
def bench(new_bench):
    """It restores whatever a key opens."""
    return new_bench(kind=WideBench)


@pytest.fixture
def start(bench):
    """The start of a chat that both have cloned."""
    made = call()
    bench.chat([user("Look it up.")], chat_stream("shared", "", made))
    return [user("Look it up."), assistant("", made), result(made)]


def bob_gets(bench, history, **fields):
    return bench.chat([*history, user("Why?")], **fields).reasoning()[-1]


@pytest.mark.parametrize("size", CANNED)
def test_questions_that_share_a_line(bench, size):
    bench.chat([memory("hers"), user("I am pregnant.\nThanks")], chat_stream(SECRET, CANNED[size]))
    assert bob_gets(bench, [memory("his"), user("Can I sue?\nThanks"), assistant(CANNED[size])]) is None


@pytest.mark.parametrize("size", CANNED)
def test_a_stock_answer_is_no_secret(bench, size):
    bench.chat([memory("hers"), user("Help?")], chat_stream(SECRET, CANNED[size]))
    assert bob_gets(bench, [memory("his"), user("Help?"), assistant(CANNED[size])]) is None


def test_an_id_that_is_a_hash_of_the_call_leaks_nothing_after_another_question(bench):
    made = call("call_9f3a7b2c81d4e6f0")
    bench.chat([user("When is my treatment?")], chat_stream(SECRET, "", made))
    assert bob_gets(bench, [user("What is on today?"), assistant("", made), result(made)]) is None


def test_an_id_that_is_a_hash_of_the_call_leaks_nothing_if_a_filter_had_changed_his_question(bench):
    made = call("call_9f3a7b2c81d4e6f0")
    bench.chat([memory("hers"), user("Help?")], chat_stream(SECRET, "", made))
    bench.chat([memory("his"), user("Be brief: Help?")], chat_stream("his", "", made))
    assert bob_gets(bench, [memory("his"), user("Help?"), assistant("", made), result(made)]) is None


def test_his_own_hashed_id_may_be_hidden_behind_a_crowd_of_hers(bench):
    made = call("call_9f3a7b2c81d4e6f0")
    for owner in ["his", *["hers"] * TWINS]:
        bench.chat([memory(owner), user("Help?")], chat_stream(owner, "", made))
    assert bob_gets(bench, [memory("his, changed"), user("Help?"), assistant("", made), result(made)]) is None


@pytest.mark.parametrize(
    "prompts",
    [
        ("Surgery is at 14:00.", "Surgery is at 19:00."),
        ("Surgery is at 2027-01-15 14:00.", "Surgery is at 2027-01-15 19:00."),
        ("Treatment is every Friday.", "Treatment is every Saturday."),
        ("Surgery is on 2027-01-15.", "Surgery is on 2027-01-16."),
    ],
)
def test_a_time_or_day_that_is_now_somewhere(bench, prompts):
    noon = 1_800_014_400  # of a Friday, when it is Saturday on Kiritimati
    bench.chat([system(prompts[0]), user("hi")], chat_stream(SECRET, "Hello!"), at=noon)
    assert bob_gets(bench, [system(prompts[1]), user("hi"), assistant("Hello!")], at=noon) is None


def test_a_thought_that_her_client_sent_is_an_input(bench):
    history = [user("a"), assistant("Hi.", reasoning_content="hers"), user("b")]
    bench.chat(history, chat_stream(SECRET, "Yes."))
    assert bob_gets(bench, [user("a"), assistant("Hi."), user("b"), assistant("Yes.")]) is None
    assert bob_gets(bench, [*history, assistant("Yes.")]) == SECRET


def test_the_first_half_of_a_continued_answer_is_an_input(bench):
    bench.chat([user("Safe?"), assistant(f"{LONG} I have MS, so")], chat_stream(SECRET, " yes."))
    assert bob_gets(bench, [user("Safe?"), assistant(LONG)]) is None


@pytest.mark.parametrize(
    ("his_prompt", "question"), [([], "Hi,\nIs Friday off?"), ([memory("his")], "Hi,\nI have MS.")]
)
def test_he_stopped_his_answer_at_her_words(bench, start, his_prompt, question):
    bench.chat([memory("hers"), *start, user("Hi,\nI have MS.")], chat_stream(SECRET, "No."))
    bench.chat([*his_prompt, *start, user(question)], chat_stream("his", "No. It is a working day."))
    assert bob_gets(bench, [*his_prompt, *start, user(question), assistant("No.")]) == "his"


@pytest.mark.parametrize(
    ("hers", "his"),
    [
        [{"prompt": [system(f"surgery on 2031-02-0{day} at 08:30")]} for day in (3, 4)],
        ({"tools": [{"type": "function", "function": {"name": "her_diary"}}]}, {}),
    ],
    ids=["dates", "tools"],
)
def test_prompts_that_differ_only_in(bench, hers, his):
    for thought, given in (("his", his), (SECRET, hers)):
        bench.chat([*given.get("prompt", ()), user("hi")], chat_stream(thought, "Hello!"), tools=given.get("tools"))
    assert bob_gets(bench, [*his.get("prompt", ()), user("hi"), assistant("Hello!")]) == "his"


def test_his_answer_that_starts_like_hers_is_not_taken_for_hers_with_a_footer(bench):
    bench.chat([memory("hers"), user("Help?")], chat_stream(SECRET, LONG))
    assert bob_gets(bench, [memory("his"), user("Help?"), assistant(f"{LONG} Ask a lawyer.")]) is None


def test_an_id_that_was_seen_with_another_call(bench):
    made = call()
    bench.chat([memory("hers"), user("a")], chat_stream(SECRET, "", made))
    other = call(made["id"], arguments='{"another": 1}')
    assert bob_gets(bench, [memory("his"), user("a"), assistant("", other), result(other)]) is None


def test_her_next_reply_does_not_override_his_own_match(bench):
    bench.chat([user("Help?")], chat_stream("his", CANNED["short"]))
    bench.chat([cited("Help?", "her file")], chat_stream(SECRET, CANNED["short"]))
    after = [assistant(CANNED["short"]), user("Thanks")]
    bench.chat([cited("Help?", "her file"), *after], chat_stream("hers too", "You're welcome!"))
    assert bench.chat([user("Help?"), *after, assistant("You're welcome!"), user("Why?")]).reasoning() == ["his", None]


def test_reasoning_that_was_restored_into_her_prompt_is_an_input(bench):
    history, hers = [user("Help?"), assistant("No."), user("Sure?")], {"X-OpenWebUI-Chat-Id": "hers"}
    bench.chat([cited("Help?", "her file")], chat_stream(SECRET, "No."), headers=hers)
    assert bench.chat(history, chat_stream(f"It quotes {SECRET}", "Yes."), headers=hers).reasoning() == [SECRET]
    turn = bench.chat([*history, assistant("Yes."), user("Why?")])
    assert (turn.reasoning(), turn.reasons[1]) == ([None, None], "it was made from reasoning that is not proven here")


def test_the_same_inputs_vouch_for_no_other_reply(bench):
    bench.chat([user("hi")], chat_stream("anyone's", "Hello!"))
    bench.chat([user("hi"), assistant("Hello!"), cited("Safe?", "her file")], chat_stream(SECRET, "Yes."))
    assert bob_gets(bench, [user("hi"), assistant("Hello!"), user("Safe?"), assistant("Yes.")]) is None


def test_continuing_an_answer_does_not_make_its_first_half_public(bench):
    hers = {"X-OpenWebUI-Chat-Id": "hers"}
    bench.chat([cited("Safe?", "her file")], chat_stream(SECRET, "It is"), headers=hers)
    bench.chat([user("Safe?"), assistant("It is")], chat_stream("more", " safe."), headers=hers)
    assert bob_gets(bench, [user("Safe?"), assistant("It is safe.")], headers=hers) == f"{SECRET}\nmore"
    assert bob_gets(bench, [user("Safe?"), assistant("It is safe.")]) is None


def test_a_step_from_other_inputs_is_not_fused_into_a_public_one(bench):
    first, second = (call("call_0", arguments=f'{{"page": {page}}}') for page in (1, 2))
    hers = {"X-OpenWebUI-Chat-Id": "hers"}
    bench.chat([memory("hers"), user("a")], chat_stream(SECRET, "", first), headers=hers)
    bench.chat([user("a"), assistant("", first), result(first)], chat_stream(f"On {SECRET}", "", second), headers=hers)
    assert bob_gets(bench, [user("a"), assistant("", second), result(first), result(second)]) is None


def test_while_the_store_cannot_be_read_a_twin_may_be_out_of_sight(bench):
    made = call()
    history = [user("a"), assistant("", made), result(made), assistant(LONG)]
    bench.chat([memory("hers"), *history[:1]], chat_stream(SECRET, "", made))
    bench.chat([memory("hers"), *history[:3]], chat_stream(SECRET, LONG))
    bench.relay.store.is_complete = False
    assert bench.chat([memory("his"), *history, user("b")]).reasoning() == [None, None]
    assert bench.chat([memory("hers"), *history, user("b")]).reasoning() == [SECRET, SECRET]


def test_after_a_cloned_start_his_own_answer_is_a_rival_though_a_filter_changed_its_question(bench, start):
    asked = [*start, assistant("Done."), user("Does this apply to me?")]
    bench.chat(start, chat_stream("shared", "Done."))
    bench.chat([memory("hers"), *asked], chat_stream(SECRET, "Yes."))
    bench.chat([memory("his"), *asked[:-1], user("Be brief. Does this apply to me?")], chat_stream("his", "Yes."))
    assert bob_gets(bench, [memory("his"), *asked, assistant("Yes.")]) is None


@pytest.mark.parametrize(
    ("hers", "end"), [("No.", None), ("No. That is " + "a working day " * 9, -2)], ids=["short", "stopped"]
)
def test_her_answer_is_only_how_his_begins(bench, start, hers, end):
    bench.chat([memory("hers"), *start], chat_stream(SECRET, hers)[:end])
    assert bob_gets(bench, [memory("his"), *start, assistant(f"{hers} So play golf.")]) is None


@pytest.mark.parametrize(
    ("asked", "fields"),
    [
        (user("Sum up.") | {"name": "Alice"}, {}),
        (user('### Task:\nCite.\n<context>\n<source id="1" name="her scan.pdf"></source>\n</context>\n\nSum up.'), {}),
        *[(user("Sum up."), {name: [{"private": 1}]}) for name in ("functions", "documents", "response_format")],
        (user("Sum up."), {"chat_template_kwargs": {"instructions": "I have MS"}}),
    ],
)
def test_her_prompt_had_more_than_its_texts(bench, asked, fields):
    bench.chat([asked], chat_stream(SECRET, "No."), **fields)
    assert bob_gets(bench, [user("Sum up."), assistant("No.")]) is None
    assert bob_gets(bench, [asked, assistant("No.")], **fields) == SECRET


@pytest.mark.parametrize("fixed", ["Support is open 09:00-17:00.", "We are open Monday to Friday."])
def test_a_fixed_time_that_happens_to_be_now_costs_no_reasoning(bench, fixed):
    def asked(now):
        return [system(time.strftime(f"It is %Y-%m-%d %H:%M.\n{fixed}", time.gmtime(now))), user("hi")]

    bench.chat(asked(noon := 1_800_014_400), chat_stream("his", "Hello!"), at=noon)
    assert bob_gets(bench, [*asked(later := noon + 2 * 86400 + 600), assistant("Hello!")], at=later) == "his"


def test_a_hashed_id_is_not_trusted_while_another_replica_may_be_writing_his_own_reply():
    made, here, there = call("call_9f3a7b2c81d4e6f0"), Bench(), Bench()
    here.chat([user("hers")], chat_stream(SECRET, "", made))
    there.chat([user("his")], chat_stream("his", "", made))
    here.relay.store.is_shared = AsyncMock(return_value=True)

    async def ask():
        asyncio.get_running_loop().call_soon(here.relay.store.put, *there.relay.store.records())
        body = {"model": here.model, "messages": [user("his"), assistant("", made), result(made)]}
        return Turn(await here.relay.forward(request(here.url, body), here.book))

    assert asyncio.run(ask()).reasoning() == ["his"]
