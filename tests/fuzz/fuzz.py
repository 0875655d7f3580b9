"""Coverage-guided fuzzing: `uv run --with atheris python -m tests.fuzz.fuzz TARGET -max_total_time=120 CORPUS`."""

import contextlib
import json
import logging
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["reasoning_relay"]):
    from reasoning_relay.core.rules.reader import RulesError, parse_rules
    from reasoning_relay.core.wire.limits import Unreadable
    from reasoning_relay.fixtures.format import FixtureError, parse_fixture
    from reasoning_relay.fixtures.replay import replay
    from tests.support.bench import Bench, rule_book

from tests.support.proxy import ROOT
from tests.support.wire import CHAT, user

TARGETS = [
    {},
    {"path": "/api/chat"},
    {"path": "/v1/responses"},
    {"path": "/v1/messages"},
    {"host": "api.anthropic.com", "model": "claude-opus-5-5", "path": CHAT},
    {"rules": "rules: [{repair: [call_index, list_content, opening_tag], cumulative: true, on_miss: x}]"},
]


def stream(data):
    """A response may be unreadable, but must not trip a bug, and unless it is rewritten must arrive whole."""
    options, size, body = TARGETS[data[0] % len(TARGETS)], data[1] + 1, data[2:]
    turn = Bench(**options).chat([user("a")], [body[at : at + size] for at in range(0, len(body), size)])
    assert ".py:" not in turn.outcome.fault, turn.outcome.fault
    assert turn.outcome.delivered or turn.delivered.body == body


def request(data):
    with contextlib.suppress(Unreadable):
        if exchange := Bench(**TARGETS[data[0] % len(TARGETS)]).open(data[2:]):
            json.loads(exchange.forwarded.body)


def rules(data):
    with contextlib.suppress(RulesError):
        parse_rules(data[2:], "fuzz.yaml")


def fixture(data):
    with contextlib.suppress(FixtureError):
        replay(parse_fixture(data[2:], "fuzz"), rule_book(), "fuzz")


def seeds(target):
    for path in sorted(ROOT.glob("flows/*.json")):
        captures = parse_fixture(path.read_bytes(), path.name).captures
        yield from {
            stream: [b"".join(capture.chunks) for capture in captures[:2]],
            request: [captures[-1].sent.body, captures[-1].forwarded.body],
            rules: [b"rules:\n" + part for part in (ROOT / "rules.yaml").read_bytes().split(b"\n\n")],
            fixture: [path.read_bytes()],
        }[target]


if __name__ == "__main__":
    logging.disable()
    target, corpus = {f.__name__: f for f in (stream, request, rules, fixture)}[sys.argv.pop(1)], Path(sys.argv[-1])
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(set(seeds(target))):
        for kind in range(len(TARGETS)):
            (corpus / f"{number}-{kind}").write_bytes(bytes([kind, 200]) + seed)
    atheris.Setup(sys.argv, lambda data: len(data) < 2 or target(data))
    atheris.Fuzz()
