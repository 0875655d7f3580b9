"""Settings that keep Open WebUI's web fetching alive behind a proxy, without opening private addresses to it.

Open WebUI refuses to fetch from a private address, and from 0.9.6 on it applies that test to its proxy too. The way
round is to switch the test off, and to block the same addresses by a list that leaves out the proxy's. The relay
refuses pages from that one address itself (proxy/destinations.py).
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_network

from ....network import CONTAINER_HOST_NAMES, Address

type Version = tuple[int, ...]

_JUDGES_ITS_PROXY = (0, 9, 6)
_FILTERS_BY_RANGE = (0, 11, 2)  # older ones would ignore the list, and be left with no guard at all

# All that Python's `is_global` rejects, which is the test that the list stands in for.
_PRIVATE_RANGES = """
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24
    192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4
    ::/127 ::ffff:0:0/96 64:ff9b:1::/48 100::/64 2001::/23 2001:db8::/32 2002::/16 3fff::/20 fc00::/7 fe80::/10
"""
# Open WebUI passes on a name that it cannot resolve, and the relay may know it. An entry covers its subdomains.
_PRIVATE_NAMES = ("localhost", "localdomain", "local", "internal", "lan", "home.arpa", *CONTAINER_HOST_NAMES)

_BASE_URL = "drop the proxy settings, and put the relay's address before the provider's URL (see the README)"


@dataclass(frozen=True)
class WebFetch:
    settings: dict[str, str] = field(default_factory=dict)
    warning: str = ""


def may_fetch_a_page(method: str, headers: Mapping[str, str]) -> bool:
    """Whether a user can have chosen this request's URL. Open WebUI's calls to an API have a content type or a key."""
    calls_an_api = "content-type" in headers or headers.get("authorization", "").startswith("Bearer ")
    return method in ("GET", "HEAD", "CONNECT") and not calls_an_api


def filters_by_range(version: Version | None) -> bool:
    return version is not None and version >= _FILTERS_BY_RANGE


def web_fetch(version: Version | None, proxy: Address | None, direct: Iterable[str], own_list: str) -> WebFetch:
    """`proxy` is the proxy's address as Open WebUI sees it, if known. `direct` holds the entries of NO_PROXY."""
    if version is None:
        return _search_only("its version is not known", "run this with --open-webui VERSION")
    if version < _JUDGES_ITS_PROXY or (proxy and proxy.is_global):
        return WebFetch()
    if not filters_by_range(version):
        return _search_only("this version cannot block addresses by range", "upgrade it to 0.11.2 or later")
    if not proxy or proxy.is_loopback:
        fix = "give one of this machine's IP addresses, other than loopback, with --host ADDRESS"
        return _search_only("the relay has no known address that can be left out of its guard", fix)
    if any(_covers(entry, proxy) for entry in direct):
        return _search_only(f"NO_PROXY covers the relay's address, {proxy}", "take that entry out")
    blocked = [f"!{entry}" for entry in (*_private_ranges_without(proxy), *_PRIVATE_NAMES)]
    own = [entry.strip() for entry in own_list.split(",") if entry.strip() and not _is_from_an_earlier_run(entry)]
    settings = {
        "WEB_FETCH_FILTER_LIST": ",".join(dict.fromkeys(blocked + own)),
        "ENABLE_LOCAL_WEB_FETCH": "true",
        "WEB_SEARCH_TRUST_ENV": "true",
    }
    return WebFetch(
        settings,
        "WEB_FETCH_FILTER_LIST is now what keeps private addresses from being fetched: add to it, but never replace "
        "it. Keep Trust Proxy Environment on, under Admin Settings > Web Search.",
    )


def _search_only(obstacle: str, fix: str) -> WebFetch:
    return WebFetch(
        {"WEB_SEARCH_TRUST_ENV": "false"},
        f"Open WebUI's Attach Webpage, and its fetching of image URLs, may fail behind a proxy, as {obstacle}. "
        f"To mend that, {fix}; or {_BASE_URL}. Web search goes round the proxy; if its pages come back empty, turn "
        "off Trust Proxy Environment under Admin Settings > Web Search.",
    )


def _private_ranges_without(address: Address) -> Iterator[str]:
    for network in map(ip_network, _PRIVATE_RANGES.split()):
        if address in network:
            rest = network.address_exclude(ip_network(address))  # type: ignore[arg-type]
            yield from map(str, sorted(rest))
        else:
            yield str(network)


def _covers(entry: str, address: Address) -> bool:
    """Whether an entry of NO_PROXY would send a fetch from this address round the relay."""
    with suppress(ValueError):
        return address in ip_network(entry.strip("[]"), strict=False)
    return entry == "*" or str(address).endswith(entry.partition(":")[0].lstrip("."))


def _is_from_an_earlier_run(entry: str) -> bool:
    """Whether an entry blocks a private range. The new list covers those, and an old one may cover the proxy."""
    with suppress(ValueError):
        return entry.strip().startswith("!") and not ip_network(entry.strip()[1:], strict=False)[0].is_global
    return False
