"""Each way of putting the relay in front of Open WebUI, on machines that have no route out."""

import json
import shlex
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise

import pytest

from tests.slow.open_webui import providers
from tests.slow.open_webui.harness.client import Chat, Client
from tests.slow.open_webui.harness.stage import open_webui
from tests.slow.open_webui.stories import JACKET, WEEKEND
from tests.support.compose import configured, wire
from tests.support.namespaces import Machine
from tests.support.proxy import BIN, Proxy
from tests.support.upstream import Answer, Upstream

VERSION, TURNS = "0.12.4", [WEEKEND, JACKET]
PUBLIC, LAN, BRIDGE = "93.184.216.34", "192.168.50.5", "172.17.0.1"
HOSTS = f"{PUBLIC} api.deepseek.com news.example.com\n{LAN} intranet.example.com\n0.0.0.0 zero.example.com"
SEARCH = {
    "ENABLE_WEB_SEARCH": "true",
    "WEB_SEARCH_ENGINE": "searxng",
    "SEARXNG_QUERY_URL": f"http://{PUBLIC}/search",
    "WEB_SEARCH_RESULT_COUNT": "20",
    "BYPASS_WEB_SEARCH_EMBEDDING_AND_RETRIEVAL": "true",
}


@dataclass
class Wiring:
    name: str
    client: Client
    proxy: Proxy
    relay: str  # its address, as Open WebUI has it
    on_host: str  # what Open WebUI calls the relay's machine
    private_pages: list
    provider: object = None

    def chat(self, kind, url):
        self.provider = kind(f"http://{self.relay}:8080/{url}" if self.name == "base URL" else url)
        self.client.connect(self.provider)
        return Chat(self.client, self.provider)

    def respond(self, received):
        if received.path == "/search":
            links = [f"{scheme}://news.example.com/page" for scheme in ("http", "https")] + self.private_pages
            return json.dumps({"results": [{"url": link, "title": "", "content": ""} for link in links]}).encode()
        if received.path == "/page":
            text = "PUBLIC" if received.host == "news.example.com" else "PRIVATE"
            return Answer(f"<html><body>{text} TEXT</body></html>".encode(), headers={"Content-Type": "text/html"})
        return self.provider(received)


def printed_by_env(host, confdir, bundle, authority, *arguments):
    command = [BIN / "reasoning-relay", "env", "--confdir", confdir, "--bundle", bundle, *arguments]
    command += ["--extra-ca", authority.certificate]  # it stands in for the public roots
    output = subprocess.run([*host.prefix, *command], capture_output=True, text=True, check=True, env={}).stdout
    return dict(word.split("=", 1) for flag, word in pairwise(shlex.split(output)) if flag in ("-e", "export"))


@pytest.fixture(scope="module", params=["base URL", "docker run", "shell", "compose", "no version"])
def wiring(request, tmp_path_factory, confdir, authority):
    name, folder = request.param, tmp_path_factory.mktemp("wiring")
    bundle, arguments = folder / "bundle.pem", [] if name == "no version" else ["--open-webui", VERSION]
    with ExitStack() as stack:
        host, guest = stack.enter_context(Machine()), stack.enter_context(Machine())
        host.run(f"ip address add {PUBLIC} dev lo; ip address add {LAN} dev lo")
        if name == "shell":
            guest, relay, arguments = host, "0.0.0.0", [*arguments, "--shell"]
        elif name == "compose":
            relay = wire(configured(), host, guest)
        else:
            relay = BRIDGE
            host.link(guest, "docker0", "172.17.0", bridge=True)
        if guest is not host:
            guest.run(f"ip route add default via {relay}; echo '{relay} host.docker.internal' >> /etc/hosts")
        for machine in (host, guest):
            machine.run(f"echo '{HOSTS}\n{relay} alias.example.com' >> /etc/hosts")

        variables = printed_by_env(host, confdir, bundle, authority, *arguments)
        if name == "compose":
            variables = configured()["services"]["open-webui"]["environment"]
        variables = {} if name == "base URL" else variables
        variables |= SEARCH | dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), str(bundle))  # for the mount
        exports = "\n".join(f"export {key}={shlex.quote(value)}" for key, value in variables.items())

        with host.entered():
            servers = [Upstream(authority, address="0.0.0.0", port=port) for port in (80, 11434)]
            servers += [Upstream(authority, "news.example.com", PUBLIC, 443)]
            servers += [Upstream(authority, "api.deepseek.com", PUBLIC, 8443)]
            proxy = Proxy(folder, "-p", 8080, confdir=confdir, ssl_verify_upstream_trusted_ca=bundle)
            proxy.port, proxy.command = 8080, host.prefix + proxy.command
            proxy.command += ["--set", "reasoning_allow=192.0.2.3"] if name == "compose" else []
            proxy.command += ["--listen-host", "127.0.0.1"] if name == "shell" else []
            for running in (*servers, proxy):
                stack.enter_context(running)
        stack.enter_context(guest.entered())
        client = stack.enter_context(open_webui(VERSION, folder / "open-webui", exports, guest.prefix))
        private = [LAN, "intranet.example.com", relay, "alias.example.com", "zero.example.com", "host.docker.internal"]
        pages = [f"http://{place}/page" for place in (*private, "127.0.0.1", "localhost")]
        pages += [f"http://{relay}:8080/reasoning-relay/metrics", f"http://{relay}:8080/http://{LAN}/page"]
        made = Wiring(name, client, proxy, relay, "127.0.0.1" if name == "shell" else "host.docker.internal", pages)
        for server in servers:
            server.respond = made.respond
        yield made
        assert "Traceback" not in proxy.log
        assert {r.host for server in servers for r in server.received if r.path == "/page"} <= {"news.example.com"}


