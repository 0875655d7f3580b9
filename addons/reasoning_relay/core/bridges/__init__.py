"""A bridge carries a request over another API than the client's. A new one is a module, and a line in BRIDGES."""

from ..dialects import Dialect
from ..model import Object
from ..rules import parsers
from ..rules.keys import Key
from ..rules.policy import Policy
from .base import Bridge, Untranslatable
from .messages import MessagesBridge
from .responses import ResponsesBridge

__all__ = ["BRIDGE", "BRIDGES", "Bridge", "Untranslatable", "bridge_for"]

BRIDGES: dict[str, Bridge] = {bridge.provider_dialect.name: bridge for bridge in (MessagesBridge(), ResponsesBridge())}


BRIDGE = Key[str | bool](
    "bridge",
    lambda node: parsers.flag_or(*BRIDGES)(node),
    False,
    "Go over [another API](providers.md#bridges): `responses`, or `messages` (also `true`) for Claude.",
    if_untouched="cancelled",
)


def bridge_for(dialect: Dialect, body: Object, policy: Policy) -> Bridge | None:
    bridge = BRIDGES.get("messages" if policy[BRIDGE] is True else str(policy[BRIDGE]))
    return bridge if bridge and bridge.client_dialect is dialect and bridge.applies(body, policy) else None
