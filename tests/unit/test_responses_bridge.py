"""Chat Completions, carried over the Responses API."""

import json

import pytest

from reasoning_relay.core.wire import limits
from tests.support.bench import Bench
from tests.support.wire import (
    CHAT,
    DONE,
    assistant,
    call,
    chat_stream,
    error,
    events_of,
    joined,
    responses_stream,
    result,
    system,
    typed,
    user,
)
from tests.unit.test_bridge import TOOL
from tests.unit.test_forms import said

MADE = call()
CALLED = {"type": "function_call", "id": "fc_1", "call_id": MADE["id"], "name": "lookup", "arguments": "{}"}
NEEDS_RESPONSES = error(
    "Function tools with reasoning_effort are not supported for gpt-5.4 in /v1/chat/completions. "
    "Please use /v1/responses instead."
)


def openai(model="gpt-5.6-sol", rules=""):
    return Bench(rules, host="api.openai.com", model=model)


def thought(id, *summary):
    parts = [{"type": "summary_text", "text": text} for text in summary]
    return {"type": "reasoning", "id": id, "summary": parts, "encrypted_content": f"sealed {id}"}


def message(text, id, **more):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return said(text, id=id, status="completed", **more) | {"content": content}


@pytest.mark.parametrize(
    ("model", "fields", "is_bridged"),
    [
        *((model, {"tools": [TOOL]}, True) for model in ("o3", "o4-mini", "gpt-5", "gpt-5.4-mini", "gpt-6-astra")),
        *((model, {}, True) for model in ("o3-pro", "gpt-5.5-pro", "gpt-5.1-codex-max", "o3-deep-research")),
        *((model, {"tools": [TOOL]}, False) for model in ("gpt-4.1", "gpt-5.2-chat-latest", "gpt-oss-120b")),
        ("gpt-5.6-sol", {}, False),
        ("gpt-5.6-sol", {"tools": [TOOL], "reasoning_effort": "none"}, False),
        *(("gpt-5", {"tools": [TOOL], **fields}, False) for fields in ({"n": 2}, {"modalities": ["audio"]})),
    ],
)
def test_only_what_needs_it_is_bridged(model, fields, is_bridged):
    turn = openai(model).chat([user("a")], **fields)
    assert (turn.exchange.forwarded.target, turn.untouched) == (
        ("/v1/responses", False) if is_bridged else (CHAT, True)
    )


@pytest.mark.parametrize(
    ("path", "model", "goes_to"),
    [
        (
            "/openai/deployments/gpt-5/chat/completions?api-version=2025-04-01-preview",
            {},
            "/openai/responses?api-version=2025-04-01-preview",
        ),
        ("/openai/v1/chat/completions", {"model": "gpt-5"}, "/openai/v1/responses"),
    ],
)
def test_on_azure(path, model, goes_to):
    turn = Bench(host="mine.openai.azure.com", path=path).send({"messages": [user("a")], "tools": [TOOL], **model})
    assert (turn.exchange.forwarded.target, turn.body["model"]) == (goes_to, "gpt-5")


