"""Errors in the shape that an OpenAI client reads."""

from ..jsontext import dumps, encode, loads, mapping, string
from ..values import Json, Object, Response


def error_object(message: str, kind: str, param: str | None = None) -> Object:
    return {"error": {"message": message, "type": kind, "param": param, "code": None}}


def from_provider(error: Json) -> Object:
    error = mapping(error)
    return error_object(string(error.get("message")) or "the provider failed", string(error.get("type")) or "api_error")


def translate_error(body: bytes) -> bytes | None:
    """None for what is not the provider's own error, such as a gateway's page."""
    try:
        error = mapping(loads(body)).get("error")
    except ValueError:
        return None
    return encode(dumps(from_provider(error))) if isinstance(error, dict) else None


class Untranslatable(Exception):
    """The request asks for something that the Messages API cannot do."""

    def __init__(self, param: str, cause: str) -> None:
        self.param, self.cause = param, cause

    def response(self) -> Response:
        message = f"reasoning-relay cannot send this request to the Messages API: `{self.param}` {self.cause}."
        body = encode(dumps(error_object(message, "invalid_request_error", self.param)))
        return Response(400, {"content-type": "application/json"}, body)
