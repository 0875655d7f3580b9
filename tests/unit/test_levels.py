"""Thinking levels, off switches and sampling that a model refuses. Each try is one request upstream."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reasoning_relay.core.requests.settings import effort_in, nearest
from reasoning_relay.core.rules.keys import LEVELS
from tests.support.bench import Bench
from tests.support.wire import (
    CHAT,
    assistant,
    call,
    chat_stream,
    error,
    messages_stream,
    responses_stream,
    result,
    user,
)
from tests.unit.test_trials import statuses
from tests.unit.test_undoing import SAID

TOOLS = [{"type": "function", "function": {"name": "lookup"}}]
ALWAYS_THINKS = "This model always engages in thinking and cannot be disabled; please use low, high, or max"


def answer_to(body):
    if "input" in body:
        return 200, responses_stream(SAID)
    return 200, messages_stream({"type": "text", "text": "Fine."}) if "max_tokens" in body else chat_stream(
        "R", "Fine."
    )


def taking(levels, words):
    return lambda body: answer_to(body) if effort_in(body) in ("", *levels) else (400, error(words))


@pytest.mark.parametrize(
    ("asked", "taken", "sent"),
    [
        ("none", "low high max", "low"),
        ("minimal", "none low high", "low"),
        ("medium", "low high max", "high"),
        ("xhigh", "low high max", "high"),
        ("max", "low medium high xhigh", "xhigh"),
        ("low", "none", "none"),
    ],
)
def test_the_nearest_level(asked, taken, sent):
    assert nearest(asked, taken.split()) == sent


@pytest.mark.parametrize(
    ("fields", "sent"),
    [
        ({"reasoning_effort": "none"}, {"reasoning_effort": "low"}),
        ({"thinking": {"type": "disabled"}}, {"reasoning_effort": "low"}),
        ({"enable_thinking": False}, {"reasoning_effort": "low"}),
        ({"reasoning": {"enabled": False, "exclude": True}}, {"reasoning": {"exclude": True, "effort": "low"}}),
        ({"reasoning": {"effort": "medium"}}, {"reasoning": {"effort": "high"}}),
    ],
)
@pytest.mark.parametrize("words", [ALWAYS_THINKS, "该模型始终思考，不支持关闭思考；请使用low、high或max。"])
def test_a_gateways_model_cannot_stop_thinking(fields, sent, words):
    bench, provider = Bench(host="opencode.ai", model="glm-5"), taking(("low", "high", "max"), words)
    tries = bench.ask(provider, [user("a")], **fields)
    assert statuses(tries) == [307, 200]
    assert tries[-1].body == {"model": "glm-5", "messages": [user("a")], "stream": True, **sent}
    assert "the nearest that this model takes" in tries[-1].exchange.report.line("opencode.ai")
    assert statuses(bench.ask(provider, [user("a"), assistant("Fine."), user("b")], **fields)) == [200]
    permanent = Bench(tries[-1].outcome.advice.partition("\n")[2], host="opencode.ai", model="glm-5")
    assert statuses(permanent.ask(provider, [user("a")], **fields)) == [200]


@pytest.mark.parametrize(
    ("asked", "taken", "words", "sent"),
    [
        ("none", "low high", "Reasoning is mandatory for this endpoint and cannot be disabled.", ["none", "low"]),
        ("minimal", "low high", "Thinking level MINIMAL is not supported for this model.", ["minimal", "low"]),
        (
            "max",
            "low high",
            "{'loc': ('body', 'reasoning_effort'), 'msg': \"Input should be 'low' or 'high'\"}",
            ["max", "high"],
        ),
        ("high", "none default", "`reasoning_effort` must be one of `none` or `default`", ["high", ""]),
        ("xhigh", "high", "'xhigh' is not supported with the model. Supported values are: 'high'.", ["xhigh", "high"]),
        ("high", "", "Unrecognized request argument supplied: reasoning_effort", ["high", ""]),
        ("low", "", "Model grok-4 does not support parameter reasoningEffort.", ["low", ""]),
        ("none", "", "reasoning_effort is invalid", ["none", "low", ""]),
        ("auto", "low", "reasoning_effort must be low", ["auto", ""]),
    ],
)
def test_what_the_wordings_lead_to(asked, taken, words, sent):
    tries = Bench().ask(taking(taken.split(), words), [user("a")], reasoning_effort=asked)
    assert [effort_in(turn.body) for turn in tries] == sent and statuses(tries)[-1] == 200


def test_an_error_that_only_quotes_the_level_changes_nothing():
    tries = Bench().ask(lambda body: (400, error(f"Bad: {json.dumps(body)}")), [user("a")], reasoning_effort="high")
    assert statuses(tries) == [400]


def always_reasoning_gpt(body):
    if "messages" in body and body.get("tools"):
        return 400, error(
            "Function tools with reasoning_effort are not supported. Use /v1/responses or set it to 'none'."
        )
    for name in body.keys() & {"temperature", "stop", "max_tokens"}:
        return 400, error(f"Unsupported parameter: '{name}' is not supported with this model.")
    if effort_in(body) == "none":
        words = "Unsupported value: 'none' is not supported with this model. Supported values are: 'low', and 'high'."
        return 400, json.dumps({"error": {"message": words, "param": "reasoning.effort"}}).encode()
    return answer_to(body)


@pytest.mark.parametrize(
    ("fields", "tries_if_unknown"),
    [
        ({}, 1),
        ({"max_tokens": 100, "stop": ["x"]}, 1),
        ({"temperature": 0.2}, 2),
        ({"reasoning_effort": "none"}, 3),
        ({"reasoning_effort": "none", "temperature": 0.2}, 4),
    ],
)
@pytest.mark.parametrize("model", ["gpt-6-astra", "gpt-7"])
def test_a_gpt_that_refuses_older_settings(fields, tries_if_unknown, model):
    tries = Bench(host="api.openai.com", model=model).ask(always_reasoning_gpt, [user("a")], tools=TOOLS, **fields)
    assert statuses(tries) == [307] * (tries_if_unknown - 1 if model == "gpt-7" else 0) + [200]


@pytest.mark.parametrize(
    ("asked", "words", "sent"),
    [
        ("none", '"thinking.type.disabled" is not supported for this model. Use "output_config.effort".', "low"),
        (
            "xhigh",
            "This model does not support effort level 'xhigh'. Supported levels: high, low, max, medium.",
            "high",
        ),
    ],
)
def test_over_the_bridge_to_a_claude_that_no_rule_knows(asked, words, sent):
    bench = Bench(host="api.anthropic.com", model="claude-opus-6")
    tries = bench.ask(taking(("low", "medium", "high", "max"), words), [user("a")], reasoning_effort=asked)
    assert statuses(tries) == [307, 200]
    assert (tries[-1].body["thinking"]["type"], tries[-1].body["output_config"]) == ("adaptive", {"effort": sent})


@pytest.mark.parametrize(
    ("path", "fields", "sent"),
    [
        ("/v1/responses", {"reasoning": {"effort": "none"}}, {"reasoning": {"effort": "low"}}),
        ("/v1/messages", {"thinking": {"type": "disabled"}}, {"output_config": {"effort": "low"}}),
        ("/api/chat", {"think": False}, {"think": "low"}),
    ],
)
def test_a_rule_fits_the_level_in_every_api(path, fields, sent):
    body = Bench("rules: [{efforts: [low, high]}]", path=path).chat([user("a")], **fields).body
    assert {name: body[name] for name in body.keys() - {"model", "messages", "input", "stream"}} == sent


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("temperature", "Unsupported value: 'temperature' does not support 0.2 with this model."),
        ("temperature", "`temperature` may only be set to 1 when thinking is enabled."),
        ("temperature", "`temperature` is deprecated for this model."),
        ("top_p", "invalid top_p: only 0.95 is allowed for this model"),
        ("presence_penalty", "Argument not supported on this model: presencePenalty"),
    ],
)
def test_sampling_that_thinking_forbids_is_left_out(name, words):
    tries = Bench().ask(
        lambda body: (400, error(words)) if name in body else answer_to(body), [user("a")], **{name: 0.2}
    )
    assert statuses(tries) == [307, 200] and f"left out {name}" in tries[-1].exchange.report.line("llm.test")


def test_a_gateway_that_gives_no_signature_gets_thinking_off_for_that_turn():
    def provider(body):
        if body.get("reasoning_effort") and body["messages"][-1]["role"] == "tool":
            return 400, error(
                "messages.1.content.0.type: Expected `thinking` or `redacted_thinking`, but found `text`."
            )
        return answer_to(body)

    bench, made = Bench(model="us.anthropic.claude-sonnet-4-5"), call()
    bench.chat([user("a")], chat_stream("R", "", made), reasoning_effort="low")
    history = [user("a"), assistant("", made), result(made)]
    tries = bench.ask(provider, history, reasoning_effort="low")
    assert statuses(tries) == [307, 200] and "thinking is off" in tries[-1].exchange.report.line("llm.test")
    [next_turn] = bench.ask(provider, [*history, assistant("Fine."), user("b")], reasoning_effort="low")
    assert next_turn.body["reasoning_effort"] == "low"


@given(
    st.sampled_from(LEVELS), st.sets(st.sampled_from(LEVELS)), st.booleans(), st.sampled_from([CHAT, "/v1/responses"])
)
def test_whatever_levels_a_model_takes_the_chat_gets_an_answer(asked, taken, are_listed, path):
    words = "Bad reasoning_effort." + (f" Use one of: {', '.join(taken)}." if are_listed else "")
    tries = Bench(path=path).ask(taking(taken, words), [user("a")], reasoning_effort=asked)
    assert statuses(tries)[-1] == 200 and len(tries) <= 3


def test_a_level_that_a_server_error_names_is_left_out_only_once():
    bench, failure = Bench(), (500, error("Internal error (model=m reasoning_effort=high)"))
    tries = bench.ask(
        lambda body: failure if effort_in(body) else answer_to(body), [user("a")], reasoning_effort="high"
    )
    assert statuses(tries) == [307, 200]
    assert effort_in(bench.chat([user("a"), assistant("Fine."), user("b")], reasoning_effort="high").body) == "high"


def test_only_the_sampling_that_is_refused_goes():
    refusal = 400, error("Unsupported parameter: 'top_k' is not supported with this model.")
    tries = Bench().ask(
        lambda body: refusal if "top_k" in body else answer_to(body), [user("a")], top_k=5, temperature=0
    )
    assert statuses(tries) == [307, 200] and tries[-1].body["temperature"] == 0
