"""Against providers that each refuse something: what passes directly passes through the relay, and harms no one."""

import json
from dataclasses import dataclass, field

from hypothesis import given, settings
from hypothesis import strategies as st

from reasoning_relay.core.healing.remedies import needs_the_relays_changes
from reasoning_relay.core.lessons import MAX_RETRIES
from tests.support import wire
from tests.support.bench import Bench
from tests.support.wire import CHAT, assistant, call, error, joined, result, user

FIELDS = ("reasoning_content", "reasoning", "thinking", "reasoning_details")


def history_of(body):
    return body.get("messages") or body["input"]


def thoughts_in(messages):
    """In any dialect."""
    blocks = [part for message in messages if isinstance(message.get("content"), list) for part in message["content"]]
    found = [message[name] for message in messages for name in FIELDS if name in message]
    return found + [part for part in (*messages, *blocks) if part.get("type") in ("reasoning", "thinking")]


def finished_turns(body):
    history = history_of(body)
    return history[: max(at for at, message in enumerate(history) if str(message.get("content")).count("Question"))]


FAULTS = {
    "any reasoning": lambda body: thoughts_in(history_of(body)),
    "old reasoning": lambda body: thoughts_in(finished_turns(body)),
    "no reasoning": lambda body: len(history_of(body)) > 1 and not thoughts_in(history_of(body)),
    "a filler": lambda body: '" "' in json.dumps(body),
    "a flag": lambda body: body.keys() - {"model", "messages", "input", "stream", "tool_choice", "seed"},
    "thinking off": lambda body: "disabled" in json.dumps(body),
    "a failed result": lambda body: "No result." in json.dumps(body),
    "a signature": lambda body: "SIGNED" in json.dumps(body) or "skip_thought" in json.dumps(body),
    "its size": lambda body: len(json.dumps(body)) > 1500,
}
COMPLAINTS = [
    *((status, "No.") for status in (400, 403, 404, 413, 422, 500, 502)),
    (429, "Request too large for this model on tokens per min (TPM)."),
    (400, "reasoning_effort must be one of low, high."),
    (500, "Jinja Exception: no."),
    (400, "The `reasoning_content` in the thinking mode must be passed back to the API."),
    (404, "The `reasoning_text` in the thinking mode must be passed back to the API."),
    (400, "Extra inputs are not permitted, field: 'reasoning_content'"),
    (502, "Function call is missing a thought_signature in functionCall parts."),
    (500, "Cannot pass both content and thinking in an assistant message with tool calls!"),
    (400, "This model's maximum context length is 8192 tokens."),
    (400, "Corrupted thought signature."),
    (400, "Thinking mode does not support this tool_choice"),
    (400, "Expected `thinking` or `redacted_thinking`, but found `text`."),
    (400, "No tool output found for function call."),
    (400, None),  # it quotes the whole request
]
TARGETS = [
    ("llm.test", CHAT, "model-a"),
    ("llm.test:8000", CHAT, "qwen3.6-27b"),
    ("api.deepseek.com", CHAT, "deepseek-v4-pro"),
    ("api.moonshot.ai", CHAT, "kimi-k2.6"),
    ("generativelanguage.googleapis.com", CHAT, "gemini-3-pro"),
    ("api.anthropic.com", CHAT, "claude-opus-5"),
    ("api.openai.com", CHAT, "gpt-5-pro"),
    ("llm.test", "/api/chat", "model-a"),
    ("api.deepseek.com", "/responses", "deepseek-v4-pro"),
    ("api.x.ai", "/v1/responses", "grok-5"),
    ("api.deepseek.com", "/v1/messages", "deepseek-v4-pro"),
]
refusals = st.lists(st.tuples(st.sampled_from(sorted(FAULTS)), st.sampled_from(COMPLAINTS)), min_size=1, max_size=3)
steps = st.lists(
    st.sampled_from(["answer", "call", "call", "unseen", "stopped", "empty", "forced", "seed"]), min_size=2, max_size=7
)


def refusal_of(body, refused):
    for fault, (status, wording) in refused:
        if FAULTS[fault](body):
            return status, error(wording or f"Not supported: {json.dumps(body)}")
    return None


def is_an_outage(turn):
    """A bare server error is no reason to leave a bridge, or to send what the rules know to be refused."""
    is_bare = turn.outcome.status in (500, 502)
    return is_bare and (turn.exchange.plan.bridge or needs_the_relays_changes(turn.exchange))


