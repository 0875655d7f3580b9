"""The probe's verdict, against the prompt that a real server renders. The reasoning and the call are forced."""

import os

import pytest

from reasoning_relay.probe.chat import FOLLOW_UP
from tests.slow.live.forced import ForcedLlama, ForcedOllama
from tests.support.counting import THOUGHT
from tests.support.llama import MODEL, llama_server, template_of
from tests.support.proxy import cli
from tests.support.upstream import Upstream


def probe(forced, url, model, *options):
    """Gives its exit code and its report, once it has seen that the report agrees with the chat's own prompts."""
    forced.prompts.clear()
    done = cli("probe", url, "--model", model, *options, env=os.environ | {"REASONING_PROBE_KEY": ""})
    print(done.stdout, done.stderr)
    _, in_the_loop, next_turn, *_ = forced.prompts
    assert FOLLOW_UP not in in_the_loop and FOLLOW_UP in next_turn
    assert ("Running turn:      read (" in done.stdout) == (THOUGHT in in_the_loop)
    if "read under the rule" not in done.stdout:  # otherwise it has measured them under that rule
        assert ("Finished turns:    read (" in done.stdout) == (
            "The tool has told me" in next_turn or THOUGHT in next_turn
        )
    return done.returncode, done.stdout


def advice_of(forced, path, model, folder):
    """The keys of the rule that it prints, which must then leave nothing to mend."""
    with Upstream() as front:
        front.respond = forced
        code, report = probe(forced, front.url + path, model)
        rule = report.partition("\nrules:")[2]
        assert code == bool(rule)
        if rule:
            (folder / "rules.yaml").write_text(f"rules:{rule}")
            assert probe(forced, front.url + path, model, "--rules", folder / "rules.yaml")[0] == 0
    return [line.strip() for line in rule.splitlines()[2:]]


AS_TAGS = ['field: "tags"', 'turns: "current"']


@pytest.mark.parametrize("path", ["", "/v1"])
@pytest.mark.parametrize(
    ("renderer", "keys"),
    [
        ("glm-4.7", []),
        ("qwen3.5", []),
        ("nemotron-3-nano", []),
        ("gemma4", []),
        ("qwen3-vl-thinking", []),
        ("lfm2-thinking", AS_TAGS),
    ],
)
def test_on_ollama(ollama, renderer, keys, path, tmp_path):
    assert advice_of(ForcedOllama(ollama), path, renderer, tmp_path) == keys


def flag(name, value):
    return f'set: {{"chat_template_kwargs.{name}": {value}}}'


@pytest.mark.parametrize(
    ("template", "keys"),
    [
        ("Qwen-Qwen3-0.6B", []),
        ("MiniMax-M2", []),
        ("GLM-4.7-Flash", [flag("clear_thinking", "false")]),
        ("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", [flag("truncate_history_thinking", "false")]),
        ("LFM2.5-8B-A1B", AS_TAGS),
        ("HuggingFaceTB-SmolLM3-3B", AS_TAGS),
    ],
)
def test_on_llama_cpp(template, keys, tmp_path):
    with llama_server(tmp_path, template_of(template)) as server:
        assert advice_of(ForcedLlama(server.url), "/v1", MODEL, tmp_path) == keys
