"""A server's own failure costs few requests while it lasts, and nothing afterwards. Each try is one request."""

import json

import pytest

from tests.support.bench import Bench, WideBench
from tests.support.wire import (
    OPEN_WEBUI,
    assistant,
    call,
    chat_stream,
    deltas,
    error,
    event,
    long_thought,
    messages_stream,
    result,
    user,
)
from tests.unit.test_levels import TOOLS, answer_to
from tests.unit.test_trials import KEEP_ALIVE, in_a_loop, statuses

FAILURE = error("Internal server error.")
TARGETS = [
    ("api.deepseek.com", "deepseek-v4-pro"),
    ("api.groq.com", "qwen3"),
    ("api.anthropic.com", "claude-opus-5"),
    ("api.openai.com", "gpt-5.6"),
    ("llm.test", "model-a"),
]


def failing(times, status=500, then=answer_to):
    left = iter(range(times))
    return lambda body: then(body) if next(left, None) is None else (status, FAILURE)


def a_loop_at(host, model):
    """A bench, and a history with a finished turn and a running one, whose thoughts Open WebUI brings."""
    bench, made = Bench(host=host, model=model), call()
    first, second = long_thought("One"), long_thought("Two")
    history = [
        user("a"),
        assistant("One.", reasoning_content=first),
        user("b"),
        assistant("", made, reasoning_content=second),
        result(made),
    ]
    if "claude" in model:
        said = {"type": "text", "text": "One."}
        used = {"type": "tool_use", "id": made["id"], "name": "lookup", "input": {}}
        replies = [
            messages_stream({"type": "thinking", "thinking": thought, "signature": f"SIGNED {thought}"}, block)
            for thought, block in ((first, said), (second, used))
        ]
    else:
        replies = [chat_stream(first, "One."), chat_stream(second, "", made)]
    for asked, reply in zip((history[:1], history[:3]), replies, strict=True):
        bench.chat(asked, reply, headers=OPEN_WEBUI, tools=TOOLS)
    return bench, history


def bodies_of(tries):
    return [turn.exchange.forwarded.body for turn in tries]


@pytest.mark.parametrize(("host", "model"), TARGETS[:4])
@pytest.mark.parametrize("status", [500, 502])
def test_one_passing_failure_is_followed_by_the_same_body_and_leaves_no_trace(host, model, status):
    bench, history = a_loop_at(host, model)
    history[1].pop("reasoning_content")  # so that the relay has something to change at DeepSeek
    tries = bench.ask(failing(1, status), history, tools=TOOLS)
    assert statuses(tries) == [307, 200] and len(set(bodies_of(tries))) == 1
    assert not tries[-1].outcome.advice and not bench.relay.trials.advice
    [later] = bench.ask(answer_to, [*history, assistant("Fine."), user("c")], tools=TOOLS)
    assert not later.exchange.plan.lesson


def test_claude_keeps_thinking_after_a_passing_failure():
    bench, history = a_loop_at("api.anthropic.com", "claude-opus-5")
    last = bench.ask(failing(1), history, tools=TOOLS)[-1]
    assert last.exchange.forwarded.path == "/v1/messages" and last.outcomes == ["restored", "restored"]
    assert last.body["thinking"]["type"] == "adaptive"


@pytest.mark.parametrize(("host", "model"), TARGETS)
def test_an_outage_costs_at_most_three_requests_and_nothing_once_it_is_over(host, model):
    bench, history = a_loop_at(host, model)
    usual = bench.chat(history, headers=OPEN_WEBUI, tools=TOOLS).exchange.forwarded
    for _ in range(3):
        tries = bench.ask(failing(99), history, tools=TOOLS)
        assert len(tries) <= 3 and statuses(tries)[-1] == 500
        assert {turn.exchange.forwarded.path for turn in tries} == {usual.path}
    assert bodies_of(bench.ask(answer_to, history, tools=TOOLS)) == [usual.body]


@pytest.mark.parametrize(("host", "model"), TARGETS)
def test_two_failures_leave_nothing_behind_either(host, model):
    bench, history = a_loop_at(host, model)
    bench.ask(failing(2), history, tools=TOOLS)
    [later] = bench.ask(answer_to, [*history, assistant("Fine."), user("c")], tools=TOOLS)
    assert not later.exchange.plan.lesson


def test_a_try_that_the_host_is_known_to_refuse_is_not_made():
    bench, history = a_loop_at("api.deepseek.com", "deepseek-v4-pro")
    tries = bench.ask(failing(99), history, tools=TOOLS)
    assert statuses(tries) == [307, 500] and all(all(turn.reasoning()) for turn in tries)


def test_a_request_that_the_relay_has_not_changed_is_sent_once():
    assert statuses(Bench().ask(failing(99), [user("a")])) == [500]


@pytest.mark.parametrize("status", [503, 504, 520, 524, 529])
def test_any_other_server_error_is_passed_on(status):
    history = in_a_loop(bench := WideBench())
    assert statuses(bench.ask(failing(1, status), history)) == [status]


@pytest.mark.parametrize("status", [400, 403, 422, 500])
@pytest.mark.parametrize(("host", "model"), TARGETS)
def test_no_try_holds_a_thought_that_the_first_held_back(host, model, status):
    bench, history = a_loop_at("other.test", "model-b")
    history += [assistant("Two.", reasoning_content="Of a chat that the relay has not seen."), user("c")]
    tries = bench.ask(lambda _: (status, FAILURE), history, url=f"https://{host}/v1/chat/completions", model=model)
    assert not any("ponders" in json.dumps(turn.body) or "not seen" in json.dumps(turn.body) for turn in tries)


@pytest.mark.parametrize("status", [400, 500])
@pytest.mark.parametrize(("host", "model"), [("openrouter.ai", "openai/gpt-5"), ("api.openai.com", "gpt-4.1")])
def test_no_try_holds_details_that_the_first_held_back(host, model, status):
    details = [{"type": "reasoning.text", "text": "Claude's own.", "signature": "SIGNED", "index": 0}]
    bench, answer = Bench(host="openrouter.ai", model="anthropic/claude-opus-5"), long_thought("An answer")
    bench.chat([user("a")], deltas({"reasoning_details": details}, {"content": answer}), headers=OPEN_WEBUI)
    history = [user("a"), assistant(answer, reasoning_details=details), user("b")]
    tries = bench.ask(lambda _: (status, FAILURE), history, url=f"https://{host}/v1/chat/completions", model=model)
    assert len({"SIGNED" in json.dumps(turn.body) for turn in tries}) == 1


def test_failures_that_came_too_late_to_retry_cost_the_next_try_nothing():
    history = in_a_loop(bench := WideBench())
    for _ in range(2):
        bench.ask(lambda _: (200, [KEEP_ALIVE, event({"error": {"message": "Oops.", "code": 502}})]), history)
    assert bench.ask(answer_to, history)[0].reasoning() == ["R1", "R2"]
