"""Which hosts are decrypted, and which are only tunnelled."""

import json
import logging

from mitmproxy import tls
from mitmproxy.proxy import mode_specs

from ..core.text import printable
from .journal import Journal
from .settings import Settings

log = logging.getLogger(__name__)


def how_to_name(host: str) -> str:
    """Tells the operator how to write a rule that names a host."""
    rule = f"- match: {{host: {json.dumps(host)}}}"
    return f"add `{rule}` under `rules:` in a file, and start with --set reasoning_rules=FILE"


class Tunnels:
    """Decrypts HTTPS only for the hosts that a rule names."""

    def __init__(self, settings: Settings, journal: Journal) -> None:
        self._settings, self._journal = settings, journal

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        """Goes by where the connection leads. The client's SNI is only its word, and an IP address has none."""
        context = data.context
        if not context.server.address or isinstance(context.client.proxy_mode, mode_specs.ReverseMode):
            return
        host, port = context.server.address[:2]
        if not self._settings.rules.current().names_host(host, port):
            data.ignore_connection = True
            name = printable(host, 255)
            if self._journal.tunnel(name):
                log.info("tunnelling %s without decrypting it. If it serves a model, %s", name, how_to_name(host))

    def tls_failed_client(self, data: tls.TlsData) -> None:
        client, host = _ends_of(data)
        self._journal.trouble(
            "TLS",
            f"{client} {host}",
            f"the client at {client} broke off TLS for {host}, so it probably does not trust the relay's certificate. "
            "Run `reasoning-relay env`, and restart Open WebUI with the settings that it prints",
        )

    def tls_established_client(self, data: tls.TlsData) -> None:
        client, host = _ends_of(data)
        self._journal.resolved("TLS", f"{client} {host}")


def _ends_of(data: tls.TlsData) -> tuple[str, str]:
    server = data.context.server.address
    return data.context.client.peername[0], printable(server[0] if server else data.conn.sni or "this proxy", 255)
