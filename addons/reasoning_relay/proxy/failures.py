"""Explains why a provider could not be reached, to the person in the chat and in the log."""

import logging
import re
from weakref import WeakKeyDictionary

from mitmproxy import http
from mitmproxy.proxy import server_hooks

from ..core.dialects import api_for
from ..core.text import printable
from .journal import Journal
from .messages import error_response

log = logging.getLogger(__name__)

# mitmproxy's wording of a failure, the cause and the fix. The wording is never passed on, as it can quote traffic.
_EXPLANATIONS = (
    (
        r"Certificate verify failed: .*(mismatch|expired|not yet valid)",
        "its certificate has expired, or is for another name",
        "Check the host name, the certificate and this machine's clock",
    ),
    (
        r"Certificate verify failed",
        "its certificate comes from a CA that the relay does not trust",
        "If that CA is yours, run `reasoning-relay env --extra-ca CA.pem`, and start the relay with the option "
        "that it prints",
    ),
    (r"does not speak TLS", "it does not speak TLS", "Write its URL with http:// in place of https://"),
    (
        r"Upstream proxy",
        "the upstream proxy refused to connect to it",
        "Check that proxy, and the relay's --mode upstream and --upstream-auth",
    ),
    (
        r"not known|name resolution|No address|getaddrinfo",
        "the relay cannot resolve that name",
        "Check its spelling. A name that only a Docker network knows needs the relay on that network",
    ),
    (r"timed out|Errno (60|110)\b", "it does not answer", "Check its address, and any firewall on the way"),
    (
        r"Connect call failed|refused|unreachable|No route",
        "nothing accepts connections there",
        "Start the server, or correct its address and port. The address must be one that the relay can reach",
    ),
    (r"TLS|SSL", "the TLS handshake failed", "Check the port, and whether the server wants a client certificate"),
    (r"", "the connection ended with no valid answer", "Check the server's log, and whether it needs https://"),
)


class Failures:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._paths: WeakKeyDictionary[http.HTTPFlow, str] = WeakKeyDictionary()

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        """A bridge changes the path, but an error must have the shape of the API that the client called."""
        self._paths[flow] = flow.request.path

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if flow.server_conn.connected:
            self._journal.resolved("upstream", _server_of(flow))

    def server_connect_error(self, data: server_hooks.ServerConnectionHookData) -> None:
        """For a tunnel or a web page, this is all that the log says."""
        assert data.server.address
        host, port = data.server.address[:2]
        log.info("could not connect to %s:%d: %s", printable(host, 255), port, printable(data.server.error or "", 300))

    def answer(self, flow: http.HTTPFlow) -> http.Response | None:
        """What the client gets in place of mitmproxy's HTML page, on a model API's path."""
        path = self._paths.get(flow, "")
        if not flow.error or not api_for(path):
            return None
        cause, fix = next((cause, fix) for words, cause, fix in _EXPLANATIONS if re.search(words, flow.error.msg))
        server = _server_of(flow)
        through = f" through the proxy at {via[1][0]}:{via[1][1]}" if (via := flow.server_conn.via) else ""
        message = f"reasoning-relay could not reach {server}{through}: {cause}. {fix}."
        self._journal.trouble("upstream", server, message)
        return error_response(path, 502, message)


def _server_of(flow: http.HTTPFlow) -> str:
    return f"{printable(flow.request.host, 255)}:{flow.request.port}"
