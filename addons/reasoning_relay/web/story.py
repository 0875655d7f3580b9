"""What a flow's row says: its comment and its marker."""

from mitmproxy import http
from mitmproxy.flow import Error, Flow

from ..core.capture import Capture
from ..core.dialects import dialect_for
from ..core.logtext import printable
from ..core.report import Report
from ..core.response import Outcome, Reading, read_body

MISS, FAILURE, HEALED = ":large_orange_diamond:", ":x:", ":adhesive_bandage:"
# In flow.metadata.
_TOLD, _ABORTED = "reasoning-comment", "reasoning-aborted"
NOT_SENT = "reasoning-not-sent"


def is_chat(flow: Flow) -> bool:
    return isinstance(flow, http.HTTPFlow) and flow.request.method == "POST" and bool(dialect_for(flow.request.path))


def was_aborted(flow: Flow, just_now: bool = False) -> bool:
    """The flow's error does not go on saying so: closing the connection replaces it."""
    if just_now:
        is_new = bool(flow.error and flow.error.msg == Error.KILLED_MESSAGE) and _ABORTED not in flow.metadata
        flow.metadata.update({_ABORTED: True} if is_new else {})
        return is_new
    return bool(flow.error) and _ABORTED in flow.metadata


def tell(flow: Flow, comment: str, marker: str) -> None:
    """What a person has typed into the comment stays, and so does a marker of theirs unless there is trouble."""
    theirs = flow.comment.replace(flow.metadata.get(_TOLD, ""), "", 1).strip(" ·\n")
    flow.metadata[_TOLD], flow.comment = comment, f"{comment} · {theirs}" if theirs else comment
    flow.marked = marker or ("" if flow.marked in (MISS, FAILURE, HEALED) else flow.marked)


def headline(report: Report) -> list[str]:
    return [f"loop {report.loop[:4]}", f"step {report.step}", *report.counts()]


def story(flow: http.HTTPFlow, capture: Capture, is_streaming: bool = False) -> tuple[str, str]:
    event, marker = _trouble(flow, capture.outcome)
    if not event and capture.retry:
        event, marker = "healed retry", HEALED
    names = dict.fromkeys(call.name for reply in capture.outcome.replies for call in reply.calls)
    calls = f"calls {printable(', '.join(names), 60)}" if names else ""
    return _row(capture, ["edited" * capture.edited, event, "streaming" * is_streaming, calls], marker)


def bystander_story(flow: http.HTTPFlow, capture: Capture | None) -> tuple[str, str]:
    """Of a finished chat flow that the relay did not lead: one sent again, or one that it could not take."""
    outcome = Outcome(flow.response.status_code if flow.response else 0, ended=True)
    dialect = dialect_for(flow.request.path)
    if flow.is_replay and flow.response and dialect and outcome.status == 200:
        outcome = read_body(Reading(dialect), flow.response.get_content(strict=False) or b"")
    event, marker = _trouble(flow, outcome)
    how = "replayed" if flow.is_replay else "not relayed"
    if NOT_SENT in flow.metadata:
        how = "not sent, as it is a recording"
    if capture:
        return _row(capture, [how, event], marker)
    return " · ".join(filter(None, [how * is_chat(flow), event])), marker or ("" if flow.is_replay else MISS)


def _row(capture: Capture, events: list[str], marker: str) -> tuple[str, str]:
    """Who it is comes first, then any trouble, as a narrow column cuts the end."""
    report, lost = capture.report, sum(verdict.lost for verdict in capture.report.verdicts)
    loop, step, *counts = headline(report)
    counts = [count for count in counts if count != f"missed {lost}"]  # it would say the same again
    what = f"background task: {capture.task}" if capture.task else step
    who = printable(report.model, 40), printable(capture.user, 24), printable(capture.source.partition("\n")[0], 40)
    parts = [loop, what, *who, f"lost {lost}" * bool(lost), *counts, *events]
    return " · ".join(filter(None, parts)), marker or (MISS if lost else "")


def _trouble(flow: http.HTTPFlow, outcome: Outcome) -> tuple[str, str]:
    if was_aborted(flow):
        return "aborted", FAILURE
    if outcome.delivered and outcome.delivered.status == 307:
        return "refused, healing", HEALED
    if outcome.status >= 400:
        return f"refused with {outcome.status}", FAILURE
    if outcome.broke_off:
        return "reply broke off", FAILURE
    return ("no response", FAILURE) if flow.error and not outcome.status else ("", "")
