"""Never the wrong reasoning. Everyone here shares one API key, as the users of an Open WebUI connection do."""

import base64
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reasoning_relay.core.matching.keys import is_unguessable
from reasoning_relay.core.matching.record import TWINS
from tests.support.bench import WideBench
from tests.support.wire import assistant, call, chat_stream, result, system, user

LONG = "The tide tables for the estuary put high water a little after six, and the wind backs west by noon. " * 9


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
def test_two_people_with_the_same_short_reply_each_get_their_own(new_bench, private, reply):
    bench, history = new_bench(kind=WideBench), PRIVATE[private]
    bench.chat([user("Safe?")], chat_stream("the step that all share", "", GUESSABLE))
    for name in ("alice", "bob"):
        bench.chat(history(name), chat_stream(f"{name}'s secret", *reply))
    for name, expected in (("alice", "alice's secret"), ("bob", "bob's secret"), ("mallory", None)):
        assert bench.chat([*history(name), assistant(*reply), user("Sure?")]).reasoning()[-1] == expected


@pytest.mark.parametrize("private", ["memories", "documents", "images"])
def test_the_bare_question_does_not_fetch_reasoning_about_private_context(new_bench, private):
    bench = new_bench(kind=WideBench)
    bench.chat(PRIVATE[private]("alice"), chat_stream("alice's secret", "Yes."))
    turn = bench.chat([user("Safe?"), assistant("Yes."), user("Sure?")])
    assert turn.reasoning() == [None]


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
def test_a_call_id_does_not_cross_a_scope(new_bench, mine, again, theirs):
    bench, made = new_bench(kind=WideBench), call()
    bench.chat([user(made["id"])], chat_stream("R", "", made), **mine)
    history = [user(made["id"]), assistant("", made), result(made)]
    assert bench.chat(history, **theirs).reasoning() == [None]
    assert bench.chat(history, **again).reasoning() == ["R"]


def test_an_id_that_only_looks_random_is_no_evidence(new_bench):
    bench, made = new_bench(kind=WideBench), call("call_a1B2c3D4e5F6")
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
    assert is_unguessable(id, "getV2WeatherData") == expected


@pytest.mark.parametrize("headers", [{}, {"X-OpenWebUI-Chat-Id": "chat-1"}])
@pytest.mark.parametrize("text", ["OK.", LONG], ids=["short", "long"])
def test_the_same_text_in_several_turns(new_bench, headers, text):
    bench, history = new_bench(kind=WideBench), []
    for number in range(4):
        history.append(user("Go on."))
        turn = bench.chat(history, chat_stream(f"R{number}", text), headers=headers)
        assert turn.reasoning() == [f"R{earlier}" for earlier in range(number)]
        history.append(assistant(text))


def test_an_unknown_turn_does_not_take_a_later_twin_s_reasoning(new_bench):
    bench, headers = new_bench(kind=WideBench), {"X-OpenWebUI-Chat-Id": "chat-1"}
    history = [user("Go on."), assistant("OK."), user("Go on.")]
    bench.chat(history, chat_stream("second", "OK."), headers=headers)
    assert bench.chat(history, headers=headers).reasoning() == [None]
    assert bench.chat([*history, assistant("OK."), user("More")], headers=headers).reasoning() == [None, "second"]


def test_a_reply_without_reasoning_does_not_get_its_twin_s(new_bench):
    bench = new_bench(kind=WideBench)
    bench.chat([user("a")], chat_stream("R", "Hi."))
    bench.chat([user("a")], chat_stream(None, "Hi."))
    assert bench.chat([user("a"), assistant("Hi."), user("b")]).untouched


def test_regenerate_takes_the_newest_until_the_chat_has_gone_on(new_bench):
    bench, history = new_bench(kind=WideBench), [user("a"), assistant("Same."), user("b")]
    for reasoning in ("old", "chosen"):
        bench.chat([user("a")], chat_stream(reasoning, "Same."))
    assert bench.chat(history, chat_stream("next", "Fine.")).reasoning() == ["chosen"]
    bench.chat([user("a")], chat_stream("newer", "Same."))
    assert bench.chat([*history, assistant("Fine."), user("c")]).reasoning() == ["chosen", "next"]


