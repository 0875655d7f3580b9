"""compose.yaml and the Dockerfile without Docker: their commands and variables, as plain processes in namespaces."""

import json
import os
import re
import subprocess
import sys
import tomllib
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from itertools import pairwise

import pytest

from reasoning_relay.core.open_webui.web_fetch import web_fetch
from reasoning_relay.network import parse_address
from tests.support.compose import configured, wire
from tests.support.namespaces import Machine
from tests.support.proxy import BIN, ROOT, cli, until
from tests.support.stores import HEALTH, stats
from tests.support.upstream import Upstream
from tests.support.wire import CHAT, assistant, chat_stream, reasoning_in, user

DOCKERFILE = (ROOT / "Dockerfile").read_text()
HEALTH_CHECK = json.loads(re.search(r"^HEALTHCHECK .* CMD (.*)", DOCKERFILE, re.M)[1])
CLIENT = "import sys, urllib.request as u; u.urlopen(sys.argv[1], sys.argv[2].encode(), 30).read()"


def instructions(name):
    return [line.split() for line in re.findall(rf"^{name} (.*)", DOCKERFILE, re.M)]


class Container:
    """A service's process, with a folder in place of each volume."""

    def __init__(self, machine, service, folder, variables=()):
        self.machine, self.service = machine, service
        self._volumes = {volume["target"]: folder / volume["source"] for volume in service["volumes"]}
        for volume in self._volumes.values():
            volume.mkdir(exist_ok=True)
        given = dict(variables) | service["environment"]
        self._environment = {name: self._moved(value) for name, value in given.items()}
        self._environment["PATH"] = f"{BIN}:{os.environ['PATH']}"

    def _moved(self, text):
        return re.sub(rf"(?<!\S)({'|'.join(self._volumes)})\b", lambda found: str(self._volumes[found[0]]), text)

    def start(self, command, **options):
        return subprocess.Popen([*self.machine.prefix, *map(self._moved, command)], env=self._environment, **options)

    def succeeds(self, command):
        return self.start(command, stderr=subprocess.DEVNULL).wait(60) == 0


@contextmanager
def up(relay, log, command):
    with log.open("w") as output:
        process = relay.start(command, stdout=output, stderr=output)
    try:
        until(lambda: process.poll() is not None or relay.succeeds(HEALTH_CHECK), "the health check", 60)
        assert process.poll() is None, log.read_text()
        yield
    finally:
        process.terminate()
        process.wait(30)
    assert process.returncode == 0


@pytest.fixture
def deploy(tmp_path):
    with ExitStack() as stack:

        def deploy(**variables):
            config, machines = configured(**variables), [stack.enter_context(Machine()) for _ in range(2)]
            address = wire(config, *machines)
            image = [word.split("=") for line in instructions("ENV") for word in line]
            relay = Container(machines[0], config["services"]["relay"], tmp_path, image)
            return relay, Container(machines[1], config["services"]["open-webui"], tmp_path), address

        yield deploy


