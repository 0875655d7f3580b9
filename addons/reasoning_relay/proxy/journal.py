"""What has happened lately. It writes the log lines, and remembers them for `reasoning-relay doctor`."""

import logging
import time
from collections import deque
from dataclasses import dataclass
from typing import Literal

from ..core.exchange import Exchange
from ..core.reasons import SET_THE_PROVIDER
from ..core.text import printable

log = logging.getLogger(__name__)

type Kind = Literal["client", "destination", "page", "browser", "base URL", "TLS", "upstream"]

_CHATS = 10
_REMEMBERED = 5000  # troubles, connections, and tunnelled hosts
_TROUBLE_LASTS = 15 * 60  # seconds after which a trouble that has not recurred counts as over


@dataclass
class ChatSeen:
    time: float
    server: str  # the host and port
    model: str
    counts: list[str]  # as in "restored 3"
    status: int  # 0 if no response came. For a 200 that held only an error, the status which that stands for.


@dataclass
class Connection:
    """One of Open WebUI's."""

    server: str
    brings_thoughts: bool | None = None  # None until a request has shown it
    needs_provider: bool = False  # it has lost reasoning that it would bring with the Provider llama.cpp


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
        self.connections: dict[str, Connection] = {}
        self.tunnelled: dict[str, float] = {}  # host -> when it was last tunnelled; oldest first
        self._troubles: dict[tuple[Kind, str], Trouble] = {}

    def chat(self, exchange: Exchange, status: int) -> ChatSeen:
        target, report = exchange.plan.target, exchange.report
        log.info(report.line(target.host, status))
        server, model = printable(target.server, 263), printable(report.model)
        self.chats.append(ChatSeen(time.time(), server, model, report.counts(), status))
        if exchange.history.is_open_webui and status == 200:
            self._note_the_connection(exchange, server)
        return self.chats[-1]

    def _note_the_connection(self, exchange: Exchange, server: str) -> None:
        address, shown = exchange.history.connection_address, exchange.recall.client_brings
        _remember(self.connections, address, connection := self.connections.get(address) or Connection(server))
        if shown is not None:
            connection.brings_thoughts = shown
        if shown:
            connection.needs_provider = False
        elif exchange.report.needs_provider and not connection.needs_provider:
            connection.brings_thoughts, connection.needs_provider = False, True
            log.warning("%s: %s", server, SET_THE_PROVIDER)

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
