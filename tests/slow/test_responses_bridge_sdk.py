"""The Responses bridge before the official SDK: it reads what the relay delivers, and its types take what it sends."""

import json

import httpx2
import openai
import pytest
from openai.types.responses.response_create_params import ResponseCreateParams

from tests.slow.sdks import complete, conforms, serving, strict_client
from tests.slow.shared_data import load
from tests.slow.test_bridge_sdks import HISTORIES, SCHEMA, TOOLS, part, tool
from tests.support.bench import Bench, Turn
from tests.support.wire import SSE, assistant, call, events_of, result, user

HOST, MODEL = "api.openai.com", "gpt-5.6-sol"
EXCHANGES = {
    f"{name}-{number}": exchange["response"]
    for name, recording in load("recordings/responses/*.json").items()
    for number, exchange in enumerate(recording["exchanges"])
}


def through_the_bridge(bench, response, **fields):
    data = response["body"].encode()
    is_streamed = not data.lstrip().startswith(b"{")
    headers = {"content-type": response["content_type"] or SSE}

    def answer(request):
        chunks = [data[at : at + 61] for at in range(0, len(data), 61)]
        curl = {"user-agent": "curl/8"}  # so that a refusal arrives, and no redirect
        turn = bench.send(request.content, chunks, headers=curl, status=response["status"], reply_headers=headers)
        delivered = turn.delivered
        return httpx2.Response(delivered.status, headers=delivered.headers, content=delivered.body)

    return complete(
        strict_client(serving(answer)), model=MODEL, messages=[user("Hi")], tools=TOOLS, stream=is_streamed, **fields
    )


def as_recorded(body):
    """The response's items and usage, read without the relay."""
    if body.lstrip().startswith("{"):
        return json.loads(body)["output"], json.loads(body)["usage"]
    events = events_of(body.encode())
    done = sorted(
        (event for event in events if event["type"] == "response.output_item.done"), key=lambda e: e["output_index"]
    )
    return [event["item"] for event in done], events[-1]["response"]["usage"]


def texts(items, kind):
    parts = [one for item in items if item["type"] == kind for one in item.get("summary") or item.get("content") or ()]
    return "\n\n".join(one["text"] for one in parts if one["text"])


@pytest.mark.parametrize("fields", [{}, {"stream_options": {"include_usage": True}}], ids=["plain", "usage-chunk"])
@pytest.mark.parametrize("name", EXCHANGES)
def test_a_recording_reads_the_same_through_the_bridge_and_its_items_go_back(name, fields):
    bench, response = Bench(host=HOST, model=MODEL), EXCHANGES[name]
    if response["status"] != 200:
        with pytest.raises(openai.BadRequestError, match="required following item"):
            through_the_bridge(bench, response)
        return
    completion, (items, usage) = through_the_bridge(bench, response, **fields), as_recorded(response["body"])
    message, calls = completion.choices[0].message, [item for item in items if item["type"] == "function_call"]
    assert (message.content or "", getattr(message, "reasoning_content", "")) == (
        texts(items, "message"),
        texts(items, "reasoning"),
    )
    made = [call(one.id, one.function.name, one.function.arguments) for one in message.tool_calls or ()]
    assert made == [call(item["call_id"], item["name"], item["arguments"]) for item in calls]
    assert completion.choices[0].finish_reason == ("tool_calls" if calls else "stop")
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (
        usage["input_tokens"],
        usage["output_tokens"],
    )

    history = [user("Hi"), assistant(message.content or "", *made), *(map(result, made) if made else [user("More.")])]
    body = bench.chat(history, tools=TOOLS).body
    for member in ("encrypted_content", "phase"):
        sent, received = ([item[member] for item in some if item.get(member)] for some in (body["input"], items))
        assert sent == received
    assert conforms(body, ResponseCreateParams) or not name.startswith(("responses/openai", "responses/azure")), body


CUSTOM = {
    "type": "custom",
    "custom": {"name": "run", "format": {"type": "grammar", "grammar": {"syntax": "regex", "definition": "a"}}},
}
CUSTOM_CALL = {"id": "c1", "type": "custom", "custom": {"name": "run", "input": "a"}}
INPUTS = {name: {"messages": messages} for name, messages in HISTORIES.items()} | {
    "uploaded file": {"messages": [user([part("file", {"file_id": "file-1"})])]},
    "streamed": {"stream": True, "stream_options": {"include_usage": True}},
    "nulls": dict.fromkeys(
        ("stop", "tool_choice", "max_tokens", "response_format", "user", "seed", "reasoning_effort")
    ),
    "left out": {"seed": 1, "stop": "END", "frequency_penalty": 0.5, "min_p": 0.1, "num_ctx": 8192},
    "the same": {"temperature": 0.2, "top_p": 0.9, "store": True, "metadata": {"a": "b"}, "service_tier": "flex"},
    "few tokens": {"max_tokens": 1},
    "json": {"response_format": {"type": "json_object"}, "verbosity": "low"},
    "schema": {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}},
    "bare tool": {"tools": [tool()], "tool_choice": "required", "parallel_tool_calls": False},
    "named tool": {"tool_choice": tool()},
    "allowed tools": {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [tool()]}}},
    "custom tool": {"tools": [CUSTOM], "messages": [user("Hi"), assistant("", CUSTOM_CALL), result(CUSTOM_CALL)]},
    **{f"effort {effort}": {"reasoning_effort": effort} for effort in ("minimal", "low", "High", "xhigh", "max")},
}


def bridged(**fields):
    turn = Turn(Bench(host=HOST).open({"model": MODEL, "messages": [user("Hi")], "tools": TOOLS, **fields}))
    assert turn.exchange.forwarded.path == "/v1/responses"
    return turn.body


@pytest.mark.parametrize("name", INPUTS)
def test_a_bridged_request_has_the_sdks_type(name):
    assert conforms(body := bridged(**INPUTS[name]), ResponseCreateParams), body


@pytest.mark.parametrize(
    ("right", "wrong"), [('"input_text"', '"text"'), (', "strict": false', ""), ('"auto"', '"all"')]
)
def test_the_type_check_finds_a_fault(right, wrong):
    text = json.dumps(bridged(**INPUTS["inline image"]))
    assert right in text and not conforms(json.loads(text.replace(right, wrong)), ResponseCreateParams)
