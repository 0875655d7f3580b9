"""Text reasoning, and what each rule key does with it."""

import json

import pytest

from tests.support.bench import Bench
from tests.support.wire import assistant, call, chat_body, chat_stream, delta, deltas, ollama_stream, result, user

EXACT = '\n  naïve 北京 😀 "quoted" \\ \x00 \u2028 trailing \n'


def two_turns(bench, **options):
    """A finished turn with a call and an answer, and a running one. Returns the request that holds them all."""
    first, second = call(), call()
    history = [
        user("a"),
        assistant("", first),
        result(first),
        assistant("One."),
        user("b"),
        assistant("", second),
        result(second),
    ]
    bench.chat(history[:1], chat_stream("R1", "", first, **options))
    bench.chat(history[:3], chat_stream("R2", "One.", **options))
    bench.chat(history[:5], chat_stream("R3", "", second, **options))
    return bench.chat(history, tools=[])


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning", "thinking"])
@pytest.mark.parametrize("streamed", [True, False])
def test_reasoning_returns_exactly_in_the_field_it_came_in(field, streamed):
    bench, made = Bench(), call("c1")
    response = (
        chat_stream(EXACT, "", made, field=field) if streamed else chat_body(assistant("", made, **{field: EXACT}))
    )
    bench.chat([user("a")], response)
    turn = bench.chat([user("a"), assistant("", made), result(made)])
    assert turn.body["messages"] == [user("a"), assistant("", made, **{field: EXACT}), result(made)]
    assert turn.exchange.report.line("llm.test") == "model-a: restored 1"


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ("all", ["R1", "R2", "R3"]),
        ("current", [" ", " ", "R3"]),
        ("tool_calls", ["R1", " ", "R3"]),
        ("none", [" "] * 3),
    ],
)
def test_what_turns_leaves_out_gets_the_filler(turns, expected):
    assert two_turns(Bench(f'rules: [{{turns: {turns}, on_miss: " "}}]')).reasoning() == expected


@pytest.mark.parametrize("streamed", [True, False])
def test_each_of_several_choices_is_remembered(streamed):
    bench = Bench()
    stream = [
        delta({"reasoning_content": "R0"}, index=0),
        delta({"content": "Zero."}, "stop", index=0),
        delta({"reasoning_content": "R1"}, index=1),
        delta({"content": "One."}, "stop", index=1),
    ]
    whole = chat_body(assistant("Zero.", reasoning_content="R0"), assistant("One.", reasoning_content="R1"))
    bench.chat([user("a")], stream if streamed else whole, n=2)
    assert [bench.chat([user("a"), assistant(text), user("b")]).reasoning() for text in ("Zero.", "One.")] == [
        ["R0"],
        ["R1"],
    ]


def test_azure_has_the_model_in_its_path():
    bench, url = Bench(), "https://gateway.test/openai/deployments/my%20model/chat/completions?api-version=1"
    bench.send({"messages": [user("a")], "stream": True}, chat_stream("R", "Hi."), url=url)
    turn = bench.send({"messages": [user("a"), assistant("Hi."), user("b")]}, url=url)
    assert (turn.reasoning(), turn.exchange.report.line("llm.test")) == (["R"], "my model: restored 1")


@pytest.mark.parametrize("host", ["localhost:11434", "llm.test"])
@pytest.mark.parametrize("streamed", [True, False])
def test_ollama(host, streamed):
    bench, made = Bench(host=host, path="/api/chat"), {"function": {"name": "f", "arguments": {"q": 1}}}
    whole = json.dumps({"message": assistant("", made, made, thinking="R"), "done": True}, indent=1).encode()
    bench.chat([user("a")], ollama_stream("R", "", made, made) if streamed else whole)
    sent = assistant("", {"id": "call_1", **made}, {"id": "call_2", **made})
    assert bench.chat([user("a"), sent]).body["messages"][1] == sent | {"thinking": "R"}


def test_text_goes_out_under_the_rule_s_field_whoever_supplied_it():
    bench = Bench("rules: [{field: reasoning}]")
    assert two_turns(bench).reasoning("reasoning") == ["R1", "R2", "R3"]
    turn = bench.chat([user("z"), assistant("Hi.", reasoning_content="mine"), user("b")])
    assert turn.body["messages"][1] == assistant("Hi.", reasoning="mine")


def test_the_client_s_own_reasoning_wins_and_its_bytes_go_on():
    bench = Bench(host="api.deepseek.com")
    bench.chat([user("a")], chat_stream("R", "Hi."))
    turn = bench.chat([user("a"), assistant("Hi.", reasoning_content="mine"), user("b")])
    assert turn.untouched
    assert turn.outcomes == ["kept"]


