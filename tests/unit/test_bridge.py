"""Chat Completions carried over the Messages API."""

import json
import re

import pytest

from tests.support import wire
from tests.support.bench import Bench
from tests.support.wire import (
    DONE,
    assistant,
    call,
    error,
    events_of,
    joined,
    messages_stream,
    random_id,
    result,
    system,
    typed,
    user,
)

OLD, NEW = "claude-sonnet-4-5", "claude-opus-5-5"
TOOL = {
    "type": "function",
    "function": {"name": "f", "description": "d", "parameters": {"type": "object", "properties": {}}},
}
THINKING = {"type": "thinking", "thinking": "Let me see.", "signature": "S"}
REDACTED = {"type": "redacted_thinking", "data": "D"}


def anthropic(model=NEW):
    return Bench(host="api.anthropic.com", model=model)


def text(said):
    return {"type": "text", "text": said}


def use(arguments):
    return {"type": "tool_use", "id": random_id(), "name": "f", "input": arguments}


def as_call(block):
    return call(block["id"], block["name"], json.dumps(block["input"]))


@pytest.mark.parametrize(
    ("model", "fields", "bridged"),
    [
        (OLD, {}, False),
        (OLD, {"reasoning_effort": "none"}, False),
        (OLD, {"reasoning_effort": "low"}, True),
        (OLD, {"thinking": {"type": "enabled", "budget_tokens": 2000}}, True),
        ("claude-opus-4-8", {}, False),
        ("claude-sonnet-5", {}, True),
        (NEW, {}, True),
        ("claude-sonnet-5", {"thinking": {"type": "disabled"}}, False),
    ],
)
def test_only_requests_that_think_are_bridged(model, fields, bridged):
    turn = anthropic(model).chat([user("a")], **fields)
    assert (turn.exchange.forwarded.target, turn.untouched) == (
        ("/v1/messages", False) if bridged else ("/v1/chat/completions", True)
    )


def test_the_key_moves_to_its_own_header():
    headers = anthropic().chat([user("a")]).exchange.forwarded.headers
    assert headers == {"x-api-key": "sk-shared", "anthropic-version": "2023-06-01", "accept-encoding": "identity"}


def test_a_whole_request():
    one, two = call("functions.f:0", "f", '{"q": 1}'), call("functions.f:0", "f", "")
    images = [
        {"type": "image_url", "image_url": {"url": url}}
        for url in ("data:image/PNG;base64,QUJD", "https://a.example/b.png")
    ]
    history = [system("S"), {"role": "developer", "content": [text("D")]}, user([text("a"), *images])]
    history += [assistant("Looking.", one, two), result(one), result(two, ""), assistant(""), user("b")]
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object"}}}
    turn = anthropic().chat(
        history,
        tools=[TOOL],
        parallel_tool_calls=False,
        stop="END",
        response_format=schema,
        temperature=0.2,
        n=1,
        user="u",
        reasoning_effort="High",
    )
    sources = [
        {"type": "base64", "media_type": "image/png", "data": "QUJD"},
        {"type": "url", "url": "https://a.example/b.png"},
    ]
    assert turn.body == {
        "model": NEW,
        "max_tokens": 64000,
        "stream": True,
        "system": [text("S"), text("D")],
        "messages": [
            user([text("a"), *({"type": "image", "source": source} for source in sources)]),
            assistant([text("Looking."), use({"q": 1}) | {"id": "functions_f_0"}, use({}) | {"id": "functions_f_0_1"}]),
            user(
                [
                    {"type": "tool_result", "tool_use_id": "functions_f_0", "content": [text("42")]},
                    {"type": "tool_result", "tool_use_id": "functions_f_0_1"},
                ]
            ),
            user([text("b")]),
        ],
        "tools": [{"name": "f", "description": "d", "input_schema": {"type": "object", "properties": {}}}],
        "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
        "stop_sequences": ["END"],
        "metadata": {"user_id": "u"},
        "thinking": {"type": "adaptive", "display": "summarized"},
        "output_config": {"effort": "high", "format": {"type": "json_schema", "schema": {"type": "object"}}},
    }
    assert "left out temperature, which thinking forbids" in turn.exchange.report.line("llm.test")


