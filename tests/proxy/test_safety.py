"""What the bare command decrypts, forwards and logs."""

import base64
import json
import socket
import sqlite3
import ssl
import zlib
from contextlib import closing

import pytest
from mitmproxy.io import read_flows_from_paths

from tests.support.proxy import cli, free_port
from tests.support.upstream import Authority, Upstream
from tests.support.wire import CHAT, OPEN_WEBUI, TICKET, assistant, chat_stream, reasoning_in, user

HISTORY = [user("a"), assistant("Old."), user("b")]


def login(password):
    return {"Proxy-Authorization": "Basic " + base64.b64encode(f"me:{password}".encode()).decode()}


def test_a_host_is_tunnelled_until_a_rule_names_it(start_proxy, authority, tmp_path):
    rules = tmp_path / "mine.yaml"
    rules.write_text("rules:\n")
    proxy = start_proxy(reasoning_rules=rules)
    with Upstream(authority, tls=True, address="127.0.0.2") as provider:
        provider.respond = lambda _: chat_stream()
        for _ in range(2):  # only the provider's own CA is trusted, so this is its own certificate
            assert proxy.send(provider.url + CHAT, {"messages": HISTORY}, trust=authority.certificate).status == 200
        assert proxy.log.count('add `- match: {host: "127.0.0.2"}`') == 1
        rules.write_text('rules:\n- match: {host: "127.0.0.2"}\n  on_miss: "."\n')
        proxy.chat(provider.url + CHAT, HISTORY)
        rules.write_text("rules:\n- on_mis: x\n")
        proxy.chat(provider.url + CHAT, HISTORY)
    assert [reasoning_in(received.body) for received in provider.received] == [[None], [None], ["."], ["."]]
    assert f"{rules}:2: unknown key 'on_mis'; did you mean 'on_miss'?; keeping the last good rules" in proxy.log


def test_an_upstream_with_an_untrusted_certificate_never_sees_the_request(start_proxy, tmp_path):
    with Upstream(Authority(tmp_path / "stranger"), tls=True) as impostor:
        assert start_proxy().chat(impostor.url + CHAT, HISTORY).status == 502
    assert impostor.received == []


def test_a_client_that_rejects_our_certificate_is_told_the_fix_and_the_fix_works(
    start_proxy, upstream, authority, tmp_path
):
    url, bundle = f"https://api.deepseek.com{CHAT}", tmp_path / "a folder" / "bundle.pem"
    ran = cli("env", "--confdir", tmp_path / "new", "--bundle", bundle, "--port", 9999)
    printed = ran.stdout
    assert "Making a new CA" in ran.stderr
    assert "need their quotes" in ran.stderr
    assert f"-v '{bundle}:" in printed
    assert "-e HTTPS_PROXY=http://host.docker.internal:9999" in printed
    assert bundle.read_text().count("BEGIN CERTIFICATE") > 50
    assert "PRIVATE KEY" not in bundle.read_text()
    proxy = start_proxy(via=upstream, confdir=tmp_path / "new")
    with pytest.raises(ssl.SSLError):
        proxy.send(url, {"messages": HISTORY}, trust=authority.certificate)
    proxy.await_log("Run `reasoning-relay env`")
    upstream.script(chat_stream())
    assert proxy.send(url, {"messages": HISTORY}, trust=bundle).status == 200


def test_what_the_relay_caused_is_taken_out_even_of_a_request_that_is_nested_too_deeply_to_read(shared):
    proxy, upstream = shared
    upstream.script(chat_stream("R", "Hi."), chat_stream())
    said = assistant("Hi.", reasoning_content="R", reasoning_details=[TICKET])
    deep = json.loads("[" * 300 + "]" * 300)
    proxy.chat(f"http://llm.test{CHAT}", [user("a"), said], OPEN_WEBUI, deep=deep)
    assert upstream.received[0].body["messages"] == [user("a"), assistant("Hi.")]


