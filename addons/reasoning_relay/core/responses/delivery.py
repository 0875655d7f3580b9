"""A response on its way to the client. Its replies are stored as they end, and a refusal is healed."""

import logging
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ..bridges.chat import chat_error_body
from ..dialects.chat.repairs import REPAIR
from ..exchange import Exchange
from ..healing.complaints import status_of
from ..healing.trials import Healer, Trials
from ..matching.record import Record, Records
from ..model import Headers, Reply, Response
from ..offload import Runner
from ..outcome import Outcome
from ..text import describe
from ..wire.inflate import is_encoded
from ..wire.jsontext import to_bytes
from .reader import Reading, ResponseReader
from .storing import can_come_back, record_of

log = logging.getLogger(__name__)

_JSON = {"content-type": "application/json"}


class Delivery:
    """If it `streams`, call `feed` and then `close`. If not, call `take_whole` or `whole`.

    If it `may_be_replaced`, send the headers only with the first bytes that those return. By then it is known whether
    the stream opens with an error, and the client is to get the `replacement` instead.
    """

    def __init__(
        self,
        store: Records,
        trials: Trials,
        exchange: Exchange,
        may_redirect: bool,
        status: int,
        headers: Headers,
        keep: bool,
    ) -> None:
        self._store, self._exchange, self._status, self._headers = store, exchange, status, headers
        self._put: Callable[[Record], None] = store.put
        self._healer = Healer(trials, exchange, may_redirect)
        self._stored: dict[int, tuple[str, Reply]] = {}  # the choice -> its record's id, and the reply as last stored
        self._store_fault = ""
        self._remembers = can_come_back(exchange)
        reading = _reading_of(exchange, headers)
        # A rewriter must see a whole body before headers that state its length or coding.
        has_fixed_form = "content-length" in headers or is_encoded(headers.get("content-encoding", ""))
        self.streams = (reading.expects_stream or not has_fixed_form) if 200 <= status < 300 else status < 400
        keep = keep or not self.streams
        self._reader = ResponseReader(reading, status, headers, asked_at=exchange.plan.request.time, keep=keep)
        self.rewrites = self._reader.rewrites
        self.may_be_replaced = 200 <= status < 300 and (reading.expects_stream or self.rewrites or not self.streams)
        self.replacement: Response | None = None
        self._held: bytes | None = b"" if self.may_be_replaced else None  # until the first bytes have gone out

    def feed(self, chunk: bytes) -> bytes:
        """Takes a chunk, and returns the bytes to deliver.

        A reply is stored before the bytes that end it are returned, as the client may act on those at once.
        """
        delivered, replies = self._reader.feed(chunk)
        if replies:
            self._remember(replies, are_whole=True)
        if self._held is None and not self._reader.opening_error:
            return delivered
        return self._opening(delivered, has_begun=self._reader.has_begun and self.streams)

    def so_far(self) -> Outcome:
        return self._reader.so_far()

    def close(self, clean: bool = True) -> tuple[bytes, Outcome]:
        delivered, outcome = self._reader.close(clean)
        self._remember(outcome.replies, are_whole=outcome.ended and not outcome.error)
        delivered = self._opening(delivered, has_begun=True)
        if outcome.is_a_success and not self._reader.opening_error:
            self._healer.passed()
        if self.replacement:
            outcome.delivered = replace(self.replacement, headers={})
        outcome.stored = [id for id, _ in self._stored.values()]
        outcome.fault = outcome.fault or self._store_fault
        self._healer.tell(outcome)
        return delivered, outcome

    def _opening(self, delivered: bytes, has_begun: bool) -> bytes:
        """Holds back what comes before the model has begun, and deals with an error that comes in its place."""
        if self.replacement:
            return b""
        if error := self._reader.opening_error:
            refusal = Response(status_of(error), _JSON, to_bytes({"error": error}))
            if self._held is None:
                self._healer.refused_too_late(refusal)
            elif (answer := self._answer_to(refusal)) is not refusal:
                self.replacement, self._held = answer, None
                return answer.body
        if self._held is None:
            return delivered
        if has_begun:
            delivered, self._held = self._held + delivered, None
            return delivered
        self._held += delivered
        return b""

    async def take_whole(self, body: bytes) -> tuple[Response, Outcome]:
        """As `whole`, but on a thread if that is heavy work. Healing goes through the request again."""
        exchange, is_refusal = self._exchange, self._status >= 400
        size, length = (len(exchange.forwarded.body), len(exchange.history.messages)) if is_refusal else (0, 0)
        records: list[Record] = []
        self._put = records.append  # the store belongs to the event loop, and no reply follows this one
        run = Runner()
        run.weigh(size + len(body), length)
        result = await run(self.whole, [body])
        for record in records:
            self._store.put(record)
        return result

    def whole(self, chunks: Iterable[bytes], clean: bool = True) -> tuple[Response, Outcome]:
        """What to deliver for a body that is at hand."""
        chunks = list(chunks)
        as_given = Response(self._status, self._headers, b"".join(chunks))
        body = b"".join(map(self.feed, chunks))
        rest, outcome = self.close(clean)
        if self.replacement:
            return self._in_its_place(self.replacement), outcome
        if self.streams:
            return self._plain(body + rest if clean else body) if self.rewrites else as_given, outcome
        if outcome.fault or not clean:
            return as_given, outcome
        if self._status >= 400:
            return self._answer_refusal(as_given, outcome)
        return self._plain(outcome.delivered.body) if outcome.delivered else as_given, outcome

    def _answer_refusal(self, as_given: Response, outcome: Outcome) -> tuple[Response, Outcome]:
        kind = {"content-type": self._headers.get("content-type", "text/plain")}
        refusal = Response(self._status, kind, b"".join(outcome.chunks))
        answer = self._answer_to(refusal)
        self._healer.tell(outcome)
        if answer == refusal:
            return as_given, outcome
        outcome.delivered = replace(answer, headers={})
        return self._in_its_place(answer), outcome

    def _answer_to(self, refusal: Response) -> Response:
        """What the client gets for a refusal. It is the same object if the error is to pass as it came."""
        translated = chat_error_body(refusal.body) if self._exchange.plan.bridge else None
        return self._healer.refused(refusal, Response(refusal.status, _JSON, translated) if translated else refusal)

    def _in_its_place(self, answer: Response) -> Response:
        return replace(self._plain(answer.body, answer.headers), status=answer.status)

    def _plain(self, body: bytes, headers: Headers | None = None) -> Response:
        kept = {name: value for name, value in self._headers.items() if name != "content-encoding"}
        return Response(self._status, kept | (headers or {}), body)

    def _remember(self, replies: Sequence[Reply], are_whole: bool) -> None:
        if self._store_fault or not self._remembers:
            return
        try:
            for choice, reply in enumerate(replies):
                id, before = self._stored.get(choice) or (secrets.token_hex(12), None)
                if reply != before and (record := record_of(self._exchange, reply, id, are_whole)):
                    self._put(record)
                    self._stored[choice] = id, reply
        except Exception as error:  # the client must get its bytes all the same
            self._store_fault = describe(error)
            log.warning("a reply could not be stored: %s", self._store_fault)


def _reading_of(exchange: Exchange, headers: Headers) -> Reading:
    plan, dialect, restored = exchange.plan, exchange.plan.provider_dialect, exchange.restored
    streamed = dialect.expects_stream(plan.body, headers.get("content-type", "").lower())
    pairs = zip(restored.carried, restored.verdicts, strict=True)
    added = [thoughts for (_, thoughts), verdict in pairs if verdict.action == "restored"]
    is_left_alone = plan.is_switched_off and REPAIR.name not in plan.policy.users_keys
    repairs = [] if is_left_alone else dialect.repairs(plan.policy, streamed, added)
    if plan.bridge:
        translator = plan.bridge.translator(plan.document.value, plan.request.time)
        return Reading(dialect, plan.policy, streamed, [*repairs, translator], plan.client_dialect)
    return Reading(dialect, plan.policy, streamed, repairs)
