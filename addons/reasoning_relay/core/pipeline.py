"""The way through the core, for live traffic, replay and the tests alike. Read it from top to bottom."""

import secrets
from dataclasses import replace

from .clients import Client, is_an_official_sdk
from .exchange import Exchange
from .healing.lessons import Lesson, lesson_in
from .healing.redirects import counted, take_count
from .healing.trials import Trial, Trials
from .matching.matcher import Match
from .matching.place import Clocks
from .matching.record import Records
from .model import Headers, Object, Request
from .offload import runner_for
from .open_webui.headers import may_be_open_webui
from .recall import recall
from .report import Report
from .requests.plan import Plan, parse, read_request
from .requests.restore import restore
from .responses.delivery import Delivery
from .rules.policy import RuleBook
from .tickets import new_tickets

_ARGUMENTS_WEIGHT = 20  # the arguments of calls can take this many times longer to read than other text
_UNPACKED = 2**20  # bytes that a compressed body is taken to hold, until it has been read


class Relay:
    def __init__(self, store: Records) -> None:
        self.store = store
        self.trials = Trials()
        self.clocks = Clocks()

    async def forward(self, request: Request, book: RuleBook, taught: Lesson | None = None) -> Exchange | None:
        """Works out what the provider gets. None if this is no chat request. Raises Unreadable.

        Replay gives the lesson that its recording was `taught` before it began.
        """
        request, count = take_count(request)
        size = len(request.body) + _UNPACKED * ("content-encoding" in request.headers)
        if not (parsed := await runner_for(size).run(parse, request)):
            return None
        dialect, document = parsed
        size, length = document.size, len(dialect.items(document.value) or ())
        runner = runner_for(size, length)

        plan, history = untaught = await runner.run(read_request, request, *parsed, book, Lesson(), self.clocks)
        runner = runner_for(size + _ARGUMENTS_WEIGHT * history.arguments_size, length)
        matches = await recall(plan, history, self.store, runner)
        await runner.run(history.prepare_for_reply)

        # Only now is it known whose conversation this is, and so what its refusals have taught.
        lesson, trial = lesson_in(history, matches) or taught or Lesson(), self.trials.find(plan, history, matches)
        trial = counted(trial or Trial(lesson), count, request.time) if count else trial
        if lesson := trial.lesson if trial else lesson:
            plan, history = await runner.run(read_request, request, *parsed, book, lesson, self.clocks)
            if history.messages != untaught[1].messages:
                matches = await recall(plan, history, self.store, runner)
            await runner.run(history.prepare_for_reply)

        runner = runner_for(size + sum(one.size for found in matches for one in found.replies), length)
        restored = await runner.run(restore, plan, history, matches)
        forwarded = await runner.run(_render, plan, restored.body)
        loop = (trial and trial.loop) or _loop_of(plan, matches)
        report = Report(plan.target.model, plan.provider_dialect.name, loop, restored.verdicts, restored.notes)
        return Exchange(plan, history, matches, restored, forwarded, report, untaught, trial)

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


def _render(plan: Plan, body: Object) -> Request:
    """The request to send. If nothing has changed, it has the client's own bytes."""
    headers = plan.request.headers | {"accept-encoding": "identity"}  # a compressor may hold tokens back
    if body is plan.document.value:
        return replace(plan.request, headers=headers)
    headers.pop("content-encoding", None)
    request = replace(plan.request, headers=headers, body=plan.document.render(body))
    return plan.bridge.readdress(request) if plan.bridge else request


def _loop_of(plan: Plan, matches: list[Match]) -> str:
    """That of the newest reply which is surely this conversation's: not a twin's, nor from someone else's clone."""
    for found in reversed(matches):
        if not (record := found.record) or (record.user, record.chat) != (plan.scope.user, plan.scope.chat):
            continue
        twins = [twin.record for twin in found.twins if twin.record.source == record.source]
        if found.is_secret or all(twin.loop == record.loop for twin in twins):
            return record.loop
    return plan.scope.chat or secrets.token_hex(8)
