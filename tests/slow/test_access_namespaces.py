"""Who is served, seen from a container and from the LAN. Both have addresses in 172.16/12."""

import json
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPSConnection

import pytest

from tests.support.namespaces import Machine
from tests.support.proxy import BIN, Proxy, listening, until
from tests.support.stores import HEALTH, METRICS
from tests.support.upstream import Upstream
from tests.support.wire import CHAT, DONE, assistant, chat_stream, reasoning_in, user

BRIDGE, LAN, REVERSE_PORT, SOCKS_PORT = "172.17.0.1", "172.20.0.1", 8082, 8083
DOCTOR = "/reasoning-relay/doctor"
REVERSE = "GET", "/v1/models", REVERSE_PORT
LOGIN = "Basic YW5uOnNlY3JldA=="


@pytest.fixture
def host():
    with Machine() as machine, machine.entered():
        yield machine


@pytest.fixture(params=["docker0"])
def container(request, host):
    with Machine() as machine:
        host.link(machine, request.param, "172.17.0", bridge=True)
        yield machine


@pytest.fixture
def neighbour(host, container):
    with Machine() as machine:
        host.link(machine, "eth1", "172.20.0")
        yield machine


@pytest.fixture
def upstream(host, container):
    with Upstream(address=BRIDGE) as server:
        server.respond = lambda _: b"{}"
        yield server


@pytest.fixture
def start_proxy(host, upstream, tmp_path, confdir):
    with ExitStack() as stack:

        def start(reversed=upstream.url, **settings):
            modes = "regular@8080", f"reverse:{reversed}@{REVERSE_PORT}", f"socks5@{SOCKS_PORT}"
            modes = [word for mode in modes for word in ("--mode", mode)]
            proxy = Proxy(tmp_path, *modes, confdir=confdir, **settings)
            proxy.port, proxy.command = 8080, host.prefix + proxy.command
            stack.enter_context(proxy)
            until(lambda: listening(REVERSE_PORT) and listening(SOCKS_PORT), "the other modes")
            return proxy

        yield start


def ask(machine, address, method, target, port=8080, body=None, headers=None):
    with machine.entered(), closing(HTTPConnection(address, port, timeout=30)) as connection:
        connection.request(method, target, body and json.dumps(body), headers or {})
        response = connection.getresponse()
        return response.status, "" if (method, response.status) == ("CONNECT", 200) else response.read().decode()


def every_way(machine, address, upstream, headers=None):
    ways = {
        "plain": ("POST", upstream.url + CHAT, 8080, {"model": "m", "messages": [user("hi")]}),
        "base URL": ("POST", f"/{upstream.url}{CHAT}", 8080, {"model": "m", "messages": [user("hi")]}),
        "connect": ("CONNECT", "api.deepseek.com:443"),
        "health": ("GET", HEALTH),
        "metrics": ("GET", METRICS),
    }
    return {name: ask(machine, address, *way, headers=headers) for name, way in ways.items()}


def statuses(answers):
    return {status for status, _ in answers.values()}


@pytest.mark.parametrize("container", ["docker0", "br-0123456789ab"], indirect=True)
def test_a_container_is_served_and_the_lan_is_told_how_to_be(start_proxy, upstream, container, neighbour):
    proxy = start_proxy()
    for way, (status, text) in every_way(neighbour, LAN, upstream).items():
        assert status == 403 and "--set reasoning_allow=172.20.0.2" in text, way
    assert not upstream.received and proxy.log.count("refused 172.20.0.2") == 1
    assert statuses(every_way(container, BRIDGE, upstream)) == {200}
    assert len(upstream.received) == 2


def test_reverse_mode_serves_a_container(start_proxy, container):
    start_proxy()
    assert ask(container, BRIDGE, *REVERSE) == (200, "{}")


def test_reverse_mode_tells_the_lan_how_to_be_admitted(start_proxy, upstream, neighbour):
    start_proxy()
    status, text = ask(neighbour, LAN, *REVERSE)
    assert status == 403 and "--set reasoning_allow=172.20.0.2" in text and not upstream.received


