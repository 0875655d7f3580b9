"""Requests and stores at their limits of size."""

import time
from contextlib import closing

import pytest

from reasoning_relay import store
from reasoning_relay.core.wire import limits
from tests.support.proxy import until
from tests.support.stores import Loop, noise, record, stats
from tests.support.wire import CHAT, assistant, call, chat_stream, result, user

URL = f"http://llm.test{CHAT}"


def test_a_request_with_50_mb_of_images_is_restored(shared):
    proxy, upstream = shared
    made = call()
    question = user([{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 5_000_000}}] * 10)
    upstream.script(chat_stream("R", "", made), chat_stream())
    proxy.chat(URL, [question])
    proxy.chat(URL, [question, assistant("", made), result(made)])
    assert upstream.received[-1].body["messages"][:2] == [question, assistant("", made, reasoning_content="R")]


@pytest.mark.parametrize("chunked", [True, False])
def test_a_request_over_the_limit_goes_on_as_it_is(shared, chunked):
    proxy, upstream = shared
    parts = [b'{"messages": [{"role": "assistant", "content": "', *[b"a" * 2**20] * (limits.BODY // 2**20 + 1), b'"}]}']
    upstream.script(b"{}")
    before = len(proxy.log)
    assert proxy.send("http://api.deepseek.com/chat/completions", parts if chunked else b"".join(parts)).status == 200
    assert len(upstream.received[0].raw) == sum(map(len, parts))
    assert "passes untouched: it is over the limit" in proxy.log[before:]


def test_old_replies_go_and_the_size_levels_off(start_proxy, upstream, tmp_path):
    path = tmp_path / "store.db"
    with closing(store.connect(str(path))) as backend:
        backend.put([record(n, noise(n)) for n in range(500)], time.time() - 7200)
    proxy = start_proxy(reasoning_store=path, reasoning_max_age="1h", reasoning_max_size="400kB")
    until(lambda: stats(path).replies == 0, "the old replies to go")
    live = Loop(upstream, "live")
    for round in range(2):
        for n in range(10):
            Loop(upstream, f"{round} {n}", size=100_000).step(proxy)
            assert live.step(proxy)
        until(lambda: stats(path).size <= 400_000, "the size to fall")
    proxy.stop()
    assert path.stat().st_size <= 550_000
    before = live.forwarded["messages"]
    assert live.step(start_proxy(reasoning_store=path))
    assert live.forwarded["messages"][: len(before)] == before
