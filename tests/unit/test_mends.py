"""Requests that a provider refuses for something other than their reasoning, in every dialect."""

import json

import pytest

from tests.support.bench import Bench
from tests.support.wire import CHAT, assistant, call, chat_stream, error, responses_stream, result, user

OLLAMA, RESPONSES, MESSAGES = "/api/chat", "/v1/responses", "/v1/messages"
PATHS = [CHAT, OLLAMA, RESPONSES, MESSAGES]
ONE, TWO = call("c1"), call("c2")


def item(id, kind="function_call"):
    return {"type": kind, "call_id": id, "name": "f", "arguments": "{}"}


def output(id, text="42", kind="function_call"):
    return {"type": f"{kind}_output", "call_id": id, "output": text}


def use(id):
    return {"type": "tool_use", "id": id, "name": "f", "input": {}}


def used(id, text="42", **more):
    return {"type": "tool_result", "tool_use_id": id, **more, "content": text}


def history_in(turn):
    return turn.body.get("messages") or turn.body["input"]


def healed(bench, history, complaint, **fields):
    assert bench.chat(history, error(complaint), status=400, **fields).delivered.status == 307
    return bench.chat(history, **fields)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("empty", ["", None, " \n", [{"type": "text", "text": ""}]])
def test_an_empty_message_is_left_out_unless_it_is_the_last(path, empty):
    history = [user("a"), assistant(empty), user("b"), assistant(empty)]
    turn = healed(Bench(path=path), history, "the message at position 1 with role 'assistant' must not be empty")
    assert history_in(turn) == [history[0], *history[2:]]
    assert turn.exchange.report.notes == ["left out an empty assistant message"]


FAILED = used("c2", "No result.", is_error=True)
TEXT = {"type": "text", "text": "b"}


@pytest.mark.parametrize(
    ("path", "sent", "mended"),
    [
        (CHAT, [assistant("", ONE), user("b")], [assistant("", ONE), result(ONE, "No result."), user("b")]),
        (
            CHAT,
            [assistant("", ONE, TWO), result(TWO)],
            [assistant("", ONE, TWO), result(TWO), result(ONE, "No result.")],
        ),
        (
            CHAT,  # the id comes again, as Kimi's do
            [assistant("", ONE), user("b"), assistant("", ONE), result(ONE)],
            [assistant("", ONE), result(ONE, "No result."), user("b"), assistant("", ONE), result(ONE)],
        ),
        (
            OLLAMA,
            [assistant("", ONE | {"id": ""}, TWO | {"id": ""}), {"role": "tool", "content": "42"}],
            [..., ..., {"role": "tool", "tool_name": "lookup", "content": "No result."}],
        ),
        (
            RESPONSES,
            [item("c1"), item("c2"), output("c1"), user("b")],
            [..., ..., ..., output("c2", "No result."), user("b")],
        ),
        (RESPONSES, [item("c1", "custom_tool_call")], [..., output("c1", "No result.", "custom_tool_call")]),
        (MESSAGES, [assistant([use("c2")]), user("b")], [..., user([FAILED]), user("b")]),
        (
            MESSAGES,
            [assistant([use("c1"), use("c2")]), user([used("c1"), TEXT])],
            [..., user([used("c1"), FAILED, TEXT])],
        ),
    ],
)
def test_a_call_with_no_result_gets_a_failed_one(path, sent, mended):
    turn = healed(Bench(path=path), [user("a"), *sent], "No tool output found for function call c1.")
    assert history_in(turn)[1:] == [sent[at] if entry is ... else entry for at, entry in enumerate(mended)]
    assert turn.exchange.report.notes == ["marked a call without a result as failed"]


def test_calls_that_are_answered_later_are_left_alone():
    history = [user("a"), assistant("", ONE), assistant("", TWO), result(TWO), result(ONE)]
    assert Bench("rules: [{fail_unanswered: true}]").chat(history).untouched


def test_a_mended_chat_keeps_its_reasoning_on_hosts_that_are_known_to_refuse():
    for host, odd in (("api.deepseek.com", assistant("", ONE)), ("api.moonshot.ai", assistant(""))):
        bench, history = Bench(host=host), [user("a"), odd, user("b")]
        assert len(bench.chat(history, chat_stream("R", "OK.")).body["messages"]) != len(history)
        assert bench.chat([*history, assistant("OK."), user("c")]).reasoning()[-1] == "R"


