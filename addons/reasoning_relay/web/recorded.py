"""Fixtures as flows to look at."""

from collections.abc import Iterator
from pathlib import Path

from mitmproxy import connection, http

from ..core.dialects import dialect_for
from ..core.rules.policy import RuleBook, Target
from ..fixtures.capture import Capture
from ..fixtures.format import find_fixtures, read_fixture, url_of
from .reply import assemble


def load_flows(path: Path, book: RuleBook) -> Iterator[tuple[http.HTTPFlow, Capture]]:
    for file in find_fixtures([path.expanduser()]):
        for capture in read_fixture(file).captures:
            sent = capture.sent
            capture.policy = book.policy(Target(sent.host, sent.port, sent.path, capture.report.model))
            if capture.status == 200 and (dialect := dialect_for(capture.forwarded.path)):
                assembler = assemble(dialect, capture.policy, b"".join(capture.chunks))
                capture.calls = [call.name for reply in assembler.replies() for call in reply.calls]
                capture.failed = bool(assembler.error) or not assembler.ended
            yield _flow_of(capture), capture


def _flow_of(capture: Capture) -> http.HTTPFlow:
    request = capture.forwarded
    client = connection.Client(peername=("", 0), sockname=("", 0), timestamp_start=request.time)
    flow = http.HTTPFlow(client, connection.Server(address=(request.host, request.port)))
    flow.request = http.Request.make("POST", url_of(request), request.body)
    flow.request.headers.update(request.headers)
    flow.response = http.Response.make(capture.status, b"".join(capture.chunks), dict(capture.headers))
    flow.timestamp_created = flow.request.timestamp_start = flow.request.timestamp_end = request.time
    flow.response.timestamp_start = flow.response.timestamp_end = request.time + (capture.first_token or 0)
    flow.metadata["reasoning"] = f"loop {capture.report.loop}"
    return flow
