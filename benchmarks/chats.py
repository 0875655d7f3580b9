"""Conversations as clients hold them and providers answer them. Their text is new at every run."""

import json
import random
import re
import secrets
from pydoc_data.topics import topics

from tests.support.wire import CHAT, DONE, OPEN_WEBUI, assistant, call, result, system, typed, user

THOUGHT, RESULT, ANSWER = 2000, 4000, 3500  # characters
_WORDS = re.findall(r"\S+\s?", " ".join(topics.values()))  # Python's manual: prose, with quotes, code and line breaks
_CHINESE = [chr(code) for code in range(0x4E00, 0x5A00)] + ["。", "，", "\n"] * 100


def prose(size, words=_WORDS):
    return "".join(random.choices(words, k=size))[:size]


def event(delta, finish=None):
    """With the envelope that providers send around each token."""
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    head = {"id": "0a1b2c3d-4e5f-6789-abcd-ef0123456789", "object": "chat.completion.chunk", "created": 1798675200}
    data = json.dumps(head | {"model": "bench", "choices": [choice]}, separators=(",", ":"))
    return f"data: {data}\n\n".encode()


def ending(delta):
    return event(delta, "stop") + DONE


def request(messages, model="bench"):
    return json.dumps({"model": model, "stream": True, "messages": messages}).encode()


def messages_reply(*blocks):
    events = [{"type": "message_start", "message": {"id": "msg_1", "content": [], "usage": {"input_tokens": 5}}}]
    for at, block in enumerate(blocks):
        events.append({"type": "content_block_start", "index": at, "content_block": block})
        events.append({"type": "content_block_stop", "index": at})
    return typed(*events, {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}, {"type": "message_stop"})


def responses_reply(*items):
    done = [{"type": "response.output_item.done", "output_index": at, "item": item} for at, item in enumerate(items)]
    end = {"type": "response.completed", "response": {"status": "completed", "output": list(items)}}
    return typed({"type": "response.created", "response": {"id": "resp_1"}}, *done, end)


