"""What has happened lately. It writes the log lines, and remembers them for `reasoning-relay doctor`."""

import logging
import time
from collections import Counter, deque
from dataclasses import dataclass
from typing import Literal

from ..core.exchange import Exchange
from ..core.reasons import SET_THE_PROVIDER
from ..core.text import printable

log = logging.getLogger(__name__)

type Kind = Literal["client", "destination", "page", "browser", "base URL", "TLS", "upstream"]

_CHATS = 10
_REMEMBERED = 5000  # troubles, and tunnelled hosts
_TROUBLE_LASTS = 15 * 60  # seconds after which a trouble that has not recurred counts as over


@dataclass(frozen=True)
class ChatSeen:
    time: float
    server: str  # the host and port
    model: str
    counts: list[str]  # as in "restored 3"
    status: int  # 0 if no response came


@dataclass(frozen=True)
class Trouble:
    kind: Kind
    message: str  # the cause and the fix
    count: int
    last_seen: float

    @property
    def is_over(self) -> bool:
        return time.time() - self.last_seen > _TROUBLE_LASTS


class Journal:
    """It holds no chat text, keys or query strings."""

    def __init__(self) -> None:
        self.chats: deque[ChatSeen] = deque(maxlen=_CHATS)
        self.misses: Counter[str] = Counter()
        self.without_thoughts: dict[str, str] = {}  # the servers of connections that lose reasoning for that reason
        self.tunnelled: dict[str, float] = {}  # host -> when it was last tunnelled; oldest first
        self._troubles: dict[tuple[Kind, str], Trouble] = {}

    def chat(self, exchange: Exchange, status: int) -> None:
        target, report = exchange.plan.target, exchange.report
        log.info(report.line(target.host, status))
        server, model = printable(target.server, 263), printable(report.model)
        self.chats.append(ChatSeen(time.time(), server, model, report.counts(), status))
        self.misses += report.misses()
        connection = exchange.history.connection_address
        if exchange.recall.client_brings:
            self.without_thoughts.pop(connection, None)
        elif report.needs_provider and connection not in self.without_thoughts:
            log.warning("%s: %s", server, SET_THE_PROVIDER)
            _remember(self.without_thoughts, connection, server)

    def tunnel(self, host: str) -> bool:
        """Notes a tunnel, and returns whether it is the first to this host."""
        is_first = host not in self.tunnelled
        _remember(self.tunnelled, host, time.time())
        return is_first

    def trouble(self, kind: Kind, subject: str, message: str) -> None:
        """Notes something that the operator has to mend. It is logged once for as long as it lasts."""
        known = self._troubles.get((kind, subject))
        count = known.count if known and known.message == message and not known.is_over else 0
        if not count:
            log.warning(message)
        _remember(self._troubles, (kind, subject), Trouble(kind, message, count + 1, time.time()))

    def resolved(self, kind: Kind, subject: str) -> None:
        self._troubles.pop((kind, subject), None)

    def troubles(self) -> list[Trouble]:
        return [trouble for trouble in self._troubles.values() if not trouble.is_over]


def _remember[K, V](table: dict[K, V], key: K, value: V) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > _REMEMBERED:
        del table[next(iter(table))]
