"""Who is served, seen from a container and from the LAN. Both have addresses in 172.16/12."""

import json
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from tests.support.namespaces import Machine
from tests.support.proxy import Proxy
from tests.support.stores import HEALTH, METRICS
from tests.support.upstream import Upstream
from tests.support.wire import CHAT, assistant, chat_stream, reasoning_in, user

BRIDGE, LAN, REVERSE_PORT = "172.17.0.1", "172.20.0.1", 8082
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
def upstream(host):
    with Upstream() as server:
        server.respond = lambda _: b"{}"
        yield server


@pytest.fixture
def start_proxy(host, upstream, tmp_path, confdir):
    with ExitStack() as stack:

        def start(**settings):
            modes = "--mode", "regular@8080", "--mode", f"reverse:{upstream.url}@{REVERSE_PORT}"
            proxy = Proxy(tmp_path, *modes, confdir=confdir, **settings)
            proxy.port, proxy.command = 8080, host.prefix + proxy.command
            return stack.enter_context(proxy)

        yield start


def ask(machine, address, method, target, port=8080, body=None, headers=None):
    with machine.entered(), closing(HTTPConnection(address, port, timeout=30)) as connection:
        connection.request(method, target, body and json.dumps(body), headers or {})
        response = connection.getresponse()
        return response.status, "" if (method, response.status) == ("CONNECT", 200) else response.read().decode()


def every_way(machine, address, upstream, headers=None):
    ways = {
        "plain": ("POST", upstream.url + CHAT, 8080, {"model": "m", "messages": [user("hi")]}),
        "connect": ("CONNECT", f"127.0.0.1:{upstream.server_port}"),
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
    assert len(upstream.received) == 1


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


@pytest.mark.parametrize("known", [False, True], ids=["as on Linux", "as with Docker Desktop"])
def test_a_container_reaches_a_server_on_the_host_by_its_docker_name(host, start_proxy, container, known):
    if known:
        host.run("echo '127.0.0.1 host.docker.internal' >> /etc/hosts")
    start_proxy()
    with Upstream(address="127.0.0.1" if known else BRIDGE) as server:
        server.respond = lambda _: chat_stream("a thought", "hello")
        name = f"host.docker.internal:{server.server_port}"
        for messages in ([user("hi")], [user("hi"), assistant("hello"), user("more")]):
            body = {"model": "m", "stream": True, "messages": messages}
            assert ask(container, BRIDGE, "POST", f"http://{name}{CHAT}", body=body)[0] == 200
    assert server.received[1].host == name and reasoning_in(server.received[1].body) == ["a thought"]
