"""Leads each flow through the core."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from mitmproxy import ctx, http

from ..core import limits
from ..core.bridge import Untranslatable
from ..core.dialects import dialect_for
from ..core.exchange import Exchange
from ..core.limits import Unreadable
from ..core.logtext import describe, printable
from ..core.response.inflate import inflate_whole
from ..core.values import Response
from ..fixtures.capture import Capture
from ..web.flow_list import FlowList
from . import wire
from .journal import Journal
from .metrics import Metrics
from .settings import Settings

log = logging.getLogger(__name__)

_SMALL = 2**20  # the most that is gathered or kept of a body that is not a chat's
_HANDLED = "reasoning"  # in flow.metadata, which a duplicated or saved flow keeps


@dataclass
class _Copy:
    """What a stream delivered, for mitmweb and the recorder."""

    limit: int
    chunks: list[bytes] = field(default_factory=list)
    size: int = 0

    def add(self, chunk: bytes) -> bytes:
        self.size += len(chunk)
        if self.size <= self.limit:
            self.chunks.append(chunk)
        else:
            self.chunks = []
        return chunk

    def whole(self) -> bytes | None:
        return b"".join(self.chunks) if self.size <= self.limit else None


@dataclass
class _Chat:
    exchange: Exchange
    capture: Capture | None
    as_forwarded: tuple[object, ...]
    streaming: bool = False  # mitmproxy has called the stream function


class Chats:
    name = "reasoning-chats"

    def __init__(self, settings: Settings, metrics: Metrics, journal: Journal, flow_list: FlowList) -> None:
        self._settings, self._metrics, self._journal, self._flow_list = settings, metrics, journal, flow_list
        self._chats: WeakKeyDictionary[http.HTTPFlow, _Chat] = WeakKeyDictionary()
        self._copies: WeakKeyDictionary[http.HTTPFlow, _Copy] = WeakKeyDictionary()

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if not flow.response and not dialect_for(flow.request.path):
            length = flow.request.headers.get("content-length", "")
            if length.isdecimal() and int(length) > _SMALL:
                flow.request.stream = True

    async def request(self, flow: http.HTTPFlow) -> None:
        # `request` also runs for a client that was refused. And Replay sends a body that has been here already.
        request = flow.request
        if (
            flow.response
            or flow.error
            or _HANDLED in flow.metadata
            or request.method != "POST"
            or not dialect_for(request.path)
        ):
            return
        started = time.perf_counter()
        try:
            if request.stream:
                raise Unreadable(
                    f"it is over the limit of {ctx.options.stream_large_bodies} bytes (stream_large_bodies)"
                )
            sent = wire.request_of(request)
            if not (exchange := await self._settings.relay.open(sent, self._settings.rules.current())):
                return
        except Untranslatable as error:
            answer = error.response()
            flow.response = http.Response.make(answer.status, answer.body, answer.headers)
            log.warning("a request cannot be bridged (HTTP 400): `%s` %s", printable(error.param, 40), error.cause)
            return
        except Exception as error:
            self._metrics.unread += 1
            log.warning("a request to %s passes untouched: %s", printable(request.host), describe(error))
            return
        wire.update_request(request, sent, exchange.forwarded)
        exchange.teaches = not flow.is_replay  # no client will ever send that reply back
        flow.metadata[_HANDLED] = f"loop {exchange.report.loop}"
        capture = Capture.of(exchange) if self._flow_list.shown or self._settings.record_in else None
        self._chats[flow] = _Chat(exchange, capture, _identity(request))
        self._metrics.count(exchange.report, time.perf_counter() - started)
        if capture:
            self._flow_list.show(flow, capture)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        response = flow.response
        assert response
        too_large, response.stream = bool(response.stream), True  # first, so that no fault below can mean buffering
        chat = self._chats.get(flow)
        feed = None
        if chat:
            exchange, headers = chat.exchange, wire.headers_of(response)
            if _identity(flow.request) != chat.as_forwarded:
                exchange.sent_instead(wire.request_of(flow.request))
            self._journal.chat(flow.request.host, exchange.report, response.status_code)
            if chat.capture:
                chat.capture.status, chat.capture.headers = response.status_code, headers
            if not exchange.begin(response.status_code, headers, keep=bool(chat.capture)) and not too_large:
                response.stream = False
                return
            if tee := exchange.tee:
                feed = tee.feed, tee.close
                if tee.rewrites:
                    wire.drop_length_and_coding(flow)
        copy = None
        wanted = bool(chat.capture) if chat else self._flow_list.shown
        if wanted and not (chat and chat.exchange.tee and not chat.exchange.tee.rewrites):
            copy = self._copies[flow] = _Copy(limits.BODY if dialect_for(flow.request.path) else _SMALL)
        if feed or copy:
            response.stream = _stream(chat, feed, copy)

    def response(self, flow: http.HTTPFlow) -> None:
        response, chat = flow.response, self._chats.get(flow)
        assert response
        # Gathered on purpose, or given whole by server replay or another addon.
        if chat and not chat.streaming and response.raw_content is not None:
            given = Response(response.status_code, wire.headers_of(response), response.raw_content)
            try:
                delivered = chat.exchange.finish(given)
                wire.update_response(response, given, delivered)
                if chat.capture:
                    _note_whole(chat.capture, given, delivered)
            except Exception as error:
                log.warning("a response passes unread: %s", describe(error))
        self._end(flow, clean=True)

    def error(self, flow: http.HTTPFlow) -> None:
        """Also where a flow ends whose client hung up at [DONE]."""
        if (chat := self._chats.get(flow)) and not flow.response:
            self._journal.chat(flow.request.host, chat.exchange.report, status=0)
        self._end(flow, clean=False)

    def _end(self, flow: http.HTTPFlow, clean: bool) -> None:
        chat, copy, response = self._chats.pop(flow, None), self._copies.pop(flow, None), flow.response
        if response and callable(response.stream):
            response.stream = True  # lets go of the exchange, as mitmweb keeps the flow
        body = copy.whole() if copy else None
        if response and response.raw_content is None and body is not None:
            response.raw_content = body
        if not chat:
            return
        exchange, capture, tee = chat.exchange, chat.capture, chat.exchange.tee
        if tee:
            tee.close(clean)
            self._metrics.unread += bool(tee.fault)
            if not tee.fault and (tee.assembler.error or not tee.assembler.ended):
                how = "ended in an error" if tee.assembler.error else "was cut short"
                log.info("%s: the reply %s", printable(exchange.report.model), how)
        if exchange.healed:
            log.warning(exchange.advice)
            self._metrics.heals[exchange.healed] += 1
        if capture:
            capture.conclude(exchange, clean)
            if response and chat.streaming:
                _note_stream(capture, response, copy, has_tee=bool(tee))
            self._flow_list.show(flow, capture)
            if self._settings.record_in and capture.replayable:
                self._settings.recorder.append(self._settings.record_in, capture)


def _identity(request: http.Request) -> tuple[object, ...]:
    """What an edit at an intercept can change that matters to the store. Comparing the same objects costs nothing."""
    return request.raw_content, request.path, request.port, request.headers.fields


def _stream(
    chat: _Chat | None, tee: tuple[Callable[[bytes], bytes], Callable[[], bytes]] | None, copy: _Copy | None
) -> Callable[[bytes], bytes | list[bytes]]:
    feed, close = tee or (lambda chunk: chunk, lambda: b"")

    def stream(chunk: bytes) -> bytes | list[bytes]:
        if chat:
            chat.streaming = True
        delivered = feed(chunk) if chunk else close()
        if not delivered:
            return []  # b"" would end a chunked response
        return copy.add(delivered) if copy else delivered

    return stream


def _note_whole(capture: Capture, given: Response, delivered: Response) -> None:
    capture.chunks = [_plain(given)]
    if delivered is not given:
        capture.delivered = Response(delivered.status, {}, _plain(delivered))


def _note_stream(capture: Capture, response: http.Response, copy: _Copy | None, has_tee: bool) -> None:
    body = copy.whole() if copy else None
    if not has_tee:
        try:
            capture.chunks = [_plain(Response(capture.status, capture.headers, body or b""))]
        except Unreadable:
            capture.replayable = False
        return
    received = b"".join(capture.chunks)
    if body is not None and body != received:
        capture.delivered = Response(capture.status, {}, body)
    # mitmweb shows what the provider sent. Decompressed, as a stream that was cut has no trailer to decode by.
    response.headers.pop("content-encoding", None)
    response.raw_content = received


def _plain(response: Response) -> bytes:
    return inflate_whole(response.headers.get("content-encoding", ""), response.body)
