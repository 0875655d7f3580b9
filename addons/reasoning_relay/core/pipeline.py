"""The way through the core, for live traffic, replay and the tests alike. Read it from top to bottom."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from .clients.open_webui.headers import may_be_open_webui
from .clients.open_webui.prompts import is_background_task
from .dialects.base import Rewriter
from .exchange import Exchange
from .healing import refusals
from .healing.lessons import Lessons
from .logtext import describe
from .matching.filing import seal_old_records
from .matching.history import History
from .matching.matcher import THOUGHT_DELETED, Match, match
from .matching.place import Clocks
from .matching.record import Records
from .matching.scope import Scope
from .model import Headers, Object, Reply, Request, Response
from .plan import Plan, make_plan, parse
from .remember import record_of
from .report import Report
from .response import Outcome, Reading, ResponseReader
from .restore import restore
from .rules.keys import TICKET, TURNS
from .rules.policy import RuleBook
from .tickets import TicketWriter, new_tickets
from .wire.inflate import is_encoded
from .wire.jsontext import to_bytes

log = logging.getLogger(__name__)

_LARGE = 2**20  # a body that would hold up other streams, if it were read on the event loop


class Relay:
    def __init__(self, store: Records) -> None:
        self.store = store
        self.lessons = Lessons()
        self._clocks = Clocks()

    async def forward(self, request: Request, book: RuleBook) -> Exchange | None:
        """Works out what the provider gets. None if this is no chat request. Raises Unreadable or Untranslatable."""
        is_large = len(request.body) > _LARGE or "content-encoding" in request.headers
        run = asyncio.to_thread if is_large else _at_once

        if not (parsed := await run(parse, request)):
            return None
        plan = await run(make_plan, request, *parsed, book, self.lessons)
        history = await run(self.read_history, plan)
        matches = await self._recall(plan, history)
        restored = await run(restore, plan, history, matches)
        forwarded = await run(_render, plan, restored.body)

        retry = refusals.take_retry(plan, self.lessons)
        loop = retry.loop if retry else _loop_of(plan, matches)
        report = Report(plan.target.model, plan.provider_dialect.name, loop, restored.verdicts, restored.notes)
        return Exchange(plan, history, matches, restored, forwarded, report, retry)

    def read_history(self, plan: Plan) -> History:
        messages, tools = plan.provider_dialect.read(plan.body, plan.policy), plan.body.get("tools")
        return History(
            messages, tools, plan.scope, plan.target, plan.policy, self._clocks, plan.request.time, plan.tickets
        )

    async def _recall(self, plan: Plan, history: History) -> list[Match]:
        """Finds the stored reply, if any, that each assistant message is."""
        matches = await match(history, self.store)
        # The client has had the last reply before the store has, and another process may still be writing it.
        for pause in self.store.retry_pauses if plan.policy[TURNS] != "none" else ():
            if not matches or matches[-1].replies or matches[-1].why == THOUGHT_DELETED or not self.store.retry_pauses:
                break
            await asyncio.sleep(pause)
            matches = await match(history, self.store)
        matches = await self._recall_from_format1(plan, history, matches)
        for record in seal_old_records(history, matches):
            self.store.put(record)
        self.store.touch([one.record for found in matches for one in found.replies])
        return matches

    async def _recall_from_format1(self, plan: Plan, history: History, matches: list[Match]) -> list[Match]:
        """Store format 1 took a whole token for the account, even one that can rotate."""
        if all(found.replies for found in matches) or (scope := Scope.of(plan.request, as_format1=True)) == plan.scope:
            return matches
        history.format1 = self.read_history(replace(plan, scope=scope))
        old = await match(history.format1, self.store)
        return [new if new.replies or not then.replies else then for new, then in zip(matches, old, strict=True)]

    def receive(
        self,
        exchange: Exchange,
        status: int,
        headers: Headers,
        keep: bool = False,
        tickets: Iterator[str] | None = None,
    ) -> "Delivery":
        """Call it when the response's headers have come. With `keep`, the outcome holds the bodies too.

        Replay gives the `tickets` of its recording. Otherwise a client that keeps them gets new ones.
        """
        plan = exchange.plan
        if exchange.retry and exchange.learns and 200 <= status < 300:
            self.lessons.confirm(plan.lesson_key, plan.request.time)
        if tickets is None and may_be_open_webui(plan.request.headers):
            tickets = new_tickets()
        wants_ticket = plan.client_dialect.carries_tickets and plan.policy[TICKET] and _can_come_back(exchange)
        return Delivery(
            self, exchange, status, headers, keep, TicketWriter(tickets) if tickets and wants_ticket else None
        )


def _can_come_back(exchange: Exchange) -> bool:
    """Whether any later request could get this reply's reasoning. If not, nothing of the reply is stored."""
    plan = exchange.plan
    return (
        exchange.learns
        and plan.book.policy(plan.target)[TURNS] != "none"
        and not is_background_task(plan.document.value)
    )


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
    known = [found.record.loop for found in matches if found.record]
    return known[-1] if known else plan.scope.chat or secrets.token_hex(8)


