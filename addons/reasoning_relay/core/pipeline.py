"""The way through the core, for live traffic, replay and the tests alike. Read it from top to bottom."""

import secrets
from dataclasses import replace

from . import reasons
from .dialects import DIALECTS
from .exchange import Exchange
from .healing.lapsing import lesson_in
from .healing.trials import Trials, counted, follows_redirects, take_count
from .lessons import Lesson, Trial
from .matching.clock import Clocks
from .matching.history import History
from .matching.matcher import Match
from .matching.recall import Recall, recall
from .matching.record import Records
from .model import Headers, Request
from .offload import Runner
from .open_webui.headers import can_take_another_provider, may_be_open_webui
from .open_webui.label import gets_the_label
from .open_webui.thoughts import DETAILS, LABELS_FIELD, without_tickets, without_what_the_label_caused
from .report import Report
from .requests.plan import Plan, parse, plan_under, read_request
from .requests.restore import Restored, restore
from .responses.delivery import Delivery
from .rules.keys import TURNS
from .rules.policy import RuleBook
from .wire.jsontext import parse_at_any_depth, to_bytes

_ARGUMENTS_WEIGHT = 20  # the arguments of calls can take this many times longer to read than other text
_UNPACKED = 2**20  # bytes that a compressed body is taken to hold


class Relay:
    def __init__(self, store: Records) -> None:
        self.store = store
        self.trials = Trials()
        self.clocks = Clocks()

    async def forward(self, request: Request, book: RuleBook, lesson: Lesson | None = None) -> Exchange | None:
        """Works out what the provider gets. None if this is no chat request. Raises Unreadable.

        Replay and the probe give the `lesson` that was learned outside this history.
        """
        request, count = take_count(request)
        run = Runner()
        run.weigh(len(request.body) + _UNPACKED * ("content-encoding" in request.headers))
        if not (parsed := await run(parse, request)):
            return None
        dialect, document = parsed
        run.weigh(document.size, len(dialect.items(document.value) or ()))

        plan, history = await run(read_request, request, *parsed, book, self.clocks)
        run.weigh(document.size + _ARGUMENTS_WEIGHT * history.arguments_size)
        found = await recall(history, self.store, run, may_wait=plan.policy[TURNS] != "none")

        # Only now is it known whose conversation this is, and so what its refusals and its replies have taught.
        lesson = lesson_in(history, found.matches, plan.as_sent) or lesson or Lesson()
        trial = self.trials.find(plan, history, found.matches)
        trial = counted(trial or Trial(lesson), count) if count else trial
        plan = await run(plan_under, plan, trial.lesson if trial else lesson, _fingerprint_in(history, found))

        run.weigh(document.size + sum([reply.text_size for match in found.matches for reply in match.replies]))
        restored = await run(restore, plan, history, found)
        forwarded = await run(_render, plan, restored)
        loop = (trial and trial.loop) or _loop_of(plan, found.matches)
        added, sent_anyway = _split_by_cause(plan, restored)
        report = Report(
            plan.target.model,
            plan.provider_dialect.name,
            loop,
            restored.verdicts,
            restored.notes,
            needs_provider=_would_have_been_brought(plan, restored),
            added=added,
            sent_anyway=sent_anyway,
        )
        return Exchange(plan, history, found, restored, forwarded, report, lesson, trial)

    def receive(
        self, exchange: Exchange, status: int, headers: Headers, keep: bool = False, may_redirect: bool | None = None
    ) -> Delivery:
        """Begins the delivery of a response.

        Call it when the response's headers have come. With `keep`, the outcome holds the bodies too.

        Replay says whether the client of its recording could follow a redirect.
        """
        if may_redirect is None:
            may_redirect = follows_redirects(exchange.plan.request.headers)
        return Delivery(self.store, self.trials, exchange, may_redirect, status, headers, keep)


def as_without_the_relay(request: Request) -> bytes | None:
    """The body without what the relay has caused, for when `forward` has failed. None if it has none of that."""
    if not may_be_open_webui(request.headers) or not (body := parse_at_any_depth(request.body)):
        return None
    cleaned = without_what_the_label_caused(without_tickets(body, "messages"))
    return None if cleaned is body else to_bytes(cleaned)


def _render(plan: Plan, restored: Restored) -> Request:
    """The request to send. If nothing has changed, it has the client's own bytes."""
    headers = plan.request.headers | {"accept-encoding": "identity"}  # a compressor may hold tokens back
    if restored.body is plan.document.value:
        return replace(plan.request, headers=headers)
    headers.pop("content-encoding", None)
    body = plan.document.render(restored.body, added=sum(verdict.size for verdict in restored.verdicts))
    request = replace(plan.request, headers=headers, body=body)
    return plan.bridge.readdress(request, plan.policy) if plan.bridge else request


def _loop_of(plan: Plan, matches: list[Match]) -> str:
    """The id of the conversation.

    It is taken from the newest reply which is surely its own, and not a twin's or from someone else's clone.
    """
    for match in reversed(matches):
        for reply in match.replies[-1:]:
            if (reply.record.user, reply.record.chat) != (plan.scope.user, plan.scope.chat):
                continue
            twins = [twin for twin in match.twins if twin.record.source == reply.record.source]
            if match.has_unguessable_key or all(twin.contents.loop == reply.contents.loop for twin in twins):
                return reply.contents.loop
    return plan.scope.chat or secrets.token_hex(8)


def _fingerprint_in(history: History, found: Recall) -> str:
    """The fingerprint of the chat's newest reply from this model."""
    records = (match.record for match in reversed(found.matches))
    return next((record.fingerprint for record in records if record and history.is_from_this_model(record)), "")


def _would_have_been_brought(plan: Plan, restored: Restored) -> bool:
    """Whether reasoning was lost that Open WebUI would send if the connection's Provider were set to llama.cpp."""
    could_bring = plan.client_dialect is DIALECTS["chat"] and can_take_another_provider(plan.request)
    return could_bring and any(verdict.lost and verdict.reason == reasons.NOT_SENT for verdict in restored.verdicts)


def _split_by_cause(plan: Plan, restored: Restored) -> tuple[int, int]:
    """The bytes of reasoning that are the relay's doing, and how many restored replies would have gone without it."""
    added = sent_anyway = 0
    has_the_label = gets_the_label(plan.policy)
    for case, verdict, (_, carried) in zip(restored.cases, restored.verdicts, restored.carried, strict=True):
        form = DETAILS if DETAILS in case.sent else case.brought.form
        if form in carried and not plan.bridge and not (has_the_label and form == LABELS_FIELD):
            sent_anyway += verdict.action == "restored"
        else:
            added += verdict.size
    return added, sent_anyway
