"""`http://RELAY:PORT/https://HOST/PATH` does what the proxy does."""

import json
from contextlib import closing
from http.client import HTTPConnection
from http.cookiejar import CookieJar
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from reasoning_relay.fixtures.format import find_fixtures, read_fixture
from tests.support.loops import KINDS, THOUGHT, loop
from tests.support.proxy import cli
from tests.support.upstream import Answer, Upstream
from tests.support.wire import CHAT, assistant, call, chat_stream, error, reasoning_in, result, user

DEEPSEEK = "https://api.deepseek.com"


def by_base_url(run):
    run.url = "/" + run.url
    return run


@pytest.mark.parametrize("kind", KINDS)
def test_the_provider_gets_the_same_request_either_way(shared, kind):
    proxy, upstream = shared
    run = loop(kind, question=f"Either way, in {kind}?")
    run.through(proxy, upstream)
    by_base_url(run).through(proxy, upstream, steps=[1])
    _, by_proxy, direct = upstream.received
    assert THOUGHT.encode() in direct.raw
    assert (direct.target, direct.headers, direct.raw) == (by_proxy.target, by_proxy.headers, by_proxy.raw)


def test_a_chat_that_began_by_base_url_goes_on_by_proxy_but_not_at_another_host(shared):
    proxy, upstream = shared
    made = call()
    upstream.script(chat_stream("R", "", made), chat_stream(), chat_stream())
    proxy.chat(f"/{DEEPSEEK}:443{CHAT}", [user("a")])
    for url in (DEEPSEEK + CHAT, f"/https://llm.test{CHAT}"):
        proxy.chat(url, [user("a"), assistant("", made), result(made)])
    assert [reasoning_in(received.body) for received in upstream.received[1:]] == [["R"], [None]]


@pytest.mark.parametrize(
    ("path", "host", "target"),
    [
        (f"/{DEEPSEEK}/v1/models?a=b://c", "api.deepseek.com", "/v1/models?a=b://c"),
        ("/https:/api.deepseek.com/v1/models", "api.deepseek.com", "/v1/models"),
        ("/HTTP://LLM.test:11434/api/tags", "LLM.test:11434", "/api/tags"),
        ("/http://[2001:db8::1]:8000", "[2001:db8::1]:8000", "/"),
    ],
)
def test_other_requests_pass_too(shared, path, host, target):
    proxy, upstream = shared
    upstream.script(b"[]")
    assert proxy.send(path).body == b"[]"
    assert (upstream.received[0].host, upstream.received[0].target) == (host, target)


@pytest.mark.parametrize("tls", [False, True])
def test_it_reaches_a_server_with_no_upstream_proxy_between(start_proxy, authority, tls):
    with Upstream(authority, tls=tls, address="127.0.0.2") as server:
        run = loop()
        run.url = f"/{server.url}{CHAT}"
        run.through(start_proxy(), server)
    assert reasoning_in(server.received[1].body) == [THOUGHT]


def test_a_client_that_has_the_proxy_variables_too_is_served(shared):
    proxy, upstream = shared
    run = loop(question="Both?")
    run.url = f"http://localhost:{proxy.port}/{run.url}"
    run.through(proxy, upstream)
    assert (upstream.received[1].host, reasoning_in(upstream.received[1].body)) == ("llm.test", [THOUGHT])


def test_a_proxied_url_that_only_looks_like_one_goes_to_its_own_host(shared):
    proxy, upstream = shared
    upstream.respond = lambda _: b"{}"
    for url in ("http://reader.test/https://example.test/", "http://10.1.2.3:3000/reasoning-relay/metrics"):
        assert proxy.send(url).body == b"{}"
    assert [received.host for received in upstream.received] == ["reader.test", "10.1.2.3:3000"]


def test_in_regular_mode_only_the_request_line_tells_the_two_apart(start_proxy, upstream):
    upstream.respond = lambda _: b"{}"
    proxy, path = start_proxy(), f"/{upstream.url}/v1/models"
    headers = {"Host": upstream.url.removeprefix("http://")}
    for url in (upstream.url + path, path):
        assert proxy.send(url, headers=headers).status == 200
    assert [received.target for received in upstream.received] == [path, "/v1/models"]


