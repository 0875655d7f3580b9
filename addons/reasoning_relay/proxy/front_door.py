"""Requests that are addressed to the relay itself: base URLs, and its own endpoints."""

import re
from contextlib import suppress
from urllib.parse import urljoin, urlsplit
from weakref import WeakKeyDictionary

from mitmproxy import connection, http
from mitmproxy.net.http import url
from mitmproxy.proxy import mode_specs

from ..base_url import OWN_ADDRESS, BadUrl, ProviderUrl, provider_url_in, right_form
from ..core.open_webui.web_fetch import may_fetch_a_page
from ..core.text import printable
from .access import is_remote, proxy_address_among
from .http_layer import HttpLayers
from .journal import Journal
from .messages import answer, refuse
from .names import Resolver, leads_to_the_relay, why_not_our_name
from .settings import Settings
from .status import DOCTOR, HEALTH, METRICS, Status

_BY_BASE_URL = "reasoning-base-url"  # in flow.metadata: the provider's scheme and host, as the client wrote them


class FrontDoor:
    def __init__(
        self, settings: Settings, journal: Journal, resolver: Resolver, layers: HttpLayers, status: Status
    ) -> None:
        self._settings, self._journal, self._resolver = settings, journal, resolver
        self._layers, self._status = layers, status

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response or flow.error or flow.is_replay:  # Replay sends a request that has been routed already
            return
        if (called := await self._what_the_client_calls_us(flow)) is None:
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
            await self._route(flow, called)
        elif is_remote(flow.client_conn):
            refuse(flow, 403, "reasoning-relay answers `doctor` only on its loopback. Run it where the relay runs.")
        else:
            answer(flow, await self._status.doctor(flow.request.query.get("url"), flow.client_conn))

    async def _what_the_client_calls_us(self, flow: http.HTTPFlow) -> str | None:
        """The relay's host and port as the client wrote them. None if the request is for another server."""
        request, client = flow.request, flow.client_conn
        if (host_header := self._layers.direct_hosts.get(request)) is not None:
            return host_header
        # A client that has the proxy variables too sends its requests for the relay through the relay.
        if request.port != client.sockname[1]:
            return None
        addresses = await self._resolver.addresses(request.host)
        if proxy_address_among(addresses, client) and not _is_an_api_call(request):
            return None  # Destinations refuses it
        is_us = leads_to_the_relay(request.host, addresses, client)
        return url.hostport(request.scheme, request.host, request.port) if is_us else None

    async def _is_the_relay(self, provider: ProviderUrl, client: connection.Client) -> bool:
        if provider.port != client.sockname[1]:
            return False
        return leads_to_the_relay(provider.host, await self._resolver.addresses(provider.host), client)

    def _why_it_may_be_a_web_page(self, request: http.Request, called: str) -> str | None:
        """Any page that the operator has open can make their browser send requests here."""
        headers, name = request.headers, url.parse_authority(called, check=False)[0]
        if "origin" in headers or "sec-fetch-site" in headers or headers.get("user-agent", "").startswith("Mozilla/"):
            message = "reasoning-relay does not serve browsers. Put its URL into a connection under Admin Settings."
            self._journal.trouble("browser", "", message)
            return message
        if refusal := why_not_our_name(name, self._settings.names):
            self._journal.trouble("base URL", name, refusal)
        return refusal

    async def _route(self, flow: http.HTTPFlow, called: str) -> None:
        request, client = flow.request, flow.client_conn.peername[0]
        try:
            if not (provider := provider_url_in(request.path)):
                raise BadUrl(OWN_ADDRESS)
            if await self._is_the_relay(provider, flow.client_conn):
                raise BadUrl("the URL has the relay's address twice")
        except BadUrl as error:
            message = f"reasoning-relay: {error}. {right_form(printable(called, 261))}"
            self._journal.trouble("base URL", client, message)
            refuse(flow, 400, message)
            return
        self._journal.resolved("base URL", client)
        if not _is_an_api_call(request):  # or a link to the relay would open the LAN to Open WebUI's web search
            refuse(flow, 403, "reasoning-relay passes calls to APIs by base URL, and no web pages.")
        else:
            _readdress(flow, provider)


def _is_an_api_call(request: http.Request) -> bool:
    """Judges a base URL by the provider's path in it."""
    provider = re.match(r"/https?:/+[^/?]*", request.path, re.IGNORECASE)
    return not may_fetch_a_page(request.method, request.path[provider.end() if provider else 0 :], request.headers)


def _readdress(flow: http.HTTPFlow, provider: ProviderUrl) -> None:
    """Makes the request what it would have been, had it come by proxy."""
    request = flow.request
    request.scheme, request.host, request.port = provider.scheme, provider.host, provider.port
    request.path = provider.target
    request.headers["host"] = provider.authority
    is_for_a_proxy = isinstance(flow.client_conn.proxy_mode, mode_specs.UpstreamMode) and provider.scheme == "http"
    request.authority = provider.authority if is_for_a_proxy else ""
    flow.metadata[_BY_BASE_URL] = provider.origin


class RedirectsAndCookies:
    """To a client that came by base URL all providers are one site. This keeps their redirects and cookies apart."""

    def __init__(self) -> None:
        # The Location that the relay has put on a response. Not in the flow's metadata, as it may hold a key.
        self._locations: WeakKeyDictionary[http.HTTPFlow, str] = WeakKeyDictionary()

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
        if not origin or not location or self._locations.get(flow) == location:
            return
        with suppress(ValueError):  # one that is no URL is the client's to refuse
            goal = urljoin(origin + flow.request.path, location)
            # Led to another host by way of the relay, a client would take the provider's key along.
            stays = goal.startswith((f"{origin}/", f"https://{urlsplit(origin).netloc}/"))
            flow.response.headers["location"] = self._locations[flow] = f"/{goal}" if stays else goal


def _confined(cookie: str, origin: str) -> str:
    """The cookie, for the relay's paths that lead to this provider and no others."""
    value, *attributes = cookie.split(";")
    kept = [text for text in attributes if not re.match(r"\s*(domain\s*=|path\s*=|secure\s*$)", text, re.IGNORECASE)]
    return ";".join([value, *kept, f" Path=/{origin}/"])