def test_the_lan_is_refused_at_the_bridges_address_too(start_proxy, upstream, neighbour):
    start_proxy()
    neighbour.run(f"ip route add default via {LAN}")
    assert statuses(every_way(neighbour, BRIDGE, upstream)) == {403}


def test_reasoning_allow_admits_what_it_names_and_no_more(start_proxy, upstream, neighbour):
    start_proxy(reasoning_allow="10.0.0.0/8,172.20.0.0/30")
    assert statuses(every_way(neighbour, LAN, upstream)) == {200} and ask(neighbour, LAN, *REVERSE)[0] == 200
    neighbour.run("ip address flush dev eth0; ip address add 172.20.0.4/24 dev eth0")
    assert statuses(every_way(neighbour, LAN, upstream)) == {403}


def test_proxyauth_admits_whoever_has_the_password(start_proxy, upstream, container, neighbour):
    start_proxy(proxyauth="ann:secret")
    assert statuses(every_way(neighbour, LAN, upstream)) == {407}
    assert statuses(every_way(container, BRIDGE, upstream)) == {407}
    assert ask(neighbour, LAN, *REVERSE)[0] == 401 and not upstream.received
    assert statuses(every_way(neighbour, LAN, upstream, {"Proxy-Authorization": LOGIN})) == {200}
    assert ask(neighbour, LAN, *REVERSE, headers={"Authorization": LOGIN})[0] == 200
    assert not any("proxy-authorization" in received.headers for received in upstream.received)


@pytest.fixture
def private(host):
    """A service that only this machine is meant to reach."""
    with Upstream() as server:
        server.respond = lambda _: b"private"
        yield server


def socks(machine, name, port):
    """What a GET through the SOCKS port brings back."""
    with machine.entered(), socket.create_connection((BRIDGE, SOCKS_PORT), 30) as connection:
        connection.sendall(b"\5\1\0")
        connection.recv(2)
        connection.sendall(b"\5\1\0\3" + bytes([len(name)]) + name.encode() + port.to_bytes(2))
        connection.recv(10)
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return connection.makefile("rb").read()


def test_a_container_reaches_no_loopback_service_by_any_name_or_method(host, start_proxy, container, private):
    host.run("echo '127.0.0.1 inner.example.com host.docker.internal' >> /etc/hosts")
    proxy, port = start_proxy(), private.server_port
    names = ["localhost", "LOCALHOST.", "a.localhost", "127.0.0.1", "127.1", "2130706433", "0x7f.1", "0.0.0.0", "0"]
    for name in [*names, "[::ffff:127.0.0.1]", "[::1]", "[::]", "inner.example.com", "host.docker.internal"]:
        server = f"{name}:{port}"
        for way in [
            ("GET", f"http://{server}/"),
            ("POST", f"http://{server}{CHAT}", 8080, {"messages": []}),
            ("GET", f"/http://{server}/v1/models"),
            ("CONNECT", server),
        ]:
            status, text = ask(container, BRIDGE, *way)
            assert status == 403 and "reasoning_rules=FILE" in text, way
        assert b"200 OK" not in socks(container, name.strip("[]"), port)
    assert ask(container, BRIDGE, "GET", "/", headers={"Host": f"127.0.0.1:{port}"})[0] == 400
    assert not private.received and "Traceback" not in proxy.log
    assert ask(host, "127.0.0.1", "GET", f"http://localhost:{port}/") == (200, "private")


def test_a_name_that_turns_to_loopback_after_it_was_judged_gets_no_byte(host, start_proxy, container, private):
    host.run("ip address add 10.9.9.9 dev lo; echo '10.9.9.9 turncoat.test' >> /etc/hosts")
    proxy, url = start_proxy(), f"http://turncoat.test:{private.server_port}/"
    assert ask(container, BRIDGE, "GET", url)[0] == 502
    host.run("echo '127.0.0.1 turncoat.test' > /etc/hosts")
    with pytest.raises(ConnectionError):
        ask(container, BRIDGE, "GET", url)
    assert not private.received and "refused to connect to turncoat.test" in proxy.log


