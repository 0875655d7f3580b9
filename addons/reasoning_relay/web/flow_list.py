"""The flow list: which capture belongs to which flow, what its row says, and how long it stays."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Protocol
from weakref import WeakKeyDictionary, WeakValueDictionary

from mitmproxy import ctx, exceptions, http
from mitmproxy.addons.view import View
from mitmproxy.flow import Flow

from ..core.exchange import Capture
from ..core.outcome import Outcome
from ..core.rules.reader import LiveRules
from ..core.wire import limits
from ..fixtures.format import FixtureError, parse_fixture
from ..fixtures.record import Recorder
from ..internals import hang_up_on, renew_backup
from . import recorded
from .story import bystander_story, is_chat, is_model_list, story, tell, was_aborted

log = logging.getLogger(__name__)

OWN_PATHS = "/reasoning-relay/"
_FLOW_OVERHEAD = 10_000  # bytes
_SMALL = 2**20  # the most that is kept of a body that is not a chat's
_ORIGIN = "reasoning-origin"  # in flow.metadata, so that a duplicate names the flow that it is a copy of


class Settings(Protocol):
    rules: LiveRules
    recorder: Recorder
    web_limits: tuple[int, int]  # flows, and bytes


class FlowList:
    def __init__(self, view: View, settings: Settings) -> None:
        self._view, self._settings = view, settings
        self.captures: dict[Flow, Capture] = {}  # of the flows in the list
        self.streaming: WeakKeyDictionary[Flow, Callable[[], Outcome]] = WeakKeyDictionary()  # gives what has come
        self._origins: WeakValueDictionary[str, Capture] = WeakValueDictionary()
        self._bounds = _Bounds()
        self._bodies: WeakKeyDictionary[Flow, bytearray] = WeakKeyDictionary()
        view.sig_view_add.connect(self._adopt)
        view.sig_view_update.connect(self._end_if_aborted)
        view.sig_store_remove.connect(self._forget)
        view.sig_store_refresh.connect(self._forget_cleared)

    def running(self) -> None:
        if not ctx.options.reasoning_view or self.captures:  # those of a reloaded script stay
            return
        try:
            self._add(recorded.load_flows(Path(ctx.options.reasoning_view), self._settings.rules.current()))
        except FixtureError as error:
            log.error("%s", error)

    def open_fixture(self, data: bytes, name: str) -> None:
        """Shows it in place of the list. Raises FixtureError, and then the list stays."""
        flows = list(recorded.flows_in(parse_fixture(data, name), name, self._settings.rules.current()))
        self._view.clear()
        self._add(flows)

    def _add(self, flows: Iterable[tuple[http.HTTPFlow, Capture]]) -> None:
        for flow, capture in flows:
            self._view.add([flow])
            self.show(flow, capture)
            self._view.update([flow])

    def show(self, flow: http.HTTPFlow, capture: Capture) -> None:
        if self._view.get_by_id(flow.id):
            self.captures[flow] = self._origins[flow.id] = capture
            flow.metadata[_ORIGIN] = flow.id
            tell(flow, *story(flow, capture, is_streaming=flow in self.streaming))

    def keep_body(self, flow: http.HTTPFlow) -> None:
        """Copies a response that the relay does not read, as mitmproxy keeps nothing of a stream."""
        if not flow.response or flow.response.raw_content is not None:  # the relay's own is whole
            return
        body = self._bodies[flow] = bytearray()
        limit = limits.BODY if is_chat(flow) else _SMALL

        def copy(chunk: bytes) -> bytes:
            if len(body) + len(chunk) > limit:
                self._bodies.pop(flow, None)
            else:
                body.extend(chunk)
            return chunk

        flow.response.stream = copy

    def exchanges_of(self, loop: str) -> list[Capture]:
        """Those in the list, each once however often it was duplicated."""
        listed: dict[str, Capture] = {}
        for flow, capture in self.captures.items():
            origin = flow.metadata.get(_ORIGIN, flow.id)
            # A duplicate that was made of a running flow stays unfinished.
            if capture.report.loop == loop and (capture.replayable or origin not in listed):
                listed[origin] = capture
        return list(listed.values())

    def is_streaming(self, flow: Flow) -> bool:
        return flow in self.streaming or flow in self._bodies

    def body_so_far(self, flow: Flow) -> bytes | None:
        """None unless its response is still streaming."""
        if so_far := self.streaming.get(flow):
            return b"".join(so_far().chunks)
        return bytes(self._bodies[flow]) if flow in self._bodies else None

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response and flow.request.path.startswith(OWN_PATHS):
            raise exceptions.AddonHalt  # so that mitmweb's own addon, which comes later, never lists a probe

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response and flow.response.stream:
            self._view.update([flow])  # or the page would show no response until its end

    def response(self, flow: http.HTTPFlow) -> None:
        capture, body = self.captures.get(flow), self._bodies.pop(flow, None)
        if flow.response and callable(flow.response.stream):
            flow.response.stream = True
            flow.response.raw_content = None if body is None else bytes(body)
        was_opened_from_a_file = not flow.live and not was_aborted(flow) and flow.comment
        has_a_story = is_chat(flow) or is_model_list(flow)
        if has_a_story and (flow.is_replay or not capture) and not was_opened_from_a_file:
            tell(flow, *bystander_story(flow, capture))
        if not flow.is_replay:
            renew_backup(flow)  # a comment or an edit has saved it half done, and Revert would bring that back

    def error(self, flow: http.HTTPFlow) -> None:
        self.response(flow)

    def update(self, flows: Sequence[Flow]) -> None:
        """mitmproxy calls this after every event of every flow."""
        for flow in flows:
            if self._view.get_by_id(flow.id):
                self._bounds.note(flow, self._size_of(flow), is_chat(flow))
        while oldest := self._bounds.next_to_go(*self._settings.web_limits, spared=flows):
            self._view.remove([oldest])
            self._forget(oldest)

    def _adopt(self, flow: Flow) -> None:
        """A duplicate shares its original's capture, and a flow from a file brings its own."""
        capture = recorded.take_capture(flow, self._settings.rules.current())
        if capture := capture or self._origins.get(flow.metadata.get(_ORIGIN, "")):
            self.captures[flow] = self._origins[flow.metadata.setdefault(_ORIGIN, flow.id)] = capture

    def _end_if_aborted(self, flow: Flow) -> None:
        """mitmproxy only marks the flow as killed, and its client would wait for good."""
        if not isinstance(flow, http.HTTPFlow) or not was_aborted(flow, just_now=True):
            return
        capture = self.captures.get(flow)
        tell(flow, *(story(flow, capture) if capture else bystander_story(flow, None)))
        flow.intercepted = True
        flow.resume()  # in case it waits at an intercept
        hang_up_on(flow.client_conn)

    def _size_of(self, flow: Flow) -> int:
        if not isinstance(flow, http.HTTPFlow):
            return _FLOW_OVERHEAD + sum(len(message.content) for message in getattr(flow, "messages", ()))
        capture = self.captures.get(flow)
        bodies = [message.raw_content or b"" for message in (flow.request, flow.response) if message]
        bodies += [message.content for message in flow.websocket.messages] if flow.websocket else []
        return _FLOW_OVERHEAD + sum(map(len, bodies)) + (capture.size() if capture else 0)

    def _forget(self, flow: Flow) -> None:
        self._end_if_aborted(flow)  # as by Delete on a running flow
        self._bounds.forget(flow)
        self.captures.pop(flow, None)

    def _forget_cleared(self) -> None:
        for flow in {*self._bounds.flows(), *self.captures}:
            if not self._view.get_by_id(flow.id):
                self._forget(flow)


