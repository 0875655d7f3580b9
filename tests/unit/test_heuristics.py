"""The small guards of matching. Each case fails if one of them is switched off."""

import json
from dataclasses import replace

import pytest

from reasoning_relay.core.matching.clock import split_moments
from reasoning_relay.core.matching.fingerprint import fingerprint, unguessable
from reasoning_relay.core.matching.format1 import Asked, Prompt
from reasoning_relay.core.matching.record import TWINS, Record
from reasoning_relay.core.model import Call
from reasoning_relay.core.open_webui.prompts import is_background_task, take_off_templates
from tests.support.bench import Bench
from tests.support.wire import OPEN_WEBUI, assistant, call, chat_stream, result, system, tickets_in, user
from tests.unit.test_matching import LONG, NOW, bearer, cited, memory, picture
from tests.unit.test_tickets import UNKNOWN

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
    return Bench()


def answer(bench, history, thought, **options):
    """The model gives the last message of the history. Returns its tickets."""
    stream = chat_stream(thought, history[-1]["content"], *history[-1].get("tool_calls", ()), size=9999)
    return tickets_in(bench.chat(history[:-1], stream, **options).delivered.body)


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
    "an older tool result": ([A, *STEPS[0], *STEP, YES], [A, STEPS[0][0], result(PAGES[0], "cut"), *STEP, YES], "R2"),
    "text added to the secret before": ([TEA, A, *STEP, YES], [COFFEE, A, assistant("So", RANDOM), STEP[1], YES], None),
    "steps fused late": ([A, *STEPS[0], *STEPS[1], *STEPS[2]], [A, *FUSED], "R0\nR1\nR2"),
    "fused after another turn": ([B, B, A, *STEPS[0], *STEPS[1], *STEPS[2]], [A, B, A, *FUSED], None),
    "two ids are not fused": ([A, *STEP, *STEPS[0]], [A, STEPS[0][0], STEP[1], STEPS[0][1]], None),
    "a step dropped, not fused": ([A, *STEPS[0], assistant(LONG, PAGES[1])], [A, assistant(LONG, PAGES[1])], "R1"),
    "an empty reply has no footer": ([A, assistant("")], [A, HI], None),
    "a call is not an empty reply": ([A, *STEP], [A, assistant("")], None),
    "code output": ([TEA, A, assistant(LONG)], [COFFEE, A, assistant(LONG + OUTPUT)], "R0"),
    "text after code output": ([A, assistant(RUN + OUTPUT + "Yes.")], [A, assistant(RUN + OUTPUT + "No.")], None),
    "code that has run is not cut": ([A, assistant(RUN + OUTPUT + "Yes.")], [A, assistant(RUN)], None),
    "length is in bytes": ([TEA, A, assistant("潮" * 250)], [COFFEE, A, assistant("潮" * 250)], "R0"),
    "documents and code": ([cited("a" + CODE, "her file"), HI], [user("a" + CODE), HI], None),
    "a template's wording": ([user("Hers. <context><source/></context> a"), HI], [A, HI], None),
    "a task with no sources": ([user("### Task: hers <context></context> a"), HI], [A, HI], None),
    "a long text, its ticket lost": ([A, assistant(LONG)], [A, assistant(LONG, reasoning_details=[UNKNOWN])], None),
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


@pytest.mark.parametrize("options", [CHAT_1, {"headers": OPEN_WEBUI}], ids=["chat id", "ticket"])
def test_a_secret_vouches_for_a_chain_of_short_replies_that_had_no_ticket(bench, options):
    tickets = answer(bench, [TEA, A, HI], "R0", **options)
    first, rest = (
        HI if options is CHAT_1 else HI | {"reasoning_details": tickets},
        [B, YES, user("c"), assistant("No.")],
    )
    answer(bench, [TEA, A, first, *rest[:2]], "R1")
    answer(bench, [TEA, A, first, *rest], "R2")
    assert ask(bench, [COFFEE, A, first, *rest], **options).reasoning() == ["R0", "R1", "R2"]


def test_a_secret_does_not_vouch_for_the_reply_after_its_twin(bench):
    answer(bench, [COFFEE, A, HI], "his", **CHAT_1)
    play(bench, [TEA, A, HI, B, YES])
    assert ask(bench, [COFFEE, A, HI, B, YES], **CHAT_1).reasoning() == ["his", None]


def test_a_regenerated_secret_still_vouches_for_the_reply_after_the_first(bench):
    play(bench, [TEA, A, assistant(LONG), B, YES])
    answer(bench, [TEA, A, assistant(LONG)], "regenerated")
    assert ask(bench, [COFFEE, A, assistant(LONG), B, YES]).reasoning() == ["R0", "R1"]


@pytest.mark.parametrize("before", [[A, assistant("Edited."), B, HI], [B, HI], [A, YES, B, assistant("Edited.")]])
def test_a_chat_id_needs_the_same_depth_or_the_same_reply_before(bench, before):
    play(bench, [A, YES, B, HI, user("c"), assistant("No.")], **CHAT_1)
    assert ask(bench, [*before, user("c"), assistant("No.")], **CHAT_1).reasoning()[-1] == "R2"


