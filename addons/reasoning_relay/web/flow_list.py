"""The flow list: comments, markers, its bounds, and saving a conversation."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol
from weakref import WeakKeyDictionary, WeakValueDictionary

from mitmproxy import command, ctx, exceptions, http, types
from mitmproxy.addons.view import View
from mitmproxy.flow import Flow

from ..core import limits
from ..core.capture import Capture
from ..core.dialects import dialect_for
from ..core.rules.files import LiveRules
from ..fixtures.format import SUFFIX, FixtureError
from ..fixtures.record import Recorder
from . import views
from .recorded import load_flows
from .story import bystander_story, story

log = logging.getLogger(__name__)

_FLOW_OVERHEAD = 10_000  # bytes
_SMALL = 2**20  # the most that is kept of a body that is not a chat's
_ORIGIN = "reasoning-origin"  # in flow.metadata, so that a duplicate names the flow that it is a copy of
_LOOP = re.compile(r"(?:loop )?([0-9a-f]{4,})")


class Settings(Protocol):
    rules: LiveRules
    recorder: Recorder
    web_limits: tuple[int, int]  # flows, and bytes


class FlowList:
    name = "reasoning-flow-list"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._view: View | None = None
        self._captures: dict[Flow, Capture] = {}  # of the flows in the list
        self._origins: WeakValueDictionary[str, Capture] = WeakValueDictionary()
        self._sizes: dict[Flow, int] = {}  # oldest first
        self._size = 0
        self._bodies: WeakKeyDictionary[Flow, bytearray] = WeakKeyDictionary()

    @property
    def shown(self) -> bool:
        """False in mitmdump, where nothing need be kept."""
        return self._view is not None

    def load(self, loader: object) -> None:
        """Not in `running`: by then the proxy has been listening for a moment."""
        if self._view is not None or "view" not in ctx.master.addons.lookup:  # a reload of the script, or mitmdump
            return
        self._view = ctx.master.addons.get("view")
        views.install(self._captures)
        self._view.sig_view_add.connect(self._adopt)
        self._view.sig_store_remove.connect(self._forget)
        self._view.sig_store_refresh.connect(self._forget_cleared)
        if application := getattr(ctx.master, "app", None):  # the console has a flow list too, but no page
            from . import page  # it brings in the web server

            page.install(application)

    def running(self) -> None:
        if self._view is None or not ctx.options.reasoning_view or self._captures:  # those of a reloaded script stay
            return
        try:
            for flow, capture in load_flows(Path(ctx.options.reasoning_view), self._settings.rules.current()):
                self._view.add([flow])
                self.show(flow, capture)
                self._view.update([flow])
        except FixtureError as error:
            log.error("%s", error)

    def show(self, flow: http.HTTPFlow, capture: Capture) -> None:
        if self._view is not None and self._view.get_by_id(flow.id):
            self._captures[flow] = self._origins[flow.id] = capture
            flow.metadata[_ORIGIN] = flow.id
            flow.comment, marker = story(flow, capture)
            flow.marked = marker or flow.marked

    def keep_body(self, flow: http.HTTPFlow) -> None:
        """Copies a response that the relay does not read, as mitmproxy keeps nothing of a stream."""
        if not self.shown or not flow.response:
            return
        body = self._bodies[flow] = bytearray()
        limit = limits.BODY if dialect_for(flow.request.path) else _SMALL

        def copy(chunk: bytes) -> bytes:
            if len(body) + len(chunk) > limit:
                self._bodies.pop(flow, None)
            else:
                body.extend(chunk)
            return chunk

        flow.response.stream = copy

    def _adopt(self, flow: Flow) -> None:
        if capture := self._origins.get(flow.metadata.get(_ORIGIN, "")):
            self._captures[flow] = capture

    def response(self, flow: http.HTTPFlow) -> None:
        capture, body = self._captures.get(flow), self._bodies.pop(flow, None)
        if flow.response and callable(flow.response.stream):
            flow.response.stream = True
            if flow.response.raw_content is None and body is not None:
                flow.response.raw_content = bytes(body)
        is_chat = flow.request.method == "POST" and dialect_for(flow.request.path)
        if self.shown and is_chat and (flow.is_replay or not capture):
            flow.comment, flow.marked = bystander_story(flow, capture)

    def error(self, flow: http.HTTPFlow) -> None:
        self.response(flow)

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
        self._captures.pop(flow, None)

    def _forget_cleared(self) -> None:
        assert self._view is not None
        for flow in {*self._sizes, *self._captures}:
            if not self._view.get_by_id(flow.id):
                self._forget(flow)

    @command.command("reasoning.save")  # type: ignore[untyped-decorator]
    def save(self, which: str, path: types.Path) -> str:
        """Save a whole conversation as a fixture. Name it as @focus (the selected flow), or by its loop, as in a3f0."""
        loop = self._loop_named(which)
        own = {id(capture): capture for capture in self._captures.values() if capture.report.loop == loop}
        captures = sorted((c for c in own.values() if c.replayable), key=lambda capture: capture.sent.time)
        if not captures:
            raise exceptions.CommandError("no exchange of this conversation has finished, unedited")
        target = Path(path).expanduser()
        if target.is_dir() or path.endswith("/"):
            target /= loop
        target = target.with_name(target.name.removesuffix(SUFFIX).removesuffix(".json") + SUFFIX).resolve()
        try:
            self._settings.recorder.save(target, captures)
        except OSError as error:
            raise exceptions.CommandError(f"cannot write {target}: {error.strerror}") from None
        return f"saving {len(captures)} of the {len(own)} exchanges of loop {loop[:4]} to {target}"

    def _loop_named(self, which: str) -> str:
        if self._view is None:
            raise exceptions.CommandError("only mitmweb keeps flows; to record here, set reasoning_record")
        if named := _LOOP.fullmatch(which):
            loops = {c.report.loop for c in self._captures.values() if c.report.loop.startswith(named[1])}
        else:
            loops = {self._captures[flow].report.loop for flow in self._view.resolve(which) if flow in self._captures}
        if len(loops) != 1:
            found = f"{len(loops)} conversations" if loops else "no conversation"
            raise exceptions.CommandError(f"{which} names {found}; open the request of a chat flow, and say @focus")
        return loops.pop()
