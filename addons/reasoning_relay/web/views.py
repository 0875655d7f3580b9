"""Content views for chat flows."""

import json
from collections.abc import Mapping

from mitmproxy import contentviews, ctx, http

from ..core import forms
from ..core.dialects import Assembler, Dialect, dialect_for
from ..core.forms import tags
from ..core.jsontext import Document, dumps, encode
from ..core.response.tee import Tee
from ..core.rules.policy import Policy
from ..fixtures.capture import Capture
from ..fixtures.format import body_of
from .transcript import entry, transcript

type Captures = Mapping[http.HTTPFlow, Capture]

_FIRST_CHOICE = 3.0  # above JSON and GraphQL


def _chat(metadata: contentviews.Metadata, side: type[http.Message]) -> tuple[http.HTTPFlow, Dialect] | None:
    flow = metadata.flow
    if (
        isinstance(flow, http.HTTPFlow)
        and isinstance(metadata.http_message, side)
        and (dialect := dialect_for(flow.request.path))
    ):
        return flow, dialect
    return None


def _sendable(text: str) -> str:
    return encode(text).decode()  # mitmweb cannot send a lone surrogate


class _View(contentviews.Contentview):
    def __init__(self, captures: Captures) -> None:
        self._captures = captures


class TranscriptView(_View):
    name = "Transcript"

    def _max_lines(self) -> int | None:
        return int(ctx.options.content_view_lines_cutoff)

    def prettify(self, data: bytes, metadata: contentviews.Metadata) -> str:
        if not (chat := _chat(metadata, http.Request)):
            return "This view is for chat requests."
        flow, dialect = chat
        body, capture = Document(data).value, self._captures.get(flow)
        model = dialect.model(body, flow.request.path)
        text = transcript(dialect.read(body, Policy()), model, capture.report if capture else None, self._max_lines())
        edited = capture and data != capture.forwarded.body and body != body_of(capture.forwarded)
        return _sendable(("Edited by hand; the verdicts are from before the edit.\n" if edited else "") + text)

    def render_priority(self, data: bytes, metadata: contentviews.Metadata) -> float:
        return _FIRST_CHOICE if _chat(metadata, http.Request) else -1


class FullTranscriptView(TranscriptView):
    name = "Transcript in full"

    def _max_lines(self) -> int | None:
        return None

    def render_priority(self, data: bytes, metadata: contentviews.Metadata) -> float:
        return -1


class OriginalView(_View):
    name = "As the client sent it"

    def prettify(self, data: bytes, metadata: contentviews.Metadata) -> str:
        chat = _chat(metadata, http.Request)
        if not chat or not (capture := self._captures.get(chat[0])):
            return "This view is for chat requests that have passed through the relay."
        return _sendable(json.dumps(body_of(capture.sent), ensure_ascii=False, indent=2))


def assemble(dialect: Dialect, data: bytes, streamed: bool) -> Assembler:
    tee = Tee(dialect, dialect.assembler(Policy(cumulative=True)), lambda: None, streamed=streamed)
    tee.feed(data)
    tee.close(clean=False)
    return tee.assembler


class ReplyView(_View):
    name = "Reply"

    def prettify(self, data: bytes, metadata: contentviews.Metadata) -> str:
        if not (chat := _chat(metadata, http.Response)):
            return "This view is for chat responses."
        flow, dialect = chat
        capture = None if flow.is_replay else self._captures.get(flow)
        if capture and capture.delivered:  # repaired or bridged; read what the provider sent
            data = b"".join(capture.chunks)
        assembler = assemble(dialect, data, streamed=True)
        replies = assembler.replies()
        head = [f"finished: {replies[0].finish or 'yes'}" if assembler.ended and replies else "INTERRUPTED"]
        if capture and capture.first_token is not None:
            head.append(f"first token after {capture.first_token * 1000:.0f} ms")
        lines = [" · ".join(head)]
        lines += entry("usage", _usage(assembler.usage), None) if assembler.usage else []
        lines += entry("error", dumps(assembler.error), None) if assembler.error else []
        for number, reply in enumerate(replies):
            lines += ["", *([f"choice {number}"] if len(replies) > 1 else [])]
            if reply.reasoning:
                signed = "[signed] " if forms.is_sealed(reply.reasoning) else ""
                lines += entry("reasoning", signed + forms.text_of(reply.reasoning).strip(), None)
            text = tags.split(reply.text, tags.DEFAULT_PAIRS)[0] if forms.TAGS in reply.reasoning else reply.text
            lines += entry("text", text.strip(), None) if text.strip() else []
            lines += [line for call in reply.calls for line in entry("call", f"{call.name}({call.arguments})", None)]
        return _sendable("\n".join(lines))

    def render_priority(self, data: bytes, metadata: contentviews.Metadata) -> float:
        response = metadata.http_message
        return (
            _FIRST_CHOICE
            if isinstance(response, http.Response) and response.status_code == 200 and _chat(metadata, http.Response)
            else -1
        )


def _usage(usage: Mapping[str, object]) -> str:
    counts: dict[str, object] = {}
    for name, value in usage.items():
        counts |= value if isinstance(value, dict) else {name: value}
    return " · ".join(f"{name} {count}" for name, count in counts.items() if count)


def install(captures: Captures) -> None:
    for view in (TranscriptView, FullTranscriptView, OriginalView, ReplyView):
        contentviews.add(view(captures))
