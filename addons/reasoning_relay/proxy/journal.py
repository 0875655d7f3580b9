"""What has happened lately. It writes the log lines, and remembers them for `reasoning-relay doctor`."""

import logging
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..core.exchange import Exchange
from ..core.text import printable

log = logging.getLogger(__name__)

type Kind = Literal["client", "destination", "page", "browser", "base URL", "TLS", "upstream"]

_CHATS = 10
_MODELS = 20  # of one connection
_REMEMBERED = 5000  # troubles, connections, and tunnelled hosts
_TROUBLE_LASTS = 15 * 60  # seconds after which a trouble that has not recurred counts as over


@dataclass
class ChatSeen:
    time: float
    server: str  # the host and port
    model: str
    counts: list[str]  # as in "restored 3"
    status: int  # 0 if no response came. For a 200 that held only an error, the status which that stands for.


class ModelSeen(NamedTuple):
    """What the latest request that had anything to tell has shown of one model on a connection."""

    brings_thoughts: bool | None = None  # None until a request has shown it
    advice: str = ""  # set while it loses finished turns' reasoning, as Open WebUI does not send that


@dataclass(eq=False)
class Connection:
    """One of Open WebUI's. It is only reported, and no verdict depends on it."""

    url: str  # the host, the port and the path
    first_seen: float
    models: dict[str, ModelSeen] = field(default_factory=dict)
    was_advised: bool = False  # the log says it only once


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
            self._note_the_connection(exchange, server, model)
        return self.chats[-1]

    def _note_the_connection(self, exchange: Exchange, server: str, model: str) -> None:
        plan, advice = exchange.plan, exchange.report.advice_on_unsent
        path = printable(plan.request.path.rstrip("/").removesuffix(plan.client_dialect.endpoint))
        name = f"{plan.scope.account} {path}"
        _remember(
            self.connections, name, connection := self.connections.get(name) or Connection(server + path, time.time())
        )
        seen = _shown_by(exchange, advice) or connection.models.get(model, ModelSeen())
        _remember(connection.models, model, seen, _MODELS)
        if advice and not connection.was_advised:
            connection.was_advised = True
            log.warning("%s at %s: %s", model, server, advice)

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


def _shown_by(exchange: Exchange, advice: str) -> ModelSeen | None:
    """None if the request does not tell whether its connection brings thoughts, or whether it loses any."""
    if exchange.history.brings_thoughts:
        return ModelSeen(brings_thoughts=True)
    cases = exchange.restored.cases
    has_one_from_the_store = any(case.age and case.own_replies and not case.match.is_as_shown for case in cases)
    return ModelSeen(False, advice) if advice or has_one_from_the_store else None


def _remember[K, V](table: dict[K, V], key: K, value: V, most: int = _REMEMBERED) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]
