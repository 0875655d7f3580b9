"""A response as the reply that it spells."""

from dataclasses import replace

from ..core.dialects import Dialect, inline
from ..core.dialects.chat.forms.details import SIGNED_FORMATS
from ..core.dialects.chat.forms.text import Tags
from ..core.model import Object, Reply
from ..core.outcome import Outcome, prompt_tokens
from ..core.responses.reader import Reading, read_body
from ..core.rules.policy import Policy
from ..core.wire.jsontext import dumps
from .lines import entry, reasoning_of, unescaped

_BODY = 4000  # characters


def reply_text(
    dialect: Dialect, policy: Policy, data: bytes, first_token: float | None, if_unfinished: str = ""
) -> str:
    # What could not go back to the provider is still worth reading.
    outcome = read_body(Reading(dialect, policy.with_value(SIGNED_FORMATS, ())), data)
    return outcome_text(replace(outcome, first_token=first_token, chunks=[data]), policy, if_unfinished)


def answer_in(reply: Reply, policy: Policy) -> str:
    return (
        inline.split(reply.text, inline.tag_pairs(policy))[0] if Tags.name in reply.thoughts else reply.text
    ).strip()


def body_lines(label: str, body: bytes) -> list[str]:
    return entry(label, unescaped(body.decode(errors="replace")), _BODY)


def outcome_text(outcome: Outcome, policy: Policy, if_unfinished: str = "") -> str:
    """`if_unfinished` says why, if that is not the provider's doing."""
    if not (outcome.holds_a_reply or outcome.error or if_unfinished):
        return "\n".join(["NO REPLY in this response", *body_lines("body", b"".join(outcome.chunks))])
    lines = [_headline(outcome, if_unfinished)]
    lines += entry("usage", _usage(outcome.usage)) if outcome.usage else []
    lines += entry("error", dumps(outcome.error)) if outcome.error else []
    for number, reply in enumerate(outcome.replies):
        lines += ["", *([f"choice {number}"] if len(outcome.replies) > 1 else []), *_lines_of(reply, policy)]
    if outcome.unfinished and not any(reply.thoughts and outcome.ended for reply in outcome.replies):
        lines += ["", *entry("reasoning", f"[unfinished] {outcome.unfinished.strip()}")]
    return "\n".join(lines + (entry("refusal", outcome.refusal) if outcome.refusal else []))


def _headline(outcome: Outcome, if_unfinished: str) -> str:
    finish = outcome.replies[0].finish if outcome.replies else ""
    state = f"finished: {finish or 'yes'}" if outcome.ended else if_unfinished or "INTERRUPTED"
    parts = ["FAILED" if outcome.error else state, *filter(None, [outcome.why_incomplete])]
    parts += [] if outcome.first_token is None else [f"first token after {outcome.first_token * 1000:.0f} ms"]
    return " · ".join(parts + _cached_share(outcome.usage))


def _lines_of(reply: Reply, policy: Policy) -> list[str]:
    lines = entry("reasoning", reasoning_of(reply.thoughts)) if reply.thoughts else []
    lines += entry("text", text) if (text := answer_in(reply, policy)) else []
    return lines + [line for call in reply.calls for line in entry("call", f"{call.name}({unescaped(call.arguments)})")]


def _counts(usage: Object) -> Object:
    counts: Object = {}
    for name, value in usage.items():
        counts |= value if isinstance(value, dict) else {name: value}
    return counts


def _usage(usage: Object) -> str:
    return " · ".join(f"{name} {count}" for name, count in _counts(usage).items() if count)


def _cached_share(usage: Object) -> list[str]:
    total, cached = prompt_tokens(usage)
    return [f"{cached / total:.0%} of the prompt was cached"] if total and cached is not None else []
