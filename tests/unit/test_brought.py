"""Thoughts that Open WebUI brings, because of the label."""

import asyncio
import json

import pytest

from reasoning_relay.core.matching.record import TWINS
from reasoning_relay.core.pipeline import as_without_the_relay
from tests.support.bench import Bench, request
from tests.support.loops import loop
from tests.support.wire import (
    CHAT,
    OPEN_WEBUI,
    TICKET,
    assistant,
    call,
    chat_body,
    chat_stream,
    deltas,
    error,
    long_thought,
    messages_stream,
    ollama_stream,
    result,
    system,
    user,
)

R, S, SHORT = long_thought("R"), long_thought("S"), "Say hello."
CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}


def ask(bench, history, response=None, **options):
    return bench.chat(history, response, **{"headers": OPEN_WEBUI} | options)


def thinking(thought, text="Hi.", *calls, **fields):
    return assistant(text, *calls, reasoning_content=thought, **fields)


def after(bench, message, **options):
    """What the provider gets of a message in a finished turn, once filters have changed all around it."""
    return ask(bench, [system("Changed."), user("Filtered."), message, user("b")], **options).body["messages"][2]


def signed(text, signature="sig"):
    return [{"type": "reasoning.text", "text": text, "signature": signature, "format": "anthropic-claude-v1"}]


def signed_stream(text, answer="Hi.", *calls, signature="sig"):
    given = [{"reasoning": text, "reasoning_details": signed(text, signature)}, {"content": answer}]
    return deltas(*given, *({"tool_calls": [{"index": 0, **made}]} for made in calls))


def test_a_plain_stream_and_the_next_request_pass_as_their_own_bytes():
    bench, stream = Bench(host="api.deepseek.com"), chat_stream(R, "Hi.")
    assert ask(bench, [user("a")], stream).delivered.body == b"".join(stream)
    turn = ask(bench, [user("a"), thinking(R), user("b")])
    assert turn.untouched and turn.reasons == ["its thought"]
    assert turn.exchange.report.line("api.deepseek.com") == "model-a: restored 1"


@pytest.mark.parametrize(
    ("response", "restored"),
    [
        (chat_stream(f"\n{R}\n", "Hi.", field="reasoning"), {"reasoning": f"\n{R}\n"}),
        (chat_body(assistant("Hi.", reasoning_content=R)), {"reasoning_content": R}),
        (chat_stream(None, f"<think>\n{R}\n</think>Hi."), {"content": f"<think>\n{R}\n</think>Edited."}),
        (chat_body(assistant(f"<think>{R}</think>Hi.")), {"content": f"<think>{R}</think>Edited."}),
        (signed_stream(R), {"reasoning_details": signed(R)}),
    ],
    ids=["another field", "whole", "tags", "whole with tags", "signed"],
)
def test_a_known_thought_opens_its_reply_under_any_key(response, restored):
    bench = Bench()
    ask(bench, [user("a")], response)
    headers = OPEN_WEBUI | {"Authorization": "Bearer rotated"}
    assert after(bench, thinking(R, "Edited."), headers=headers) == assistant("Edited.") | restored


@pytest.mark.parametrize("kind", ["Claude", "GPT"])
def test_over_a_bridge_it_opens_the_signed_reply(kind):
    run = loop("bridged" if kind == "Claude" else "responses", thought=R)
    host, model = ("api.anthropic.com", "claude-opus-5") if kind == "Claude" else ("api.openai.com", "gpt-5-pro")
    bench = Bench(host=host, model=model)
    ask(bench, [user("a")], run.streams[1])
    turn = ask(bench, [user("Filtered."), thinking(R, "Edited."), user("b")])
    assert turn.reasons == ["its thought"] and b"c2lnbmVk" in turn.exchange.forwarded.body
    edited = ask(bench, [user("a"), thinking("Redacted.", "On Rua Augusta."), user("b")])
    assert edited.reasons == ["the user edited its thought"] and not edited.exchange.report.verdicts[0].lost
    assert not any(text in edited.exchange.forwarded.body for text in (b"c2lnbmVk", b"Redacted."))


