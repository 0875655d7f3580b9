"""A maker's rules match the maker's models, and no open model that is only named after them.

The names are real ones, from LiteLLM's model table, gateways' catalogues and Hugging Face.
"""

import pytest

from reasoning_relay.core.rules.families import family_of
from reasoning_relay.core.rules.policy import Target
from tests.support.bench import Bench, rule_book
from tests.support.wire import CHAT, assistant, call, chat_stream, result, user

MAKERS = {
    "claude": """
        claude-fable-5  claude-opus-latest  claude-opus-4.8-fast  claude-4-sonnet  claude-opus-4-5@20251101
        anthropic/claude-fable-5.2  ~anthropic/claude-opus-latest  anthropic/claude-3.7-sonnet:thinking
        anthropic.claude-3-5-haiku-20241022-v1:0  us.anthropic.claude-opus-5-5  us-gov.anthropic.claude-fable-5-1
        arn:aws:bedrock:us-west-2:123:inference-profile/global.anthropic.claude-opus-5-5
        vertex_ai/claude-opus-5@default  databricks-claude-opus-4-5  system.ai.claude-fable-5-2
        anthropic--claude-4.5-sonnet  anthropic-claude-3.7-sonnet  replicate/anthropic/claude-3.5-haiku
        gemini-claude-opus-4-5-thinking
    """,
    "gemini": """
        gemini-flash-latest  gemini-3.7-flash  gemini-3-1-pro-preview  gemini-1.5-flash-8b  models/gemini-3-pro-preview
        google/gemini-4-hydrogen  google/gemini-2.0-flash-exp:free  google.gemini-2.5-flash  databricks-gemini-2-5-flash
        antigravity-gemini-3-pro
    """,
    "gpt": """
        o1  o4-mini  gpt-5.2-chat-latest  gpt-6.2-astra-law  gpt-mini-latest  gpt-daybreak-blue-latest  codex-mini
        gpt-rosalind-discovery  ~openai/gpt-latest  openAi/chatgpt-4o-latest  azure/eu/o3  global.openai.gpt-5.6-sol
        databricks-gpt-6-1-sol  openai-gpt-53-codex  openai-o3  duo-chat-gpt-6-2-astra
        ft:o4-mini-2025-04-16:ve::BaQU8UVH
    """,
    "gpt-oss": "gpt-oss:120b-cloud  openai.gpt-oss-120b-1:0  @cf/openai/gpt-oss-120b  FW-GPT-OSS-120B",
}
ONLY_NAMED_SO = """
    hf.co/empero-ai/Qwythos-9B-Claude-Mythos-5-1M-GGUF:Q4_K_M  Qwable-Claude-Fable-5-Distilled
    sorc/qwen3.5-claude-4.6-opus:2b  DavidAU/ERNIE-21B-A3B-Claude-4.5-High-OPUS-Thinking
    hf.co/reedmayhew/claude-3.7-sonnet-reasoning-gemma3-12B:Q8_0  mondk/claude-llama-8B-think  squ11z1/claude-oss
    Qwen3-30B-A3B-Gemini-Pro-High-Reasoning-2507  Cannae-AI/Gemini-3.1-pro-Gemma-4-E4B-Distill-gguf
    WithinUsAI/Gemini3.5-Code.Reasoner-2b-Distilled  Haster1137/Gemini-Nano  gemini/gemini-gemma-2-27b-it
    hf.co/Jackrong/GPT-5-Distill-Qwen3-4B-Instruct-GGUF:Q4_K_S  lihaoxin2020/qwen3-4b-refiner-gpt54-ep2
    INSAIT-Institute/BgGPT-7B-Instruct-v0.2  nomic-ai/gpt4all-j  AxiomicLabs/GPT-S-1.4M  AIDC-AI/Marco-o1
    O1-OPEN/OpenO1-Qwen-7B-v0.1  shounakpatra/Llama-3.1-8B-Refined-Codex-5.5
""".split()  # noqa: SIM905


@pytest.mark.parametrize("family", MAKERS)
def test_a_makers_model_is_known_in_every_spelling(family):
    assert [name for name in MAKERS[family].split() if family_of(name) != family] == []


@pytest.mark.parametrize("name", ["team-claude-opus-5", "@team-2b/claude-opus-5"])
def test_an_alias_keeps_its_family(name):
    assert family_of(name) == "claude"


@pytest.mark.parametrize("host", ["localhost", "openrouter.ai", "mine.services.ai.azure.com", "ai-gateway.vercel.sh"])
def test_an_open_model_gets_the_rules_that_it_would_get_without_the_makers_word(host):
    def settings(name):
        return rule_book().policy(Target(host, 443, CHAT, name)).settings

    def renamed(name):
        for word in ("claude", "gemini", "gpt", "codex", "o1"):
            name = name.replace(word, "x")
        return name

    assert [name for name in ONLY_NAMED_SO if settings(name) != settings(renamed(name.lower()))] == []


@pytest.mark.parametrize("model", ONLY_NAMED_SO[:2])
def test_a_fine_tune_named_after_claude_can_stop_thinking(model):
    assert Bench(host="localhost:11434", path="/api/chat", model=model).chat([user("a")], think=False).untouched


def test_a_fine_tune_named_after_gemini_gets_its_thought_back():
    bench, made = Bench(model="Qwen3-30B-A3B-Gemini-Pro-High-Reasoning-2507"), call()
    bench.chat([user("a")], chat_stream("R", "", made))
    assert bench.chat([user("a"), assistant("", made), result(made)]).reasoning() == ["R"]
