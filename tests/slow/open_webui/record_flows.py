"""Remakes flows/ with the relay's own recorder: python -m tests.slow.open_webui.record_flows"""

import inspect
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from reasoning_relay.fixtures.format import SUFFIX, read_fixture, write_fixture
from tests.slow.open_webui import providers
from tests.slow.open_webui.harness.stage import Stage
from tests.slow.open_webui.stories import JACKET, RETURN_FARE, SATURDAY, TRAM, WEEKEND, Step, Turn
from tests.support.proxy import ROOT


def play(chat, *turns):
    shown = chat.play(turns)
    assert [turn.text for turn in shown] == [turn.steps[-1].text for turn in turns], chat.provider.statuses


# Each function makes one file. Its name is the file's, and its docstring the file's `about`.


def sequential_loop(open_chat):
    """DeepSeek makes two calls, one after the other. Each step gets back the reasoning of those before it."""
    play(open_chat(providers.DeepSeek()), SATURDAY)


def parallel_calls(open_chat):
    """Gemini makes two calls at once, without an index. The index is added, and the signature returns on the first."""
    play(open_chat(providers.Gemini()), WEEKEND)


def follow_up_turn(open_chat):
    """After a tool loop on DeepSeek, a second question carries the reasoning of the whole first turn."""
    play(open_chat(providers.DeepSeek()), SATURDAY, JACKET)


def citations(open_chat):
    """Kimi's call ids are guessable, and citations rewrite the user's message at each step. Nothing is lost."""
    play(open_chat(providers.Kimi()), TRAM, RETURN_FARE)


def model_switch(open_chat):
    """The user picks another DeepSeek model. It gets a blank in place of the first one's reasoning."""
    chat = open_chat(providers.DeepSeek())
    play(chat, SATURDAY)
    chat.model = "deepseek-v4-flash"
    play(chat, JACKET)


def miss(open_chat):
    """A chat begun before the relay, so its first thought stays behind. DeepSeek gets a blank and answers."""
    deepseek = providers.DeepSeek()
    chat = open_chat(deepseek, earlier=[Turn("Hello!", [Step("A greeting.", "Hello! How can I help?")])])
    play(chat, SATURDAY)


def healed_refusal(open_chat):
    """An unknown gateway writes `reasoning` but demands `reasoning_content`. A 307 has the client try again."""
    play(open_chat(providers.WantsAnotherField()), SATURDAY)


def openrouter_details(open_chat):
    """Open WebUI fuses a summary and an encrypted entry that share an index. The originals go back instead."""
    play(open_chat(providers.OpenRouterGpt()), SATURDAY)


def ollama(open_chat):
    """Ollama's /api/chat: `thinking` returns on every message."""
    play(open_chat(providers.Ollama()), SATURDAY)


def responses(open_chat):
    """OpenAI's Responses API: encrypted reasoning is asked for, and each item returns before its call."""
    play(open_chat(providers.OpenAI()), SATURDAY)


def messages_bridge(open_chat):
    """Chat Completions is bridged to Anthropic's Messages API. Signed and redacted blocks return in order."""
    play(open_chat(providers.Claude()), WEEKEND)


SCENES = {
    "0.9.5": [ollama],  # later releases return `thinking` themselves
    "0.12.4": [
        *(sequential_loop, parallel_calls, follow_up_turn, citations, model_switch, miss, healed_refusal),
        *(openrouter_details, responses, messages_bridge),
    ],
}


def record(stage, scene, folder):
    def open_chat(provider, earlier=()):
        if not earlier:
            return stage.chat(provider, reasoning_record=folder)
        chat = stage.chat(provider, addon=False)
        play(chat, *earlier)
        stage.start_proxy(reasoning_record=folder)
        return chat

    scene(open_chat)
    stage.stop_proxy()  # the recorder finishes its writing
    [recorded] = folder.glob(f"*{SUFFIX}")
    about = f"{inspect.getdoc(scene)} Recorded from Open WebUI {stage.version} and a scripted upstream."
    path = ROOT / "flows" / (scene.__name__.replace("_", "-") + SUFFIX)
    write_fixture(path, replace(read_fixture(recorded), about=about))
    print(path.relative_to(ROOT))


def main():
    for version, scenes in SCENES.items():
        with TemporaryDirectory() as folder, Stage(version, Path(folder)) as stage:
            for scene in scenes:
                record(stage, scene, Path(folder, scene.__name__))


if __name__ == "__main__":
    main()