@dataclass
class Chat:
    """One person's conversation. Its client drops reasoning, or brings it because of the label."""

    bench: Bench
    name: str
    refused: list
    brings: bool
    history: list = field(default_factory=list)
    forwarded: list = field(default_factory=list)
    is_in_a_loop: bool = False

    def step(self, kind):
        if not self.is_in_a_loop:
            self.history.append(
                user(f"Question {len(self.history)} of {self.name}: is it missing a thought_signature?")
            )
        made = call(f"call_{self.name}7x{len(self.history)}Zk3p9Qw2") if kind in ("call", "stopped") else None
        options = {"forced": {"tool_choice": "required"}, "seed": {"seed": 1}}.get(kind, {})
        thought = "" if kind in ("unseen", "empty") else self.ask(made, options)
        said, answered = self.as_history("" if made or kind == "empty" else "OK.", made)
        self.history += [said | ({"reasoning_content": thought} if thought and self.brings else {})]
        self.history += [answered] if kind == "call" else []
        self.is_in_a_loop = kind == "call"

    def ask(self, made, options):
        def provider(body):
            path = "/v1/messages" if "max_tokens" in body else "/responses" if "input" in body else self.bench.url
            return refusal_of(body, self.refused) or (200, self.stream(made, path))

        tries = self.bench.ask(provider, self.history, **options)
        self.forwarded += [turn.exchange.forwarded.body for turn in tries]
        assert len(tries) <= MAX_RETRIES + 1
        plain = [
            {key: value for key, value in message.items() if key != "reasoning_content"} for message in self.history
        ]
        key = "input" if self.bench.url.endswith("/responses") else "messages"
        direct = {"model": self.bench.model, key: plain, "stream": True, **options}
        last = tries[-1].delivered
        if last.status != 200:
            assert refusal_of(direct, self.refused) or is_an_outage(tries[-1]), "it would have passed directly"
            errors = [provider(turn.body) for turn in tries]
            shown = last.status, json.loads(last.body)["error"]["message"]
            assert shown in [(status, json.loads(body)["error"]["message"]) for status, body in errors]
        return joined(last.body, "reasoning_content") if last.status == 200 and self.bench.url.endswith(CHAT) else ""

    def stream(self, made, path):
        thought, text = f"{self.name} thinks. " * 30, "" if made else "OK."
        said = self.as_history(text, made, path)[0]
        if path.endswith("/messages"):
            return wire.messages_stream(
                {"type": "thinking", "thinking": thought, "signature": "SIGNED"}, *said["content"]
            )
        if path.endswith("/responses"):
            return wire.responses_stream(
                {"type": "reasoning", "summary": [], "encrypted_content": f"SIGNED {thought}"}, said
            )
        if self.bench.url.endswith("/api/chat"):
            return wire.ollama_stream(thought, text, *filter(None, [made]))
        return wire.chat_stream(thought, text, *filter(None, [made]), size=1000)

    def as_history(self, text, made, path=""):
        """The reply, and its call's result."""
        path, id = path or self.bench.url, made and made["id"]
        if path.endswith("/messages"):
            block = (
                {"type": "tool_use", "id": id, "name": "lookup", "input": {}}
                if made
                else {"type": "text", "text": text}
            )
            return assistant([block]), user([{"type": "tool_result", "tool_use_id": id, "content": "42"}])
        if not made:
            said = assistant([{"type": "output_text", "text": text}], type="message")
            return said if path.endswith("/responses") else assistant(text), None
        if path.endswith("/responses"):
            called = {"type": "function_call", "call_id": id, "name": "lookup", "arguments": "{}"}
            return called, {"type": "function_call_output", "call_id": id, "output": "42"}
        return assistant("", made), result(made)


@settings(max_examples=250)
@given(st.sampled_from(TARGETS), refusals, steps, st.booleans())
def test_what_passes_directly_ends_in_a_200_and_the_rest_in_the_providers_error(target, refused, kinds, brings):
    chat = Chat(Bench("", *target), "Ann", refused, brings)
    for kind in kinds:
        chat.step(kind)


@settings(max_examples=80)
@given(st.sampled_from(TARGETS), refusals, steps, steps, st.booleans())
def test_one_conversations_refusals_never_alter_anothers_bytes(target, refused, hers, his, brings):
    shared = Bench("", *target)
    ann, bob, alone = (
        Chat(bench, name, refuses, brings)
        for bench, name, refuses in ((shared, "Ann", refused), (shared, "Bob", []), (Bench("", *target), "Bob", []))
    )
    for her_step, his_step in zip(hers, his, strict=False):
        ann.step(her_step)
        bob.step(his_step)
        alone.step(his_step)
    assert bob.forwarded == alone.forwarded
