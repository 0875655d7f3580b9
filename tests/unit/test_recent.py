"""Taking over the last step's reading must never change what is read."""

import json

import pytest

from reasoning_relay.core.healing import Lessons
from reasoning_relay.core.reading import read_request
from reasoning_relay.core.recent import Recent
from reasoning_relay.fixtures.format import read_fixture, url_of
from tests.support.bench import request, rule_book
from tests.support.proxy import ROOT
from tests.support.wire import assistant, call, result, user

PADDING = user("é " * 10_000)


def read(url, bodies, recent):
    readings = [read_request(request(url, body), rule_book(), Lessons(), recent) for body in bodies]
    for reading in readings:
        reading.history.locate([])
    return readings


def essence(reading):
    history, body = reading.history, reading.document.value
    edited = reading.document.render(
        {key: list(value) if isinstance(value, list) else value for key, value in body.items()}
    )
    return body, edited, history.messages, history.replies, history.call_keys, history.places


@pytest.mark.parametrize("path", sorted(ROOT.glob("flows/*.flow.json")), ids=lambda path: path.name)
@pytest.mark.parametrize("side", ["sent", "forwarded"])
def test_it_reads_as_if_afresh(path, side):
    requests = [getattr(capture, side) for capture in read_fixture(path).captures]
    bodies = []
    for number, body in enumerate(json.loads(made.body) for made in requests):
        key = "input" if "input" in body else "messages"
        items = [PADDING, *body[key]]
        # Cut at each item, so also inside a reply that spans several; and with a preamble that changes after the list.
        for end in range(1, len(items) + 1):
            whole = {"model": body["model"], key: items[:end], "system": str(number), "instructions": str(end // 4)}
            bodies.append(json.dumps(whole, ensure_ascii=False).encode())
    url = url_of(requests[0])
    assert list(map(essence, read(url, bodies, Recent()))) == list(map(essence, read(url, bodies, None)))


def test_the_next_step_takes_over_the_last_one_s_messages():
    made = call()
    bodies = [{"messages": [PADDING]}, {"messages": [PADDING, assistant("", made), result(made)]}]
    first, second = read("https://llm.test/v1/chat/completions", bodies, Recent())
    assert second.history.messages[0] is first.history.messages[0]
