"""The default store under a real mitmdump."""

import sqlite3
from contextlib import closing

from tests.support.proxy import Proxy, cli, until
from tests.support.stores import HEALTH, METRICS, Loop, health, metrics, stats


def test_a_running_relay_stops_serving_what_was_forgotten(start_proxy, upstream):
    proxy = start_proxy()
    ann, bob = (Loop(upstream, name, headers={"X-OpenWebUI-User-Id": name}) for name in ("ann", "bob"))
    assert ann.step(proxy) and bob.step(proxy)
    until(lambda: stats(proxy.store).replies == 2, "both replies")
    assert cli("forget", "--store", proxy.store, "--user", "ann").stdout == "forgot 1 reply\n"
    until(lambda: not ann.step(proxy), "the relay to forget")
    assert ann.restored[0] is None and bob.step(proxy)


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
    assert not any(word in text for word in ("private", "thought", "sk-test", "model-a"))
    assert len(upstream.received) == 3 and health(proxy) == 200


def test_health_and_metrics_need_the_proxys_password(start_proxy):
    proxy = start_proxy(proxyauth="ann:secret")
    for path in (HEALTH, METRICS):
        url = f"http://127.0.0.1:{proxy.port}{path}"
        assert proxy.send(url).status == 407
        assert proxy.send(url, headers={"Proxy-Authorization": "Basic YW5uOnNlY3JldA=="}).status == 200
