"""The way through the core, for live traffic, replay and the tests alike. Read it from top to bottom."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import replace

from .clients import Client, is_an_official_sdk
from .clients.open_webui.headers import may_be_open_webui
from .delivery import Delivery
from .exchange import Exchange
from .healing.lessons import Lesson, lesson_in
from .healing.redirects import counted, take_count
from .healing.trials import Trial, Trials
from .matching.filing import seal_old_records
from .matching.history import History
from .matching.matcher import Match, match, may_lack_its_last_reply
from .matching.place import Clocks
from .matching.record import Records
from .matching.scope import Scope
from .model import Headers, Object, Request
from .plan import Plan, history_of, parse, read_request
from .report import Report
from .restore import restore
from .rules.keys import TURNS
from .rules.policy import RuleBook
from .tickets import new_tickets
from .wire.jsontext import to_bytes

_LARGE = 2**20  # a body that would hold up other streams, if it were read on the event loop


class Relay:
    def __init__(self, store: Records) -> None:
        self.store = store
        self.trials = Trials()
        self.clocks = Clocks()

    async def forward(self, request: Request, book: RuleBook, taught: Lesson | None = None) -> Exchange | None:
        """Works out what the provider gets. None if this is no chat request. Raises Unreadable.

        Replay gives the lesson that its recording was `taught` before it began.
        """
        is_large = len(request.body) > _LARGE or "content-encoding" in request.headers
        run = asyncio.to_thread if is_large else _at_once

        request, count = take_count(request)
        if not (parsed := await run(parse, request)):
            return None
        plan, history = untaught = await run(read_request, request, *parsed, book, Lesson(), self.clocks)
        matches = await self._recall(plan, history)

        # Only now is it known whose conversation this is, and so what its refusals have taught.
        lesson, trial = lesson_in(history, matches) or taught or Lesson(), self.trials.find(plan, history, matches)
        trial = counted(trial or Trial(lesson), count, request.time) if count else trial
        if lesson := trial.lesson if trial else lesson:
            plan, history = await run(read_request, request, *parsed, book, lesson, self.clocks)
            matches = matches if history.messages == untaught[1].messages else await self._recall(plan, history)

        restored = await run(restore, plan, history, matches)
        forwarded = await run(_render, plan, restored.body)
        loop = (trial and trial.loop) or _loop_of(plan, matches)
        report = Report(plan.target.model, plan.provider_dialect.name, loop, restored.verdicts, restored.notes)
        return Exchange(plan, history, matches, restored, forwarded, report, untaught, trial)

    async def _recall(self, plan: Plan, history: History) -> list[Match]:
        """Finds the stored reply, if any, that each assistant message is."""
        matches = await match(history, self.store)
        # The client has had the last reply before the store has, and another process may still be writing it.
        for pause in self.store.retry_pauses if plan.policy[TURNS] != "none" else ():
            if not self.store.retry_pauses or not may_lack_its_last_reply(history, matches):
                break
            await asyncio.sleep(pause)
            matches = await match(history, self.store)
        matches = await self._recall_from_format1(plan, history, matches)
        for record in seal_old_records(history, matches):
            self.store.put(record)
        # One of format 1 that is still not sealed is another model's, and is left to expire.
        self.store.touch([one.record for found in matches for one in found.replies if not one.record.format1])
        return matches

    async def _recall_from_format1(self, plan: Plan, history: History, matches: list[Match]) -> list[Match]:
        """Store format 1 took a whole token for the account, even one that can rotate."""
        if all(found.replies for found in matches) or (scope := Scope.of(plan.request, as_format1=True)) == plan.scope:
            return matches
        history.format1 = history_of(replace(plan, scope=scope), self.clocks)
        old = await match(history.format1, self.store)
        return [new if new.replies or not then.replies else then for new, then in zip(matches, old, strict=True)]

    def receive(
        self, exchange: Exchange, status: int, headers: Headers, keep: bool = False, client: Client | None = None
    ) -> Delivery:
        """Call it when the response's headers have come. With `keep`, the outcome holds the bodies too.

        Replay gives the `client` of its recording.
        """
        client = client or client_of(exchange.plan.request.headers)
        return Delivery(self.store, self.trials, exchange, client, status, headers, keep)


def client_of(headers: Headers) -> Client:
    return Client(new_tickets(), True) if may_be_open_webui(headers) else Client(None, is_an_official_sdk(headers))


async def _at_once[T](step: Callable[..., T], /, *arguments: object) -> T:
    return step(*arguments)


def _render(plan: Plan, body: Object) -> Request:
    """The request to send. If nothing has changed, it has the client's own bytes."""
    headers = plan.request.headers | {"accept-encoding": "identity"}  # a compressor may hold tokens back
    if body is plan.document.value:
        return replace(plan.request, headers=headers)
    headers.pop("content-encoding", None)
    if plan.bridge:
        return plan.bridge.readdress(replace(plan.request, headers=headers, body=to_bytes(body)))
    return replace(plan.request, headers=headers, body=plan.document.render(body))


def _loop_of(plan: Plan, matches: list[Match]) -> str:
    """That of the newest reply which is surely this conversation's: not a twin's, nor from someone else's clone."""
    for found in reversed(matches):
        if not (record := found.record) or (record.user, record.chat) != (plan.scope.user, plan.scope.chat):
            continue
        twins = [twin.record for twin in found.twins if twin.record.source == record.source]
        if found.is_secret or all(twin.loop == record.loop for twin in twins):
            return record.loop
    return plan.scope.chat or secrets.token_hex(8)
