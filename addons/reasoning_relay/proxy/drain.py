"""After SIGTERM, lets the replies that are running finish."""

import asyncio
import logging
import signal
import time
from contextlib import suppress
from weakref import WeakSet

from mitmproxy import connection, ctx, http

from .messages import refuse
from .settings import Settings

log = logging.getLogger(__name__)

_POLL = 0.05  # seconds


class Drain:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._flows: WeakSet[http.HTTPFlow] = WeakSet()
        self._tunnels: WeakSet[connection.Client] = WeakSet()
        self._draining: asyncio.Task[None] | None = None

    def running(self) -> None:
        with suppress(NotImplementedError):  # Windows, which has no SIGTERM to catch
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._terminate)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response:
            return
        if self._draining:  # a reply that began now could be cut off, and an error is better than half an answer
            refuse(flow, 503, "reasoning-relay is shutting down. Try again when it is back.")
        else:
            self._flows.add(flow)

    def http_connect(self, flow: http.HTTPFlow) -> None:
        if self._draining and not self._settings.rules.current().names_host(flow.request.host, flow.request.port):
            self.requestheaders(flow)  # a tunnel that is decrypted gets the clearer answer inside
        elif not flow.response:
            self._tunnels.add(flow.client_conn)

    def _terminate(self) -> None:
        if self._draining:
            ctx.master.shutdown()
        else:
            self._draining = asyncio.create_task(self._drain())

    async def _drain(self) -> None:
        seconds = self._settings.drain_time
        deadline = time.monotonic() + seconds
        if count := self._running():
            log.info("stopping: %d running, with %g s to finish. A second signal stops at once", count, seconds)
        while self._running() and time.monotonic() < deadline:
            await asyncio.sleep(_POLL)
        if count := self._running():
            log.warning("stopping: %d cut off. --set reasoning_drain=TIME waits longer", count)
        ctx.master.shutdown()

    def _running(self) -> int:
        """A tunnel that is not decrypted may hold a reply, so it counts until its client closes it."""
        requests = sum(flow.live and flow.client_conn.connected and not flow.websocket for flow in self._flows)
        return requests + sum(client.connected and not client.tls_established for client in self._tunnels)