@pytest.mark.parametrize("blank", [None, "", " "])
def test_a_client_s_blank_is_no_reasoning(blank):
    bench, made = Bench(), call()
    bench.chat([user("a")], chat_stream("R", "", made))
    assert bench.chat([user("a"), assistant("", made, reasoning_content=blank), result(made)]).reasoning() == ["R"]


@pytest.mark.parametrize(("host", "expected"), [("llm.test", ""), ("api.moonshot.ai", " ")])
def test_empty_reasoning_is_a_hit_and_is_padded_where_empty_is_refused(host, expected):
    bench, made = Bench(host=host), call("c1")
    bench.chat([user("a")], chat_stream("", "", made))
    turn = bench.chat([user("a"), assistant("", made), result(made)])
    assert (turn.reasoning(), turn.outcomes) == ([expected], ["restored"])


@pytest.mark.parametrize(
    ("rules", "filler", "line"), [("", None, "missed 1"), ('rules: [{on_miss: "."}]', ".", "filled 1")]
)
def test_a_miss_keeps_every_message_and_shows(rules, filler, line):
    made = call("c1")
    turn = Bench(rules).chat([user("a"), assistant("", made), result(made)])
    assert (turn.reasoning(), len(turn.body["messages"])) == ([filler], 3)
    report = turn.exchange.report
    assert report.line("llm.test") == f"model-a: {line}; loop {report.loop[:4]} at llm.test: never seen"


def test_an_echoed_filler_is_not_stored_as_reasoning():
    bench, made = Bench('rules: [{on_miss: "(lost)"}]'), call()
    bench.chat([user("a")], chat_stream("(lost)", "", made))
    assert bench.chat([user("a"), assistant("", made), result(made)]).outcomes == ["filled"]


def test_a_strict_host_gets_nothing_stored_for_another_model_and_loses_the_field_it_refuses():
    bench = Bench(host="api.groq.com")
    bench.chat([user("a")], chat_stream("R", "Hi."))
    for sent, got in ((None, {}), ("mine", {"reasoning": "mine"})):
        turn = bench.chat([user("a"), assistant("Hi.", reasoning_content=sent), user("b")], model="other")
        assert turn.body["messages"][1] == assistant("Hi.", **got)


@pytest.mark.parametrize(
    ("content", "visible"),
    [
        ("<think>\nR\n</think>\n\nHi.", "Hi."),
        ("◁think▷R◁/think▷Hi.", "Hi."),
        ('<reasoning effort="2">R</reasoning>Hi.', "Hi."),
        ("<|begin_of_thought|>R<|end_of_thought|>Hi.", "Hi."),
        ("[T]R[/T]Hi.", "Hi."),
        ("<think>R</think>One.<reason>S</reason>Two.", "One.Two."),
    ],
)
def test_inline_tags_go_back_as_they_came(content, visible):
    bench = Bench('rules: [{tags: ["[T]", "[/T]"]}]')
    bench.chat([user("a")], chat_stream(None, content))
    assert bench.chat([user("a"), assistant(visible), user("b")]).body["messages"][1] == assistant(content)
    assert bench.chat([user("a"), assistant(content), user("b")]).untouched
    assert bench.chat([user("a"), assistant(visible), user("b")], model="other").untouched


def test_a_strip_rule_removes_leading_tags_but_not_a_quoted_one():
    quoted = assistant("Write <think>x</think> like so.")
    turn = Bench("rules: [{strip: tags}]").chat([user("a"), assistant("<think>R</think>hi"), user("b"), quoted])
    assert turn.body["messages"][1::2] == [assistant("hi"), quoted]


def test_a_quoted_tag_that_the_client_kept_is_not_doubled():
    bench, text = Bench(), "Write <think>x</think> like so."
    bench.chat([user("a")], chat_body(assistant(text)))
    assert bench.chat([user("a"), assistant(text), user("b")]).untouched


@pytest.mark.parametrize(
    ("budget", "expected"), [("0", [" ", " ", "R3"]), ("30", [" ", " ", "R3"]), ("1kB", ["R1", "R2", "R3"])]
)
def test_a_budget_leaves_out_whole_older_turns_and_never_the_running_one(budget, expected):
    turn = two_turns(Bench(f'rules: [{{budget: {budget}, on_miss: " "}}]'))
    assert turn.reasoning() == expected


