"""Fixtures as flows to look at."""

from collections.abc import Iterator
from pathlib import Path

from mitmproxy import connection, http

from ..core.dialects import dialect_for
from ..fixtures.capture import Capture
from ..fixtures.format import read_fixture, url_of
from ..fixtures.replay import find_fixtures
from .views import assemble


def load_flows(path: Path) -> Iterator[tuple[http.HTTPFlow, Capture]]:
    for file in find_fixtures([path]):
        for capture in read_fixture(file).captures:
            request, body = capture.forwarded, b"".join(capture.chunks)
            client = connection.Client(peername=("", 0), sockname=("", 0), timestamp_start=request.time)
            flow = http.HTTPFlow(client, connection.Server(address=(request.host, request.port)))
            flow.request = http.Request.make("POST", url_of(request), request.body)
            flow.request.headers.update(request.headers)
            flow.response = http.Response.make(capture.status, body, dict(capture.headers))
            flow.request.timestamp_start = flow.request.timestamp_end = request.time
            flow.response.timestamp_start = flow.response.timestamp_end = request.time + (capture.first_token or 0)
            flow.metadata["reasoning"] = f"loop {capture.report.loop}"
            if capture.status == 200 and (dialect := dialect_for(request.path)):
                assembler = assemble(dialect, body, streamed=True)
                capture.calls = [call.name for reply in assembler.replies() for call in reply.calls]
                capture.failed = bool(assembler.error) or not assembler.ended
            yield flow, capture
