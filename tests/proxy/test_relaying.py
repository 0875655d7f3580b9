"""Tool loops and streams through a real mitmdump."""

import gzip
import json
import socket
import threading
from contextlib import closing
from http.client import HTTPConnection, IncompleteRead

import pytest

from tests.support.proxy import free_port, listening, read_until, until
from tests.support.upstream import Answer, Upstream, held
from tests.support.wire import (
    CHAT,
    DONE,
    JSON,
    SSE,
    assistant,
    call,
    chat_body,
    chat_stream,
    delta,
    deltas,
    error,
    events_of,
    joined,
    messages_stream,
    reasoning_in,
    result,
    user,
)

URL = f"http://llm.test{CHAT}"
MISSING = error("The `reasoning_content` in the thinking mode must be passed back to the API.")


@pytest.fixture
def proxy(shared):
    return shared[0]


@pytest.fixture
def upstream(shared):
    return shared[1]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_loop_and_a_follow_up_turn(proxy, upstream, scheme):
    url, made = f"{scheme}://api.deepseek.com/chat/completions?key=secret-in-query", call()
    history = [user("private question"), assistant("Before the relay."), user(scheme)]
    history += [assistant("", made), result(made), assistant("Done."), user("c")]
    upstream.script(
        chat_stream("private R1", "", made), chat_body(assistant("Done.", reasoning_content="R2")), chat_stream()
    )
    before = len(proxy.log)
    assert [proxy.chat(url, history[:end], model="deepseek-v4-pro").status for end in (3, 5, 7)] == [200] * 3
    assert reasoning_in(upstream.received[-1].body) == [" ", "private R1", "R2"]
    assert upstream.received[-1].headers["accept-encoding"] == "identity"
    lines = [line.partition("] ")[2] for line in proxy.log[before:].splitlines()]
    loop = lines[0].partition("loop ")[2][:4]
    assert lines == [
        f"deepseek-v4-pro: {counts}; loop {loop} at api.deepseek.com: never seen"
        for counts in ("filled 1", "restored 1, filled 1", "restored 2, filled 1")
    ]


@pytest.mark.parametrize(
    ("url", "first"),
    [
        (URL, delta({"content": "first"})),
        (f"https://api.mistral.ai{CHAT}", delta({"content": "first"})),
        (f"https://api.anthropic.com{CHAT}", b"".join(messages_stream({"type": "text", "text": "1st"})[:3])),
        ("http://llm.test/v1/audio/speech", b"first"),
    ],
    ids=["plain", "repaired", "bridged", "not chat"],
)
def test_the_first_token_arrives_while_the_upstream_waits(proxy, upstream, url, first):
    gate = threading.Event()
    upstream.script(held([first], [DONE], gate))
    with closing(proxy.open(url, {"model": "claude-opus-5", "stream": True, "messages": [user("a")]})) as connection:
        connection.sock.settimeout(20)
        assert read_until(connection.getresponse(), b"st")
    gate.set()


def test_a_client_that_hangs_up_at_done_finds_the_reply(proxy, upstream):
    gate, history = threading.Event(), [user("hangs up")]
    for step in range(20):
        made = call()
        upstream.script(held(chat_stream(f"R{step}", "", made), [], gate))
        with closing(proxy.open(URL, {"stream": True, "messages": history})) as connection:
            read_until(connection.getresponse(), DONE)
        assert reasoning_in(upstream.received[-1].body) == [f"R{earlier}" for earlier in range(step)]
        history += [assistant("", made), result(made)]
    gate.set()


def test_a_compressed_stream_that_is_cut_anywhere_arrives_as_sent(proxy, upstream):
    made = call()
    data = gzip.compress(b"".join(chat_stream("naïve 北京", "", made)))
    upstream.script(
        Answer([data[at : at + 7] for at in range(0, len(data), 7)], headers={"Content-Encoding": "gzip"}),
        chat_stream(),
    )
    assert proxy.chat(URL, [user("a")]).body == data
    proxy.chat(URL, [user("a"), assistant("", made), result(made)])
    assert reasoning_in(upstream.received[-1].body) == ["naïve 北京"]


