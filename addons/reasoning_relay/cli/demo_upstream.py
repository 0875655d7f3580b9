"""The demo's upstream: a script, not a model. It refuses a history that lacks the exact reasoning it gave."""

import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from ..core.model import Object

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
