"""A scripted upstream on loopback. As mitmproxy's upstream proxy it stands in for any host, HTTPS ones too."""

import json
import ssl
import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from mitmproxy import certs

from tests.support.wire import JSON, SSE, error


class Authority:
    """A CA that stands in for the public ones."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._store = certs.CertStore.from_store(self._folder, "upstream", 2048)
        self.certificate = str(self._folder / "upstream-ca-cert.pem")
        self._contexts = {}
        self._lock = threading.Lock()

    def context_for(self, host):
        with self._lock:
            if host not in self._contexts:
                name = x509.IPAddress(ip_address(host)) if host[0].isdigit() else x509.DNSName(host)
                entry = self._store.get_cert(host, [name])
                key = entry.privatekey.private_bytes(
                    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
                )
                pem = self._folder / f"{host}.pem"
                pem.write_bytes(key + entry.cert.to_pem())
                self._contexts[host] = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                self._contexts[host].load_cert_chain(pem)
            return self._contexts[host]


@dataclass
class Answer:
    """`body` is bytes, sent with their length, or chunks, each sent when the iterable gives it."""

    body: bytes | Iterable[bytes]
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: bool = False  # close the connection instead of ending the body


def held(first, rest, gate):
    """A body whose rest is sent only once the gate opens."""
    yield from first
    gate.wait(30)
    yield from rest


@dataclass
class Received:
    method: str
    host: str
    target: str
    headers: dict  # with lower-case names
    raw: bytes
    status: int = 0
    client_port: int = 0  # tells one connection from another

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def body(self):
        return json.loads(self.raw)


class Upstream(ThreadingHTTPServer):
    """Answers from `script`, or through `respond(received)` if that is set."""

    request_queue_size = 512

    def __init__(self, authority=None, tls=False, address="127.0.0.1", port=0):
        """`tls` is True, or the name that its certificate is to bear."""
        super().__init__((address, port), _Handler)
        self.authority, self.tls = authority, tls
        self.url = f"{'https' if tls else 'http'}://{address}:{self.server_port}"
        self.received, self.respond, self._script = [], None, deque()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def script(self, *answers):
        self._script = deque(answers)

    def answer(self, received):
        if self.respond:
            found = self.respond(received)
        else:
            found = self._script.popleft() if self._script else Answer(error("the script has run out"), 500)
        return found if isinstance(found, Answer) else Answer(found)

    def handle_error(self, request, client_address):
        pass  # clients that hang up, as many tests make them


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        if self.server.tls:
            self._start_tls(self.server.server_address[0] if self.server.tls is True else self.server.tls)
        super().handle()

    def _start_tls(self, host):
        self.request = self.server.authority.context_for(host).wrap_socket(self.connection, server_side=True)
        self.setup()

    def finish(self):
        super().finish()
        if isinstance(self.request, ssl.SSLSocket):
            self.request.close()

    def do_CONNECT(self):
        self.wfile.write(b"HTTP/1.1 200 Connected\r\n\r\n")
        self._start_tls(self.path.rpartition(":")[0])
        self.close_connection = False

    def do_POST(self):
        url, headers = urlsplit(self.path), {name.lower(): value for name, value in self.headers.items()}
        target = url.path + (f"?{url.query}" if url.query else "")
        received = Received(self.command, headers.get("host", ""), target, headers, self._body(headers))
        received.client_port = self.client_address[1]
        self.server.received.append(received)
        answer = self.server.answer(received)
        received.status = answer.status
        whole = isinstance(answer.body, bytes)
        framing = {"Content-Length": str(len(answer.body))} if whole else {"Transfer-Encoding": "chunked"}
        self.send_response(answer.status)
        for name, value in ({"Content-Type": JSON if whole else SSE} | framing | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if whole:
            self.wfile.write(answer.body)
            return
        for chunk in filter(None, answer.body):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        if answer.cut:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST

    def _body(self, headers):
        if "transfer-encoding" not in headers:
            return self.rfile.read(int(headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def log_message(self, *_):
        pass
