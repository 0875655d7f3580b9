"""rules.yaml against each provider's contract."""

import json

import pytest

from reasoning_relay.core.rules.reader import load_rules
from tests.support.bench import Bench
from tests.support.wire import assistant, call, chat_stream, event, result, user

RC, R = "reasoning_content", "reasoning"
FILLED, ALL, CURRENT = [" ", "R1", "R2"], [None, "R1", "R2"], [None, None, "R2"]


def conversation(host, model, arrives):
    """A turn from before the relay, a finished one and a running one."""
    bench, made = Bench(host=host, model=model), call()
    history = [user("a"), assistant("Old."), user("b"), assistant("One."), user("c"), assistant("", made), result(made)]
    bench.chat(history[:3], chat_stream("R1", "One.", field=arrives))
    bench.chat(history[:5], chat_stream("R2", "", made, field=arrives))
    return history, bench.chat(history).body


@pytest.mark.parametrize(
    ("host", "model", "arrives", "field", "expected", "flags"),
    [
        ("api.deepseek.com", "deepseek-v4-pro", RC, RC, FILLED, {}),
        ("API.DeepSeek.com", "deepseek-chat", RC, RC, FILLED, {}),
        ("api.moonshot.ai", "kimi-k2.6", RC, RC, FILLED, {"thinking": {"type": "enabled", "keep": "all"}}),
        ("api.moonshot.cn", "kimi-k2.5", RC, RC, FILLED, {}),
        ("api.kimi.com", "kimi-k3", RC, RC, FILLED, {}),
        ("token-plan-sgp.xiaomimimo.com", "mimo-v2.5-pro", RC, RC, FILLED, {}),
        ("gateway.test", "deepseek/DeepSeek-V4-Pro", RC, RC, FILLED, {}),
        ("api.z.ai", "glm-4.7", RC, RC, ALL, {"thinking": {"clear_thinking": False}}),
        ("dashscope-intl.aliyuncs.com", "qwen3.8-max", RC, RC, ALL, {"preserve_thinking": True}),
        ("dashscope.aliyuncs.com", "qwen3-32b", RC, RC, ALL, {}),
        ("localhost:8000", "Qwen/Qwen3.6-27B", R, R, ALL, {"chat_template_kwargs": {"preserve_thinking": True}}),
        ("localhost:30000", "Qwen/Qwen3-8B", RC, RC, ALL, {}),
        ("localhost:8080", "gemma-4-31B-it", RC, RC, CURRENT, {}),
        ("localhost:1234", "openai/gpt-oss-20b", R, R, CURRENT, {}),
        ("gpu-box:11434", "qwen3", RC, R, CURRENT, {}),
        ("ollama.com", "gemma4:31b", R, R, CURRENT, {}),
        ("openrouter.ai", "qwen/qwen3.5", R, R, ALL, {}),
        ("api.groq.com", "moonshotai/kimi-k2", RC, R, ALL, {}),
        ("api.cerebras.ai", "zai-glm-4.7", R, R, ALL, {"clear_thinking": False}),
        ("api.fireworks.ai", "accounts/fireworks/models/glm-4p7", R, RC, ALL, {"reasoning_history": "preserved"}),
        ("api.fireworks.ai", "accounts/fireworks/models/minimax-m2", RC, RC, ALL, {}),
        ("api.together.ai", "zai-org/GLM-5", R, R, ALL, {"chat_template_kwargs": {"clear_thinking": False}}),
        *[
            (host, model, RC, RC, ALL, {"chat_template_kwargs": {flag: False}})
            for host, model, flag in [
                ("integrate.api.nvidia.com", "z-ai/glm4.7", "clear_thinking"),
                ("api.cloudflare.com", "@cf/zai-org/glm-5.2", "clear_thinking"),
                ("integrate.api.nvidia.com", "nvidia/nemotron-nano-3-30b-a3b", "truncate_history_thinking"),
                ("localhost:8000", "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B", "truncate_history_thinking"),
            ]
        ],
        ("api.x.ai", "grok-3-mini", RC, RC, ALL, {}),
        ("api.openai.com", "gpt-4.1", RC, RC, [None] * 3, {}),
        ("mine.openai.azure.com", "DeepSeek-V4-Pro", RC, RC, FILLED, {}),
        ("mine.services.ai.azure.com", "DeepSeek-V3.2", RC, RC, ALL, {}),
        ("mine.openai.azure.com", "grok-4", RC, RC, [None] * 3, {}),
        ("w1.cn-beijing.maas.aliyuncs.com", "qwen4-max", RC, RC, ALL, {"preserve_thinking": True}),
        ("us.api.fireworks.ai", "accounts/fireworks/models/kimi", R, RC, ALL, {}),
        ("api.minimax.cn", "MiniMax-M3.1-Flash", RC, RC, ALL, {}),
        ("mine.services.ai.azure.com", "Kimi-K2.6", RC, RC, FILLED, {}),
        *[
            ("gateway.test", model, RC, RC, [None] * 3, {})
            for model in ("o3", "o4-mini", "openai/o3-pro", "gpt-5", "openai.gpt-5.6-luna", "azure/GPT-6", "gpt-10")
        ],
        *[
            ("gateway.test", model, RC, RC, ALL, {})
            for model in ("olmo3", "marco-o1", "kimi-linear", "mimo3", "Qwen3-4B-GPT-5-Distill")
        ],
    ],
)
def test_contract(host, model, arrives, field, expected, flags):
    history, body = conversation(host, model, arrives)
    reasoning = iter(expected)
    for message in history:
        if message["role"] == "assistant" and (text := next(reasoning)):
            message[field] = text
    assert body == {"model": model, "messages": history, "stream": True, **flags}


