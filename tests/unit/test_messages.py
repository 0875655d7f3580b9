"""Anthropic Messages."""

import pytest

from tests.support.bench import Bench
from tests.support.wire import assistant, messages_stream, random_id, user

MANUAL = {"type": "enabled", "budget_tokens": 1024}
REDACTED = {"type": "redacted_thinking", "data": "D"}


def thinking(number):
    return {"type": "thinking", "thinking": f"T{number}", "signature": f"S{number}"}


def text(said):
    return {"type": "text", "text": said}


def use():
    return {"type": "tool_use", "id": random_id(), "name": "f", "input": {"q": 1}}


def answer(made):
    return user([{"type": "tool_result", "tool_use_id": made["id"], "content": "42"}])


def bench_for(model, host="api.anthropic.com"):
    return Bench(host=host, path="/v1/messages", model=model)


def signatures(turn):
    blocks = [
        block for message in turn.body["messages"] if message["role"] == "assistant" for block in message["content"]
    ]
    return [block["signature"] for block in blocks if "signature" in block]


def test_blocks_return_in_order_at_their_positions():
    bench, one, two = bench_for("claude-sonnet-4-5"), use(), use()
    blocks = [thinking(1), REDACTED, text("Looking."), one, thinking(2), two]
    bench.chat([user("a")], messages_stream(*blocks), thinking=MANUAL)
    assert bench.chat([user("a"), assistant([text("Looking."), one, two])], thinking=MANUAL).body["messages"][
        1
    ] == assistant(blocks)
    assert bench.chat([user("a"), assistant(blocks)], thinking=MANUAL).untouched


@pytest.mark.parametrize("now", [{}, {"thinking": {"type": "disabled"}}])
def test_nothing_goes_back_once_thinking_is_off(now):
    bench, made = bench_for("claude-sonnet-4-5"), use()
    bench.chat([user("a")], messages_stream(thinking(1), made), thinking=MANUAL)
    assert bench.chat([user("a"), assistant([made]), answer(made)], **now).untouched


@pytest.mark.parametrize(("host", "goes_back"), [("api.anthropic.com", False), ("api.deepseek.com", True)])
def test_an_unsigned_block_goes_back_only_to_a_host_that_does_not_sign(host, goes_back):
    bench = bench_for("some-model", host)
    bench.chat([user("a")], messages_stream({"type": "thinking", "thinking": "T"}, text("Hi.")))
    assert bench.chat([user("a"), assistant("Hi."), user("b")]).outcomes == ["restored" if goes_back else "skipped"]


def test_deepseek_gets_a_blank_block_on_a_miss():
    turn = bench_for("deepseek-v4-pro", "api.deepseek.com").chat([user("a"), assistant("Hi."), user("b")])
    assert turn.body["messages"][1] == assistant([{"type": "thinking", "thinking": " "}, text("Hi.")])


def loop(model):
    bench, one, two = bench_for(model), use(), use()
    history = [user("a"), assistant([one]), answer(one), assistant([two]), answer(two)]
    bench.chat(history[:1], messages_stream(thinking(1), one), system="S", thinking={"type": "adaptive"})
    bench.chat(history[:3], messages_stream(thinking(2), two), system="S", thinking={"type": "adaptive"})
    return bench, history


CHANGES = {
    "system": lambda history: {"messages": history, "system": "S, at a later hour"},
    "tools": lambda history: {"messages": history, "system": "S", "tools": [{"name": "g"}]},
    "question": lambda history: {"messages": [user("<context>x</context>\na"), *history[1:]], "system": "S"},
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("claude-opus-5-5", []),
        ("claude-opus-9", []),
        ("claude-opus-5", ["S1", "S2"]),
        ("claude-opus-4-7", ["S1", "S2"]),
    ],
)
def test_a_bound_block_stays_out_once_its_prefix_has_changed(change, model, expected):
    bench, history = loop(model)
    assert signatures(bench.chat(**CHANGES[change](history), thinking={"type": "adaptive"})) == expected


def test_a_change_spoils_only_later_blocks_and_blocks_made_after_it_hold():
    bench, history = loop("claude-opus-5-5")
    history[2]["content"][0]["content"] = "shortened"
    made = use()
    assert signatures(bench.chat(history, messages_stream(thinking(3), made), system="S")) == ["S1"]
    assert signatures(bench.chat([*history, assistant([made]), answer(made)], system="S")) == ["S1", "S3"]


def test_a_moved_cache_mark_is_no_change():
    bench, history = loop("claude-opus-5-5")
    marked = {"cache_control": {"type": "ephemeral"}}
    assert signatures(bench.chat([user([text("a") | marked]), *history[1:]], system=[text("S") | marked])) == [
        "S1",
        "S2",
    ]


def test_nothing_is_added_before_a_bound_block_that_the_client_sent():
    bench, history = loop("claude-opus-5-5")
    history[3]["content"].insert(0, thinking(9))
    assert bench.chat(history, system="S").untouched
