"""A base URL that leads through the relay: `http://RELAY:8080/https://api.deepseek.com/v1`."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

# Some clients and web servers merge the two slashes.
_PROVIDER_URL = re.compile(r"/(https?):/+([^/?]*)(.*)", re.IGNORECASE | re.DOTALL)
_HOST = re.compile(r"[\w.-]{1,253}|[0-9a-f:.]+", re.ASCII)

OWN_ADDRESS = "this is the relay's own address, not a provider's"


class BadUrl(ValueError):
    """The message quotes nothing of the URL, which may hold a key."""


@dataclass(frozen=True)
class ProviderUrl:
    scheme: str
    host: str
    port: int
    authority: str  # the host and any port, as they were written
    target: str  # the path and query

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"


def right_form(relay: str) -> str:
    return f"Put the provider's whole URL after the relay's, as in http://{relay}/https://api.deepseek.com/v1"


def provider_url_in(path: str) -> ProviderUrl | None:
    """The provider's URL in the path of a request to the relay, or None if the path holds none."""
    found = _PROVIDER_URL.fullmatch(path)
    if not found:
        return None
    scheme, authority, rest = found[1].lower(), found[2], found[3]
    if "@" in authority:
        raise BadUrl("the provider's URL may not hold a user name or password")
    try:
        parts = urlsplit(f"//{authority}")
        host, port = parts.hostname or "", parts.port
        host.encode("idna")
    except ValueError:
        raise BadUrl("the provider's URL has no valid host and port") from None
    if not _HOST.fullmatch(host) or parts.netloc != authority or port == 0:
        raise BadUrl("the provider's URL has no valid host and port")
    target = rest if rest.startswith("/") else f"/{rest}"
    return ProviderUrl(scheme, host, port or (443 if scheme == "https" else 80), authority, target)
