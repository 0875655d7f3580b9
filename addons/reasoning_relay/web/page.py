"""Two changes to mitmweb's own page. They subclass its handlers, and so keep its authentication."""

from typing import Any

from mitmproxy.tools.web import app

# mitmweb gives a comment 150 pixels, and lets a long line of a view run out of its pane.
_STYLE = b"""<style>
.flow-table .col-comment { width: 56%; }
.flow-table .col-status { width: 56px; }
.flow-table .col-time { width: 60px; }
.contentview pre > div { white-space: pre-wrap; word-break: normal; padding-left: 12ch; text-indent: -12ch; }
</style>"""


class _Index(app.IndexHandler):
    def render_string(self, template_name: str, **kwargs: Any) -> bytes:
        return super().render_string(template_name, **kwargs).replace(b"</head>", _STYLE + b"</head>", 1)


class _ContentView(app.FlowContentView):
    """The page never says which flow is selected, so `@focus` would always be the first. But it asks for its body."""

    def get(self, flow_id: str, message: str, content_view: str) -> None:
        if self.flow in self.view:
            self.view.focus.flow = self.flow
        super().get(flow_id, message, content_view)


def install(application: app.Application) -> None:
    ours: dict[object, type[app.RequestHandler]] = {app.IndexHandler: _Index, app.FlowContentView: _ContentView}
    application.add_handlers(".*", [(path, ours[handler]) for path, handler in app.handlers if handler in ours])
