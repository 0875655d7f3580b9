"""The official SDKs as judges: `openai` reads what the relay delivers, and `anthropic`'s types take what it sends."""

import json
import ssl
import threading

import anthropic
import httpx2
import openai
import pytest
from anthropic.types.message_create_params import MessageCreateParams

from tests.slow.sdks import complete, conforms, serving, strict_client
from tests.slow.shared_data import load
from tests.support.bench import Bench, Turn
from tests.support.upstream import Answer
from tests.support.wire import (
    JSON,
    SSE,
    assistant,
    call,
    chat_stream,
    error,
    messages_stream,
    reasoning_in,
    result,
    system,
    typed,
    user,
)

HOST = "api.anthropic.com"
MANUAL, EITHER, BOUND = "claude-sonnet-4-5", "claude-opus-4-6", "claude-opus-5-5"


# ---- What the bridge delivers


RESPONSES = {
    f"{name}-{number}": exchange["response"]
    for name, recording in load("recordings/anthropic/*.json").items()
    for number, exchange in enumerate(recording["exchanges"])
}
FINISH = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}


def through_the_bridge(data, kind, status=200, damage=bytes, **fields):
    def answer(request):
        chunks = [data[at : at + 61] for at in range(0, len(data), 61)]
        turn = Bench(host=HOST).send(request.content, chunks, status=status, reply_headers={"content-type": kind})
        delivered = turn.delivered
        return httpx2.Response(delivered.status, headers=delivered.headers, content=damage(delivered.body))

    return complete(strict_client(serving(answer)), model=BOUND, messages=[user("Hi")], stream=SSE in kind, **fields)


def as_anthropic_reads(data, kind):
    http = serving(lambda _: httpx2.Response(200, headers={"content-type": kind}, content=data))
    messages = anthropic.Anthropic(api_key="sk-test", base_url=f"https://{HOST}", http_client=http).messages
    request = {"model": BOUND, "max_tokens": 1, "messages": [user("Hi")]}
    if SSE not in kind:
        return messages.create(**request)
    with messages.stream(**request) as stream:
        return stream.get_final_message()


@pytest.mark.parametrize("fields", [{}, {"stream_options": {"include_usage": True}}], ids=["plain", "usage-chunk"])
@pytest.mark.parametrize("name", RESPONSES)
def test_both_sdks_read_the_same_reply_from_a_recording(name, fields):
    data, kind = RESPONSES[name]["body"].encode(), RESPONSES[name]["content_type"]
    original, completion = as_anthropic_reads(data, kind), through_the_bridge(data, kind, **fields)
    [choice] = completion.choices
    message = choice.message

    def blocks(kind):
        return [block for block in original.content if block.type == kind]

    assert original.content
    assert (completion.id, completion.model, message.role) == (original.id, original.model, "assistant")
    assert getattr(message, "reasoning_content", "") == "".join(block.thinking for block in blocks("thinking"))
    assert (message.content or "") == "".join(block.text for block in blocks("text"))
    assert [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()] == [
        (block.id, block.name, block.input) for block in blocks("tool_use")
    ]
    assert choice.finish_reason == FINISH[original.stop_reason]
    counted, usage = original.usage, completion.usage
    cached = counted.cache_read_input_tokens or 0
    prompt = counted.input_tokens + cached + (counted.cache_creation_input_tokens or 0)
    assert (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens) == (prompt, cached)
    assert (usage.completion_tokens, usage.total_tokens) == (counted.output_tokens, prompt + counted.output_tokens)


HELLO = messages_stream({"type": "text", "text": "Hello"})
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


def test_cached_tokens_count_towards_the_prompt():
    counted = {"input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    usage = through_the_bridge(b"".join(messages_stream({"type": "text", "text": "Hi"}, usage=counted)), SSE).usage
    assert (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens) == (125, 100)


@pytest.mark.parametrize(("right", "wrong"), [(b'"stop"', b'"end_turn"'), (b'"created"', b'"made"')])
def test_the_openai_sdk_rejects_a_wrong_translation(right, wrong):
    with pytest.raises(openai.APIResponseValidationError):
        through_the_bridge(b"".join(HELLO), SSE, damage=lambda body: body.replace(right, wrong))


@pytest.mark.parametrize(("ending", "message"), [(typed(OVERLOADED), "Overloaded"), ([], "ended early")])
def test_a_stream_that_fails_raises_in_the_sdk(ending, message):
    with pytest.raises(openai.APIError, match=message):
        through_the_bridge(b"".join(HELLO[:3] + ending), SSE)


def test_an_error_status_raises_in_the_sdk():
    with pytest.raises(openai.InternalServerError) as raised:
        through_the_bridge(json.dumps(OVERLOADED).encode(), JSON, 529)
    assert (raised.value.type, raised.value.body["message"]) == ("overloaded_error", "Overloaded")


# ---- What the bridge sends


def tool(**fields):
    return {"type": "function", "function": {"name": "lookup", **fields}}


def part(kind, value, **fields):
    return {"type": kind, kind: value, **fields}


SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
TOOLS = [tool(description="Looks up a key.", parameters=SCHEMA)]
CACHED = {"cache_control": {"type": "ephemeral"}}
PICTURE = part("image_url", {"url": "data:image/png;base64,aGk=", "detail": "high"})
FIRST, SECOND = call("functions.lookup:0", arguments='{"key": "a"}'), call("call_2", arguments="")
SIGNED = [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}, {"type": "redacted_thinking", "data": "ZGF0"}]