def test_a_whole_request():
    parts = [{"type": "text", "text": "a"}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,QQ=="}}]
    parts.append({"type": "file", "file": {"file_id": "file-1"}})
    history = [system("S"), user(parts), assistant("Looking.", MADE, reasoning_content="A summary."), result(MADE)]
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object"}, "strict": True}}
    options = {"tool_choice": {"type": "function", "function": {"name": "f"}}, "response_format": schema}
    options |= {"reasoning_effort": "high", "verbosity": "low", "max_completion_tokens": 900, "seed": 1, "user": "u"}
    turn = openai().chat(history, tools=[TOOL], stream_options={"include_usage": True}, **options)
    image = {"type": "input_image", "image_url": "data:image/png;base64,QQ==", "detail": "auto"}
    assert turn.body == {
        "model": "gpt-5.6-sol",
        "input": [
            system("S"),
            user([{"type": "input_text", "text": "a"}, image, {"type": "input_file", "file_id": "file-1"}]),
            assistant("Looking."),
            {key: value for key, value in CALLED.items() if key != "id"},
            {"type": "function_call_output", "call_id": MADE["id"], "output": "42"},
        ],
        "store": False,
        "stream": True,
        "user": "u",
        "tools": [{"type": "function", **TOOL["function"], "strict": False}],
        "tool_choice": {"type": "function", "name": "f"},
        "max_output_tokens": 900,
        "reasoning": {"effort": "high", "summary": "auto"},
        "text": {"format": {"type": "json_schema", **schema["json_schema"]}, "verbosity": "low"},
        "include": ["reasoning.encrypted_content"],
    }
    assert turn.exchange.report.notes == ["bridged to Responses", "left out seed"]
    assert openai().chat(history, tools=[TOOL], store=True).body["store"] is True


def test_a_stream_is_translated_token_by_token():
    def piece(kind, at, text, **more):
        return {"type": f"response.{kind}.delta", "output_index": at, "delta": text, **more}

    usage = {"input_tokens": 9, "input_tokens_details": {"cached_tokens": 4}, "output_tokens": 7}
    usage["output_tokens_details"] = {"reasoning_tokens": 5}
    steps = [
        ({"type": "response.output_item.added", "item": {"type": "reasoning"}}, {"role": "assistant", "content": ""}),
        (piece("reasoning_summary_text", 0, "One.", summary_index=0), {"reasoning_content": "One."}),
        (piece("reasoning_summary_text", 0, "Two.", summary_index=1), {"reasoning_content": "\n\nTwo."}),
        (piece("output_text", 1, "Hi"), {"content": "Hi"}),
        (piece("refusal", 1, "No."), {"content": "No.", "refusal": "No."}),
        (
            {"type": "response.output_item.added", "output_index": 2, "item": CALLED | {"arguments": ""}},
            {"tool_calls": [{"index": 0, **call(MADE["id"], arguments="")}]},
        ),
        (piece("function_call_arguments", 2, "{}"), {"tool_calls": [{"index": 0, "function": {"arguments": "{}"}}]}),
    ]
    bench = openai()
    delivery = bench.begin(bench.chat([user("a")], tools=[TOOL]).exchange)
    assert delivery.feed(*typed({"type": "response.created", "response": {"id": "resp_1"}})) == b""
    for event, expected in steps:
        assert [got["choices"][0]["delta"] for got in events_of(delivery.feed(*typed(event)))] == [expected]
    assert delivery.feed(*typed({"type": "response.output_item.done", "output_index": 2, "item": CALLED})) == b""
    last = delivery.feed(*typed({"type": "response.completed", "response": {"usage": usage, "output": [CALLED]}}))
    [event] = events_of(last)
    assert last.endswith(DONE) and (event["id"], event["choices"][0]["finish_reason"]) == ("resp_1", "tool_calls")
    assert event["usage"] == {
        "prompt_tokens": 9,
        "completion_tokens": 7,
        "total_tokens": 16,
        "prompt_tokens_details": {"cached_tokens": 4},
        "completion_tokens_details": {"reasoning_tokens": 5},
    }


@pytest.mark.parametrize(("reason", "finish"), [("max_output_tokens", "length"), ("content_filter", "content_filter")])
def test_a_whole_response(reason, finish):
    body = {"output": [thought("rs_1", "Hm."), said("Hi"), CALLED], "incomplete_details": {"reason": reason}}
    [choice] = json.loads(openai().chat([user("a")], json.dumps(body).encode(), tools=[TOOL]).delivered.body)["choices"]
    assert (choice["message"], choice["finish_reason"]) == (assistant("Hi", MADE, reasoning_content="Hm."), finish)


FAULT = {"code": "server_error", "message": "Sorry."}


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ([{"type": "error", **FAULT}], "Sorry."),
        ([{"type": "error", "error": FAULT}], "Sorry."),
        ([{"type": "response.failed", "response": {"error": FAULT}}], "Sorry."),
        ([], "the provider's stream ended early"),
    ],
)
def test_an_error_in_mid_stream(ending, said):
    stream = typed({"type": "response.output_text.delta", "delta": "Hi"}, *ending)
    body = openai().chat([user("a")], stream, tools=[TOOL]).delivered.body
    assert events_of(body)[-1]["error"]["message"] == said and body.endswith(DONE)


