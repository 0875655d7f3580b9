"""What the relay has done since it started, in all and for each model. `doctor` and Prometheus read it."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from ..core import reasons
from ..core.exchange import Exchange
from ..core.outcome import Outcome, prompt_tokens
from ..core.report import Report
from ..core.rules.keys import RESTORE_UNSENT
from ..core.text import printable

OTHERS = "(others)"
_MOST_MODELS = 50
_RECENT = 100  # requests by which a model's losses are judged, so that a fault which has been mended passes
_TOO_MANY_LOST, _FEWEST_LOST = 0.2, 5  # a share of those requests' earlier replies, and a count
_BY_CHANCE = 2  # so many of them may have followed a server's own failure
_BYTES_A_TOKEN = 4  # about right for English and code


_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, float("inf"))
_BY_MODEL = {  # the members of an account
    "requests": "Chat requests that were answered.",
    "restored": "Earlier replies whose reasoning went to the provider.",
    "sent_anyway": "Those of them that Open WebUI is known to send without the relay too.",
    "lost": "Earlier replies whose reasoning the model could have used, and did not get.",
    "healed": "Refusals that a retry has got past.",
    "added_bytes": "Reasoning that the provider would not have got without the relay.",
    "added_tokens": "An estimate of that in tokens.",
    "prompt_tokens": "Prompt tokens, as the provider reports them.",
    "cached_tokens": "Those of them that came from its cache.",
}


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
    sent_anyway: int = 0
    lost: int = 0
    healed: int = 0  # refusals that a retry has got past
    added_bytes: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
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

    def forget_losses(self, reason: str) -> None:
        for request in [request for request in self.recent if request.losses]:
            for loss in [loss for loss in request.losses if loss.reason == reason]:
                del request.losses[loss]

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
        self.unknown_thoughts = 0  # that stayed behind

    def add(self, exchange: Exchange, outcome: Outcome) -> None:
        if not outcome.is_a_success or (outcome.error and all(reply.is_empty for reply in outcome.replies)):
            return
        account, report = self._account_of(exchange.report.model), exchange.report_after(outcome)
        verdicts = Counter([(verdict.action, verdict.reason, verdict.lost) for verdict in report.verdicts])
        restored, losses = 0, Counter[Loss]()
        for (action, reason, is_lost), count in verdicts.items():
            if is_lost:
                losses[Loss(reason, _advice_for(reason, exchange))] += count
            elif action == "restored":
                restored += count
            elif reason == reasons.UNKNOWN_THOUGHT:
                self.unknown_thoughts += count
            elif action != "kept":
                self.left_out[reason] += count
        prompt = prompt_tokens(outcome.usage)
        account.requests += 1
        account.restored += restored
        account.sent_anyway += report.sent_anyway
        account.lost += losses.total()
        account.healed += bool(exchange.trial and exchange.trial.cause)
        account.added_bytes += report.added
        account.prompt_tokens += prompt.total
        account.cached_tokens += prompt.cached or 0
        if _gets_its_finished_turns(exchange):  # so the advice has been followed
            account.forget_losses(reasons.NOT_SENT)
        account.recent.append(_Request(restored, losses, exchange.plan.lesson.holds_only_once))

    def _account_of(self, model: str) -> Account:
        name = printable(model) or "unnamed model"
        has_room = name in self.accounts or len(self.accounts) < _MOST_MODELS
        return self.accounts.setdefault(name if has_room else OTHERS, Account())


def _gets_its_finished_turns(exchange: Exchange) -> bool:
    return exchange.history.is_open_webui and (exchange.history.brings_thoughts or exchange.plan.policy[RESTORE_UNSENT])


def _advice_for(reason: str, exchange: Exchange) -> str:
    if reason == reasons.NOT_SENT:
        return exchange.report.advice_on_unsent
    if exchange.plan.lesson.guess and reason not in reasons.UNPROVEN:
        return reasons.AFTER_A_FAILURE if exchange.plan.lesson.holds_only_once else reasons.AFTER_A_GUESS
    could_forward_ids = exchange.history.is_open_webui and not exchange.plan.scope.chat
    return reasons.explanation_of(reason, may_reassure=False, could_forward_ids=could_forward_ids)


class Metrics:
    """Labels come from the rules, from fixed lists and from the ledger, so their number is bounded."""

    def __init__(self) -> None:
        self.requests: Counter[str] = Counter()
        self.verdicts: Counter[tuple[str, str]] = Counter()
        self.heals: Counter[str] = Counter()
        self.unread = 0
        self.ledger = Ledger()
        self._latencies: Counter[float] = Counter()
        self._latency_sum = 0.0

    def count(self, report: Report, seconds: float) -> None:
        self.requests[report.dialect] += 1
        self.verdicts.update([(verdict.action, verdict.rule) for verdict in report.verdicts])
        self._latencies[next(bound for bound in _BUCKETS if seconds <= bound)] += 1
        self._latency_sum += seconds

    def render(self, store_errors: int, store_up: bool) -> str:
        lines = []

        def metric(name: str, kind: str, meaning: str, samples: dict[str, float]) -> None:
            lines.extend([f"# HELP reasoning_relay_{name} {meaning}", f"# TYPE reasoning_relay_{name} {kind}"])
            lines.extend(f"reasoning_relay_{name}{labels} {value}" for labels, value in samples.items())

        metric("requests_total", "counter", "Chat requests.", {_labels(dialect=d): n for d, n in self.requests.items()})
        verdicts = {_labels(verdict=verdict, rule=rule): float(n) for (verdict, rule), n in self.verdicts.items()}
        metric("verdicts_total", "counter", "Assistant messages, by what was done with them.", verdicts)
        metric(
            "heals_total",
            "counter",
            "Refusals answered with a retry.",
            {_labels(cause=c): n for c, n in self.heals.items()},
        )
        for name, meaning in _BY_MODEL.items():
            counts = {_labels(model=model): getattr(account, name) for model, account in self.ledger.accounts.items()}
            metric(f"model_{name}_total", "counter", meaning, counts)
        metric("unread_total", "counter", "Requests and responses that passed unread.", {"": self.unread})
        metric("store_errors_total", "counter", "Failed store operations.", {"": store_errors})
        metric("store_up", "gauge", "Whether the store is working.", {"": int(store_up)})
        latency: dict[str, float] = {
            "_bucket" + _labels(le=str(bound).replace("inf", "+Inf")): sum(
                n for b, n in self._latencies.items() if b <= bound
            )
            for bound in _BUCKETS
        }
        latency |= {"_sum": self._latency_sum, "_count": self._latencies.total()}
        metric("added_latency_seconds", "histogram", "Time that a request spent in the relay.", latency)
        return "\n".join(lines) + "\n"


def _labels(**labels: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
    return "{" + ",".join(f'{name}="{value.translate(escapes)}"' for name, value in labels.items()) + "}"