HISTORIES = {
    "system and developer": [
        system("Be brief."),
        {"role": "developer", "content": [part("text", "Be kind.")]},
        user("Hi"),
    ],
    "names": [user("Hi") | {"name": "ada"}],
    "inline image": [user([part("text", "What is it?"), PICTURE])],
    "jpg": [user([part("image_url", {"url": "data:image/jpg;base64,aGk="})])],
    "linked image": [user([part("image_url", {"url": "https://pictures.example/a.png"})])],
    "pdf": [user([part("file", {"filename": "a.pdf", "file_data": "data:application/pdf;base64,aGk="})])],
    "cache marks": [system([part("text", "Be brief.", **CACHED)]), user([part("text", "Hi", **CACHED)])],
    "follow-up": [user("Hi"), assistant("Hello", reasoning_content="Hm."), user("Bye")],
    "empty reply": [user("Hi"), assistant(""), user("Hello?")],
    "refusal": [user("Hi"), assistant(None, refusal="No."), user("Please")],
    "continued": [user("Hi"), assistant("Well, ")],
    "parallel calls": [user("Hi"), assistant("Wait.", FIRST, SECOND), result(FIRST), result(SECOND, "")],
    "image as a result": [user("Hi"), assistant(None, FIRST), result(FIRST, [part("text", "Here."), PICTURE])],
    "unanswered call": [user("Hi"), assistant("", FIRST), user("Never mind.")],
    "own blocks": [user("Hi"), assistant("", FIRST, thinking_blocks=SIGNED), result(FIRST)],
    "own blocks with more keys": [
        user("Hi"),
        assistant("", FIRST, thinking_blocks=[SIGNED[0] | {"cache_control": None}]),
        result(FIRST),
    ],
}
SETTINGS = {
    "streamed": {"stream": True, "stream_options": {"include_usage": True}},
    "not streamed": {"stream": False},
    "nulls": dict.fromkeys(("stop", "tools", "tool_choice", "max_tokens", "response_format", "user", "seed")),
    "neutral values": {"n": 1, "frequency_penalty": 0, "presence_penalty": 0.0, "logprobs": False},
    "sampling": {"temperature": 0.2, "top_p": 0.9, "top_k": 40},
    "bookkeeping": {"store": True, "metadata": {"chat": "1"}, "prompt_cache_key": "a"},
    "one stop": {"stop": "END"},
    "stops": {"stop": ["END", "FIN"]},
    "few tokens": {"max_tokens": 100},
    "many tokens": {"max_completion_tokens": 20000},
    "user": {"user": "ada"},
    "tier": {"service_tier": "default"},
    "native fields": {"inference_geo": "us", "speed": "fast", "output_config": {"effort": "low"}, **CACHED},
    "text format": {"response_format": {"type": "text"}},
    "schema": {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}},
    "bare tool": {"tools": [tool()]},
    "strict cached tool": {"tools": [tool(parameters=SCHEMA, strict=True) | CACHED]},
    "named tool": {"tool_choice": tool(), "parallel_tool_calls": False},
    **{f"choice {c}": {"tool_choice": c, "parallel_tool_calls": False} for c in ("auto", "none", "required")},
    **{f"effort {e}": {"reasoning_effort": e} for e in ("minimal", "low", "medium", "high", "xhigh", "max")},
    "budget": {"reasoning_effort": None, "thinking": {"type": "enabled", "budget_tokens": 4096}},
    "no budget": {"reasoning_effort": None, "thinking": {"type": "enabled"}},
    "adaptive": {"reasoning_effort": None, "thinking": {"type": "adaptive", "display": "omitted"}},
    "between tools": {"reasoning_effort": None, "thinking": {"type": "between_tools"}},
}
INPUTS = {name: {"messages": messages} for name, messages in HISTORIES.items()} | SETTINGS


def bridged(model, **fields):
    request = {"model": model, "messages": [user("Hi")], "tools": TOOLS, "reasoning_effort": "high", **fields}
    turn = Turn(Bench(host=HOST).open(request))
    assert turn.exchange.forwarded.path == "/v1/messages"
    return turn.body