@pytest.mark.parametrize("framing", ["length", "half events"])
def test_a_repaired_stream_is_whole(proxy, upstream, framing):
    data = b"".join(deltas({"content": "Hi."}, {"tool_calls": [call()]}))
    chunks = [data[at : at + 9] for at in range(0, len(data), 9)]
    upstream.script(Answer(data if framing == "length" else chunks, headers={"Content-Type": SSE}))
    body = proxy.chat(URL, [user("a")], model="gemini-3-pro").body
    assert events_of(body)[1]["choices"][0]["delta"]["tool_calls"][0]["index"] == 0
    assert body.endswith(DONE)


@pytest.mark.parametrize("chunked", [True, False])
@pytest.mark.parametrize("coding", ["identity", "gzip"])
def test_a_repaired_whole_answer(proxy, upstream, chunked, coding):
    data = {"gzip": gzip.compress, "identity": bytes}[coding](chat_body(assistant("<think>R</think>Hi.")))
    upstream.script(
        Answer([data[:9], data[9:]] if chunked else data, headers={"Content-Type": JSON, "Content-Encoding": coding})
    )
    got = proxy.chat(URL, [user("a")], stream=False)
    assert json.loads(got.body)["choices"][0]["message"] == assistant("Hi.", reasoning_content="R")
    assert "content-encoding" not in got.headers


def test_an_unknown_host_that_refuses_is_healed(proxy, upstream):
    upstream.respond = lambda got: chat_stream("R", "Hi.") if all(reasoning_in(got.body)) else Answer([MISSING], 400)
    got = proxy.chat(f"http://strict.test{CHAT}", [user("a"), assistant("Old."), user("b")], follow=True)
    assert (joined(got.body, "content"), [received.status for received in upstream.received]) == ("Hi.", [400, 200])
    assert '- match: {host: "strict.test:80", model: "model-a"}' in proxy.log


def test_the_log_says_how_much_was_added_to_a_request_that_failed(proxy, upstream):
    made, too_long = call(), error("the context is too long")
    upstream.respond = lambda got: (
        Answer(too_long, 400) if len(got.raw) > 32_000 else chat_stream("R" * 40_000, "", made, size=5000)
    )
    proxy.chat(URL, [user("a")])
    got = proxy.chat(URL, [user("a"), assistant("", made), result(made)])
    assert (got.status, got.body) == (307, too_long)
    assert "model-a: restored 1, 40.0 kB added (HTTP 400)" in proxy.log


def test_what_the_bridge_cannot_translate_goes_to_the_providers_own_endpoint(proxy, upstream):
    upstream.script(chat_stream())
    assert proxy.chat(f"https://api.anthropic.com{CHAT}", [user("a")], model="claude-opus-5", n=2).status == 200
    assert upstream.received[0].path.endswith(CHAT) and "not bridged, as `n`" in proxy.log


def test_an_upstream_that_dies_in_its_reasoning_cuts_the_client_and_stores_nothing(proxy, upstream):
    upstream.script(Answer([delta({"reasoning_content": "half"})], cut=True), chat_stream())
    with pytest.raises(IncompleteRead) as cut:
        proxy.chat(URL, [user("dies")])
    assert cut.value.partial == delta({"reasoning_content": "half"})
    proxy.chat(URL, [user("dies"), assistant(""), user("b")])
    assert reasoning_in(upstream.received[-1].body) == [None]
    assert "the reply was cut short" in proxy.log


def test_an_error_inside_a_200_reaches_the_client_and_stores_nothing(proxy, upstream):
    chunks = [delta({"reasoning_content": "half"}), b"data: " + error("overloaded") + b"\n\n", DONE]
    upstream.script(chunks, chat_stream())
    assert proxy.chat(URL, [user("fails")]).body == b"".join(chunks)
    proxy.chat(URL, [user("fails"), assistant(""), user("b")])
    assert reasoning_in(upstream.received[-1].body) == [None]
    assert "the reply ended in an error" in proxy.log


