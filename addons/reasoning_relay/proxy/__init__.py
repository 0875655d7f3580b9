"""The mitmproxy addons. Their hooks are thin: what they decide, they ask the core."""

from ..web.flow_list import FlowList
from .access import Access
from .chats import Chats
from .defaults import Defaults
from .hosts import Hosts
from .settings import Settings
from .status import Metrics, Status


def build_addons() -> list[object]:
    """In the order in which their hooks run."""
    settings, metrics = Settings(), Metrics()
    flow_list = FlowList(settings)
    chats = Chats(settings, metrics, flow_list)
    return [settings, Defaults(), Access(settings), Hosts(settings), Status(settings, metrics), chats, flow_list]
