"""The same chats through a plain mitmdump. If one of these passes, Open WebUI no longer needs the relay for it."""

import pytest

from tests.slow.open_webui import providers
from tests.slow.open_webui.stories import JACKET, RETURN_FARE, WEEKEND, thoughts_of, unheard

newer_release = pytest.mark.parametrize("stage", ["0.12.4"], indirect=True)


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


# ---- The README's table: no relay, with and without the Provider llama.cpp


def connected(kind, provider):
    host = kind()
    host.connection = {**host.connection, "provider": provider}
    return host


@newer_release
@pytest.mark.parametrize(
    ("kind", "by_default", "with_the_setting"),
    [
        (providers.DeepSeek, "refused", "reasoning"),
        (providers.Kimi, "refused", "reasoning"),
        (providers.Groq, "no reasoning", "refused"),
        (providers.CurrentGpt, "refused", "refused"),
    ],
)
def test_what_the_setting_alone_does(stage, kind, by_default, with_the_setting):
    def outcome(host):
        play(stage, host)
        return "refused" if 400 in host.statuses else "reasoning" if all(host.histories[-1]) else "no reasoning"

    assert [outcome(connected(kind, provider)) for provider in ("", "llama.cpp")] == [by_default, with_the_setting]


@newer_release
def test_the_setting_does_not_get_geminis_calls_run(stage):
    assert play(stage, connected(providers.Gemini, "llama.cpp"))[0] == ""


@newer_release
def test_the_setting_brings_the_thoughts_of_an_old_chat_and_those_of_another_model(stage):
    chat, turns = stage.chat(host := providers.Gateway(), addon=False), unheard(JACKET, RETURN_FARE, JACKET)
    chat.carry_on(turns[0])
    other = connected(providers.DeepSeek, "llama.cpp")
    host.connection = other.connection
    stage.connect(host, other)
    assert chat.carry_on(turns[1]) == thoughts_of(turns[:1])
    chat.switch_to(other)
    assert chat.carry_on(turns[2]) == thoughts_of(turns[:2])
