"""`demo`: one tool loop against a scripted upstream, first directly and then through the real proxy."""

import json
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from ..core.dialects import DIALECTS
from ..core.model import Object
from ..core.responses.reader import Reading, read_body
from .commands import with_defaults

MODEL = "demo-strict"
QUESTION = "Do I need an umbrella for tomorrow's meeting?"
RESULTS = {"calendar": "10:00, design review, Lisbon office", "forecast": "Lisbon, 10:00: rain, 14 °C"}
_STEPS: list[tuple[str, str, Object]] = [
    ("The weather depends on where the meeting is, so the calendar comes first.", "calendar", {"day": "tomorrow"}),
    ("The meeting is in Lisbon at 10:00. Now I need the forecast for that hour.", "forecast", {"city": "Lisbon"}),
    ("Rain at the hour of the meeting settles it.", "", {}),
]
_ANSWER = "Yes: it will be raining in Lisbon at 10:00."
_REFUSAL = "The `reasoning_content` in the thinking mode must be passed back to the API."


class StrictUpstream(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.received: list[str] = []  # the reasoning in the last request
        self.refused = False  # the last request

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: StrictUpstream

    def do_POST(self) -> None:
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        received = self.server.received = [m.get("reasoning_content") for m in messages if m["role"] == "assistant"]
        self.server.refused = received != [reasoning for reasoning, _, _ in _STEPS[:-1][: len(received)]]
        if self.server.refused:
            self._start(400, "application/json")
            self.wfile.write(json.dumps({"error": {"message": _REFUSAL}}).encode())
            return
        reasoning, tool, arguments = _STEPS[len(received)]
        self._start(200, "text/event-stream")
        for at in range(0, len(reasoning), 12):
            self._send({"reasoning_content": reasoning[at : at + 12]})
        call = {
            "index": 0,
            "id": f"call_{secrets.token_hex(12)}",
            "function": {"name": tool, "arguments": json.dumps(arguments)},
        }
        self._send({"tool_calls": [call]} if tool else {"content": _ANSWER}, "tool_calls" if tool else "stop")
        self.wfile.write(b"data: [DONE]\n\n")

    def _start(self, status: int, kind: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()

    def _send(self, delta: Object, finish: str | None = None) -> None:
        self.wfile.write(
            f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta, 'finish_reason': finish}]})}\n\n".encode()
        )

    def log_message(self, *_: object) -> None:
        pass


def run(arguments: Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the proxy is stopped too
    try:
        with StrictUpstream() as upstream, tempfile.TemporaryDirectory() as folder:
            return _show(upstream, folder, arguments.web, arguments.rest)
    except KeyboardInterrupt:
        return 130


def _show(upstream: StrictUpstream, folder: str, web: bool, options: list[str]) -> int:
    print("A client that drops reasoning, as Open WebUI does, and an upstream that demands it, as DeepSeek does.")
    print(f"\nQuestion: {QUESTION}")
    failed = not _converse("Directly", upstream, upstream.server_port)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "reasoning_relay", "run", "--listen-host", "127.0.0.1", "-p", str(port)]
    options = with_defaults(options, confdir=folder, reasoning_store=f"{folder}/store.db")
    with subprocess.Popen([*command, "--web" if web else "-q", *options]) as proxy:
        try:
            if not _listens(proxy, port):
                print("the proxy did not start", file=sys.stderr)
                return 2
            passed = _converse("Through reasoning-relay", upstream, port)
            if web:
                with suppress(KeyboardInterrupt):
                    print("\nmitmweb is open on this loop, at the address above. Press Ctrl-C to stop.", flush=True)
                    if proxy.wait():
                        return 2
        except OSError:
            with suppress(subprocess.TimeoutExpired):
                proxy.wait(10)  # it is stopping by itself, and a signal now would bury its reason under a traceback
            raise
        finally:
            proxy.terminate()
    return 0 if failed and passed else 1


def _listens(proxy: subprocess.Popen[bytes], port: int) -> bool:
    deadline = time.monotonic() + 60
    while proxy.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        time.sleep(0.05)
    return False


def _converse(title: str, upstream: StrictUpstream, port: int) -> bool:
    """Whether the loop reached an answer. It is told in one piece, or mitmweb's log would come between its lines."""
    lines = list(_steps(upstream, port))
    print(f"\n{title}:", *lines, sep="\n", flush=True)
    return not upstream.refused


def _steps(upstream: StrictUpstream, port: int) -> Iterator[str]:
    messages: list[Object] = [{"role": "user", "content": QUESTION}]
    url = f"http://127.0.0.1:{upstream.server_port}/v1/chat/completions"
    for step in range(1, len(RESULTS) + 2):
        with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            body = json.dumps({"model": MODEL, "stream": True, "messages": messages})
            connection.request("POST", url, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            data = response.read()
        if response.status != 200:
            yield f"  step {step}: {response.status}  {json.loads(data)['error']['message']}"
            return
        (reply,) = read_body(Reading(DIALECTS["chat"]), data).replies
        yield f"  step {step}: 200  {reply.text or ', '.join(f'calls {c.name}({c.arguments})' for c in reply.calls)}"
        for number, reasoning in enumerate(upstream.received, 1):
            yield f"          restored from step {number}: {reasoning}"
        calls = [_call(call.id, call.name, call.arguments) for call in reply.calls]
        messages.append({"role": "assistant", "content": reply.text, "tool_calls": calls})
        messages += [{"role": "tool", "tool_call_id": call.id, "content": RESULTS[call.name]} for call in reply.calls]


def _call(id: str, name: str, arguments: str) -> Object:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
