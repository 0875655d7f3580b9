"""`demo`: one tool loop against a built-in upstream, first directly and then through the real proxy."""

import json
import signal
import socket
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from contextlib import closing, suppress
from http.client import HTTPConnection

from ..core.dialects import DIALECTS
from ..core.response.tee import Tee
from ..core.rules.policy import Policy
from ..core.values import Object
from .demo_upstream import MODEL, QUESTION, RESULTS, StrictUpstream


def run(arguments: Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the proxy is stopped too
    with StrictUpstream() as upstream, tempfile.TemporaryDirectory() as folder:
        print("A client that drops reasoning, as Open WebUI does, and an upstream that demands it, as DeepSeek does.")
        print(f"\nQuestion: {QUESTION}\n\nDirectly:")
        failed = not _converse(upstream, upstream.server_port)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [sys.executable, "-m", "reasoning_relay", "run", "--listen-host", "127.0.0.1", "-p", str(port)]
        command += ["--set", f"confdir={folder}", "--set", f"reasoning_store={folder}/store.db"]
        with subprocess.Popen([*command, "--web" if arguments.web else "-q", *arguments.rest]) as proxy:
            try:
                if not _listens(proxy, port):
                    print("the proxy did not start", file=sys.stderr)
                    return 2
                print("\nThrough reasoning-relay:", flush=True)
                passed = _converse(upstream, port)
                if arguments.web:
                    print("\nmitmweb is open on this loop, at the address above. Press Ctrl-C to stop.", flush=True)
                    with suppress(KeyboardInterrupt):
                        proxy.wait()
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


def _converse(upstream: StrictUpstream, port: int) -> bool:
    """Whether the loop reached an answer."""
    messages: list[Object] = [{"role": "user", "content": QUESTION}]
    url = f"http://127.0.0.1:{upstream.server_port}/v1/chat/completions"
    for step in range(1, len(RESULTS) + 2):
        with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            body = json.dumps({"model": MODEL, "stream": True, "messages": messages})
            connection.request("POST", url, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            data = response.read()
        if response.status != 200:
            print(f"  step {step}: {response.status}  {json.loads(data)['error']['message']}")
            return False
        tee = Tee(DIALECTS["chat"], DIALECTS["chat"].assembler(Policy()), lambda: None, streamed=True)
        tee.whole(data)
        (reply,) = tee.assembler.replies()
        print(f"  step {step}: 200  {reply.text or ', '.join(f'calls {c.name}({c.arguments})' for c in reply.calls)}")
        for reasoning in upstream.received:
            print(f"           restored: {reasoning}")
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in reply.calls
        ]
        messages.append({"role": "assistant", "content": reply.text, "tool_calls": calls})
        messages += [{"role": "tool", "tool_call_id": call.id, "content": RESULTS[call.name]} for call in reply.calls]
    return True