def test_only_a_rule_that_spells_the_host_out_opens_it(start_proxy, container, private, tmp_path):
    rules, server = tmp_path / "rules.yaml", f"localhost:{private.server_port}"
    rules.write_text(f"rules: [{{match: {{host: ['*', '*:{private.server_port}', 'localhost:1']}}}}]")
    start_proxy(reasoning_rules=rules)
    status, text = ask(container, BRIDGE, "GET", f"http://{server}/")
    assert status == 403
    rules.write_text("rules:\n" + text.split("`")[1])
    for target in (f"http://{server}/", f"/http://{server}/v1/models"):
        assert ask(container, BRIDGE, "GET", target) == (200, "private")


def test_the_relays_own_address_serves_apis_but_no_pages(start_proxy, upstream, container):
    start_proxy()
    for target in (
        upstream.url + "/secret.php/v1/models",
        f"/{upstream.url}/secret",
        f"http://{BRIDGE}:8080{METRICS}",
        f"http://{BRIDGE}:8080/{upstream.url}",
    ):
        assert ask(container, BRIDGE, "GET", target)[0] == 403
    assert not upstream.received
    assert ask(container, BRIDGE, "GET", upstream.url + "/files", headers={"Authorization": "Bearer k"})[0] == 200
    for target in (upstream.url, f"/{upstream.url}", f"http://{BRIDGE}:8080/{upstream.url}"):
        assert ask(container, BRIDGE, "GET", target + "/v1/models")[0] == 200
    assert ask(container, BRIDGE, "GET", f"http://host.docker.internal:{upstream.server_port}/search")[0] == 200


def test_doctor_serves_only_loopback_and_names_a_refused_client(host, start_proxy, container, neighbour):
    start_proxy()
    for target in (DOCTOR, f"http://127.0.0.1:8080{DOCTOR}"):
        assert ask(container, BRIDGE, "GET", target)[0] == 403
    status, said = ask(container, BRIDGE, "GET", f"/http://host.docker.internal:8080{DOCTOR}")
    assert status == 400 and "the relay's address twice" in said
    ask(neighbour, LAN, "GET", HEALTH)
    done = subprocess.run([*host.prefix, BIN / "reasoning-relay", "doctor"], capture_output=True, text=True)
    assert done.returncode == 1 and "Clients refused" in done.stdout and "reasoning_allow=172.20.0.2" in done.stdout


@pytest.mark.parametrize("desktop", [False, True], ids=["as on Linux", "as with Docker Desktop"])
@pytest.mark.parametrize("way", ["proxy", "tunnel", "base URL", "base URL to HTTPS", "both", "reverse"])
def test_a_long_run_on_one_connection_reuses_one_to_the_server(host, start_proxy, container, authority, way, desktop):
    client, relay = (host, "127.0.0.1") if desktop else (container, BRIDGE)
    tls = way in ("tunnel", "base URL to HTTPS") and "host.docker.internal"
    with Upstream(authority, tls, address=relay) as server:
        server.respond = lambda received: chat_stream("a thought", f"answer {len(server.received)}")
        name = f"host.docker.internal:{server.server_port}"
        url = f"{'https' if tls else 'http'}://{name}"
        proxy = start_proxy(url, ssl_verify_upstream_trusted_ca=authority.certificate)
        prefixes = {"proxy": url, "tunnel": "", "reverse": "", "both": f"http://host.docker.internal:8080/{url}"}
        connection = HTTPConnection(relay, REVERSE_PORT if way == "reverse" else 8080, timeout=30)
        if way == "tunnel":
            context = ssl.create_default_context(cafile=proxy.certificate)
            connection = HTTPSConnection(relay, 8080, timeout=30, context=context)
            connection.set_tunnel("host.docker.internal", server.server_port)
        messages = [user("hi")]
        with client.entered(), closing(connection):
            for count in range(1, 21):
                body = json.dumps({"model": "m", "stream": True, "messages": messages})
                connection.request("POST", prefixes.get(way, f"/{url}") + CHAT, body)
                assert connection.getresponse().read().endswith(DONE)
                messages += [assistant(f"answer {count}"), user("more")]
    assert server.received[-1].host == name and reasoning_in(server.received[-1].body) == ["a thought"] * 19
    assert len({received.client_port for received in server.received}) == 1
