"""The recorder: what it leaves out, its process for patterns, and requests that overlap."""

import json
import re
import subprocess
from contextlib import closing
from dataclasses import replace
from itertools import chain
from urllib.parse import urljoin

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reasoning_relay.core.exchange import Capture
from reasoning_relay.fixtures import record as recording
from reasoning_relay.fixtures import writer_process
from reasoning_relay.fixtures.format import read_fixture
from reasoning_relay.fixtures.record import Recorder
from reasoning_relay.fixtures.replay import replay
from tests.support.bench import Bench, rule_book
from tests.support.loops import KINDS, loop, record
from tests.support.wire import assistant, chat_stream, error, user
from tests.unit.test_scrubbing import readable, replayed

ENDLESS = "(a+)+b"
DEMAND = error("The `reasoning_content` in the thinking mode must be passed back to the API.")


def recorder_in(folder, *patterns):
    return closing(Recorder(folder / "salt", list(map(re.compile, patterns))))


@pytest.fixture
def started(monkeypatch):
    """The processes that have been started."""
    processes, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: processes.append(start(*a, **k)) or processes[-1])
    return processes


def test_only_patterns_need_a_process_and_they_can_change_mid_chat(tmp_path, started):
    first, second = loop(result="zzyzx").captures()
    with recorder_in(tmp_path) as recorder:
        recorder.append(tmp_path, first)
        recorder.flush()
        assert started == []
        recorder.patterns = [re.compile("zzyzx")]
        recorder.append(tmp_path, second)
    [path] = tmp_path.glob("*.flow.json")
    assert "zzy" not in readable(path) and replayed(path) == ["restored"]
    assert [process.returncode for process in started] == [0]


def test_saving_goes_through_that_process_too(tmp_path, started):
    with recorder_in(tmp_path, "zzyzx") as recorder:
        for kind in KINDS:
            recorder.save(tmp_path / kind, loop(kind, thought="The word is zzyzx.").captures())
    assert len(started) == 1
    for kind in KINDS:
        assert "zzy" not in readable(tmp_path / kind) and replayed(tmp_path / kind) == ["restored"]


def test_a_process_that_was_killed_is_replaced(tmp_path, started):
    with recorder_in(tmp_path, "zzyzx") as recorder:
        for capture in loop().captures():
            recorder.append(tmp_path, capture)
            recorder.flush()
            started[-1].kill()
            started[-1].wait()
    assert len(read_fixture(*tmp_path.glob("*.flow.json")).captures) == 2


def test_an_endless_pattern_writes_nothing_and_does_not_hold_up_the_stop(tmp_path, monkeypatch, caplog, started):
    for module in (recording, writer_process):
        monkeypatch.setattr(module, "TIME_LIMIT", 0.1)
    with recorder_in(tmp_path, ENDLESS) as recorder:
        for number in range(50):
            recorder.save(tmp_path / f"{number}.flow.json", loop(question="a" * 100).captures()[:1])
    assert "0.flow.json was not written: the patterns" in caplog.text and "still wait are not recorded" in caplog.text
    assert list(tmp_path.glob("*.flow.json")) == [] and len(started) < 50


def test_saving_leaves_out_tasks_and_refuses_a_temporary_chat(tmp_path):
    captures = loop().captures()
    with recorder_in(tmp_path) as recorder:
        recorder.save(tmp_path / "a", [replace(captures[0], task="title"), *captures])
        with pytest.raises(OSError, match="temporary chats"):
            recorder.save(tmp_path / "b", loop().captures(headers={"X-OpenWebUI-Chat-Id": "temporary:1"}))
    assert len(read_fixture(tmp_path / "a").captures) == 2 and not (tmp_path / "b").exists()


def client(bench, provider, captures):
    """Follows redirects. It pauses after each request has come, and after each response."""
    url, history = bench.url, [user("A"), assistant("B"), user("C")]
    while url:
        exchange = bench.chat(history, url=url, headers={"X-OpenWebUI-Chat-Id": "1"}).exchange
        yield
        status, response = provider(json.loads(exchange.forwarded.body))
        delivered, outcome = bench.deliver(exchange, response, status)
        captures.append(Capture.of(exchange, outcome))
        url = delivered.status == 307 and urljoin(url, delivered.headers["location"])
        yield


def demands_reasoning(body):
    return (200, chat_stream("Hm.", "Healed.")) if "reasoning_content" in body["messages"][1] else (400, DEMAND)


def refuses_every_change(body):
    is_changed = "thinking" in body or "reasoning_content" in body["messages"][1]
    return (400, error("No.")) if is_changed else (200, chat_stream("Hm.", "Healed."))


@pytest.mark.parametrize(
    ("provider", "host", "model"),
    [(demands_reasoning, "llm.test", "m"), (refuses_every_change, "api.moonshot.ai", "kimi-k2.6")],
)
@settings(max_examples=40)
@given(turns=st.lists(st.booleans(), min_size=12, max_size=12))
def test_one_request_twice_replays_however_the_two_overlap(tmp_path_factory, provider, host, model, turns):
    bench, captures = Bench(host=host, model=model), []
    clients = [client(bench, provider, captures) for _ in range(2)]
    for turn in turns:
        next(clients[turn], None)
    for _ in chain(*clients):
        pass
    fixture = read_fixture(record(tmp_path_factory.getbasetemp() / "twice.flow.json", captures))
    statuses = [made.outcome.status for made in captures]
    assert statuses[0] == 400 and statuses.count(200) == 2
    assert replay(fixture, bench.book, "a")[1] == []


def test_replay_still_notices_that_a_refusal_teaches_something_else(tmp_path):
    captures = []
    for _ in client(Bench(), demands_reasoning, captures):
        pass
    rules = "errors: [{text: must be passed back, means: missing, learn: {field: reasoning, on_miss: '?'}}]"
    _, differences = replay(read_fixture(record(tmp_path / "a.flow.json", captures)), rule_book(rules), "a")
    assert differences[0].startswith("exchange 2, forwarded request: messages[1].reasoning")