@pytest.mark.parametrize("returned", [[B, assistant("Hi.", PAGES[0])], [A, HI]], ids=["new question", "call dropped"])
def test_the_next_reply_names_one_that_has_changed_and_is_hidden_in_a_crowd(bench, returned):
    play(bench, [TEA, A, assistant("Hi.", PAGES[0]), B, *STEP])
    for number in range(TWINS):
        answer(bench, [memory(number), A, assistant("Hi.", PAGES[0])], "a stranger's")
    assert ask(bench, [COFFEE, *returned, B, *STEP]).reasoning() == ["R0", "R1"]


def test_the_next_reply_does_not_override_a_proof(bench):
    answer(bench, [COFFEE, A, HI], "his")
    play(bench, [TEA, A, HI, B, assistant(LONG)])
    assert ask(bench, [COFFEE, A, HI, B, assistant(LONG)]).reasoning()[0] == "his"


def test_a_reply_that_anyone_can_prove_does_not_name_the_one_before_it(bench):
    answer(bench, [cited("a", "her file"), HI], "hers", **CHAT_1)
    answer(bench, [A, HI, B, YES], "made without hers", model="other", **CHAT_1)
    assert ask(bench, [A, HI, B, YES]).reasoning() == [None, None]


def test_long_twins_that_were_given_different_reasoning_are_rivals():
    bench, history = Bench("rules: [{ticket: false}]"), [A, HI, B, assistant(LONG)]
    answer(bench, [cited("a", "her file"), HI], "hers", **CHAT_1)
    answer(bench, history, "his")
    answer(bench, history, "it quotes hers", **CHAT_1)
    assert ask(bench, history).reasoning() == [None, "his"]


def test_long_twins_that_differ_only_in_the_clock_are_no_rivals(bench):
    for clock in ("10:06", "10:07"):
        answer(bench, [system(f"It is {clock}."), A, assistant(LONG)], clock, at=NOW)
    assert ask(bench, [COFFEE, A, assistant(LONG)]).reasoning() == ["10:07"]


@pytest.mark.parametrize("text", ["\n".join(f"- Tide {n} is at six." for n in range(60)), LONG + "So it says. " * 9])
def test_an_answer_that_is_mostly_copied_is_no_secret(bench, text):
    question = cited("Quote it.", text.replace("\n", "\n\n").removesuffix("So it says. " * 9))
    play(bench, [TEA, question, assistant(text)])
    assert ask(bench, [COFFEE, question, assistant(text)]).reasoning() == [None]


def test_among_twins_the_same_inputs_and_ones_own_chat_beat_the_newest(bench):
    play(bench, [TEA, A, HI, B, assistant(LONG)], **CHAT_1)
    answer(bench, [COFFEE, A, HI], "newer", **CHAT_1)
    assert ask(bench, [TEA, A, HI], **CHAT_1).reasoning() == ["R0"]
    for thought, chat in (("mine", CHAT_1), ("newer", CHAT_2)):
        answer(bench, [B, YES, A, assistant(LONG.upper())], thought, **chat)
    assert ask(bench, [A, assistant(LONG.upper())], **CHAT_1).reasoning() == ["mine"]


def test_fused_steps_are_found_in_a_crowd(bench):
    play(bench, [A, *STEPS[0], *STEPS[1], *STEPS[2]])
    for number in range(TWINS):
        answer(bench, [user(f"Question {number}"), STEPS[2][0]], "a stranger's")
    assert ask(bench, [A, *FUSED]).reasoning() == ["R0\nR1\nR2"]


def test_a_ticket_settles_a_repeated_call_id_and_a_damaged_record_is_a_miss(bench):
    mine, _ = (answer(bench, [question, STEP[0]], question["content"], headers=OPEN_WEBUI) for question in (A, B))
    history = [user("c"), STEP[0] | {"reasoning_details": mine}, STEP[1]]
    assert ask(bench, [user("c"), *STEP]).reasons == ["another reply has the same call id"]
    assert ask(bench, history).reasoning() == ["a"]
    for record in bench.relay.store.records():
        bench.relay.store.put(replace(record, payload=b"", unlocked={}))
    assert ask(bench, history).reasoning() == [None]


def test_a_ticket_that_comes_twice_is_used_once_and_another_models_is_not_called_deleted(bench):
    one, two = (answer(bench, [A, message], message["content"], headers=OPEN_WEBUI) for message in (HI, YES))
    history = [A, HI | {"reasoning_details": one}, B, YES | {"reasoning_details": one + two}]
    assert ask(bench, history).reasoning() == ["Hi.", "Yes."]
    assert ask(bench, [A, HI, *history[2:]], model="other").reasons[0] == "another model"


