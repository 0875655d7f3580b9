"""Errors that the relay itself answers with."""

from mitmproxy import http

from ..core.dialects import api_for
from ..core.jsontext import dumps, encode

_KINDS = {400: "invalid_request_error", 403: "permission_error", 404: "not_found_error"}


def error_response(path: str, status: int, message: str) -> http.Response:
    """On a model API's path it has that API's shape, so that a client shows the message. Elsewhere it is text."""
    if api := api_for(path):
        body = dumps(api.error(message, _KINDS.get(status, "api_error")))
        return http.Response.make(status, encode(body), {"content-type": "application/json"})
    return http.Response.make(status, encode(message + "\n"), {"content-type": "text/plain; charset=utf-8"})


def refuse(flow: http.HTTPFlow, status: int, message: str) -> None:
    """Answers a request in place of its server."""
    answer(flow, error_response(flow.request.path, status, message))


def answer(flow: http.HTTPFlow, response: http.Response) -> None:
    flow.response = response
    flow.request.stream = False  # mitmproxy cannot both answer a request and stream it