def budget(tokens):
    return {"type": "enabled", "budget_tokens": tokens}


ADAPTIVE, OFF = {"type": "adaptive", "display": "summarized"}, {"type": "disabled"}


@pytest.mark.parametrize(
    ("model", "fields", "thinking", "effort", "most"),
    [
        (OLD, {"reasoning_effort": "medium"}, budget(8192), None, 32000),
        (OLD, {"reasoning_effort": "high", "max_completion_tokens": 4000}, budget(3000), None, 4000),
        (OLD, {"thinking": {"type": "adaptive"}}, budget(8192), None, 32000),
        (OLD, {"thinking": budget(40000)}, budget(40000), None, 44096),
        (OLD, {"thinking": budget(62000)}, budget(62000), None, 64000),
        (OLD, {"thinking": budget(70000)}, budget(48000), None, 64000),
        (OLD, {"thinking": budget(5000), "max_tokens": 1400}, budget(1050), None, 1400),
        (OLD, {"reasoning_effort": "low", "max_tokens": 1100}, OFF, None, 1100),
        ("claude-opus-5", {"reasoning_effort": "none"}, OFF, None, 64000),
        ("claude-opus-5-5", {"reasoning_effort": "none"}, ADAPTIVE, "low", 64000),
        ("claude-fable-5-1", {"thinking": OFF}, ADAPTIVE, "low", 64000),
        (OLD, {"reasoning_effort": "low", "max_tokens": 1000}, OFF, None, 1000),
        (OLD, {"reasoning_effort": "low", "tools": [TOOL], "tool_choice": "required"}, OFF, None, 32000),
        ("claude-sonnet-4-6", {"thinking": budget(2000)}, budget(2000), None, 64000),
        ("claude-sonnet-4-6", {"reasoning_effort": "xhigh"}, ADAPTIVE, "high", 64000),
        ("claude-opus-4-7", {"thinking": budget(2000)}, ADAPTIVE, "low", 64000),
        (NEW, {"reasoning_effort": "minimal"}, ADAPTIVE, "low", 64000),
        (
            NEW,
            {"thinking": {"type": "adaptive", "display": "omitted"}},
            {"type": "adaptive", "display": "omitted"},
            None,
            64000,
        ),
    ],
)
def test_effort_or_budget_as_the_model_requires(model, fields, thinking, effort, most):
    body = anthropic(model).chat([user("a")], **fields).body
    assert (body["thinking"], body.get("output_config", {}).get("effort"), body["max_tokens"]) == (
        thinking,
        effort,
        most,
    )


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"n": 2}, "n"),
        ({"functions": [{"name": "f"}]}, "functions"),
        ({"reasoning_effort": "huge"}, "reasoning_effort"),
        ({"thinking": budget(10)}, "thinking.budget_tokens"),
        ({"max_tokens": "many"}, "max_tokens"),
        ({"tools": [{"type": "custom"}]}, "tools[0]"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"messages": [system("S")]}, "messages"),
        ({"messages": [user([{"type": "input_audio"}])]}, "messages[0].content[0]"),
        ({"messages": [user("a"), assistant("", call(name=""))]}, "messages[1].tool_calls[0]"),
        ({"messages": [user("a"), result(call())]}, "messages[1].tool_call_id"),
    ],
)
def test_what_cannot_be_translated_goes_unbridged_with_the_reason(fields, param):
    turn = anthropic().chat(**{"messages": [user("a")], **fields})
    assert turn.untouched and turn.exchange.report.notes[0].startswith(f"not bridged, as `{param}` ")


def test_a_call_that_was_stopped_gets_a_failed_result():
    made = call()
    turn = anthropic().chat([user("a"), assistant("", made), user("b")])
    assert turn.body["messages"][2] == user(
        [{"type": "tool_result", "tool_use_id": made["id"], "is_error": True, "content": "No result."}]
    )


