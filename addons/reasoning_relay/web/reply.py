"""A response as the reply that it spells."""

from collections.abc import Mapping

from ..core import inline
from ..core.dialects import Dialect
from ..core.dialects.chat.forms.details import SIGNED_FORMATS
from ..core.dialects.chat.forms.tags import Tags
from ..core.model import Reply, is_signed, text_of
from ..core.response import Reading, read_body
from ..core.rules.policy import Policy
from ..core.wire.jsontext import dumps
from .transcript import entry


def reply_text(dialect: Dialect, policy: Policy, data: bytes, first_token: float | None) -> str:
    # What could not go back to the provider is still worth reading.
    outcome = read_body(Reading(dialect, policy.with_value(SIGNED_FORMATS, ())), data)
    finish = outcome.replies[0].finish if outcome.replies else ""
    head = "FAILED" if outcome.error else f"finished: {finish or 'yes'}" if outcome.ended else "INTERRUPTED"
    lines = [head if first_token is None else f"{head} · first token after {first_token * 1000:.0f} ms"]
    lines += entry("usage", _usage(outcome.usage)) if outcome.usage else []
    lines += entry("error", dumps(outcome.error)) if outcome.error else []
    if outcome.unfinished and not outcome.ended:
        lines += ["", *entry("reasoning", f"[unfinished] {outcome.unfinished.strip()}")]
    for number, reply in enumerate(outcome.replies):
        lines += ["", *([f"choice {number}"] if len(outcome.replies) > 1 else []), *_lines_of(reply, policy)]
    return "\n".join(lines)


def _lines_of(reply: Reply, policy: Policy) -> list[str]:
    signed = "[signed] " if is_signed(reply.thoughts) else ""
    lines = entry("reasoning", signed + text_of(reply.thoughts).strip()) if reply.thoughts else []
    text = inline.split(reply.text, inline.tag_pairs(policy))[0] if Tags.name in reply.thoughts else reply.text
    lines += entry("text", text.strip()) if text.strip() else []
    return lines + [line for call in reply.calls for line in entry("call", f"{call.name}({call.arguments})")]


def _usage(usage: Mapping[str, object]) -> str:
    counts: dict[str, object] = {}
    for name, value in usage.items():
        counts |= value if isinstance(value, dict) else {name: value}
    return " · ".join(f"{name} {count}" for name, count in counts.items() if count)
