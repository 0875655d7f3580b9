"""A client that speaks HTTP/2 to the relay, in front of a server that speaks only HTTP/1.1."""

import json
import socket
import ssl

import pytest
from h2.connection import H2Connection
from h2.events import StreamEnded

from tests.support.wire import CHAT, chat_stream, user


def post_without_a_length(proxy, host, path, body, trailers=()):
    context = ssl.create_default_context(cafile=proxy.certificate)
    context.set_alpn_protocols(["h2"])
    with socket.create_connection(("127.0.0.1", proxy.port), timeout=30) as plain:
        plain.sendall(f"CONNECT {host}:443 HTTP/1.1\r\nHost: {host}:443\r\n\r\n".encode())
        assert b" 200 " in plain.recv(1000)
        with context.wrap_socket(plain, server_hostname=host) as secure:
            client = H2Connection()
            client.initiate_connection()
            client.send_headers(1, [(":method", "POST"), (":scheme", "https"), (":authority", host), (":path", path)])
            for frame in (body[:5], b"", body[5:]):
                client.send_data(1, frame)
            if trailers:
                client.send_headers(1, trailers, end_stream=True)
            else:
                client.end_stream(1)
            secure.sendall(client.data_to_send())
            if trailers:
                return proxy.await_log("Traceback")  # mitmproxy cannot pass them to an HTTP/1 server
            while data := secure.recv(2**16):
                if any(isinstance(event, StreamEnded) for event in client.receive_data(data)):
                    return


@pytest.mark.parametrize("path", [CHAT, "/v1/files"])
def test_a_body_with_no_length_arrives(shared, path):
    proxy, upstream = shared
    upstream.script(chat_stream("R", "Hi."))
    body = json.dumps({"model": "model-a", "stream": True, "messages": [user("a")]}).encode()
    post_without_a_length(proxy, "api.deepseek.com", path, body)
    assert [received.raw for received in upstream.received] == [body]


def test_a_crash_in_mitmproxy_is_logged_without_the_traffic_that_caused_it(start_proxy, upstream):
    proxy = start_proxy(via=upstream)
    post_without_a_length(proxy, "api.deepseek.com", CHAT, b"{}", trailers=[("x-key", "sk-trailing")])
    assert "AssertionError" in proxy.log and "sk-trailing" not in proxy.log