def test_items_ids_and_phases_return_in_place_in_the_loop_and_in_later_turns(new_bench):
    bench, history = new_bench(host="api.openai.com", model="gpt-5.6-sol"), [user("a")]
    first = [thought("rs_1", "Look."), message("One moment.", "msg_1", phase="commentary"), CALLED]
    second = [thought("rs_2"), message("Nearly.", "msg_2", phase="commentary")]
    second += [thought("rs_3"), message("It is 42.", "msg_3", phase="final_answer")]
    bench.chat(history, responses_stream(*first), tools=[TOOL])
    history += [assistant("One moment.", MADE), result(MADE)]
    turn = bench.chat(history, responses_stream(*second), tools=[TOOL])
    assert turn.body["input"][1:-1] == first and joined(turn.delivered.body, "content") == "Nearly.\n\nIt is 42."
    history += [assistant("Nearly.\n\nIt is 42."), user("b")]
    assert bench.chat(history, tools=[TOOL]).body["input"] == [*turn.body["input"], *second, user("b")]
    assert bench.chat(history).untouched  # with no tools it is not bridged, and no summary goes with it


def test_after_continue_both_replies_items_return():
    bench, first, second = (
        openai(),
        [thought("rs_1"), message("One", "msg_1")],
        [thought("rs_2"), message("two.", "msg_2")],
    )
    bench.chat([user("a")], responses_stream(*first), tools=[TOOL])
    bench.chat([user("a"), assistant("One")], responses_stream(*second), tools=[TOOL])
    assert (
        bench.chat([user("a"), assistant("One\ntwo."), user("b")], tools=[TOOL]).body["input"][1:-1] == first + second
    )


@pytest.mark.parametrize("text", ["Done.", ""])
def test_a_reply_in_another_order_than_chat_completions_has(text):
    bench, said_last = openai(), [CALLED, thought("rs_2"), message(text, "msg_1")]
    items = [thought("rs_1"), *(said_last if text else [message("", "msg_1"), CALLED])]
    bench.chat([user("a")], responses_stream(*items), tools=[TOOL])
    sent = bench.chat([user("a"), assistant(text, MADE), result(MADE)], tools=[TOOL]).body["input"][1:-1]
    assert sent == (items if text else [thought("rs_1"), CALLED])


def test_a_summary_alone_does_not_go_back_and_then_no_id_does():
    bench, unsealed = openai(), thought("rs_1", "Look.") | {"encrypted_content": None}
    bench.chat([user("a")], responses_stream(unsealed, CALLED), tools=[TOOL])
    turn = bench.chat([user("a"), assistant("", MADE), result(MADE)], tools=[TOOL])
    assert "Look." not in json.dumps(turn.body) and "fc_1" not in json.dumps(turn.body)


def loop(bench, provider):
    """The paths and statuses of two steps."""
    tries = bench.ask(provider, [user("a")], tools=[TOOL])
    tries += bench.ask(provider, [user("a"), assistant("", MADE), result(MADE)], tools=[TOOL])
    return [(turn.exchange.forwarded.path.rpartition("/")[2], turn.delivered.status) for turn in tries], tries[-1]


def test_on_another_host_the_refusal_teaches_it():
    def provider(body):
        return (200, responses_stream(thought("rs_1"), CALLED)) if "input" in body else (400, NEEDS_RESPONSES)

    tries, last = loop(Bench(), provider)
    assert tries == [("completions", 307), ("responses", 200), ("responses", 200)]
    assert last.body["input"][1:3] == [thought("rs_1"), CALLED]


