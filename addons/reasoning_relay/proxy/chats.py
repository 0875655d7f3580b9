"""Leads each chat through the core. The hooks only apply what the core returns."""

import asyncio
import logging
import time
from dataclasses import dataclass, replace
from functools import partial
from weakref import WeakKeyDictionary

from mitmproxy import ctx, http

from ..core.dialects import dialect_for
from ..core.exchange import Capture, Exchange
from ..core.healing.complaints import status_of
from ..core.model import Response
from ..core.outcome import Outcome
from ..core.pipeline import as_without_the_relay
from ..core.responses.delivery import Delivery
from ..core.text import describe, printable
from ..core.wire.limits import Unreadable
from ..web.flow_list import FlowList
from ..web.story import client_left
from . import messages
from .front_door import RedirectsAndCookies
from .http_layer import HttpLayers
from .journal import ChatSeen, Journal
from .metrics import Metrics
from .settings import Settings

log = logging.getLogger(__name__)

_SMALL = 2**20  # the most that is gathered of an upload that is not a chat
_HANDLED = "reasoning"  # in flow.metadata, which a duplicated or saved flow keeps


@dataclass
class _Chat:
    exchange: Exchange
    as_forwarded: tuple[object, ...]
    keep: bool  # mitmweb or the recorder wants the bodies
    seen: ChatSeen | None = None
    delivery: Delivery | None = None
    outcome: Outcome | None = None

    def stream(self, flow: http.HTTPFlow, redirects: RedirectsAndCookies, chunk: bytes) -> bytes | list[bytes]:
        """mitmproxy calls this with each chunk, and with b"" at the end. Returning b"" would end the response."""
        assert self.delivery
        if chunk:
            delivered = self.delivery.feed(chunk)
        else:
            delivered, self.outcome = self.delivery.close()
        if self.delivery.replacement and delivered:
            messages.replace_head(flow, self.delivery.replacement)
            redirects.response(flow)
        return delivered or []


