"""A two-step tool loop and a follow-up turn, on each provider."""

from dataclasses import replace

import pytest

from tests.slow.open_webui import providers
from tests.slow.open_webui.harness.client import Chat
from tests.slow.open_webui.stories import JACKET, RETURN_FARE, SATURDAY, TRAM, WEEKEND, Turn, unheard

TURNS = [WEEKEND, JACKET]
ANSWERS = [turn.steps[-1].text for turn in TURNS]
THOUGHTS = [step.thought for turn in TURNS for step in turn.steps]
SHOWN = [[step.thought.strip() for step in turn.steps] for turn in TURNS]


def growing(reasoning):
    """Each request holds the reasoning of all replies before it."""
    return [reasoning[:count] for count in range(len(reasoning))]


def answers(shown):
    return [turn.text for turn in shown]


def thoughts(shown):
    return [[thought.strip() for thought in turn.thoughts] for turn in shown]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_exact_reasoning_returns_through_either_proxy_variable(stage, scheme):
    deepseek = providers.DeepSeek(f"{scheme}://api.deepseek.com/v1")
    shown = stage.chat(deepseek).play(TURNS)
    assert deepseek.statuses == [200] * 4
    assert deepseek.histories == growing(THOUGHTS)
    assert answers(shown) == ANSWERS
    assert thoughts(shown) == SHOWN


@pytest.mark.parametrize(
    "kind",
    [
        providers.Ollama,
        providers.Gemini,
        providers.OpenRouterClaude,
        providers.OpenRouterGpt,
        providers.OpenAI,
        providers.Mistral,
        providers.Claude,
        providers.BoundClaude,
    ],
)
def test_each_contract_is_met_at_the_first_try(stage, kind):
    provider = kind()
    shown = stage.chat(provider).play(TURNS)
    assert provider.statuses == [200] * 4
    assert provider.histories == growing(provider.issued)
    assert answers(shown) == ANSWERS
    assert thoughts(shown) == ([[], []] if kind is providers.Gemini else SHOWN)


def test_guessable_ids_survive_citations_and_stay_in_their_own_chat(stage):
    kimi = providers.Kimi()
    first = stage.chat(kimi)
    second = Chat(first.client, kimi)
    # Other words, but the very same calls, ids, results and answer.
    twin = Turn("Is tram 28 frequent, and is it dear?", [replace(s, thought=f"Hm. {s.thought}") for s in TRAM.steps])
    first.play([TRAM])
    second.play([twin])
    shown = first.play([RETURN_FARE]) + second.play([RETURN_FARE])
    mine, theirs = ([step.thought for step in turn.steps] for turn in (TRAM, twin))
    assert "<source" in kimi.requests[2].body["messages"][0]["content"], "Open WebUI cited nothing"
    assert kimi.statuses == [200] * 8
    assert kimi.histories == [*growing(mine), *growing(theirs), mine, theirs]
    assert answers(shown) == [RETURN_FARE.steps[-1].text] * 2


def test_a_changed_system_prompt_costs_only_the_blocks_that_are_bound_to_it(stage):
    claude = providers.BoundClaude()
    chat = stage.chat(claude)
    shown = chat.play([WEEKEND], "It is Thursday, 23:59.") + chat.play([SATURDAY, JACKET], "It is Friday, 00:01.")
    assert [request.body["system"][0]["text"][6:9] for request in claude.requests] == ["Thu"] * 3 + ["Fri"] * 4
    assert claude.statuses == [200] * 7
    before, after = claude.issued[:3], claude.issued[3:]
    assert claude.histories == growing(before) + [[[], [], [], *history] for history in growing(after)]
    assert answers(shown) == [turn.steps[-1].text for turn in (WEEKEND, SATURDAY, JACKET)]


@pytest.mark.parametrize("connection", [{}, {"provider": "llama.cpp"}], ids=["restore_unsent", "Provider set"])
def test_in_manual_mode_a_changed_system_prompt_costs_only_an_answer_that_brings_no_thought(stage, connection):
    claude = providers.Claude()
    claude.connection = connection
    chat = stage.chat(claude, rule="" if connection else "restore_unsent: true")
    weekend, jacket = unheard(WEEKEND, JACKET, long=True)
    shown = chat.play([weekend], "Be brief.") + chat.play([jacket], "Be kind.")
    assert claude.statuses == [200] * 4
    assert claude.histories[:3] == growing(claude.issued[:3])
    assert claude.histories[3] == [*claude.issued[:2], claude.issued[2] if connection else []]
    assert answers(shown) == [weekend.steps[-1].text, jacket.steps[-1].text]


def test_citations_do_not_get_a_bound_loop_refused(stage):
    claude = providers.BoundClaude()
    shown = stage.chat(claude).play([TRAM, RETURN_FARE])
    assert claude.statuses == [200] * 4
    assert answers(shown) == [turn.steps[-1].text for turn in (TRAM, RETURN_FARE)]


def test_a_host_that_demands_another_field_refuses_only_once(stage):
    gateway = providers.WantsAnotherField()
    shown = stage.chat(gateway).play(TURNS)
    assert gateway.statuses == [200, 400, 200, 200, 200]
    assert gateway.histories == growing(THOUGHTS)
    assert answers(shown) == ANSWERS


def test_a_host_that_rejects_its_own_field_refuses_only_once(stage):
    gateway = providers.RefusesItsField()
    shown = stage.chat(gateway).play(TURNS)
    assert gateway.statuses == [200, 400, 200, 200, 200]
    assert answers(shown) == ANSWERS


def test_healing_works_inside_a_tunnel_too(stage, tmp_path):
    rules = tmp_path / "rules.yaml"
    rules.write_text("rules: [{match: {host: gateway.example}}]")
    gateway = providers.WantsAnotherField("https://gateway.example/v1")
    shown = stage.chat(gateway, reasoning_rules=rules).play(TURNS)
    assert gateway.statuses == [200, 400, 200, 200, 200]
    assert gateway.histories == growing(THOUGHTS)
    assert answers(shown) == ANSWERS
