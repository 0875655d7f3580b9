"""Stopping the relay and reloading its script, with replies in flight."""

import shutil
import signal
import socket
import threading
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.loops import THOUGHT, loop
from tests.support.proxy import ROOT, read_until, until
from tests.support.upstream import Answer, held
from tests.support.wire import DONE, reasoning_in


@pytest.fixture
def gate():
    yield (event := threading.Event())
    event.set()


def begin(proxy, upstream, run, gate, **options):
    """Returns the connection and the response, once the first token has come."""
    upstream.script(Answer(held(run.streams[0][:2], run.streams[0][2:], gate)))
    connection = proxy.open(run.url, run.bodies[0], **options)
    response = connection.getresponse()
    read_until(response, b"\n\n")
    return connection, response


def test_sigterm_lets_a_reply_finish_and_be_stored_but_starts_no_other(start_proxy, upstream, gate):
    proxy, run = start_proxy(via=upstream), loop()
    connection, response = begin(proxy, upstream, run, gate)
    proxy.process.terminate()
    proxy.await_log("stopping: 1 running")
    for url in (run.url, "https://api.deepseek.com/v1/chat/completions"):
        late = proxy.send(url, run.bodies[0])
        assert late.status == 503 and "shutting down" in late.json["error"]["message"]
    gate.set()
    with closing(connection):
        assert response.read().endswith(DONE)
        assert proxy.process.wait(20) == 0  # an idle connection does not hold it up
    run.through(start_proxy(via=upstream), upstream, steps=[1])
    assert reasoning_in(upstream.received[-1].body) == [THOUGHT]


def test_sigterm_waits_for_a_tunnel_too(start_proxy, upstream, authority, gate):
    proxy, run = start_proxy(via=upstream), loop()
    run.url = run.url.replace("http:", "https:")
    connection, response = begin(proxy, upstream, run, gate, trust=authority.certificate)
    proxy.process.terminate()
    proxy.await_log("stopping: 1 running")
    gate.set()
    with closing(connection):
        assert response.read().endswith(DONE)
    assert proxy.process.wait(20) == 0


@pytest.mark.parametrize("second", [signal.SIGTERM, signal.SIGINT, None])
def test_a_second_signal_or_the_time_limit_ends_the_wait(start_proxy, upstream, gate, second):
    proxy = start_proxy(via=upstream, reasoning_drain="1h" if second else "0.1s")
    connection, _ = begin(proxy, upstream, loop(), gate)
    with closing(connection):
        proxy.process.terminate()
        proxy.await_log("stopping: 1 running")
        if second:
            proxy.process.send_signal(second)
        assert proxy.process.wait(20) == 0
    assert ("1 cut off" in proxy.log) == (second is None)


@pytest.mark.parametrize("web", [False, True], ids=["mitmdump", "mitmweb"])
def test_a_reload_of_the_script_loses_nothing(start_proxy, upstream, tmp_path, gate, web):
    script, rules = Path(shutil.copy(ROOT / "addons" / "reasoning.py", tmp_path)), tmp_path / "rules.yaml"
    rules.write_text("rules:\n")
    proxy = start_proxy("-s", script, via=upstream, addon=False, web=web, reasoning_rules=rules)
    runs = [loop("chat"), loop("bridged")]
    running = [begin(proxy, upstream, run, gate) for run in runs]
    rules.write_text("rules:\n- on_mis: x\n")
    script.write_text(script.read_text() + "print('loaded again')\n")
    until(lambda: "loaded again" in proxy.log, "the reload")
    gate.set()
    for run, (connection, response) in zip(runs, running, strict=True):
        with closing(connection):
            rest = response.read()
        assert rest.endswith(DONE) and b"content_block" not in rest
        run.through(proxy, upstream, steps=[1])
        assert THOUGHT.encode() in upstream.received[-1].raw
    assert "Traceback" not in proxy.log and proxy.log.count("reasoning-relay is running") == 1
    if web:
        assert all(flow["comment"] for flow in proxy.web("GET", "/flows"))


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_with_connections_open_leaves_a_clean_log(start_proxy, upstream, gate, how):
    proxy = start_proxy(via=upstream, reasoning_drain="0.2s")
    with socket.create_connection(("127.0.0.1", proxy.port)), closing(begin(proxy, upstream, loop(), gate)[0]):
        proxy.process.send_signal(how)
        assert proxy.process.wait(20) == 0
    assert "Traceback" not in proxy.log and "Error" not in proxy.log
