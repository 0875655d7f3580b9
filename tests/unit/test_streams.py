"""Reading a response: the same bytes at once, and the same reply wherever they are cut."""

import gzip
import json
import re
import zlib
from itertools import pairwise

import brotli
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mitmproxy.net import encoding

from reasoning_relay.core.dialects.chat.assembler import ChatAssembler
from reasoning_relay.core.wire import limits
from tests.support import wire
from tests.support.bench import Bench
from tests.support.wire import DONE, JSON, SSE, assistant, call, chat_body, chat_stream, delta, user

THOUGHT = "naïve 北京 😀 \u2028 [DONE] data: \n end"
STREAM = b"".join(chat_stream(THOUGHT, "Hi."))
CODINGS = {
    "identity": bytes,
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "Deflate": lambda data: zlib.compress(data, wbits=-15),  # raw, as some servers send it
    "br": brotli.compress,
    "zstd": lambda data: encoding.encode(data, "zstd"),
}
MESSAGE = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi."}]}
DIALECTS = {
    wire.CHAT: STREAM,
    "/api/chat": b"".join(wire.ollama_stream(THOUGHT, "Hi.")),
    "/v1/responses": b"".join(wire.responses_stream({"type": "reasoning", "encrypted_content": THOUGHT}, MESSAGE)),
    "/v1/messages": b"".join(
        wire.messages_stream(
            {"type": "thinking", "thinking": THOUGHT, "signature": "S"}, {"type": "text", "text": "Hi."}
        )
    ),
}


def remembers(bench, text="Hi."):
    return json.dumps(THOUGHT) in json.dumps(bench.chat([user("a"), assistant(text), user("b")]).body)


@given(
    st.sampled_from(sorted(DIALECTS)),
    st.sampled_from(sorted(CODINGS)),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.lists(st.floats(0, 1), max_size=30),
)
def test_cut_anywhere_each_line_goes_on_at_once_and_the_reply_is_findable_before_the_stream_closes(
    path, coding, newline, cuts
):
    bench, data = Bench(path=path), CODINGS[coding](DIALECTS[path].replace(b"\n", newline))
    delivery = bench.begin(**{"content-encoding": coding})
    delivered = b""
    for start, end in pairwise(sorted({0, len(data), *(int(cut * len(data)) for cut in cuts)})):
        delivered += delivery.feed(data[start:end])
        held = data[len(delivered) : end]  # a repair may need the whole of a line
        assert data.startswith(delivered)
        if delivered:  # what opens a stream waits for the model to begin
            assert not (held and (coding != "identity" or set(held) & set(b"\r\n")))
    assert delivered == data
    assert remembers(bench)
    assert delivery.close()[0] == b""


@pytest.mark.parametrize("path", DIALECTS)
@pytest.mark.parametrize("indent", [b"", b"\n"], ids=["one line", "several"])
def test_tokens_that_are_read_later_are_in_the_reply_when_its_last_event_goes_out(path, indent):
    bench, prefix = Bench(path=path), b"" if path == "/api/chat" else b"data: "
    data = DIALECTS[path].removesuffix(DONE).replace(b"}\n", (indent and indent + prefix) + b"}\n")
    delivery = bench.begin()
    lines = data.splitlines(keepends=True)
    delivered = list(map(delivery.feed, lines))
    begun = next(at for at, sent in enumerate(delivered) if sent)
    assert delivered[begun] == b"".join(lines[: begun + 1]) and delivered[begun + 1 :] == lines[begun + 1 :]
    waited = [line for line in lines[:begun] if b'"role"' not in line]
    assert not any(b"delta" in line or b"thinking" in line for line in waited)  # no token is among them
    assert remembers(bench)


@given(st.lists(st.sampled_from(range(6)), max_size=80), st.sampled_from(["", "rules: [{repair: [call_index]}]"]))
def test_a_stream_is_changed_alike_whether_its_events_come_one_by_one_or_all_at_once(kinds, rules):
    """One by one, the relay only glances at most of them."""
    deltas = [{"content": "a", "reasoning_content": None}, {"content": "<think>"}, {"reasoning": "b"}, {"content": ""}]
    deltas += [{"content": [{"type": "text", "text": "c"}]}, {"tool_calls": [call("d")]}]
    chunks = wire.deltas(*(deltas[kind] for kind in kinds if kind != 4 or 2 not in kinds))
    one_by_one, at_once = (
        Bench(rules).chat([user("a")], stream, headers=wire.OPEN_WEBUI) for stream in (chunks, [b"".join(chunks)])
    )
    assert one_by_one.outcome.replies == at_once.outcome.replies
    assert len({re.sub(rb"rrt_\w+", b"", turn.delivered.body) for turn in (one_by_one, at_once)}) == 1


@pytest.mark.parametrize("path", DIALECTS)
@pytest.mark.parametrize("rules", ["", "rules: [{repair: [call_index, list_content]}]"])
def test_byte_by_byte(path, rules):
    bench, data = Bench(rules, path=path), DIALECTS[path]
    assert bench.chat([user("a")], [data[at : at + 1] for at in range(len(data))]).delivered.body == data
    assert remembers(bench)