def get(machine, address, port, path, **headers):
    with machine.entered(), closing(HTTPConnection(address, port, timeout=30)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


def test_only_loopback_is_published_and_only_the_bundle_is_shared():
    relay, webui = map(configured()["services"].get, ("relay", "open-webui"))
    assert [(port["host_ip"], port["target"]) for port in relay["ports"]] == [("127.0.0.1", 8081)]
    assert [port["host_ip"] for port in webui["ports"]] == ["127.0.0.1"]
    assert {volume["type"] for volume in relay["volumes"] + webui["volumes"]} == {"volume"}
    [shared] = [one for one in webui["volumes"] if one["source"] in [other["source"] for other in relay["volumes"]]]
    assert shared["source"] == "ca-bundle" and shared["read_only"]
    assert webui["depends_on"]["relay"]["condition"] == "service_healthy"


def test_open_webui_gets_what_env_prints(tmp_path, confdir):
    arguments = "--host", "relay", "--confdir", confdir, "--bundle", tmp_path / "bundle.pem"
    words = cli("env", *arguments, env={}).stdout.split()
    printed = dict(word.split("=") for flag, word in pairwise(words) if flag == "-e")
    services = configured(WEB_FETCH_FILTER_LIST="!ads.test")["services"]
    address = parse_address(services["relay"]["networks"]["proxy"]["ipv4_address"])
    printed |= web_fetch((0, 12, 4), address, [], {"WEB_FETCH_FILTER_LIST": "!relay,!ads.test"}).settings
    given = {name: value.replace(" ", "") for name, value in services["open-webui"]["environment"].items()}
    assert printed.items() <= given.items()


def test_another_version_of_open_webui_keeps_its_guard_until_told_otherwise():
    for variables, expected in (({}, False), ({"WEB_FETCH_BY_PROXY": "true"}, True)):
        given = configured(OPEN_WEBUI_VERSION="0.10.2", **variables)["services"]["open-webui"]["environment"]
        assert [given[name] == "true" for name in ("ENABLE_LOCAL_WEB_FETCH", "WEB_SEARCH_TRUST_ENV")] == [expected] * 2


def test_the_systemd_unit_is_valid_and_both_wait_longer_than_the_relay_drains(tmp_path):
    unit = re.search(r"```ini\n(.*?)```", (ROOT / "docs" / "deployment.md").read_text(), re.S)[1]
    path = tmp_path / "reasoning-relay.service"
    path.write_text(unit.replace("/opt/reasoning-relay/bin", str(BIN)))
    done = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    options = cli("run", "--options").stdout
    drain = int(re.search(r"^reasoning_drain: (\d+)s", options, re.M)[1])
    minutes, seconds = re.fullmatch(r"(\d+)m(\d+)s", configured()["services"]["relay"]["stop_grace_period"]).groups()
    assert drain + 6 < int(minutes) * 60 + int(seconds) == int(re.search(r"TimeoutStopSec=(\d+)", unit)[1])


def test_the_image_is_not_root_and_has_what_the_wheel_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = ["pyproject.toml", project["project"]["readme"], *wheel["packages"], *wheel["force-include"]]
    copied = {source for line in instructions("COPY") for source in line[:-1]}
    assert {path.partition("/")[0] for path in needed} <= copied
    assert {f"!{source}" for source in copied} <= set((ROOT / ".dockerignore").read_text().split())
    assert int(instructions("USER")[-1][0]) > 0 and "[redis]" in DOCKERFILE


def test_a_bare_up_serves_open_webui_and_nobody_else(deploy, tmp_path, authority):
    (relay, webui, address), log = deploy(), tmp_path / "log"
    trust = ["--set", f"ssl_verify_upstream_trusted_ca={authority.certificate}"]
    relay.machine.run("echo '172.17.0.1 host.docker.internal' >> /etc/hosts")
    assert not relay.succeeds(HEALTH_CHECK)
    with relay.machine.entered(), Upstream(authority) as upstream, Machine() as stranger:
        upstream.respond = lambda _: chat_stream("a thought", "hello")
        command = [*relay.service["command"], *trust, "--mode", f"upstream:{upstream.url}"]
        for messages in ([user("hi")], [user("hi"), assistant("hello"), user("more")]):
            with up(relay, log, command):  # anew each time: the volumes carry the store and the CA
                body = json.dumps({"model": "m", "stream": True, "messages": messages})
                for base in ("https://api.deepseek.com", "http://host.docker.internal:9000"):
                    assert webui.succeeds([sys.executable, "-c", CLIENT, base + CHAT, body]), log.read_text()
        assert [reasoning_in(received.body) for received in upstream.received[2:]] == [["a thought"]] * 2
        relay.machine.link(stranger, "eth1", "172.20.0")
        with up(relay, log, relay.service["command"]):
            assert get(webui.machine, address, 8080, HEALTH) == 200
            assert get(stranger, "172.20.0.1", 8080, HEALTH) == 403
            token = until(lambda: re.search(r"\?token=\w+", log.read_text()), "mitmweb's token")[0]
            for host in ("127.0.0.1:8081", "localhost:8081"):
                assert get(webui.machine, address, 8081, f"/flows{token}", Host=host) == 200
                assert get(webui.machine, address, 8081, "/flows", Host=host) == 403
    [bundle] = (tmp_path / "ca-bundle").iterdir()
    assert "PRIVATE KEY" not in bundle.read_text()
    assert stats(tmp_path / "relay-data" / "reasoning-relay" / "store.db").replies == 4


def test_a_password_and_a_subnet_of_ones_own(deploy, tmp_path):
    password, log = 'two "words"', tmp_path / "log"
    relay, webui, address = deploy(MITMWEB_PASSWORD=password, RELAY_SUBNET="192.168.77.0/24")
    with up(relay, log, relay.service["command"]), Machine() as sibling:
        until(lambda: "Web server listening" in log.read_text(), "mitmweb")
        relay.machine.link(sibling, "eth1", "192.168.77")
        assert get(sibling, "192.168.77.1", 8080, HEALTH) == get(webui.machine, address, 8080, HEALTH) == 200
        assert relay.succeeds(["reasoning-relay", "doctor"])
        assert get(webui.machine, address, 8081, "/flows", Authorization=f"Bearer {password}") == 200
        assert get(webui.machine, address, 8081, "/flows", Authorization="Bearer ") == 403
    assert password not in log.read_text()


def test_the_images_own_command_turns_unhealthy_with_its_store(deploy, tmp_path):
    relay, _, _ = deploy()
    with up(relay, tmp_path / "log", json.loads(" ".join(instructions("CMD")[0]))):
        folder = tmp_path / "relay-data" / "reasoning-relay"
        folder.rename(tmp_path / "moved")
        folder.touch()
        until(lambda: not relay.succeeds(HEALTH_CHECK), "the health check to fail")
        assert get(relay.machine, "127.0.0.1", 8080, HEALTH) == 503
