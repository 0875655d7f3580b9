"""Small things for which mitmproxy has no public way.

Only this file, `proxy/http_layer.py` and `web/page.py` reach below its hooks. Check these three after an upgrade.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, cast

from mitmproxy import connection, ctx, http, io
from mitmproxy.addons import cut, export, savehar

type Substitute = Callable[[http.HTTPFlow], http.HTTPFlow]


def backup_of(flow: http.HTTPFlow) -> tuple[http.Request, http.Response | None] | None:
    """What Revert would bring back. An edit, a comment or a Replay makes a backup."""
    if not (backup := cast(Any, flow._backup)):
        return None
    response = http.Response.from_state(backup["response"]) if backup["response"] else None
    return http.Request.from_state(backup["request"]), response


def renew_backup(flow: http.HTTPFlow) -> None:
    """Makes the flow as it is now its backup, but for the request. mitmproxy never replaces a backup."""
    if backup := cast(Any, flow._backup):
        flow._backup = None
        flow._backup = flow.get_state() | {"request": backup["request"]}


def hang_up_on(client: connection.Client) -> None:
    """A killed flow's connection is closed only at its next hook, which may never come."""
    if handler := _handler_of(client):
        with suppress(KeyError):  # the client has gone
            handler.close_connection(client)


def close_sockets_of(client: connection.Client) -> None:
    """Its own, and those to its servers. A hook can refuse a connection only before it is open."""
    if handler := _handler_of(client):
        for transport in handler.transports.values():
            if transport.writer:
                transport.writer.close()


def allow_connections(client: connection.Client, most: int) -> None:
    """mitmproxy lets a client have five to one address, idle ones included, and makes a sixth wait without end."""
    if handler := _handler_of(client):
        handler.max_conns = defaultdict(lambda: asyncio.Semaphore(most))


def connected_clients() -> list[connection.Client]:
    return [handler.client for handler in ctx.master.addons.get("proxyserver").connections.values()]


def _handler_of(client: connection.Client) -> Any:
    return ctx.master.addons.get("proxyserver").connections.get(client.id)


def set_address(server: connection.Server, address: tuple[str, int]) -> None:
    """The address of an open connection is read-only."""
    state = server.state
    server.state = connection.ConnectionState.CLOSED
    server.address = address
    server.state = state


def substitute_flows(when_saved: Substitute, when_exported: Substitute) -> None:
    """Wherever mitmproxy writes a flow out, it writes what these return for it. No hook runs at that moment."""
    _wrap(io.FlowWriter, "add", when_saved)  # File > Save, and save.file
    _wrap(io.FilteredFlowWriter, "add", when_exported)  # -w
    _wrap(savehar.SaveHar, "flow_entry", when_exported)  # save.har, and hardump
    _wrap(cut, "extract", when_exported)  # cut, cut.clip and cut.save
    for name, write in export.formats.items():  # the Export menu, export, export.clip and export.file
        export.formats[name] = _substituting(write, when_exported)


def _wrap(owner: object, name: str, substitute: Substitute) -> None:
    setattr(owner, name, _substituting(getattr(owner, name), substitute))


def _substituting[R](function: Callable[..., R], substitute: Substitute) -> Callable[..., R]:
    @wraps(function)
    def wrapper(*arguments: object, **named: object) -> R:
        substituted = [substitute(one) if isinstance(one, http.HTTPFlow) else one for one in arguments]
        return function(*substituted, **named)

    return wrapper