@pytest.mark.parametrize(
    ("host", "model", "expected"),
    [
        ("llm.test", "m", thinking(R)),
        ("api.deepseek.com", "deepseek-v4-pro", thinking(R)),
        *[(host, "m", assistant("Hi.", reasoning=R)) for host in ("api.groq.com", "api.cerebras.ai", "box:11434")],
        ("api.minimax.io", "MiniMax-M2", assistant(f"<think>{R}</think>Hi.")),
        (
            "api.mistral.ai",
            "magistral-medium",
            assistant(
                [{"type": "thinking", "thinking": [{"type": "text", "text": R}]}, {"type": "text", "text": "Hi."}]
            ),
        ),
        *[(host, "m", assistant("Hi.")) for host in ("api.openai.com", "x.openai.azure.com", "x.azuredatabricks.net")],
        ("generativelanguage.googleapis.com", "gemini-3-pro", assistant("Hi.")),
        *[("llm.test", model, assistant("Hi.")) for model in ("openai/gpt-5.2", "google/gemini-3-pro")],
    ],
)
def test_an_unknown_thought_goes_as_the_host_takes_it(host, model, expected):
    assert after(Bench(host=host, model=model), thinking(R)) == expected


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (chat_stream(S, "Other.", field="reasoning"), assistant("Hi.", reasoning=R)),
        (chat_stream(None, f"<think>{S}</think>Other."), assistant(f"<think>{R}</think>Hi.")),
        (
            deltas({"reasoning": S, "reasoning_details": [{"type": "reasoning.summary", "summary": S}]}),
            assistant("Hi."),
        ),
    ],
    ids=["field", "tags", "summary"],
)
def test_or_as_the_models_replies_have_shown(response, expected):
    ask(bench := Bench(), [user("Another chat.")], response)
    assert after(bench, thinking(R)) == expected


def test_a_known_summary_on_an_unknown_gateway_goes_only_with_its_ciphertext():
    item = {"type": "reasoning", "id": "rs_1", "summary": [{"text": R}], "encrypted_content": "sealed"}
    ask(bench := Bench(), [user("a")], deltas({"reasoning_content": R}, {"reasoning_items": [item], "content": "Hi."}))
    assert after(bench, thinking(R)) == assistant("Hi.", reasoning_items=[item])


@pytest.mark.parametrize("thought", [R, SHORT], ids=["long", "short"])
@pytest.mark.parametrize("elsewhere", [{"model": "other"}, {"url": f"https://other.test{CHAT}"}], ids=["model", "host"])
def test_another_models_thought_stays_behind(thought, elsewhere):
    ask(bench := Bench(), [user("a")], signed_stream(thought))
    history = [user("a"), thinking(thought, reasoning_details=signed(thought)), user("b")]
    turn = ask(bench, history, **elsewhere)
    assert (turn.body["messages"][1], turn.reasons) == (assistant("Hi."), ["another model"])
    assert ask(bench, history).body["messages"][1] == assistant("Hi.", reasoning_details=signed(thought))


def test_also_if_this_model_has_given_the_same_answer_earlier_in_the_chat():
    ask(bench := Bench(), [user("a")], chat_stream("Mine.", "Hi."))
    history = [user("a"), thinking("Mine."), user("Again.")]
    ask(bench, history, chat_stream("Theirs.", "Hi."), url=f"https://other.test{CHAT}")
    assert ask(bench, [*history, thinking("Theirs."), user("b")]).reasoning() == ["Mine.", None]


def test_or_to_the_same_prompt_as_after_regenerate():
    ask(bench := Bench(), [user("a")], chat_stream("Mine.", "Hi."))
    ask(bench, [user("a")], chat_stream("Theirs.", "Hi."), url=f"https://other.test{CHAT}")
    assert ask(bench, [user("a"), thinking("Theirs."), user("b")]).reasoning() == [None]
    assert ask(bench, [user("a"), thinking("Mine."), user("b")]).reasoning() == ["Mine."]


def test_or_has_made_the_same_call_in_another_chat():
    ask(bench := Bench(), [user("Elsewhere.")], chat_stream("Mine.", "", call()))
    ask(bench, [user("a")], chat_stream("Theirs.", "", made := call()), url=f"https://other.test{CHAT}")
    assert ask(bench, [user("a"), thinking("Theirs.", "", made), result(made), user("b")]).reasoning() == [None]


