"""The small guards of matching. Each case fails if one of them is switched off."""

import pytest

from reasoning_relay.core.matching.clock import Clocks
from reasoning_relay.core.matching.keys import is_unguessable
from reasoning_relay.core.open_webui.prompts import is_background_task, take_off_templates
from tests.support.bench import WideBench
from tests.support.wire import assistant, call, chat_stream, result, system, user
from tests.unit.test_matching import LONG, NOW, bearer, cited, memory, picture

TEA, COFFEE = memory("tea"), memory("coffee")
A, B, HI, YES = user("a"), user("b"), assistant("Hi."), assistant("Yes.")
CHAT_1, CHAT_2 = ({"headers": {"X-OpenWebUI-Chat-Id": id}} for id in "12")
USER_HEADERS = [f"X-OpenWebUI-User-{part}" for part in ("Jwt", "Email", "Name")]
RANDOM, PAGES = call(), [call("call_0", arguments=f'{{"page": {page}}}') for page in range(3)]
STEP, STEPS = [assistant("", RANDOM), result(RANDOM)], [[assistant("", made), result(made)] for made in PAGES]
FUSED = [assistant("", PAGES[2]), *map(result, PAGES)]
CODE = "\n#### Code Interpreter\n\nYou have access to a Python code interpreter."
RUN, OUTPUT = "<code_interpreter>1</code_interpreter>", "<code_interpreter_output>1</code_interpreter_output>"


@pytest.fixture
def bench():
    return WideBench()


def answer(bench, history, thought, **options):
    """The model gives the last message of the history."""
    stream = chat_stream(thought, history[-1]["content"], *history[-1].get("tool_calls", ()), size=9999)
    bench.chat(history[:-1], stream, **options)


def play(bench, history, name="R", **options):
    """The model gives each assistant message in turn, with the thoughts R0, R1 and so on."""
    for number, at in enumerate(at for at, message in enumerate(history) if message["role"] == "assistant"):
        answer(bench, history[: at + 1], f"{name}{number}", **options)


def ask(bench, history, **options):
    return bench.chat([*history, user("Why?")], **options)


