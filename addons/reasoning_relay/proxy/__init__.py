"""The mitmproxy addons. Their hooks are thin: what they decide about a chat, they ask the core."""

from functools import cache
from typing import Any

from mitmproxy import ctx

from ..web.flow_list import FlowList
from ..web.masks import Masks
from ..web.recorded import Offline
from ..web.saving import Saving
from ..web.views import add_views
from .access import Access, Destinations
from .chats import Chats
from .defaults import Defaults
from .drain import Drain
from .failures import Failures
from .front_door import FrontDoor, RedirectsAndCookies
from .http_layer import HttpLayers
from .journal import Journal
from .metrics import Metrics
from .model_lists import ModelLists
from .names import ContainerHost, Resolver
from .settings import Settings
from .status import Status
from .tunnels import Tunnels


@cache
def build_addons() -> list[object]:
    """The addons, in the order in which their hooks run.

    A reload of the script gets the same objects again, so that it loses nothing that is in flight.
    """
    settings, metrics, journal, resolver = Settings(), Metrics(), Journal(), Resolver()
    failures, masks, redirects = Failures(journal), Masks(), RedirectsAndCookies()
    layers = HttpLayers(failures.answer)
    front_door = FrontDoor(settings, journal, resolver, layers, Status(settings, metrics, journal, resolver))
    view = ctx.master.addons.get("view")
    flow_list = None if view is None else FlowList(view, settings)  # mitmdump has none
    addons: list[Any] = [
        Defaults(),  # first, so that it ends all flows while the store is still open
        settings,
        layers,
        Offline(),
        masks,  # before Chats, which must see a replayed request with its real key
        Access(settings, journal),
        Drain(settings),
        front_door,
        Destinations(settings, journal, resolver),
        ContainerHost(resolver),
        Tunnels(settings, journal),
        failures,
        Chats(settings, metrics, journal, flow_list, layers, redirects),
        ModelLists(settings),
        redirects,
    ]
    if flow_list:
        add_views(flow_list, masks)
        addons += [flow_list, Saving(settings, flow_list, masks)]
    for addon in addons:  # mitmproxy refuses two of one name, and another script may have its own `Settings`
        addon.name = f"reasoning-{type(addon).__name__.lower()}"
    return addons
