"""Recorded conversations with a value or two of the wrong type: the relay may give up on them, but must not trip."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from reasoning_relay.fixtures.exchanges import url_of
from reasoning_relay.fixtures.format import read_fixture
from tests.support.bench import Bench
from tests.support.proxy import ROOT

CONVERSATIONS = [read_fixture(path).captures for path in sorted(ROOT.glob("flows/*.flow.json"))]
ODD = [None, True, -1, 1.5, "", "x", "\ud83d", [], [None], [[]], ["x"], {}, [{}], {"type": []}, [{"type": {}}]]


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        if key != "parameters":
            yield value, key
            yield from slots(value[key])


def spoil(value, random):
    for holder, key in random.sample(list(slots(value)), 2):
        holder[key] = json.loads(json.dumps(random.choice(ODD)))
    return value


@settings(max_examples=400)
@given(st.sampled_from(range(len(CONVERSATIONS))), st.randoms(use_true_random=True))
def test_wrong_types_trip_nothing(number, random):
    bench, captures = Bench(), CONVERSATIONS[number]
    target = random.randrange(len(captures) * 3)
    for at, capture in enumerate(captures):
        body, lines = json.loads(capture.sent.body), b"".join(capture.outcome.chunks).splitlines(keepends=True)
        if target == at * 3:
            spoil(body, random)
        elif target == at * 3 + 1 and capture.sent.path == capture.forwarded.path:
            body = spoil(json.loads(capture.forwarded.body), random)  # as from a client that sends reasoning itself
        elif target == at * 3 + 2:
            events = {n: json.loads(line[line.index(b"{") :]) for n, line in enumerate(lines) if b"{" in line}
            spoil(events, random)
            for n, event in events.items():
                lines[n] = lines[n][: lines[n].index(b"{")] + json.dumps(event).encode() + b"\n"
        if bench.open(body, url := url_of(capture.sent)):
            turn = bench.send(
                body, lines, url=url, status=capture.outcome.status, reply_headers=capture.outcome.headers
            )
            assert isinstance(turn.body, dict)
            assert ".py:" not in turn.outcome.fault, turn.outcome.fault
