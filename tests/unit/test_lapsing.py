"""A lesson is found again at later turns, and holds only while its cause does. Each try is one request upstream."""

import pytest

from reasoning_relay.core.dialects import DIALECTS
from reasoning_relay.core.requests.settings import effort_in
from tests.support.bench import Bench
from tests.support.wire import OPEN_WEBUI, assistant, chat_stream, error, user
from tests.unit.test_levels import taking
from tests.unit.test_trials import refusing, statuses

ONE_TURN = [user("a"), assistant("Fine.", reasoning_content="R"), user("b")]
LEVELS = "reasoning_effort must be one of low, medium, high"
EMPTY = error("the message at position 1 with role 'assistant' must not be empty")


def efforts_in(tries):
    return [effort_in(turn.body) for turn in tries]


@pytest.mark.parametrize(("typed", "healed"), [("High", "high"), ("hihg", "")])
@pytest.mark.parametrize("words", [LEVELS, "Unrecognized request argument supplied: reasoning_effort"])
def test_a_corrected_effort_goes_as_it_is_typed(typed, healed, words):
    bench, provider = Bench(), taking(("low", "medium", "high"), words)
    first = bench.ask(provider, [user("a")], reasoning_effort=typed)
    assert statuses(first) == [307, 200] and efforts_in(first) == [typed, healed if words == LEVELS else ""]
    assert statuses(bench.ask(provider, ONE_TURN, reasoning_effort=typed)) == [200]
    assert efforts_in(bench.ask(provider, ONE_TURN, reasoning_effort="high")) == ["high"]


@pytest.mark.parametrize(
    ("later", "is_sent"),
    [
        ({"temperature": 0.2, "reasoning_effort": "high"}, False),
        ({"temperature": 1, "reasoning_effort": "high"}, True),
        ({"temperature": 0.2, "reasoning_effort": "none"}, True),
    ],
)
def test_a_field_is_left_out_only_while_both_sides_of_the_clash_are_there(later, is_sent):
    def clashes(body):
        return body.get("temperature") == 0.2 and body["reasoning_effort"] == "high"

    bench, provider = Bench(), refusing(clashes, error("`temperature` may only be set to 1 when thinking is enabled"))
    assert statuses(bench.ask(provider, [user("a")], temperature=0.2, reasoning_effort="high")) == [307, 200]
    [turn] = bench.ask(provider, ONE_TURN, **later)
    assert ("temperature" in turn.body) == is_sent


def test_a_lesson_that_changes_the_messages_is_found_again(new_bench):
    bench, history = new_bench(), [user("a"), assistant(""), user("b")]
    provider = refusing(lambda body: assistant("") in body["messages"], EMPTY)
    costs = []
    for number in range(4):
        tries = bench.ask(provider, history)
        costs.append(len(tries))
        assert tries[-1].reasoning() == ["R"] * number
        history += [assistant("Fine.", reasoning_content="R"), user(f"More {number}.")]
    assert costs == [2, 1, 1, 1]


@pytest.mark.parametrize(
    ("complaint", "fields", "most_reads"),
    [(LEVELS, {"reasoning_effort": "max"}, 1), ("role 'assistant' must not be empty", {}, 3)],
)
def test_a_request_is_read_once_unless_a_lesson_changes_its_messages(monkeypatch, complaint, fields, most_reads):
    bench, history = Bench(), [user("a"), assistant(""), user("b")]
    bench.chat(history, error(complaint), status=400, headers=OPEN_WEBUI, **fields)
    bench.chat(history, chat_stream("R", "Fine."), headers=OPEN_WEBUI, **fields)
    reads, read = [], DIALECTS["chat"].read
    monkeypatch.setattr(DIALECTS["chat"], "read", lambda *given: reads.append(1) or read(*given))
    turn = bench.chat([*history, *ONE_TURN[1:]], headers=OPEN_WEBUI, **fields)
    assert turn.exchange.plan.lesson and 1 <= len(reads) <= most_reads


@pytest.mark.parametrize(
    ("path", "fields", "words", "sent"),
    [
        (
            "/v1/chat/completions",
            {"reasoning_effort": "xhigh"},
            """invalid reasoning value: 'xhigh' (must be "high", "medium", "low", or "none")""",
            {"reasoning_effort": "high"},
        ),
        ("/v1/chat/completions", {"reasoning_effort": "high"}, '"llama3.2" does not support thinking', {}),
        ("/api/chat", {"think": True}, '"llama3.2" does not support thinking', {}),
        ("/api/chat", {"think": "high"}, '"llama3.2" does not support thinking', {}),
    ],
)
def test_ollamas_refusals_of_a_level_end_in_an_answer(path, fields, words, sent):
    provider = refusing(lambda body: fields.items() <= body.items(), error(words))
    tries = Bench(host="localhost:11434", path=path, model="llama3.2").ask(provider, [user("a")], **fields)
    assert statuses(tries) == [307, 200]
    assert tries[-1].body == {"model": "llama3.2", "messages": [user("a")], "stream": True, **sent}
