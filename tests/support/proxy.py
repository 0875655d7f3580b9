"""A real mitmdump or mitmweb with the addon, and a client for it."""

import itertools
import json
import os
import random
import socket
import ssl
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from urllib.parse import urljoin, urlsplit

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
WEB_PASSWORD = "a-password-for-tests"


# Each worker has ports of its own, below those that the system hands out, so nothing takes one before it is used.
_FIRST_PORT = 10_000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 20)
_PORTS = itertools.cycle(random.sample(range(_FIRST_PORT, _FIRST_PORT + 1000), 1000))


def free_port():
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def until(check, what, timeout=30):
    """The timeout only turns a hang into a failure."""
    deadline = time.monotonic() + timeout
    while not (found := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def read_until(response, marker):
    data = b""
    while marker not in data:
        data += (chunk := response.read1())
        assert chunk, f"the body ended before {marker}"
    return data


def cli(*arguments, **options):
    command = [BIN / "reasoning-relay", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


@dataclass
class Got:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Proxy:
    """`settings` become --set options. Its data folder, log and (unless given) confdir are under `folder`."""

    def __init__(self, folder, *arguments, web=False, addon=True, confdir=None, **settings):
        self.folder, self.port, self.web_port = Path(folder), free_port(), free_port() if web else None
        self.folder.mkdir(parents=True, exist_ok=True)
        self.confdir = Path(confdir or self.folder / "conf")
        self.store = self.folder / "data" / "reasoning-relay" / "store.db"
        self.certificate = str(self.confdir / "mitmproxy-ca-cert.pem")
        if web:
            settings = {
                "web_port": self.web_port,
                "web_open_browser": "false",
                "web_password": WEB_PASSWORD,
                **settings,
            }
        self.command = [BIN / ("mitmweb" if web else "mitmdump"), "-p", str(self.port), *map(str, arguments)]
        self.command += ["-s", ROOT / "addons" / "reasoning.py"] if addon else []
        for name, value in {"confdir": self.confdir, **settings}.items():
            self.command += ["--set", f"{name}={value}"]
        self._log = self.folder / f"log-{self.port}.txt"
        self.process = None

    def launch(self):
        environment = {name: value for name, value in os.environ.items() if name != "REASONING_STORE"}
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, env=environment | {"XDG_DATA_HOME": str(self.folder / "data")}
            )
        return self

    def start(self):
        self.launch()
        until(lambda: self.process.poll() is not None or listening(self.web_port or self.port), "the proxy", 60)
        assert self.process.poll() is None, self.log
        return self

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.terminate()
            try:
                self.process.wait(20)
            finally:
                self.process.kill()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    @property
    def log(self):
        return self._log.read_text()

    def await_log(self, text):
        until(lambda: text in self.log, f"{text!r} in the log")

    def open(self, url, body=None, headers=None, trust=None):
        """Sends a request through the proxy. Returns the connection, with the response still to be read.

        A `url` that starts with a slash is sent to the relay as to a server, as a client with a base URL would.
        """
        parts, headers = urlsplit(url), {"Authorization": "Bearer sk-test-key-0123456789", **(headers or {})}
        if parts.scheme == "https":
            context = ssl.create_default_context(cafile=trust or self.certificate)
            connection = HTTPSConnection("127.0.0.1", self.port, context=context, timeout=60)
            tunnel = {name: headers.pop(name) for name in ["Proxy-Authorization"] if name in headers}
            connection.set_tunnel(parts.hostname, parts.port or 443, tunnel)
            url = parts.path + (f"?{parts.query}" if parts.query else "")
        else:
            connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(
            "GET" if body is None else "POST", url, data, {"Content-Type": "application/json", **headers}
        )
        return connection

    def send(self, url, body=None, headers=None, trust=None, follow=False):
        with closing(self.open(url, body, headers, trust)) as connection:
            response = connection.getresponse()
            got = Got(response.status, {k.lower(): v for k, v in response.getheaders()}, response.read())
        if follow and got.status == 307:
            return self.send(urljoin(url, got.headers["location"]), body, headers, trust, follow)
        return got

    def chat(self, url, messages, headers=None, follow=False, **fields):
        return self.send(
            url, {"model": "model-a", "stream": True, "messages": messages, **fields}, headers, None, follow
        )

    def web(self, method, path, body=None):
        """mitmweb's own API."""
        headers = {"Authorization": f"Bearer {WEB_PASSWORD}", "Content-Type": "application/json"}
        headers |= {"Cookie": "_mitmproxy_xsrf=00; _xsrf=00", "X-XSRFToken": "00"}
        with closing(HTTPConnection("127.0.0.1", self.web_port, timeout=60)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            data = response.read()
        assert response.status == 200, (response.status, data)
        return json.loads(data) if "json" in response.getheader("Content-Type", "") else data
