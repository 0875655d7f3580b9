"""The bridges, under Open WebUI's own defaults and its Advanced Params."""

import pytest

from tests.slow.open_webui import providers
from tests.slow.open_webui.stories import JACKET, WEEKEND, Step, Turn

CLOCK = Turn(
    "What time is it?", [Step("There is a tool.", calls=[("get_current_timestamp", {})]), Step("So.", "Noon.")]
)
TURNS = [WEEKEND, JACKET, CLOCK]
ANSWERS = [turn.steps[-1].text for turn in TURNS]
ADVANCED = {"seed": 1, "frequency_penalty": 0.5, "min_p": 0.1, "num_ctx": 8192, "reasoning_effort": "high"}


@pytest.mark.parametrize("params", [{}, ADVANCED], ids=["default", "advanced"])
def test_a_current_gpt_finishes_a_loop_and_a_follow_up_with_the_built_in_tools(stage, params):
    gpt = providers.CurrentGpt()
    gpt.params = params
    shown = stage.chat(gpt).play(TURNS)
    assert gpt.statuses == [200] * 6 and [turn.text for turn in shown] == ANSWERS
    assert gpt.histories[-1] == gpt.issued[:-1] and len(gpt.requests[0].body["tools"]) > 10
    assert [thought.strip() for thought in shown[0].thoughts] == [step.thought.strip() for step in WEEKEND.steps]
    assert "timestamp" in gpt.requests[-1].body["input"][-1]["output"]


def test_without_the_relay_it_fails(stage):
    stage.chat(gpt := providers.CurrentGpt(), addon=False).play([JACKET])
    assert gpt.statuses == [400]


def test_on_a_gateway_it_is_refused_once(stage):
    shown = stage.chat(gpt := providers.CurrentGpt("http://gateway.example/v1")).play(TURNS)
    assert gpt.statuses == [400] + [200] * 6 and [turn.text for turn in shown] == ANSWERS


@pytest.mark.parametrize("kind", [providers.OpenAI, providers.BoundClaude])
def test_advanced_params_cost_no_chat(stage, kind):
    provider = kind()
    provider.params = ADVANCED
    assert [turn.text for turn in stage.chat(provider).play(TURNS[:2])] == ANSWERS[:2]
    assert provider.statuses == [200] * 4 and provider.histories[-1] == provider.issued[:-1]
