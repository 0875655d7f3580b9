"""Thoughts that Open WebUI brings, because of the label."""

import json

import pytest

from reasoning_relay.core.pipeline import as_without_the_relay
from tests.support.bench import Bench, WideBench, request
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
        *[(host, "m", assistant("Hi.", reasoning=R)) for host in ("api.groq.com", "api.cerebras.ai")],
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
def test_with_send_unknown_a_thought_goes_as_the_host_takes_it(host, model, expected):
    assert after(WideBench(host=host, model=model), thinking(R)) == expected


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (chat_stream(S, "Other.", field="reasoning"), assistant("Hi.", reasoning=R)),
        (chat_stream(None, f"<think>{S}</think>Other."), assistant(f"<think>{R}</think>Hi.")),
        (
            deltas(
                {"reasoning": S, "reasoning_details": [{"type": "reasoning.summary", "summary": S}]},
                {"content": "Other."},
            ),
            assistant("Hi."),
        ),
    ],
    ids=["field", "tags", "summary"],
)
def test_an_unknown_thought_takes_the_form_of_its_chats_known_replies(response, expected):
    ask(bench := WideBench(), history := [user("a"), thinking(R), user("b")], response)
    assert ask(bench, [*history, thinking(S, "Other."), user("c")]).body["messages"][1] == expected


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


def test_another_models_thought_stays_behind_although_this_model_has_given_the_same_answer_earlier_in_the_chat():
    ask(bench := Bench(), [user("a")], chat_stream("Mine.", "Hi."))
    history = [user("a"), thinking("Mine."), user("Again.")]
    ask(bench, history, chat_stream("Theirs.", "Hi."), url=f"https://other.test{CHAT}")
    assert ask(bench, [*history, thinking("Theirs."), user("b")]).reasoning() == ["Mine.", None]


def test_another_models_thought_stays_behind_after_regenerate_gave_the_same_answer():
    ask(bench := Bench(), [user("a")], chat_stream("Mine.", "Hi."))
    ask(bench, [user("a")], chat_stream("Theirs.", "Hi."), url=f"https://other.test{CHAT}")
    assert ask(bench, [user("a"), thinking("Theirs."), user("b")]).reasoning() == [None]
    assert ask(bench, [user("a"), thinking("Mine."), user("b")]).reasoning() == ["Mine."]


def test_another_models_thought_stays_behind_although_this_model_has_made_the_same_call_elsewhere():
    ask(bench := Bench(), [user("Elsewhere.")], chat_stream("Mine.", "", call()))
    ask(bench, [user("a")], chat_stream("Theirs.", "", made := call()), url=f"https://other.test{CHAT}")
    assert ask(bench, [user("a"), thinking("Theirs.", "", made), result(made), user("b")]).reasoning() == [None]


def test_a_models_own_thought_outlasts_a_new_key_although_another_model_has_made_the_same_call():
    ask(bench := Bench(), [user("a")], chat_stream("Theirs.", "", call()), url=f"https://other.test{CHAT}")
    ask(bench, [user("a")], chat_stream("Mine.", "", made := call()))
    bench.key = "sk-new"
    assert ask(bench, [user("a"), thinking("Mine.", "", made), result(made), user("b")]).reasoning() == ["Mine."]


def test_a_strict_host_gets_a_filler_for_another_models_thought():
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
def test_a_running_step_with_a_changed_thought_goes_as_changed(id):
    bench, made = Bench(), call(id)
    ask(bench, [user("a")], signed_stream(R, "", made))
    turn = ask(bench, [user("a"), thinking("Filtered.", "", made), result(made)])
    assert turn.body["messages"][1] == assistant("", made, reasoning="Filtered.")


def test_an_edit_holds_after_continue_has_opened_its_turn_again():
    bench, first, second = Bench(), call(), call()
    ask(bench, [user("a")], signed_stream(R, "", first))
    history = [user("a"), thinking("Edited.", "", first), result(first)]
    turn = ask(bench, [*history, thinking("T", "Half")], chat_stream("U", " more.", second))
    later = ask(bench, [*history, thinking("T\nU", "Half\n more.", second), result(second)])
    assert not any(R.encode() in one.exchange.forwarded.body for one in (turn, later))
    assert later.reasoning("reasoning")[0] == "Edited."


def test_a_short_thought_opens_no_signature_by_itself():
    ask(bench := Bench(), [system("Hers."), user("hi")], signed_stream(SHORT))
    assert after(bench, thinking(SHORT)) == assistant("Hi.", reasoning=SHORT)
    own = ask(bench, [system("Hers."), user("hi"), thinking(SHORT), user("b")])
    assert own.reasoning("reasoning_details") == [signed(SHORT)]


def test_a_long_thought_that_other_inputs_have_led_to_as_well_opens_no_signature():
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


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize(
    ("rule", "expected"),
    [("turns: current", [None, None, "T"]), ("turns: tool_calls", [None, None, "T"]), ("budget: 400", [None, S, "T"])],
)
def test_turns_and_budget_hold_for_brought_thoughts(rule, expected, is_known):
    bench, made = WideBench(f"rules: [{{{rule}}}]"), call()
    history = [user("a"), thinking(R), user("b"), thinking(S), user("c"), thinking("T", "", made), result(made)]
    for at in (1, 3) if is_known else ():
        ask(bench, history[:at], chat_stream(history[at]["reasoning_content"], "Hi."))
    assert ask(bench, history).reasoning() == expected


def test_an_overflow_gives_up_brought_thoughts():
    history = [message for n in range(4) for message in (user(f"q{n}"), thinking(str(n) * 1000))]

    def provider(body):
        return (200, chat_stream("T", "OK.")) if len(json.dumps(body)) < 3000 else (400, error("prompt is too long"))

    tries = WideBench().ask(provider, [*history, user("Next.")])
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


def test_a_server_that_knows_the_flags_of_continue_keeps_them():
    assert ask(Bench(host="localhost:8080"), [user("a"), thinking(R, "")], **CONTINUE).untouched


@pytest.mark.parametrize("wording", ["No.", "Extra inputs are not permitted: {}"], ids=["unknown", "named"])
@pytest.mark.parametrize("refused", ["reasoning_content", "continue_final_message"])
@pytest.mark.parametrize("is_running", [False, True])
def test_an_unknown_strict_host_is_healed_and_that_is_remembered(wording, refused, is_running):
    def provider(body):
        return (400, error(wording.format(refused))) if refused in json.dumps(body) else (200, chat_stream(S, "OK."))

    bench, made = WideBench(), call()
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


def test_when_the_relay_fails_the_request_goes_as_it_would_have_without_it():
    history = [user("a"), thinking(R, ""), user("b"), thinking(S, reasoning_details=[TICKET]), user("c")]
    made = request(f"http://llm.test{CHAT}", {"messages": history, **CONTINUE}, OPEN_WEBUI)
    assert json.loads(as_without_the_relay(made)) == {"messages": [user("a"), user("b"), assistant("Hi."), user("c")]}
    assert as_without_the_relay(request(f"http://llm.test{CHAT}", {"messages": [thinking(R)]})) is None


@pytest.mark.parametrize("details", [[TICKET], TICKET, [TICKET | {"data": 5}], [{"data": TICKET["data"][:9]}]])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/api/chat", "/v1/responses", "/v1/messages"])
@pytest.mark.parametrize("rules", ["", "rules: [{turns: none}]", "rules: [{untouched: true}]"])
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
