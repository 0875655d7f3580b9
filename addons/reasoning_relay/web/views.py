"""Content views for chat flows."""

import json
from typing import ClassVar

from mitmproxy import contentviews, ctx, http

from ..core.dialects import Dialect, dialect_for
from ..core.exchange import Capture
from ..core.rules.policy import Policy
from ..core.wire.jsontext import Document, encode
from ..fixtures.exchanges import bodies_of
from .advice import lessons
from .changes import diff
from .flow_list import FlowList
from .lines import entry
from .masks import Masks
from .reply import outcome_text, reply_text
from .story import is_chat
from .transcript import opening_of, transcript

_FIRST_CHOICE, _ON_REQUEST = 3.0, -1.0  # the first is above JSON and GraphQL
_ERROR = 4000  # characters
_NOT_RELAYED = "This view is for chat requests that have passed through the relay."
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
        text = self.render(masks.data(data), flow, dialect, capture)
        return encode(text).decode()  # `encode`, as mitmweb cannot send a lone surrogate

    def render(self, data: bytes, flow: http.HTTPFlow, dialect: Dialect, capture: Capture | None) -> str:
        raise NotImplementedError


class FullTranscriptView(_View):
    name = "Transcript in full"

    def _max_lines(self) -> int | None:
        return None

    def render(self, data: bytes, flow: http.HTTPFlow, dialect: Dialect, capture: Capture | None) -> str:
        body = Document(data).value
        report, policy, opening = (
            (capture.report, capture.policy, opening_of(capture)) if capture else (None, Policy(), [])
        )
        model = dialect.model(body, flow.request.path)
        text = transcript(dialect.read(body, policy), model, report, self._max_lines(), opening)
        edited = capture and (capture.edited or (data != capture.forwarded.body and body != bodies_of(capture)[1]))
        return _EDITED + text if edited else text


class TranscriptView(FullTranscriptView):
    name, is_first_choice = "Transcript", True

    def _max_lines(self) -> int | None:
        return int(ctx.options.content_view_lines_cutoff)


class DiffView(_View):
    name = "Diff"

    def render(self, data: bytes, flow: http.HTTPFlow, dialect: Dialect, capture: Capture | None) -> str:
        return diff(capture) if capture else _NOT_RELAYED


class OriginalView(_View):
    name = "As the client sent it"

    def render(self, data: bytes, flow: http.HTTPFlow, dialect: Dialect, capture: Capture | None) -> str:
        return json.dumps(bodies_of(capture)[0], ensure_ascii=False, indent=2) if capture else _NOT_RELAYED


class ReplyView(_View):
    name, side, is_first_choice = "Reply", http.Response, True

    def render(self, data: bytes, flow: http.HTTPFlow, dialect: Dialect, capture: Capture | None) -> str:
        assert flow.response
        policy, own = capture.policy if capture else Policy(), capture if capture and not flow.is_replay else None
        if so_far := self._list.streaming.get(flow):  # reading it all again at each refresh would hold up the stream
            return outcome_text(so_far(), policy, is_running=True)
        status, learned = own.outcome.status if own else flow.response.status_code, lessons(own) if own else []
        if own and own.outcome.delivered:  # repaired, bridged or healed; read what the provider sent
            data = self._masks.of(flow).data(b"".join(own.outcome.chunks))
        if status >= 300:
            error = data.decode(errors="replace")
            return "\n".join([f"REFUSED with {status}", *entry("error", error, _ERROR), *learned])
        is_running = self._list.is_streaming(flow)
        text = reply_text(dialect, policy, data, own.outcome.first_token if own else None, is_running)
        return "\n".join([text, *(learned if own and own.outcome.lesson else [])])


class Views:
    """Adds the views, and the changes to the page."""

    name = "reasoning-views"

    def __init__(self, flow_list: FlowList, masks: Masks) -> None:
        self._list, self._masks = flow_list, masks
        self._is_installed = False

    def load(self, loader: object) -> None:
        if self._is_installed or not self._list.shown:  # a reload of the script, or mitmdump
            return
        self._is_installed = True
        for view in (TranscriptView, FullTranscriptView, DiffView, OriginalView, ReplyView):
            contentviews.add(view(self._list, self._masks))
        if application := getattr(ctx.master, "app", None):  # the console has a flow list too, but no page
            from . import page  # it brings in the web server

            page.install(application, self._list, self._masks)