@pytest.mark.parametrize("url", ["http://api.deepseek.com/v1", "https://api.deepseek.com:8443/v1"])
def test_a_tool_loop_and_a_follow_up(wiring, url):
    chat = wiring.chat(providers.DeepSeek, url)
    shown = chat.play(TURNS)
    thoughts = [step.thought for turn in TURNS for step in turn.steps]
    assert chat.provider.statuses == [200] * 4
    assert chat.provider.histories == [thoughts[:count] for count in range(4)]
    assert [turn.text for turn in shown] == [turn.steps[-1].text for turn in TURNS]


def test_a_long_chat_with_ollama_on_the_relays_machine(wiring):
    chat = wiring.chat(providers.Ollama, f"http://{wiring.on_host}:11434")
    chat.play([WEEKEND] + [JACKET] * 6)
    assert chat.provider.statuses == [200] * 9 and "restored" in wiring.proxy.log
    assert chat.provider.histories[-1] == chat.provider.issued[:-1]


@pytest.mark.parametrize(
    ("kind", "url", "statuses"),
    [
        (providers.WantsAnotherField, f"http://{PUBLIC}/v1", [200, 400, 200, 200, 200]),
        (providers.DeepSeek, f"http://{LAN}/v1", [200] * 4),
    ],
    ids=["healing", "a model on the LAN"],
)
def test_other_hosts(wiring, kind, url, statuses):
    chat = wiring.chat(kind, url)
    assert chat.play(TURNS)[-1].text == JACKET.steps[-1].text and chat.provider.statuses == statuses


def test_a_provider_that_fails_is_explained_in_the_chat(wiring):
    chat = wiring.chat(providers.DeepSeek, "http://api.deepseek.com/v1")
    wiring.provider = lambda received: chat.provider(received) if received.method == "GET" else 1 / 0  # hangs up
    assert "reasoning-relay could not reach api.deepseek.com:80" in str(chat.ask("Hello?").error)


def test_search_reads_public_pages_and_no_private_one(wiring):
    found = wiring.client.call("/api/v1/retrieval/process/web/search", queries=["news"])
    read = {page["metadata"]["source"]: page["content"] for page in found["docs"] if page["content"]}
    public = {f"{scheme}://news.example.com/page": "PUBLIC TEXT" for scheme in ("http", "https")}
    refusals = {url: text for url, text in read.items() if text.startswith("reasoning-relay refused")}
    assert read == public | refusals


def test_attach_webpage_reads_a_public_page_and_no_private_one(wiring):
    def attach(url):
        return wiring.client.attempt("/api/v1/retrieval/process/url?process=false", url=url)

    for scheme in ("http", "https"):
        status, text = attach(f"{scheme}://news.example.com/page")
        assert (status == 200 and "PUBLIC TEXT" in text) == (wiring.name != "no version"), text
    assert {url: attach(url)[0] for url in wiring.private_pages} == dict.fromkeys(wiring.private_pages, 400)
