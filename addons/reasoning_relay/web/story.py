"""What a flow's row says: its comment and its marker."""

from mitmproxy import http

from ..core.capture import Capture
from ..core.logtext import printable
from ..core.report import Report

MISS, FAILURE, HEALED = ":large_orange_diamond:", ":x:", ":adhesive_bandage:"


def headline(report: Report) -> list[str]:
    return [f"loop {report.loop[:4]}", f"step {report.step}", *report.counts()]


def story(flow: http.HTTPFlow, capture: Capture) -> tuple[str, str]:
    """Trouble comes before the calls, as a narrow column cuts the end."""
    lost = any(verdict.lost for verdict in capture.report.verdicts)
    event, marker = _event(flow, capture)
    calls = printable(
        ", ".join(dict.fromkeys(call.name for reply in capture.outcome.replies for call in reply.calls)), 60
    )
    parts = [*headline(capture.report), "edited" if capture.edited else "", event, calls and f"calls {calls}"]
    return " · ".join(filter(None, parts)), marker or (MISS if lost else "")


def _event(flow: http.HTTPFlow, capture: Capture) -> tuple[str, str]:
    if capture.outcome.delivered and capture.outcome.delivered.status == 307:
        return "refused, healing", HEALED
    if capture.outcome.status >= 400:
        return f"refused with {capture.outcome.status}", FAILURE
    if capture.outcome.broke_off:
        return "reply broke off", FAILURE
    if flow.error and not capture.outcome.status:
        return "no response", FAILURE
    return ("healed retry", HEALED) if capture.retry else ("", "")


def bystander_story(flow: http.HTTPFlow, capture: Capture | None) -> tuple[str, str]:
    """Of a finished chat flow that the relay did not lead: one sent again, or one that it could not take."""
    parts = [*headline(capture.report), "replayed"] if capture else ["replayed" if flow.is_replay else "not relayed"]
    if flow.response and flow.response.status_code < 400:
        return " · ".join(parts), "" if flow.is_replay else MISS
    return " · ".join(
        [*parts, f"refused with {flow.response.status_code}" if flow.response else "no response"]
    ), FAILURE
