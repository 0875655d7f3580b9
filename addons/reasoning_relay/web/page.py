"""Changes to mitmweb's own page. They subclass its handlers, and so keep its authentication."""

import asyncio
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakSet

from mitmproxy import http
from mitmproxy.tools.web import app

from . import recorded
from .flow_list import FlowList, Settings

_REFRESH = 0.5  # seconds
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


class _ContentView(app.FlowContentView):
    """Refreshes a running reply only for as long as someone is looking at it."""

    watched: ClassVar[WeakSet[http.HTTPFlow]] = WeakSet()

    def initialize(self, flow_list: FlowList, **_: object) -> None:
        self._list = flow_list

    def get(self, flow_id: str, message: str, content_view: str) -> None:
        if self.flow in self.view:
            self.view.focus.flow = self.flow  # for a caller of the API that says `@focus`
        if message == "response" and isinstance(flow := self.flow, http.HTTPFlow) and flow not in self.watched:
            self._refresh(flow, is_shown_now=True)
        super().get(flow_id, message, content_view)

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


class _Dump(app.DumpFlows):
    """File > Save. Each flow takes its capture along."""

    def initialize(self, flow_list: FlowList, settings: Settings) -> None:
        self._list, self._settings = flow_list, settings

    def get(self) -> None:
        with recorded.captures_attached(self._list.captures, self._settings.recorder):
            super().get()


def install(application: app.Application, flow_list: FlowList, settings: Settings) -> None:
    given = {"flow_list": flow_list, "settings": settings}
    ours: dict[object, tuple[Any, ...]] = {app.IndexHandler: (_Index,)}
    ours |= {app.FlowContentView: (_ContentView, given), app.DumpFlows: (_Dump, given)}
    routes: list[Any] = [(path, *ours[handler]) for path, handler in app.handlers if handler in ours]
    application.add_handlers(".*", [*routes, (r"/reasoning-relay\.js", _Script)])
