"""Who may use the proxy. mitmproxy alone would relay for the whole LAN."""

from weakref import WeakKeyDictionary

from mitmproxy import connection, ctx, http
from mitmproxy.proxy import mode_specs, server_hooks

from ..network import is_container, parse_address
from .journal import Journal
from .messages import refuse
from .settings import Settings

_AUTHENTICATED_MODES = (mode_specs.RegularMode, mode_specs.UpstreamMode, mode_specs.ReverseMode, mode_specs.Socks5Mode)


class Access:
    name = "reasoning-access"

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