def test_but_its_own_outlasts_a_new_key_although_another_model_has_made_the_same_call():
    ask(bench := Bench(), [user("a")], chat_stream("Theirs.", "", call()), url=f"https://other.test{CHAT}")
    ask(bench, [user("a")], chat_stream("Mine.", "", made := call()))
    bench.key = "sk-new"
    assert ask(bench, [user("a"), thinking("Mine.", "", made), result(made), user("b")]).reasoning() == ["Mine."]


def test_a_strict_host_gets_a_filler_for_it():
    ask(bench := Bench(), [user("a")], chat_stream(R, "Hi."))
    assert after(bench, thinking(R), url=f"https://api.deepseek.com{CHAT}") == thinking(" ")


@pytest.mark.parametrize("question", ["a", "redacted"])
@pytest.mark.parametrize("has_a_call", [False, True])
def test_an_edited_thought_goes_as_edited_without_the_old_signature(question, has_a_call):
    bench, calls = Bench(host="openrouter.ai"), [call()] * has_a_call
    ask(bench, [user("a")], signed_stream(R, "Hi.", *calls))
    said = thinking("Edited.", "Hi.", *calls, reasoning_details=signed(R))  # it keeps the details as they came
    turn = ask(bench, [user(question), said, *map(result, calls), user("b")])
    assert (turn.body["messages"][1], turn.outcomes) == (assistant("Hi.", *calls, reasoning="Edited."), ["restored"])


def test_ciphertext_stays_behind_although_the_question_was_edited_with_the_thought():
    details = [{"type": "reasoning.encrypted", "data": "ciphertext"}]
    ask(bench := Bench(), [user("a")], deltas({"reasoning": R, "reasoning_details": details}, {"content": "Hi."}))
    assert after(bench, thinking("Edited.", reasoning_details=details)) == assistant("Hi.", reasoning="Edited.")
    assert "reasoning_details" in after(Bench(), thinking("Older.", reasoning_details=details))


def test_replies_that_a_bridge_joins_do_not_cost_the_others_their_thoughts():
    bench = Bench(host="api.openai.com", model="gpt-5-pro")
    history = [user("a"), thinking(R), user("b"), thinking(S, "One."), thinking("T", "Two."), user("c")]
    assert [step.brought.text for step in ask(bench, history).exchange.history.steps] == [R, S + "T"]


def test_details_that_the_store_does_not_know_go_on_if_they_have_the_thoughts_text():
    assert after(Bench(), thinking(R, reasoning_details=signed(R))) == assistant("Hi.", reasoning_details=signed(R))


@pytest.mark.parametrize("id", [None, "call_0"], ids=["random", "counted"])
def test_a_running_step_keeps_its_signature_although_a_filter_has_changed_its_thought(id):
    bench, made = Bench(), call(id)
    ask(bench, [user("a")], signed_stream(R, "", made))
    turn = ask(bench, [user("a"), thinking("Filtered.", "", made), result(made)])
    assert turn.body["messages"][1] == assistant("", made, reasoning_details=signed(R))


def test_but_not_one_that_was_edited_before_continue_opened_its_turn_again():
    bench, first, second = Bench(), call(), call()
    ask(bench, [user("a")], signed_stream(R, "", first))
    history = [user("a"), thinking("Edited.", "", first), result(first)]
    turn = ask(bench, [*history, thinking("T", "Half")], chat_stream("U", " more.", second))
    later = ask(bench, [*history, thinking("T\nU", "Half\n more.", second), result(second)])
    assert not any(R.encode() in one.exchange.forwarded.body for one in (turn, later))
    assert later.reasoning()[0] == "Edited."


def test_a_short_thought_opens_no_signature_by_itself():
    ask(bench := Bench(), [system("Hers."), user("hi")], signed_stream(SHORT))
    assert after(bench, thinking(SHORT)) == assistant("Hi.", reasoning=SHORT)
    own = ask(bench, [system("Hers."), user("hi"), thinking(SHORT), user("b")])
    assert own.reasoning("reasoning_details") == [signed(SHORT)]


def test_nor_does_a_long_one_that_other_inputs_have_led_to_as_well():
    bench = Bench()
    for name in ("hers", "his"):
        ask(bench, [system(name), user("hi")], signed_stream(R, signature=name))
    assert after(bench, thinking(R)) == assistant("Hi.", reasoning=R)
    own = ask(bench, [system("hers"), user("hi"), thinking(R), user("b")])
    assert own.reasoning("reasoning_details") == [signed(R, "hers")]


