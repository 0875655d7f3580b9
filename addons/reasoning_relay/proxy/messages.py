"""Between mitmproxy's messages and the core's values, and the errors that the relay itself answers with."""

import time
from collections.abc import Sequence

from mitmproxy import http
from mitmproxy.net.http.status_codes import RESPONSES

from ..core.dialects import api_for
from ..core.model import Headers, Request, Response
from ..core.wire.jsontext import encode, to_bytes

_KINDS = {400: "invalid_request_error", 403: "permission_error"}


def headers_of(message: http.Message) -> Headers:
    headers: Headers = {}
    for raw_name, raw_value in message.headers.fields:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode(errors="surrogateescape")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def request_of(request: http.Request) -> Request:
    body = request.raw_content or b""
    return Request(request.scheme, request.host, request.port, request.path, headers_of(request), body, time.time())


def update_request(request: http.Request, old: Request, new: Request) -> None:
    if new.target != request.path:
        request.path = new.target
    _update(request, old, new)


def update_response(response: http.Response, old: Response, new: Response) -> None:
    if new.status != old.status:
        response.status_code, response.reason = new.status, RESPONSES.get(new.status, "")
    _update(response, old, new)


def replace_head(flow: http.HTTPFlow, new: Response) -> None:
    """For a stream whose headers have not gone out, and whose body is to be the new one's."""
    response = flow.response
    assert response
    if flow.request.is_http11:  # a retry on this connection would wait for the provider to end the old stream
        response.headers["connection"] = "close"
    response.status_code, response.reason = new.status, RESPONSES.get(new.status, "")
    for name in ("transfer-encoding", "content-encoding"):
        response.headers.pop(name, None)
    response.headers.update(new.headers | {"content-length": str(len(new.body))})


def _update[T: (Request, Response)](message: http.Message, old: T, new: T) -> None:
    """Only what differs, so that the other headers keep their case and order."""
    for name in old.headers.keys() - new.headers.keys():
        del message.headers[name]
    for name, value in new.headers.items():
        if old.headers.get(name) != value:
            message.headers[name] = value
    if new.body != old.body:
        message.raw_content = new.body
        if "content-length" in old.headers:
            message.headers["content-length"] = str(len(new.body))


def keep_stream(response: http.Response, chunks: Sequence[bytes] | None) -> None:
    """Ends a stream, and leaves what the provider sent for mitmweb to show."""
    response.stream = True  # lets go of the stream function, as mitmweb keeps the flow
    if chunks is not None:
        response.headers.pop("content-encoding", None)  # they are decompressed, as a cut stream has no trailer
        response.raw_content = b"".join(chunks)


def drop_length_and_coding(flow: http.HTTPFlow) -> None:
    """For a body that is rewritten as it streams. HTTP/2 needs no length, and HTTP/1.0 ends by closing."""
    assert flow.response
    flow.response.headers.pop("content-encoding", None)
    if flow.response.headers.pop("content-length", None) and flow.request.is_http11 and flow.response.is_http11:
        flow.response.headers["transfer-encoding"] = "chunked"


def error_response(path: str, status: int, message: str) -> http.Response:
    """On a model API's path it has that API's shape, so that a client shows the message. Elsewhere it is text."""
    if api := api_for(path):
        body = to_bytes(api.error(message, _KINDS.get(status, "api_error")))
        return http.Response.make(status, body, {"content-type": "application/json"})
    return http.Response.make(status, encode(message + "\n"), {"content-type": "text/plain; charset=utf-8"})


def refuse(flow: http.HTTPFlow, status: int, message: str) -> None:
    """Answers a request in place of its server."""
    answer(flow, error_response(flow.request.path, status, message))


def answer(flow: http.HTTPFlow, response: http.Response) -> None:
    flow.response = response
    flow.request.stream = False  # mitmproxy cannot both answer a request and stream it
