"""Which host names and addresses mean the relay."""

import socket
from collections.abc import Collection

from mitmproxy import connection, ctx

from ..core.logtext import printable
from ..network import CONTAINER_HOST_NAMES, Address, is_own
from .resolver import literal_addresses

# No stranger can register a name under these, and so none can point one at the relay to get round a browser's rules.
_PRIVATE_DOMAINS = (".internal", ".local", ".localhost", ".localdomain", ".lan", ".home.arpa", ".svc")


def leads_to_the_relay(host: str, addresses: list[Address], client: connection.Client) -> bool:
    """Whether a connection to this host, at the relay's port, would arrive at the relay."""
    if not addresses:
        return host.lower() in CONTAINER_HOST_NAMES
    bound = literal_addresses(client.proxy_mode.listen_host(ctx.options.listen_host) or "0.0.0.0")
    listens_on_all = any(address.is_unspecified for address in bound)
    return any(is_own(one) if listens_on_all else one in bound or one.is_unspecified for one in addresses)


def why_not_our_name(name: str, given: Collection[str]) -> str | None:
    """A name that a stranger could have registered must be one that the operator has given."""
    name = name.lower().rstrip(".")
    is_known = name in given or name == socket.gethostname().lower()
    if is_known or "." not in name or name.endswith(_PRIVATE_DOMAINS) or literal_addresses(name):
        return None
    name = printable(name, 255)
    fix = f"If it is, start with --set reasoning_names={name}"
    return f"reasoning-relay was called {name}, which is not known to be its name. {fix}"
