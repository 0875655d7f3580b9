import sys
from ipaddress import ip_address, ip_network

import pytest

from reasoning_relay.network import is_container

USUAL = ["0.0.0.0/0 eth0 172.31.0.1", "172.31.0.0/20 eth0", "172.17.0.0/16 docker0", "::/0 eth0 fe80::1"]


def write_tables(folder, routes):
    """As Linux prints them. A route is "network interface [gateway]"."""
    four, six = ["Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT"], []
    for metric, route in enumerate(routes):
        network, interface, *via = route.split()
        network, gateway = ip_network(network), ip_address(via[0] if via else 0)
        if network.version == 4:
            start, gateway, mask = (
                f"{int.from_bytes(part.packed, sys.byteorder):08X}" for part in (network[0], gateway, network.netmask)
            )
            four.append(f"{interface}\t{start}\t{gateway}\t0001\t0\t0\t{metric}\t{mask}\t0\t0\t0")
        else:
            start = f"{int(network[0]):032x} {network.prefixlen:02x} {0:032x} 00"
            six.append(f"{start} {int(gateway):032x} {metric:08x} 00000001 00000000 00000001 {interface:>8}")
    (folder / "route").write_text("\n".join(four) + "\n")
    (folder / "ipv6_route").write_text("\n".join(six) + "\n")


@pytest.mark.parametrize(
    ("address", "routes", "expected"),
    [
        ("172.17.0.2", [], True),
        ("10.88.0.5", ["10.88.0.0/16 podman0"], True),
        ("192.168.48.2", ["192.168.48.0/20 br-0123456789ab"], True),
        ("fd00:d::2", ["fd00:d::/64 docker0"], True),
        ("172.31.0.9", [], False),  # a cloud's own network
        ("172.18.0.2", [], False),
        ("fd00:e::2", ["fd00:d::/64 docker0", "fd00:e::/64 eth0"], False),
        ("192.168.1.5", ["192.168.1.0/24 br0"], False),
        ("192.168.1.5", ["192.168.1.0/24 br-lan"], False),
        ("172.17.5.5", ["172.17.5.0/24 wg0"], False),  # the more specific route wins
        ("10.9.0.1", ["10.9.0.0/16 docker0 172.17.0.2"], False),  # beyond a VPN container
        ("172.17.0.2", ["172.17.0.0/16 eth1"], False),  # the LAN has the bridge's network
        ("fe80::5", ["fe80::/64 docker0", "fe80::/64 eth0"], False),
        ("169.254.3.3", ["169.254.0.0/16 docker0"], False),
    ],
)
def test_only_a_direct_route_onto_a_container_bridge_counts(tmp_path, address, routes, expected):
    write_tables(tmp_path, USUAL + routes)
    assert is_container(ip_address(address), tmp_path) is expected


@pytest.mark.parametrize("table", [None, "", "header\ndocker0 000011AC\n"])
def test_without_a_readable_table_nobody_is_a_container(tmp_path, table):
    if table is not None:
        (tmp_path / "route").write_text(table)
    assert not is_container(ip_address("172.17.0.2"), tmp_path)