@pytest.mark.parametrize("model", [MANUAL, EITHER, BOUND])
@pytest.mark.parametrize("name", INPUTS)
def test_a_bridged_request_has_the_anthropic_sdks_type(name, model):
    body = bridged(model, **INPUTS[name])
    assert conforms(body, MessageCreateParams), body


@pytest.mark.parametrize("model", [MANUAL, EITHER, BOUND])
def test_a_bridged_request_with_restored_blocks_has_the_anthropic_sdks_type(model):
    bench, made = Bench(host=HOST, model=model), call()
    use = {"type": "tool_use", "id": made["id"], "name": "lookup", "input": {}}
    bench.chat([user("Hi")], messages_stream(*SIGNED, use), reasoning_effort="high")
    body = bench.chat([user("Hi"), assistant("", made), result(made)], reasoning_effort="high").body
    assert body["messages"][1]["content"] == [*SIGNED, use]
    assert conforms(body, MessageCreateParams), body


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('"max_tokens"', '"max_completion_tokens"'),
        ('"model"', '"n": 1, "model"'),
        ('"role": "assistant"', '"role": "tool"'),
        ('"input_schema"', '"parameters"'),
        ('"input": {"key": "a"}', '"input": "{}"'),
        (', "signature": "c2ln"', ""),
        ('"budget_tokens": 16384', '"budget_tokens": "16384"'),
        ('"text": "42"', '"text": "42", "surplus": 1'),
        ('"text": "42"', '"text": 42'),
    ],
)
def test_the_type_check_finds_a_fault_at_any_depth(right, wrong):
    text = json.dumps(bridged(MANUAL, **INPUTS["own blocks"]))
    assert right in text
    assert not conforms(json.loads(text.replace(right, wrong)), MessageCreateParams)


# ---- Through a real mitmdump


@pytest.fixture
def connect(start_proxy, upstream):
    proxy = start_proxy(via=upstream)
    trust = ssl.create_default_context(cafile=proxy.certificate)
    with openai.DefaultHttpxClient(proxy=f"http://127.0.0.1:{proxy.port}", verify=trust, trust_env=False) as http:
        yield lambda base_url: strict_client(http, base_url)


@pytest.fixture
def never_ending():
    """Keeps a response open after its last event, so that it is the client that hangs up."""
    over = threading.Event()

    def hold(chunks):
        yield from chunks
        over.wait()

    yield hold
    over.set()


def run_loop(client, steps, **fields):
    """Drops the reasoning from the history, as most clients do. Returns the reasoning that it was shown."""
    messages, shown = [user("Count.")], []
    for _ in range(steps):
        message = complete(client, messages=messages, stream=True, **fields).choices[0].message
        [made] = (call(c.id, c.function.name, c.function.arguments) for c in message.tool_calls)
        messages += [assistant("", made), result(made)]
        shown.append(message.model_extra)
    return shown


THOUGHTS = [f"Step {number} comes next." for number in range(20)]


@pytest.mark.parametrize("base_url", ["http://gateway.example/v1", "https://api.deepinfra.com/v1"])
def test_the_sdk_follows_a_healing_redirect_and_nothing_is_lost_to_its_hanging_up(
    connect, upstream, never_ending, base_url
):
    def respond(received):
        carried = reasoning_in(received.body)
        if not all(carried):
            return Answer(error("The `reasoning_content` in the thinking mode must be passed back to the API."), 400)
        head = b'{"object": "chat.completion.chunk", "created": 1, "model": "model-a", "id"'
        chunks = chat_stream(THOUGHTS[len(carried)], "", call(), field="reasoning")
        return never_ending(chunk.replace(b'{"id"', head, 1) for chunk in chunks)

    upstream.respond = respond
    shown = run_loop(connect(base_url), len(THOUGHTS), model="model-a")
    assert shown == [{"reasoning": thought} for thought in THOUGHTS]
    assert [received.status for received in upstream.received] == [200, 400] + [200] * (len(THOUGHTS) - 1)
    assert {received.headers["authorization"] for received in upstream.received} == {"Bearer sk-test"}
    assert reasoning_in(upstream.received[-1].body) == THOUGHTS[:-1]


def test_no_signed_block_is_lost_to_the_sdks_hanging_up(connect, upstream, never_ending):
    blocks = [{"type": "thinking", "thinking": thought, "signature": f"c2ln{n}"} for n, thought in enumerate(THOUGHTS)]
    uses = [{"type": "tool_use", "id": call()["id"], "name": "lookup", "input": {}} for _ in blocks]
    replies = [list(pair) for pair in zip(blocks, uses, strict=True)]
    upstream.script(*(never_ending(messages_stream(*reply)) for reply in replies))
    shown = run_loop(connect(f"https://{HOST}/v1"), len(THOUGHTS), model=BOUND, tools=TOOLS)
    assert shown == [{"reasoning_content": thought} for thought in THOUGHTS]
    assert reasoning_in(upstream.received[-1].body, "content") == replies[:-1]
