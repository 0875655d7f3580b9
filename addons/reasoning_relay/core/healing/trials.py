"""Tries a lesson on the request that was refused, when that comes again, and tells the operator how it went."""

import json
import logging
import re
import threading
import time
from collections import OrderedDict
from dataclasses import replace

from ..exchange import Exchange
from ..lessons import MAX_RETRIES, ONCE, Lesson, Trial
from ..matching.history import History
from ..matching.matcher import Match
from ..matching.scope import digest
from ..model import Headers, Request, Response
from ..open_webui.prompts import is_background_task
from ..outcome import Outcome
from ..requests.plan import Plan
from ..rules.keys import BUDGET
from ..rules.policy import Target
from ..text import describe, printable
from ..wire.jsontext import dumps
from .complaints import Complaint, read_complaint
from .lapsing import while_its_causes_hold
from .retries import FAILURE, digest_of, next_retry

REDIRECT_WINDOW = 60  # seconds in which the same request counts as a retry
WINDOW = 600  # likewise, where a person has to press Regenerate
_MOST = 2000
_MOST_BYTES = 32 * 2**20  # of errors, which can quote a whole request
_LISTED = 10
_WITHOUT_REDIRECTS = ("curl/", "python-httpx", "python-urllib/", "httpie/", "java-http-client/")  # by their User-Agent
# From the second retry on, the count travels in the URL. Otherwise each replica would begin a series of its own.
_COUNT, _WITHOUT_THE_RELAY, _WITHOUT_ADDITIONS = "reasoning-relay-retry", "last", "bare"
_COUNT_IN_URL = re.compile(rf"[?&]{_COUNT}=(\d|{_WITHOUT_THE_RELAY}|{_WITHOUT_ADDITIONS})$")


log = logging.getLogger(__name__)

_COMPLAINTS = {
    "missing": "demands reasoning",
    "refused": "refuses a part of the request",
    "bad_signature": "refuses a signature",
    "level": "refuses a thinking level",
    "no_endpoint": "refuses the endpoint that the bridge leads to",
    "too_long": "finds the request too long",
    "history": "refuses a history with damaged calls or results",
    FAILURE: "has failed",
}


class Trials:
    """The trials whose requests are about to come again."""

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
        return replace(trial, lesson=replace(while_its_causes_hold(trial.lesson, plan.as_sent), guessed_at=ONCE))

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
    """All keys under which a request may find its trial, the surest first."""
    return [request_key(plan, history), *conversation_keys(plan, history, matches)]


def request_key(plan: Plan, history: History) -> str:
    """A key that is the same each time a request comes, even if a clock in its system prompt has moved on."""
    dialect, place = plan.client_dialect, history.next_place
    prompt = dialect.history_key, *dialect.preamble_keys
    options = {name: value for name, value in plan.document.value.items() if name not in prompt}
    inputs = place.system.without_clocks, place.tools, place.earlier, place.question, place.documents
    thoughts = [step.thought.address for step in history.steps]
    return digest(plan.scope.secret, plan.scope.chat, history.source, dumps(options), *inputs, *thoughts)


def conversation_keys(plan: Plan, history: History, matches: list[Match]) -> list[str]:
    """Keys for the conversation as a whole.

    After a refusal that the user has seen, their next try may be another message.
    """
    if is_background_task(plan.document.value):
        return []
    if history.scope.chat:
        return [digest(history.scope.secret, history.scope.chat, history.source)]
    proven = [match.replies[-1].record.id for match in matches if match.replies and match.has_unguessable_key]
    return [digest(id, history.source) for id in proven[-1:]]


def follows_redirects(headers: Headers) -> bool:
    """Whether the client may send a request again after a 307. Most do."""
    return not headers.get("user-agent", "").lower().startswith(_WITHOUT_REDIRECTS)


def location(target: str, trial: Trial) -> str:
    count = _last_resort_of(trial.lesson) or trial.count
    return target if trial.count == 1 else f"{target}{'&' if '?' in target else '?'}{_COUNT}={count}"


def _last_resort_of(lesson: Lesson) -> str:
    return _WITHOUT_ADDITIONS if lesson.keeps_bridge else _WITHOUT_THE_RELAY if lesson.is_the_last_resort else ""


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
    if count == _WITHOUT_ADDITIONS:
        return replace(trial, lesson=trial.lesson.without_additions(), cause=FAILURE, count=MAX_RETRIES)
    return replace(trial, lesson=trial.lesson.without_the_relay(ONCE), cause="unknown", count=MAX_RETRIES)


