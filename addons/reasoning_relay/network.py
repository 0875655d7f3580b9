"""This machine's place in the network: its own addresses, and the containers that run on it."""

import re
import socket
import sys
from collections.abc import Iterator
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from pathlib import Path

type Address = IPv4Address | IPv6Address

# What Docker and Podman call the machine that a container runs on.
CONTAINER_HOST_NAMES = ("host.docker.internal", "host.containers.internal")

_ROUTING_TABLES = Path("/proc/net")
# The bridges that Docker, Podman and containerd make. An address range proves nothing: clouds use the same ones.
_CONTAINER_BRIDGE = re.compile(r"docker\d+|docker_gwbridge|br-[0-9a-f]{12}|podman\d+|cni-podman\d+|cni\d+|nerdctl\d+")


@lru_cache(256)  # each request has the same few
def parse_address(text: str) -> Address:
    """An IP address as a socket gives it, less any zone, and as IPv4 if it is one in IPv6's form."""
    address = ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(address: Address) -> bool:
    """A connection to 0.0.0.0 or :: arrives on loopback too."""
    return address.is_loopback or address.is_unspecified


def is_own(address: Address) -> bool:
    """Whether the address is one of this machine's."""
    return is_loopback(address) or _source_for(address) == address


def docker_bridge_address() -> Address | None:
    """This machine's address on Docker's default bridge. Docker Desktop and rootless Docker have none."""
    try:
        networks = [
            network for network, interface, direct in _routes(_ROUTING_TABLES, 4) if interface == "docker0" and direct
        ]
    except OSError:
        return None
    return _source_for(networks[0][1]) if networks else None


def _source_for(destination: Address) -> Address | None:
    """The address that this machine would send from. Connecting a UDP socket picks a route and sends nothing."""
    try:
        with socket.socket(socket.AF_INET if destination.version == 4 else socket.AF_INET6, socket.SOCK_DGRAM) as probe:
            probe.connect((str(destination), 9))
            return parse_address(probe.getsockname()[0])
    except OSError:
        return None


def is_container(address: Address, tables: Path = _ROUTING_TABLES) -> bool:
    """Whether answers to it go straight onto a container bridge. Outside Linux, containers come from loopback."""
    if address.is_link_local:  # every interface has this network, so its routes do not tell where a client is
        return False
    try:
        routes = [route for route in _routes(tables, address.version) if address in route[0]]
    except (OSError, ValueError):  # raised in a hook, it would admit the client
        return False
    longest = max((network.prefixlen for network, _, _ in routes), default=0)
    # If the LAN has the same network as a bridge, the client may be on either, whatever the metrics say.
    return bool(longest) and all(
        direct and _CONTAINER_BRIDGE.fullmatch(interface)
        for network, interface, direct in routes
        if network.prefixlen == longest
    )


def _routes(tables: Path, version: int) -> Iterator[tuple[IPv4Network | IPv6Network, str, bool]]:
    """The network, its interface, and whether it is reached without a gateway."""
    if version == 4:
        for line in (tables / "route").read_text().splitlines()[1:]:
            interface, destination, gateway, _, _, _, _, mask, *_ = line.split()
            start = int.from_bytes(bytes.fromhex(destination), sys.byteorder)
            yield IPv4Network((start, int(mask, 16).bit_count())), interface, not int(gateway, 16)
    else:
        for line in (tables / "ipv6_route").read_text().splitlines():
            destination, length, _, _, gateway, *_, interface = line.split()
            yield IPv6Network((int(destination, 16), int(length, 16))), interface, not int(gateway, 16)
