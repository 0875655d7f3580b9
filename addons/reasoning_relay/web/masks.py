"""Masks for a flow's secrets. The flow keeps the real ones, and what leaves for the page or a file is a masked copy."""

import copy
import hashlib
import os
import re
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from mitmproxy import ctx, http

from ..core.dialects import Dialect, dialect_for
from ..core.exchange import Capture
from ..core.rules.policy import Policy
from ..core.wire.jsontext import transformed
from ..fixtures.exchanges import as_bytes, as_text, bodies_of
from ..fixtures.redact import TICKET, Redactor
from ..fixtures.scrub_stream import StreamScrubber
from ..fixtures.secrets import hide_in_header, hide_in_url, hide_quotes, secrets_in
from ..internals import backup_of

_MASK = re.compile(r"\[masked-[0-9a-f]{10}\]")
_SALT = os.urandom(16)  # or a guess at a secret could be checked against its mask
_SAVED_AS = "reasoning-saved-as"  # in a saved flow's metadata: its id, which loading or duplicating it changes
_END_OF_A_STREAM = 4096  # bytes, in which an error may stand
_MOST_SAVED = 20_000  # flows


class FlowMasks:
    """The masks of one flow. They change nothing while `reasoning_web_secrets` is on."""

    def __init__(self) -> None:
        self.secrets: dict[str, str] = {}  # by mask: all that has been masked for this flow
        self._quotable: list[str] = []  # what to look for in any text, the longest first
        # A row is masked at each of its updates, though its headers seldom change.
        self._learned_from: object = None
        self._headers: dict[tuple[str, str], str] = {}
        self._dialect: Dialect | None = None  # set if the flow is a chat

    def learn(self, flow: http.HTTPFlow) -> None:
        """Finds the flow's secrets, with those from before an edit or a Replay."""
        response = flow.response and (flow.response.headers.fields, len(flow.response.raw_content or b""))
        source = flow.request.path, flow.request.headers.fields, response, ctx.options.reasoning_web_secrets
        if source == self._learned_from:
            return
        found = {*self._quotable, *_secrets_of(flow.request, flow.response)}
        if backup := backup_of(flow):
            found.update(_secrets_of(*backup))
        self._quotable = sorted(found, key=lambda secret: (-len(secret), secret))
        self._learned_from, self._dialect = source, dialect_for(flow.request.path)
        self._headers.clear()

    def mask(self, secret: str) -> str:
        if ctx.options.reasoning_web_secrets or _MASK.fullmatch(secret):
            return secret
        mask = f"[masked-{_digest_of(secret)[:10]}]"
        self.secrets[mask] = secret
        return mask

    def text(self, text: str) -> str:
        """Masks quotes of the secrets, and tickets, as those open the store."""
        text = hide_quotes(text, self._quotable, self.mask)
        return TICKET.sub(lambda found: found[1] + self.mask(found[2]), text)

    def data(self, data: bytes) -> bytes:
        return as_bytes(self.text(as_text(data)))

    def url(self, url: str) -> str:
        return self.text(hide_in_url(url, self.mask))

    def header(self, name: str, value: str) -> str:
        if (name, value) not in self._headers:
            self._headers[name, value] = self.text(hide_in_header(name, value, self.mask))
        return self._headers[name, value]

    def nested(self, value: Any) -> Any:
        """Masks every text in it, but no member's name."""
        return transformed(value, self._if_text)

    def _if_text(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return self.data(value)
        return self.text(value) if isinstance(value, str) else value

    def message[M: http.Message](self, real: M, joins_events: bool = True) -> M:
        """A masked copy. To join a stream's events takes time, so a caller that masks the joined text may spare it."""
        masked = copy.copy(real)
        masked.data = copy.copy(real.data)
        masked.headers = self._all_headers(real.headers)
        if real.trailers:
            masked.trailers = self._all_headers(real.trailers)
        if isinstance(masked, http.Request):
            masked.path = self.url(masked.path)
        if isinstance(masked, http.Response):
            masked.reason = self.text(masked.reason)
        body = _body_of(real)
        masked_body = self.data(body)
        if joins_events and isinstance(masked, http.Response):
            masked_body = self._without_split_secrets(masked_body)
        if masked_body != body:
            masked.content = masked_body
        return masked

    def _without_split_secrets(self, body: bytes) -> bytes:
        """Hides a secret that a reply quotes token by token. Its stand-in is cut in the same places."""
        if not (self._dialect and self._quotable) or ctx.options.reasoning_web_secrets:
            return body
        redactor = Redactor(self._quotable, [], _digest_of, set())
        return b"".join(StreamScrubber(redactor, self._dialect, Policy()).chunks([body]))

    def _all_headers(self, headers: http.Headers) -> http.Headers:
        fields = [(name, as_bytes(self.header(as_text(name), as_text(value)))) for name, value in headers.fields]
        return http.Headers(fields)

    def capture(self, real: Capture) -> Capture:
        """Masks the bodies of its two requests."""
        sent, forwarded = bodies_of(real)
        return replace(real, bodies=(self.nested(sent), self.nested(forwarded)))

    def state(self, real: Any) -> Any:
        """Masks what `flow.get_state()` returns."""
        masked = real | {name: self.nested(real[name]) for name in ("comment", "error", "metadata", "websocket")}
        masked["server_conn"] = real["server_conn"] | {"error": self.nested(real["server_conn"]["error"])}
        masked["request"] = self.message(http.Request.from_state(real["request"])).get_state()
        if real["response"]:
            masked["response"] = self.message(http.Response.from_state(real["response"])).get_state()
        if real["backup"]:
            masked["backup"] = self.state(real["backup"])
        return masked


class Masks:
    def __init__(self) -> None:
        self._flows: WeakKeyDictionary[http.HTTPFlow, FlowMasks] = WeakKeyDictionary()
        self._saved: dict[tuple[str, str, int], dict[str, str]] = {}  # secrets, by a saved flow's id and its server

    def of(self, flow: http.HTTPFlow) -> FlowMasks:
        if flow not in self._flows:
            self._flows[flow] = FlowMasks()
        masks = self._flows[flow]
        masks.learn(flow)
        return masks

    def copy_of(self, flow: http.HTTPFlow) -> http.HTTPFlow:
        masked = http.HTTPFlow.from_state(self.of(flow).state(flow.get_state()))
        assert isinstance(masked, http.HTTPFlow)
        return masked

    def secrets_of(self, flow: http.HTTPFlow) -> dict[str, str]:
        """By mask. An edit gets only these back, since a chat may quote the mask of someone else's."""
        self.copy_of(flow)  # which notes each one
        return self.of(flow).secrets

    def copy_to_save(self, flow: http.HTTPFlow) -> http.HTTPFlow:
        """Remembers its secrets, so that Replay still works once the file has been opened here."""
        masked = self.copy_of(flow)
        saved_as = masked.metadata.setdefault(_SAVED_AS, flow.id)
        self._saved.setdefault((saved_as, flow.request.host, flow.request.port), {}).update(self.of(flow).secrets)
        if len(self._saved) > _MOST_SAVED:
            del self._saved[next(iter(self._saved))]
        return masked

    def request(self, flow: http.HTTPFlow) -> None:
        """Gives a saved flow its secrets back as it is replayed, if it still goes to the same server."""
        if flow.is_replay != "request" or not flow.live:
            return
        request = flow.request
        if secrets := self._saved.get((flow.metadata.get(_SAVED_AS, ""), request.host, request.port)):
            request.path = unmask(request.path, secrets)
            fields = [(name, as_bytes(unmask(as_text(value), secrets))) for name, value in request.headers.fields]
            request.headers = http.Headers(fields)
            body = as_text(_body_of(request))
            if (real_body := unmask(body, secrets)) != body:
                request.content = as_bytes(real_body)

    def configure(self, updated: set[str]) -> None:
        if "reasoning_web_secrets" in updated and (view := ctx.master.addons.get("view")) is not None:
            view.update(list(view))  # so that an open page gets its rows again


def _digest_of(secret: str) -> str:
    return hashlib.sha256(_SALT + secret.encode(errors="surrogatepass")).hexdigest()


def unmask(text: str, secrets: dict[str, str]) -> str:
    return _MASK.sub(lambda found: secrets.get(found[0], found[0]), text)


def unmask_body(edited: str, message: http.Message, secrets: dict[str, str]) -> str:
    """A mask that the real body holds too is text that someone has pasted, and stays."""
    pasted = set(_MASK.findall(as_text(_body_of(message))))
    return unmask(edited, {mask: secret for mask, secret in secrets.items() if mask not in pasted})


def _secrets_of(request: http.Request, response: http.Response | None) -> list[str]:
    headers = list(request.headers.items(multi=True))
    if not response:
        return secrets_in(request.path, headers)
    end = _body_of(response)[-_END_OF_A_STREAM:]
    error = _body_of(response) if response.status_code >= 400 else end if b'"error"' in end else b""
    return secrets_in(request.path, [*headers, *response.headers.items(multi=True)], quoted_in=as_text(error))


def _body_of(message: http.Message) -> bytes:
    return message.get_content(strict=False) or b""
