"""What a flow's row says: its comment and its marker."""

import re
from collections import Counter
from dataclasses import replace

from mitmproxy import http
from mitmproxy.flow import Error, Flow

from ..core.dialects import dialect_for
from ..core.exchange import Capture
from ..core.outcome import Outcome
from ..core.report import Report, Verdict
from ..core.responses.reader import Reading, read_body
from ..core.rules.policy import Policy
from ..core.text import printable
from ..fixtures.secrets import words_of
from .reply import answer_in

MISS, FAILURE, HEALED = ":large_orange_diamond:", ":x:", ":adhesive_bandage:"
# In flow.metadata.
_TOLD, _ABORTED = "reasoning-comments", "reasoning-aborted"
NOT_SENT = "reasoning-not-sent"
_COUNTED = ("restored", "brought", "kept", "filled", "stripped", "skipped")  # what is missed is lost, or of no use
_LONGEST_MODEL, _USUAL_NAME = 32, 24  # characters
_PART_OF_A_NAME = re.compile("[\xa0\u2000-\u200a\u200c\u200d\u202f\u3000]")  # spaces and joiners, though not printable
_STOPPED_EARLY = ("length", "max_tokens", "model_context_window_exceeded", "content_filter")  # finish reasons


def is_chat(flow: Flow) -> bool:
    return isinstance(flow, http.HTTPFlow) and flow.request.method == "POST" and bool(dialect_for(flow.request.path))


def is_model_list(flow: http.HTTPFlow) -> bool:
    return flow.request.method == "GET" and flow.request.path.partition("?")[0].endswith(("/models", "/api/tags"))


def client_left(flow: Flow) -> bool:
    return bool(flow.error and flow.error.msg.startswith("Client disconnected"))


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
    tally = Counter(map(what_became_of, report.verdicts))
    return [f"{name} {tally[name]}" for name in _COUNTED if tally[name]]


def what_became_of(verdict: Verdict) -> str:
    """Its action, except that reasoning which has passed as it came is called `brought`."""
    return "brought" if verdict.action == "restored" and verdict.is_unchanged else verdict.action


def refusal_in(capture: Capture) -> str:
    """The words of the error that the client got in place of a reply. Empty if it got none."""
    outcome = capture.outcome
    if (outcome.delivered or outcome).status < 400:
        return ""
    error = outcome.delivered.body if outcome.delivered else b"".join(outcome.chunks)
    return words_of(error, capture.sent)


def story(flow: http.HTTPFlow, capture: Capture, is_streaming: bool = False) -> tuple[str, str]:
    trouble, marker = _trouble(flow, capture.outcome, capture.policy)
    if marker == FAILURE and (words := refusal_in(capture)):
        trouble += f": {_short(words, 70)}"
    if not trouble and capture.retry:
        trouble, marker = "healed retry" if capture.outcome.status else "retry", HEALED
    events = ["edited"] if capture.edited else []
    if is_streaming:
        events.append("streaming")
    if names := dict.fromkeys(call.name for reply in capture.outcome.replies for call in reply.calls):
        events.append(f"calls {_short(', '.join(names), 60)}")
    return _row(capture, trouble, events, marker)


def bystander_story(flow: http.HTTPFlow, capture: Capture | None) -> tuple[str, str]:
    """Of a finished flow that the relay did not lead: a model list, a chat sent again, or one that it cannot read."""
    status, dialect = flow.response.status_code if flow.response else 0, dialect_for(flow.request.path)
    if flow.is_replay and flow.response and dialect and status == 200:
        body = flow.response.get_content(strict=False) or b""
        outcome = replace(read_body(Reading(dialect), body), chunks=[body], clean=not flow.error)
        event, marker = _trouble(flow, outcome, capture.policy if capture else Policy())
    else:
        event, marker = _trouble_in_transit(flow, status)
    how = "replayed" if flow.is_replay else "not relayed"
    if NOT_SENT in flow.metadata:
        how = "not sent, as it is a recording"
    if capture:
        return _row(capture, event, [how], marker)
    if not is_chat(flow):
        return " · ".join(filter(None, ["model list" * is_model_list(flow), event])), marker
    return " · ".join(filter(None, [how, event])), marker or ("" if flow.is_replay else MISS)


def _row(capture: Capture, trouble: str, events: list[str], marker: str) -> tuple[str, str]:
    """Trouble comes before the names, as a narrow column cuts the end."""
    report, lost = capture.report, _lost(capture.report)
    what = f"background task: {capture.task}" if capture.task else f"step {report.step}"
    troubles = [trouble, *lost] if marker == FAILURE else [*lost, trouble]
    user, file = _short(capture.user, 200), _short(capture.source.partition("\n")[0], 40)
    usual_name, long_name = (user, "") if len(user) <= _USUAL_NAME else ("", user)  # whole, so that a search finds it
    who = _model_name(report.model), usual_name, file
    parts = [f"loop {report.loop[:4]}", what, *troubles, *who, *_other_counts(report), *events, long_name]
    return " · ".join(filter(None, parts)), marker or (MISS if lost else "")


def _model_name(model: str) -> str:
    """Of a long path, such as `accounts/fireworks/models/…`, the end says the most."""
    if len(model) > _LONGEST_MODEL and "/" in model:
        model = "…/" + model.rpartition("/")[2]
    return _short(model, _LONGEST_MODEL)


def _short(name: str, most: int) -> str:
    name = name if len(name) <= most else name[: most - 1] + "…"
    return "".join(letter if _PART_OF_A_NAME.match(letter) else printable(letter) for letter in name)


def _trouble(flow: http.HTTPFlow, outcome: Outcome, policy: Policy) -> tuple[str, str]:
    if (status := (outcome.delivered or outcome).status) == 307 and outcome.delivered:
        return "refused, healing", HEALED
    if status >= 400 or not outcome.is_a_success or was_aborted(flow):
        return _trouble_in_transit(flow, status)
    if outcome.broke_off and outcome.client_left and not outcome.error:
        return "client left", ""  # as by Stop
    if outcome.clean and outcome.chunks and not outcome.holds_a_reply:
        return "no reply in the response", FAILURE
    if outcome.broke_off:
        return "reply broke off", FAILURE
    return _trouble_with_the_reply(outcome, policy)


def _trouble_with_the_reply(outcome: Outcome, policy: Policy) -> tuple[str, str]:
    replies = outcome.replies
    why = outcome.why_incomplete or next((reply.finish for reply in replies if reply.finish in _STOPPED_EARLY), "")
    if any(reply.calls for reply in replies):
        return (f"call cut off: {_short(why, 30)}", FAILURE) if why else ("", "")
    if any(answer_in(reply, policy) for reply in replies):
        return "", ""
    if why:
        return f"no answer: {_short(why, 30)}", FAILURE
    has_only_thought = outcome.ended and not outcome.refusal and any(reply.has_reasoning for reply in replies)
    return ("no answer: only a thought", FAILURE) if has_only_thought else ("", "")


def _trouble_in_transit(flow: http.HTTPFlow, status: int) -> tuple[str, str]:
    if was_aborted(flow):
        return "aborted", FAILURE
    if status >= 400:
        return f"refused with {status}", FAILURE
    if status in (301, 302, 303) and is_chat(flow):  # its client goes on without the chat, as to a login page
        return f"redirected with {status}", FAILURE
    if flow.error and not status:
        return ("client left", MISS) if client_left(flow) else ("no response", FAILURE)
    return "", ""
