"""Masks a request's secrets in mitmweb once it has left, and puts them back for Replay."""

import asyncio
import hashlib
import re
import secrets
from typing import Any, cast
from urllib.parse import unquote
from weakref import WeakKeyDictionary

from mitmproxy import connection, ctx, http

from ..core import tickets
from ..core.dialects import api_for
from ..core.matching.scope import PUBLIC_QUERY

_SECRET_NAME = re.compile(
    r"auth(?!-type)|key|token(?!s)|secret|passw|cookie|mail|jwt|signature|credential|^sig$|^code$", re.I
)
_NOT_SECRET = re.compile(r"^(www-|proxy-)authenticate|^sec-websocket|^access-control", re.I)
_SCHEME = re.compile(r"(Bearer|Basic) +", re.I)
_PARAMETER = re.compile(r"(?<=[?&])([^=&#]*)=([^&#]+)")
_MASK = re.compile(rb"\[masked-[0-9a-f]{10}\]")
_TICKET = re.compile(rb"(?<=%s)[0-9a-f]{32}" % tickets.PREFIX.encode())
_SHORTEST_QUOTED = 8  # a shorter key, such as "ollama", is a word that a body may use too
_MOST_KEPT = 20_000


class Masks:
    name = "reasoning-masks"

    def __init__(self) -> None:
        self._salt = secrets.token_bytes(16)
        self._secrets: dict[bytes, bytes] = {}  # by mask, the least recently used first
        self._originals: WeakKeyDictionary[http.HTTPFlow, http.Request] = WeakKeyDictionary()

    @property
    def _view(self) -> Any:
        return ctx.master.addons.get("view")

    @property
    def _is_on(self) -> bool:
        return self._view is not None and not ctx.options.reasoning_web_secrets

    def as_sent(self, flow: http.HTTPFlow) -> http.Request:
        return self._originals.get(flow, flow.request)

    def has_left(self, flow: http.HTTPFlow) -> None:
        """The flow gets a copy, since mitmproxy may not have written out the request itself yet."""
        if self._is_on and flow not in self._originals:
            original = self._originals[flow] = flow.request
            flow.request = self._masked(original)
            flow.request.stream = original.stream
            if backup := cast(Any, flow._backup):  # made by an edit at an intercept
                backup["request"] = self._masked(http.Request.from_state(backup["request"])).get_state()
            self._view.update([flow])

    def has_ended(self, flow: http.HTTPFlow) -> None:
        """Call it once the client has had the response."""
        if not self._is_on:
            return
        self.has_left(flow)
        del self._originals[flow]
        if response := flow.response:
            self._mask_headers(response)
            body = response.get_content(strict=False) or b""
            quotes_nothing = response.status_code < 300 and tickets.PREFIX.encode() not in body
            if not quotes_nothing and (hidden := self.hide(flow, body)) != body:
                response.content = hidden
        self._view.update([flow])

    def hide(self, flow: http.HTTPFlow, data: bytes) -> bytes:
        """Masks the flow's secrets where a body or a view quotes them, and tickets, which open the store."""
        if not self._is_on:
            return data
        for mask in _MASK.findall(bytes(flow.request.headers) + flow.request.data.path):
            secret = self._secrets.get(mask, b"")
            for spelling in (
                {secret, unquote(secret.decode("latin-1")).encode()} if len(secret) >= _SHORTEST_QUOTED else ()
            ):
                data = data.replace(spelling, mask)
        return _TICKET.sub(lambda found: self._mask_of(found[0]), data)

    def _masked(self, request: http.Request) -> http.Request:
        copy = request.copy()
        self._mask_headers(copy)
        copy.path = self._mask_query(copy.path)
        return copy

    def _mask_headers(self, message: http.Message) -> None:
        def masked(name: str, value: str) -> str:
            if name.lower() in ("location", "referer"):
                return self._mask_query(value)
            is_secret = _SECRET_NAME.search(name) and not _NOT_SECRET.search(name)
            if not value or not (is_secret or "@" in unquote(value)):
                return value
            start = scheme.end() if (scheme := _SCHEME.match(value)) else 0
            return value[:start] + self._mask(value[start:])

        fields = [
            (name, masked(name.decode("latin-1"), value.decode("latin-1"))) for name, value in message.headers.fields
        ]
        message.headers.fields = tuple((name, value.encode("latin-1")) for name, value in fields)

    def _mask_query(self, url: str) -> str:
        """On a model's API any parameter may be a key. Elsewhere, as in a web search, most are not."""

        def masked(found: re.Match[str]) -> str:
            is_secret = found[1] not in PUBLIC_QUERY if api_for(url) else _SECRET_NAME.search(found[1])
            return f"{found[1]}={self._mask(found[2])}" if is_secret else found[0]

        return _PARAMETER.sub(masked, url)

    def _mask(self, text: str) -> str:
        secret = text.encode("latin-1", "backslashreplace")
        return text if _MASK.fullmatch(secret) else self._mask_of(secret).decode()

    def _mask_of(self, secret: bytes) -> bytes:
        mask = b"[masked-%s]" % hashlib.sha256(self._salt + secret).hexdigest()[:10].encode()
        self._secrets[mask] = self._secrets.pop(mask, secret)
        if len(self._secrets) > _MOST_KEPT:
            del self._secrets[next(iter(self._secrets))]
        return mask

    def _unmask(self, message: http.Message) -> None:
        def unmasked(data: bytes) -> bytes:
            return _MASK.sub(lambda found: self._secrets.get(found[0], found[0]), data)

        message.headers.fields = tuple((name, unmasked(value)) for name, value in message.headers.fields)
        if isinstance(message, http.Request):
            message.data.path = unmasked(message.data.path)

    def _mask_once_connected(self, flow: http.HTTPFlow, old: connection.Server) -> None:
        """A replayed flow gets its new connection at the moment when its request is sent."""
        if flow.live and flow.server_conn is not old:
            self.has_left(flow)
        elif flow.live:
            asyncio.get_running_loop().call_later(0.02, self._mask_once_connected, flow, old)

    # mitmproxy's hooks. A live flow is reported by the HTTP layer instead; a replayed or loaded one has no client.

    def request(self, flow: http.HTTPFlow) -> None:
        if flow.is_replay == "request" and flow.live and not flow.response:
            self._unmask(flow.request)
            self._mask_once_connected(flow, flow.server_conn)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        self.has_left(flow)

    def response(self, flow: http.HTTPFlow) -> None:
        if flow.is_replay == "request" or not flow.live:
            self.has_ended(flow)

    def error(self, flow: http.HTTPFlow) -> None:
        self.has_ended(flow)

    def configure(self, updated: set[str]) -> None:
        if "reasoning_web_secrets" not in updated or self._view is None:
            return
        for flow in self._view.resolve("@all"):
            if not isinstance(flow, http.HTTPFlow) or flow.live:
                continue
            if self._is_on:
                self.has_ended(flow)
            else:
                for message in filter(None, (flow.request, flow.response)):
                    self._unmask(message)
                self._view.update([flow])
