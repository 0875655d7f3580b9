"""Messages and responses as clients and providers spell them."""

import json
import secrets

CHAT = "/v1/chat/completions"
SSE, JSON, NDJSON = "text/event-stream", "application/json", "application/x-ndjson"
OPEN_WEBUI = {"User-Agent": "Python/3.12 aiohttp/3.14.5"}  # all that gives it away by default
TICKET = {"type": "reasoning.encrypted", "format": "reasoning-relay-v1", "data": "rrt_" + "0" * 32}  # of 0.2.0


def long_thought(name):
    """Too long to guess."""
    return " ".join(f"{name} ponders point {n}." for n in range(15))


def random_id():
    return "call_9f3Ka7" + secrets.token_hex(9)


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text="", *calls, **fields):
    return {"role": "assistant", "content": text, **({"tool_calls": list(calls)} if calls else {}), **fields}


def call(id=None, name="lookup", arguments="{}", **extra):
    id = random_id() if id is None else id
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}, **extra}


def result(answered, text="42"):
    return {"role": "tool", "tool_call_id": answered["id"], "content": text}


def pieces(text, size=3):
    return [text[at : at + size] for at in range(0, len(text), size)] or [""]


def event(data):
    return f"data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def delta(fields, finish=None, index=0):
    return event({"id": "chatcmpl-1", "choices": [{"index": index, "delta": fields, "finish_reason": finish}]})


DONE = b"data: [DONE]\n\n"


def deltas(*given, finish="stop"):
    return [*map(delta, given), delta({}, finish), DONE]


def chat_stream(reasoning=None, text="", *calls, field="reasoning_content", size=3):
    """One event a chunk."""
    given = [{"role": "assistant"}]
    given += [{field: piece} for piece in pieces(reasoning, size)] if reasoning is not None else []
    given += [{"content": piece} for piece in pieces(text, size)] if text else []
    for index, made in enumerate(calls):
        given.append({"tool_calls": [{"index": index, **made, "function": {**made["function"], "arguments": ""}}]})
        for piece in pieces(made["function"]["arguments"], size):
            given.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    return deltas(*given, finish="tool_calls" if calls else "stop")


def chat_body(*messages):
    choices = [{"index": at, "message": message, "finish_reason": "stop"} for at, message in enumerate(messages)]
    return json.dumps({"id": "chatcmpl-1", "choices": choices}).encode()


def ollama_stream(thinking, text="", *calls):
    def line(done=False, **message):
        return json.dumps({"message": {"role": "assistant", "content": "", **message}, "done": done}).encode() + b"\n"

    lines = [line(thinking=piece) for piece in pieces(thinking)] + [line(content=piece) for piece in pieces(text)]
    return [*lines, *([line(tool_calls=list(calls))] if calls else []), line(done=True)]


def typed(*events):
    return [f"event: {data['type']}\n".encode() + event(data) for data in events]


def responses_stream(*items):
    events = [{"type": "response.created", "response": {"status": "in_progress", "output": []}}]
    for at, item in enumerate(items):
        opening = {name: item[name] for name in ("type", "call_id", "name") if name in item}
        events.append({"type": "response.output_item.added", "output_index": at, "item": opening})
        for part in item["content"] if item["type"] == "message" else ():
            events += [
                {"type": "response.output_text.delta", "output_index": at, "delta": piece}
                for piece in pieces(part["text"])
            ]
        events.append({"type": "response.output_item.done", "output_index": at, "item": item})
    return typed(*events, {"type": "response.completed", "response": {"status": "completed", "output": list(items)}})


def messages_stream(*blocks, usage=None):
    start = {
        "id": "msg_1",
        "model": "claude",
        "role": "assistant",
        "content": [],
        "usage": usage or {"input_tokens": 5},
    }
    events = [{"type": "message_start", "message": start}]
    for at, block in enumerate(blocks):
        opening, changes = block, []
        if block["type"] == "text":
            opening, changes = {**block, "text": ""}, [("text", "text", p) for p in pieces(block["text"])]
        elif block["type"] == "thinking":
            opening = {"type": "thinking", "thinking": "", "signature": ""}
            changes = [("thinking", "thinking", piece) for piece in pieces(block["thinking"])]
            changes += [("signature", "signature", block["signature"])] if block.get("signature") else []
        elif block["type"] == "tool_use":
            spelt = json.dumps(block["input"]) if block["input"] else ""
            opening, changes = {**block, "input": {}}, [("input_json", "partial_json", p) for p in pieces(spelt)]
        events.append({"type": "content_block_start", "index": at, "content_block": opening})
        events += [
            {"type": "content_block_delta", "index": at, "delta": {"type": f"{kind}_delta", key: piece}}
            for kind, key, piece in changes
        ]
        events.append({"type": "content_block_stop", "index": at})
    stop = "tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn"
    ending = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 7}}
    return typed(*events, ending, {"type": "message_stop"})


def error(message):
    return json.dumps({"error": {"message": message}}).encode()


def events_of(body):
    """The JSON events of a stream."""
    return [json.loads(line[5:]) for line in body.splitlines() if line.startswith(b"data: {")]


def joined(body, field):
    """One field of a Chat Completions stream."""
    return "".join(c["delta"].get(field) or "" for data in events_of(body) for c in data.get("choices", ()))


def reasoning_in(body, field="reasoning_content"):
    return [message.get(field) for message in body["messages"] if message["role"] == "assistant"]
