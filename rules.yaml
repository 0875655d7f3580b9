# What reasoning-relay knows about providers. Lay your own file over it with `--set reasoning_rules=FILE`.
#
# Every rule that matches applies, in order, and a later one wins key by key. So models come first and hosts
# after them: the host decides which field is legal. With no rule, reasoning goes back as it came, on all turns.
# HTTPS is decrypted only for hosts that a rule names. docs/rules.md explains each key.
# A `family` is a maker's own models, in any gateway's spelling, and no open model that is only named after them.

rules:
  # ---- Everywhere

  # Open WebUI finds think tags only in a stream, and prints tags that it does not know and lists of parts.
  # OpenRouter's client drops unsigned text of these formats.
  # In its Responses mode, Open WebUI sends the effort under a name that is refused.
  # Sources: @openrouter/ai-sdk-provider 2.10.0; open-webui/open-webui#28418
  - name: default
    repair: [think_tags, own_tags, list_content]
    signed_formats: [anthropic-claude-v1, google-gemini-v1]
    move_effort: true

  # ---- Models, on any host

  # Gateways pass on these makers' demand for reasoning on every message. No refusal of " " is known.
  # Sources: api-docs.deepseek.com/guides/thinking_mode; MoonshotAI/kimi-cli#2498; NousResearch/hermes-agent#24726
  - name: strict-models
    match:
      model: ["*deepseek-v4*", "*deepseek-flash*", "*deepseek-pro*", "*kimi-k2*thinking*", "*kimi-k2[.p-][5-9]*",
              "*kimi-k3*", "*mimo-v2*"]
      path: "*/chat/completions"
    on_miss: " "

  # Databricks refuses the field, whatever gateway stands before it.
  - name: databricks-models
    match: {model: "*databricks*"}
    on_miss: null

  # Their templates render reasoning only inside the running tool loop.
  # Sources: ai.google.dev/gemma/docs/core/prompt-formatting-gemma4; llama.cpp's openai-gpt-oss-120b.jinja
  - name: current-turn-models
    match: {model: ["*gemma-4*", "*gemma4*", "*gemma_4*"]}
    turns: current
  - name: gpt-oss
    match: {family: gpt-oss}
    turns: current

  # Sources: llama.cpp's google-gemma-4-31B-it.jinja; Blaizzy/mlx-vlm#899
  - name: gemma-4
    match: {model: ["*gemma-4*", "*gemma4*", "*gemma_4*"]}
    tags: [["<|channel>thought", "<channel|>"], ["<|channel>\n", "<channel|>"]]

  # Their visible text is a summary, not the reasoning. Only encrypted items are of use to them.
  # Source: openai 3.77.0, types/responses
  - name: summary-models
    match: {family: gpt}
    summary_only: true
    ask_encrypted: always

  # They cannot stop reasoning, which rules out sampling. Sources: dcdpr/jp#1086; litellm 1.115.1's model table
  - name: always-reasoning-gpt
    match: {family: gpt, model: ["*gpt-6-astra*", "*gpt-6[.-][23]-astra*", "*gpt-6[.-][12]-sol*", "*gpt-6-rosalind*"]}
    efforts: [low, medium, high, xhigh, max]
    leave_out: [temperature, top_p]

  # Models that do not reason have no encrypted content to ask for.
  - name: plain-gpt
    match: {family: gpt, model: ["*gpt-3*", "*gpt-4*", "*gpt[34]*", "*gpt-*-chat*"]}
    ask_encrypted: never

  # Streamed calls come without `index`, and the text of a thought is a summary.
  # Sources: open-webui/open-webui#28492; ai.google.dev/gemini-api/docs/thought-signatures
  - name: gemini-models
    match: {family: gemini}
    summary_only: true
    repair: [call_index]

  # Their open weights use these tags. Source: huggingface.co/mistralai/Magistral-Small-2507
  - name: mistral-models
    match: {model: ["*magistral*", "*ministral*", "*mistral-small*", "*mistral-medium*", "*mistral-large*"]}
    tags: ["[THINK]", "[/THINK]"]

  # Reasoning is streamed either in pieces or whole each time. Sources: MiniMax-AI/MiniMax-M2#95; can1357/oh-my-pi#2434
  - name: minimax-models
    match: {model: "*minimax*"}
    cumulative: true
    tags: [["<think>", "</think>"], ["<mm:think>", "</mm:think>"]]

  # The newest Claude models think by default and bind a block to all that came before it. Unknown ones count as such.
  # Sources: platform.claude.com/docs/en/build-with-claude/preserved-thinking and /thinking
  - name: claude
    match: {family: claude}
    thinking: adaptive
    thinks_by_default: true
    prefix_bound: true
    max_tokens: 64000
  - name: claude-5
    match:
      family: claude
      model: ["*claude-opus-5", "*claude-sonnet-5", "*claude-fable-5", "*claude-mythos-5", "*claude-*[a-z]-5[-@]20*"]
    prefix_bound: false
  - name: claude-4
    match: {family: claude, model: ["*claude-*[a-z]-4*", "*claude-[234]*"]}
    thinking: manual
    thinks_by_default: false
    prefix_bound: false
    max_tokens: 32000
  - name: claude-4.6
    match: {family: claude, model: ["*claude-*-4[-.]6*", "*claude-4[-.]6-*"]}
    thinking: either
    efforts: [none, low, medium, high, max]
    max_tokens: 64000
  - name: claude-4.7
    match: {family: claude, model: ["*claude-*-4[-.][78]*", "*claude-4[-.][78]-*"]}
    thinking: adaptive
    max_tokens: 64000

  # 400 for thinking.type: disabled. Sources: stdapi-ai/stdapi.ai#284; litellm 1.108.22's model table
  - name: always-thinking-claude
    match:
      family: claude
      model: ["*claude-fable-5*", "*claude-mythos-*", "*claude-opus-5[-.]5*", "*claude-sonnet-5[-.]5*"]
    efforts: [low, medium, high, xhigh, max]

  # ---- Hosts that demand reasoning

  # 400 unless every earlier assistant message has it. V4 Pro has refused "" and taken " ".
  # Sources: api-docs.deepseek.com/guides/thinking_mode; NousResearch/hermes-agent#18263 and #16149
  # 400 for a forced call while it thinks, and for a call with no result.
  # Sources: deepseek-ai/DeepSeek-V3#1376; open-webui/open-webui#24758
  - name: deepseek
    match: {host: api.deepseek.com}
    thinking_off_if_forced: true
    fail_unanswered: true
    field: reasoning_content
    turns: all
    on_miss: " "
    unsigned_blocks: true

  # 400 without it on tool calls, and on every message when preserving. Source: MoonshotAI/kimi-cli#2498
  # 400 for an empty assistant message. Source: open-webui/open-webui#25083
  - name: kimi
    match: {host: &kimi [api.moonshot.ai, api.moonshot.cn, api.kimi.com]}
    drop_empty: true
    field: reasoning_content
    turns: all
    on_miss: " "
    unsigned_blocks: true

  # Only K2.6 takes the flag; later models always preserve. Source: platform.kimi.com/docs/guide/use-kimi-k2-thinking-model
  # `thinking` needs its `type`, and is refused beside an effort. Sources: platform.kimi.com/docs/api/chat; HKUDS/nanobot#3939
  - name: kimi-k2.6
    match: {host: *kimi, model: "*k2.6*", path: "*/chat/completions"}
    set_if_thinking: {thinking.type: enabled, thinking.keep: all}
    unless_sent: [reasoning_effort]

  # 400 for a forced call while they think. Later models cannot stop thinking. Source: can1357/oh-my-pi#827
  - name: kimi-forced-call
    match: {host: *kimi, model: "*k2.[56]*"}
    thinking_off_if_forced: true

  # 400 without it on any tool call. Source: copies of its own guide, Deep Thinking, which names no filler.
  - name: mimo
    match: {host: [api.xiaomimimo.com, "token-plan-*.xiaomimimo.com"]}
    field: reasoning_content
    turns: all
    on_miss: " "
    unsigned_blocks: true

  # 400 "Unknown name" for a field that it does not know. Source: browser-use/jev-ultrafast#31
  - name: google
    match: {host: &google [generativelanguage.googleapis.com, aiplatform.googleapis.com, "*-aiplatform.googleapis.com",
                           "aiplatform.*.rep.googleapis.com"]}
    leave_out: &continue-flags [continue_final_message, add_generation_prompt]

  # Unlike Vertex, it serves no model that takes reasoning as text.
  - name: google-ai-studio
    match: {host: generativelanguage.googleapis.com}
    strip: [reasoning_content]

  # Its access tokens last an hour and say nothing of their owner, but its paths start /v1/projects/NAME/.
  - name: vertex
    match: {host: [aiplatform.googleapis.com, "*-aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com"]}
    account_after: /projects/

  # Signatures ride on the calls. Source: ai.google.dev/gemini-api/docs/thought-signatures
  - name: gemini
    match: {host: *google, family: gemini}
    field: extra_content

  # From Gemini 3 on, an unsigned call is a 400. The FAQ on that page gives this stand-in.
  - name: gemini-3
    match: {host: *google, family: gemini, model: ["*gemini-[3-9]*", "*gemini-*latest*"]}
    on_miss: skip_thought_signature_validator

  # ---- Hosts that use reasoning if it comes

  # Older turns count only with the flag. Source: docs.bigmodel.cn/cn/guide/capabilities/thinking-mode
  - name: zai
    match: {host: [api.z.ai, open.bigmodel.cn], path: "*/chat/completions"}
    field: reasoning_content
    set: {thinking.clear_thinking: false}

  # 400 for thinking that is off. Sources: NousResearch/hermes-agent#85891; litellm 1.115.1's model table
  - name: zai-glm-5.3
    match: {host: [api.z.ai, open.bigmodel.cn], model: "*glm-5.[34]*", path: "*/chat/completions"}
    efforts: [low, high, max]

  # Tags must stay in `content`; `reasoning_details` go back as they came.
  # Source: platform.minimax.io/docs/api-reference/text-openai-api
  # 400 for details that are not its own. Source: iOfficeAI/gemini-cli-pro#33
  - name: minimax
    match: {host: &minimax [api.minimax.io, api.minimaxi.com, api.minimax.cn]}
    field: tags
    unsigned_blocks: true

  # From M3.1 on it sends reasoning_content, which is to go back. Known only from other clients' notes on its docs.
  - name: minimax-m3.1
    match: {host: *minimax, model: ["*-m3.[1-9]*", "*-m[4-9]*"]}
    field: null

  # Sources: docs.qwencloud.com/developer-guides/text-generation/thinking; alibabacloud.com/help/model-studio/base-url
  - name: dashscope
    match: {host: &dashscope [dashscope.aliyuncs.com, "dashscope-*.aliyuncs.com", "*.dashscope.aliyuncs.com",
                              "*.maas.aliyuncs.com"]}
    field: reasoning_content

  # Older turns count only with the flag, which these models take. Source: @ai-sdk/alibaba 1.0.61
  - name: dashscope-preserve
    match: {host: *dashscope, model: ["qwen3.6-plus*", "qwen3.6-max*", "qwen3.[7-9]*", "qwen4*"], path: "*/chat/completions"}
    set: {preserve_thinking: true}

  # The details go back unchanged, and `reasoning` only repeats them. It does not check Claude's prefix.
  # Sources: openrouter.ai/docs/guides/best-practices/reasoning-tokens; its Claude 5.5 migration guide
  - name: openrouter
    match: {host: [openrouter.ai, "*.openrouter.ai"]}
    field: reasoning_details
    prefix_bound: false

  # It sends Gemini's thoughts without a signature, and takes them back so. Source: recorded traffic
  - name: vercel
    match: {host: ai-gateway.vercel.sh}
    signed_formats: [anthropic-claude-v1]
  - name: vercel-gemini
    match: {host: ai-gateway.vercel.sh, family: gemini}
    summary_only: false

  # It reads both names. GLM's older turns count only with the flag.
  # Sources: togethercomputer/skills, together-chat-completions/references/reasoning-models.md; together 3.7.0
  - name: together
    match: {host: &together [api.together.ai, api.together.xyz, api-inference.together.ai]}
  - name: together-glm
    match: {host: *together, model: "*glm*", path: "*/chat/completions"}
    set: {chat_template_kwargs.clear_thinking: false}

  # Responses takes every item back; Chat Completions may emit reasoning_content.
  # Source: docs.x.ai/developers/advanced-api-usage/troubleshooting-reasoning
  - name: xai
    match: {host: &xai [api.x.ai, "*.api.x.ai"]}
    ask_encrypted: always

  # Chat Completions has no field for the encrypted reasoning, and loses it at each step of a tool loop.
  # Source: docs.x.ai/developers/model-capabilities/text/best-practices
  - name: xai-reasoning
    match: {host: *xai, model: ["grok-[4-9]*", "grok-code*", "grok-build*"]}
    bridge: responses
    bridge_when: tools
  - name: xai-plain
    match: {host: *xai, model: "*non-reasoning*"}
    bridge: false

  # Chat Completions returns its reasoning empty, and takes none back. It refuses the effort `none`.
  # Sources: dev.meta.ai/docs/reasoning, as quoted in deepnoodle-ai/dive#279; meta-models/meta-model-cookbook
  - name: meta
    match: {host: api.meta.ai, model: "muse-*"}
    bridge: responses
    ask_encrypted: always
    summary_only: true
    efforts: [minimal, low, medium, high, xhigh, max]

  # The text is a summary when `encrypted_content` comes with it. Both go back.
  # Source: a copy of docs.volcengine.com/docs/ark/deep-thinking
  - name: ark
    match: {host: ["ark.*.volces.com", "ark.*.bytepluses.com"]}
    carry: {encrypted_content: signature}

  # Its own client joins the text and keeps the last signature. Source: microsoft/vscode-copilot-chat, thinkingUtils.ts
  - name: copilot
    match: {host: "*.githubcopilot.com"}
    carry: {reasoning_text: text, reasoning_opaque: signature}

  # Its compatible endpoint has only these levels. Source: cohere-ai/cohere-developer-experience, compatibility-api.mdx
  - name: cohere
    match: {host: [api.cohere.ai, api.cohere.com], path: "/compatibility/*"}
    efforts: [none, high]

  # GLM's older turns count only with the flag. Sources: anomalyco/opencode#13584; @cloudflare/workers-types
  - name: hosted-glm
    match: {host: [integrate.api.nvidia.com, api.cloudflare.com], model: "*glm*", path: "*/chat/completions"}
    set: {chat_template_kwargs.clear_thinking: false}

  # What it takes back is not documented, so reasoning goes back as it came.
  - name: stepfun
    match: {host: [api.stepfun.com, api.stepfun.ai]}

  # Its Chat Completions endpoint returns no thinking, so requests that want it go over /v1/messages.
  # Source: platform.claude.com/docs/en/api/openai-sdk
  - name: anthropic
    match: {host: api.anthropic.com}
    strip: [reasoning_content]
    bridge: true

  # ---- Hosts that refuse a field. Their errors are those of a schema that takes no unknown field, so none gets the
  # flags that Open WebUI adds on Continue either.

  # 400 for reasoning_content. Source: janhq/jan#8136
  - name: groq
    match: {host: api.groq.com}
    leave_out: *continue-flags
    field: reasoning
    strip: [reasoning_content]
    on_miss: null

  # 400 for reasoning_content. Sources: Kilo-Org/kilocode#10375; cerebras-cloud-sdk 2.0.0
  - name: cerebras
    match: {host: api.cerebras.ai}
    leave_out: *continue-flags
    field: reasoning
    strip: [reasoning_content]
    on_miss: null
  - name: cerebras-glm
    match: {host: api.cerebras.ai, model: "*glm*"}
    set: {clear_thinking: false}

  # 400 for reasoning. Sources: QwenLM/qwen-code#11657; fireworks-ai 1.2.49
  - name: fireworks
    match: {host: &fireworks [api.fireworks.ai, "*.api.fireworks.ai", "*.direct.fireworks.ai"]}
    leave_out: *continue-flags
    field: reasoning_content
    strip: [reasoning]

  # GLM 4.7 drops older turns without the flag; Kimi K2 and Qwen keep them anyway. Its table has no later GLM, which
  # is taken to be alike. Source: fireworks-ai 1.2.49, completion_create_params.py
  - name: fireworks-glm
    match: {host: *fireworks, model: ["*glm-4p7*", "*glm-4.7*", "*glm-[5-9]*"], path: "*/chat/completions"}
    set: {reasoning_history: preserved}

  # 422 for any reasoning field; thinking goes back as a part of `content`. Source: BerriAI/litellm#30835
  - name: mistral
    match: {host: [api.mistral.ai, codestral.mistral.ai]}
    leave_out: *continue-flags
    field: thinking_chunks
    strip: [reasoning_content, reasoning, thinking, reasoning_details, thinking_blocks]
    on_miss: null

  # Chat Completions has no reasoning field. Responses refuses a reasoning item with an id if the next item has none.
  # Sources: openai 3.77.0, types/chat; pydantic-ai-slim 2.85.0
  - name: openai
    match:
      host: &openai [api.openai.com, "*.api.openai.com", "*.openai.azure.com", "*.services.ai.azure.com",
             "*.cognitiveservices.azure.com", "*.models.ai.azure.com"]
    strip: [reasoning_content, reasoning, thinking, reasoning_details, thinking_blocks, reasoning_items]
    on_miss: null
    pair_ids: true
    leave_out: *continue-flags  # Azure AI Foundry refuses extra inputs. Source: litellm 1.115.1, llms/azure_ai

  # Only Responses keeps reasoning through a tool loop, and from GPT-5.4 on Chat Completions refuses tools with it.
  # Sources: openai/openai-openapi#541; BerriAI/litellm#34569
  - name: openai-reasoning
    match:
      host: *openai
      family: gpt
      model: ["o[1-9]", "o[1-9]-*", "gpt-[5-9]*", "gpt-[12][0-9]*", "ft:o[1-9]*", "ft:gpt-[5-9]*"]
    bridge: responses
    bridge_when: tools
  - name: openai-chat-only
    match: {host: *openai, model: ["o1-mini*", "o1-preview*", "gpt-*-chat*", "gpt-*search-api*", "gpt-*audio*"]}
    bridge: false

  # These have no Chat Completions endpoint. Source: openai 3.77.0, ResponsesModel
  - name: openai-responses-only
    match:
      host: *openai
      family: gpt
      model: ["o[1-9]-pro*", "gpt-*-pro", "gpt-*-pro-*", "*codex*", "*deep-research*", "gpt-daybreak-*", "gpt-*-cyber*",
              "gpt-*rosalind*", "gpt-*-law", "gpt-*-healthcare"]
    bridge: responses
    bridge_when: always
  - name: openai-computer-use
    match: {host: *openai, model: "computer-use-*"}
    bridge: responses

  # GPT-5.6 and later take tools with reasoning only on Responses, which both hosts have under /openai. Mantle refuses
  # GPT on Chat Completions, and so does the runtime for GPT-5.4 and 5.5.
  # Sources: litellm 1.115.1, llms/bedrock/common_utils.py and its model table; aws-samples/sample-openai-on-aws#48
  - name: bedrock-gpt
    match: {host: ["bedrock-mantle.*.api.aws", "bedrock-runtime*.amazonaws.com", "bedrock-runtime*.api.aws"], family: gpt}
    bridge: responses
    bridge_path: /openai/v1/responses
    pair_ids: true
  - name: bedrock-runtime-gpt
    match: {host: ["bedrock-runtime*.amazonaws.com", "bedrock-runtime*.api.aws"], family: gpt, model: ["*gpt-5.[6-9]*", "*gpt-[6-9]*"]}
    bridge_when: tools

  # The exceptions among Azure AI Foundry's backends. Sources: litellm 1.115.1, llms/azure_ai; earendil-works/pi#9645
  - name: azure-kimi
    match: {host: &azure ["*.openai.azure.com", "*.services.ai.azure.com", "*.cognitiveservices.azure.com", "*.models.ai.azure.com"],
            model: ["*kimi*", "fw-*", "*deepseek-v[4-9]*", "*deepseek-flash*", "*deepseek-pro*"]}
    field: reasoning_content
    strip: []
    on_miss: " "
  - name: azure-deepseek
    match: {host: *azure, model: "*deepseek*"}
    strip: []

  # Reasoning is a part of `content`, and goes back so. 400 for an unknown field of a message.
  # Sources: @databricks/ai-sdk-provider 0.5.1; BerriAI/litellm#36931 and #36944
  - name: databricks
    match: {host: ["*.azuredatabricks.net", "*.cloud.databricks.com", "*.gcp.databricks.com"]}
    strip: [reasoning_content, thinking_blocks, reasoning_details]
    leave_out: *continue-flags

  # ---- Servers of your own, and gateways

  # vLLM, SGLang, llama.cpp and LiteLLM read the field that they write, in every version, so reasoning goes back as
  # it came. What LM Studio reads is not documented. Sources: vLLM 0.11 to 0.36, entrypoints/chat_utils.py;
  # sglang 1.0.1, protocol.py; llama.cpp, tools/server/README.md; lmstudio-ai/docs, api-changelog.md
  - name: local
    match: {host: [localhost, 127.0.0.1, "::1", host.docker.internal, host.containers.internal]}

  # Templates that drop older turns unless told: on vLLM's and SGLang's usual ports, and on builds of llama.cpp below
  # 10,000. From September 2026 on, llama.cpp sets these flags itself.
  # Sources: ollama/ollama#16240; litellm 1.115.1, llms/together_ai; llama.cpp's models/templates; ggml-org/llama.cpp#28174
  - name: self-hosted-qwen
    match: {host: &self-hosted ["*:8000", "*:30000"], model: &qwen "*qwen3.[6-9]*", path: "*/chat/completions"}
    set: &qwen-flag {chat_template_kwargs.preserve_thinking: true}
  - name: self-hosted-glm
    match: {host: *self-hosted, model: &glm ["*glm-4.7*", "*glm-[5-9]*"], path: "*/chat/completions"}
    set: &glm-flag {chat_template_kwargs.clear_thinking: false}
  - name: nemotron-3
    match:
      host: ["*:8000", "*:30000", integrate.api.nvidia.com]
      model: &nemotron ["*nemotron-3*", "*nemotron-nano-3-*", "*nemotron-super-3-*"]
      path: "*/chat/completions"
    set: &nemotron-flag {chat_template_kwargs.truncate_history_thinking: false}
  - name: older-llama.cpp-qwen
    match: {fingerprint: &older-llama "b[1-9][0-9][0-9][0-9]-*", model: *qwen}
    set: *qwen-flag
  - name: older-llama.cpp-glm
    match: {fingerprint: *older-llama, model: *glm}
    set: *glm-flag
  - name: older-llama.cpp-nemotron
    match: {fingerprint: *older-llama, model: *nemotron}
    set: *nemotron-flag

  # /v1 drops reasoning_content in silence; /api/chat has `thinking`. Source: ollama/ollama, openai/openai.go
  - name: ollama
    match: {host: [ollama.com, "*:11434"]}
    field: reasoning
    on_miss: null

  # On this API Open WebUI sends the thoughts by itself, and they stay as it sends them, whatever the model.
  - name: ollama-api
    match: {path: "*/api/chat"}
    turns: all

  # It cuts a prompt that is too long in silence, oldest messages first, so old thoughts would push out the user's
  # questions. On another port its replies give it away. Sources: ollama/ollama, server/prompt.go and openai/openai.go
  - name: ollama-v1
    match: {host: [ollama.com, "*:11434"], path: ["*/chat/completions", "*/responses", "*/v1/messages"]}
    turns: current
  - name: ollama-v1-elsewhere
    match: {fingerprint: fp_ollama}
    turns: current

  # It cuts out the middle of such a prompt by default. Its replies have the model's name as their fingerprint.
  # Sources: lmstudio-ai/lmstudio-js#47; lmstudio-ai/lmstudio-bug-tracker#676
  - name: lm-studio
    match: {fingerprint: its-model}
    turns: current

  # Named so that they are decrypted.
  - name: gateways
    match:
      host: [gateway.ai.cloudflare.com, router.huggingface.co, api.portkey.ai, opencode.ai,
             api.deepinfra.com, api.novita.ai, api.siliconflow.cn, api.siliconflow.com, integrate.api.nvidia.com,
             api.sambanova.ai, inference.baseten.co, api.venice.ai, api.perplexity.ai, api.avian.io, api.doubleword.ai,
             api.inference.crusoecloud.com, "api.tokenfactory*.nebius.com", api.studio.nebius.com, llm.chutes.ai,
             api.inference.wandb.ai, api.friendli.ai, api.featherless.ai, api.hyperbolic.xyz, api.parasail.io,
             api-inference.modelscope.cn, api.scaleway.ai, models.github.ai, nano-gpt.com, api.poe.com]