def test_a_chat_id_outlives_a_changed_memory_and_a_removed_template(new_bench):
    bench, headers = new_bench(kind=WideBench), {"X-OpenWebUI-Chat-Id": "chat-1"}
    bench.chat([memory("tea"), cited("When?", "tides")], chat_stream("R", "Yes."), headers=headers)
    turn = bench.chat([memory("coffee"), user("When?"), assistant("Yes."), user("b")], headers=headers)
    assert (turn.reasoning(), turn.reasons) == (["R"], ["chat id"])
    assert bench.chat([user("Another question"), assistant("Yes."), user("b")], headers=headers).reasoning() == [None]


@pytest.mark.parametrize("bob", [{"model": "other"}, {"prompt": [memory("bob")]}, {"crowd": TWINS}])
def test_after_a_shared_start_a_stranger_s_twin_is_not_taken_for_one_s_own(new_bench, bob):
    """As in a cloned chat. Each asks about their own file and is told "Yes."; then the template goes."""
    bench, made = new_bench(kind=WideBench), call()
    start = [user("a"), assistant("", made), result(made)]
    bench.chat(start[:1], chat_stream("R", "", made))
    own = [*bob.get("prompt", ()), *start, cited("Safe?", "bob's file")]
    bench.chat(own, chat_stream("bob", "Yes."), model=bob.get("model", "model-a"))
    for number in range(bob.get("crowd", 0)):
        bench.chat([*start, user(f"Question {number}")], chat_stream("crowd", "Yes."))
    bench.chat([*start, cited("Safe?", "alice's file")], chat_stream("alice", "Yes."))
    assert bench.chat([*start, user("Safe?"), assistant("Yes."), user("Why?")]).reasoning() == ["R", None]


def test_an_unexpanded_chat_id_template_is_no_evidence(new_bench):
    bench, headers = new_bench(kind=WideBench), {"X-OpenWebUI-Chat-Id": "{{CHAT_ID}}"}
    bench.chat([memory("alice"), user("a")], chat_stream("R", "Yes."), headers=headers)
    assert bench.chat([memory("bob"), user("a"), assistant("Yes."), user("b")], headers=headers).reasoning() == [None]


THEN, NOW = (datetime(*moment, tzinfo=UTC).timestamp() for moment in ((2026, 12, 31, 23, 59), (2027, 1, 3, 10, 7)))


def after_the_prompt_changed(bench, then, now):
    bench.chat([system(then), user("a")], chat_stream("R", "Hi."), at=THEN)
    return bench.chat([system(now), user("a"), assistant("Hi."), user("b")], at=NOW).reasoning()


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("Now: 2026-12-31 11:59:06 PM, Thursday", "Now: 2027-01-03 10:07:11 AM, Sunday"),
        ("It is December 31, 2026.", "It is January 3, 2027."),
        ("Thursday, 2026-12-31 at 23:59. Open 09:00-17:00.", "Sunday, 2027-01-03 at 10:07. Open 09:00-17:00."),
        ("1 Jan 2027 05:29", "3 Jan 2027 15:37"),  # in India
        ("12/31/2026 3:57 pm", "03.01.2027 2:04 am"),  # in California, a few minutes before each request
        ("2026-12-31T23:59:06.120Z", "2027-01-03T10:07:01.007Z"),
    ],
)
def test_a_clock_in_the_system_prompt_may_move(new_bench, then, now):
    assert after_the_prompt_changed(new_bench(kind=WideBench), then, now) == ["R"]


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("Surgery on 2027-02-03", "Surgery on 2027-02-04"),
        ("Every Thursday", "Every Sunday"),
        ("Surgery at 23:59", "Surgery at 10:07"),
        ("Surgery on 2027-01-01 01:59", "Surgery on 2027-01-03 17:07"),  # each is now, but in another time zone
        ("Surgery on Monday, 2026-12-31", "Surgery on Monday, 2027-01-03"),
        ("Surgery at 08:10", "Surgery at 08:20"),
        ("Surgery on 2027-02-03 at 23:59", "Surgery on 2027-02-03 at 10:07"),
        *[
            (f"{marker} surgery on 2026-12-31", f"{marker} surgery on 2027-01-03")
            for marker in ("<memory_context>", "<context>", "User Context:", "[CONVERSATION SUMMARY]")
        ],
    ],
)
def test_any_other_date_or_time_is_a_fact_about_someone(new_bench, then, now):
    assert after_the_prompt_changed(new_bench(kind=WideBench), then, now) == [None]


