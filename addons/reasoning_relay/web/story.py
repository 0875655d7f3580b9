"""What a flow's row says: its comment and its marker."""

from mitmproxy import http
from mitmproxy.flow import Error, Flow

from ..core.dialects import dialect_for
from ..core.exchange import Capture
from ..core.report import Report
from ..core.responses.reader import Outcome, Reading, read_body
from ..core.text import printable

MISS, FAILURE, HEALED = ":large_orange_diamond:", ":x:", ":adhesive_bandage:"
# In flow.metadata.
_TOLD, _ABORTED = "reasoning-comments", "reasoning-aborted"
NOT_SENT = "reasoning-not-sent"
_LONGEST_MODEL = 32  # characters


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
    told = flow.metadata.get(_TOLD, [])
    flow.comment = _with_their_words(comment, flow.comment, told)
    flow.metadata[_TOLD] = [earlier for earlier in told if earlier != comment] + [comment]
    if marker or flow.marked in (MISS, FAILURE, HEALED):
        flow.marked = marker


def tell_again(flow: Flow) -> bool:
    """Whoever began to type while the reply ran sends back the relay's words of that time. True if they were stale."""
    told = flow.metadata.get(_TOLD, [])
    found = _longest_in(flow.comment, told)
    if not found or found == told[-1]:
        return False
    flow.comment = _with_their_words(told[-1], flow.comment, told)
    return True


def _longest_in(comment: str, told: list[str]) -> str:
    return max((earlier for earlier in told if earlier in comment), key=len, default="")


def _with_their_words(ours: str, comment: str, told: list[str]) -> str:
    theirs = comment.replace(_longest_in(comment, told), "", 1).strip(" ·\n")
    return f"{ours} · {theirs}" if theirs else ours


def headline(report: Report) -> list[str]:
    return [f"loop {report.loop[:4]}", f"step {report.step}", *_lost(report), *_other_counts(report)]


def _lost(report: Report) -> list[str]:
    count = sum(verdict.lost for verdict in report.verdicts)
    return [f"lost {count}"] if count else []


def _other_counts(report: Report) -> list[str]:
    return [count for count in report.counts() if not count.startswith("missed")]  # each of those is lost


def story(flow: http.HTTPFlow, capture: Capture, is_streaming: bool = False) -> tuple[str, str]:
    trouble, marker = _trouble(flow, capture.outcome)
    if not trouble and capture.retry:
        trouble, marker = "healed retry", HEALED
    events = ["edited"] if capture.edited else []
    if is_streaming:
        events.append("streaming")
    if names := dict.fromkeys(call.name for reply in capture.outcome.replies for call in reply.calls):
        events.append(f"calls {_short(', '.join(names), 60)}")
    return _row(capture, trouble, events, marker)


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
        return _row(capture, event, [how], marker)
    return " · ".join(filter(None, [how * is_chat(flow), event])), marker or ("" if flow.is_replay else MISS)


def _row(capture: Capture, trouble: str, events: list[str], marker: str) -> tuple[str, str]:
    """Trouble comes before the names, as a narrow column cuts the end."""
    report, lost = capture.report, _lost(capture.report)
    what = f"background task: {capture.task}" if capture.task else f"step {report.step}"
    who = _model_name(report.model), _short(capture.user, 24), _short(capture.source.partition("\n")[0], 40)
    parts = [f"loop {report.loop[:4]}", what, *lost, trouble, *who, *_other_counts(report), *events]
    return " · ".join(filter(None, parts)), marker or (MISS if lost else "")


def _model_name(model: str) -> str:
    """Of a long path, such as `accounts/fireworks/models/…`, the end says the most."""
    if len(model) > _LONGEST_MODEL and "/" in model:
        model = "…/" + model.rpartition("/")[2]
    return _short(model, _LONGEST_MODEL)


def _short(name: str, most: int) -> str:
    return printable(name, most) if len(name) <= most else printable(name, most - 1) + "…"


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
