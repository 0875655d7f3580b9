"""Never the wrong reasoning. Everyone here shares one API key, as the users of an Open WebUI connection do."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reasoning_relay.core.matching.fingerprint import unguessable
from reasoning_relay.core.matching.record import TWINS
from reasoning_relay.core.model import Call
from tests.support.bench import Bench
from tests.support.wire import assistant, call, chat_stream, result, system, user

LONG = "The tide tables for the estuary put high water a little after six, and the wind backs west by noon. " * 3


def cited(question, sources):
    return user(f"### Task:\nUse the context.\n\n<context>\n{sources}\n</context>\n\n{question}")


def memory(fact):
    return system(f"<memory_context>\n{fact}\n</memory_context>")


def picture(url):
    return user([{"type": "text", "text": "Safe?"}, {"type": "image_url", "image_url": {"url": url}}])


GUESSABLE = call("call_0")
PRIVATE = {
    "memories": lambda secret: [memory(secret), user("Safe?")],
    "dates in memories": lambda secret: [memory(f"Surgery on 2027-01-0{len(secret)}"), user("Safe?")],
    "dates of birth": lambda secret: [system(f"Born 1990-01-0{len(secret)}"), user("Safe?")],
    "documents": lambda secret: [cited("Safe?", secret)],
    "images": lambda secret: [picture(secret)],
    "tool results": lambda secret: [user("Safe?"), assistant("", GUESSABLE), result(GUESSABLE, secret)],
    "earlier questions": lambda secret: [user(secret), assistant("Noted."), user("Safe?")],
    "earlier replies": lambda secret: [user("Hi"), assistant(secret), user("Safe?")],
    "questions": lambda secret: [user(secret)],
}


@pytest.mark.parametrize("private", PRIVATE)
@pytest.mark.parametrize("reply", [("Yes.",), ("", call("call_1", "next"))], ids=["text", "guessable call"])
def test_two_people_with_the_same_short_reply_each_get_their_own(private, reply):
    bench, history = Bench(), PRIVATE[private]
    bench.chat([user("Safe?")], chat_stream("the step that all share", "", GUESSABLE))
    for name in ("alice", "bob"):
        bench.chat(history(name), chat_stream(f"{name}'s secret", *reply))
    for name, expected in (("alice", "alice's secret"), ("bob", "bob's secret"), ("mallory", None)):
        assert bench.chat([*history(name), assistant(*reply), user("Sure?")]).reasoning()[-1] == expected


@pytest.mark.parametrize("private", ["memories", "documents", "images"])
def test_the_bare_question_does_not_fetch_reasoning_about_private_context(private):
    bench = Bench()
    bench.chat(PRIVATE[private]("alice"), chat_stream("alice's secret", "Yes."))
    turn = bench.chat([user("Safe?"), assistant("Yes."), user("Sure?")])
    assert (turn.reasoning(), turn.reasons) == ([None], ["not enough evidence"])


def jwt(subject, minted):
    claims = base64.urlsafe_b64encode(json.dumps({"sub": subject, "iat": minted}).encode()).rstrip(b"=")
    return {"X-OpenWebUI-User-Jwt": f"e30.{claims.decode()}.c2ln"}


@pytest.mark.parametrize(
    ("mine", "again", "theirs"),
    [
        *[
            ({"headers": {name: "a"}},) * 2 + ({"headers": {name: "b"}},)
            for name in ("Authorization", "api-key", "x-api-key", "X-OpenWebUI-User-Id")
        ],
        ({"headers": jwt("a", 1)}, {"headers": jwt("a", 2)}, {"headers": jwt("b", 1)}),
        *[
            ({"url": f"https://{url.format(1)}"},) * 2 + ({"url": f"https://{url.format(2)}"},)
            for url in (
                "llm.test/v1/chat/completions?key={}",
                "llm{}.test/v1/chat/completions",
                "llm.test:800{}/v1/chat/completions",
                "llm.test/openai/deployments/d{}/chat/completions",
            )
        ],
        ({"model": "a"}, {"model": "a"}, {"model": "b"}),
    ],
)
def test_even_a_call_id_does_not_cross_a_scope(mine, again, theirs):
    bench, made = Bench(), call()
    bench.chat([user("a")], chat_stream("R", "", made), **mine)
    history = [user("a"), assistant("", made), result(made)]
    assert bench.chat(history, **theirs).reasoning() == [None]
    assert bench.chat(history, **again).reasoning() == ["R"]


def test_an_id_that_only_looks_random_is_no_evidence():
    bench, made = Bench(), call("call_a1B2c3D4e5F6")
    for name in ("alice", "bob"):
        bench.chat([user(name)], chat_stream(name, "", made))
    found = [
        bench.chat([user(name), assistant("", made), result(made)]).reasoning() for name in ("alice", "bob", "eve")
    ]
    assert found == [["alice"], ["bob"], [None]]


@pytest.mark.parametrize(
    ("id", "expected"),
    [
        *[
            (id, False)
            for id in ("", "c1", "call_0", "search:0", "add_0", "functions.f:1", "call_51659697", "call_abc12345")
        ],
        *[(id, False) for id in ("call_1767225600123", "functions.getV2WeatherData:0", "getWeatherForecast_12")],
        *[(id, True) for id in ("call_00_sXqYgMESDht7pQ2mN8vB", "toolu_01L8DKSzJDJUgS", "call_x7k2m9qa", "D681PevKs")],
        ("call_-7807249954186984837", True),
        ("call_1767225600123456789", False),
        ("fc_3f2b8c1e-7a4d-4e9b-b1c2-9d8e7f6a5b4c", True),
    ],
)
def test_which_ids_are_unguessable(id, expected):
    assert unguessable(Call(id, "getV2WeatherData", "{}")) == expected


@pytest.mark.parametrize("headers", [{}, {"X-OpenWebUI-Chat-Id": "chat-1"}])
@pytest.mark.parametrize("text", ["OK.", LONG])
def test_the_same_text_in_several_turns(headers, text):
    bench, history = Bench(), []
    for number in range(4):
        history.append(user("Go on."))
        turn = bench.chat(history, chat_stream(f"R{number}", text), headers=headers)
        assert turn.reasoning() == [f"R{earlier}" for earlier in range(number)]
        history.append(assistant(text))


def test_an_unknown_turn_does_not_take_a_later_twin_s_reasoning():
    bench, headers = Bench(), {"X-OpenWebUI-Chat-Id": "chat-1"}
    history = [user("Go on."), assistant("OK."), user("Go on.")]
    bench.chat(history, chat_stream("second", "OK."), headers=headers)
    assert bench.chat(history, headers=headers).reasoning() == [None]
    assert bench.chat([*history, assistant("OK."), user("More")], headers=headers).reasoning() == [None, "second"]


def test_a_reply_without_reasoning_does_not_get_its_twin_s():
    bench = Bench()
    bench.chat([user("a")], chat_stream("R", "Hi."))
    bench.chat([user("a")], chat_stream(None, "Hi."))
    assert bench.chat([user("a"), assistant("Hi."), user("b")]).untouched


def test_regenerate_takes_the_newest_until_a_later_reply_names_its_parent():
    bench, history = Bench(), [user("a"), assistant("Same."), user("b")]
    for reasoning in ("old", "chosen"):
        bench.chat([user("a")], chat_stream(reasoning, "Same."))
    assert bench.chat(history, chat_stream("next", "Fine.")).reasoning() == ["chosen"]
    for _ in range(TWINS + 5):
        bench.chat([user("a")], chat_stream("newer", "Same."))
    assert bench.chat([*history, assistant("Fine."), user("c")]).reasoning() == ["chosen", "next"]


@pytest.mark.parametrize(
    ("text", "headers", "evidence"),
    [(LONG, {}, "long text"), ("Yes.", {"X-OpenWebUI-Chat-Id": "chat-1"}, "chat id")],
)
def test_evidence_that_outlives_a_changed_memory_and_a_removed_template(text, headers, evidence):
    bench = Bench()
    bench.chat([memory("tea"), cited("When?", "tides")], chat_stream("R", text), headers=headers)
    turn = bench.chat([memory("coffee"), user("When?"), assistant(text), user("b")], headers=headers)
    assert (turn.reasoning(), turn.reasons) == (["R"], [evidence])
    assert bench.chat([user("Another question"), assistant(text), user("b")], headers=headers).reasoning() == [None]


def test_twins_from_different_prompts_are_a_miss_when_neither_prompt_is_at_hand():
    bench = Bench()
    for name in ("alice", "bob"):
        bench.chat([memory(name), user("When?")], chat_stream(name, LONG))
    assert bench.chat([memory("alice, changed"), user("When?"), assistant(LONG), user("b")]).reasoning() == [None]


@pytest.mark.parametrize("bob", [{"model": "other"}, {"prompt": [memory("bob")]}, {"crowd": TWINS}])
def test_after_a_shared_start_a_stranger_s_twin_is_not_taken_for_one_s_own(bob):
    """As in a cloned chat. Each asks about their own file and is told "Yes."; then the template goes."""
    bench, made = Bench(), call()
    start = [user("a"), assistant("", made), result(made)]
    bench.chat(start[:1], chat_stream("R", "", made))
    own = [*bob.get("prompt", ()), *start, cited("Safe?", "bob's file")]
    bench.chat(own, chat_stream("bob", "Yes."), model=bob.get("model", "model-a"))
    for number in range(bob.get("crowd", 0)):
        bench.chat([*start, user(f"Question {number}")], chat_stream("crowd", "Yes."))
    bench.chat([*start, cited("Safe?", "alice's file")], chat_stream("alice", "Yes."))
    assert bench.chat([*start, user("Safe?"), assistant("Yes."), user("Why?")]).reasoning() == ["R", None]


def test_an_unexpanded_chat_id_template_is_no_evidence():
    bench, headers = Bench(), {"X-OpenWebUI-Chat-Id": "{{CHAT_ID}}"}
    bench.chat([memory("alice"), user("a")], chat_stream("R", "Yes."), headers=headers)
    assert bench.chat([memory("bob"), user("a"), assistant("Yes."), user("b")], headers=headers).reasoning() == [None]


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("Now: 2026-12-31 11:59:06 PM, Thursday", "Now: 2027-01-01 12:00:11 AM, Friday"),
        ("It is December 31, 2026.", "It is January 1, 2027."),
        ("2026-12-31T23:59:06.120Z", "2027-01-01T00:00:01.007Z"),
    ],
)
def test_a_clock_in_the_system_prompt_may_move(then, now):
    bench = Bench()
    bench.chat([system(then), user("a")], chat_stream("R", "Hi."))
    assert bench.chat([system(now), user("a"), assistant("Hi."), user("b")]).reasoning() == ["R"]


def test_a_template_added_mid_loop_keeps_the_client_s_text_and_spelling():
    bench = Bench()
    bench.chat([user("a")], chat_stream("R", "", call("c1", arguments='{"q":1}')))
    made = call("c1", arguments='{"q": 1}')
    history = [user("<context>x</context> a"), assistant("", made), result(made)]
    assert bench.chat(history).body["messages"] == [history[0], history[1] | {"reasoning_content": "R"}, history[2]]
    assert bench.chat([user("not a"), *history[1:]]).reasoning() == [None]


@pytest.mark.parametrize("file", ["", "<source>a file</source>"])
def test_guessable_ids_survive_citations_that_grow_at_each_step(file):
    bench, steps = Bench(), []
    for number in range(4):
        question = cited("Find it.", file + "\n<source/>" * number) if number or file else user("Find it.")
        made = call(f"search:{number}")
        turn = bench.chat([question, *steps], chat_stream(f"R{number}", "", made))
        assert turn.reasoning() == [f"R{earlier}" for earlier in range(number)]
        steps += [assistant("", made), result(made, f"page {number}")]
    assert bench.chat([cited("Find it.", "<source>another file</source>" * 9), *steps]).reasoning()[0] == (
        None if file else "R0"
    )
    bench.chat([cited("Find it.", file + "\n<source/>" * 4), *steps], chat_stream("R4", LONG))
    later = bench.chat([user("Find it."), *steps, assistant(LONG), user("Next")])
    assert later.reasoning() == ["R0", "R1", "R2", "R3", "R4"]


def test_calls_split_over_two_messages_get_the_reasoning_once():
    bench, (one, two) = Bench(), (call(), call())
    bench.chat([user("a")], chat_stream("R", "", one, two))
    history = [user("a"), assistant("", one), result(one), assistant("", two), result(two)]
    assert bench.chat(history).reasoning() == ["R", None]


def test_a_continued_answer_keeps_its_reasoning():
    bench = Bench()
    bench.chat([user("a")], chat_stream("R", "First half"))
    bench.chat([user("a"), assistant("First half")], chat_stream(None, " and the rest."))
    assert bench.chat([user("a"), assistant("First half\nand the rest."), user("b")]).reasoning() == ["R"]


def test_a_miss_says_why():
    bench = Bench()
    bench.chat([user("a")], chat_stream("R", "Hi."))
    assert bench.chat([user("a"), assistant("Hi."), user("b")], model="other").reasons == ["another model"]
    assert bench.chat([user("z"), assistant("Hi."), user("b")]).reasons == ["not enough evidence"]
    assert bench.chat([user("a"), assistant("Ho."), user("b")]).reasons == ["never seen"]


ARGUMENTS = st.dictionaries(
    st.text(max_size=4),
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(allow_nan=False, allow_infinity=False)
        | st.text(max_size=6),
        lambda inner: st.lists(inner, max_size=3),
        max_leaves=5,
    ),
    max_size=3,
)


@given(ARGUMENTS, st.sampled_from([json.dumps, repr, lambda value: json.dumps(value, indent=1, ensure_ascii=False)]))
def test_arguments_match_however_they_are_spelt(arguments, spell):
    bench = Bench()
    bench.chat([user("a")], chat_stream("R", "", call("call_0", arguments=spell(arguments))))
    again = call("fc_1", arguments=json.dumps(arguments, sort_keys=True, separators=(",", ":")))
    other = call("fc_1", arguments=json.dumps({**arguments, "another": 1}))
    assert bench.chat([user("a"), assistant("", again), result(again)]).reasoning() == ["R"]
    assert bench.chat([user("a"), assistant("", other), result(other)]).reasoning() == [None]


STEP = st.tuples(
    st.integers(0, 2), st.sampled_from(["OK.", "Yes.", LONG, "guessable", "random"]), st.sampled_from("ab")
)


@given(st.lists(STEP, max_size=14), st.booleans())
def test_interleaved_look_alike_chats_get_exactly_their_own_reasoning(steps, memories_change):
    """With memories that change, a miss is allowed. Someone else's reasoning, or another turn's, never is."""
    bench = Bench()
    chats = [([], []) for _ in range(3)]
    for number, (person, kind, said) in enumerate(steps):
        history, expected = chats[person]
        if not history or history[-1]["role"] == "assistant":
            history.append(user(said))
        calls = {"guessable": [call("call_0")], "random": [call()]}.get(kind, [])
        text = "" if calls else kind
        prompt = memory(f"person {person}, {number if memories_change else ''}")
        found = bench.chat([prompt, *history], chat_stream(f"R{number}", text, *calls, size=200)).reasoning()
        assert found == expected or (
            memories_change and all(f in (e, None) for f, e in zip(found, expected, strict=True))
        )
        history += [assistant(text, *calls), *(result(made, said) for made in calls)]
        expected.append(f"R{number}")
