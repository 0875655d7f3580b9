"""Errors that the relay itself answers with."""

from mitmproxy import http

from ..core.dialects import api_for
from ..core.wire.jsontext import encode, to_bytes

_KINDS = {400: "invalid_request_error", 403: "permission_error", 404: "not_found_error"}


def error_response(path: str, status: int, message: str, param: str | None = None) -> http.Response:
    """On a model API's path it has that API's shape, so that a client shows the message. Elsewhere it is text."""
    if api := api_for(path):
        body = to_bytes(api.error(message, _KINDS.get(status, "api_error"), param))
        return http.Response.make(status, body, {"content-type": "application/json"})
    return http.Response.make(status, encode(message + "\n"), {"content-type": "text/plain; charset=utf-8"})


def refuse(flow: http.HTTPFlow, status: int, message: str, param: str | None = None) -> None:
    """Answers a request in place of its server."""
    answer(flow, error_response(flow.request.path, status, message, param))


def answer(flow: http.HTTPFlow, response: http.Response) -> None:
    flow.response = response
    flow.request.stream = False  # mitmproxy cannot both answer a request and stream it
