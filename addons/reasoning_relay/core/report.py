"""What happened to one request. The log line, mitmweb, metrics and fixtures all show this."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, get_args

from . import reasons
from .text import format_size, printable

Action = Literal["restored", "kept", "filled", "stripped", "missed", "skipped"]


class Verdict(NamedTuple):
    message: int  # its position in the client's list (the translated one, if bridged)
    action: Action
    reason: str  # for `restored`, the key that opened the reply, or that the client brought it
    rule: str
    size: int = 0  # bytes of reasoning put back
    lost: bool = False  # the model could have used reasoning that did not go back, whether or not a filler stands in
    is_unchanged: bool = False  # the message goes with the very reasoning that the client has sent on it


@dataclass(frozen=True, slots=True)
class Report:
    model: str
    dialect: str
    loop: str
    verdicts: list[Verdict] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    needs_provider: bool = False  # what was lost would have come, had the connection's Provider been llama.cpp
    added: int = 0  # bytes of reasoning that the provider would not have got without the relay
    sent_anyway: int = 0  # restored replies whose reasoning Open WebUI is known to send without the relay too

    @property
    def step(self) -> int:
        return len(self.verdicts) + 1

    @property
    def advice_on_unsent(self) -> str:
        """How to get the finished turns' reasoning that Open WebUI did not send. Empty if none is lost so."""
        if self.needs_provider:
            return reasons.SET_THE_PROVIDER
        is_lost = any(verdict.lost and verdict.reason == reasons.NOT_SENT for verdict in self.verdicts)
        return reasons.SET_RESTORE_UNSENT if is_lost else ""

    def of_a_model_that_does_not_reason(self) -> "Report":
        """The same, but with no loss for the replies that were never seen."""
        verdicts = [
            one._replace(reason=reasons.NEVER_REASONS, lost=False) if one.reason == reasons.NEVER_SEEN else one
            for one in self.verdicts
        ]
        return replace(self, verdicts=verdicts)

    def counts(self) -> list[str]:
        actions = [verdict.action for verdict in self.verdicts]
        return [f"{action} {actions.count(action)}" for action in get_args(Action) if action in actions]

    def misses(self) -> Counter[str]:
        """How many messages were missed or given a filler, by reason."""
        return Counter([verdict.reason for verdict in self.verdicts if verdict.action in ("missed", "filled")])

    def line(self, host: str, status: int = 200) -> str:
        """The log line. After an error it gives the size that the relay added, since that may be the cause."""
        counts = self.counts() or ["no earlier replies"]
        if status >= 400 and (size := sum(verdict.size for verdict in self.verdicts)):
            counts.append(f"{format_size(size)} added")
        parts = [f"{printable(self.model) or 'unnamed model'}: {', '.join(counts)}"]
        if misses := self.misses():
            causes = ", ".join(reason if count == 1 else f"{reason} (x{count})" for reason, count in misses.items())
            parts.append(f"loop {self.loop[:4]} at {printable(host, 255)}: {causes}")
        line = "; ".join(parts + self.notes)
        return line if status == 200 else f"{line} ({f'HTTP {status}' if status else 'no response'})"
