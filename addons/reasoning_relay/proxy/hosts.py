"""Which hosts are decrypted, and how they are reached."""

import asyncio
import json
import logging
import socket

from mitmproxy import tls
from mitmproxy.proxy import mode_specs, server_hooks

from ..core.logtext import printable
from .once import Once
from .settings import Settings

log = logging.getLogger(__name__)

_CONTAINER_HOST = ("host.docker.internal", "host.containers.internal")


class Hosts:
    name = "reasoning-hosts"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._first_tunnel, self._first_rejection = Once(), Once()
        self._resolves: dict[str, bool] = {}

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        """Goes by where the connection leads. The client's SNI is only its word, and an IP address has none."""
        context = data.context
        if not context.server.address or isinstance(context.client.proxy_mode, mode_specs.ReverseMode):
            return
        host, port = context.server.address[:2]
        if not self._settings.rules.current().names_host(host, port):
            data.ignore_connection = True
            if self._first_tunnel(host):
                log.info(
                    "tunnelling %s without decrypting it. If it serves a model, add `- match: {host: %s}` "
                    "under `rules:` in a file, and start with --set reasoning_rules=FILE",
                    printable(host, 255),
                    json.dumps(host),
                )

    def tls_failed_client(self, data: tls.TlsData) -> None:
        server = data.context.server.address
        host = printable(server[0] if server else data.conn.sni or "this proxy", 255)
        if self._first_rejection(f"{data.context.client.peername[0]} {host}"):
            log.warning(
                "a client broke off TLS for %s, so it probably does not trust the relay's certificate. "
                "Run `reasoning-relay env`, and restart Open WebUI with the settings that it prints",
                host,
            )

    async def server_connect(self, data: server_hooks.ServerConnectionHookData) -> None:
        """On Linux only containers know this name. It means the address at which they reached us."""
        assert data.server.address
        host, port = data.server.address[:2]
        if host not in _CONTAINER_HOST:
            return
        if host not in self._resolves:
            try:
                self._resolves[host] = bool(await asyncio.get_running_loop().getaddrinfo(host, port))
            except socket.gaierror:
                self._resolves[host] = False
        if not self._resolves[host]:
            data.server.address = data.client.sockname[0], port
