"""A damaged tool history is repaired after a refusal, and stays repaired. Each try is one request upstream."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.bench import Bench
from tests.support.wire import CHAT, assistant, call, chat_stream, error, responses_stream, result, user
from tests.unit.test_levels import TOOLS, answer_to
from tests.unit.test_trials import statuses
from tests.unit.test_undoing import SAID

RESPONSES = "/v1/responses"
CUT_OFF = '{"q": "ra'
IMAGE = user([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}])


def is_an_object(arguments):
    try:
        return isinstance(json.loads(arguments), dict)
    except ValueError:
        return False


def faults_in(messages):
    """What the strictest of hosts finds."""
    waiting, before = [], None
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                yield "a result with no call"
            waiting = [id for id in waiting if id != message["tool_call_id"]]
        elif waiting:
            yield "a call with no result"
        elif message["role"] == "user" and before == "tool":
            yield "order"
        calls = message.get("tool_calls", [])
        waiting += [made["id"] for made in calls]
        if len(set(waiting)) < len(waiting) or not all(waiting):
            yield "ids"
        if not all(made["function"]["name"] for made in calls):
            yield "name"
        if not all(is_an_object(made["function"]["arguments"]) for made in calls):
            yield "arguments"
        if message["role"] == "assistant" and not (calls or message["content"]):
            yield "empty"
        before = message["role"]
    yield from ["a call with no result"] * bool(waiting)


def as_items(messages):
    for message in messages:
        for made in message.get("tool_calls", ()):
            yield {"type": "function_call", "call_id": made["id"], **made["function"]}
        if message["role"] == "tool":
            yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
        elif "tool_calls" not in message:
            yield message


def as_messages(items):
    messages = []
    for item in items:
        if item.get("type") == "function_call" or item.get("role") == "assistant":  # a run of these is one reply
            made = [call(item["call_id"], item["name"], item["arguments"])] if "call_id" in item else []
            reply = messages.pop() if messages[-1]["role"] == "assistant" else assistant()
            messages.append(assistant(reply["content"] or item.get("content"), *reply.get("tool_calls", ()), *made))
        elif item.get("type") == "function_call_output":
            messages.append(result({"id": item["call_id"]}, item["output"]))
        elif item.get("type") != "reasoning":
            messages.append(item)
    return messages


def strict(status, words, tolerates=("order",)):
    def provider(body):
        faults = set(faults_in(body.get("messages") or as_messages(body["input"])))
        return (status, error(words)) if faults - set(tolerates) else answer_to(body)

    return provider


def step(made):
    return [user("a"), assistant("", made), result(made, "Error: the call failed.")]


@pytest.mark.parametrize("path", [CHAT, RESPONSES])
@pytest.mark.parametrize(
    ("history", "status", "words"),
    [
        (step(call("c1", arguments=CUT_OFF)), 400, "Unterminated string starting at: line 1 column 7 (char 6)"),
        (step(call("c1", arguments="")), 400, "Expecting value: line 1 column 1 (char 0)"),
        (step(call("c1", arguments=CUT_OFF)), 500, "Failed to parse tool call arguments as JSON: [json.exception"),
        (step(call("c1", name="")), 400, "messages[1].tool_calls[0] is missing a function name"),
        (step(call("c1", name=None)), 400, "Invalid 'messages[1].tool_calls[0].function.name': empty string."),
        (step(call("c1", name=None)), 422, "A schema's error that nobody has reported."),
        (
            [user("a"), result(call("c1"), "Error: the call failed.")],
            400,
            "No tool call found for function call output",
        ),
    ],
)
def test_the_chat_gets_an_answer_and_later_turns_cost_one_request(path, history, status, words):
    bench, provider = Bench(path=path), strict(status, words)
    history = list(as_items(history)) if path == RESPONSES else history
    assert bench.chat(history).untouched
    tries = bench.ask(provider, history)
    assert statuses(tries) == [307, 200] and "Error: the call failed." in json.dumps(tries[-1].body)
    answer = SAID if path == RESPONSES else assistant("Fine.", reasoning_content="R")
    assert statuses(bench.ask(provider, [*history, answer, user("b")])) == [200]


def test_the_model_still_sees_its_broken_arguments_and_its_thought():
    bench, made = Bench(), call(arguments=CUT_OFF)
    bench.chat([user("a")], chat_stream("Let me look.", "", made))
    [_, sent, _] = bench.ask(strict(400, "Expecting value"), step(made))[-1].body["messages"]
    assert json.loads(sent["tool_calls"][0]["function"]["arguments"]) == {"invalid_arguments": CUT_OFF}
    assert sent["reasoning_content"] == "Let me look."


@pytest.mark.parametrize(
    ("declared", "sent"), [("lookup", "functions_lookup"), ("functions.lookup", "functions.lookup")]
)
def test_a_name_with_a_dot_is_changed_unless_a_tool_has_it(declared, sent):
    tools = [{"type": "function", "function": {"name": declared}}]
    turn = Bench("rules: [{repair_history: [calls]}]").chat(step(call(name="functions.lookup")), tools=tools)
    assert turn.body["messages"][1]["tool_calls"][0]["function"]["name"] == sent


def test_a_bridged_request_is_repaired_and_stays_on_its_bridge():
    provider = strict(400, "Invalid 'input[1].name': empty string.")
    tries = Bench(host="api.openai.com", model="gpt-5.6").ask(provider, step(call("c1", name="")), tools=TOOLS)
    assert statuses(tries) == [307, 200] and "input" in tries[-1].body


def test_a_tools_image_reaches_a_host_at_which_no_user_may_follow_a_tool():
    history = [*step(call("c1")), IMAGE]
    provider = strict(400, "Unexpected role 'user' after role 'tool'", tolerates=())
    tries = Bench(host="api.mistral.ai").ask(provider, history)
    assert statuses(tries) == [307, 200]
    assert tries[-1].body["messages"] == [*history[:3], assistant("Noted."), IMAGE]


ids = st.sampled_from(["c1", "c2", "c3", ""])
calls = st.builds(call, ids, st.sampled_from(["f", "", None]), st.sampled_from(["{}", CUT_OFF, "", "[1]"]))
messages = st.one_of(
    st.builds(user, st.just("?")),
    st.builds(assistant, st.sampled_from(["", "Text."])),
    st.lists(calls, min_size=1, max_size=3).map(lambda made: assistant("", *made)),
    ids.map(lambda id: result({"id": id})),
)


@given(st.lists(messages, max_size=8), st.sampled_from([CHAT, RESPONSES]))
def test_any_history_comes_out_valid_with_all_that_users_and_tools_have_said(middle, path):
    history = [
        message if message["role"] == "assistant" else message | {"content": f"<{at}>"}
        for at, message in enumerate([user("?"), *middle, user("?")])
    ]
    bench = Bench("rules: [{repair_history: [calls, order]}]", path=path)
    body = bench.chat(list(as_items(history)) if path == RESPONSES else history).body
    assert list(faults_in(body.get("messages") or as_messages(body["input"]))) == []
    said = [message["content"] for message in history if message["role"] != "assistant"]
    assert [json.dumps(body).count(text) for text in said] == [1] * len(said)


def test_azure_gets_one_encrypted_item_and_stays_on_the_bridge():
    bench, history, costs = Bench(host="mine.openai.azure.com", model="gpt-6-astra"), [user("a")], []

    def sealed_in(body):
        return [item["encrypted_content"] for item in body["input"] if "encrypted_content" in item]

    for number in range(4):
        made = call()
        reply = [
            {"type": "reasoning", "summary": [], "encrypted_content": f"SEALED {number}"},
            *as_items(step(made)[1:2]),
        ]

        def provider(body, reply=reply):
            clash = error("Conflicting authenticated continuation identities.")
            return (400, clash) if len(sealed_in(body)) > 1 else (200, responses_stream(*reply))

        tries = bench.ask(provider, history, tools=TOOLS)
        costs.append(len(tries))
        assert sealed_in(tries[-1].body) == [f"SEALED {number - 1}"] * bool(number)
        history += step(made)[1:]
    assert costs == [1, 1, 2, 1]


def test_an_unknown_refusal_of_a_bridged_request_is_tried_without_reasoning_before_the_bridge_is_left():
    bench, made = Bench(host="api.openai.com", model="gpt-5.6"), call()
    sealed = {"type": "reasoning", "summary": [], "encrypted_content": "SEALED"}
    bench.chat([user("a")], responses_stream(sealed, *as_items(step(made)[1:2])), tools=TOOLS)

    def provider(body):
        return (400, error("No.")) if "SEALED" in json.dumps(body) or "messages" in body else answer_to(body)

    assert statuses(bench.ask(provider, step(made), tools=TOOLS))[-1] == 200


def test_an_item_loses_only_the_field_that_the_error_names():
    thought = {"type": "reasoning", "id": "rs_1", "status": "completed", "summary": [], "encrypted_content": "SEALED"}
    history = [user("a"), thought, SAID | {"id": "msg_1", "status": "completed"}, user("b")]

    def provider(body):
        refusal = 400, error("Unknown parameter: 'input[1].status'.")
        return refusal if "status" in body["input"][1] else answer_to(body)

    tries = Bench(host="mine.openai.azure.com", path=RESPONSES, model="gpt-5.6").ask(provider, history)
    assert statuses(tries) == [307, 200]
    assert tries[-1].body["input"] == [history[0], {k: v for k, v in thought.items() if k != "status"}, *history[2:]]


def test_thinking_is_off_only_for_the_request_that_continues_an_answer():
    def thinks(body):
        return body.get("chat_template_kwargs", {}).get("enable_thinking", True)

    def provider(body):
        refusal = 400, error("Assistant response prefill is incompatible with enable_thinking.")
        return refusal if body["messages"][-1]["role"] == "assistant" and thinks(body) else answer_to(body)

    bench = Bench()
    assert statuses(bench.ask(provider, [user("a"), assistant("It is ")])) == [307, 200]
    [later] = bench.ask(provider, [user("a"), assistant("It is Fine.", reasoning_content="R"), user("b")])
    assert thinks(later.body)
