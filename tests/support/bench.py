"""The core on a test bench: no mitmproxy, no sockets, a store in memory."""

import asyncio
import json
import time
from dataclasses import dataclass, replace
from functools import cache
from urllib.parse import urlsplit

from reasoning_relay.core.exchange import Exchange
from reasoning_relay.core.model import Request, Response
from reasoning_relay.core.outcome import Outcome
from reasoning_relay.core.pipeline import Relay
from reasoning_relay.core.rules.policy import RuleBook
from reasoning_relay.core.rules.reader import load_rules, parse_rules
from reasoning_relay.store.memory import Memory
from tests.support.wire import CHAT, JSON, OPEN_WEBUI, SSE, user

WIDE = "rules: [{restore_unsent: true, send_unknown: true}]"


@cache
def rule_book(rules="", is_wide=False):
    shipped = load_rules().shipped
    if is_wide:
        shipped = replace(shipped, rules=shipped.rules + parse_rules(WIDE.encode(), "wide.yaml").rules)
    return RuleBook(shipped, parse_rules(rules.encode(), "mine.yaml"))


def request(url, body, headers=None, at=None):
    parts = urlsplit(url)
    return Request(
        parts.scheme,
        parts.hostname,
        parts.port or 443,
        parts.path + (f"?{parts.query}" if parts.query else ""),
        {"authorization": "Bearer sk-shared", **{name.lower(): value for name, value in (headers or {}).items()}},
        body if isinstance(body, bytes) else json.dumps(body).encode(),
        time.time() if at is None else at,
    )


@dataclass
class Turn:
    exchange: Exchange
    delivered: Response | None = None
    outcome: Outcome | None = None

    @property
    def body(self):
        """As forwarded."""
        return json.loads(self.exchange.forwarded.body)

    @property
    def untouched(self):
        return self.exchange.forwarded.body is self.exchange.plan.request.body

    @property
    def outcomes(self):
        return [verdict.action for verdict in self.exchange.report.verdicts]

    @property
    def reasons(self):
        return [verdict.reason for verdict in self.exchange.report.verdicts]

    def reasoning(self, field="reasoning_content"):
        return [message.get(field) for message in self.body["messages"] if message["role"] == "assistant"]


class Stored:
    """The real SQLite backend with no cache before it, so that every record is packed, stored and read again."""

    is_complete = is_alone = has_older = True

    def __init__(self, backend, now=1):
        self.backend, self.now = backend, now

    async def is_shared(self):
        return False

    async def find(self, keys):
        return self.backend.find(keys)

    def put(self, record):
        self.backend.put([record], self.now)

    update = put

    def touch(self, records):
        self.backend.touch([record.id for record in records], self.now)


def finish(start):
    """Without an event loop where none is needed, as making one costs more than most requests."""
    try:
        start().send(None)
    except StopIteration as done:
        return done.value
    except RuntimeError as error:
        if "no running event loop" not in str(error):
            raise
    return asyncio.run(start())


class Bench:
    is_wide = False

    def __init__(self, rules="", host="llm.test", path=CHAT, model="model-a", store=None, key="sk-shared"):
        self.relay, self.book = Relay(store or Memory(float("inf"))), rule_book(rules, self.is_wide)
        self.url, self.model, self.key = f"https://{host}{path}", model, key

    def open(self, body, url=None, headers=None, at=None):
        made = request(url or self.url, body, {"authorization": f"Bearer {self.key}", **(headers or {})}, at)
        return finish(lambda: self.relay.forward(made, self.book))

    def chat(self, messages, response=None, *, headers=None, url=None, status=200, at=None, **fields):
        """`response` is a stream's chunks, or a whole body."""
        key = "input" if (url or self.url).endswith("/responses") else "messages"
        body = {
            "model": self.model,
            key: messages,
            "stream": not isinstance(response, bytes) or status != 200,
            **fields,
        }
        return self.send(body, response, headers=headers, url=url, status=status, at=at)

    def send(self, body, response=None, *, headers=None, url=None, status=200, at=None, reply_headers=None):
        turn = Turn(self.open(body, url, headers, at))
        if response is not None:
            turn.delivered, turn.outcome = self.deliver(turn.exchange, response, status, reply_headers)
        return turn

    def ask(self, provider, messages, /, headers=OPEN_WEBUI, **fields):
        """Every try of a client that follows redirects. `provider` gives a status and a response for a body."""
        tries = []
        while not tries or tries[-1].delivered.status == 307:
            assert len(tries) < 10, "aiohttp would give up"
            tries.append(turn := self.chat(messages, headers=headers, **fields))
            status, response = provider(turn.body)
            turn.delivered, turn.outcome = self.deliver(turn.exchange, response, status)
        return tries

    def deliver(self, exchange, response, status=200, headers=None):
        whole = isinstance(response, bytes)
        if headers is None:
            headers = {"content-type": JSON, "content-length": str(len(response))} if whole else {"content-type": SSE}
        return self.relay.receive(exchange, status, headers, keep=True).whole([response] if whole else response)

    def begin(self, exchange=None, **headers):
        """The delivery of a streamed 200, for a test to feed."""
        delivery = self.relay.receive(
            exchange or self.chat([user("a")]).exchange, 200, {"content-type": SSE, **headers}
        )
        assert delivery.streams
        return delivery


class WideBench(Bench):
    """With both rule keys that widen whose thought goes. It spares a test of something else a history with thoughts."""

    is_wide = True