def test_twins_each_keep_their_own_signature():
    bench = Bench()
    for thought in ("One.", "Two.", R, S):
        ask(bench, [user("a")], signed_stream(thought, signature=thought))
    for thought in ("One.", "Two.", R, S):
        turn = ask(bench, [user("a"), thinking(thought), user("b")])
        assert turn.reasoning("reasoning_details") == [signed(thought, thought)]


@pytest.mark.parametrize("between", ["\n", ""])
def test_a_continued_answer_is_known_by_both_its_thoughts(between):
    ask(bench := Bench(), [user("a")], chat_stream(R, "Half", field="reasoning"))
    ask(bench, [user("a"), thinking(R, "Half")], chat_stream(S, " more.", field="reasoning"))
    turn = ask(bench, [user("Filtered."), thinking(R + between + S, "Half\n more."), user("b")])
    assert (turn.reasoning("reasoning"), turn.reasons) == ([f"{R}\n{S}"], ["its thought"])


def test_a_thought_that_was_streamed_whole_each_time_is_known_as_open_webui_has_joined_it():
    pieces = [R[:end] for end in (100, 200, len(R))]
    ask(
        bench := Bench(model="minimax"),
        [user("a")],
        deltas(*({"reasoning_content": p} for p in pieces), {"content": "Hi."}),
    )
    assert after(bench, thinking("".join(pieces))) == thinking(R)


