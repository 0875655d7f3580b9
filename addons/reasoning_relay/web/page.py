"""Changes to mitmweb's own page, above all the masking of what it is sent.

mitmweb has no hooks for this. These subclass its handlers, and so keep its authentication.
"""

import asyncio
import copy
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakSet

from mitmproxy import ctx, exceptions, http, io, optmanager
from mitmproxy.flow import Flow
from mitmproxy.tools.web import app

from ..core.text import printable
from ..core.wire.jsontext import encode, loads, mapping, transformed
from ..core.wire.limits import Unreadable
from ..fixtures.exchanges import as_bytes, as_text
from ..fixtures.format import FixtureError
from ..fixtures.secrets import hide_in_url
from .flow_list import FlowList
from .masks import FlowMasks, Masks, unmask, unmask_body
from .story import is_chat, tell_again

_REFRESH = 0.5  # seconds
_PASSWORD_OPTIONS = ("proxyauth", "upstream_auth", "web_password", "cert_passphrase")
# mitmweb gives a comment 150 pixels and one line, and lets a long line of a view run out of its pane.
# Its View menu opens upwards, where there may be no room.
_HEAD = b"""<style>
.flow-table .col-comment { width: auto; }
.flow-table .col-path { width: 24%; }
.flow-table .col-path .marker { float: left !important; margin-right: 2px; }
.flow-table td.col-comment { white-space: normal; font-size: 12px; line-height: 14px; }
.flow-table td.col-comment { display: -webkit-box; -webkit-box-orient: vertical; -webkit-line-clamp: 2; }
.flow-table td.col-comment { height: 28px; margin-top: 2px; align-content: center; }
.flow-table .col-status { width: 50px; }
.flow-table .col-time { width: 60px; }
@media (max-width: 1100px) { .flow-table .col-time { width: 0; padding: 0; visibility: hidden; } }
.contentview pre > div { white-space: pre-wrap; word-break: normal; overflow-wrap: anywhere; }
.contentview pre > div { padding-left: 12ch; text-indent: -12ch; }
.contentview .cm-editor .cm-content { white-space: break-spaces; overflow-wrap: anywhere; flex-shrink: 1; }
.contentview .controls { position: relative; }
.contentview .controls .dropdown-menu { inset: 100% 0 auto auto !important; transform: none !important; }
.has-error[data-refusal]::after { content: attr(data-refusal); color: var(--mitmweb-text-danger); }
</style><script src="./reasoning-relay.js"></script>"""


class _Index(app.IndexHandler):
    def render_string(self, template_name: str, **kwargs: Any) -> bytes:
        return super().render_string(template_name, **kwargs).replace(b"</head>", _HEAD + b"</head>", 1)


class _Script(app.RequestHandler):
    def get(self) -> None:
        self.set_header("Content-Type", "text/javascript")
        self.write(Path(__file__).with_suffix(".js").read_bytes())


class _Handler(app.RequestHandler):
    def initialize(self, flow_list: FlowList, masks: Masks) -> None:
        self._list, self._masks = flow_list, masks


class _Edit(_Handler, app.FlowHandler):
    def put(self, flow_id: str) -> None:
        super().put(flow_id)
        if tell_again(self.flow):
            self.view.update([self.flow])

    @property
    def json(self) -> Any:
        """The page sends back the masks that it was shown: all headers, for one, when a single one is edited."""
        edits, flow = super().json, self.flow
        if not isinstance(flow, http.HTTPFlow):
            return edits
        secrets = self._masks.secrets_of(flow)
        real = transformed(edits, lambda value: unmask(value, secrets) if isinstance(value, str) else value)
        for side, message in (("request", flow.request), ("response", flow.response)):
            body = mapping(mapping(edits).get(side)).get("content")
            if message and isinstance(body, str):
                real[side]["content"] = unmask_body(body, message, secrets)
        return real


class _Content(_Handler, app.FlowContent):
    """A whole body: GET for Download and Edit, and POST for Replace."""

    @cached_property
    def flow(self) -> Flow:
        flow = super().flow
        if self.request.method == "GET" and isinstance(flow, http.HTTPFlow):
            flow = self._masks.copy_of(flow)
            if self.get_query_argument("indent", None) and is_chat(flow):  # for the editor
                with suppress(ValueError, Unreadable):
                    body = loads(flow.request.get_content(strict=False) or b"")
                    flow.request.content = encode(json.dumps(body, ensure_ascii=False, allow_nan=False, indent=2))
        return flow

    @property
    def filecontents(self) -> Any:
        uploaded, flow = super().filecontents, self.flow
        if not isinstance(flow, http.HTTPFlow):
            return uploaded
        message = getattr(flow, self.path_kwargs["message"])
        return as_bytes(unmask_body(as_text(uploaded), message, self._masks.secrets_of(flow)))


