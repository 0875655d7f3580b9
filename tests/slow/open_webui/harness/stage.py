"""Open WebUI → mitmdump → a loopback upstream that plays every host, so that nothing leaves the machine."""

import subprocess
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from tests.slow.open_webui.harness.client import Chat, Client
from tests.slow.open_webui.harness.install import install
from tests.support.proxy import Proxy, cli, free_port, listening, until
from tests.support.upstream import Authority, Upstream

VERSIONS = ("0.9.5", "0.12.4")

# No login, and no downloads. Nothing here is about proxies or certificates.
SETTINGS = {
    "WEBUI_AUTH": "false",
    "WEBUI_SECRET_KEY": "a-key-that-guards-nothing-but-a-test",
    "OFFLINE_MODE": "true",
    "ANONYMIZED_TELEMETRY": "false",
    "ENABLE_OPENAI_API": "false",
    "ENABLE_OLLAMA_API": "false",
    "ENABLE_EVALUATION_ARENA_MODELS": "false",
    "ENABLE_PIP_INSTALL_FRONTMATTER_REQUIREMENTS": "false",
    "RAG_EMBEDDING_ENGINE": "openai",
    "GLOBAL_LOG_LEVEL": "WARNING",
}


class Stage:
    """Open WebUI is slow to boot, so it stays, and the proxy is replaced under it."""

    def __init__(self, version, folder):
        self.version, self._folder, self._port = version, folder, free_port()
        self._authority = Authority(folder / "authority")
        self.proxy = self._settings = None

    def __enter__(self):
        with ExitStack() as stack:
            self.upstream = stack.enter_context(Upstream(self._authority))
            stack.callback(self.stop_proxy)
            exports = cli("env", "--shell", "--port", self._port, "--confdir", self._folder / "conf", check=True).stdout
            exports += "export no_proxy=localhost NO_PROXY=localhost"  # a URL with this name is reached with no proxy
            self._client = stack.enter_context(open_webui(self.version, self._folder / "open-webui", exports))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def chat(self, provider, *others, rule="", **settings):
        """`settings` are the proxy's, and `rule` has keys for all hosts.

        Each provider has a key of its own, so one store serves many tests.
        """
        if rule := rule or provider.rule_on(self.version):
            settings["reasoning_rules"] = self._folder / f"{rule.replace(' ', '')}.yaml"
            settings["reasoning_rules"].write_text(f"rules: [{{{rule}}}]")
        if settings != self._settings:
            self.start_proxy(**settings)
        self.connect(provider, *others)
        return Chat(self._client, provider)

    def connect(self, provider, *others):
        """Returns the entries of the model picker."""
        by_host = {urlsplit(other.url).netloc: other for other in others}
        self.upstream.respond = lambda received: by_host.get(received.host, provider)(received)
        return self._client.connect(provider, *others)

    def base_url(self, url):
        return f"http://localhost:{self._port}/{url}"

    def start_proxy(self, mode=None, **settings):
        """In any other mode than the default one here, the provider must have the upstream's own address."""
        self.stop_proxy()
        arguments = ["-p", self._port, "--listen-host", "127.0.0.1", "--mode", mode or f"upstream:{self.upstream.url}"]
        trusted = self._authority.certificate
        self.proxy = Proxy(self._folder, *arguments, ssl_verify_upstream_trusted_ca=trusted, **settings)
        self.proxy.port, self._settings = self._port, settings | ({"mode": mode} if mode else {})
        self.proxy.start()

    def stop_proxy(self):
        if self.proxy:
            self.proxy.stop()
        self._settings = None


@contextmanager
def open_webui(version, folder, exports, prefix=()):
    """Its environment is empty but for SETTINGS and the exports, which a shell reads as it would for a user."""
    folder.mkdir()
    port, log = free_port(), folder / "log.txt"
    command = [*prefix, "sh", "-c", f'{exports}\nexec "$@"', "sh", install(version), "serve", "--host", "127.0.0.1"]
    environment = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": folder, "DATA_DIR": folder, **SETTINGS}
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*command, "--port", str(port)], cwd=folder, env=environment, stdout=output, stderr=output
        )
    try:
        until(lambda: process.poll() is not None or listening(port), "Open WebUI", 300)
        assert process.poll() is None, log.read_text()
        yield Client(port)
    finally:
        process.kill()
        process.wait()