class TestDeleted:
    HISTORY = (user("a"), assistant("Hi."), user("b"))

    def learn(self, bench, brings):
        """Another chat on the connection takes a step in a tool loop."""
        made = call()
        ask(bench, [user("Look.")], chat_stream(S, "", made))
        step = thinking(S, "", made) if brings else assistant("", made)
        return ask(bench, [user("Look."), step, result(made)], chat_stream("T", "Done."))

    def test_it_stays_out_beside_a_thought_that_is_brought(self, new_bench):
        ask(bench := new_bench(), [user("a")], chat_stream(R, "Hi."))
        turn = ask(bench, [*self.HISTORY, thinking("Kept.", "Two."), user("c")])
        assert (turn.reasoning(), turn.reasons[0]) == ([None, "Kept."], "the user deleted its thought")

    def test_the_only_one_stays_out_too_also_after_a_restart(self, new_bench):
        ask(bench := new_bench(), [user("a")], chat_stream(R, "Hi."))
        self.learn(bench, brings=True)
        assert ask(Bench(store=bench.relay.store, key=bench.key), list(self.HISTORY)).untouched

    def serve_the_list(self, bench):
        asked = request("https://llm.test/v1/models", b"", OPEN_WEBUI | {"authorization": f"Bearer {bench.key}"})
        assert asyncio.run(bench.relay.label(asked, b'[{"id": "model-a"}]', "", bench.book))

    def test_and_in_the_first_chat_of_a_connection_that_was_served_the_label(self, new_bench):
        self.serve_the_list(bench := new_bench())
        ask(bench, [user("a")], chat_stream(R, "Hi."))
        assert ask(bench, list(self.HISTORY)).untouched
        assert ask(Bench(store=bench.relay.store, key=bench.key), list(self.HISTORY)).untouched  # after a restart
        assert bench.chat(list(self.HISTORY)).reasoning() == [R]  # another client

    def test_a_list_that_was_fetched_only_to_verify_costs_one_thought_once(self, new_bench):
        self.serve_the_list(bench := new_bench())
        ask(bench, [user("a")], chat_stream(R, "Hi."))
        ask(bench, list(self.HISTORY), chat_stream(S, "Two."))
        assert ask(bench, [*self.HISTORY, assistant("Two."), user("c")], chat_stream("T", "Three.")).reasoning() == [
            R,
            S,
        ]
        assert ask(bench, list(self.HISTORY)).reasoning() == [R]

    def test_all_of_a_chats_thoughts_stay_out_where_the_connection_has_brought_one(self, new_bench):
        ask(bench := new_bench(), [user("a")], chat_stream(R, "Hi."))
        ask(bench, [user("a"), thinking(R), user("b")], chat_stream(S, "Two."))
        assert ask(bench, [*self.HISTORY, assistant("Two."), user("c")]).untouched

    def test_a_step_with_no_thought_shows_that_the_connection_has_stopped_bringing_them(self, new_bench):
        ask(bench := new_bench(), [user("a")], chat_stream(R, "Hi."))
        self.learn(bench, brings=True)
        for _ in range(TWINS):
            assert ask(bench, list(self.HISTORY)).untouched  # it may be another connection on the same URL and key
            assert self.learn(bench, brings=False).reasoning() == [S]
        assert ask(bench, list(self.HISTORY)).reasoning() == [R]

    @pytest.mark.parametrize("question", ["a", "Edited."])
    @pytest.mark.parametrize("left", [{}, {"reasoning_content": " "}])
    def test_the_details_of_a_thought_that_was_emptied_stay_out(self, new_bench, question, left):
        ask(bench := new_bench(), [user("a")], signed_stream(R))
        self.learn(bench, brings=True)
        turn = ask(bench, [user(question), assistant("Hi.", reasoning_details=signed(R), **left), user("b")])
        assert turn.reasoning("reasoning_details") == [None]

    def test_a_message_that_merges_two_steps_gets_neither_back(self, new_bench):
        first, second = call(), call()
        ask(bench := new_bench(), [user("a")], chat_stream(R, "", first))
        ask(bench, [user("a"), thinking(R, "", first), result(first)], chat_stream(S, "", second))
        rest = [result(first), result(second), assistant("Done."), user("b")]
        assert ask(bench, [user("a"), assistant("", first, second), *rest]).untouched
        assert ask(bench, [user("a"), thinking("Edited.", "", first, second), *rest]).untouched

    @pytest.mark.parametrize("thought", [R, SHORT])
    @pytest.mark.parametrize("left", [{}, {"reasoning_content": "Edited."}], ids=["deleted", "edited"])
    def test_a_loop_that_was_stopped_goes_on_without_it(self, thought, left):
        bench, made = Bench(), call()
        ask(bench, [user("a")], signed_stream(thought, "", made))
        ask(bench, [user("a"), thinking(thought, "", made), result(made)], chat_stream(S)[:2])  # Stop
        for _ in range(2):
            turn = ask(bench, [user("a"), assistant("", made, **left), result(made)], chat_stream(S)[:2])  # Continue
            assert thought not in json.dumps(turn.body) and turn.reasoning("reasoning_details") == [None]
            assert ("Edited." in json.dumps(turn.body)) == bool(left)

    def test_and_once_it_has_gone_on_also_after_a_restart(self):
        bench, first, second = Bench(), call(), call()
        ask(bench, [user("a")], chat_stream(R, "", first))
        ask(bench, [user("a"), thinking(R, "", first), result(first)], chat_stream("Stopped")[:2])
        history = [user("a"), assistant("", first), result(first)]
        ask(bench, history, chat_stream(S, "", second))
        for record in bench.relay.store.records():
            record.opened.clear()
        assert ask(bench, [*history, thinking(S, "", second), result(second)]).reasoning() == [None, S]

    def test_a_loop_that_runs_on_with_only_its_newest_thought_has_lost_none(self):
        bench, first, second = Bench(), call(), call()
        ask(bench, [user("a")], chat_stream(R, "", first))
        ask(bench, [user("a"), thinking(R, "", first), result(first)], chat_stream(S, "", second))
        history = [user("a"), assistant("", first), result(first), thinking(S, "", second), result(second)]
        assert ask(bench, history).reasoning() == [R, S]

    def test_nor_has_one_whose_twin_came_with_its_thought_over_another_connection(self):
        bench, made = Bench(), call("lookup:0")
        for thought in (R, S):
            ask(bench, [user("a")], chat_stream(thought, "", made))
        ask(bench, [user("a"), thinking(S, "", made), result(made)])
        assert ask(bench, [user("a"), assistant("", made), result(made)]).outcomes == ["restored"]

    def test_a_step_that_goes_to_another_model_shows_nothing_of_that_connection(self):
        bench, made = Bench(), call()
        ask(bench, [user("a")], chat_stream(R, "", made))
        ask(bench, [user("a"), thinking(R, "", made), result(made)])
        turn = ask(bench, [user("a"), assistant("", made), result(made)], url=f"https://llm.test/other{CHAT}")
        assert not turn.exchange.recall.client_brings

    def test_another_client_on_the_key_has_deleted_nothing(self, new_bench):
        (bench := new_bench()).chat([user("a")], chat_stream(R, "Hi."))
        self.learn(bench, brings=True)
        assert bench.chat([*self.HISTORY, thinking("Kept.", "Two."), user("c")]).reasoning() == [R, "Kept."]

    def test_reasoning_that_was_never_shown_cannot_have_been_deleted(self, new_bench):
        ask(bench := new_bench(), [user("a")], deltas({"reasoning_details": signed(R), "content": "Hi."}))
        self.learn(bench, brings=True)
        assert ask(bench, list(self.HISTORY)).reasoning("reasoning_details") == [signed(R)]

    def test_on_ollamas_own_api_too(self):
        ask(bench := Bench(path="/api/chat"), [user("a")], ollama_stream(R, "Hi."))
        turn = ask(bench, [*self.HISTORY, assistant("Two.", thinking="Kept."), user("c")])
        assert turn.untouched and turn.outcomes == ["skipped", "restored"]


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize(
    ("rule", "expected"),
    [("turns: current", [None, None, "T"]), ("turns: tool_calls", [None, None, "T"]), ("budget: 400", [None, S, "T"])],
)
def test_turns_and_budget_hold_for_it(rule, expected, is_known):
    bench, made = Bench(f"rules: [{{{rule}}}]"), call()
    history = [user("a"), thinking(R), user("b"), thinking(S), user("c"), thinking("T", "", made), result(made)]
    for at in (1, 3) if is_known else ():
        ask(bench, history[:at], chat_stream(history[at]["reasoning_content"], "Hi."))
    assert ask(bench, history).reasoning() == expected