class Delivery:
    """A response on its way to the client. If it `streams`, call `feed` and then `close`. If not, call `whole`."""

    def __init__(
        self, relay: Relay, exchange: Exchange, status: int, headers: Headers, keep: bool, tickets: TicketWriter | None
    ) -> None:
        self._relay, self._exchange, self._status, self._headers = relay, exchange, status, headers
        self._stored: dict[int, tuple[str, Reply]] = {}  # the choice -> its record's id, and the reply as last stored
        self._tickets = tickets.issued if tickets else {}
        self._store_fault = ""
        plan = exchange.plan
        reading = _reading_of(plan, headers, [tickets] if tickets else [])
        if 200 <= status < 300:  # a rewriter must see a whole body before headers that state its length or coding
            has_fixed_form = "content-length" in headers or is_encoded(headers.get("content-encoding", ""))
            self.streams = reading.expects_stream or not has_fixed_form
        else:
            self.streams = not (status in refusals.STATUSES or (plan.bridge and status >= 400))
        self._reader = ResponseReader(
            reading, status, headers, asked_at=plan.request.time, keep=keep or not self.streams
        )
        self.rewrites = self._reader.rewrites

    def feed(self, chunk: bytes) -> bytes:
        """A reply is stored before the bytes that end it are returned, as the client may act on those at once."""
        delivered, replies = self._reader.feed(chunk)
        if replies:
            self._remember(replies, are_whole=True)
        return delivered

    def close(self, clean: bool = True) -> tuple[bytes, Outcome]:
        delivered, outcome = self._reader.close(clean)
        self._remember(outcome.replies, are_whole=outcome.ended and not outcome.error)
        stored = [id for id, _ in self._stored.values()]
        return delivered, replace(
            outcome, stored=stored, tickets=list(self._tickets.values()), fault=outcome.fault or self._store_fault
        )

    def whole(self, chunks: Iterable[bytes], clean: bool = True) -> tuple[Response, Outcome]:
        """What to deliver for a body that is at hand."""
        chunks = list(chunks)
        as_given = Response(self._status, self._headers, b"".join(chunks))
        body = b"".join(map(self.feed, chunks))
        rest, outcome = self.close(clean)
        if self.streams:
            return self._plain(body + rest * clean) if self.rewrites else as_given, outcome
        if outcome.fault or not clean:
            return as_given, outcome
        if self._status >= 400:
            try:
                return self._answer_refusal(as_given, outcome)
            except Exception as error:
                log.warning("a response passes unread: %s", describe(error))
        return self._plain(outcome.delivered.body) if outcome.delivered else as_given, outcome

    def _answer_refusal(self, refusal: Response, outcome: Outcome) -> tuple[Response, Outcome]:
        plan, error = self._exchange.plan, b"".join(outcome.chunks)
        if lesson := refusals.heal(self._exchange, refusal.status, error, self._relay.lessons):
            redirect = Response(307, refusal.headers | {"location": plan.request.target}, refusal.body)
            return redirect, replace(outcome, delivered=Response(307, {}, error), lesson=lesson)
        if plan.bridge and (body := plan.bridge.translate_error(error)):
            translated = self._plain(body, {"content-type": "application/json"})
            return translated, replace(outcome, delivered=replace(translated, headers={}))
        return refusal, outcome

    def _plain(self, body: bytes, headers: Headers | None = None) -> Response:
        kept = {name: value for name, value in self._headers.items() if name != "content-encoding"}
        return Response(self._status, kept | (headers or {}), body)

    def _remember(self, replies: Sequence[Reply], are_whole: bool) -> None:
        if self._store_fault or not _can_come_back(self._exchange):
            return
        try:
            for choice, reply in enumerate(replies):
                id, before = self._stored.get(choice) or (secrets.token_hex(12), None)
                ticket = self._tickets.get(choice, "")
                if reply != before and (record := record_of(self._exchange, reply, id, ticket, are_whole)):
                    self._relay.store.put(record)
                    self._stored[choice] = id, reply
        except Exception as error:  # the client must get its bytes all the same
            self._store_fault = describe(error)
            log.warning("a response passes unread: %s", self._store_fault)


def _reading_of(plan: Plan, headers: Headers, last: list[Rewriter]) -> Reading:
    dialect = plan.provider_dialect
    streamed = dialect.expects_stream(plan.body, headers.get("content-type", "").lower())
    if plan.bridge:
        translator = plan.bridge.translator(plan.document.value, plan.request.time)
        return Reading(dialect, plan.policy, streamed, [translator, *last], plan.client_dialect)
    return Reading(dialect, plan.policy, streamed, dialect.repairs(plan.policy, streamed) + last)
