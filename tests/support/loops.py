"""One tool loop, spelt in each dialect, and ways to run it: through a proxy, or on the bench with captures."""

import json
import re
from dataclasses import dataclass

from reasoning_relay.core.exchange import Capture
from reasoning_relay.fixtures.format import Fixture, write_fixture
from reasoning_relay.fixtures.scrub import scrub
from tests.support import wire
from tests.support.bench import Bench
from tests.support.upstream import Answer

KINDS = ("chat", "ollama", "responses", "messages", "bridged")
THOUGHT, QUESTION, RESULT, ANSWER = "I should look it up.", "Where is the café?", "Rua Augusta 12", "On Rua Augusta."


@dataclass
class Loop:
    """Two steps: a call, then the answer. The second request lacks the reasoning."""

    url: str
    bodies: list
    streams: list
    headers: dict

    def through(self, proxy, upstream, headers=None, steps=(0, 1)):
        for step in steps:
            upstream.script(Answer(self.streams[step], headers=self.headers))
            assert proxy.send(self.url, self.bodies[step], headers).status == 200

    def captures(self, rules="", headers=None):
        bench = Bench(rules)
        return [
            capture(bench, self.url, body, stream, headers, self.headers)
            for body, stream in zip(self.bodies, self.streams, strict=True)
        ]


def loop(kind="chat", thought=THOUGHT, question=QUESTION, arguments=None, result=RESULT, answer=ANSWER, ascii=False):
    given, id = arguments or {"q": "café"}, wire.random_id()
    spelt, asked = json.dumps(given, ensure_ascii=ascii), wire.user(question)
    made = wire.call(id, "lookup", spelt)
    key, extra, headers = "messages", {"model": "model-a"}, {}
    later = [wire.assistant("", made), wire.result(made, result)]
    thinking = {"type": "thinking", "thinking": thought, "signature": "c2lnbmVk"}
    use, said = {"type": "tool_use", "id": id, "name": "lookup", "input": given}, {"type": "text", "text": answer}
    streams = [wire.messages_stream(thinking, use), wire.messages_stream(thinking, said)]
    if kind == "chat":
        url, streams = "http://llm.test" + wire.CHAT, [wire.chat_stream(thought, "", made)]
        streams.append(wire.chat_stream(thought, answer))
    elif kind == "ollama":
        made = {"function": {"name": "lookup", "arguments": given}}
        url, headers = "http://llm.test/api/chat", {"Content-Type": wire.NDJSON}
        streams = [wire.ollama_stream(thought, "", made), wire.ollama_stream(thought, answer)]
        later = [wire.assistant("", made), {"role": "tool", "content": result}]
    elif kind == "responses":
        summary = [{"type": "summary_text", "text": thought}]
        item = {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "c2lnbmVk"}
        made = {"type": "function_call", "call_id": id, "name": "lookup", "arguments": spelt}
        message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": answer}]}
        url, key = "http://llm.test/v1/responses", "input"
        streams = [wire.responses_stream(item, made), wire.responses_stream(item, message)]
        streams[0][2:2] = _deltas("response.reasoning_summary_text.delta", 0, thought)
        streams[0][-2:-2] = _deltas("response.function_call_arguments.delta", 1, spelt)
        later = [made, {"type": "function_call_output", "call_id": id, "output": result}]
    elif kind == "messages":
        url = "http://llm.test/v1/messages"
        answered = {"type": "tool_result", "tool_use_id": id, "content": result}
        later = [wire.assistant([use]), wire.user([answered])]
    else:
        url, extra = "https://api.anthropic.com" + wire.CHAT, {"model": "claude-opus-4-6", "reasoning_effort": "low"}
    bodies = [{**extra, "stream": True, key: history} for history in ([asked], [asked, *later])]
    return Loop(url, bodies, streams, headers)


def _deltas(kind, at, text):
    return wire.typed(*({"type": kind, "output_index": at, "delta": piece} for piece in wire.pieces(text)))


def capture(bench, url, body, chunks, headers=None, reply_headers=None):
    """As the proxy makes one of a streamed 200."""
    exchange = bench.open(body, url, headers)
    kind = {"content-type": (reply_headers or {}).get("Content-Type", wire.SSE)}
    return Capture.of(exchange, bench.deliver(exchange, list(chunks), headers=kind)[1])


def record(path, captures, *patterns):
    compiled = list(map(re.compile, patterns))
    write_fixture(path, Fixture([scrub(made, b"salt", compiled) for made in captures]))
    return path