def test_an_overflow_gives_up_brought_thoughts():
    history = [message for n in range(4) for message in (user(f"q{n}"), thinking(str(n) * 1000))]

    def provider(body):
        return (200, chat_stream("T", "OK.")) if len(json.dumps(body)) < 3000 else (400, error("prompt is too long"))

    tries = Bench().ask(provider, [*history, user("Next.")])
    assert [bool(thought) for thought in tries[-1].reasoning()] == [False, False, True, True]


@pytest.mark.parametrize("host", ["api.deepseek.com", "api.openai.com", "api.mistral.ai", "llm.test"])
def test_a_message_that_is_only_a_thought_is_left_out_as_it_is_without_the_label(host):
    history = [user("a"), thinking(R, ""), user("b"), thinking(S, "")]
    assert ask(Bench(host=host), history).body["messages"] == [user("a"), user("b")]


@pytest.mark.parametrize("text", ["Half", ""])
@pytest.mark.parametrize("host", ["api.groq.com", "api.cerebras.ai", "api.mistral.ai", "api.openai.com"])
def test_continue_works_on_strict_hosts(host, text):
    body = ask(Bench(host=host), [user("a"), thinking(R, text)], **CONTINUE).body
    assert body.keys() == {"model", "messages", "stream"} and len(body["messages"]) == 1 + bool(text)


def test_and_a_server_that_knows_the_flags_keeps_them():
    assert ask(Bench(host="localhost:8080"), [user("a"), thinking(R, "")], **CONTINUE).untouched


@pytest.mark.parametrize("wording", ["No.", "Extra inputs are not permitted: {}"], ids=["unknown", "named"])
@pytest.mark.parametrize("refused", ["reasoning_content", "continue_final_message"])
@pytest.mark.parametrize("is_running", [False, True])
def test_an_unknown_strict_host_is_healed_and_that_is_remembered(wording, refused, is_running):
    def provider(body):
        return (400, error(wording.format(refused))) if refused in json.dumps(body) else (200, chat_stream(S, "OK."))

    bench, made = Bench(), call()
    history = [
        user("a"),
        thinking(R, ""),
        user("b"),
        thinking(R, "", made),
        result(made),
        *[user("c")] * (not is_running),
    ]
    assert bench.ask(provider, history, **CONTINUE)[-1].delivered.status == 200
    assert len(bench.ask(provider, [*history, thinking(S, "OK."), user("d")], **CONTINUE)) == 1