def test_cut_arguments_and_surplus_results_are_mended_without_loss():
    made = call(arguments='{"a')
    turn = anthropic().chat([user("a"), assistant("", made), result(made, "one"), result(made, "two")])
    _, (used,), (answer, _, surplus) = (message["content"] for message in turn.body["messages"])
    assert (used["input"], answer["content"], surplus) == ({"invalid_arguments": '{"a'}, [text("one")], text("two"))
    assert len(turn.exchange.report.notes) == 3


USAGE = {"input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 10}
COUNTS = {
    "prompt_tokens": 115,
    "completion_tokens": 7,
    "total_tokens": 122,
    "prompt_tokens_details": {"cached_tokens": 100, "cache_write_tokens": 10},
}


def test_a_stream_is_translated_token_by_token():
    bench = anthropic()
    delivery = bench.begin(bench.chat([user("a")], stream_options={"include_usage": True}).exchange)
    given = messages_stream(THINKING, REDACTED, text("Looking."), use({"q": 1}), use({}), usage=USAGE)
    delivered = [delivery.feed(event) for event in given]
    assert all(
        out for event, out in zip(given, delivered, strict=True) if b"thinking_delta" in event or b"text_delta" in event
    )
    body = b"".join(delivered)
    *chunks, last = events_of(body)
    calls = [made for chunk in chunks for made in chunk["choices"][0]["delta"].get("tool_calls", ())]
    assert (joined(body, "reasoning_content"), joined(body, "content")) == ("Let me see.", "Looking.")
    assert ["".join(c["function"]["arguments"] for c in calls if c["index"] == at) for at in (0, 1)] == [
        '{"q": 1}',
        "{}",
    ]
    assert (chunks[-1]["choices"][0]["finish_reason"], last["choices"], last["usage"]) == ("tool_calls", [], COUNTS)
    assert body.endswith(DONE)


def test_a_whole_response():
    made = use({"q": 1})
    given = {
        "id": "msg_1",
        "content": [THINKING, made],
        "stop_reason": "max_tokens",
        "usage": USAGE | {"output_tokens": 7},
    }
    body = json.loads(anthropic().chat([user("a")], json.dumps(given).encode()).delivered.body)
    message = assistant(None, call(made["id"], "f", '{"q":1}'), reasoning_content="Let me see.")
    assert (body["choices"], body["usage"]) == ([{"index": 0, "message": message, "finish_reason": "length"}], COUNTS)


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


def test_errors_arrive_in_openai_s_shape():
    expected = {"error": {"message": "Overloaded", "type": "overloaded_error", "param": None, "code": None}}
    response = anthropic().chat([user("a")], json.dumps(OVERLOADED).encode(), status=529).delivered
    assert (response.status, json.loads(response.body)) == (529, expected)
    start = messages_stream(THINKING)[:3]
    assert events_of(anthropic().chat([user("a")], start + typed(OVERLOADED)).delivered.body)[-1] == expected
    assert "ended early" in events_of(anthropic().chat([user("a")], start).delivered.body)[-1]["error"]["message"]


@pytest.mark.parametrize("model", [OLD, NEW])
def test_blocks_return_unchanged_and_in_order_on_the_next_step_and_turn(model):
    bench, made, later = anthropic(model), use({"q": 1}), THINKING | {"signature": "S2"}
    history = [user("a"), assistant("Looking.", as_call(made)), result(made), assistant("Done."), user("b")]
    bench.chat(history[:1], messages_stream(THINKING, REDACTED, text("Looking."), made), reasoning_effort="low")
    bench.chat(history[:3], messages_stream(later, text("Done.")), reasoning_effort="low")
    messages = bench.chat(history, reasoning_effort="low").body["messages"]
    assert messages[1::2] == [
        assistant([THINKING, REDACTED, text("Looking."), made]),
        assistant([later, text("Done.")]),
    ]


def test_a_lost_block_switches_manual_thinking_off_for_the_running_turn_only():
    bench, made = anthropic(OLD), call()
    history = [user("a"), assistant("", made), result(made)]
    turn = bench.chat(history, reasoning_effort="low")
    assert turn.body["thinking"] == OFF
    assert "thinking is off for this step" in turn.exchange.report.line("llm.test")
    assert bench.chat([*history, assistant("Done."), user("b")], reasoning_effort="low").body["thinking"] == budget(
        2048
    )


def test_a_changed_prefix_gives_the_block_up_and_says_so():
    bench, made = anthropic(), use({})
    bench.chat([system("At 10:00"), user("a")], messages_stream(THINKING, made))
    turn = bench.chat([system("At 10:05"), user("a"), assistant("", as_call(made)), result(made)])
    assert turn.body["messages"][1] == assistant([made])
    assert turn.reasons == ["the prompt that its signature is bound to has changed"]
    assert "at llm.test: the prompt that its signature is bound to" in turn.exchange.report.line("llm.test")


def test_a_refused_signature_is_healed_at_the_client_s_own_path():
    bench, made = anthropic(OLD), use({})
    history = [user("a"), assistant("", as_call(made)), result(made)]
    bench.chat(history[:1], messages_stream(THINKING, made), reasoning_effort="low")
    complaint = error("messages.1.content.0: Invalid `signature` in `thinking` block")
    response = bench.chat(history, complaint, status=400, reasoning_effort="low").delivered
    assert (response.status, response.headers["location"]) == (307, "/v1/chat/completions")
    body = bench.chat(history, reasoning_effort="low").body
    assert (body["messages"][1], body["thinking"]) == (assistant([made]), OFF)


@pytest.mark.parametrize(
    "fields",
    [
        *({name: 0.5} for name in ("seed", "frequency_penalty", "min_p", "num_ctx", "logprobs")),
        {"response_format": {"type": "json_object"}},
        {"service_tier": "flex"},
        {"stop": ["\n"]},
    ],
)
def test_what_anthropics_own_endpoint_ignores_is_left_out_with_a_note(fields):
    turn, [name] = anthropic().chat([user("a")], **fields), fields
    assert turn.body == anthropic().chat([user("a")]).body
    assert turn.exchange.report.notes[1].startswith("left out") and name in turn.exchange.report.notes[1]


@pytest.mark.parametrize(
    ("token", "beta"), [("sk-ant-oat01-abc", "x,oauth-2025-04-20"), ("e30.eyJpc3MiOiJhIiwic3ViIjoiYiJ9.c2ln", "x")]
)
def test_a_token_stays_a_bearer_token(token, beta):
    given = {"authorization": f"Bearer {token}", "anthropic-beta": "x"}
    headers = anthropic().chat([user("a")], headers=given).exchange.forwarded.headers
    assert (headers["authorization"], headers["anthropic-beta"], headers.get("x-api-key")) == (
        f"Bearer {token}",
        beta,
        None,
    )


def ending_in(blocks, is_streamed, fields=None, **ending):
    """The text, the calls and the finish reason that the client gets."""
    if not is_streamed:
        body = json.dumps({"type": "message", "content": blocks, **ending}).encode()
        [choice] = json.loads(anthropic().chat([user("a")], body, **fields or {}).delivered.body)["choices"]
        return choice["message"]["content"], choice["message"].get("tool_calls", []), choice["finish_reason"]
    stream = [
        *messages_stream(*blocks)[:-2],
        *typed({"type": "message_delta", "delta": ending}, {"type": "message_stop"}),
    ]
    body = anthropic().chat([user("a")], stream, **fields or {}).delivered.body
    choices = [event["choices"][0] for event in events_of(body)]
    calls = [piece for choice in choices for piece in choice["delta"].get("tool_calls", ()) if "id" in piece]
    return joined(body, "content"), calls, choices[-1]["finish_reason"]


@pytest.mark.parametrize("is_streamed", [True, False])
def test_a_refusal_shows_its_explanation(is_streamed):
    details = {"type": "refusal", "explanation": "Not that."}
    shown = ending_in([text("Well")], is_streamed, stop_reason="refusal", stop_details=details)
    assert shown == ("Well\n\nNot that.", [], "content_filter")
    assert ending_in([], is_streamed, stop_reason="refusal")[0] == "The model declined to answer."


@pytest.mark.parametrize("is_streamed", [True, False])
def test_calls_that_fail_their_schema_are_not_delivered(is_streamed):
    strict = {"tools": [TOOL | {"function": TOOL["function"] | {"strict": True}}]}
    said, calls, _ = ending_in([use({"q": 1})], is_streamed, strict, stop_reason="schema_enforcement_failed")
    assert "schema" in said and not calls
    assert len(ending_in([use({"q": 1})], is_streamed, strict, stop_reason="tool_use")[1]) == 1


def test_a_temperature_stays_where_thinking_is_off():
    assert (
        anthropic(OLD).chat([user("a")], reasoning_effort="low", max_tokens=500, temperature=0).body["temperature"] == 0
    )


def bound_chat(bench, turns):
    """Finished turns and a running step, each with a block."""
    history, made = [], wire.call()
    for n in range(turns + 1):
        block = {"type": "thinking", "thinking": str(n) * 5000, "signature": f"S{n}"}
        said = (
            {"type": "tool_use", "id": made["id"], "name": "lookup", "input": {}}
            if n == turns
            else {"type": "text", "text": "OK."}
        )
        bench.chat(history := [*history, user(f"q{n}")], wire.messages_stream(block, said))
        history += [wire.assistant("", made), wire.result(made)] if n == turns else [wire.assistant("OK.")]
    return history


def signatures_in(turn):
    return re.findall(r'"(S\d)"', json.dumps(turn.body))


def test_an_overflow_costs_a_bound_model_only_its_oldest_blocks():
    history = bound_chat(bench := anthropic("claude-opus-5-5"), 4)
    too_long = 400, wire.error("prompt is too long")
    tries = bench.ask(
        lambda body: too_long if len(json.dumps(body)) > 20_000 else (200, wire.messages_stream()), history, headers={}
    )
    assert list(map(signatures_in, tries)) == [["S0", "S1", "S2", "S3", "S4"], ["S2", "S3", "S4"]]


@pytest.mark.parametrize(("budget", "kept"), [("1kB", ["S4"]), ("11kB", ["S2", "S3", "S4"])])
def test_a_budget_costs_a_bound_model_only_its_oldest_blocks(budget, kept):
    bench = Bench(f"rules: [{{budget: {budget}}}]", host="api.anthropic.com", model="claude-opus-5-5")
    assert signatures_in(bench.chat(bound_chat(bench, 4))) == kept


def test_no_block_of_a_bound_model_goes_after_a_gap():
    history = bound_chat(bench := anthropic("claude-opus-5-5"), 3)
    history = [one | {"reasoning_content": str(at // 2) * 5000} if at % 2 else one for at, one in enumerate(history)]
    history[3]["reasoning_content"] = "Edited."
    assert signatures_in(bench.chat(history, headers=wire.OPEN_WEBUI)) == ["S0"]


@pytest.mark.parametrize(("status", "shown"), [(400, "output_config.format: no such type"), (402, "Pay up.")])
def test_a_schema_that_messages_refuses_shows_that_error(status, shown):
    def provider(body):
        if "output_config" in body:
            return 400, wire.error("output_config.format: no such type")
        return status, wire.error("Pay up." if status == 402 else "Invalid request.")

    shape = {"type": "json_schema", "json_schema": {"schema": {"type": "odd"}}}
    tries = anthropic(NEW).ask(provider, [user("a")], response_format=shape)
    assert len(tries) == 2 and json.loads(tries[-1].delivered.body)["error"]["message"] == shown


def test_the_tier_arrives():
    stream = wire.messages_stream({"type": "text", "text": "a"}, usage={"input_tokens": 1, "service_tier": "priority"})
    assert wire.events_of(anthropic(NEW).chat([user("a")], stream).delivered.body)[-1]["service_tier"] == "priority"