@pytest.mark.parametrize(
    ("path", "choice", "sent", "off"),
    [
        (CHAT, "required", {"reasoning_effort": "high"}, {"thinking": {"type": "disabled"}}),
        (CHAT, {"type": "function", "function": {"name": "f"}}, {"enable_thinking": True}, {"enable_thinking": False}),
        (CHAT, "required", {"reasoning": {"effort": "low"}}, {"reasoning": {"enabled": False}}),
        (OLLAMA, "required", {"think": True}, {"think": False}),
        (RESPONSES, {"type": "allowed_tools", "mode": "required"}, {}, {"reasoning": {"effort": "none"}}),
        (
            MESSAGES,
            {"type": "any"},
            {"thinking": {"type": "enabled", "budget_tokens": 1024}},
            {"thinking": {"type": "disabled"}},
        ),
    ],
)
def test_thinking_is_off_for_a_forced_call(path, choice, sent, off):
    turn = healed(
        Bench(path=path), [user("a")], "Thinking mode does not support this tool_choice", tool_choice=choice, **sent
    )
    rest = {key: value for key, value in turn.body.items() if key not in ("model", "messages", "input", "stream")}
    assert rest == {"tool_choice": choice, **off}
    assert turn.exchange.report.notes == ["thinking is off, as tool_choice forces a call"]


@pytest.mark.parametrize(("host", "model"), [("api.deepseek.com", "deepseek-v4-pro"), ("api.kimi.com", "kimi-k2.6")])
def test_thinking_stays_on_if_no_call_is_forced(host, model):
    bench = Bench(host=host, model=model)
    assert bench.chat([user("a")], tool_choice="required").body["thinking"] == {"type": "disabled"}
    for choice in ("auto", "none", {"type": "allowed_tools", "allowed_tools": {"mode": "auto"}}):
        assert "disabled" not in json.dumps(bench.chat([user("a")], tool_choice=choice).body)


def test_a_rule_or_an_error_can_say_how():
    complaint = "The tool_choice parameter does not support being set to required or object in thinking mode"
    assert healed(Bench(), [user("a")], complaint, tool_choice="required").body["enable_thinking"] is False
    bench = Bench("rules: [{thinking_off_if_forced: true, thinking_off: {kwargs.think: false, effort: null}}]")
    body = bench.chat([user("a")], tool_choice="required", kwargs={"a": 1}, effort="high").body
    assert body["kwargs"] == {"a": 1, "think": False} and "effort" not in body


def test_a_gateway_that_demands_a_signed_block_which_is_lost_goes_on_without_thinking_for_that_turn():
    bench, history = Bench(), [user("a"), assistant("", ONE), result(ONE)]
    complaint = "Expected `thinking` or `redacted_thinking`, but found `tool_use`."
    turn = healed(bench, history, complaint, reasoning_effort="high")
    assert turn.body["thinking"] == {"type": "disabled"} and "reasoning_effort" not in turn.body
    bench.deliver(turn.exchange, chat_stream(None, "Done."))
    assert bench.chat([*history, assistant("Done."), user("b")], reasoning_effort="high").untouched


def test_a_miss_on_deepseeks_responses_gets_a_filler_and_failing_that_no_thinking():
    bench, history = Bench(host="api.deepseek.com", path=RESPONSES), [user("a"), assistant("Old."), user("b")]
    filler = {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": " "}]}
    assert bench.chat(history).body["input"] == [history[0], filler, *history[1:]]
    turn = healed(bench, history, "The `reasoning_text` in the thinking mode must be passed back to the API.")
    assert turn.body["reasoning"] == {"effort": "none"}


def test_on_openais_responses_an_item_whose_reasoning_is_lost_goes_without_its_id():
    bench, known = (
        Bench(host="api.openai.com", path=RESPONSES, model="gpt-5"),
        item("call_Zk3p9Qw2Lm8Rt5Yx") | {"id": "fc_2"},
    )
    thought = {"type": "reasoning", "id": "rs_2", "encrypted_content": "E"}
    history = [user("a"), item("c1") | {"id": "fc_1"}, output("c1"), known, output(known["call_id"])]
    bench.chat(history[:3], responses_stream(thought, known))
    turn = healed(
        bench,
        history,
        "Item 'fc_1' of type 'function_call' was provided without its required 'reasoning' item: 'rs_1'.",
    )
    assert turn.body["input"] == [user("a"), item("c1"), output("c1"), thought, *history[3:]]


def test_a_refusal_is_not_an_empty_message():
    assert Bench("rules: [{drop_empty: true}]").chat([user("a"), assistant(None, refusal="No."), user("b")]).untouched
