"""Scripted providers as LiteLLM calls them: each in its own API, streamed or not."""

import base64
import json
import secrets

from tests.slow.open_webui import providers
from tests.slow.open_webui.providers.base import Provider
from tests.support.upstream import Answer
from tests.support.wire import assistant, chat_body, event

LITELLM_FILLER = "[System: Empty message content sanitised to satisfy protocol]"


class Backend(Provider):
    route = ""  # LiteLLM's name for the provider

    def is_streamed(self, received):
        return received.body.get("stream")

    def whole(self):
        """The last reply, as the body of an answer that is not streamed."""
        raise NotImplementedError

    def __call__(self, received):
        answer = super().__call__(received)
        return Answer(self.whole()) if answer.status == 200 and not self.is_streamed(received) else answer


class DeepSeek(Backend, providers.DeepSeek):
    route = "deepseek"

    def reply(self, step, body):
        self._message = assistant(step.text, *self.calls(step, body), reasoning_content=step.thought)
        return super().reply(step, body)

    def whole(self):
        return chat_body(self._message)


class DeepSeekByAlias(DeepSeek):
    """No rule knows this name."""

    model = "house-model"


class Anthropic(Backend):
    route = "anthropic"

    def complaint(self, body):
        """LiteLLM puts a text of its own into a message that has only calls. That is taken to do no harm."""
        return super().complaint(_without_filler(body))

    def reply(self, step, body):
        return super().reply(step, _without_filler(body))

    def whole(self):
        blocks, _ = self._replies[-1]
        stop = "tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn"
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": self.model, "content": blocks}
        return json.dumps(message | {"stop_reason": stop, "usage": {"input_tokens": 5, "output_tokens": 7}}).encode()


def _without_filler(body):
    for message in body["messages"]:
        message["content"] = [block for block in message["content"] if block.get("text") != LITELLM_FILLER]
    return body


class Claude(Anthropic, providers.Claude):
    pass


class BoundClaude(Anthropic, providers.BoundClaude):
    params = providers.Claude.params  # with an effort, LiteLLM asks for the text of its thinking


class Gemini(Backend):
    """Google's own API. A step's first call is signed, or else its text. Only a call's signature is demanded."""

    route, model = "gemini", "gemini-3-pro-preview"
    endpoint = (":generateContent", ":streamGenerateContent")

    def admits(self, headers):
        return headers.get("x-goog-api-key") == self.key

    def is_streamed(self, received):
        return received.path.endswith(":streamGenerateContent")

    def reply(self, step, body):
        signature = base64.b64encode(secrets.token_bytes(50)).decode()
        parts = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in step.calls]
        parts = parts or [{"text": step.text}]
        parts[0]["thoughtSignature"] = signature
        self._parts = [{"text": step.thought, "thought": True}, *parts]
        return [signature], [event(_response(self._parts[:1])), event(_response(parts, finishReason="STOP"))]

    def whole(self):
        return json.dumps(_response(self._parts, finishReason="STOP")).encode()

    def carried(self, body):
        return [[part["thoughtSignature"] for part in parts if "thoughtSignature" in part] for parts in _replies(body)]

    def complaint(self, body):
        for parts in _replies(body):
            calls = [part for part in parts if "function_call" in part]  # as LiteLLM spells it
            if calls and "thoughtSignature" not in calls[0]:
                return "Function call is missing a thought_signature in functionCall parts."


def _response(parts, **fields):
    usage = {"promptTokenCount": 5, "candidatesTokenCount": 7, "totalTokenCount": 12}
    return {"candidates": [{"content": {"role": "model", "parts": parts}, **fields}], "usageMetadata": usage}


def _replies(body):
    return [content["parts"] for content in body["contents"] if content["role"] == "model"]
