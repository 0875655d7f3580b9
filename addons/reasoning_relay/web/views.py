"""Content views for chat flows."""

import json
from collections.abc import Mapping

from mitmproxy import contentviews, ctx, http
from mitmproxy.flow import Flow

from ..core.capture import Capture
from ..core.dialects import Dialect, dialect_for
from ..core.rules.policy import Policy
from ..core.wire.jsontext import Document, encode
from ..fixtures.format import body_of
from .reply import reply_text
from .transcript import transcript

type Captures = Mapping[Flow, Capture]

_FIRST_CHOICE, _ON_REQUEST = 3.0, -1.0  # the first is above JSON and GraphQL
_EDITED = "Edited by hand; the verdicts are from before the edit.\n"


def _chat(metadata: contentviews.Metadata, side: type[http.Message]) -> tuple[http.HTTPFlow, Dialect] | None:
    flow = metadata.flow
    if (
        isinstance(flow, http.HTTPFlow)
        and isinstance(metadata.http_message, side)
        and flow.request.method == "POST"
        and (dialect := dialect_for(flow.request.path))
    ):
        return flow, dialect
    return None


def _sendable(text: str) -> str:
    return encode(text).decode()  # mitmweb cannot send a lone surrogate


class _View(contentviews.Contentview):
    def __init__(self, captures: Captures) -> None:
        self._captures = captures

    def render_priority(self, data: bytes, metadata: contentviews.Metadata) -> float:
        return _ON_REQUEST


class FullTranscriptView(_View):
    name = "Transcript in full"

    def _max_lines(self) -> int | None:
        return None

    def prettify(self, data: bytes, metadata: contentviews.Metadata) -> str:
        if not (chat := _chat(metadata, http.Request)):
            return "This view is for chat requests."
        flow, dialect = chat
        body, capture = Document(data).value, self._captures.get(flow)
        report, policy = (capture.report, capture.policy) if capture else (None, Policy())
        text = transcript(dialect.read(body, policy), dialect.model(body, flow.request.path), report, self._max_lines())
        edited = capture and (capture.edited or (data != capture.forwarded.body and body != body_of(capture.forwarded)))
        return _sendable((_EDITED if edited else "") + text)


class TranscriptView(FullTranscriptView):
    name = "Transcript"

    def _max_lines(self) -> int | None:
        return int(ctx.options.content_view_lines_cutoff)

    def render_priority(self, data: bytes, metadata: contentviews.Metadata) -> float:
        return _FIRST_CHOICE if _chat(metadata, http.Request) else _ON_REQUEST


class OriginalView(_View):
    name = "As the client sent it"

    def prettify(self, data: bytes, metadata: contentviews.Metadata) -> str:
        chat = _chat(metadata, http.Request)
        if not chat or not (capture := self._captures.get(chat[0])):
            return "This view is for chat requests that have passed through the relay."
        return _sendable(json.dumps(body_of(capture.sent), ensure_ascii=False, indent=2))


class ReplyView(_View):
    name = "Reply"

    def prettify(self, data: bytes, metadata: contentviews.Metadata) -> str:
        if not (chat := _chat(metadata, http.Response)):
            return "This view is for chat responses."
        flow, dialect = chat
        capture = self._captures.get(flow)
        policy, first_token = capture.policy if capture else Policy(), None
        if capture and not flow.is_replay:
            first_token = capture.outcome.first_token
            if capture.outcome.delivered:  # repaired or bridged; read what the provider sent
                data = b"".join(capture.outcome.chunks)
        return _sendable(reply_text(dialect, policy, data, first_token))

    def render_priority(self, data: bytes, metadata: contentviews.Metadata) -> float:
        response = metadata.http_message
        answered = isinstance(response, http.Response) and response.status_code == 200
        return _FIRST_CHOICE if answered and _chat(metadata, http.Response) else _ON_REQUEST


def install(captures: Captures) -> None:
    for view in (TranscriptView, FullTranscriptView, OriginalView, ReplyView):
        contentviews.add(view(captures))