# What makes a chat template keep the reasoning of finished turns. `reasoning-relay probe` tries these.
# Source: llama.cpp, models/templates and common/jinja/caps.cpp
template_flags:
  chat_template_kwargs:
    preserve_thinking: true           # Qwen 3.6
    clear_thinking: false             # GLM
    truncate_history_thinking: false  # Nemotron 3
    drop_thinking: false              # DeepSeek
    keep_past_thinking: true          # LFM2.5

# What an error can teach the relay. `text` is a regular expression, searched for in the body in any letter case.
# Each pattern that is found is tried in turn, until one changes the request.
errors:
  # No other request would pass either, although some of these come as a 400 or 413.
  # Gemini and xAI; Anthropic; DashScope; OpenAI; Groq and Bedrock; others.
  - text: 'api.key (not valid|expired)|(incorrect|invalid).api.key|credit balance|usage limits|arrearage|billing hard limit'
    means: account
  - text: 'rate.?limit(ed|.exceeded|.reached|.error| (of|for) )|tokens per (minute|day)|please wait before|too many requests|insufficient.(balance|quota|credit|funds)|quota.{0,20}exceeded|exceeded.{0,20}quota|authentication.error'
    means: account

  - text: 'budget.{0,20}exceeded|exceeded.{0,20}budget|spend(ing)? limit|key limit exceeded'
    means: account
  # Moderation. OpenAI and OpenRouter; Azure; DeepSeek; DashScope; Kimi; Z.ai; Gemini; LiteLLM and Bedrock.
  - text: 'was flagged|requires moderation|content.(filter|policy|management policy)|content exists risk|data.?inspection.?failed|considered high risk|unsafe or sensitive content|prohibited_content|safety (system|reasons)|inappropriate content|不安全或敏感内容|(violated|blocked by).{0,40}guardrail|guardrail.{0,40}(violat|block|intervened)'
    means: unrelated
  - text: 'overloaded|server is busy|(at|over) capacity'
    means: unrelated

  # This one request is over the account's limit for a minute, so waiting cannot help. Groq and OpenAI.
  - text: 'request too large.{0,300}tokens per min'
    means: too_large

  # The context is full. Most wordings are from @earendil-works/pi-ai 0.74.2, utils/overflow.js, vLLM and SGLang.
  - text: 'maximum (context|prompt|model) length|context.length.exceeded|(exceed\w*|longer than|greater than).{0,40}context (window|size|length)|context window exceeds'
    means: too_long
  - text: '(prompt|input)( is)? too long|token count.{0,30}exceeds|exceeded model token limit|range of input length|reduce the length of the messages|request_too_large'
    means: too_long
  # Sources: ggml-org/llama.cpp#19774; earendil-works/pi#4943 and #6262; anomalyco/opencode#27519
  - text: 'context (size|window|length) (has been |is |was )?(exceeded|full)|configured context size|exceeds?( the)? max(imum)?( allowed)?( input)? length|more than max tokens|too many (input )?tokens'
    means: too_long

  # DeepSeek V4 and MiMo; DeepSeek V3.2; Kimi.
  - text: 'reasoning_content\W{0,3} (in the thinking mode must be passed back|(field )?is (missing|required))|(missing|requires) \W{0,3}reasoning_content'
    means: missing
    learn: {field: reasoning_content, turns: all, on_miss: " "}
  # DeepSeek's Messages endpoint.
  - text: 'thinking\W{0,3} in the thinking mode must be passed back'
    means: missing
    learn: {turns: all, on_miss: " ", unsigned_blocks: true}
  # DeepSeek's Responses endpoint. If a filler does not do, go on without thinking.
  - text: &no-item 'reasoning_text\W{0,3} in the thinking mode must be passed back'
    means: missing
    learn: {turns: all, on_miss: " ", unsigned_blocks: true}
  - text: *no-item
    means: missing
    learn: {thinking_off_on_miss: any}
  # OpenAI Responses.
  - text: 'was provided without its required \W{0,3}reasoning\W{0,3} item'
    means: missing
    learn: {drop_lone_ids: true}
  # Gemini.
  - text: 'missing a \W{0,3}thought_signature'
    means: missing
    learn: {field: extra_content, turns: all, on_miss: skip_thought_signature_validator}
  # Anthropic in manual mode, and gateways in front of it that pass on no signature.
  - text: 'expected \W{0,3}thinking\W{0,3} or \W{0,3}redacted_thinking|must start with a thinking block'
    means: missing
    learn: {thinking_off_on_miss: unsigned}

  # OpenAI, and gateways in front of it: first a clash of tools with reasoning, and then any request. The last is Bedrock's.
  - text: 'function tools with reasoning_effort are not supported'
    means: refused
    learn: {bridge: responses, bridge_when: tools}
  - text: '(use|only supported in|only available (in|through|via)) .{0,12}v1\W{1,3}responses|does not support the \W{0,4}v1\W{1,3}chat\W{1,3}completions'
    means: refused
    learn: {bridge: responses, bridge_when: always}
  # An organisation that is not verified, or a model that does not reason. Source: continuedev/continue#12031
  - text: 'reasoning summaries|reasoning\.summary'
    means: refused
    learn: {summary: none}
  # A restricted key; an old api-version on Azure. A 404 counts too.
  - text: 'missing scopes.{0,80}api\.responses|responses api is enabled only for|api.version (is )?not supported|lacks the required data action|does not support the \W{0,4}v1\W{1,3}responses'
    means: no_endpoint
  # A schema that Messages refuses. Anthropic's Chat Completions endpoint may take it.
  - text: 'output_config\.format|output_format\.schema'
    means: invalid

  # No thinking level at all. OpenAI; older OpenAI and Azure; xAI; Groq; Ollama; Anthropic.
  - text: '(unsupported|unknown) parameter: \W{0,3}reasoning.effort|unrecognized request argument supplied: reasoning_effort|does not support parameter reasoning.?effort|reasoning_effort\W{0,3} is not supported with this model|does not support thinking|does not support the effort parameter'
    means: level
    learn: {efforts: []}
  # Another level, which most list. A request that the error quotes has a colon after the name.
  - text: '(reasoning.?effort|output_config\.effort)(?!\W{0,3}:\s*\W{0,3}(none|minimal|low|medium|high|xhigh|max)\W{1,3}[,}])|\W(none|minimal|xhigh|max)\W{1,2} is not supported with|effort level|thinking.level|(think|reasoning) value'
    means: level
  # Thinking cannot be off. GLM-5.3; OpenRouter; Anthropic; DashScope; Gemini; Kimi.
  # Sources: ltmoerdani/opencode-copilot-chat#166; OpenCSGs/csglite#194; NousResearch/hermes-agent#90412
  - text: 'cannot be disabled|不支持关闭思考|(reasoning|thinking) is mandatory|thinking\.type\.disabled|enable_thinking.{0,30}restricted to true|only works in thinking mode|only type=enabled is allowed'
    means: level
  # A Claude whose name the rules have taken for another's. Source: Kilo-Org/kilocode#11194
  - text: 'thinking\.type\.enabled\W{0,3} is not supported'
    means: refused
    learn: {thinking: adaptive}
  - text: 'adaptive thinking is not supported'
    means: refused
    learn: {thinking: manual}
  # Sampling that thinking forbids. OpenAI; Anthropic; Kimi; xAI. Source: BerriAI/litellm#39631
  - text: 'temperature\W{0,3} (is not supported|does not support|is deprecated|may only be set)|invalid temperature: only'
    means: refused
    learn: {leave_out: [temperature]}
  - text: 'top_p\W{0,3} (is not supported|does not support|is deprecated|must be greater than or equal to 0\.95)|invalid top_p: only'
    means: refused
    learn: {leave_out: [top_p]}
  - text: 'top_k\W{0,3} (is not supported|is deprecated|must be unset)'
    means: refused
    learn: {leave_out: [top_k]}
  - text: '(presence|frequency)_penalty\W{0,3} is not supported|not support\w* (parameter|on this model:) (presence|frequency).?penalty|invalid (presence|frequency)_penalty: only'
    means: refused
    learn: {leave_out: [presence_penalty, frequency_penalty]}

  # A forced call while the model thinks. DashScope; then DeepSeek, Kimi and Anthropic.
  - text: 'tool_choice parameter does not support being set to required or object in thinking mode'
    means: refused
    learn: {thinking_off_if_forced: true, thinking_off: {enable_thinking: false}}
  - text: 'thinking mode does not support this tool_choice|tool_choice.{0,20} is incompatible with thinking|thinking may not be enabled when tool_choice'
    means: refused
    learn: {thinking_off_if_forced: true}

  # Older builds of llama.cpp, on Continue. Source: open-webui/open-webui#23703
  - text: 'prefill is incompatible with enable_thinking'
    means: refused
    learn: {thinking_off_if_continued: true, thinking_off: {chat_template_kwargs.enable_thinking: false}}

  # An empty message. Kimi; DeepSeek; Mistral; Anthropic.
  - text: 'assistant\W{0,3} must not be empty|content or tool_calls must be set|must have either content(,| or) tool_calls|must have non-empty content|text content blocks must be non-empty'
    means: history
    learn: &repair {repair_history: [calls]}
  # A call with no result. OpenAI, DeepSeek and DashScope; Anthropic; Responses; Gemini; Mistral.
  - text: 'must be followed by tool messages|ids were found without \W{0,3}tool_result|no tool output (found )?for|number of function response parts|not the same number of function calls and responses'
    means: history
    learn: *repair
  # Broken arguments. vLLM, in the words of Python's parser; llama.cpp; DashScope; MiniMax; Ollama; DeepSeek.
  # Sources: vllm-project/vllm#55495; ggml-org/llama.cpp#22948; HKUDS/nanobot#1487; earendil-works/pi#5468
  - text: 'line \d+ column \d+ \(char \d+\)|unterminated string starting at|expecting value|failed to parse tool call arguments|function\.arguments.{0,60}json format|invalid (function|tool call) arguments|missing field \W{0,3}arguments'
    means: history
    learn: *repair
  # A call with no name. MiMo; OpenAI, on both APIs; DeepSeek; Gemini; llama.cpp; Mistral; validators at large.
  # Sources: router-for-me/CLIProxyAPI#6041; continuedev/continue#11645; mistral-common 1.13.1, validator.py
  - text: 'missing a function name|(tool_calls\W{1,3}\d+\W{1,4}function|input\[\d+\])\W{1,4}name\b|missing field \W{0,3}name\b|name cannot be empty|missing tool call name|function name was .{0,200}but must be'
    means: history
    learn: *repair
  # A result with no call. OpenAI and DeepSeek; Responses; vLLM; Kimi; MiniMax; Mistral.
  - text: 'must be a response to a prece+ding message|not found in \W{0,3}tool_calls|no (tool call|call message) found for|tool_call_id .{0,80}is not found|tool id.{0,80} not found|does not follow tool call|unexpected tool call id|more tool responses than|tool call id has to be defined|unexpected role \W{0,3}tool\W{0,3} after'
    means: history
    learn: *repair
  # What is valid elsewhere: a user's message after a tool's result; an id of another shape, or one that repeats.
  # Sources: NousResearch/hermes-agent#20154; mistral-common 1.13.1, validator.py
  - text: 'unexpected role \W{0,3}user\W{0,3} after role \W{0,3}tool'
    means: history
    learn: {repair_history: [calls, order]}
  - text: 'tool call id was .{0,300}but must be|duplicate (value for \W{0,3}tool_call_id|tool call id)|ids must be unique|contain duplicate ids|tool_calls\[\d+\]\.id\W{1,4}string too long'
    means: history
    learn: {repair_history: [calls, ids]}

  # Open WebUI adds these on Continue, if the connection's Provider is llama.cpp.
  - text: 'continue_final_message|add_generation_prompt'
    means: refused
    learn: {leave_out: *continue-flags}

  # gpt-oss's own template.
  - text: 'cannot pass both content and thinking'
    means: refused
    learn: {turns: current_silent}

  # Azure takes one encrypted item. Items that the client sends itself, or several of one reply, must then be banned.
  # Source: NousResearch/hermes-agent#106718
  - text: &two-items 'conflicting authenticated continuation identities'
    means: refused
    learn: {turns: last}
  - text: *two-items
    means: bad_signature

  # Gemini; Anthropic; OpenAI Responses; Meta.
  - text: '(corrupted|invalid) thought.signature|thought.signature is not valid'
    means: bad_signature
  - text: 'invalid \W{0,3}(signature|data)\W{0,3} in \W{0,3}(redacted_)?thinking|blocks in the latest assistant message cannot be modified'
    means: bad_signature
  - text: 'encrypted content .{0,200}could not be (verified|decrypted)|invalid_encrypted_content|encrypted_content\W{0,3} was not issued to|item with id \W{0,3}rs_.{0,200} not found'
    means: bad_signature

  # OpenAI Responses: first try the item without its id, then without the item.
  - text: &orphan 'was provided without its required following item'
    means: refused
    learn: {pair_ids: true}
  - text: *orphan
    means: bad_signature
  - text: 'encrypted content is not supported'
    means: refused
    learn: {ask_encrypted: never}

  # Mistral, Fireworks and Azure; Groq and Cerebras; DeepSeek R1; validators at large.
  # With no `learn`, the relay drops those of the request's reasoning fields, and of its own flags, that the error names.
  - text: 'extra inputs are not permitted|extra_forbidden|is unsupported|remove the reasoning_content|(unknown|unrecognized|unexpected|unsupported|additional) (field|key|name|parameter|propert|request argument)|not (allowed|permitted|supported)'
    means: refused
