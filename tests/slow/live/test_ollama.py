"""The real Open WebUI before the real Ollama, judged by the prompt that Ollama renders. Its replies are forced."""

import secrets

import pytest

from tests.slow.live.clients import Connection, OpenWebUI
from tests.slow.live.forced import ForcedOllama
from tests.slow.open_webui.stories import JACKET, SATURDAY, Step, thoughts_of
from tests.support.upstream import Upstream

PATHS = {"openai": "/v1", "ollama": ""}


@pytest.fixture
def start_chat(ollama, webui, relay):
    with Upstream() as front:
        front.respond = server = ForcedOllama(ollama)

        def start(api, renderer, has_the_relay=True):
            connection = Connection(front.url + PATHS[api], secrets.token_hex(16), f"{renderer}:latest", api=api)
            return server, OpenWebUI(webui, connection.through(relay) if has_the_relay else connection)

        yield start


def play(server, chat):
    """Which of the first turn's thoughts are in the loop's last prompt, and which in the next turn's."""
    for turn in (SATURDAY, JACKET):
        server.script(turn.steps)
        assert chat.ask(turn.question) == turn.steps[-1].text
    return [[thought in prompt for thought in thoughts_of([SATURDAY])] for prompt in server.prompts[-2:]]


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("renderer", ["glm-4.7", "qwen3.5", "nemotron-3-nano", "gemma4"])
def test_the_running_turns_thoughts_reach_the_prompt(start_chat, api, renderer):
    keeps_all = (api, renderer) == ("ollama", "glm-4.7")
    assert play(*start_chat(api, renderer)) == [[True, True, False], [keeps_all] * 3]


def test_without_the_relay_no_thought_reaches_the_prompt_on_v1(start_chat):
    assert play(*start_chat("openai", "glm-4.7", has_the_relay=False)) == [[False] * 3] * 2


def test_long_thoughts_do_not_push_the_questions_out_of_the_prompt(start_chat):
    server, chat = start_chat("openai", "glm-4.7")
    questions = [f"What about number {number}?" for number in range(6)]
    for question in questions:
        server.script([Step(f"{question} " + "Let me think about it. " * 170, "Fine.")])
        assert chat.ask(question) == "Fine."
    assert [question in server.prompts[-1] for question in questions] == [True] * 6
    assert "Let me think" not in server.prompts[-1]