def test_in_reverse_mode_doctor_goes_by_the_name_that_the_client_gave(start_proxy, upstream):
    proxy = start_proxy("--mode", f"reverse:{upstream.url}")
    assert proxy.send("/reasoning-relay/doctor").status == 200
    assert proxy.send("/reasoning-relay/doctor", headers={"Host": "rebound.example.com"}).status == 403


def test_another_server_may_have_the_relays_port_number(start_proxy):
    proxy = start_proxy("--listen-host", "127.0.0.1")
    with Upstream(address="127.0.0.2", port=proxy.port) as server:
        server.script(b"{}")
        assert proxy.send(server.url + "/v1/models").body == b"{}"


def test_a_refused_upload_is_answered_however_large_it_is(start_proxy):
    proxy = start_proxy(stream_large_bodies="100k")
    assert proxy.send("/v1/chat/completions", b" " * 2**20).status == 400 and "crashed" not in proxy.log


def test_an_upgrade_to_https_stays_with_the_relay(shared):
    proxy, upstream = shared
    upstream.script(Answer(b"", 308, {"Location": "https://llm.test/v1/models"}))
    assert proxy.send("/http://llm.test/v1/models").headers["location"] == "/https://llm.test/v1/models"


def test_healing_redirects_to_the_base_url(shared):
    proxy, upstream = shared
    refusal = Answer(error("The `reasoning_content` in the thinking mode must be passed back to the API."), 400)
    upstream.script(refusal, chat_stream())
    url, history = f"/https://heals.test{CHAT}?v=1", [user("a"), assistant("Old."), user("b")]
    assert proxy.chat(url, history).headers["location"] == url
    assert proxy.chat(url, history).status == 200
    assert reasoning_in(upstream.received[1].body) == [" "]


@pytest.mark.parametrize(
    ("location", "delivered"),
    [
        ("/v2/models", f"/{DEEPSEEK}/v2/models"),
        ("models/", f"/{DEEPSEEK}/v1/models/"),
        (f"{DEEPSEEK}/v2/models?a=b", f"/{DEEPSEEK}/v2/models?a=b"),
        ("https://other.test/models", "https://other.test/models"),  # or the client would take its key along
        ("http://[no URL", "http://[no URL"),
        ("//other.test/models", "https://other.test/models"),
        ("/https://other.test/models", f"/{DEEPSEEK}/https://other.test/models"),
    ],
)
def test_a_providers_redirect_leads_where_it_would_without_the_relay(shared, location, delivered):
    proxy, upstream = shared
    upstream.script(Answer(b"", 308, {"Location": location}))
    assert proxy.send(f"/{DEEPSEEK}/v1/models").headers["location"] == delivered


def test_one_providers_cookies_never_reach_another(shared):
    proxy, upstream = shared
    upstream.respond = lambda _: Answer(b"{}", headers={"Set-Cookie": "s=1; Path=/; Domain=a.test; Secure; HttpOnly"})
    client = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))
    for host in ("a.test", "a.test", "a.test.b.test"):
        client.open(f"http://127.0.0.1:{proxy.port}/https://{host}/v1/models").close()
    assert [received.headers.get("cookie") for received in upstream.received] == [None, "s=1", None]


def test_it_is_recorded_under_the_providers_url_and_replays(start_proxy, upstream, tmp_path):
    proxy = start_proxy(via=upstream, reasoning_record=tmp_path / "flows")
    by_base_url(loop("bridged")).through(proxy, upstream)
    proxy.stop()
    [path] = find_fixtures([tmp_path / "flows"])
    assert read_fixture(path) and "api.anthropic.com" in path.read_text() and str(proxy.port) not in path.name
    assert "/https://" not in path.read_text() and cli("replay", path).returncode == 0


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://page.test"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64)"},  # all that an <img> gives away, on plain HTTP
        {"Host": "rebound.example.com:8080"},
        {"Host": "localhost.example.com"},
    ],
)
def test_a_web_page_cannot_use_it(shared, headers):
    proxy, upstream = shared
    for path in (f"/{DEEPSEEK}/v1/models", "/reasoning-relay/doctor"):
        assert proxy.send(path, headers=headers).status == 403
    assert not upstream.received


