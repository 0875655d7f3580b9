"""Changes to mitmweb's own page. They subclass its handlers, and so keep its authentication."""

import asyncio
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakSet

from mitmproxy import flowfilter, http
from mitmproxy.addons import export
from mitmproxy.flow import Flow
from mitmproxy.io import tnetstring
from mitmproxy.tools.web import app

from ..core.wire.jsontext import mapping
from . import recorded
from .flow_list import FlowList, Settings
from .masks import Masks
from .story import tell_again

_REFRESH = 0.5  # seconds
# In a saved flow. A query value may happen to equal one of these, and the flow would be useless without them.
_STRUCTURE = {"id", "type", "client_conn", "address", "via", "sni", "certificate_list", "host", "authority"}
# mitmweb gives a comment 150 pixels and one line, and lets a long line of a view run out of its pane.
_HEAD = b"""<style>
.flow-table .col-comment { width: 62%; }
.flow-table td.col-comment { white-space: normal; font-size: 12px; line-height: 14px; }
.flow-table td.col-comment { display: -webkit-box; -webkit-box-orient: vertical; -webkit-line-clamp: 2; }
.flow-table td.col-comment { width: auto; height: 28px; margin-top: 2px; align-content: center; }
.flow-table .col-status { width: 50px; }
.flow-table .col-time { width: 60px; }
.contentview pre > div { white-space: pre-wrap; word-break: normal; overflow-wrap: anywhere; }
.contentview pre > div { padding-left: 12ch; text-indent: -12ch; }
</style><script src="./reasoning-relay.js"></script>"""


class _Index(app.IndexHandler):
    def render_string(self, template_name: str, **kwargs: Any) -> bytes:
        return super().render_string(template_name, **kwargs).replace(b"</head>", _HEAD + b"</head>", 1)


class _Script(app.RequestHandler):
    def get(self) -> None:
        self.set_header("Content-Type", "text/javascript")
        self.write(Path(__file__).with_suffix(".js").read_bytes())


class _Handler(app.RequestHandler):
    def initialize(self, flow_list: FlowList, masks: Masks, settings: Settings) -> None:
        self._list, self._masks, self._settings = flow_list, masks, settings


class _Edit(_Handler, app.FlowHandler):
    def put(self, flow_id: str) -> None:
        super().put(flow_id)
        if tell_again(self.flow):
            self.view.update([self.flow])

    @property
    def json(self) -> Any:
        edits = super().json
        response = mapping(mapping(edits).get("response"))
        if "headers" in response and isinstance(self.flow, http.HTTPFlow):
            response["headers"] = self._masks.real_headers(self.flow, response["headers"])
        return edits


class _Content(_Handler, app.FlowContent):
    """A body as it is, for Download and Edit."""

    @property
    def flow(self) -> Flow:
        flow = super().flow
        return self._masks.shown(flow) if self.request.method == "GET" else flow


class _ContentView(_Handler, app.FlowContentView):
    """Refreshes a running reply only for as long as someone is looking at it."""

    watched: ClassVar[WeakSet[http.HTTPFlow]] = WeakSet()

    def get(self, flow_id: str, message: str, content_view: str) -> None:
        if self.flow in self.view:
            self.view.focus.flow = self.flow  # for a caller of the API that says `@focus`
        if message == "response" and isinstance(flow := self.flow, http.HTTPFlow) and flow not in self.watched:
            self._refresh(flow, is_shown_now=True)
        super().get(flow_id, message, content_view)

    def message_to_json(self, view_name: str, message: Any, flow: Any, *more: Any, **named: Any) -> Any:
        """Every view passes here, mitmproxy's own too."""
        if not isinstance(flow, http.HTTPFlow):
            return super().message_to_json(view_name, message, flow, *more, **named)
        if message is flow.response:  # in a hex dump, nothing could be found afterwards
            message = self._masks.shown(flow).response
        return self._masks.hide(flow, super().message_to_json(view_name, message, flow, *more, **named))

    def _refresh(self, flow: http.HTTPFlow, is_shown_now: bool = False) -> None:
        """When the body changes, the page asks for it again, and so asks for the next refresh."""
        self.watched.discard(flow)
        if not flow.response or (body := self._list.body_so_far(flow)) is None:
            return
        has_changed, flow.response.raw_content = body != flow.response.raw_content, body
        if has_changed and not is_shown_now:
            self.view.update([flow])
        else:
            self.watched.add(flow)
            asyncio.get_running_loop().call_later(_REFRESH, self._refresh, flow)


class _Dump(_Handler, app.DumpFlows):
    """File > Save. Each flow takes its capture along."""

    def get(self) -> None:
        try:
            wanted = flowfilter.parse(self.get_argument("filter", "~all"))
        except ValueError:
            raise app.APIError(400, "Invalid filter argument / regex") from None
        self.set_header("Content-Disposition", "attachment; filename=flows")
        self.set_header("Content-Type", "application/octet-stream")
        for flow in filter(wanted, self.view):
            self.write(tnetstring.dumps(self._state_of(flow)))

    def _state_of(self, flow: Flow) -> Any:
        if not isinstance(flow, http.HTTPFlow):
            return flow.get_state()
        state = self._masks.hide(flow, self._masks.shown(flow).get_state(), _STRUCTURE)
        if capture := self._list.captures.get(flow):
            saved = recorded.as_saved(self._settings.recorder.without_secrets(capture))
            state["metadata"][recorded.SAVED] = json.dumps(self._masks.hide(flow, saved))
        return state


def _row_of(flow: Flow, describe: Callable[[Flow], Any], flow_list: FlowList, masks: Masks) -> Any:
    """All that the page gets of a flow, other than its bodies."""
    row = describe(masks.shown(flow, with_body=False))
    if "response" in row and flow_list.is_streaming(flow):
        # The page reads a body again only when its hash changes, and a stream may end with no further byte.
        row["response"]["contentHash"] = f"{row['response']['contentHash']}-streaming"
    return row


def _export(flow: Flow, write: Callable[[Flow], str | bytes], masks: Masks) -> str | bytes:
    return write(masks.shown(flow))


def install(application: app.Application, flow_list: FlowList, masks: Masks, settings: Settings) -> None:
    given = {"flow_list": flow_list, "masks": masks, "settings": settings}
    ours: dict[object, tuple[Any, ...]] = {
        app.IndexHandler: (_Index,),
        app.FlowHandler: (_Edit, given),
        app.FlowContent: (_Content, given),
        app.FlowContentView: (_ContentView, given),
        app.DumpFlows: (_Dump, given),
    }
    routes: list[Any] = [(path, *ours[handler]) for path, handler in app.handlers if handler in ours]
    application.add_handlers(".*", [*routes, (r"/reasoning-relay\.js", _Script)])
    # The list and its live updates both call this function, and no handler stands between it and the latter.
    app.flow_to_json = partial(_row_of, describe=app.flow_to_json, flow_list=flow_list, masks=masks)
    for name, write in export.formats.items():
        export.formats[name] = partial(_export, write=write, masks=masks)
