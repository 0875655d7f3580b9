"""Requests that are addressed to the relay itself: base URLs, and its own endpoints."""

import re
import socket
from urllib.parse import urljoin, urlsplit

from mitmproxy import http
from mitmproxy.net.http import url
from mitmproxy.proxy import mode_specs

from ..base_url import BadUrl, ProviderUrl, provider_url_in
from ..core.clients.open_webui.web_fetch import may_fetch_a_page
from ..core.logtext import printable
from ..network import CONTAINER_HOST_NAMES, is_own
from .answers import answer, refuse
from .destinations import is_remote, proxy_address_among
from .http_layer import HttpLayers
from .journal import Journal
from .resolver import Resolver, literal_addresses
from .settings import Settings
from .status import DOCTOR, HEALTH, METRICS, Status

_BY_BASE_URL = "reasoning-base-url"  # in flow.metadata: the provider's scheme and host, as the client wrote them
# No stranger can register a name under these, and so none can point one at the relay to get round a browser's rules.
_PRIVATE_DOMAINS = (".internal", ".local", ".localhost", ".localdomain", ".lan", ".home.arpa", ".svc")


class FrontDoor:
    name = "reasoning-front-door"

    def __init__(
        self, settings: Settings, journal: Journal, resolver: Resolver, layers: HttpLayers, status: Status
    ) -> None:
        self._settings, self._journal, self._resolver = settings, journal, resolver
        self._layers, self._status = layers, status

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response or flow.error or (called := await self._what_the_client_calls_us(flow)) is None:
            return
        path = flow.request.path.partition("?")[0]
        if path == HEALTH:
            answer(flow, await self._status.health())
        elif path == METRICS:
            answer(flow, self._status.metrics())
        elif path != DOCTOR and isinstance(flow.client_conn.proxy_mode, mode_specs.ReverseMode):
            return  # the request is for the provider that the mode names
        elif refusal := self._why_it_may_be_a_web_page(flow.request, called):
            refuse(flow, 403, refusal)
        elif path != DOCTOR:
            self._route(flow, called)
        elif is_remote(flow.client_conn):
            refuse(flow, 403, "reasoning-relay answers `doctor` only on its loopback. Run it where the relay runs.")
        else:
            answer(flow, await self._status.doctor(flow.request.query.get("url")))

    async def _what_the_client_calls_us(self, flow: http.HTTPFlow) -> str | None:
        """The relay's host and port as the client wrote them. None if the request is for another server."""
        request, client = flow.request, flow.client_conn
        if (host_header := self._layers.direct_hosts.get(client)) is not None:
            return host_header
        # A client that has the proxy variables too sends its requests for the relay through the relay.
        if request.port != client.sockname[1] or request.scheme != "http" or flow.is_replay:
            return None
        addresses = await self._resolver.addresses(request.host)
        if may_fetch_a_page(request.method, request.headers) and proxy_address_among(addresses, client):
            return None  # Destinations refuses it
        is_us = any(map(is_own, addresses)) if addresses else request.host.lower() in CONTAINER_HOST_NAMES
        return url.hostport("http", request.host, request.port) if is_us else None

    def _why_it_may_be_a_web_page(self, request: http.Request, called: str) -> str | None:
        """Any page that the operator has open can make their browser send requests here."""
        headers = request.headers
        if "origin" in headers or "sec-fetch-site" in headers or headers.get("user-agent", "").startswith("Mozilla/"):
            return "reasoning-relay does not serve browsers. To see whether it works, run `reasoning-relay doctor`."
        name = url.parse_authority(called, check=False)[0].lower().rstrip(".")
        known = {*self._settings.names, socket.gethostname().lower()}
        if "." not in name or name.endswith(_PRIVATE_DOMAINS) or name in known or literal_addresses(name):
            return None
        message = (
            f"reasoning-relay was called {printable(name, 255)}, which is not known to be its name. "
            f"If it is, start with --set reasoning_names={printable(name, 255)}"
        )
        self._journal.trouble("base URL", name, message)
        return message

    def _route(self, flow: http.HTTPFlow, called: str) -> None:
        try:
            provider = provider_url_in(flow.request.path)
            if not provider:
                raise BadUrl("this is the relay's own address, not a provider's")
        except BadUrl as error:
            example = f"http://{printable(called, 261)}/https://api.deepseek.com/v1"
            message = f"reasoning-relay: {error}. Put the provider's whole URL after the relay's, as in {example}"
            self._journal.trouble("base URL", flow.client_conn.peername[0], message)
            refuse(flow, 400, message)
        else:
            self._journal.mended("base URL", flow.client_conn.peername[0])
            _readdress(flow, provider)


def _readdress(flow: http.HTTPFlow, provider: ProviderUrl) -> None:
    """Makes the request what it would have been, had it come by proxy."""
    request = flow.request
    request.scheme, request.host, request.port = provider.scheme, provider.host, provider.port
    request.path = provider.target
    request.headers["host"] = provider.authority
    is_for_a_proxy = isinstance(flow.client_conn.proxy_mode, mode_specs.UpstreamMode) and provider.scheme == "http"
    request.authority = provider.authority if is_for_a_proxy else ""
    flow.metadata[_BY_BASE_URL] = provider.origin


class Redirects:
    """To a client that came by base URL all providers are one site. This keeps their redirects and cookies apart."""

    name = "reasoning-redirects"

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        assert flow.response
        headers = flow.response.headers
        if (origin := flow.metadata.get(_BY_BASE_URL)) and "set-cookie" in headers:
            headers.set_all("set-cookie", [_confined(cookie, origin) for cookie in headers.get_all("set-cookie")])
        self.response(flow)

    def response(self, flow: http.HTTPFlow) -> None:
        """Runs for a second time here, as healing turns a refusal into a redirect once it has the whole body."""
        assert flow.response
        origin, location = flow.metadata.get(_BY_BASE_URL), flow.response.headers.get("location")
        if not origin or not location or location.startswith(f"/{origin}/"):
            return
        goal = urljoin(origin + flow.request.path, location)
        # Led to another host by way of the relay, a client would take the provider's key along.
        stays = urlsplit(goal)[:2] == urlsplit(origin)[:2]
        flow.response.headers["location"] = f"/{goal}" if stays else goal


def _confined(cookie: str, origin: str) -> str:
    """The cookie, for the relay's paths that lead to this provider and no others."""
    value, *attributes = cookie.split(";")
    kept = [text for text in attributes if not re.match(r"\s*(domain\s*=|path\s*=|secure\s*$)", text, re.IGNORECASE)]
    return ";".join([value, *kept, f" Path=/{origin}/"])
