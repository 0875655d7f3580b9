"""What the relay has done for each model since it started, and what that has added to the prompts."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from ..core import reasons
from ..core.exchange import Exchange
from ..core.responses.reader import Outcome
from ..core.responses.usage import prompt_tokens
from ..core.text import printable

OTHERS = "(others)"
_MOST_MODELS = 50
_RECENT = 100  # requests by which a model's losses are judged, so that a fault which has been mended passes
_TOO_MANY_LOST, _FEWEST_LOST = 0.2, 5  # a share of those requests' earlier replies, and a count
_BY_CHANCE = 2  # so many of them may have followed a server's own failure
_BYTES_A_TOKEN = 4  # about right for English and code


class Loss(NamedTuple):
    reason: str
    advice: str


class _Request(NamedTuple):
    restored: int
    losses: Counter[Loss]
    follows_a_failure: bool


@dataclass
class Account:
    """An earlier reply counts once for each request that holds it, as the provider bills it."""

    requests: int = 0  # that were answered
    restored: int = 0
    lost: int = 0
    healed: int = 0  # refusals that a retry has got past
    added_bytes: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    needs_provider: bool = False  # it has lost reasoning for want of that setting
    recent: deque[_Request] = field(default_factory=lambda: deque(maxlen=_RECENT))

    @property
    def added_tokens(self) -> int:
        return self.added_bytes // _BYTES_A_TOKEN

    @property
    def recently_restored(self) -> int:
        return sum(request.restored for request in self.recent)

    @property
    def recent_losses(self) -> Counter[Loss]:
        return sum((request.losses for request in self.recent), Counter())

    @property
    def loses_too_much(self) -> bool:
        by_chance = [request.losses.total() for request in self.recent if request.follows_a_failure]
        lost = self.recent_losses.total() - sum(by_chance[-_BY_CHANCE:])
        return lost >= _FEWEST_LOST and lost > _TOO_MANY_LOST * (lost + self.recently_restored)


class Ledger:
    """Only a model that has answered gets an account, so that made-up names cannot use them all."""

    def __init__(self) -> None:
        self.accounts: dict[str, Account] = {}
        self.left_out: Counter[str] = Counter()  # the reasons for which messages rightly went without reasoning

    def add(self, exchange: Exchange, outcome: Outcome) -> None:
        if not outcome.is_a_success or (outcome.error and all(reply.is_empty for reply in outcome.replies)):
            return
        account, report = self._account_of(exchange.report.model), exchange.report
        verdicts = Counter((verdict.action, verdict.reason, verdict.lost) for verdict in report.verdicts)
        # This reply is the first evidence of whether a model reasons at all.
        has_reasoned = any(reply.has_reasoning for reply in outcome.replies) or account.restored or account.lost
        restored, losses = 0, Counter[Loss]()
        for (action, reason, is_lost), count in verdicts.items():
            if is_lost and (has_reasoned or reason != reasons.NEVER_SEEN):
                losses[Loss(reason, _advice_for(reason, exchange))] += count
            elif action == "restored":
                restored += count
            elif action != "kept":
                self.left_out[reasons.NEVER_REASONS if reason in reasons.UNPROVEN else reason] += count
        prompt = prompt_tokens(outcome.usage)
        account.requests += 1
        account.restored += restored
        account.lost += losses.total()
        account.healed += bool(exchange.trial and exchange.trial.cause)
        account.added_bytes += report.added
        account.prompt_tokens += prompt.total
        account.cached_tokens += prompt.cached or 0
        if account.needs_provider and exchange.history.brings_thoughts:  # the advice has been followed
            account.needs_provider = False
            account.recent.clear()
        account.needs_provider |= report.needs_provider
        account.recent.append(_Request(restored, losses, exchange.plan.lesson.holds_only_once))

    def _account_of(self, model: str) -> Account:
        name = printable(model) or "unnamed model"
        has_room = name in self.accounts or len(self.accounts) < _MOST_MODELS
        return self.accounts.setdefault(name if has_room else OTHERS, Account())


def _advice_for(reason: str, exchange: Exchange) -> str:
    if exchange.report.needs_provider and reason in reasons.UNPROVEN:
        return reasons.SET_THE_PROVIDER
    if exchange.plan.lesson.guess and reason not in reasons.UNPROVEN:
        return reasons.AFTER_A_FAILURE if exchange.plan.lesson.holds_only_once else reasons.AFTER_A_GUESS
    could_forward_ids = exchange.history.is_open_webui and not exchange.plan.scope.chat
    return reasons.explanation_of(reason, may_reassure=False, could_forward_ids=could_forward_ids)