def test_a_clock_that_has_grown_old_in_a_long_loop_is_still_a_clock(new_bench):
    bench, made = new_bench(kind=WideBench), call("call_0")
    history = [user("a"), assistant("Hi."), user("b"), assistant("", made), result(made)]
    bench.chat([system("It is 2026-12-31 23:59."), *history[:1]], chat_stream("R0", "Hi."), at=THEN)
    bench.chat([system("It is 2027-01-03 10:07."), *history[:3]], chat_stream("R1", "", made), at=NOW)
    assert bench.chat([system("It is 2027-01-03 10:07."), *history], at=NOW + 600).reasoning() == ["R0", "R1"]


def test_a_template_added_mid_loop_keeps_the_client_s_text_and_spelling(new_bench):
    bench = new_bench(kind=WideBench)
    bench.chat([user("a")], chat_stream("R", "", call("c1", arguments='{"q":1}')))
    made = call("c1", arguments='{"q": 1}')
    history = [user("<context>x</context> a"), assistant("", made), result(made)]
    assert bench.chat(history).body["messages"] == [history[0], history[1] | {"reasoning_content": "R"}, history[2]]
    assert bench.chat([user("not a"), *history[1:]]).reasoning() == [None]


@pytest.mark.parametrize("file", ["", "<source>a file</source>"])
def test_guessable_ids_survive_citations_that_grow_at_each_step(new_bench, file):
    bench, steps = new_bench(kind=WideBench), []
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
    # Once the file has left the prompt, nothing shows that the asker ever had it.
    assert later.reasoning() == ([None] * 5 if file else ["R0", "R1", "R2", "R3", "R4"])


def test_calls_split_over_two_messages_get_the_reasoning_once(new_bench):
    bench, (one, two) = new_bench(kind=WideBench), (call(), call())
    bench.chat([user("a")], chat_stream("R", "", one, two))
    history = [user("a"), assistant("", one), result(one), assistant("", two), result(two)]
    assert bench.chat(history).reasoning() == ["R", None]


@pytest.mark.parametrize(("second", "expected"), [(None, "R"), ("S", "R\nS")])
def test_a_continued_answer_keeps_its_reasoning(new_bench, second, expected):
    bench = new_bench(kind=WideBench)
    bench.chat([user("a")], chat_stream("R", "First half"))
    bench.chat([user("a"), assistant("First half")], chat_stream(second, " and the rest."))
    assert bench.chat([user("a"), assistant("First half\nand the rest."), user("b")]).reasoning() == [expected]


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        ({"model": "other"}, "another model"),
        ({"answer": "Ho."}, "never seen"),
        ({"question": cited("z", "a file")}, "the question differs"),
        ({"question": user("a")}, "the documents around the question differ"),
        ({"system": system("Be kind.")}, "the system prompt differs"),
        ({"opening": "Good day."}, "an earlier message differs"),
        ({"tools": [{"type": "function"}]}, "the tools differ"),
    ],
)
def test_a_miss_says_which_test_failed(new_bench, changed, reason):
    def history(given):
        return [given["system"], user(given["opening"]), assistant("Yes?"), given["question"]]

    bench, usual = (
        new_bench(kind=WideBench),
        {"system": system("Be brief."), "opening": "Hello.", "question": cited("a", "a file")},
    )
    bench.chat(history(usual), chat_stream("R", "Hi."))
    fields = {key: changed[key] for key in ("model", "tools") if key in changed}
    asked = [*history(usual | changed), assistant(changed.get("answer", "Hi.")), user("b")]
    assert bench.chat(asked, **fields).reasons[-1] == reason


@pytest.mark.parametrize(
    "wrapped",
    [
        "### Task:\nCite.\n<context>\n<source id='1'>a file</source>\n</context>\n\nWhen?",
        "Our own wording.\n<context>\n<source id='1'>a file</source>\n</context>\nWhen?",
        "### Task:\n<context>a file</context>\n<user_query>\nWhen?\n</user_query>\n\nWhen?",
        "When?\n\n#### Code Interpreter\n\nYou have access to a Python code interpreter via: ...",
    ],
)
def test_a_template_that_has_moved_on_to_the_next_question_is_still_held(new_bench, wrapped):
    bench, history = new_bench(kind=WideBench), [user("When?"), assistant("At six.")]
    bench.chat([user(wrapped)], chat_stream("R", "At six."))
    assert bench.chat([*history, user(wrapped.replace("When?", "Why?"))]).reasoning() == ["R"]
    assert bench.chat([*history, user("Why?")]).reasoning() == [None]


