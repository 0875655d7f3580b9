"""OpenAI Responses."""

import json

import pytest

from tests.support.bench import Bench
from tests.support.wire import events_of, random_id, responses_stream, user

INCLUDE = ["reasoning.encrypted_content"]


def thought(number, **fields):
    return {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": f"E{number}", **fields}


def said(text, **fields):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}], **fields}


def called():
    return {"type": "function_call", "call_id": random_id(), "name": "f", "arguments": "{}"}


def output(made):
    return {"type": "function_call_output", "call_id": made["call_id"], "output": "42"}


def answered(*items, whole=False, host="llm.test", **fields):
    bench = Bench(host=host, path="/v1/responses")
    body = json.dumps({"status": "completed", "output": items}).encode()
    bench.chat([user("a")], body if whole else responses_stream(*items), **fields)
    return bench


SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed"}


@pytest.mark.parametrize("whole", [True, False])
def test_items_return_at_their_own_positions(whole):
    one, two = called(), called()
    items = [thought(1), SEARCH, thought(2), said("Looking."), one, thought(3), thought(4), two]
    history = [user("a"), SEARCH, said("Looking."), one, two, output(one), output(two)]
    assert answered(*items, whole=whole).chat(history).body["input"] == [user("a"), *items, *history[-2:]]


def test_an_item_is_never_orphaned():
    bench = answered(thought(1), SEARCH, thought(2), said("Hi."), thought(3), called(), thought(4))
    assert bench.chat([user("a"), said("Hi."), user("b")]).body["input"] == [
        user("a"),
        thought(2),
        said("Hi."),
        user("b"),
    ]


def test_the_client_s_own_items_are_not_doubled():
    made = called()
    assert answered(thought(1), made).chat([user("a"), thought(1), made, output(made)]).untouched


def test_nothing_is_repeated_under_previous_response_id_but_the_steps_return_without_it():
    made, second = called(), called()
    bench = answered(thought(1), made)
    assert bench.chat(
        [made, output(made)], responses_stream(thought(2), second), previous_response_id="resp_1"
    ).untouched
    turn = bench.chat([user("a"), made, output(made), second, output(second), user("b")])
    steps = [thought(1), made, output(made), thought(2), second, output(second)]
    assert turn.body["input"] == [user("a"), *steps, user("b")]


def test_openai_gets_an_item_s_id_only_if_the_next_item_has_its_own():
    bench = answered(thought(1), said("Hi.", id="msg_1"), host="api.openai.com")
    assert bench.chat([user("a"), said("Hi.", id="msg_1"), user("b")]).body["input"][1] == thought(1)
    assert bench.chat([user("a"), said("Hi."), user("b")]).body["input"][1] == {
        "type": "reasoning",
        "summary": [],
        "encrypted_content": "E1",
    }


def test_an_item_that_is_only_an_id_needs_a_provider_that_stored_it():
    bare, history = {"type": "reasoning", "id": "rs_1", "summary": []}, [user("a"), said("Hi."), user("b")]
    assert answered(bare, said("Hi.")).chat(history).body["input"][1] == bare
    assert answered(bare, said("Hi.")).chat(history, store=False).body["input"] == history
    assert answered(bare, said("Hi."), store=False).chat(history).body["input"] == history


def test_a_half_received_item_is_not_replayed():
    bench = Bench(path="/v1/responses")
    events = responses_stream(thought(1), said("Hi."))
    bench.chat([user("a")], [event for event in events if b"E1" not in event])
    assert bench.chat([user("a"), said("Hi."), user("b")]).untouched


@pytest.mark.parametrize(
    ("model", "fields", "expected"),
    [
        ("gpt-5", {}, INCLUDE),
        ("gpt-5", {"include": ["x"]}, ["x", *INCLUDE]),
        ("gpt-5", {"include": INCLUDE}, INCLUDE),
        ("unknown", {"store": False}, INCLUDE),
        ("unknown", {}, None),
        ("gpt-4.1", {"store": False}, None),
    ],
)
def test_encrypted_content_is_asked_for_where_it_would_be_missing(model, fields, expected):
    body = Bench(path="/v1/responses", model=model).chat("a plain text", **fields).body
    assert (body.get("include"), body["input"]) == (expected, "a plain text")


def test_a_plain_text_input_is_the_same_question_as_a_message():
    bench = Bench(path="/v1/responses")
    bench.chat("a", responses_stream(thought(1), said("Hi.")))
    assert bench.chat([user("a"), said("Hi."), user("b")]).outcomes == ["restored"]


@pytest.mark.parametrize("is_streamed", [True, False])
@pytest.mark.parametrize(
    ("text", "is_restored", "shown"),
    [
        ("<think>why</think>\n\nFour.", True, "Four."),
        ("<thin ice> is a <think>tag</think>", True, "<thin ice> is a <think>tag</think>"),
        ("<think>why</think>Four.", False, "<think>why</think>Four."),
    ],
)
def test_no_think_markup_reaches_the_answer_because_of_a_restored_item(text, is_restored, shown, is_streamed):
    bench = Bench(path="/v1/responses")
    made = {"type": "function_call", "call_id": random_id(), "name": "f", "arguments": "{}"}
    item = {"type": "reasoning", "id": "rs_1", "summary": [], "content": [{"type": "reasoning_text", "text": "R"}]}
    bench.chat([user("a")], responses_stream(*[item] * is_restored, made))
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    response = responses_stream(said) if is_streamed else json.dumps({"output": [said]}).encode()
    body = bench.chat([user("a"), made], response).delivered.body
    whole = events_of(body)[-1]["response"] if is_streamed else json.loads(body)
    assert whole["output"][0]["content"][0]["text"] == shown
    assert not is_streamed or "".join(event.get("delta", "") for event in events_of(body)) == shown