class _Bounds:
    """Keeps the list within its limits."""

    def __init__(self) -> None:
        self._sizes: dict[bool, dict[Flow, int]] = {True: {}, False: {}}  # of chats, and of the rest; the oldest first
        self._totals = {True: 0, False: 0}

    def flows(self) -> list[Flow]:
        return [*self._sizes[True], *self._sizes[False]]

    def note(self, flow: Flow, size: int, is_chat: bool) -> None:
        if flow in self._sizes[not is_chat]:  # it has been edited
            self.forget(flow)
        self._totals[is_chat] += size - self._sizes[is_chat].get(flow, 0)
        self._sizes[is_chat][flow] = size

    def forget(self, flow: Flow) -> None:
        for of_chats, sizes in self._sizes.items():
            self._totals[of_chats] -= sizes.pop(flow, 0)

    def next_to_go(self, most_flows: int, most_bytes: int, spared: Collection[Flow]) -> Flow | None:
        """Only a finished one, since removing a live flow would kill it."""
        chats, others = self._sizes[True], self._sizes[False]
        if len(chats) + len(others) <= most_flows and sum(self._totals.values()) <= most_bytes:
            return None
        chats_are_over = len(chats) > most_flows or self._totals[True] > most_bytes
        for candidates in (others, chats if chats_are_over else {}):
            if flow := next((flow for flow in candidates if not flow.live and flow not in spared), None):
                return flow
        return None