def test_citations_of_tool_results_are_no_input_of_their_own(new_bench):
    bench, made = new_bench(kind=WideBench), call("search:0")
    steps = [assistant("", made), result(made)]
    bench.chat([user("Find it.")], chat_stream("R0", "", made))
    bench.chat([cited("Find it.", '<source id="1" name="a page"></source>'), *steps], chat_stream("R1", "Here [1]."))
    assert bench.chat([user("Find it."), *steps, assistant("Here [1]."), user("Thanks")]).reasoning() == ["R0", "R1"]


@pytest.mark.parametrize(
    ("made", "kept"),
    [
        (("Let me look.", call("c1")), ("Let me look.",)),
        (
            ("", call("c1", arguments='{"a":1}'), call("c1", arguments='{"a":2}')),
            ("", *[call("c1", arguments='{"a":2}')] * 2),
        ),
        (
            ("", call("c1", arguments='{"a":1}{"a":2}')),
            ("", call("x", arguments='{"a":1}'), call("y", arguments='{"a":2}')),
        ),
        (
            ("<code_interpreter lang='python'>1</code_interpreter> Wait.",),
            ("<code_interpreter>\n1\n</code_interpreter>",),
        ),
        (
            ("<code_interpreter>1</code_interpreter>",),
            ("<code_interpreter>1</code_interpreter><code_interpreter_output>1</code_interpreter_output>",),
        ),
        (("<|begin_of_solution|>A\0 b.<|end_of_solution|>",), ("A\nb.",)),
        (("Hi.",), ('<details type="reasoning">R</details>Hi.',)),
    ],
    ids=["stopped", "one id twice", "split call", "cut code", "code output", "markup", "folded thought"],
)
def test_a_reply_is_known_after_open_webui_has_altered_it(new_bench, made, kept):
    bench = new_bench(kind=WideBench)
    bench.chat([user("a")], chat_stream("R", *made))
    assert bench.chat([user("a"), assistant(*kept), user("b")]).reasoning() == ["R"]


def test_a_filters_footer_does_not_hide_an_answer(new_bench):
    bench = new_bench(kind=WideBench)
    for thought, text in (("R", "No. It is late."), ("a shorter twin's", "No.")):
        bench.chat([user("a")], chat_stream(thought, text))
    assert bench.chat([user("a"), assistant("No. It is late.\n\n(Checked.)"), user("b")]).reasoning() == ["R"]
    assert bench.chat([user("a"), assistant("Yes. It is late.\n\n(Checked.)"), user("b")]).reasoning() == [None]


def test_a_tools_images_do_not_open_a_turn(new_bench):
    bench, made = new_bench("rules: [{turns: current}]"), call()
    bench.chat([user("a")], chat_stream("R", "", made))
    assert bench.chat([user("a"), assistant("", made), result(made), picture("from the tool")]).reasoning() == ["R"]


def test_steps_that_open_webui_has_fused_get_all_their_texts(new_bench):
    bench, history = new_bench(kind=WideBench), [user("a")]
    for number in range(3):
        made = call("call_0", arguments=f'{{"page": {number}}}')
        bench.chat(history, chat_stream(f"R{number}", "", made))
        history = [user("a"), assistant("", made), *history[2:], result(made, f"page {number}")]
    assert bench.chat(history).reasoning() == ["R0\nR1\nR2"]


def test_steps_that_repeat_an_id_and_were_not_fused_keep_their_own(new_bench):
    bench, history = new_bench(kind=WideBench), [user("a")]
    for number in range(3):
        made = call("call_0", arguments=f'{{"page": {number}}}')
        bench.chat(history, chat_stream(f"R{number}", "", made))
        history += [assistant("", made), result(made, f"page {number}")]
    assert bench.chat(history).reasoning() == ["R0", "R1", "R2"]


def test_no_message_vouches_for_its_neighbour(new_bench):
    bench, made = new_bench(kind=WideBench), call()
    history = [user("a"), assistant("Hi."), user("b"), assistant("", made), result(made), assistant(LONG), user("c")]
    for number, (end, *reply) in enumerate([(1, "Hi."), (3, "", made), (5, LONG)]):
        bench.chat([memory("tea"), *history[:end]], chat_stream(f"R{number}", *reply))
    assert bench.chat([memory("coffee"), *history]).reasoning() == [None, "R1", None]


def test_a_call_id_needs_its_question_once_its_turn_is_over(new_bench):
    bench, made = new_bench(kind=WideBench), call()
    bench.chat([user("a")], chat_stream("R", "", made))
    step = [user("Be brief: a"), assistant("", made), result(made)]
    assert [bench.chat(history).reasoning() for history in (step, [*step, user("b")])] == [["R"], [None]]