class Chats:
    def __init__(
        self,
        settings: Settings,
        metrics: Metrics,
        journal: Journal,
        flow_list: FlowList | None,
        layers: HttpLayers,
        redirects: RedirectsAndCookies,
    ) -> None:
        self._layers, self._redirects = layers, redirects
        self._settings, self._metrics, self._journal, self._flow_list = settings, metrics, journal, flow_list
        self._chats: WeakKeyDictionary[http.HTTPFlow, _Chat] = WeakKeyDictionary()

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if _may_be_large(flow.request) and not flow.response and not dialect_for(flow.request.path):
            flow.request.stream = True

    async def request(self, flow: http.HTTPFlow) -> None:
        # This also runs for a client that was refused. And Replay sends a body that has been here already.
        if flow.response or flow.error or _HANDLED in flow.metadata:
            return
        if flow.request.method != "POST" or not dialect_for(flow.request.path):
            return
        started = time.perf_counter()
        try:
            exchange = await self._forward(flow.request)
        except Exception as error:
            self._metrics.unread += 1
            if cleaned := await asyncio.to_thread(as_without_the_relay, messages.request_of(flow.request)):
                flow.request.content = cleaned
            log.warning("a request to %s passes untouched: %s", printable(flow.request.host), describe(error))
        else:
            if exchange:
                self._begin(flow, exchange)
                self._metrics.count(exchange.report, time.perf_counter() - started)

    async def _forward(self, request: http.Request) -> Exchange | None:
        if request.stream:
            raise Unreadable(f"it is over the limit of {ctx.options.stream_large_bodies} bytes (stream_large_bodies)")
        return await self._settings.relay.forward(messages.request_of(request), self._settings.rules.current())

    def _begin(self, flow: http.HTTPFlow, exchange: Exchange) -> None:
        if flow.is_replay:  # no client will ever send that reply back
            exchange = replace(exchange, learns=False)
        messages.update_request(flow.request, exchange.plan.request, exchange.forwarded)
        flow.metadata[_HANDLED] = f"loop {exchange.report.loop}"
        keep = bool(self._flow_list or self._settings.record_in)
        self._chats[flow] = _Chat(exchange, _identity(flow.request), keep)
        if self._flow_list:
            self._flow_list.show(flow, Capture.of(exchange, Outcome()))

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        response = flow.response
        assert response
        is_too_large, response.stream = bool(response.stream), True  # first, so that no fault below can mean buffering
        if not (chat := self._chats.get(flow)):
            if self._flow_list:
                self._flow_list.keep_body(flow)
            return
        if _identity(flow.request) != chat.as_forwarded:
            chat.exchange = chat.exchange.as_edited(messages.request_of(flow.request))
        chat.seen = self._journal.chat(chat.exchange, response.status_code)
        chat.delivery = self._settings.relay.receive(
            chat.exchange, response.status_code, messages.headers_of(response), chat.keep
        )
        response.stream = (
            partial(chat.stream, flow, self._redirects) if chat.delivery.streams or is_too_large else False
        )
        if response.stream and chat.delivery.may_be_replaced:
            self._layers.late_headers.add(flow)
        if response.stream and chat.delivery.rewrites:
            messages.drop_length_and_coding(flow)
        if response.stream and self._flow_list:
            self._flow_list.streaming[flow] = chat.delivery.so_far
            self._flow_list.show(flow, Capture.of(chat.exchange, Outcome()))

    async def response(self, flow: http.HTTPFlow) -> None:
        chat, response = self._chats.get(flow), flow.response
        assert response
        # The body was gathered on purpose, or was given whole by server replay or another addon.
        if chat and chat.delivery and not chat.outcome:
            given = Response(response.status_code, messages.headers_of(response), response.raw_content or b"")
            delivered, chat.outcome = await chat.delivery.take_whole(given.body)
            messages.update_response(response, given, delivered)
            response.stream = False
        self._end(flow)

    def error(self, flow: http.HTTPFlow) -> None:
        """Also where a flow ends whose client hung up at [DONE]."""
        if (chat := self._chats.get(flow)) and not flow.response:
            self._journal.chat(chat.exchange, status=0)
        self._end(flow)

    def _end(self, flow: http.HTTPFlow) -> None:
        if not (chat := self._chats.pop(flow, None)):
            return
        outcome = chat.outcome or (chat.delivery.close(clean=False)[1] if chat.delivery else Outcome())
        if chat.delivery and chat.delivery.replacement and client_left(flow):  # it has had all of its answer
            assert flow.response
            flow.error, flow.response.timestamp_end = None, time.time()
        outcome.client_left = outcome.broke_off and client_left(flow)
        self._note(chat.exchange, outcome)
        if chat.seen and outcome.error and not outcome.holds_a_reply:
            chat.seen.status = status_of(outcome.error)
        if flow.response and flow.response.stream:
            messages.keep_stream(flow.response, outcome.chunks if chat.keep else None)
        if chat.keep:
            self._keep(flow, chat.exchange, Capture.of(chat.exchange, outcome))

    def _keep(self, flow: http.HTTPFlow, exchange: Exchange, capture: Capture) -> None:
        if self._flow_list:
            self._flow_list.streaming.pop(flow, None)
            self._flow_list.show(flow, capture)
        if self._settings.record_in and capture.replayable:
            bodies = exchange.plan.document.value, exchange.restored.body
            self._settings.recorder.append(self._settings.record_in, replace(capture, bodies=bodies))

    def _note(self, exchange: Exchange, outcome: Outcome) -> None:
        self._metrics.unread += bool(outcome.fault)
        self._metrics.ledger.add(exchange, outcome)
        if outcome.broke_off:
            cut = "was cut short, as its client left" if outcome.client_left else "was cut short"
            how = "ended in an error" if outcome.error else cut
            log.info("%s: the reply %s", printable(exchange.report.model), how)
        if outcome.advice:
            log.warning(outcome.advice)
        if outcome.complaint:
            self._metrics.heals[outcome.complaint] += 1


def _may_be_large(request: http.Request) -> bool:
    if (length := request.headers.get("content-length", "")).isdecimal():
        return int(length) > _SMALL
    is_chunked = "transfer-encoding" in request.headers
    return is_chunked or (not request.is_http11 and request.method in ("POST", "PUT", "PATCH"))  # HTTP/2 need not say


def _identity(request: http.Request) -> tuple[object, ...]:
    """What an edit at an intercept can change that matters to the store. Comparing the same objects costs nothing."""
    headers = [field for field in request.headers.fields if field[0] != b"content-length"]  # http_layer.py may add that
    return request.raw_content, request.path, request.port, headers