CHANGES = {  # the chat as it was played, as it comes back, and what its last reply gets
    "spacing around prompts": ([system("S\n"), user(" a\0"), HI], [system("S"), A, HI], "R0"),
    "a respaced earlier answer": ([A, assistant("H i."), B, YES], [A, HI, B, YES], "R1"),
    "a system image": ([picture("1") | {"role": "system"}, A, HI], [picture("2") | {"role": "system"}, A, HI], None),
    "the client's own thought": ([A, HI | {"reasoning": "hers"}, B, YES], [A, HI | {"reasoning": "his"}, B, YES], None),
    "a call to another tool": ([A, assistant("", call("c1", "hers"))], [A, assistant("", call("c1", "his"))], None),
    "an earlier call's arguments": ([A, *STEPS[0], B, YES], [A, *STEPS[1], B, YES], None),
    "fused after another turn": ([B, B, A, *STEPS[0], *STEPS[1], *STEPS[2]], [A, B, A, *FUSED], None),
    "two ids are not fused": ([A, *STEP, *STEPS[0]], [A, STEPS[0][0], STEP[1], STEPS[0][1]], None),
    "an empty reply has no footer": ([A, assistant("")], [A, HI], None),
    "a call is not an empty reply": ([A, *STEP], [A, assistant("")], None),
    "code output": ([A, assistant(RUN)], [A, assistant(RUN + OUTPUT)], "R0"),
    "text after code output": ([A, assistant(RUN + OUTPUT + "Yes.")], [A, assistant(RUN + OUTPUT + "No.")], None),
    "documents and code": ([cited("a" + CODE, "her file"), HI], [user("a" + CODE), HI], None),
    "a template's wording": ([user("Hers. <context><source/></context> a"), HI], [A, HI], None),
    "a task with no sources": ([user("### Task: hers <context></context> a"), HI], [A, HI], None),
    **{
        f"<{tag}>": ([A, assistant(f"<{tag}>x</{tag}>Hi.")], [A, HI], "R0")
        for tag in ("think", "thinking", "reason", "reasoning", "thought", "Thought")
    },
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_a_reply_outlives(bench, change):
    played, returned, expected = CHANGES[change]
    play(bench, played)
    assert ask(bench, returned).reasoning()[-1] == expected


@pytest.mark.parametrize("before", [[A, assistant("Edited."), B, HI], [A, YES, B, assistant("Edited.")]])
def test_a_chat_id_needs_only_the_question_and_the_position(bench, before):
    play(bench, [A, YES, B, HI, user("c"), assistant("No.")], **CHAT_1)
    assert ask(bench, [*before, user("c"), assistant("No.")], **CHAT_1).reasoning()[-1] == "R2"


def test_long_twins_that_were_given_different_reasoning_are_rivals():
    bench, history = WideBench(), [A, HI, B, assistant(LONG)]
    answer(bench, [cited("a", "her file"), HI], "hers", **CHAT_1)
    answer(bench, history, "his")
    answer(bench, history, "it quotes hers", **CHAT_1)
    assert ask(bench, history).reasoning() == [None, "his"]


def test_a_chat_id_that_two_inputs_have_claimed_is_void(bench):
    answer(bench, [TEA, A, HI], "with tea", **CHAT_1)
    answer(bench, [COFFEE, A, HI], "with coffee", **CHAT_1)
    answer(bench, [memory("milk"), A, YES], "another answer", **CHAT_1)
    found = [ask(bench, history, **CHAT_1).reasoning() for history in ([TEA, A, HI], [A, HI], [A, YES])]
    assert found == [["with tea"], [None], ["another answer"]]


def test_a_miss_says_that_a_call_id_is_repeated(bench):
    for prompt in (TEA, COFFEE):
        answer(bench, [prompt, A, STEP[0]], "R")
    assert ask(bench, [A, *STEP]).reasons == ["another reply has the same call id"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_miss_is_explained_by_the_nearest_twin(bench, order):
    for history in [[TEA, A, HI], [COFFEE, B, HI], [TEA, B, A, HI]][::order]:
        play(bench, history)
    assert ask(bench, [COFFEE, A, HI]).reasons == ["the system prompt differs"]


def test_a_miss_says_that_the_store_cannot_be_read(bench):
    play(bench, [TEA, A, assistant(LONG)])
    bench.relay.store.is_complete = False
    assert ask(bench, [COFFEE, A, assistant(LONG), B, HI]).reasons == ["the store cannot be read"] * 2


def test_a_prompt_whose_clock_has_grown_old_is_the_same_after_a_restart(bench):
    play(bench, history := [system("It is 2027-01-03 10:07."), A, HI], at=NOW)
    assert ask(WideBench(store=bench.relay.store), history, at=NOW + 600).reasoning() == ["R0"]


@pytest.mark.parametrize("text", ["2027-01-02", "2027-01-04", "2027-01-03 3:52 pm", "10:08 on Sunday, 3 January 2027"])
def test_it_is_a_clock(text):
    assert Clocks().read(text, NOW).utc_offsets


@pytest.mark.parametrize(
    "text", ["10:07", "Sunday", "2027-01-03 09:59", "12027-01-03", "2027-01-031", "January 9, 2027", "March 3, 2027"]
)
def test_it_is_no_clock(text):
    assert not Clocks().read(text, NOW).utc_offsets


def test_a_date_is_not_taken_for_a_clock_long_after_it_was_today():
    clocks = Clocks()
    assert [bool(clocks.read("2027-01-03", NOW + days * 86400).utc_offsets) for days in (0, 7)] == [True, False]


@pytest.mark.parametrize("name", ["f", "lookup"])
def test_which_ids_have_a_random_run(name):
    ids = ["aBcDeFgHiJ", "x7k2f9qa", "20270103100700123", "step12abc", "a1a1a1a1", "a1B2c3", "_" * 200 + "x7k2m9qa"]
    assert [id for id in ids if is_unguessable(id, name)] == ids[:2]


@pytest.mark.parametrize(
    ("made", "kept", "expected"),
    [
        *[(made, kept, "R0") for made, kept in (("", "{}"), ("[-0]", "[0]"), ('["a\nb"]', '["a\\nb"]'))],
        *[(broken, broken, "R0") for broken in ("{'a':", "lookup(a)", "{[1]: 2}", "[" * 20_000, "-" * 20_000 + "a")],
        ("{}" * 100 + "[1]", "{}" * 100 + "[2]", None),
    ],
    ids=lambda value: str(value)[:12],
)
def test_odd_arguments(bench, made, kept, expected):
    play(bench, [A, assistant("", call("c1", arguments=made))])
    assert ask(bench, [A, assistant("", call("c1", arguments=kept))]).reasoning() == [expected]


def test_no_warning_quotes_the_arguments(bench, recwarn):
    play(bench, [A, assistant("", call("c1", arguments=r"{'path': 'C:\docs'}"))])
    assert not recwarn


@pytest.mark.parametrize("text", ["What is <context>this</context> for?", "<context>a file</context>", CODE])
def test_what_only_looks_like_a_template_is_the_users_own(text):
    assert take_off_templates(text) == (text, [])


def test_a_query_that_is_not_repeated_stays_in_the_question(bench):
    play(bench, [cited("<user_query>hers</user_query> a", "<source/>"), HI])
    assert ask(bench, [A, HI]).reasoning() == [None]


@pytest.mark.parametrize("later", [[STEP[1], B], [STEP[1], YES, picture("mine")]])
def test_only_an_image_straight_after_a_tool_result_stays_in_the_turn(later):
    play(bench := WideBench("rules: [{turns: current}]"), [A, *STEP])
    assert bench.chat([A, STEP[0], *later]).reasoning()[0] is None


def test_which_requests_are_background_tasks():
    task = user("### Task:\nA title.\n<chat_history><context>a file</context></chat_history>")
    assert is_background_task({"messages": [TEA, task]})
    assert not is_background_task({"messages": [task], "stream": True})
    assert not is_background_task({"messages": [task, HI, B]})


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        ({"url": "https://llm.test/v1/chat/completions?api-version=1&alt=sse&beta=true"}, {}, "R0"),
        ({"headers": {"X-OpenWebUI-User-Email": "Ann@x "}}, {"headers": {"X-OpenWebUI-User-Email": "ann@x"}}, "R0"),
        (bearer(1, issuer=""), bearer(2, issuer=""), None),
        *[
            ({"headers": {name: "a"}}, {"headers": {name: "b"}}, None)
            for name in ("x-goog-api-key", "ocp-apim-subscription-key", *USER_HEADERS)
        ],
    ],
)
def test_what_makes_another_scope(bench, first, later, expected):
    play(bench, [A, *STEP], **first)
    assert ask(bench, [A, *STEP], **later).reasoning() == [expected]


@pytest.mark.parametrize("chat", ["local", "local:", "local:undefined", "None", "null"])
def test_an_id_that_many_chats_share_is_no_evidence(bench, chat):
    play(bench, [TEA, A, HI], headers={"X-OpenWebUI-Chat-Id": chat})
    assert ask(bench, [COFFEE, A, HI], headers={"X-OpenWebUI-Chat-Id": chat}).reasoning() == [None]
