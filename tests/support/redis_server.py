"""A Redis or Valkey server of a test's own."""

import select
import signal
import socket
import subprocess
import threading
from socketserver import ThreadingTCPServer

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.proxy import free_port, listening, until

PASSWORD, ENCODED = "hunter2/p@ss?word", "hunter2%2Fp%40ss%3Fword"


class RedisServer:
    """With an `authority`, `url` is a TLS one."""

    def __init__(self, folder, program="redis-server", password=False, authority=None):
        self.port = free_port()
        self._command = [program, "--bind", "127.0.0.1", "--port", self.port, "--save", "", "--dir", folder]
        self._command += ["--requirepass", PASSWORD] if password else []
        login = f":{ENCODED}@" if password else ""
        self.url = f"redis://{login}127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, retry=Retry(NoBackoff(), 1))
        if authority:
            authority.context_for("127.0.0.1")
            pem, port = authority.certificate.replace("upstream-ca-cert", "127.0.0.1"), free_port()
            self._command += ["--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem]
            self._command += ["--tls-auth-clients", "no"]
            self.url = f"rediss://{login}127.0.0.1:{port}/2?ssl_ca_certs={authority.certificate}"

    def start(self):
        self._process = subprocess.Popen(list(map(str, self._command)), stdout=subprocess.DEVNULL)
        until(lambda: self._process.poll() is not None or listening(self.port), "the server")
        assert self._process.poll() is None
        return self

    def stop(self):
        self._process.kill()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    __enter__ = start

    def __exit__(self, *_):
        self.client.close()
        self.stop()


class Forwarder(ThreadingTCPServer):
    """One address before several servers. A new connection goes to `port`, and an open one stays where it is."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port = port
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, client, _):
        with socket.create_connection(("127.0.0.1", self.port)) as server:
            other = {client: server, server: client}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
