"""OpenAI's Responses API, for an account whose items are not stored."""

import json
import secrets
from itertools import groupby, pairwise
from types import MappingProxyType

from openai.types.responses.response_create_params import ResponseCreateParams

from tests.slow.sdks import conforms
from tests.support.upstream import Answer
from tests.support.wire import error, typed

from .base import Provider, seal

_PAIRED = ("function_call", "function_call_output")


class OpenAI(Provider):
    url, model, endpoint = "https://api.openai.com/v1", "gpt-5.2", "/responses"
    connection = MappingProxyType({"api_type": "responses"})

    def rule_on(self, version):
        return "restore_unsent: true" if self.connection.get("api_type") == "responses" else ""

    def reply(self, step, body):
        reasoning = {"type": "reasoning", "id": _id("rs"), "summary": [{"type": "summary_text", "text": step.thought}]}
        if "reasoning.encrypted_content" in body.get("include", ()):
            reasoning["encrypted_content"] = seal()
        items = [reasoning]
        if step.text:
            content = [{"type": "output_text", "text": step.text, "annotations": []}]
            phase = "commentary" if step.calls else "final_answer"
            items.append({"type": "message", "id": _id("msg"), "role": "assistant", "content": content, "phase": phase})
        for name, arguments in step.calls:
            made = {"call_id": _id("call"), "name": name, "arguments": json.dumps(arguments)}
            items.append({"type": "function_call", "id": _id("fc"), "status": "completed", **made})
        response = {"id": _id("resp"), "object": "response", "model": self.model}
        return [_without_id(reasoning)], typed(
            {"type": "response.created", "response": response | {"status": "in_progress", "output": []}},
            *(event for at, item in enumerate(items) for event in _events(at, item)),
            {"type": "response.completed", "response": response | {"status": "completed", "output": items}},
        )

    def carried(self, body):
        replies = [items for is_output, items in _runs(body["input"]) if is_output]
        return [[_without_id(item) for item in items if item.get("type") == "reasoning"] for items in replies]

    def complaint(self, body):
        if "reasoning_effort" in body:
            return (
                "Unsupported parameter: 'reasoning_effort'. In the Responses API, it has moved to 'reasoning.effort'."
            )
        for item, following in pairwise([*body["input"], {}]):
            if item.get("type") != "reasoning":
                continue
            if "encrypted_content" not in item:
                return f"Item with id '{item.get('id')}' not found. Items are not persisted."
            if not _is_output(following) or ("id" in item and "id" not in following):
                return f"Item '{item.get('id')}' of type 'reasoning' was provided without its required following item."
        for reasoning, issued in zip(self.carried(body), self.issued, strict=False):
            if not reasoning:
                return "An item was provided without its required 'reasoning' item."
            if reasoning != issued:
                return "The encrypted content for an item could not be verified."


class CurrentGpt(OpenAI):
    """On a default connection, which speaks Chat Completions."""

    model, connection = "gpt-5.6-sol", MappingProxyType({})
    has_builtin_tools = True

    def __call__(self, received):
        if received.path.endswith("/chat/completions") and received.body.get("tools"):
            self.requests.append(received)
            return Answer(
                error("Function tools with reasoning_effort are not supported. Please use /v1/responses."), 400
            )
        return super().__call__(received)

    def complaint(self, body):
        if not conforms(body, ResponseCreateParams) or body["store"] is not False:
            return "Invalid request."
        calls, outputs = ([item["call_id"] for item in body["input"] if item.get("type") == kind] for kind in _PAIRED)
        if calls != outputs:
            return "No tool output found for function call."
        if any(item.get("role") == "assistant" and "phase" not in item for item in body["input"]):
            return "A message has lost its phase."
        return super().complaint(body)


def _id(kind):
    return f"{kind}_{secrets.token_hex(12)}"


def _without_id(item):
    return {key: value for key, value in item.items() if key != "id"}


def _is_output(item):
    return item.get("type") in ("reasoning", "function_call") or item.get("role") == "assistant"


def _runs(items):
    return [(is_output, list(run)) for is_output, run in groupby(items, _is_output)]


def _events(at, item):
    match item:
        case {"summary": [part]}:
            empty, kind, change = {"summary": []}, "reasoning_summary_text", {"summary_index": 0, "delta": part["text"]}
        case {"content": [part]}:
            empty, kind, change = {"content": []}, "output_text", {"content_index": 0, "delta": part["text"]}
        case _:
            empty, kind, change = {"arguments": ""}, "function_call_arguments", {"delta": item["arguments"]}
    opening = {key: value for key, value in item.items() if key != "encrypted_content"} | empty
    yield {"type": "response.output_item.added", "output_index": at, "item": opening}
    yield {"type": f"response.{kind}.delta", "output_index": at, "item_id": item["id"], **change}
    yield {"type": "response.output_item.done", "output_index": at, "item": item}
