"""Settings that keep Open WebUI's web fetching alive behind a proxy, without opening private addresses to it.

Open WebUI refuses to fetch from a private address, and from 0.9.6 on it applies that test to its proxy too. The way
round is to switch the test off, and to block the same addresses by a list that leaves out the proxy's. The relay
refuses pages from that one address itself (proxy/access.py).
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_network

from ...network import CONTAINER_HOST_NAMES, Address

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

# All that it asks a provider for by GET, under any path. But a script would answer for whatever follows its name.
_LISTS = re.compile(r"(/[\w.~@:+-]+)*/(models|audio/voices|api/(tags|ps|version))")
_SCRIPT = re.compile(r"\.(php\d?|aspx?|jsp|cgi|pl|py|do|action)/", re.IGNORECASE)

_LIST, _GUARD_OFF, _SEARCH_BY_PROXY = "WEB_FETCH_FILTER_LIST", "ENABLE_LOCAL_WEB_FETCH", "WEB_SEARCH_TRUST_ENV"
# Open WebUI reads the last of those only at its first start. After that only this switch counts.
_SWITCH = "Trust Proxy Environment, under Admin Settings > Web Search"
_SEARCH_ONLY = (
    "Open WebUI's Attach Webpage, and its fetching of image URLs, can fail behind a proxy, as {}. To mend that, {}; or "
    "drop the proxy settings and use base URLs (see docs/setup.md).\n"
    f"If Open WebUI has run before, turn OFF {_SWITCH}, or web search gets empty pages."
)
_LIST_GUARDS = (
    f"{_LIST} is now what keeps private addresses from being fetched: add to it, but never replace it.\n"
    f"If Open WebUI has run before, first turn ON {_SWITCH}. With it off, web search goes round the relay, and a "
    "search result that leads to {} would be fetched."
)


@dataclass(frozen=True)
class WebFetch:
    settings: dict[str, str] = field(default_factory=dict)
    warning: str = ""


def may_fetch_a_page(method: str, path: str, headers: Mapping[str, str]) -> bool:
    """Whether a user can have chosen this request's URL. Its calls to an API have a content type or a key, except
    for the lists of a server that needs no key."""
    if method not in ("GET", "HEAD", "CONNECT") or (_LISTS.fullmatch(path) and not _SCRIPT.search(path)):
        return False
    has_a_key = headers.get("authorization", "").startswith("Bearer ") or "api-key" in headers or "x-api-key" in headers
    return not (has_a_key or "content-type" in headers)


def filters_by_range(version: Version | None) -> bool:
    return version is not None and version >= _FILTERS_BY_RANGE


def web_fetch(
    version: Version | None, proxy: Address | None, direct: Iterable[str], now: Mapping[str, str]
) -> WebFetch:
    """Works out how Open WebUI can still fetch web pages behind the proxy.

    `proxy` is its address as Open WebUI sees it, if known. `direct` is NO_PROXY, and `now` the environment.
    """
    ours, mark, own = now.get(_LIST, "").rpartition(f"!{_PRIVATE_NAMES[-1]}")  # an earlier run's list ends so
    own_entries = own.replace(",", " ").split()
    if now.get(_GUARD_OFF, "").lower() == "true" and not mark:
        return WebFetch()  # the user wants private pages, and then the proxy is not refused either
    undo = {_GUARD_OFF: "false", _LIST: ",".join(own_entries)} if ours else {}
    if version is not None and (version < _JUDGES_ITS_PROXY or (proxy and proxy.is_global)):
        return WebFetch(undo)
    if obstacle := _obstacle(version, proxy, [*direct, *(entry[1:] for entry in own_entries if entry[0] == "!")]):
        return WebFetch(undo | {_SEARCH_BY_PROXY: "false"}, _SEARCH_ONLY.format(*obstacle))
    assert proxy
    blocked = [f"!{entry}" for entry in (*_private_ranges_without(proxy), *_PRIVATE_NAMES)]
    settings = {_LIST: ",".join(blocked + own_entries), _GUARD_OFF: "true", _SEARCH_BY_PROXY: "true"}
    return WebFetch(settings, _LIST_GUARDS.format(proxy))


def _obstacle(version: Version | None, proxy: Address | None, entries: list[str]) -> tuple[str, str] | None:
    """Why the list cannot stand in for the guard, and how to mend that."""
    if version is None:
        return "its version is not known", "run this with --open-webui VERSION"
    if not filters_by_range(version):
        return "this version cannot block addresses by range", "upgrade it to 0.11.2 or later"
    if not proxy or proxy.is_loopback:
        fix = "give one of this machine's IP addresses, other than loopback, with --host ADDRESS"
        return "the relay has no known address that can be left out of its guard", fix
    if any(_covers(entry, proxy) for entry in entries):
        return f"NO_PROXY or {_LIST} covers the relay's address, {proxy}", "take that entry out"
    return None


def _private_ranges_without(address: Address) -> Iterator[str]:
    for network in map(ip_network, _PRIVATE_RANGES.split()):
        if address in network:
            rest = network.address_exclude(ip_network(address))  # type: ignore[arg-type]
            yield from map(str, sorted(rest))
        else:
            yield str(network)


def _covers(entry: str, address: Address) -> bool:
    """Whether an entry of NO_PROXY, or of the filter list, applies to this address."""
    with suppress(ValueError):
        return address in ip_network(entry.strip("[]"), strict=False)
    return entry == "*" or str(address).endswith(entry.partition(":")[0].lstrip("."))
