import gzip
import json

import pytest

from tests.support.bench import Bench
from tests.support.wire import (
    DONE,
    assistant,
    call,
    chat_body,
    chat_stream,
    delta,
    deltas,
    events_of,
    joined,
    user,
)

THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "R"}]}


def delivered(response, rules="", **options):
    return Bench(rules, **options).chat([user("a")], response).delivered.body


def message_of(response, rules="", **options):
    return json.loads(delivered(response, rules, **options))["choices"][0]["message"]


@pytest.mark.parametrize("ids", [("a", "b", "c"), ("", "", "")])
def test_calls_without_an_index_get_one(ids):
    one, two, three = map(call, ids)
    stream = deltas(
        {"tool_calls": [one, two]}, {"tool_calls": [three]}, {"tool_calls": [{"function": {"arguments": " "}}]}
    )
    events = events_of(delivered(stream, model="gemini-3-pro"))
    assert [made["index"] for event in events for made in event["choices"][0]["delta"].get("tool_calls", ())] == [
        0,
        1,
        2,
        2,
    ]
    assert delivered(stream) == b"".join(stream)


def test_list_content_becomes_text_and_reasoning():
    stream = deltas({"content": [THINKING]}, {"content": [THINKING, {"type": "text", "text": "H"}]}, {"content": "i."})
    body = delivered(stream, host="api.mistral.ai")
    assert (joined(body, "reasoning_content"), joined(body, "content")) == ("RR", "Hi.")
    whole = chat_body(assistant([THINKING, {"type": "text", "text": "Hi."}]))
    assert message_of(whole, host="api.mistral.ai") == assistant("Hi.", reasoning_content="R")


def test_a_leading_tag_in_a_whole_answer_moves_to_the_field_and_goes_back_as_a_tag():
    bench, content = Bench(), "<think>R</think>\n\nHi."
    body = bench.chat([user("a")], chat_body(assistant(content))).delivered.body
    assert json.loads(body)["choices"][0]["message"] == assistant("Hi.", reasoning_content="R")
    assert bench.chat([user("a"), assistant("Hi."), user("b")]).body["messages"][1] == assistant(content)


@pytest.mark.parametrize("text", ["Add them.</think>Four.", "Add them.\n</think>\n\nFour."])
def test_a_lone_closing_tag_in_a_whole_answer_ends_a_thought(text):
    turn = (bench := Bench()).chat([user("a")], chat_body(assistant(text)))
    thought = text.partition("<")[0]
    assert json.loads(turn.delivered.body)["choices"][0]["message"] == assistant("Four.", reasoning_content=thought)
    assert bench.chat([user("a"), assistant("Four."), user("b")]).body["messages"][1]["content"] == f"<think>{text}"


def test_ollama_s_field_is_thinking():
    body = json.dumps({"message": assistant("<think>R</think>Hi."), "done": True}).encode()
    assert json.loads(delivered(body, path="/api/chat"))["message"] == assistant("Hi.", thinking="R")


@pytest.mark.parametrize(
    ("message", "rules"),
    [
        (assistant("Write <think>x</think> like so."), ""),
        (assistant("<think>x</think> is the tag.", reasoning_content="R"), ""),
        (assistant("R</think>Hi.", reasoning_content="R"), ""),
        (assistant("Close it with </think> and go on."), ""),
        (assistant("The tag is `</think>`"), ""),
        (assistant("So:\n```\nthought</think>answer\n```"), ""),
        (assistant('{"tag": "a</think>b"}'), ""),
        (assistant("<think>R</think>Hi."), "rules: [{repair: {think_tags: false}}]"),
    ],
)
def test_other_whole_answers_keep_their_bytes(message, rules):
    assert delivered(chat_body(message), rules) == chat_body(message)


OPENING = "rules: [{repair: opening_tag}]"


def test_the_start_of_a_stream_is_reasoning_by_rule():
    bench = Bench(OPENING)
    body = bench.chat([user("a")], chat_stream(None, "Let me see.</think>Hi.")).delivered.body
    assert joined(body, "content") == "<think>Let me see.</think>Hi."
    assert bench.chat([user("a"), assistant("Hi."), user("b")]).body["messages"][1] == assistant(
        "<think>Let me see.</think>Hi."
    )
    assert message_of(chat_body(assistant("R</think>Hi.")), OPENING) == assistant("Hi.", reasoning_content="R")


@pytest.mark.parametrize("stream", [chat_stream(None, "<think>R</think>Hi."), chat_stream("R", "Hi.")])
def test_no_tag_is_supplied_to_a_model_that_has_marked_its_reasoning(stream):
    assert delivered(stream, OPENING) == b"".join(stream)


def test_no_repair_holds_a_token_back_and_a_compressed_stream_is_repaired_too():
    delivery = Bench("rules: [{repair: [call_index, list_content, opening_tag]}]").begin(**{"content-encoding": "gzip"})
    for fields, expected in (
        ({"content": [THINKING]}, b'"reasoning_content":"R"'),
        ({"content": "</th"}, b"</th"),
        ({"tool_calls": [call()]}, b'"index":0}'),
    ):
        assert expected in delivery.feed(gzip.compress(delta(fields)))
    assert delivery.feed(gzip.compress(DONE)) == DONE
