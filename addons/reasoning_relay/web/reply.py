"""A response as the reply that it spells."""

from collections.abc import Mapping
from dataclasses import replace

from ..core import forms
from ..core.dialects import Assembler, Dialect
from ..core.forms import tags
from ..core.jsontext import dumps, mapping, string
from ..core.response.framing import Framer
from ..core.response.tee import Tee
from ..core.rules.policy import Policy
from .transcript import entry


def assemble(dialect: Dialect, policy: Policy, data: bytes) -> Assembler:
    policy = replace(policy, signed_formats=())  # what could not go back is still worth reading
    tee = Tee(dialect, dialect.assembler(policy), lambda: None, streamed=True)
    tee.feed(data)
    tee.close(clean=False)
    return tee.assembler


def reply_text(dialect: Dialect, policy: Policy, data: bytes, first_token: float | None) -> str:
    assembler = assemble(dialect, policy, data)
    replies = assembler.replies()
    finish = replies[0].finish if replies else ""
    head = "FAILED" if assembler.error else f"finished: {finish or 'yes'}" if assembler.ended else "INTERRUPTED"
    lines = [head if first_token is None else f"{head} · first token after {first_token * 1000:.0f} ms"]
    lines += entry("usage", _usage(assembler.usage)) if assembler.usage else []
    lines += entry("error", dumps(assembler.error)) if assembler.error else []
    if not assembler.ended and not any(reply.reasoning for reply in replies) and (thought := _unfinished(data)):
        lines += ["", *entry("reasoning", f"[unfinished] {thought.strip()}")]
    for number, reply in enumerate(replies):
        lines += ["", *([f"choice {number}"] if len(replies) > 1 else [])]
        if reply.reasoning:
            signed = "[signed] " if forms.is_sealed(reply.reasoning) else ""
            lines += entry("reasoning", signed + forms.text_of(reply.reasoning).strip())
        text = tags.split(reply.text, policy.pairs)[0] if forms.TAGS in reply.reasoning else reply.text
        lines += entry("text", text.strip()) if text.strip() else []
        lines += [line for call in reply.calls for line in entry("call", f"{call.name}({call.arguments})")]
    return "\n".join(lines)


def _unfinished(data: bytes) -> str:
    """A block or item that was never closed. An assembler leaves it out, as no provider would take it back."""
    events = filter(None, map(Framer(json_lines=False).event, data.splitlines(keepends=True)))
    return "".join(
        string(event.get("delta"))
        if string(event.get("type")).startswith("response.reasoning")
        else string(mapping(event.get("delta")).get("thinking"))
        for event in events
    )


def _usage(usage: Mapping[str, object]) -> str:
    counts: dict[str, object] = {}
    for name, value in usage.items():
        counts |= value if isinstance(value, dict) else {name: value}
    return " · ".join(f"{name} {count}" for name, count in counts.items() if count)
