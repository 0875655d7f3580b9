"""Fixtures as flows to look at."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from mitmproxy import connection, http

from ..core.capture import Capture
from ..core.dialects import dialect_for
from ..core.response import Reading, read_body
from ..core.rules.policy import RuleBook, Target
from ..fixtures.format import find_fixtures, read_fixture, url_of


def load_flows(path: Path, book: RuleBook) -> Iterator[tuple[http.HTTPFlow, Capture]]:
    for file in find_fixtures([path.expanduser()]):
        for capture in read_fixture(file).captures:
            sent = capture.sent
            policy, outcome = (
                book.policy(Target(sent.host, sent.port, sent.path, capture.report.model)),
                capture.outcome,
            )
            if outcome.status == 200 and (dialect := dialect_for(capture.forwarded.path)):
                read = read_body(Reading(dialect, policy), b"".join(outcome.chunks))
                outcome = replace(outcome, replies=read.replies, ended=read.ended, error=read.error)
            yield _flow_of(capture), replace(capture, policy=policy, outcome=outcome)


def _flow_of(capture: Capture) -> http.HTTPFlow:
    request = capture.forwarded
    client = connection.Client(peername=("", 0), sockname=("", 0), timestamp_start=request.time)
    flow = http.HTTPFlow(client, connection.Server(address=(request.host, request.port)))
    flow.request = http.Request.make("POST", url_of(request), request.body)
    flow.request.headers.update(request.headers)
    flow.response = http.Response.make(
        capture.outcome.status, b"".join(capture.outcome.chunks), dict(capture.outcome.headers)
    )
    flow.timestamp_created = flow.request.timestamp_start = flow.request.timestamp_end = request.time
    flow.response.timestamp_start = flow.response.timestamp_end = request.time + (capture.outcome.first_token or 0)
    flow.metadata["reasoning"] = f"loop {capture.report.loop}"
    return flow
