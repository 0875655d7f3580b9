"""Counters for Prometheus."""

from collections import Counter

from ..core.report import Report
from .ledger import Ledger

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, float("inf"))
_BY_MODEL = {  # the members of an account
    "requests": "Chat requests that were answered.",
    "restored": "Earlier replies whose reasoning went to the provider.",
    "lost": "Earlier replies whose reasoning the model could have used, and did not get.",
    "healed": "Refusals that a retry has got past.",
    "added_bytes": "Reasoning that the provider would not have got without the relay.",
    "added_tokens": "An estimate of that in tokens.",
    "prompt_tokens": "Prompt tokens, as the provider reports them.",
    "cached_tokens": "Those of them that came from its cache.",
}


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
