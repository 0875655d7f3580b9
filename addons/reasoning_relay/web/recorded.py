"""Flows that come from files: fixtures, and what File > Save has written."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from mitmproxy import connection, ctx, http
from mitmproxy.flow import Flow
from mitmproxy.proxy.server_hooks import ServerConnectionHookData

from ..core.dialects import dialect_for
from ..core.exchange import Capture
from ..core.lessons import Lesson
from ..core.model import NO_THOUGHTS, Object
from ..core.open_webui.headers import name_of
from ..core.open_webui.prompts import background_task
from ..core.report import Verdict
from ..core.responses.reader import Reading, read_body
from ..core.rules.policy import RuleBook, Target
from ..fixtures.exchanges import body_of, read_exchange, url_of, write_exchange
from ..fixtures.format import Fixture, find_fixtures, read_fixture
from ..internals import backup_of
from .changes import is_bridged, messages_of
from .story import NOT_SENT

SAVED, _FROM_A_FIXTURE = "reasoning-capture", "reasoning-fixture"  # in flow.metadata
_READ = ("replies", "unfinished", "refusal", "why_incomplete", "ended", "error")  # of an outcome, from its body
_KEPT = ("edited", "replayable", "user", "source")  # of a capture, beside what a fixture holds


def load_flows(path: Path, book: RuleBook) -> Iterator[tuple[http.HTTPFlow, Capture]]:
    for file in find_fixtures([path.expanduser()]):
        yield from flows_in(read_fixture(file), file.name, book)


def flows_in(fixture: Fixture, name: str, book: RuleBook) -> Iterator[tuple[http.HTTPFlow, Capture]]:
    captures = list(fixture.captures)
    for capture, following in zip_longest(captures, captures[1:]):
        lesson = following.lesson if following and following.retry else None
        capture = replace(_completed(capture, book, lesson), source=f"{name}\n{fixture.about}")
        yield _flow_of(capture), capture


def _completed(capture: Capture, book: RuleBook, next_lesson: Lesson | None) -> Capture:
    """With what a file does not hold, as it can be worked out."""
    sent, outcome = capture.sent, replace(capture.outcome, lesson=next_lesson)
    policy = book.policy(Target(sent.host, sent.port, sent.path, capture.report.model))
    if outcome.status == 200 and (dialect := dialect_for(capture.forwarded.path)):
        read = read_body(Reading(dialect, policy), b"".join(outcome.chunks))
        outcome = replace(outcome, **{name: getattr(read, name) for name in _READ})
    capture = replace(capture, policy=policy, outcome=outcome)
    report = replace(capture.report, verdicts=_with_what_is_unchanged(capture))
    return replace(capture, report=report, user=name_of(sent.headers), task=background_task(body_of(sent)))


def _with_what_is_unchanged(capture: Capture) -> list[Verdict]:
    sent, forwarded = ([one for one in side if one.role == "assistant"] for side in messages_of(capture))
    if len(sent) != len(forwarded):
        sent = [one for one in sent if one.says_something]
    verdicts = capture.report.verdicts
    if not len(sent) == len(forwarded) == len(verdicts):
        return verdicts
    before = [NO_THOUGHTS if is_bridged(capture) else one.thoughts for one in sent]  # a bridge carries none by itself
    steps = zip(verdicts, before, forwarded, strict=True)
    return [verdict._replace(is_unchanged=old == new.thoughts) for verdict, old, new in steps]


def as_saved(capture: Capture) -> Object:
    """What File > Save puts into a flow's metadata."""
    lesson = capture.outcome.lesson
    kept = {name: getattr(capture, name) for name in _KEPT}
    return kept | {"next": None if lesson is None else lesson.as_json(), "exchange": write_exchange(capture)}


def take_capture(flow: Flow, book: RuleBook) -> Capture | None:
    with suppress(ValueError, LookupError, TypeError):  # it has none, or a damaged one
        saved = json.loads(flow.metadata.pop(SAVED))
        next_lesson = None if saved["next"] is None else Lesson.from_json(saved["next"])
        capture = _completed(read_exchange(saved["exchange"]), book, next_lesson)
        return replace(capture, **{name: saved[name] for name in _KEPT})
    return None


class Offline:
    """Keeps a recording from being sent, even by Replay. It must come before any hook that looks up a name."""

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.is_replay == "request" and flow.live and (_FROM_A_FIXTURE in flow.metadata or _is_only_viewing()):
            _, recorded = backup_of(flow) or (None, None)  # Replay has just moved the response there
            flow.response = recorded or http.Response.make(502)
            flow.metadata[NOT_SENT] = True

    def server_connect(self, data: ServerConnectionHookData) -> None:
        if _is_only_viewing():
            data.server.error = "`reasoning-relay view` sends nothing"


def _is_only_viewing() -> bool:
    return bool(ctx.options.reasoning_view) and not ctx.options.server


def _flow_of(capture: Capture) -> http.HTTPFlow:
    request = capture.forwarded
    client = connection.Client(peername=("", 0), sockname=("", 0), timestamp_start=request.time)
    flow = http.HTTPFlow(client, connection.Server(address=(request.host, request.port)))
    flow.request = http.Request.make("POST", url_of(request), request.body)
    flow.request.headers.update(request.headers)
    status = (capture.outcome.delivered or capture.outcome).status  # the client's, as in a live row
    flow.response = http.Response.make(status, b"".join(capture.outcome.chunks), dict(capture.outcome.headers))
    flow.timestamp_created = flow.request.timestamp_start = flow.request.timestamp_end = request.time
    flow.response.timestamp_start = flow.response.timestamp_end = request.time + (capture.outcome.first_token or 0)
    flow.metadata["reasoning"] = f"loop {capture.report.loop}"
    flow.metadata[_FROM_A_FIXTURE] = True
    return flow