def test_proxy_credentials_never_reach_a_provider(start_proxy, upstream):
    upstream.script(chat_stream())
    start_proxy().chat(upstream.url + CHAT, HISTORY, login("anything"))
    assert "proxy-authorization" not in upstream.received[0].headers


def test_what_proxyauth_refuses_stays_refused_and_its_password_is_not_saved(start_proxy, upstream, tmp_path):
    proxy = start_proxy("-w", tmp_path / "flows", via=upstream, proxyauth="me:right")
    untranslatable = {"model": "claude-opus-5", "n": 2}
    assert proxy.chat(f"http://api.anthropic.com{CHAT}", HISTORY, login("wrong"), **untranslatable).status == 407
    assert proxy.send("http://llm.test/reasoning-relay/health").status == 407
    assert upstream.received == []
    upstream.respond = lambda _: chat_stream()
    for scheme in ("http", "https"):
        assert proxy.chat(f"{scheme}://api.deepseek.com{CHAT}", HISTORY, login("right")).status == 200
    assert not any("proxy-authorization" in received.headers for received in upstream.received)
    proxy.stop()
    assert [flow.metadata.get("proxyauth") for flow in read_flows_from_paths([str(tmp_path / "flows")])][-2:] == [
        ["me", ""]
    ] * 2


@pytest.mark.parametrize("ending", ["", " X\r\nno colon in sk-cut-off\r\n\r\n"], ids=["cut off", "malformed"])
def test_a_request_that_cannot_be_parsed_leaves_no_key_in_the_log(start_proxy, upstream, ending):
    proxy = start_proxy()
    head = f"POST {upstream.url}{CHAT} HTTP/1.1\r\nAuthorization: Bearer sk-cut-off\r\nAccept:{ending}"
    with socket.create_connection(("127.0.0.1", proxy.port)) as client:
        client.sendall(head.encode())
        client.shutdown(socket.SHUT_WR)
        client.recv(1)
    proxy.stop()
    assert "sk-cut-off" not in proxy.log


def test_a_malformed_tls_greeting_is_not_quoted_in_the_log(start_proxy):
    proxy = start_proxy()
    with socket.create_connection(("127.0.0.1", proxy.port)) as client:
        client.sendall(b"CONNECT 127.0.0.1:1 HTTP/1.1\r\n\r\n")
        assert b" 200 " in client.recv(1000)
        client.sendall(b"\x16\x03\x01\x00\x05hello Authorization: Bearer sk-cut-off")
        proxy.await_log("Cannot parse ClientHello")
    assert b"sk-cut-off".hex() not in proxy.log


def test_the_log_names_a_server_that_takes_no_connection(start_proxy):
    proxy, server = start_proxy(), f"127.0.0.1:{free_port()}"
    assert proxy.send(f"http://{server}/page", headers={"content-type": "text/plain"}).status == 502
    proxy.await_log(f"could not connect to {server}")


def test_neither_the_log_nor_the_store_holds_keys_prompts_or_results(start_proxy, upstream):
    proxy = start_proxy()
    upstream.script(chat_stream("R", "confidential answer"), b"not json, confidential", b"{}")
    history = [user("confidential question"), {"role": "tool", "content": "confidential result"}]
    headers = {"Authorization": "Bearer confidential", "X-OpenWebUI-User-Id": "confidential"}
    for _ in range(2):
        proxy.chat(f"{upstream.url}{CHAT}?key=confidential", history, headers)
    proxy.send(f"{upstream.url}/v1/models?key=confidential")
    proxy.chat(f"http://127.0.0.1:1{CHAT}?key=confidential", history, headers)
    proxy.stop()
    assert proxy.log.count("model-a: no earlier replies") == 3
    assert "confidential" not in proxy.log
    with closing(sqlite3.connect(proxy.store)) as store:
        ((user_label, packed, text),) = store.execute("SELECT user, packed, body FROM replies, texts").fetchall()
    with pytest.raises(zlib.error):
        zlib.decompress(text)
    assert b"confidential" not in user_label.encode() + zlib.decompress(packed) + proxy.store.read_bytes()