@pytest.mark.parametrize("kept", ["The", LONG[:150], f"{LONG} (Checked.)"], ids=["a word", "a line", "a footer"])
def test_stop_and_a_footer_do_no_harm(new_bench, kept):
    (bench := new_bench(kind=WideBench)).chat([user("a")], chat_stream("R", LONG))
    assert bench.chat([user("a"), assistant(kept), user("b")]).reasoning() == ["R"]


def test_ones_own_chat_wins_among_twins_and_is_found_in_a_crowd(new_bench):
    bench, headers = new_bench(kind=WideBench), {"X-OpenWebUI-Chat-Id": "chat-1"}
    bench.chat([memory("tea"), user("a")], chat_stream("mine", "Hi."), headers=headers)
    for number in range(TWINS):
        bench.chat(
            [memory("coffee"), user("a")], chat_stream("theirs", "Hi."), headers={"X-OpenWebUI-Chat-Id": f"{number}"}
        )
    assert bench.chat([memory("coffee"), user("a"), assistant("Hi."), user("b")], headers=headers).reasoning() == [
        "mine"
    ]


def test_ones_own_inputs_are_found_in_a_crowd_and_ones_own_model_wins(new_bench):
    bench = new_bench(kind=WideBench)
    bench.chat([memory("mine"), user("a")], chat_stream("mine", "Hi."))
    bench.chat([memory("mine"), user("a")], chat_stream("another model's", "Hi."), model="other")
    for number in range(TWINS):
        bench.chat([memory(number), user("a")], chat_stream("theirs", "Hi."))
    assert bench.chat([memory("mine"), user("a"), assistant("Hi."), user("b")]).reasoning() == ["mine"]


def bearer(minted, subject="ann", issuer="https://login.test/tenant"):
    claims = base64.urlsafe_b64encode(json.dumps({"iss": issuer, "sub": subject, "iat": minted}).encode())
    return {"headers": {"authorization": f"Bearer e30.{claims.decode().rstrip('=')}.c2ln"}}


def vertex(token, project="ours", host="europe-west4-aiplatform.googleapis.com"):
    url = f"https://{host}/v1/projects/{project}/locations/global/endpoints/openapi/chat/completions"
    return {"url": url, "headers": {"authorization": f"Bearer ya29.{token}"}}


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        (bearer(1), bearer(2), "R"),
        (bearer(1), bearer(2, subject="bob"), None),
        (bearer(1), bearer(2, issuer="https://login.test/other"), None),
        (bearer(1, subject=""), bearer(2, subject=""), None),
        (vertex(1), vertex(2), "R"),
        (vertex(1), vertex(1, project="theirs"), None),
        (vertex(1, host="gateway.test"), vertex(2, host="gateway.test"), None),
    ],
)
def test_a_token_that_rotates_starts_no_new_scope(new_bench, first, later, expected):
    bench, made = new_bench(kind=WideBench), call()
    bench.chat([user(made["id"])], chat_stream("R", "", made), **first)
    assert bench.chat([user(made["id"]), assistant("", made), result(made)], **later).reasoning() == [expected]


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


@given(
    arguments=ARGUMENTS,
    spell=st.sampled_from([json.dumps, repr, lambda value: json.dumps(value, indent=1, ensure_ascii=False)]),
)
def test_arguments_match_however_they_are_spelt(new_bench, arguments, spell):
    bench = new_bench(kind=WideBench)
    bench.chat([user("a")], chat_stream("R", "", call("call_0", arguments=spell(arguments))))
    again = call("fc_1", arguments=json.dumps(arguments, sort_keys=True, separators=(",", ":")))
    other = call("fc_1", arguments=json.dumps({**arguments, "another": 1}))
    assert bench.chat([user("a"), assistant("", again), result(again)]).reasoning() == ["R"]
    assert bench.chat([user("a"), assistant("", other), result(other)]).reasoning() == [None]


STEP = st.tuples(
    st.integers(0, 2), st.sampled_from(["OK.", "Yes.", LONG, "guessable", "random"]), st.sampled_from("ab")
)


@given(steps=st.lists(STEP, max_size=14), memories_change=st.booleans())
def test_interleaved_look_alike_chats_get_exactly_their_own_reasoning(new_bench, steps, memories_change):
    """With memories that change, a miss is allowed. Someone else's reasoning, or another turn's, never is."""
    bench = new_bench(kind=WideBench)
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