class _Open(_Handler, app.DumpFlows):
    """File > Open. It takes a fixture too, and keeps the list if it cannot read the file."""

    async def post(self) -> None:
        data = self.filecontents
        uploads = [upload for several in self.request.files.values() for upload in several]
        name = printable(uploads[0].filename) if uploads else "the file"
        try:
            if _holds_flows(data):
                await super().post()  # type: ignore[no-untyped-call]
            else:
                self._list.open_fixture(data, name)
        except FixtureError as error:
            self.set_status(400)
            self.set_header("Content-Type", "text/plain; charset=utf-8")
            self.write(f"It holds neither saved flows nor a fixture. {error}")


def _holds_flows(data: bytes) -> bool:
    with suppress(exceptions.FlowReadException):
        return bool(list(io.FlowReader(BytesIO(data)).stream()))
    return False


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
        masks = self._masks.of(flow)
        # Mask before, as nothing can be found in a hex dump, and after, as a view may join the pieces of a stream.
        if isinstance(message, http.Message):
            message = masks.message(message, joins_events=view_name.lower() not in ("auto", "reply"))
        else:  # a WebSocket's
            message = copy.copy(message)
            message.content = masks.data(message.content)
        shown = super().message_to_json(view_name, message, flow, *more, **named)
        return shown | {"text": masks.text(shown["text"])}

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


def _row_of(flow: Flow, describe: Callable[[Flow], Any], flow_list: FlowList, masks: Masks) -> Any:
    """All that the page gets of a flow, other than its bodies."""
    row = describe(flow)
    if not isinstance(flow, http.HTTPFlow):
        return row
    # The page reads a body again only when its hash changes. A stream may end with no further byte.
    if flow.response and flow_list.is_streaming(flow):
        row["response"]["contentHash"] = f"{row['response']['contentHash']}-streaming"
    if (
        (capture := flow_list.captures.get(flow))
        and capture.outcome.status
        and (capture.retry or capture.outcome.lesson)
    ):
        row["request"]["contentHash"] = f"{row['request']['contentHash']}-answered"  # its transcript tells the outcome
    if not ctx.options.reasoning_web_secrets:
        _mask_row(row, masks.of(flow))
    return row


def _mask_row(row: Any, masks: FlowMasks) -> None:
    for name in ("comment", "error", "websocket"):
        if name in row:
            row[name] = masks.nested(row[name])
    row["request"]["path"] = masks.url(row["request"]["path"])
    if "response" in row:
        row["response"]["reason"] = masks.text(row["response"]["reason"])
    for message in (row[side] for side in ("request", "response") if side in row):
        for part in ("headers", "trailers"):
            if part in message:
                message[part] = [(name, masks.header(name, value)) for name, value in message[part]]
        if message["contentHash"]:
            message["contentHash"] += "-masked"  # so that a body is read again when the option is switched


def _masked_options(*arguments: Any, describe: Callable[..., Any]) -> Any:
    options, mask = describe(*arguments), FlowMasks().mask
    for name, option in options.items():
        if option["value"] and name in _PASSWORD_OPTIONS:
            option["value"] = mask(option["value"])
        elif option["value"] and name == "reasoning_store":
            option["value"] = hide_in_url(option["value"], mask)
    return options


def _broadcast_if_open(kind: str, flow: Flow, broadcast: Callable[[str, Flow], None]) -> None:
    """mitmweb makes a row at each update, and hashes its bodies for it, even if no page is open."""
    if app.ClientConnection.connections:
        broadcast(kind, flow)


def install(application: app.Application, flow_list: FlowList, masks: Masks) -> None:
    given = {"flow_list": flow_list, "masks": masks}
    ours: dict[object, tuple[Any, ...]] = {
        app.IndexHandler: (_Index,),
        app.FlowHandler: (_Edit, given),
        app.DumpFlows: (_Open, given),
        app.FlowContent: (_Content, given),
        app.FlowContentView: (_ContentView, given),
    }
    routes: list[Any] = [(path, *ours[handler]) for path, handler in app.handlers if handler in ours]
    application.add_handlers(".*", [*routes, (r"/reasoning-relay\.js", _Script)])
    # The list and its live updates both call this function, and no handler stands between it and the latter.
    app.flow_to_json = partial(_row_of, describe=app.flow_to_json, flow_list=flow_list, masks=masks)
    optmanager.dump_dicts = partial(_masked_options, describe=optmanager.dump_dicts)  # likewise, for the options
    updates: Any = app.ClientConnection
    updates.broadcast_flow = staticmethod(partial(_broadcast_if_open, broadcast=updates.broadcast_flow))
