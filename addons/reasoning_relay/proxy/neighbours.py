"""Tells the containers on this machine from the rest of the network."""

import re
import sys
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import Path

type Address = IPv4Address | IPv6Address

# The bridges that Docker, Podman and containerd make. An address range proves nothing: clouds use the same ones.
_CONTAINER_BRIDGE = re.compile(r"docker\d+|docker_gwbridge|br-[0-9a-f]{12}|podman\d+|cni-podman\d+|cni\d+|nerdctl\d+")


def is_container(address: Address, tables: Path = Path("/proc/net")) -> bool:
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