@pytest.mark.parametrize(
    "headers",
    [{"Host": host} for host in ("relay:8080", "host.docker.internal:9090", "[::1]:8080", "relay.ai.svc", "10.0.0.5")]
    + [{"Sec-Fetch-Mode": "cors", "User-Agent": "OpenAI/JS 6.1.0"}],  # as Node's fetch sends it
)
def test_programs_can_use_it_under_the_names_that_they_have_for_it(shared, headers):
    proxy, upstream = shared
    upstream.script(b"{}")
    assert proxy.send(f"/{DEEPSEEK}/v1/models", headers=headers).status == 200


def test_a_name_of_ones_own_works_once_the_option_has_it(shared, start_proxy):
    proxy, upstream = shared
    upstream.script(b"{}")
    asked = f"/{DEEPSEEK}/v1/models", None, {"Host": "Relay.example.com:8080"}
    assert "--set reasoning_names=relay.example.com" in proxy.send(*asked).json["error"]["message"]
    assert start_proxy(via=upstream, reasoning_names="relay.example.com").send(*asked).status == 200


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/v1/models", "the relay's own address"),
        ("/api/tags", "the relay's own address"),
        ("/api.deepseek.com/v1/models", "the relay's own address"),
        ("/https://me:hunter2@api.deepseek.com/v1/models", "user name or password"),
        ("/https://api.deepseek.com:port/v1/models", "no valid host and port"),
        ("/https://a..b/v1/models", "no valid host and port"),
    ],
)
def test_a_wrong_base_url_gets_the_right_form(shared, path, cause):
    proxy, upstream = shared
    got = proxy.send(path)
    message = json.dumps(got.json["error"])
    assert got.status == 400 and cause in message and f"http://127.0.0.1:{proxy.port}/{DEEPSEEK}/v1" in message
    assert not upstream.received and "hunter2" not in message + proxy.log


def test_proxyauth_holds_for_it_too(start_proxy, upstream):
    proxy = start_proxy(via=upstream, proxyauth="ann:secret")
    upstream.script(b"{}")
    assert proxy.send(f"/{DEEPSEEK}/v1/models").status == 407
    assert proxy.send(f"/{DEEPSEEK}/v1/models", headers={"Proxy-Authorization": "Basic YW5uOnNlY3JldA=="}).status == 200
    assert "proxy-authorization" not in upstream.received[0].headers


def test_any_number_of_hosts_answer_on_one_connection_behind_an_egress_proxy(shared):
    proxy, upstream = shared
    upstream.respond = lambda _: b"{}"
    with closing(HTTPConnection("127.0.0.1", proxy.port, timeout=20)) as connection:
        for n in range(12):
            connection.request("GET", f"/{'https' if n % 2 else 'http'}://host{n}.test/v1/models")
            assert connection.getresponse().read() == b"{}"


@pytest.mark.parametrize(
    ("path", "status"),
    [
        *((f"/engines/v1{end}", 200) for end in ("/models", "/audio/voices", "/audio/models")),
        *((f"/ollama{end}", 200) for end in ("/api/tags", "/api/ps", "/api/version")),
        ("/v1/acct.1/api.openai.com/models", 200),
        *((page, 403) for page in ("/", "/admin", "/admin?/models", "/admin;/models", "/admin%3F/models")),
        *((page, 403) for page in ("/admin.php/models", "/models/secret", "/mymodels")),
    ],
)
def test_open_webuis_calls_need_no_key_under_any_path_and_pages_stay_out(shared, path, status):
    proxy, upstream = shared
    upstream.respond = lambda _: b"{}"
    with closing(HTTPConnection("127.0.0.1", proxy.port, timeout=20)) as connection:
        connection.request("GET", f"/http://llm.test{path}")
        assert (connection.getresponse().status, len(upstream.received)) == (status, int(status == 200))


def test_the_relays_address_twice_is_named_as_the_cause(shared):
    got = shared[0].send(f"/http://127.0.0.1:{shared[0].port}/{DEEPSEEK}/v1/models")
    assert got.status == 400 and b"the relay's address twice" in got.body


def test_by_proxy_the_relay_answers_under_https_too(start_proxy, upstream):
    proxy = start_proxy()
    upstream.script(b"{}")
    assert proxy.send(f"https://127.0.0.1:{proxy.port}/{upstream.url}/v1/models").body == b"{}"
    assert b"the relay's own address" in proxy.send(f"https://127.0.0.1:{proxy.port}/v1/models").body