class Healer:
    """Leads one exchange through its trial."""

    def __init__(self, trials: Trials, exchange: Exchange, may_redirect: bool) -> None:
        self._trials, self._exchange, self._may_redirect = trials, exchange, may_redirect
        self._is_settled = not exchange.learns or exchange.edited  # a person's edit may be what was refused
        self._next: Trial | None = None
        self._advice = ""

    def refused(self, refusal: Response, for_client: Response) -> Response:
        """What the client gets: a 307 if there is something new to try and it can follow that, or else an error."""
        target, complaint = self._exchange.plan.request.target, self._read(refusal)
        can_redirect = self._may_redirect and not target.startswith("//")  # as a Location, that names another host
        trial = self._try_again(complaint, for_client if can_redirect else None)
        if trial and can_redirect:
            return Response(307, refusal.headers | {"location": location(target, trial)}, refusal.body)
        return _error_to_show(self._exchange.trial, complaint, for_client)

    def refused_too_late(self, refusal: Response) -> None:
        """Takes a refusal that can no longer be healed unseen.

        The client has had the headers of a 200, so the next try is taught instead.
        """
        if self._is_settled:
            return
        complaint = self._read(refusal)
        if complaint.status < 500 or complaint.patterns:  # an outage may be over by then, and must cost nothing
            self._try_again(complaint, None)
        self._is_settled = True

    def passed(self) -> None:
        """Ends the trial of a request that has passed. The lesson itself is kept by the reply's record."""
        if not self._is_settled and (trial := self._exchange.trial) and trial.cause:
            self._trials.end(trial)
            if not (trial.error or trial.lesson.holds_only_once or trial.cause == FAILURE):
                # The user has seen the error, and Regenerate must not fail again. With no cause it is not told twice.
                self._trials.begin(replace(trial, cause=""))
            if trial.cause != FAILURE or not trial.is_a_repeat:  # a passing fault teaches nothing
                self._advice = about_success(trial, self._exchange)
                self._trials.note(self._advice)
        self._is_settled = True

    def tell(self, outcome: Outcome) -> None:
        outcome.advice, outcome.follows_redirects = self._advice, self._may_redirect
        if self._next:
            outcome.complaint, outcome.lesson = self._next.cause, self._next.lesson

    def _read(self, refusal: Response) -> Complaint:
        return read_complaint(refusal.status, refusal.body, self._exchange.restored.body, self._exchange.plan.book)

    def _try_again(self, complaint: Complaint, for_client: Response | None) -> Trial | None:
        if self._is_settled:
            return None
        self._is_settled, exchange = True, self._exchange
        if exchange.trial:
            self._trials.end(exchange.trial)
        try:
            trial = _next_trial(exchange, complaint, for_client)
        except Exception as fault:  # the client must get its error all the same
            log.warning("a response passes unread: %s", describe(fault))
            return None
        if trial:
            self._trials.begin(trial)
            self._next, self._advice = trial, about_refusal(trial, exchange.plan.target)
        return trial


def _next_trial(exchange: Exchange, complaint: Complaint, error: Response | None) -> Trial | None:
    """The trial for the client's next try, if there is anything left to try.

    `error` is None if the client will see it.
    """
    last = exchange.trial
    tried = (last.tried if last and last.error else frozenset()) | {digest_of(exchange.restored.body)}
    if not (retry := next_retry(exchange, complaint, tried, user_sees_it=not error)):
        return None
    keys = [request_key(exchange.plan, exchange.history)]
    if not error and retry.cause != FAILURE:
        keys += conversation_keys(exchange.plan, exchange.history, exchange.recall.matches)
    now = max(exchange.plan.request.time, time.time())  # the refusal may come long after the request
    return Trial(
        retry.lesson,
        retry.cause,
        count=exchange.retries + 1,
        is_a_repeat=retry.is_a_repeat,
        loop=exchange.report.loop,
        tried=tried,
        error=error and _error_to_show(last, complaint, error),
        keys=tuple(keys),
        expires=now + (REDIRECT_WINDOW if error else WINDOW),
    )


def _error_to_show(last: Trial | None, complaint: Complaint, error: Response) -> Response:
    """The error that the client is to see.

    It is the newest, unless a guess has caused that, or an earlier one has named the fault in the client's own request.
    """
    if not (last and last.error):
        return error
    asks_for_a_change = complaint.means("missing") or any(pattern.learn for pattern in complaint.patterns)
    refuses_the_guess = asks_for_a_change or (last.lesson.keeps_bridge and error.status < 500)
    is_caused_by_a_guess = bool(last.lesson.guess) and refuses_the_guess
    return last.error if is_caused_by_a_guess or (last.cause == "invalid" and error.status == 400) else error


def about_refusal(trial: Trial, target: Target) -> str:
    next_try = "its next try will be the same" if trial.is_a_repeat else "the next try will differ"
    when = "the client will retry" if trial.error else next_try
    return f"{_complaint(trial, target)}; {when} ({trial.count} of at most {MAX_RETRIES})"


def about_success(trial: Trial, exchange: Exchange) -> str:
    """The advice after a retry has passed, with the rule that makes its lesson hold for every conversation."""
    target, restored = exchange.plan.target, exchange.restored
    kept = sum(verdict.size for verdict, case in zip(restored.verdicts, restored.cases, strict=True) if case.age)
    if trial.lesson.holds_only_once:
        return f"{_complaint(trial, target)}, and took a changed one. The change holds for that request only"
    if not (rule := lesson_as_rule(trial.lesson, target, kept)):
        return f"{_complaint(trial, target)}, and took the request without that reasoning"
    outcome = (
        "and took a changed request. That conversation keeps the change; to make it for all, add to your rules file"
    )
    return f"{_complaint(trial, target)}, {outcome}:\n{rule}"


def lesson_as_rule(lesson: Lesson, target: Target, kept: int) -> str:
    """A lesson as a rule to paste.

    Empty if no rule can say it. `kept` is the size of the reasoning for which there was room.
    """
    settings = lesson.rule | ({BUDGET.name: f"{max(kept // 1000, 1)}kB"} if lesson.replies_without_room else {})
    glob = re.sub(r"[^\w./:@+-]", "?", target.model[:200], flags=re.ASCII) or "*"
    host = json.dumps(target.server)  # JSON is YAML too. Without its port, a loopback host would be opened whole.
    lines = ["rules:", f"  - match: {{host: {host}, model: {json.dumps(glob)}}}"]
    return "\n".join(lines + [f"    {key}: {json.dumps(value)}" for key, value in settings.items()]) if settings else ""


def _complaint(trial: Trial, target: Target) -> str:
    what = _COMPLAINTS.get(trial.cause, "refuses a request that the relay had changed")
    return f"{printable(target.model)} at {printable(target.host, 255)} {what}"
