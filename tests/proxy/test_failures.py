"""A provider that cannot be reached, or must not be touched."""

import socket
import threading

import pytest

from tests.support.proxy import Proxy, cli, free_port
from tests.support.upstream import Authority, Upstream
from tests.support.wire import CHAT, assistant, chat_stream, user

HISTORY = [user("a"), assistant("Old."), user("b")]
BODY = {"model": "m", "messages": HISTORY}


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, confdir):
    folder = tmp_path_factory.mktemp("proxy")
    (folder / "rules.yaml").write_text("rules: [{match: {host: 127.0.0.1, model: claude*}, bridge: true}]")
    with Proxy(folder, confdir=confdir, reasoning_rules=folder / "rules.yaml") as running:
        yield running
        assert "Traceback" not in running.log


@pytest.mark.parametrize("way", ["http://", "https://", "/https://"])
@pytest.mark.parametrize(
    ("path", "body", "message_in"),
    [
        (CHAT, BODY, lambda got: got["error"]["message"]),
        (CHAT, BODY | {"model": "claude-opus-4-6", "reasoning_effort": "low"}, lambda got: got["error"]["message"]),
        ("/v1/models", None, lambda got: got["error"]["message"]),
        ("/api/chat", BODY, lambda got: got["error"]),
        ("/api/embed", {"input": "x" * 2**21}, lambda got: got["error"]),
        ("/api/embeddings", {}, lambda got: got["error"]),
        ("/v1/messages", BODY, lambda got: got["type"] == "error" and got["error"]["message"]),
    ],
)
def test_a_server_that_is_down_is_explained_in_the_apis_own_shape(proxy, way, path, body, message_in):
    server = f"127.0.0.1:{free_port()}"
    got = proxy.send(f"{way}{server}{path}?key=hunter2", body)
    message = message_in(got.json)
    assert (got.status, got.headers["content-type"]) == (502, "application/json")
    assert ("type" in got.json) == (path == "/v1/messages")
    assert message.startswith(f"reasoning-relay could not reach {server}: nothing accepts connections there. Start")
    assert message in proxy.log and "hunter2" not in proxy.log


def test_other_paths_keep_mitmproxys_page(proxy):
    got = proxy.send(f"http://127.0.0.1:{free_port()}/index.html")
    assert (got.status, got.headers["content-type"]) == (502, "text/html")


def test_a_kept_connection_reaches_the_server_once_it_is_back(proxy):
    port = free_port()
    connection = proxy.open(f"http://127.0.0.1:{port}/v1/models")
    response = connection.getresponse()
    assert (response.status, bool(response.read())) == (502, True)
    with Upstream(port=port) as server:
        server.script(b"{}")
        connection.request("GET", f"{server.url}/v1/models")
        assert connection.getresponse().status == 200
    connection.close()


def test_the_wrong_scheme_and_a_dropped_connection_are_told_apart(proxy, authority):
    with Upstream(authority) as plain:
        wrong = proxy.send(f"/https://127.0.0.1:{plain.server_port}/v1/models")
    assert "does not speak TLS" in wrong.json["error"]["message"]
    with socket.create_server(("127.0.0.1", 0)) as rude:
        threading.Thread(target=lambda: rude.accept()[0].close(), daemon=True).start()
        dropped = proxy.send(f"http://127.0.0.1:{rude.getsockname()[1]}{CHAT}", BODY)
    assert "ended with no valid answer" in dropped.json["error"]["message"]


def test_a_private_ca_is_named_as_the_cause_and_its_fix_works(proxy, start_proxy, confdir, tmp_path):
    private, bundle = Authority(tmp_path / "private"), tmp_path / "bundle.pem"
    with Upstream(private, tls=True) as server, Upstream(private, tls="other.test") as misnamed:
        server.script(chat_stream())
        assert "env --extra-ca CA.pem" in proxy.chat(server.url + CHAT, HISTORY).json["error"]["message"]
        assert not server.received
        told = cli("env", "--confdir", confdir, "--bundle", bundle, "--extra-ca", private.certificate).stderr
        assert f"--set ssl_verify_upstream_trusted_ca={bundle}" in told
        mended = start_proxy(ssl_verify_upstream_trusted_ca=bundle)
        assert mended.chat(server.url + CHAT, HISTORY).status == 200
        assert "for another name" in mended.chat(misnamed.url + CHAT, HISTORY).json["error"]["message"]


@pytest.mark.parametrize(
    ("query", "headers"),
    [
        ("", {"Authorization": "AWS4-HMAC-SHA256 Credential=AKID/20270101/us-east-1/bedrock/aws4_request"}),
        ("?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Signature=00", {}),
    ],
)
def test_a_request_signed_for_aws_passes_untouched(shared, query, headers):
    proxy, upstream = shared
    upstream.script(chat_stream())
    body = b'{"model": "deepseek-v4", "messages": [{"role": "assistant", "content": "would get a filler"}]}'
    proxy.send(f"https://api.deepseek.com{CHAT}{query}", body, headers | {"Accept-Encoding": "gzip"})
    [received] = upstream.received
    assert (received.raw, received.headers["accept-encoding"], received.target) == (body, "gzip", CHAT + query)