def test_an_unverified_organisation_goes_without_the_summary():
    def provider(body):
        unverified = error("Your organization must be verified to generate reasoning summaries.")
        return (400, unverified) if "reasoning" in body else (200, responses_stream(thought("rs_1"), CALLED))

    assert loop(openai(), provider)[0] == [("responses", 307), ("responses", 200), ("responses", 200)]


@pytest.mark.parametrize(
    ("status", "complaint"),
    [
        (401, "You have insufficient permissions for this operation. Missing scopes: api.responses.write"),
        (400, "Azure OpenAI Responses API is enabled only for api-version 2025-03-01-preview and later"),
        (404, "Resource not found"),
    ],
)
def test_if_the_endpoint_is_refused_the_request_goes_unbridged(status, complaint):
    def provider(body):
        return (status, error(complaint)) if "input" in body else (200, chat_stream(None, "", MADE))

    tries, last = loop(openai("gpt-5"), provider)
    assert tries == [("responses", 307), ("completions", 200), ("completions", 200)] and last.untouched


def test_if_the_unbridged_request_is_refused_too_the_user_sees_what_is_really_wrong():
    tries = openai("gpt-5").ask(
        lambda body: (404, b"") if "input" in body else (400, error("Filtered.")), [user("a")], tools=[TOOL]
    )
    assert tries[-1].delivered.body == error("Filtered.")


@pytest.mark.parametrize(
    ("sent", "reasoning"),
    [
        ({}, {"effort": "high"}),
        ({"reasoning": {"effort": "low", "summary": "auto"}}, {"effort": "low", "summary": "auto"}),
    ],
)
def test_in_open_webuis_responses_mode_the_effort_gets_its_right_name(sent, reasoning):
    body = Bench(path="/v1/responses").chat([user("a")], reasoning_effort="high", **sent).body
    assert body["reasoning"] == reasoning and "reasoning_effort" not in body


@pytest.mark.parametrize("is_streamed", [True, False])
def test_usage_moderation_and_the_tier_arrive_whole(is_streamed):
    moderated = {"type": "moderation_result", "model": "omni", "flagged": False}
    failed = {"type": "error", "code": "c", "message": "m"}
    usage = {"input_tokens": 2000, "output_tokens": 9, "total_tokens": 2009, "cost": 0.5}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 1900}
    response = {"status": "completed", "output": [], "usage": usage, "service_tier": "flex"}
    response["moderation"] = {"input": moderated, "output": failed}
    sent = typed({"type": "response.completed", "response": response}) if is_streamed else json.dumps(response).encode()
    body = openai("gpt-5-pro").chat([user("a")], sent).delivered.body
    last = events_of(body)[-1] if is_streamed else json.loads(body)
    counts = {"prompt_tokens": 2000, "completion_tokens": 9, "total_tokens": 2009}
    assert last["usage"] == counts | {"prompt_tokens_details": usage["input_tokens_details"], "cost": 0.5}
    results = {"type": "moderation_results", "model": "omni", "results": [moderated]}
    assert (last["service_tier"], last["moderation"]) == ("flex", {"input": results, "output": failed})


def test_a_stream_that_passes_the_limit_ends_in_an_error(monkeypatch):
    monkeypatch.setattr(limits, "BODY", 2000)
    token = {"type": "response.output_text.delta", "output_index": 0, "delta": "word "}
    body = openai("gpt-5-pro").chat([user("a")], typed(*[token] * 50)).delivered.body
    assert "error" in events_of(body)[-1] and body.endswith(b"data: [DONE]\n\n") and b"response." not in body


@pytest.mark.parametrize(
    ("model", "tools", "path"),
    [
        ("grok-4.7", [TOOL], "responses"),
        ("grok-4.7", [], "completions"),
        ("grok-4.20-non-reasoning", [TOOL], "completions"),
    ],
)
def test_groks_tool_loops_are_bridged(model, tools, path):
    turn = Bench(host="api.x.ai", model=model).chat([user("a")], tools=tools)
    assert turn.exchange.forwarded.path.endswith(path)
    assert ("reasoning.encrypted_content" in turn.body.get("include", ())) == (path == "responses")
