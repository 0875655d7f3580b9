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
    try:
        routes = [route for route in _routes(tables, address.version) if address in route[0]]
    except OSError:
        return False
    if not routes:
        return False
    _, interface, direct, _ = max(routes, key=lambda route: (route[0].prefixlen, -route[3]))
    return direct and bool(_CONTAINER_BRIDGE.fullmatch(interface))


def _routes(tables: Path, version: int) -> Iterator[tuple[IPv4Network | IPv6Network, str, bool, int]]:
    """The network, its interface, whether it is reached without a gateway, and the metric."""
    if version == 4:
        for line in (tables / "route").read_text().splitlines()[1:]:
            interface, destination, gateway, _, _, _, metric, mask, *_ = line.split()
            start = int.from_bytes(bytes.fromhex(destination), sys.byteorder)
            yield IPv4Network((start, int(mask, 16).bit_count())), interface, not int(gateway, 16), int(metric)
    else:
        for line in (tables / "ipv6_route").read_text().splitlines():
            destination, length, _, _, gateway, metric, *_, interface = line.split()
            yield IPv6Network((int(destination, 16), int(length, 16))), interface, not int(gateway, 16), int(metric, 16)
