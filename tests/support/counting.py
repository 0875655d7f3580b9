"""Scripted providers for the probe. Each reports as prompt tokens only what its model would read."""

import json
import secrets

from tests.support.upstream import Answer
from tests.support.wire import (
    DONE,
    NDJSON,
    call,
    chat_stream,
    delta,
    error,
    event,
    messages_stream,
    ollama_stream,
    responses_stream,
)

KEY = "sk-" + "5f2c9e0b7a41d6c8" * 2
THOUGHT = "The primes are 11, 13, 17, 19, 23 and 29. Their sum is 112, so that is the locker to open."
SEALED_TOKENS = 120  # what a signed thought counts for


def tokens_in(*values):
    return len(json.dumps(values)) // 4


def is_the_question(messages):
    return len(messages) == 1


def running_and_finished(messages):
    """The assistant messages of the running turn, and those before it."""
    asked_at = max(at for at, message in enumerate(messages) if message["role"] == "user")
    return ([one for one in part if one["role"] == "assistant"] for part in (messages[asked_at:], messages[:asked_at]))


class Model:
    """On Chat Completions, under no rule. It reads the field that it writes, on all turns."""

    url, name = "http://llm.example/v1", "house-model"
    writes = reads = "reasoning_content"
    thought, calls, reports_usage = THOUGHT, True, True

    def __init__(self, **changes):
        vars(self).update(changes)

    def keeps_finished_turns(self, body):
        return True

    def complaint(self, body):
        return None

    def __call__(self, received):
        if KEY not in str(received.headers):
            return Answer(error(f"Incorrect API key: {received.headers.get('authorization', '')[7:-4]}..."), 401)
        if received.method == "GET":
            is_the_list = received.path.endswith("/models")
            return json.dumps({"data": [{"id": self.name}]}).encode() if is_the_list else Answer(b"Not found", 404)
        if complaint := self.complaint(received.body):
            return Answer(error(complaint), 400)
        return self.answer(received.path, received.body)

    def answer(self, path, body):
        usage = {"prompt_tokens": self.count(body), "completion_tokens": 30}
        is_wanted = self.reports_usage and body.get("stream_options")
        return [*self.stream(body)[:-1], *[event({"choices": [], "usage": usage})] * bool(is_wanted), DONE]

    def said(self, body):
        if self.calls and is_the_question(body["messages"]):
            return "", call(name="open_locker", arguments='{"number": 112}')
        return ("A red umbrella.",)

    def stream(self, body):
        return chat_stream(self.thought, *self.said(body), field=self.writes, size=40)

    def count(self, body):
        running, finished = running_and_finished(body["messages"])
        read = running + finished * self.keeps_finished_turns(body)
        return tokens_in([one["content"] for one in body["messages"]]) + sum(map(self.tokens_of_reasoning, read))

    def tokens_of_reasoning(self, message):
        return tokens_in(message.get(self.reads))


class DeepSeek(Model):
    url, name = "https://api.deepseek.com", "deepseek-v4-pro"

    def complaint(self, body):
        if not all(one.get(self.reads) for one in body["messages"] if one["role"] == "assistant"):
            return "The `reasoning_content` in the thinking mode must be passed back to the API."


class Groq(Model):
    url, name = "https://api.groq.com/openai/v1", "qwen/qwen3-32b"
    writes = reads = "reasoning"

    def keeps_finished_turns(self, body):
        return False

    def complaint(self, body):
        names = {*body, *(name for message in body["messages"] for name in message)}
        for name in names & {"reasoning_content", "chat_template_kwargs"}:
            return f"property '{name}' is unsupported"


class OpenRouter(Model):
    url, name, reads, signed = "https://openrouter.ai/api/v1", "qwen/qwen3.6", "reasoning_details", False

    def stream(self, body):
        entry = {"type": "reasoning.text", "index": 0, "text": self.thought, "format": "unknown"}
        entry |= {"format": "anthropic-claude-v1", "signature": secrets.token_urlsafe(40)} if self.signed else {}
        opening, *rest = chat_stream(None, *self.said(body), size=40)
        return [opening, delta({"reasoning": self.thought, self.reads: [entry]}), *rest]

    def tokens_of_reasoning(self, message):
        return SEALED_TOKENS * bool(message.get(self.reads)) if self.signed else super().tokens_of_reasoning(message)


class Ollama(Model):
    url, reads = "http://gpu-box.example:11434", "thinking"

    def __call__(self, received):
        listings = {"/api/version": {"version": "0.24.0"}, "/api/tags": {"models": [{"name": self.name}]}}
        return json.dumps(listings[received.path]).encode() if received.method == "GET" else super().__call__(received)

    def answer(self, path, body):
        text, *calls = self.said(body)
        calls = [{"function": {"name": "open_locker", "arguments": {"number": 112}}} for _ in calls]
        last = json.dumps({"message": {"content": ""}, "done": True, "prompt_eval_count": self.count(body)}).encode()
        return Answer([*ollama_stream(self.thought, text, *calls)[:-1], last + b"\n"], headers={"Content-Type": NDJSON})


class Claude(Model):
    """It thinks only when it is asked to, and only on Messages. It drops the blocks of finished turns."""

    url, name, block_tokens = "https://api.anthropic.com/v1", "claude-sonnet-4-5", SEALED_TOKENS

    def answer(self, path, body):
        if not path.endswith("/messages"):
            return Model(thought=None).answer(path, body)
        messages, thinks = body["messages"], body["thinking"]["type"] != "disabled"
        used = {"type": "tool_use", "id": f"toolu_01Xq{secrets.token_hex(10)}", "name": "open_locker", "input": {}}
        blocks = [{"type": "thinking", "thinking": self.thought, "signature": secrets.token_urlsafe(40)}] * thinks
        blocks.append(used if is_the_question(messages) else {"type": "text", "text": "A red umbrella."})
        is_in_a_loop = messages[-1]["content"][0]["type"] == "tool_result"
        count = (
            100 * len(messages)
            + 28 * thinks
            + self.block_tokens * json.dumps(messages).count('"signature"') * is_in_a_loop
        )
        return messages_stream(*blocks, usage={"input_tokens": count})


class Gpt(Model):
    url, name = "https://api.openai.com/v1", "gpt-5.6-sol"

    def complaint(self, body):
        return "messages" in body and "Function tools with reasoning_effort are not supported. Use /v1/responses."

    def answer(self, path, body):
        made = {"type": "function_call", "call_id": call()["id"], "name": "open_locker", "arguments": "{}"}
        said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "A red umbrella."}]}
        sealed = {"type": "reasoning", "summary": [], "encrypted_content": secrets.token_urlsafe(40)}
        items = [sealed, made if is_the_question(body["input"]) else said]
        count = sum(SEALED_TOKENS if "encrypted_content" in item else 20 for item in body["input"])
        response = {"status": "completed", "output": items, "usage": {"input_tokens": count, "output_tokens": 130}}
        return [*responses_stream(*items)[:-1], event({"type": "response.completed", "response": response})]
