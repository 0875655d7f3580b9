"""Content views for chat flows."""

import json
from dataclasses import replace
from typing import ClassVar

from mitmproxy import contentviews, ctx, http

from ..core.dialects import Dialect, dialect_for
from ..core.exchange import Capture
from ..core.model import Object
from ..core.rules.policy import Policy
from ..core.wire.jsontext import Document, encode
from ..core.wire.limits import Unreadable
from ..fixtures.exchanges import bodies_of
from .advice import lessons
from .changes import diff
from .flow_list import FlowList
from .masks import Masks
from .reply import body_lines, outcome_text, reply_text
from .story import NOT_SENT, is_chat
from .transcript import opening_of, transcript

_FIRST_CHOICE, _ON_REQUEST = 3.0, -1.0  # the first is above JSON and GraphQL
_NOT_RELAYED = "This view is for chat requests that have passed through the relay."
_RUNNING = "STILL STREAMING"  # page.js follows a reply that begins so
_EDITED = "Edited by hand; the verdicts are from before the edit.\n"


class _View(contentviews.Contentview):
    side: ClassVar[type[http.Message]] = http.Request
    is_first_choice = False

    def __init__(self, flow_list: FlowList, masks: Masks) -> None:
        self._list, self._masks = flow_list, masks

    def _applies(self, metadata: contentviews.Metadata) -> bool:
        return bool(metadata.flow and is_chat(metadata.flow)) and isinstance(metadata.http_message, self.side)

    def render_priority(self, data: bytes, metadata: contentviews.Metadata) -> float:
        return _FIRST_CHOICE if self.is_first_choice and self._applies(metadata) else _ON_REQUEST

    def prettify(self, data: bytes, metadata: contentviews.Metadata) -> str:
        flow = metadata.flow
        if not (
            self._applies(metadata) and isinstance(flow, http.HTTPFlow) and (dialect := dialect_for(flow.request.path))
        ):
            return f"This view is for chat {self.side.__name__.lower()}s."
        masks, capture = self._masks.of(flow), self._list.captures.get(flow)
        # A view cuts long texts, and half a key could not be found afterwards.
        if capture and self.side is http.Request:
            capture = masks.capture(capture)
        try:
            text = self.render(masks.data(data), flow, dialect, capture)
        except Unreadable as error:
            text = f"This request cannot be read: {error}. The view “Raw” shows it."
        return encode(text).decode()  # `encode`, as mitmweb cannot send a lone surrogate

    def render(self, data: bytes, flow: http.HTTPFlow, dialect: Dialect, capture: Capture | None) -> str:
        raise NotImplementedError


def _as_it_stands(capture: Capture, path: str, body: Object) -> Capture:
    """A flow can be edited at any time, and its capture does not follow."""
    (sent, unedited), forwarded = bodies_of(capture), replace(capture.forwarded, target=path)
    edited = capture.edited or body != unedited or forwarded.path != capture.forwarded.path
    return replace(capture, forwarded=forwarded, bodies=(sent, body), edited=edited)


class FullTranscriptView(_View):
    name = "Transcript in full"

    def _max_lines(self) -> int | None:
        return None

    def render(self, data: bytes, flow: http.HTTPFlow, dialect: Dialect, capture: Capture | None) -> str:
        body = Document(data).value
        if dialect.items(body) is None:
            raise Unreadable(f"it has no list of `{dialect.history_key}`")
        model, max_lines = dialect.model(body, flow.request.path), self._max_lines()
        if not capture:
            return transcript(dialect.read(body, Policy()), model, None, max_lines)
        capture = _as_it_stands(capture, flow.request.path, body)
        text = transcript(dialect.read(body, capture.policy), model, capture.report, max_lines, opening_of(capture))
        return _EDITED + text if capture.edited else text


class TranscriptView(FullTranscriptView):
    name, is_first_choice = "Transcript", True

    def _max_lines(self) -> int | None:
        return int(ctx.options.content_view_lines_cutoff)


class DiffView(_View):
    name = "Diff"

    def render(self, data: bytes, flow: http.HTTPFlow, dialect: Dialect, capture: Capture | None) -> str:
        return diff(_as_it_stands(capture, flow.request.path, Document(data).value)) if capture else _NOT_RELAYED


class OriginalView(_View):
    name = "As the client sent it"

    def render(self, data: bytes, flow: http.HTTPFlow, dialect: Dialect, capture: Capture | None) -> str:
        return json.dumps(bodies_of(capture)[0], ensure_ascii=False, indent=2) if capture else _NOT_RELAYED


class ReplyView(_View):
    name, side, is_first_choice = "Reply", http.Response, True

    def render(self, data: bytes, flow: http.HTTPFlow, dialect: Dialect, capture: Capture | None) -> str:
        assert flow.response
        policy = capture.policy if capture else Policy()
        own = capture if not flow.is_replay or NOT_SENT in flow.metadata else None
        if so_far := self._list.streaming.get(flow):  # reading it all again at each refresh would hold up the stream
            return outcome_text(so_far(), policy, _RUNNING)
        if own and own.outcome.delivered:  # repaired, bridged or healed; read what the provider sent
            data = self._masks.of(flow).data(b"".join(own.outcome.chunks))
        healing = lessons(own) if own and (own.retry or own.outcome.lesson) else []
        if (status := own.outcome.status if own else flow.response.status_code) >= 300:
            return "\n".join([f"REFUSED with {status}", *body_lines("error", data), *healing])
        first_token = own.outcome.first_token if own else None
        return "\n".join(
            [reply_text(dialect, policy, data, first_token, self._why_unfinished(flow, capture)), *healing]
        )

    def _why_unfinished(self, flow: http.HTTPFlow, capture: Capture | None) -> str:
        """Empty if only the provider can be the cause."""
        if self._list.is_streaming(flow):
            return _RUNNING
        return "THE CLIENT LEFT" if capture and capture.outcome.client_left and not flow.is_replay else ""


def add_views(flow_list: FlowList, masks: Masks) -> None:
    """And the changes to the page."""
    for view in (TranscriptView, FullTranscriptView, DiffView, OriginalView, ReplyView):
        contentviews.add(view(flow_list, masks))
    if application := getattr(ctx.master, "app", None):  # the console has a flow list too, but no page
        from . import page  # it brings in the web server

        page.install(application, flow_list, masks)