def test_kimi_is_not_told_to_keep_reasoning_that_it_will_not_get():
    options = {"host": "api.moonshot.ai", "model": "kimi-k2.6"}
    assert Bench(**options).chat([user("a")], thinking={"type": "disabled"}).untouched
    assert Bench("rules: [{turns: none}]", **options).chat([user("a")]).untouched


def test_minimax_gets_tags_and_mistral_chunks():
    assert conversation("api.minimax.io", "MiniMax-M3", RC)[1]["messages"][3] == assistant("<think>R1</think>One.")
    chunk = {"type": "thinking", "thinking": [{"type": "text", "text": "R1"}]}
    assert conversation("api.mistral.ai", "magistral", RC)[1]["messages"][3] == assistant(
        [chunk, {"type": "text", "text": "One."}]
    )


@pytest.mark.parametrize("host", ["api.openai.com", "mine.openai.azure.com"])
def test_hosts_that_refuse_every_field_never_see_the_client_s_either(host):
    sent = assistant(
        "Hi.", reasoning_content="a", reasoning="b", reasoning_details=[{"type": "reasoning.text", "text": "c"}]
    )
    assert Bench(host=host).chat([user("a"), sent, user("b")]).body["messages"][1] == assistant("Hi.")


@pytest.mark.parametrize(
    ("host", "port", "named"),
    [
        *[
            (host, 443, True)
            for host in ("api.deepseek.com", "api.deepseek.com.", "localhost", "host.docker.internal", "api.z.ai")
        ],
        *[(host, 443, False) for host in ("accounts.google.com", "huggingface.co", "api.deepseek.com.evil.test")],
        *[
            (host, 443, True)
            for host in ("api.meta.ai", "api.cohere.ai", "api.cloudflare.com", "bedrock-mantle.us-east-1.api.aws")
        ],
        ("bank.test", 8000, False),
    ],
)
def test_only_named_hosts_are_decrypted(host, port, named):
    assert load_rules().names_host(host, port) == named


@pytest.mark.parametrize(
    ("model", "filler"),
    [
        ("databricks-kimi-k2-7", None),
        ("moonshotai/Kimi-K2-Instruct", None),
        ("kimi-k2-0905-preview", None),
        ("moonshotai/Kimi-K2-Thinking", " "),
        ("moonshotai/kimi-k2.6", " "),
        ("accounts/fireworks/models/kimi-k2p5", " "),
    ],
)
def test_on_a_router_only_a_kimi_that_thinks_gets_a_filler(model, filler):
    assert Bench(model=model).chat([user("a"), assistant("b"), user("c")]).reasoning() == [filler]


TOOLS = [{"type": "function", "function": {"name": "lookup"}}]
MANTLE, RUNTIME = "bedrock-mantle.us-east-1.api.aws", "bedrock-runtime.us-east-1.amazonaws.com"


@pytest.mark.parametrize(
    ("url", "model", "tools", "path"),
    [
        ("api.meta.ai/v1", "muse-spark-1.3", [], "/v1/responses"),
        (f"{MANTLE}/v1", "openai.gpt-5.6-terra", [], "/openai/v1/responses"),
        (f"{MANTLE}/openai/v1", "openai.gpt-6-luna", TOOLS, "/openai/v1/responses"),
        (f"{MANTLE}/v1", "openai.gpt-oss-120b", TOOLS, "/v1/chat/completions"),
        (f"{RUNTIME}/openai/v1", "us.openai.gpt-5.6-sol", TOOLS, "/openai/v1/responses"),
        (f"{RUNTIME}/openai/v1", "us.openai.gpt-5.6-sol", [], "/openai/v1/chat/completions"),
        (f"{RUNTIME}/openai/v1", "us.openai.gpt-5.4", [], "/openai/v1/responses"),
    ],
)
def test_a_host_that_keeps_reasoning_only_on_responses_gets_the_request_there(url, model, tools, path):
    turn = Bench(model=model).chat([user("a")], url=f"https://{url}/chat/completions", tools=tools)
    assert turn.exchange.forwarded.path == path
    assert ("reasoning.encrypted_content" in turn.body.get("include", ())) == path.endswith("/responses")


@pytest.mark.parametrize(
    ("host", "model", "sent"),
    [
        *[
            ("api.openai.com", model, "low")
            for model in ("gpt-6.2-astra", "gpt-6.3-astra", "gpt-6.2-sol", "gpt-6-rosalind")
        ],
        ("api.openai.com", "gpt-6-sol", "none"),
        ("api.z.ai", "glm-5.4", "low"),
        ("api.meta.ai", "muse-spark-1.3", "minimal"),
    ],
)
def test_a_model_that_cannot_stop_reasoning_gets_its_lowest_effort_at_once(host, model, sent):
    body = Bench(host=host, model=model).chat([user("a")], reasoning_effort="none").body
    assert (body.get("reasoning_effort") or body["reasoning"]["effort"]) == sent


@pytest.mark.parametrize(("fingerprint", "gets_the_flag"), [("b9222-1a2b3c4", True), ("b11200-1a2b3c4", False)])
def test_a_llama_cpp_from_before_it_kept_older_turns_is_told_to(fingerprint, gets_the_flag):
    bench = Bench(host="localhost:8080", model="GLM-4.7-Flash-Q4_K_M.gguf")
    bench.chat([user("a")], [event({"choices": [], "system_fingerprint": fingerprint}), *chat_stream("R", "One.")])
    body = bench.chat([user("a"), assistant("One."), user("b")]).body
    assert ('"clear_thinking": false' in json.dumps(body)) == gets_the_flag
