"""Looks up where a host name leads, so that the relay can judge a destination before mitmproxy connects to it."""

import asyncio
import socket
import time

from ..network import Address, parse_address

_LIFETIME = 30  # seconds
_PATIENCE = 3  # seconds; a name that takes longer counts as unknown
_REMEMBERED = 1000


class Resolver:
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
