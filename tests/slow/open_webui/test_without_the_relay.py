"""The same chats through a plain mitmdump. If one of these passes, Open WebUI no longer needs the relay for it."""

import pytest

from tests.slow.open_webui import providers
from tests.slow.open_webui.stories import JACKET, WEEKEND


def play(stage, provider):
    return [turn.text for turn in stage.chat(provider, addon=False).play([WEEKEND, JACKET])]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_loop_is_refused_and_so_is_the_next_turn(stage, scheme):
    deepseek = providers.DeepSeek(f"{scheme}://api.deepseek.com/v1")
    assert play(stage, deepseek) == ["", ""]
    assert deepseek.statuses == [200, 400, 400]


@pytest.mark.parametrize(
    ("kind", "refusal"),
    [
        (providers.Kimi, 400),
        (providers.WantsAnotherField, 400),
        (providers.OpenRouterGpt, 400),
        (providers.OpenAI, 400),
        (providers.Mistral, 422),
    ],
)
def test_other_providers_refuse_too(stage, kind, refusal):
    provider = kind()
    play(stage, provider)
    assert provider.statuses == [200, refusal, refusal]


@pytest.mark.parametrize("kind", [providers.Ollama, providers.OpenRouterClaude])
def test_only_the_newer_release_returns_these_itself(stage, kind):
    provider = kind()
    play(stage, provider)
    assert provider.statuses[:2] == [200, 400 if stage.version == "0.9.5" else 200]


def test_calls_without_an_index_are_never_run(stage):
    gemini = providers.Gemini()
    assert play(stage, gemini)[0] == ""
    assert [m for request in gemini.requests for m in request.body["messages"] if m["role"] == "tool"] == []
