"""Where a host name leads, and which names mean the relay or its machine."""

import asyncio
import socket
import time
from collections.abc import Collection
from weakref import WeakKeyDictionary

from mitmproxy import connection, ctx
from mitmproxy.proxy import server_hooks

from ..core.text import printable
from ..internals import set_address
from ..network import CONTAINER_HOST_NAMES, Address, is_own, parse_address

_LIFETIME = 30  # seconds
_PATIENCE = 3  # seconds; a name that takes longer counts as unknown
_REMEMBERED = 1000

# No stranger can register a name under these, and so none can point one at the relay to get round a browser's rules.
_PRIVATE_DOMAINS = (".internal", ".local", ".localhost", ".localdomain", ".lan", ".home.arpa", ".svc")


class Resolver:
    """Looks a name up ahead of mitmproxy, so that a destination can be judged before it is connected to."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[float, list[Address]]] = {}

    async def addresses(self, host: str) -> list[Address]:
        """Empty if the name does not resolve."""
        expires, addresses = self._known.get(host, (0, []))
        if expires < time.monotonic():
            addresses = literal_addresses(host) or await _look_up(host)
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            self._known[host] = time.monotonic() + _LIFETIME, addresses
        return addresses


def literal_addresses(host: str) -> list[Address]:
    """What a host means with no lookup: `localhost`, or an address in any spelling, such as 127.1 or 2130706433."""
    name = host.lower().rstrip(".")
    if name == "localhost" or name.endswith(".localhost"):
        return [parse_address("127.0.0.1")]
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except (OSError, ValueError):
        return []
    return [parse_address(str(address[0])) for *_, address in found]


async def _look_up(host: str) -> list[Address]:
    try:
        async with asyncio.timeout(_PATIENCE):
            found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        return []
    return [parse_address(str(address[0])) for *_, address in found]


def leads_to_the_relay(host: str, addresses: list[Address], client: connection.Client) -> bool:
    """Whether a connection to this host, at the relay's port, would arrive at the relay."""
    if not addresses:
        return host.lower() in CONTAINER_HOST_NAMES
    bound = literal_addresses(client.proxy_mode.listen_host(ctx.options.listen_host) or "0.0.0.0")
    listens_on_all = any(address.is_unspecified for address in bound)
    return any(is_own(one) if listens_on_all else one in bound or one.is_unspecified for one in addresses)


def why_not_our_name(name: str, given: Collection[str]) -> str | None:
    """A name that a stranger could have registered must be one that the operator has given."""
    name = name.lower().rstrip(".")
    is_known = name in given or name == socket.gethostname().lower()
    if is_known or "." not in name or name.endswith(_PRIVATE_DOMAINS) or literal_addresses(name):
        return None
    name = printable(name, 255)
    fix = f"If it is, start with --set reasoning_names={name}"
    return f"reasoning-relay was called {name}, which is not known to be its name. {fix}"


class ContainerHost:
    """On Linux only containers know `host.docker.internal`. It then means the address at which they reached us."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._names: WeakKeyDictionary[connection.Server, tuple[str, int]] = WeakKeyDictionary()

    async def server_connect(self, data: server_hooks.ServerConnectionHookData) -> None:
        assert data.server.address
        host, port = data.server.address[:2]
        if host.lower() in CONTAINER_HOST_NAMES and not await self._resolver.addresses(host):
            self._names[data.server] = host, port
            data.server.address = data.client.sockname[0], port

    def server_connected(self, data: server_hooks.ServerConnectionHookData) -> None:
        """Puts the name back. mitmproxy finds a connection by it, and would otherwise open one for each request."""
        if name := self._names.pop(data.server, None):
            set_address(data.server, name)

    server_connect_error = server_connected