@pytest.mark.parametrize(
    "data",
    [
        STREAM.removesuffix(DONE),
        STREAM.replace(b'"stop"', b"null"),
        STREAM.replace(b'"stop"', b"null").rstrip(),
        STREAM + b'data: {"choices":[],"cost":0}\n\n',
        b"\n\n  \n: keep-alive\n\n" + STREAM.replace(b"\n\n", b"\n\n: ping\nid: 1\n\n"),
        b"\xef\xbb\xbf" + STREAM.split(b"\n\n", 1)[1],
        STREAM.replace(b"data: {", b"data:{"),
        STREAM.replace(b"\n\n", b"\n"),
        STREAM.replace(b'"choices": ', b'"choices":\ndata: '),
        b"data: not json\ndata: [1]\n" + STREAM,
        b'data: {"choices":[1,{"delta":2,"index":[]},{"index":0,"delta":{"tool_calls":3,"content":4}}]}\n\n' + STREAM,
    ],
    ids=range(11),
)
def test_oddities(data):
    bench = Bench()
    assert bench.chat([user("a")], data.splitlines(keepends=True)).delivered.body == data
    assert remembers(bench)


def test_a_reply_is_findable_at_its_finish_reason_and_updated_by_what_follows():
    bench = Bench()
    delivery = bench.begin()
    for chunk in (delta({"reasoning_content": THOUGHT[:4]}), delta({"content": "Hi."}), delta({}, "stop")):
        delivery.feed(chunk)
    assert bench.chat([user("a"), assistant("Hi.")]).reasoning() == [THOUGHT[:4]]
    delivery.feed(delta({"reasoning_content": THOUGHT[4:]}))
    delivery.feed(DONE)
    assert remembers(bench)


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("length_known", [True, False])
def test_a_whole_body(coding, length_known):
    bench, data = Bench(), CODINGS[coding](b"\n\n" + chat_body(assistant("Hi.", reasoning_content=THOUGHT)))
    headers = {"content-type": JSON, "content-encoding": coding} | ({"content-length": "1"} if length_known else {})
    turn = bench.send(
        {"model": "model-a", "messages": [user("a")]}, [data[:1], data[1:9], data[9:]], reply_headers=headers
    )
    assert turn.delivered.body == data
    assert remembers(bench)


def test_blank_lines_that_keep_a_connection_alive_are_not_held():
    bench = Bench()
    assert bench.begin(bench.open({"messages": [user("a")]}), **{"content-type": JSON}).feed(b"\n") == b"\n"


def test_a_compressed_request_is_read_and_goes_on_plain_only_if_it_changes():
    bench, headers = Bench(), {"content-encoding": "gzip"}
    first = bench.send(
        gzip.compress(json.dumps({"stream": True, "messages": [user("a")]}).encode()), [STREAM], headers=headers
    )
    assert first.untouched
    turn = bench.send(gzip.compress(json.dumps({"messages": [user("a"), assistant("Hi.")]}).encode()), headers=headers)
    assert turn.reasoning() == [THOUGHT]
    assert "content-encoding" not in turn.exchange.forwarded.headers


@pytest.mark.parametrize("ending", [[], [wire.event({"error": {"message": "overloaded"}}), DONE]], ids=["cut", "error"])
@pytest.mark.parametrize("half", [{"reasoning_content": "half a th"}, {"content": "<think>half a th"}])
def test_reasoning_that_was_cut_off_is_never_stored(half, ending):
    assert not Bench().chat([user("a")], [delta(half), *ending]).outcome.stored


def test_a_reply_stopped_in_its_text_keeps_its_whole_reasoning():
    bench = Bench()
    delivery = bench.begin()
    delivery.feed(delta({"reasoning_content": THOUGHT}))
    delivery.feed(delta({"content": "Partial ans"}))
    delivery.close(clean=False)
    assert remembers(bench, "Partial ans")


@pytest.mark.parametrize("rules", ["", "rules: [{repair: call_index}]"])
@pytest.mark.parametrize("fault", ["bug", "store", "event", "response", "nesting"])
def test_whatever_goes_wrong_the_client_gets_every_byte_and_the_log_no_text(fault, rules, monkeypatch, caplog):
    def fail(*_):
        raise KeyError("private words")

    bench, chunks = Bench(rules), chat_stream("private words " * 40, "", call(), size=200)
    if fault == "bug":
        monkeypatch.setattr(ChatAssembler, "add", fail)
    elif fault == "store":
        monkeypatch.setattr(bench.relay.store, "put", fail)
    elif fault == "nesting":
        chunks.insert(2, b"data: " + b"[" * 5000 + b"]" * 5000 + b"\n\n")
    else:
        monkeypatch.setattr(limits, {"event": "EVENT", "response": "BODY"}[fault], 200)
    data = b"".join(chunks)
    turn = bench.chat([user("a")], [data[at : at + 37] for at in range(0, len(data), 37)])
    assert turn.delivered.body == data
    assert len(caplog.records) == 1
    assert ("could not be stored" if fault == "store" else "passes unread") in caplog.text
    assert "private" not in caplog.text


@pytest.mark.parametrize("coding", ["gzip", "br", "zstd"])
def test_a_decompression_bomb_passes_unread(coding, monkeypatch, caplog):
    monkeypatch.setattr(limits, "EVENT", 2**20)
    bomb = CODINGS[coding](b"data: " + b"a" * 2**23)
    delivery = Bench().begin(**{"content-encoding": coding})
    assert (delivery.feed(bomb), delivery.feed(b"more")) == (bomb, b"more")
    assert "decompressed body is over the limit of 1 MiB" in caplog.text


@pytest.mark.parametrize("coding", ["gzip", "unheard-of"])
def test_what_does_not_decompress_passes_unread(coding):
    turn = Bench().send({"messages": []}, [STREAM], reply_headers={"content-type": SSE, "content-encoding": coding})
    assert turn.delivered.body == STREAM and turn.outcome.fault
