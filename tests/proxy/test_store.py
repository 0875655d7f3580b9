"""The default store under a real mitmdump."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.proxy import Proxy, cli, until
from tests.support.stores import HEALTH, METRICS, Loop, RawSqlite, health, metrics, stats, zero_part_of_a_page


def test_a_running_relay_stops_serving_what_was_forgotten(start_proxy, upstream):
    proxy = start_proxy()
    ann, bob = (Loop(upstream, name, headers={"X-OpenWebUI-User-Id": name}) for name in ("ann", "bob"))
    assert ann.step(proxy) and bob.step(proxy)
    until(lambda: stats(proxy.store).replies == 2, "both replies")
    assert cli("forget", "--store", proxy.store, "--user", "ann").stdout == f"forgot 1 reply in {proxy.store}\n"
    until(lambda: not ann.step(proxy), "the relay to forget")
    assert ann.restored[0] is None and bob.step(proxy)


def test_forget_says_that_the_relay_uses_another_store(start_proxy, upstream, tmp_path):
    proxy = start_proxy(reasoning_store=tmp_path / "other.db")
    stats(proxy.store)  # the default file, from an earlier run
    assert Loop(upstream).step(proxy)
    until(lambda: stats(tmp_path / "other.db").replies, "the reply")
    printed = cli("forget", "--all", env={"XDG_DATA_HOME": str(tmp_path / "data")}).stdout
    assert f"forgot 0 replies in {proxy.store}\n" in printed and "it uses another" in printed
    assert "relays:   1 running" in cli("stats", "--store", tmp_path / "other.db").stdout


def test_forget_leaves_others_their_temporary_chats(start_proxy, upstream):
    proxy = start_proxy()
    ann, bob = (
        Loop(upstream, name, headers={"X-OpenWebUI-User-Id": name, "X-OpenWebUI-Chat-Id": f"local:{name}"})
        for name in ("ann", "bob")
    )
    assert ann.step(proxy) and bob.step(proxy)
    assert cli("forget", "--store", proxy.store, "--user", "ann").stdout.startswith("forgot 0 replies")
    until(lambda: not ann.step(proxy), "the relay to forget")
    assert bob.step(proxy)


def test_a_bad_page_costs_only_the_replies_on_it(start_proxy, upstream):
    proxy, loops = start_proxy(), [Loop(upstream, n, size=2000) for n in range(100)]
    assert all(loop.step(proxy) for loop in loops)
    proxy.stop()
    with closing(RawSqlite(proxy.store)) as raw:
        texts = [text for _, text in raw.rows()]
    page = zero_part_of_a_page(proxy.store, texts[50])
    again = start_proxy()
    lost = [n for n, loop in enumerate(loops) if not loop.step(again)]
    assert lost == [n for n, text in enumerate(texts) if text in page]
    again.await_log(f"has been rebuilt; replies lost: {len(lost)}")
    until(lambda: stats(again.store).replies == 200 and health(again) == 200, "the new replies")


@pytest.mark.parametrize("lines", [1, 1000])
def test_a_file_that_is_no_store_stops_the_start_and_stays(tmp_path, confdir, lines):
    (path := tmp_path / "mine" / "rules.yaml").parent.mkdir()
    path.write_text(text := "rules: []\n" * lines)
    proxy = Proxy(tmp_path, confdir=confdir, reasoning_store=path)
    try:
        assert proxy.launch().process.wait(60) == 2
    finally:
        proxy.stop()
    assert f"{path} is not a store" in proxy.log and "Traceback" not in proxy.log
    assert list(path.parent.iterdir()) == [path] and path.read_text() == text


def test_a_newer_store_stops_the_start(tmp_path, confdir):
    proxy = Proxy(tmp_path, confdir=confdir)
    stats(proxy.store)
    with closing(sqlite3.connect(proxy.store)) as db:
        db.execute("PRAGMA user_version = 99")
    try:
        assert proxy.launch().process.wait(60) == 2
    finally:
        proxy.stop()
    [line] = [line for line in proxy.log.splitlines() if "store.db" in line]
    assert "written by a newer reasoning-relay (store format 99" in line and "Traceback" not in proxy.log


def test_health_and_metrics(start_proxy, upstream):
    proxy, loop = start_proxy(), Loop(upstream, "private words")
    base = f"http://127.0.0.1:{proxy.port}"
    assert proxy.send(base + HEALTH).body == b'{"addon": "reasoning-relay", "store": "ok"}\n'
    assert all(loop.step(proxy) for _ in range(3))
    found = metrics(proxy)
    assert sum(n for name, n in found.items() if name.startswith("requests_total")) == 3
    assert sum(n for name, n in found.items() if name.startswith('verdicts_total{verdict="restored",rule=')) == 3
    assert found["added_latency_seconds_count"] == found['added_latency_seconds_bucket{le="+Inf"}'] == 3
    assert found["added_latency_seconds_sum"] > 0
    assert (found["store_up"], found["store_errors_total"], found["unread_total"]) == (1, 0, 0)
    text = proxy.send(base + METRICS).body.decode()
    assert not any(word in text for word in ("private", "thought", "sk-test"))
    assert len(upstream.received) == 3 and health(proxy) == 200


def test_health_and_metrics_need_the_proxys_password(start_proxy):
    proxy = start_proxy(proxyauth="ann:secret")
    for path in (HEALTH, METRICS):
        url = f"http://127.0.0.1:{proxy.port}{path}"
        assert proxy.send(url).status == 407
        assert proxy.send(url, headers={"Proxy-Authorization": "Basic YW5uOnNlY3JldA=="}).status == 200
