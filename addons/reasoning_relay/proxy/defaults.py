"""mitmproxy's own defaults, changed where they would leak, stall or grow. What the user has set stays."""

import asyncio
import gc
import io
import logging
import sys
from collections.abc import Awaitable

from mitmproxy import connection, ctx, http, tcp
from mitmproxy.log import ALERT

from ..core.wire import limits
from ..internals import allow_connections, connected_clients, hang_up_on

_DEFAULTS = {
    "flow_detail": 0,  # mitmdump's line for a flow can show ?key=
    "tcp_timeout": 3600,  # ten minutes would cut off a model that thinks in silence
    "stream_large_bodies": str(limits.BODY),  # bounds what mitmproxy gathers, whether or not a length was declared
    "connection_strategy": "lazy",  # or reverse mode would drop a refused client before it can be told why
    "web_columns": ["icon", "path", "status", "comment", "time"],
}
# At INFO these log each connection, and quote whatever mitmproxy cannot parse, keys included.
_OF_CONNECTIONS = [logging.getLogger(name) for name in ("mitmproxy.proxy.server", "mitmproxy.addons.clientplayback")]
_TURN = 0.0005  # seconds for which a busy thread keeps Python. A token needs several turns, and the default is 5 ms.
_HUGE = 2**24  # bytes of a request that is worth a garbage collection
_MESSAGES = 100  # of a WebSocket or TCP flow, all of which mitmproxy would keep
_CONNECTIONS = 10_000  # from one client to one address. Behind an egress proxy, all hosts have the same.
_FAREWELL, _POLL = 1.0, 0.01  # seconds


def _is_debugging() -> bool:
    return getattr(ctx.options, "termlog_verbosity", "") == "debug"


def _without_traffic(record: logging.LogRecord) -> bool:
    """Cuts the traffic that mitmproxy quotes in a crash report, or when a client's TLS greeting is malformed."""
    if _is_debugging():
        return True
    if record.exc_info:
        _, error, frames = record.exc_info
        record.exc_info = RuntimeError, RuntimeError(type(error).__name__), frames
    start, cause, _ = str(record.msg).partition("Cannot parse ClientHello")
    record.msg = start + cause
    return True


async def _hang_up_on_all() -> None:
    for _ in range(int(_FAREWELL / _POLL)):
        if not (clients := connected_clients()):
            return
        for client in clients:
            hang_up_on(client)
        await asyncio.sleep(_POLL)


class Defaults:
    def load(self, loader: object) -> None:
        options = ctx.options
        options.update(
            **{name: value for name, value in _DEFAULTS.items() if name in options and not options.has_changed(name)}
        )
        if isinstance(sys.stdout, io.TextIOWrapper):  # only the flow lines, now gone, used to flush it
            sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")

    def configure(self, updated: set[str]) -> None:
        for logger in _OF_CONNECTIONS:
            logger.setLevel(logging.NOTSET if _is_debugging() else ALERT)
            logger.addFilter(_without_traffic)

    def running(self) -> None:
        gc.freeze()  # each full collection would walk all that was imported again
        sys.setswitchinterval(_TURN)

    def client_connected(self, client: connection.Client) -> None:
        allow_connections(client, _CONNECTIONS)

    def request(self, flow: http.HTTPFlow) -> None:
        """mitmproxy leaves each body in a reference cycle. Before a huge one is copied, free those before it."""
        if len(flow.request.raw_content or b"") > _HUGE:
            gc.collect()

    def done(self) -> Awaitable[None] | None:
        """Python logs a traceback for each connection that is open at the exit. A reload runs this too, unawaited."""
        return _hang_up_on_all() if ctx.master.should_exit.is_set() else None

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        assert flow.websocket
        del flow.websocket.messages[:-_MESSAGES]

    def tcp_message(self, flow: tcp.TCPFlow) -> None:
        del flow.messages[:-_MESSAGES]