def test_a_client_that_stops_reading_holds_back_only_its_own_endless_upstream_and_frees_it_by_leaving(proxy, upstream):
    sent, ended = [0], threading.Event()

    def endless():
        try:
            while sent[0] < 100 * 2**20:
                yield (chunk := delta({"reasoning_content": "x" * 50_000}))
                sent[0] += len(chunk)
        finally:
            ended.set()

    def stalled():
        before = sent[0]
        return not ended.wait(0.3) and sent[0] == before

    upstream.script(endless(), chat_stream("R", "Hi."))
    with closing(proxy.open(URL, {"stream": True, "messages": [user("a")]})) as connection, connection.getresponse():
        until(stalled, "back-pressure")
        assert joined(proxy.chat(URL, [user("b")]).body, "content") == "Hi."
    assert ended.wait(30)
    assert sent[0] < 50 * 2**20


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (b'{"messages": [', "not a JSON object"),
        (b'{"messages": %s}' % (b"[" * 500 + b"]" * 500), "nested deeper than the limit of 200"),
    ],
    ids=["broken", "deep"],
)
def test_a_body_that_cannot_be_read_goes_on_as_it_is(proxy, upstream, body, why):
    upstream.script(b"{}")
    assert proxy.send(URL, body).status == 200
    assert upstream.received[0].raw == body
    assert why in proxy.log


def test_reverse_mode_over_a_restart(start_proxy, authority):
    made, port = call(), free_port()

    def chat(messages):
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", CHAT, json.dumps({"stream": True, "messages": messages}))
            return connection.getresponse().read()

    with Upstream(authority, tls=True, address="127.0.0.2") as provider:
        provider.script(chat_stream("R", "", made), chat_stream())
        modes = ["--mode", "regular", "--mode", f"reverse:{provider.url}@{port}"]
        for messages in ([user("a")], [user("a"), assistant("", made), result(made)]):
            relay = start_proxy(*modes)
            until(lambda: listening(port), "the reverse mode")
            assert chat(messages).endswith(DONE)
            relay.stop()
        assert reasoning_in(provider.received[-1].body) == ["R"]


def test_a_silent_model_is_cut_off_only_by_a_timeout_that_the_user_set(start_proxy, upstream):
    gate = threading.Event()
    upstream.script(held([delta({"reasoning_content": "R"})], [], gate))
    impatient = start_proxy(via=upstream, tcp_timeout=1)
    with pytest.raises(IncompleteRead):
        impatient.chat(URL, [user("a")])
    gate.set()
    impatient.await_log("the reply was cut short")
    options = start_proxy(web=True).web("GET", "/options")
    assert options["tcp_timeout"]["value"] > 30 * 60


def test_a_lower_stream_large_bodies_is_named_as_the_reason_that_nothing_is_restored(start_proxy, upstream):
    upstream.script(chat_stream())
    proxy = start_proxy(via=upstream, stream_large_bodies="1k")
    assert proxy.chat("http://api.deepseek.com/chat/completions", [user("a" * 2000), assistant("Old.")]).status == 200
    assert reasoning_in(upstream.received[0].body) == [None]
    assert "stream_large_bodies" in proxy.log


def test_a_reply_that_mitmproxy_serves_from_a_saved_flow_is_read_too(start_proxy, upstream, tmp_path):
    """Server replay never calls the stream function."""
    made = call()
    upstream.script(chat_stream("R", "", made), chat_stream())
    saving = start_proxy("-w", tmp_path / "saved", via=upstream, addon=False)
    saving.chat(URL, [user("a")])
    saving.stop()
    proxy = start_proxy("-S", tmp_path / "saved", via=upstream)
    proxy.chat(URL, [user("a")])
    proxy.chat(URL, [user("a"), assistant("", made), result(made)])
    assert [reasoning_in(received.body) for received in upstream.received] == [[], ["R"]]


def test_an_upload_that_is_no_chat_streams_through_even_without_a_length(start_proxy):
    proxy = start_proxy()
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(("127.0.0.1", proxy.port)) as client,
    ):
        head = f"POST http://127.0.0.1:{server.getsockname()[1]}/files HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
        client.sendall(head.encode() + b"6\r\nfirst\n\r\n")
        server.settimeout(30)
        with server.accept()[0] as upstream, upstream.makefile("rb") as lines:
            assert b"first\n" in lines  # although the upload has not ended


def test_a_heavy_request_is_healed_too(start_proxy, upstream):
    demand = Answer(error("The `reasoning_content` in the thinking mode must be passed back to the API."), 400)
    upstream.script(demand, chat_stream("R", "Hi."))
    history = [user("a"), assistant("b")] * 200 + [user("c")]
    assert start_proxy().chat(upstream.url + CHAT, history, follow=True).status == 200
    assert reasoning_in(upstream.received[-1].body) == [" "] * 200
