"""The requests that were refused and are about to come again, each with the lesson to try on it."""

import re
import threading
from collections import OrderedDict
from dataclasses import dataclass, replace

from ..matching.history import History
from ..matching.matcher import Match
from ..matching.scope import digest
from ..model import Headers, Request, Response
from ..open_webui.prompts import is_background_task
from ..requests.plan import Plan
from ..rules.keys import UNTOUCHED
from ..wire.jsontext import dumps
from .lessons import ONCE, Lesson

MAX_RETRIES = 5
REDIRECT_WINDOW = 60  # seconds in which the same request counts as a retry
WINDOW = 600  # likewise, where a person has to press Regenerate
_MOST = 2000
_MOST_BYTES = 32 * 2**20  # of errors, which can quote a whole request
_LISTED = 10
_WITHOUT_REDIRECTS = ("curl/", "python-httpx", "python-urllib/", "httpie/", "java-http-client/")  # by their User-Agent
# From the second retry on, the count travels in the URL. Otherwise each replica would begin a series of its own.
_COUNT, _AS_SENT, _WITHOUT_LABEL = "reasoning-relay-retry", "last", "unlabelled"
_COUNT_IN_URL = re.compile(rf"[?&]{_COUNT}=(\d|{_AS_SENT}|{_WITHOUT_LABEL})$")


@dataclass(frozen=True)
class Trial:
    lesson: Lesson
    cause: str = ""  # what the last complaint meant
    count: int = 0  # 1 for the first retry
    loop: str = ""
    tried: frozenset[str] = frozenset()  # digests of the bodies that have been refused
    error: Response | None = None  # for the client, if no retry passes. None if the client has had it.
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
        if not self._by_key:
            return None
        if trial := self._by_key.get(request_key(plan, history)):
            return trial
        trial = next(filter(None, map(self._by_key.get, conversation_keys(plan, history, matches))), None)
        if not trial or history.size < trial.lesson.chat_size:
            return None
        # The user may have taken the cause out meanwhile, so if this other request passes, that proves no guess.
        return replace(trial, lesson=replace(trial.lesson, guessed_at=ONCE))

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
        return sum(len(trial.error.body) for trial in self._by_key.values() if trial.error)


def keys_of(plan: Plan, history: History, matches: list[Match]) -> list[str]:
    """All under which a request may find its trial, the surest first."""
    return [request_key(plan, history), *conversation_keys(plan, history, matches)]


def request_key(plan: Plan, history: History) -> str:
    """The same for one request each time that it comes, even if a clock in its system prompt has moved on."""
    dialect, place = plan.client_dialect, history.next_place
    prompt = dialect.history_key, *dialect.preamble_keys
    options = {name: value for name, value in plan.document.value.items() if name not in prompt}
    inputs = place.system.without_clocks, place.tools, place.earlier, place.question, place.documents
    thoughts = [step.thought.address for step in history.steps]
    return digest(plan.scope.secret, plan.scope.chat, history.source, dumps(options), *inputs, *thoughts)


def conversation_keys(plan: Plan, history: History, matches: list[Match]) -> list[str]:
    """For a refusal that the user has seen: their next try may be another message in the same chat."""
    if is_background_task(plan.document.value):
        return []
    if history.scope.chat:
        return [digest(history.scope.secret, history.scope.chat, history.source)]
    proven = [match.replies[-1].record.id for match in matches if match.replies and match.is_secret]
    return [digest(id, history.source) for id in proven[-1:]]


def follows_redirects(headers: Headers) -> bool:
    """Whether the client may send a request again after a 307. Most do."""
    return not headers.get("user-agent", "").lower().startswith(_WITHOUT_REDIRECTS)


def location(target: str, trial: Trial) -> str:
    count = _last_resort_of(trial.lesson) or trial.count
    return target if trial.count == 1 else f"{target}{'&' if '?' in target else '?'}{_COUNT}={count}"


def _last_resort_of(lesson: Lesson) -> str:
    return _WITHOUT_LABEL if lesson.without_label else _AS_SENT if UNTOUCHED.name in lesson.guess else ""


def take_count(request: Request) -> tuple[Request, str]:
    """The request as the client first sent it, and what its redirect had added."""
    found = _COUNT_IN_URL.search(request.target)
    return (replace(request, target=request.target[: found.start()]), found[1]) if found else (request, "")


def counted(trial: Trial, count: str) -> Trial:
    """This process's trial, brought up to the count that another may have reached."""
    if count.isdecimal():
        return replace(trial, count=max(trial.count, int(count)))
    if count == _last_resort_of(trial.lesson):
        return trial
    lesson = trial.lesson.as_sent(ONCE, without_label=count == _WITHOUT_LABEL)
    return replace(trial, lesson=lesson, cause="unknown", count=MAX_RETRIES - (count == _AS_SENT))