def in_two(events):
    """Every reply comes in two writes, so that little of bare's time goes on streaming."""
    return [b"".join(events[: len(events) // 2]), b"".join(events[len(events) // 2 :])]


class Loop:
    """A tool loop on Chat Completions, with random call ids. Each thought starts with a mark of its own."""

    path, model, history_key = CHAT, "bench", "messages"

    def __init__(self, brings=False):
        """With `brings`, the client is an Open WebUI that sends each thought back."""
        self.brings, self.headers = brings, OPEN_WEBUI if brings else {}
        self.history, self.marks, self.fields = [user(self.text(200))], [], {}
        self.unseen = 0  # replies that did not pass the relay

    def text(self, size):
        return prose(size)

    def body(self):
        return json.dumps({"model": self.model, "stream": True, self.history_key: self.history} | self.fields).encode()

    def reply(self):
        """The provider's chunks for the next step."""
        self.marks.append(secrets.token_hex(8))
        self.arguments = {"query": self.text(40)}
        self.call = call(self.call_id(), arguments=json.dumps(self.arguments))
        self.shown = f"{self.marks[-1]} {self.text(THOUGHT)}"
        return self.chunks(self.shown)

    def call_id(self):
        return None

    def chunks(self, thought):
        return [event(self.reasoning(thought)), ending({"tool_calls": [{"index": 0, **self.call}]})]

    def reasoning(self, thought):
        return {"reasoning_content": thought}

    def go_on(self):
        """Adds the reply to the history."""
        self.history += self.kept({"reasoning_content": self.shown} if self.brings else {})

    def kept(self, thought):
        return [assistant("", self.call, **thought), result(self.call, self.text(RESULT))]

    def restored_in(self, forwarded):
        found = set(re.findall(rb"[0-9a-f]{16}(?= )", forwarded))
        return sum(mark.encode() in found for mark in self.marks)


class CountedIds(Loop):
    def call_id(self):
        return f"functions.lookup:{len(self.marks)}"


class Polling(CountedIds):
    """The same call at every step, so that all replies look alike."""

    def chunks(self, thought):
        self.call["function"]["arguments"] = "{}"
        return super().chunks(thought)


class Citations(Loop):
    """The question is rewritten at each step."""

    def go_on(self):
        super().go_on()
        sources = "".join(f'<source id="{n}" name="page {n}"></source>' for n in range(len(self.marks)))
        question = self.history[0]["content"].rpartition("</context>\n")[2]
        self.history[0] = user(f"### Task:\nCite the sources.\n<context>{sources}</context>\n{question}")


class Plain(Loop):
    def chunks(self, thought):
        self.answer = self.text(ANSWER).strip()
        return [event(self.reasoning(thought)), ending({"content": self.answer})]

    def kept(self, thought):
        return [assistant(self.answer, **thought), user(self.text(100))]


class ChineseWithTools(Plain):
    """With a system prompt and 28 tools, as Open WebUI sends by default."""

    def __init__(self, brings=False):
        super().__init__(brings)
        self.history.insert(0, system(self.text(1500)))
        parameters = {"type": "object", "properties": {name: {"type": "string", "description": name} for name in "abc"}}
        functions = [{"name": f"tool_{n}", "description": prose(400), "parameters": parameters} for n in range(28)]
        self.fields = {"tools": [{"type": "function", "function": function} for function in functions]}

    def text(self, size):
        return prose(size // 3, _CHINESE)


def in_form(delta):
    """A loop whose reasoning comes as `delta(thought)`."""
    return type("InForm", (Loop,), {"reasoning": staticmethod(delta)})


Tags = in_form(lambda text: {"content": f"<think>{text}</think>"})
Details = in_form(lambda text: {"reasoning_details": [{"type": "reasoning.text", "text": text, "signature": "S"}]})
Blocks = in_form(lambda text: {"thinking_blocks": [{"type": "thinking", "thinking": text, "signature": "S"}]})
Items = in_form(lambda text: {"reasoning_items": [{"type": "reasoning", "id": text[:8], "encrypted_content": text}]})
Chunks = in_form(lambda text: {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]})
Signatures = in_form(lambda text: {"extra_content": {"google": {"thought_signature": text}}})


class Carried(Loop):
    model = "carried"

    def reasoning(self, thought):
        return {"reasoning_text": thought, "reasoning_opaque": "S"}


class Ollama(Loop):
    path = "/api/chat"

    def chunks(self, thought):
        self.call = {"function": {"name": "lookup", "arguments": self.arguments}}
        lines = [{"message": {"thinking": thought}}, {"message": {"tool_calls": [self.call]}, "done": True}]
        return [json.dumps(line).encode() + b"\n" for line in lines]

    def kept(self, thought):
        return [assistant("", self.call), {"role": "tool", "content": self.text(RESULT)}]


class ClaudeBridge(Loop):
    model = "claude-opus-5-5"

    def chunks(self, thought):
        self.use = {"type": "tool_use", "id": self.call["id"], "name": "lookup", "input": self.arguments}
        return in_two(messages_reply({"type": "thinking", "thinking": thought, "signature": "S" * 300}, self.use))


class Messages(ClaudeBridge):
    path = "/v1/messages"

    def kept(self, thought):
        answer = {"type": "tool_result", "tool_use_id": self.use["id"], "content": self.text(RESULT)}
        return [assistant([self.use]), user([answer])]


class ResponsesBridge(Loop):
    model = "gpt-5.6"

    def chunks(self, thought):
        self.item = {"type": "function_call", "call_id": self.call["id"], **self.call["function"]}
        self.shown = self.text(300)
        summary = [{"type": "summary_text", "text": self.shown}]
        reasoning = {"type": "reasoning", "id": f"rs_{thought[:8]}", "summary": summary, "encrypted_content": thought}
        return in_two(responses_reply(reasoning, self.item | {"id": f"fc_{thought[:8]}"}))


class Responses(ResponsesBridge):
    path, history_key = "/v1/responses", "input"

    def kept(self, thought):
        return [self.item, {"type": "function_call_output", "call_id": self.call["id"], "output": self.text(RESULT)}]