def test_the_request_goes_as_it_came_before_it_goes_without_its_thoughts():
    history, bench = [user("a"), thinking(R), user("b")], Bench(host="api.groq.com")
    tries = bench.ask(lambda body: (400, error("No.")), history)
    assert [turn.body["messages"][1] for turn in tries[:1]] == [assistant("Hi.", reasoning=R)]
    assert thinking(R) in [turn.body["messages"][1] for turn in tries] and tries[-1].delivered.status == 400


@pytest.mark.parametrize("rule", ["untouched: true", "label: false"])
def test_no_try_removes_thoughts_that_the_relay_has_not_asked_for(rule):
    tries = Bench(f"rules: [{{{rule}}}]").ask(lambda body: (400, error("No.")), [user("a"), thinking(R), user("b")])
    assert [turn.untouched for turn in tries] == [True]


def test_when_the_relay_fails_the_request_goes_as_it_would_have_without_it():
    history = [user("a"), thinking(R, ""), user("b"), thinking(S, reasoning_details=[TICKET]), user("c")]
    made = request(f"http://llm.test{CHAT}", {"messages": history, **CONTINUE}, OPEN_WEBUI)
    assert json.loads(as_without_the_relay(made)) == {"messages": [user("a"), user("b"), assistant("Hi."), user("c")]}
    assert as_without_the_relay(request(f"http://llm.test{CHAT}", {"messages": [thinking(R)]})) is None


@pytest.mark.parametrize("details", [[TICKET], TICKET, [TICKET | {"data": 5}], [{"data": TICKET["data"][:9]}]])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/api/chat", "/v1/responses", "/v1/messages"])
@pytest.mark.parametrize("rules", ["", "rules: [{ticket: false, turns: none}]", "rules: [{untouched: true}]"])
def test_no_provider_sees_an_old_ticket(details, path, rules):
    history = [user("a") | {"reasoning_details": details}, assistant("Hi.", reasoning_details=details), user("b")]
    body = Bench(rules, path=path).chat([*history, assistant("", reasoning_details=details)]).body
    assert (body.get("messages") or body["input"]) == [user("a"), assistant("Hi."), user("b")]


@pytest.mark.parametrize("host", ["api.moonshot.ai", "api.deepseek.com"])
@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize(
    "sent",
    [
        {"thinking_blocks": [{"type": "thinking", "thinking": R}]},
        {"thinking_blocks": [{"type": "thinking", "thinking": R, "signature": "sig"}]},
        {"reasoning_details": [{"type": "reasoning.text", "text": R}]},
        {"content": f"<think>{R}</think>Let me look."},
    ],
    ids=["block", "signed block", "details", "tags"],
)
def test_any_clients_text_reaches_a_host_that_wants_another_form(host, is_stored, sent):
    bench, made = Bench(host=host), call()
    bench.chat([user("a")], chat_stream(R, "Let me look.", made) if is_stored else None)
    turn = bench.chat([user("a"), assistant("Let me look.", made) | sent, result(made)])
    assert (turn.reasoning(), turn.reasoning("content")) == ([R], ["Let me look."])


class TestAdvice:
    def lose(self, bench, response=None, **options):
        ask(bench, [system("Tea."), user("a")], response or chat_stream(R, "Hi."), **options)
        return ask(bench, [system("Coffee."), user("a"), assistant("Hi."), user("b")], **options).exchange.report

    def test_a_loss_on_a_connection_that_brings_nothing_asks_for_its_provider(self):
        assert self.lose(Bench()).needs_provider
        block = {"type": "thinking", "thinking": R, "signature": "sig"}
        stream = messages_stream(block, {"type": "text", "text": "Hi."})
        assert self.lose(Bench(host="api.anthropic.com", model="claude-opus-5"), stream).needs_provider

    @pytest.mark.parametrize(
        ("bench", "options"),
        [
            (Bench(), {"headers": {}}),
            (Bench(), {"headers": OPEN_WEBUI | {"api-key": "Azure's"}}),
            (Bench(), {"response": chat_stream(None, "Hi.")}),
            (Bench("rules: [{label: false}]"), {}),
        ],
        ids=["another client", "Azure", "no thought", "label off"],
    )
    def test_but_not_where_that_cannot_help(self, bench, options):
        report = self.lose(bench, **options)
        assert report.verdicts[0].action == "missed" and not report.needs_provider
