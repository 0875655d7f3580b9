"""What the Claude bridge costs. With `-s` it prints the figures that docs/providers.md gives."""

import json

import pytest

from tests.support.bench import Bench
from tests.support.billing import Bill
from tests.support.wire import assistant, messages_stream, result, system, user
from tests.unit.test_bridge import NEW, OLD, TOOL, as_call, text, use
from tests.unit.test_matching import cited

TOOLS = [TOOL | {"function": {"name": f"tool_{n}", "description": "It does a thing. " * 30}} for n in range(28)]


def converse(
    steps,
    *,
    calls=1,
    prompt=lambda _: "Be brief.",
    question=lambda _: user("Go."),
    pause=0,
    burst=1,
    tools=TOOLS,
    model=NEW,
    rules="",
):
    """A tool loop, or with no `calls` a plain chat. Returns its bill and its last request."""
    bench, bill, rest = Bench(rules, host="api.anthropic.com", model=model), Bill(), []
    for step in range(steps):
        now, uses, answer = (
            1_800_000_000 + step * 10 + step // burst * pause,
            [use({"n": n}) for n in range(calls)],
            f"Answer {step}. " * 90,
        )
        thinking = {"type": "thinking", "thinking": f"Thought {step}. " * 100, "signature": f"S{step}"}
        stream = messages_stream(thinking, *(uses or [text(answer)]))
        turn = bench.chat(
            [system(prompt(step)), question(step), *rest], stream, at=now, tools=tools, reasoning_effort="low"
        )
        bill.add(turn.body, now)
        made = list(map(as_call, uses))
        rest += (
            [assistant("", *made), *(result(one, "A fact. " * 250) for one in made)]
            if made
            else [assistant(answer), user("More.")]
        )
    return bill, turn.body


def moving(step):
    return f"Memory {step}."


def citing(step):
    return cited("Go.", f"page {step}")


@pytest.mark.parametrize("model", [NEW, OLD])
@pytest.mark.parametrize(
    ("name", "steps", "options", "most"),
    [
        ("a loop", 20, {}, 0.25),
        ("a loop with twelve calls a step", 20, {"calls": 12}, 0.25),
        ("a plain chat", 20, {"calls": 0, "tools": []}, 0.25),
        ("one request", 1, {}, 1),
        ("a changing system prompt", 20, {"prompt": moving}, 1),
        ("a changing system prompt, no tools", 20, {"prompt": moving, "tools": [], "calls": 0}, 1),
        ("a system prompt that changes every second step", 20, {"prompt": lambda n: moving(n // 2), "tools": []}, 1.05),
        ("a changing question", 20, {"question": citing}, 1),
        ("a changing question, three steps", 3, {"question": citing}, 1),
        ("ten minutes between messages", 20, {"calls": 0, "pause": 600}, 1),
        ("ten minutes after every second step", 20, {"pause": 600, "burst": 2}, 1.05),
        ("that, and a changing system prompt", 20, {"pause": 600, "burst": 2, "prompt": moving}, 1.05),
        ("a tool that takes six minutes", 20, {"pause": 360}, 1),
        ("a loop of two steps, and no more", 2, {}, 1.15),
    ],
)
def test_the_share_of_the_uncached_price(name, steps, options, most, model):
    bill, _ = converse(steps, model=model, **options)
    print(f"{name}, {model}: {bill.share:.2f}")
    assert bill.share <= most


def test_a_rule_turns_it_off():
    assert converse(5, rules="rules: [{cache: false}]")[0].share == 1


def test_a_clients_own_marks_are_left_alone():
    marked = TOOLS[0] | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    assert json.dumps(converse(3, tools=[marked])[1]).count("cache_control") == 1


@pytest.mark.parametrize("is_on_a_part", [True, False])
def test_a_clients_own_mark_on_a_tools_result_is_left_alone(is_on_a_part):
    made, mark = as_call(use({})), {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    answered = result(made, [text("42") | mark]) if is_on_a_part else result(made) | mark
    body = Bench(host="api.anthropic.com", model=NEW).chat([user("a"), assistant("", made), answered]).body
    assert body["messages"][-1]["content"][0].items() >= {"content": [text("42")], **mark}.items()