def test_the_running_turn_does_not_count_against_the_budget():
    assert two_turns(Bench("rules: [{budget: 60}]")).reasoning() == ["R1", "R2", "R3"]


def test_markup_that_the_client_cut_from_an_answer_is_not_turned_into_reasoning():
    bench, answer = Bench(host="api.groq.com"), "<fault><reason>timeout</reason></fault>"
    bench.chat([user("a")], chat_stream(None, answer))
    assert bench.chat([user("a"), assistant("<fault></fault>"), user("b")]).body["messages"][1] == assistant(answer)


def test_an_answer_that_opens_with_a_tag_still_gets_its_reasoning():
    bench, answer = Bench(host="api.deepseek.com"), "<think>x</think> is the tag."
    bench.chat([user("a")], chat_stream("R", answer))
    sent = bench.chat([user("a"), assistant(answer), user("b")]).body["messages"][1]
    assert sent == assistant(answer, reasoning_content="R")


def test_set_adds_only_what_the_client_left_unset():
    bench = Bench("rules: [{set: {thinking.keep: all, thinking: {type: enabled}, top: 1}}, {set: {top: null}}]")
    assert bench.chat([user("a")]).body == {
        "model": "model-a",
        "messages": [user("a")],
        "stream": True,
        "thinking": {"keep": "all", "type": "enabled"},
    }
    assert bench.chat([user("a")], thinking={"type": "disabled", "keep": "none"}).untouched
    assert bench.chat([user("a")], thinking={"keep": None}).body["thinking"] == {"keep": "all", "type": "enabled"}
    assert bench.chat([user("a")], thinking=False).untouched


def test_everything_else_keeps_its_value():
    bench = Bench("rules: [{strip: reasoning}]")
    bench.chat([user("a")], chat_stream("R", "Hi."))
    odd = b'[1.10, 1E5, 123456789012345678901234567890, "\\ud83d", "\\u00e9"]'
    message = b'{"role":"assistant","content":"Hi.","reasoning":null,"extra":%s}' % odd
    body = bench.send(b'{"model":"model-a","messages":[{"role":"user","content":"a"},%s]}' % message).body
    assert body["messages"][1] == assistant("Hi.", extra=json.loads(odd), reasoning_content="R")


def test_an_emoji_split_between_two_events_is_whole_again():
    bench = Bench()
    halves = [
        b'data: {"choices":[{"delta":{"%s":"%s"}}]}\n\n' % (key, half)
        for key in (b"reasoning", b"content")
        for half in (b"\\ud83d", b"\\ude00")
    ]
    bench.chat([user("a")], [*halves, *deltas()])
    assert bench.chat([user("a"), assistant("😀"), user("b")]).reasoning("reasoning") == ["😀"]


def test_a_model_s_name_cannot_forge_a_log_line():
    assert (
        Bench().chat([user("a")], model="m\n\x1b[2Jx").exchange.report.line("llm.test")
        == r"m\n\x1b[2Jx: no earlier replies"
    )


class TestWhatCountsAsLost:
    OLD = (user("a"), assistant("From before the relay."), user("b"))

    def lost(self, turn):
        return [verdict.lost for verdict in turn.exchange.report.verdicts]

    @pytest.mark.parametrize(("thought", "is_lost"), [("R", True), (None, False)])
    def test_an_unknown_reply_of_a_model_that_reasons(self, thought, is_lost):
        (bench := Bench()).chat(list(self.OLD), chat_stream(thought, "y"))
        assert self.lost(bench.chat([*self.OLD, assistant("y"), user("c")])) == [is_lost, False]

    @pytest.mark.parametrize("elsewhere", [{"model": "other"}, {"url": "https://other.test/v1/chat/completions"}])
    def test_another_models_reasoning_is_no_loss(self, elsewhere):
        (bench := Bench()).chat([user("a")], chat_stream("R", "From before the relay."))
        turn = bench.chat(list(self.OLD), **elsewhere)
        assert (turn.reasons, self.lost(turn)) == (["another model"], [False])

    @pytest.mark.parametrize(("status", "whole_tries"), [(400, 1), (500, 2)])
    def test_what_a_guess_withholds(self, status, whole_tries):
        (bench := Bench()).chat([user("a")], chat_stream("R", "From before the relay."))
        tries = bench.ask(
            lambda body: (status, b"No.") if "reasoning_content" in str(body) else (200, []), list(self.OLD), headers={}
        )
        assert list(map(self.lost, tries)) == [[False]] * whole_tries + [[True]]
