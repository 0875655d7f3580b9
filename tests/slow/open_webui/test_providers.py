"""The providers are checks that can fail: each refuses a request that it took, once the reasoning in it is harmed."""

import pytest

from tests.slow.open_webui import providers
from tests.slow.open_webui.stories import WEEKEND

FIELDS = ("reasoning_content", "thinking", "reasoning_details", "extra_content")
SEALS = ("signature", "thought_signature", "data", "encrypted_content")


def everywhere(value, change):
    """Applies `change` to each object and list, innermost first."""
    if isinstance(value, dict):
        return change({key: everywhere(inner, change) for key, inner in value.items()})
    return change([everywhere(inner, change) for inner in value]) if isinstance(value, list) else value


def history(body):
    return body.get("input") or body["messages"]


def remove(body):
    def change(value):
        if isinstance(value, list):
            return [item for item in value if item.get("type") not in ("thinking", "redacted_thinking", "reasoning")]
        return {key: inner for key, inner in value.items() if key not in FIELDS}

    history(body)[:] = everywhere(history(body), change)


def forge(body):
    def change(value):
        return value | {key: "forged" for key in SEALS if key in value} if isinstance(value, dict) else value

    history(body)[:] = everywhere(history(body), change)


def sign_the_second_call(body):
    first, second = body["messages"][3]["tool_calls"]
    second["extra_content"] = first.pop("extra_content")


def fuse_details(body):
    summary, encrypted = body["messages"][1]["reasoning_details"]
    body["messages"][1]["reasoning_details"] = [summary | encrypted]


def orphan_an_item(body):
    body["input"].append(body["input"][1])


def swap_blocks(body):
    blocks = body["messages"][3]["content"]
    blocks[:2] = blocks[1::-1]


def omit_a_block(body):
    del body["messages"][1]["content"][0]


def change_the_system_prompt(body):
    body["system"] = [{"type": "text", "text": "Be brief."}]


HARMS = {
    providers.DeepSeek: {remove: "must be passed back"},
    providers.Kimi: {remove: "is missing"},
    providers.Ollama: {remove: "lost its thinking"},
    providers.Mistral: {remove: "lost its thinking"},
    providers.Gemini: {remove: "is missing", forge: "Corrupted", sign_the_second_call: "is missing"},
    providers.OpenRouterClaude: {remove: "missing or", forge: "modified"},
    providers.OpenRouterGpt: {remove: "missing or", forge: "modified", fuse_details: "modified"},
    providers.OpenAI: {remove: "required 'reasoning'", forge: "not be verified", orphan_an_item: "following item"},
    providers.Claude: {remove: "Expected `thinking`", forge: "Invalid `signature`", swap_blocks: "cannot be modified"},
    providers.BoundClaude: {
        remove: "is required",
        forge: "Invalid `signature`",
        omit_a_block: "different conversation",
        change_the_system_prompt: "different conversation",
    },
}


@pytest.mark.parametrize("kind", HARMS)
def test_harmed_reasoning_is_refused(stage, kind):
    provider = kind()
    stage.chat(provider).play([WEEKEND])
    last = provider.requests[-1]
    assert provider.complaint(last.body) is None
    for harm, complaint in HARMS[kind].items():
        harm(body := last.body)
        assert complaint in (provider.complaint(body) or ""), harm.__name__
