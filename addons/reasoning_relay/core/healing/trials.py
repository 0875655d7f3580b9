"""The requests that were refused and are about to come again, each with the lesson to try on it."""

import threading
from collections import OrderedDict
from dataclasses import dataclass

from ..matching.history import History
from ..matching.matcher import Match
from ..matching.scope import digest
from ..model import Response
from ..open_webui.prompts import is_background_task
from ..requests.plan import Plan
from ..wire.jsontext import dumps
from .lessons import Lesson

MAX_RETRIES = 5
REDIRECT_WINDOW = 60  # seconds in which the same request counts as a retry
WINDOW = 600  # likewise, where a person has to press Regenerate
_MOST = 2000
_MOST_BYTES = 32 * 2**20  # of first errors, which can quote a whole request
_LISTED = 10


@dataclass(frozen=True)
class Trial:
    lesson: Lesson
    cause: str = ""  # what the last complaint meant
    count: int = 0  # 1 for the first retry
    loop: str = ""
    tried: frozenset[str] = frozenset()  # digests of the bodies that have been refused
    first_error: Response | None = None  # for the client, if no retry passes. None if the client has had it.
    keys: tuple[str, ...] = ()
    expires: float = 0


class Trials:
    def __init__(self) -> None:
        self._by_key: OrderedDict[str, Trial] = OrderedDict()  # the oldest first
        self._lock = threading.RLock()  # the refusal of a heavy request is read on a thread
        self.advice: list[str] = []  # about the latest ones that passed, for `doctor`

    def find(self, plan: Plan, history: History, matches: list[Match]) -> Trial | None:
        with self._lock:
            while self._by_key and next(iter(self._by_key.values())).expires <= plan.request.time:
                self._by_key.popitem(last=False)
        keys = [request_key(plan, history), *conversation_keys(plan, history, matches)] if self._by_key else []
        return next(filter(None, map(self._by_key.get, keys)), None)

    def begin(self, trial: Trial) -> None:
        with self._lock:
            self.end(trial)
            self._by_key |= dict.fromkeys(trial.keys, trial)
            while len(self._by_key) > _MOST or (self._bytes_held() > _MOST_BYTES and len(self._by_key) > 1):
                self._by_key.popitem(last=False)

    def end(self, trial: Trial) -> None:
        with self._lock:
            for key in trial.keys:
                self._by_key.pop(key, None)

    def note(self, advice: str) -> None:
        self.advice = [*(known for known in self.advice if known != advice), advice][-_LISTED:]

    def _bytes_held(self) -> int:
        return sum(len(trial.first_error.body) for trial in self._by_key.values() if trial.first_error)


def request_key(plan: Plan, history: History) -> str:
    """The same for one request each time that it comes, even if a clock in its system prompt has moved on."""
    dialect, inputs = plan.client_dialect, history.place(history.end).inputs
    prompt = dialect.history_key, *dialect.preamble_keys
    options = {name: value for name, value in plan.document.value.items() if name not in prompt}
    return digest(plan.scope.secret, plan.scope.chat, history.source, dumps([inputs.lasting(), options, plan.tickets]))


def conversation_keys(plan: Plan, history: History, matches: list[Match]) -> list[str]:
    """For a refusal that the user has seen: their next try may be another message in the same chat."""
    if is_background_task(plan.document.value):
        return []
    if history.scope.chat:
        return [digest(history.scope.secret, history.scope.chat, history.source)]
    proven = [found.record.id for found in matches if found.record and found.is_secret]
    return [digest(id, history.source) for id in proven[-1:]]
