"""The flow list: comments, markers, its bounds, and saving a conversation."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from mitmproxy import command, ctx, exceptions, http, types
from mitmproxy.addons.view import View
from mitmproxy.flow import Flow

from ..core.logtext import printable
from ..fixtures.capture import Capture
from ..fixtures.format import SUFFIX
from . import views
from .recorded import load_flows

if TYPE_CHECKING:
    from ..proxy.settings import Settings

log = logging.getLogger(__name__)

MISS, FAILURE, HEALED = ":warning:", ":x:", ":adhesive_bandage:"
_FLOW_OVERHEAD = 10_000  # bytes


def _story(capture: Capture) -> tuple[str, str]:
    """A flow's comment and marker."""
    report = capture.report
    parts = [f"loop {report.loop[:4]}", f"step {report.step}", *report.counts()]
    if capture.calls:
        parts.append("calls " + printable(", ".join(dict.fromkeys(capture.calls)), 60))
    if capture.delivered and capture.delivered.status == 307:
        return " · ".join([*parts, "refused, healing"]), HEALED
    if capture.status >= 400 or capture.failed:
        return " · ".join(
            [*parts, f"refused with {capture.status}" if capture.status >= 400 else "interrupted"]
        ), FAILURE
    if capture.retry:
        return " · ".join([*parts, "healed retry"]), HEALED
    return " · ".join(parts), MISS if any(verdict.lost for verdict in report.verdicts) else ""


class FlowList:
    name = "reasoning-flow-list"

    def __init__(self, settings: "Settings") -> None:
        self._settings = settings
        self._view: View | None = None
        self._captures: WeakKeyDictionary[http.HTTPFlow, Capture] = WeakKeyDictionary()
        self._sizes: dict[Flow, int] = {}  # oldest first
        self._size = 0

    @property
    def shown(self) -> bool:
        """False in mitmdump, where nothing need be kept."""
        return self._view is not None

    def running(self) -> None:
        self._view = ctx.master.addons.get("view")
        if self._view is None:
            return
        views.install(self._captures)
        self._view.sig_store_remove.connect(self._forget)
        self._view.sig_store_refresh.connect(self._forget_cleared)
        if ctx.options.reasoning_view:
            for flow, capture in load_flows(Path(ctx.options.reasoning_view)):
                self.show(flow, capture)
                self._view.add([flow])

    def show(self, flow: http.HTTPFlow, capture: Capture) -> None:
        if self.shown:
            self._captures[flow] = capture
            flow.comment, marker = _story(capture)
            flow.marked = marker or flow.marked or (FAILURE if flow.error and not capture.status else "")

    def update(self, flows: Sequence[Flow]) -> None:
        """mitmproxy calls this after every event of every flow."""
        view = self._view
        if view is None:
            return
        for flow in flows:
            if view.get_by_id(flow.id):
                size = self._size_of(flow)
                self._size += size - self._sizes.get(flow, 0)
                self._sizes[flow] = size
        most_flows, most_bytes = self._settings.web_limits
        while len(self._sizes) > most_flows or self._size > most_bytes:
            if not (oldest := next((flow for flow in self._sizes if not flow.live and flow not in flows), None)):
                break
            view.remove([oldest])  # only a finished one: removing a live flow would kill it
            self._forget(oldest)

    def _size_of(self, flow: Flow) -> int:
        if not isinstance(flow, http.HTTPFlow):
            return _FLOW_OVERHEAD + sum(len(message.content) for message in getattr(flow, "messages", ()))
        capture = self._captures.get(flow)
        bodies = [message.raw_content or b"" for message in (flow.request, flow.response) if message]
        bodies += [message.content for message in flow.websocket.messages] if flow.websocket else []
        return _FLOW_OVERHEAD + sum(map(len, bodies)) + (capture.size() if capture else 0)

    def _forget(self, flow: Flow) -> None:
        self._size -= self._sizes.pop(flow, 0)

    def _forget_cleared(self) -> None:
        for flow in [flow for flow in self._sizes if self._view is not None and not self._view.get_by_id(flow.id)]:
            self._forget(flow)

    @command.command("reasoning.save")  # type: ignore[untyped-decorator]
    def save(self, flows: Sequence[Flow], path: types.Path) -> str:
        """Save the whole conversation of a flow as a fixture: reasoning.save @focus FILE"""
        loops = {capture.report.loop for flow, capture in self._captures.items() if flow in flows}
        if len(loops) != 1:
            raise exceptions.CommandError(f"select the chat flows of one conversation; these belong to {len(loops)}")
        captures = [
            capture for capture in self._captures.values() if capture.report.loop in loops and capture.replayable
        ]
        if not captures:
            raise exceptions.CommandError("no exchange of this conversation has finished, unedited")
        target = Path(path).expanduser()
        if target.is_dir() or path.endswith("/"):
            target /= captures[0].report.loop
        target = target.with_name(target.name.removesuffix(SUFFIX).removesuffix(".json") + SUFFIX).resolve()
        self._settings.recorder.save(target, sorted(captures, key=lambda capture: capture.sent.time))
        return f"saving {len(captures)} exchanges to {target}"
