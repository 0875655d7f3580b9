"""Who may use the proxy, and where they may go. It must not open a way to something that was closed without it."""

from weakref import WeakKeyDictionary

from mitmproxy import connection, ctx, http
from mitmproxy.proxy import mode_specs, server_hooks

from ..core.open_webui.web_fetch import may_fetch_a_page
from ..core.text import printable
from ..internals import close_sockets_of
from ..network import CONTAINER_HOST_NAMES, Address, is_container, is_loopback, parse_address
from .journal import Journal, Kind
from .messages import refuse
from .names import Resolver, literal_addresses
from .settings import Settings
from .tunnels import how_to_name

_AUTHENTICATED_MODES = (mode_specs.RegularMode, mode_specs.UpstreamMode, mode_specs.ReverseMode, mode_specs.Socks5Mode)


LOOPBACK = "a client that is not on the relay's loopback may not reach it"
_OWN_ADDRESS = "web pages may not be fetched from the relay's own address"


class Access:
    """mitmproxy alone would relay for the whole LAN."""

    def __init__(self, settings: Settings, journal: Journal) -> None:
        self._settings, self._journal = settings, journal
        self._refused: WeakKeyDictionary[connection.Client, str] = WeakKeyDictionary()

    def client_connected(self, client: connection.Client) -> None:
        host = client.peername[0].partition("%")[0]
        if host == client.sockname[0] or (
            ctx.options.proxyauth and isinstance(client.proxy_mode, _AUTHENTICATED_MODES)
        ):
            return
        address = parse_address(host)
        if (
            address.is_loopback
            or any(address in network for network in self._settings.allowed)
            or is_container(address)
        ):
            return
        self._refused[client] = message = (
            f"reasoning-relay refused {address}: it serves only this machine and the containers on it. "
            f"To admit it, start with --set reasoning_allow={address} (or its network), "
            "or with --proxyauth USER:PASSWORD."
        )
        self._journal.trouble("client", host, message)

    def http_connect(self, flow: http.HTTPFlow) -> None:
        self.requestheaders(flow)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if message := self._refused.get(flow.client_conn):
            refuse(flow, 403, message)
        if flow.response:
            flow.request.stream = False  # mitmproxy cannot both answer and stream
        # Without `proxyauth` the header would go to the provider; with it, the password would go into saved flows.
        flow.request.headers.pop("proxy-authorization", None)
        if isinstance(flow.metadata.get("proxyauth"), tuple) and flow.request.method != "CONNECT":
            flow.metadata["proxyauth"] = flow.metadata["proxyauth"][0], ""

    def server_connect(self, data: server_hooks.ServerConnectionHookData) -> None:
        """Covers SOCKS and raw TCP, which have no HTTP request to refuse."""
        if data.client in self._refused:
            data.server.error = "the client is not admitted"


def is_remote(client: connection.Client) -> bool:
    return not parse_address(client.peername[0]).is_loopback


def proxy_address_among(addresses: list[Address], client: connection.Client) -> bool:
    """Whether one of these is the private address that Open WebUI's guard lets through, as that of its proxy.

    For a client on loopback `reasoning-relay env` gives 0.0.0.0, so that 127.0.0.1 can stay blocked.
    """
    if not is_remote(client):
        return any(address.is_unspecified for address in addresses)
    reached_at = parse_address(client.sockname[0])
    return reached_at in addresses and not reached_at.is_global


class Destinations:
    def __init__(self, settings: Settings, journal: Journal, resolver: Resolver) -> None:
        self._settings, self._journal, self._resolver = settings, journal, resolver

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        request, client = flow.request, flow.client_conn
        if flow.response or flow.error or isinstance(client.proxy_mode, mode_specs.ReverseMode):
            return
        if refusal := await self._refusal(
            client, request.host, request.port, may_fetch_a_page(request.method, request.path, request.headers)
        ):
            refuse(flow, 403, refusal)

    http_connect = requestheaders

    async def server_connect(self, data: server_hooks.ServerConnectionHookData) -> None:
        """Covers SOCKS and raw TCP, which have no HTTP request to refuse."""
        assert data.server.address
        host, port = data.server.address[:2]
        if not _operator_chose_server(data.client) and (refusal := await self._refusal(data.client, host, port, False)):
            data.server.error = refusal

    def server_connected(self, data: server_hooks.ServerConnectionHookData) -> None:
        """A name can have changed its address since it was judged. No byte has been sent yet."""
        client, server = data.client, data.server
        assert server.address and server.peername
        host, port = server.address[:2]
        if _operator_chose_server(client) or not is_remote(client):
            return
        if is_loopback(parse_address(server.peername[0])) and self._refuse_unless_named(host, port, LOOPBACK):
            close_sockets_of(client)

    async def _refusal(self, client: connection.Client, host: str, port: int, for_a_page: bool) -> str | None:
        if not (is_remote(client) or for_a_page):
            return None
        addresses = await self._addresses(client, host, port)
        if is_remote(client) and any(map(is_loopback, addresses)):
            return self._refuse_unless_named(host, port, LOOPBACK)
        # Open WebUI's guard itself refuses pages from the container host's names, so those can stay open.
        if for_a_page and host.lower() not in CONTAINER_HOST_NAMES and proxy_address_among(addresses, client):
            return self._refuse_unless_named(host, port, _OWN_ADDRESS)
        return None

    async def _addresses(self, client: connection.Client, host: str, port: int) -> list[Address]:
        """Spares a lookup where it cannot matter: for a provider, and for what an upstream proxy will resolve."""
        is_provider = self._settings.rules.current().names_host(host, port) and host.lower() not in CONTAINER_HOST_NAMES
        passes_on = isinstance(client.proxy_mode, mode_specs.UpstreamMode) and not is_remote(client)
        return literal_addresses(host) if is_provider or passes_on else await self._resolver.addresses(host)

    def _refuse_unless_named(self, host: str, port: int, reason: str) -> str | None:
        server = f"{printable(host, 255)}:{port}"
        kind: Kind = "page" if reason == _OWN_ADDRESS else "destination"
        if self._settings.rules.current().user_names_exactly(host, port):
            self._journal.resolved(kind, server)
            return None
        message = f"reasoning-relay refused to connect to {server}: {reason}. To allow it, {how_to_name(server)}."
        self._journal.trouble(kind, server, message)
        return message


def _operator_chose_server(client: connection.Client) -> bool:
    """In these modes the connection goes to the server, or the proxy, that --mode names."""
    return isinstance(client.proxy_mode, mode_specs.ReverseMode | mode_specs.UpstreamMode)
