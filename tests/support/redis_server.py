"""A Redis or Valkey server of a test's own."""

import signal
import subprocess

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