def test_a_miss_after_a_secret_says_why(bench):
    play(bench, [TEA, A, *STEP, B, YES])
    answer(bench, [memory("milk"), A, *STEP, B, YES], "a rival")
    assert ask(bench, [COFFEE, A, *STEP, B, YES]).reasons[1] == "another chat asked the same at this point"
    assert ask(bench, [TEA, A, *STEP, A, YES]).reasons[1] == "the question differs"
    assert ask(bench, [TEA, A, STEP[0], result(RANDOM, "0"), B, YES]).reasons[1] == "an earlier message differs"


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
    play(bench, history := [system("It is 10:07."), A, HI], at=NOW)
    assert ask(Bench(store=bench.relay.store), history, at=NOW + 600).reasoning() == ["R0"]


@pytest.mark.parametrize("text", ["10:08", "2027-01-02", "2027-01-04", "3:52 pm", "12:07 pm"])
def test_it_is_now_somewhere(text):
    assert split_moments(text, NOW) == ("#", [(text, True)])


@pytest.mark.parametrize(
    "text", ["09:59", "3:52 am", "110:07", "12027-01-03", "2027-01-031", "January 9, 2027", "March 3, 2027"]
)
def test_it_is_now_nowhere(text):
    assert not any(moment.is_now for moment in split_moments(text, NOW)[1])


@pytest.mark.parametrize("name", ["f", "lookup"])
def test_which_ids_have_a_random_run(name):
    ids = ["aBcDeFgHiJ", "x7k2f9qa", "20270103100700123", "step12abc", "a1a1a1a1", "a1B2c3", "_" * 200 + "x7k2m9qa"]
    assert [id for id in ids if unguessable(Call(id, name, "{}"))] == ids[:2]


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
    play(bench := Bench("rules: [{turns: current}]"), [A, *STEP])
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


def store_in_format1(bench, messages, thought="old", **options):
    """Files the last message as release 0.1.0 did."""
    history = Bench().chat(messages, **options).exchange.history
    scope, place = history.scope, history.old_places[len(messages) - 1]
    sources, _, own = place.text.rpartition("</context>")
    lines = [scope.key("text", own.strip().split("\n")[at])[:8] for at in (0, -1)]
    asked = Asked(len(place.text), scope.key("text", place.text)[:16], *lines, len(sources.rstrip()))
    last, payload = history.messages[-1], {"reasoning_content": thought}
    shape = fingerprint(history.visible(last.text), last.calls)
    keys = thought, history.shape_key(shape), place.exact_key(shape), *map(history.call_key, last.calls)
    record = Record(thought, keys, 1, history.format1_source, "loop", "", scope.chat, json.dumps(payload).encode())
    bench.relay.store.put(replace(record, format1=Prompt(place.context, asked, asked)))


@pytest.mark.parametrize(
    ("written", "returned", "expected"),
    [
        *[([A, HI], [user(text), HI], "old") for text in ("A template\na", "a\nA template")],
        *[([A, HI], [user(text), HI], None) for text in ("not a", "a or b")],
        ([user(""), HI], [user("<b>"), HI], None),
        ([cited("a", "one"), HI], [cited("a", "one\ntwo"), HI], "old"),
        ([TEA, A, assistant(LONG)], [COFFEE, cited("a", "one"), assistant(LONG)], "old"),
        ([TEA, cited("a", "one"), assistant(LONG)], [COFFEE, B, assistant(LONG)], None),
        ([TEA, cited("a\nhers alone\nb", "one"), assistant(LONG)], [COFFEE, user("a\nb"), assistant(LONG)], None),
        ([TEA, A, HI], [COFFEE, A, HI], None),
        ([A, STEP[0]], [B, assistant("", call(RANDOM["id"], "another"))], None),
        ([memory("2027-01-01"), A, HI], [memory("2027-01-02"), A, HI], None),
    ],
)
def test_what_a_reply_of_format_1_outlives(bench, written, returned, expected):
    store_in_format1(bench, written)
    assert ask(bench, returned).reasoning() == [expected]


def test_a_reply_of_format_1_has_no_lock_and_so_needs_its_question_its_chat_and_the_whole_store(bench):
    store_in_format1(bench, [A, HI], **CHAT_1)
    store_in_format1(bench, [B, YES], "no chat")
    assert ask(bench, [B, HI], **CHAT_1).reasoning() == ask(bench, [A, HI], **CHAT_2).reasoning() == [None]
    bench.relay.store.is_complete = False
    assert ask(bench, [B, YES]).reasoning() == [None]


def test_a_reply_of_format_1_is_sealed_for_its_own_model_in_time_to_be_named(bench):
    store_in_format1(bench, [A, HI])
    answer(bench, [A, HI, B, assistant(LONG)], "another model's", model="other")
    assert ask(bench, [A, YES, B, assistant(LONG)]).reasoning() == [None, None]
    answer(bench, [A, HI, B, STEP[0]], "new")
    assert ask(bench, [user("Edited."), HI, B, *STEP]).reasoning() == ["old", "new"]
