"""mitmweb's row, transcript and Diff agree on what the relay has changed, in every recording of `flows/`."""

import re

import pytest

from reasoning_relay.fixtures.exchanges import bodies_of
from reasoning_relay.fixtures.format import read_fixture
from reasoning_relay.fixtures.replay import replay
from reasoning_relay.web.changes import changes, diff, messages_of, name_steps
from reasoning_relay.web.recorded import load_flows
from reasoning_relay.web.story import story
from reasoning_relay.web.transcript import opening_of, transcript
from tests.support.bench import rule_book
from tests.support.proxy import ROOT

FIXTURES = sorted((ROOT / "flows").glob("*.flow.json"))


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.name)
def test_row_transcript_and_diff_name_the_same_steps(path):
    for flow, capture in load_flows(path, rule_book()):
        row, in_diff, changed = story(flow, capture)[0], diff(capture), "\n".join(changes(capture))
        text = transcript(messages_of(capture)[1], "", capture.report, None, opening_of(capture))
        sent, forwarded = bodies_of(capture)
        assert (sent == forwarded) == ("The body is the same." in in_diff) == bool(re.search("changed +nothing", text))
        for name in ("restored", "brought", "filled"):
            steps = list(map(int, re.findall(rf"(?m)^step (\d+) +\W*{name.upper()}", text)))
            assert re.findall(rf" · {name} (\d+)", row) == [str(len(steps))] * bool(steps)
            if name != "brought":
                wording = {"restored": "of reasoning to", "filled": "a filler to"}[name]
                assert re.findall(f"(?m){wording} (.*)$", changed) == [name_steps(steps)] * bool(steps)
        additions = re.findall(r"(?m)^(?:\+  reasoning|(?:messages|input)\[\d+\].*\n(?:- .*\n)?\+ )", in_diff)
        assert bool(additions) == bool(re.search("restored|filler|moved", changed))


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.name)
def test_a_recording_shows_the_same_steps_as_unchanged_as_live_traffic(path):
    live = replay(read_fixture(path), rule_book(), path.name)[0].captures
    loaded = [capture for _, capture in load_flows(path, rule_book())]
    for sides in zip(live, loaded, strict=True):
        first, second = ([verdict.is_unchanged for verdict in one.report.verdicts] for one in sides)
        assert first == second
