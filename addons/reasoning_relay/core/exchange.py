"""One chat request and its response."""

import hashlib
import secrets
import time
from dataclasses import replace

from . import bridge, forms, healing
from .binding import Prefix
from .healing import Lesson, Lessons, Retry
from .jsontext import Document
from .limits import Unreadable
from .matching.fingerprint import visible
from .matching.history import History, source_of
from .matching.matcher import Match
from .matching.record import Records
from .matching.scope import Scope
from .reading import Reading
from .report import Report
from .response.inflate import inflate_whole, is_encoded
from .response.repairs import repairs_for
from .response.tee import Tee
from .restore import Restored, Restorer
from .rules.policy import Policy, RuleBook
from .values import Headers, Object, Reply, Request, Response


def retry_key(reading: Reading) -> str:
    return reading.lesson_key + reading.history.scope.secret + hashlib.sha256(reading.request.body).hexdigest()


class Exchange:
    """Send `forwarded`. Then call `begin`, and either stream the body through `tee` or hand it to `finish`."""

    def __init__(
        self,
        reading: Reading,
        matches: list[Match],
        loop: str,
        retry: Retry | None,
        book: RuleBook,
        store: Records,
        lessons: Lessons,
    ) -> None:
        self.reading, self.matches, self.retry = reading, matches, retry
        self._book, self._store, self._lessons = book, store, lessons
        self._restored = self._restore(reading.policy, reading.lesson)
        self.forwarded = reading.forward(self._restored.body)
        notes = (reading.translation.notes if reading.translation else []) + self._restored.notes
        self.report = Report(reading.target.model, reading.dialect.name, loop, self._restored.verdicts, notes)
        self.tee: Tee | None = None
        self.healed = ""  # the kind of complaint that this exchange answered with a 307
        self.advice = ""  # what to tell the operator about that
        self.teaches = True  # whether the store and the lessons learn from the response
        self.stored: dict[int, tuple[str, Reply]] = {}  # choice -> its record's id, and the reply
        self._history = reading.history
        self._parents = [found.record for found in matches]
        self._prefix = self._prefix_of(self._restored.body)

    def _restore(self, policy: Policy, lesson: Lesson) -> Restored:
        reading = self.reading
        if reading.translation:
            policy = replace(policy, thinking_off_on_miss=True)
        return Restorer(reading.dialect, reading.body, reading.history, policy, set(lesson.banned)).restore(
            self.matches
        )

    def _prefix_of(self, body: Object) -> str:
        dialect = self.reading.dialect
        return Prefix(dialect, body, dialect.items(body) or ()).digest() if self.reading.policy.prefix_bound else ""

    def sent_instead(self, request: Request) -> None:
        """Someone edited the forwarded request. The reply belongs to what was really sent."""
        reading, scope, before = self.reading, self._history.scope, self.forwarded
        dialect, self.forwarded = reading.dialect, request
        try:
            body = Document(request.body).value
        except Unreadable:
            body = {}
        if dialect.items(body) is None or Scope.of(request) != Scope.of(before) or request.path != before.path:
            self.teaches = False
            return
        messages, self._prefix = dialect.read(body, reading.policy), self._prefix_of(body)
        if messages == dialect.read(self._restored.body, reading.policy):
            messages = list(self._history.messages)
        source = source_of(scope, reading.target.path, dialect.model(body, request.path))
        self._history = History(messages, scope, source, reading.policy.pairs)
        if len(self._history.replies) != len(self._parents):
            self._parents = []

    def begin(self, status: int, headers: Headers, keep: bool = False) -> bool:
        """Whether the body streams, through `tee` if there is one. If not, it must be gathered for `finish`."""
        reading = self.reading
        if not 200 <= status < 300:
            return not (status in healing.STATUSES or (reading.translation and status >= 400))
        if self.retry and self.teaches:
            self._lessons.confirm(reading.lesson_key, reading.request.time)
        kind, coding = headers.get("content-type", "").lower(), headers.get("content-encoding", "")
        streamed = (
            "event-stream" in kind
            or "ndjson" in kind
            or (reading.streamed and ("json" not in kind or reading.dialect.json_lines))
        )
        self.tee = Tee(
            reading.dialect,
            reading.dialect.assembler(reading.policy),
            self._remember,
            streamed=streamed,
            coding=coding,
            rewriter=bridge.ResponseTranslator(reading.translation, reading.request.time)
            if reading.translation
            else repairs_for(reading.dialect, reading.policy, streamed),
            keep=keep,
        )
        # A repair must see a whole body before its headers go, if they state its length or coding.
        return streamed or not ("content-length" in headers or is_encoded(coding))

    def finish(self, response: Response) -> Response:
        """What to deliver for a gathered response: the same object if nothing changes."""
        if self.tee:
            body = self.tee.whole(response.body)
        else:
            error = inflate_whole(response.headers.get("content-encoding", ""), response.body)
            if response.status in healing.STATUSES and self._heal(error):
                return Response(307, response.headers | {"location": self.reading.request.target}, response.body)
            body = bridge.translate_error(error) if self.reading.translation and response.status >= 400 else None
        if body is None:
            return response
        headers = {name: value for name, value in response.headers.items() if name != "content-encoding"}
        return Response(response.status, headers | ({} if self.tee else {"content-type": "application/json"}), body)

    def _remember(self) -> None:
        assert self.tee
        assembler, history, policy = self.tee.assembler, self._history, self.reading.policy
        for choice, reply in enumerate(assembler.replies() if self.teaches else ()):
            whole = assembler.ended and not assembler.error
            if not (whole or reply.calls or visible(reply.text, policy.pairs)):
                continue  # cut off while still reasoning
            id, known = self.stored.get(choice) or (secrets.token_hex(12), None)
            if known and (known.text, known.calls, known.reasoning) == (reply.text, reply.calls, reply.reasoning):
                continue
            self.stored[choice] = id, reply
            reasoning = self.reading.dialect.lasting(reply.reasoning, self.reading.body)
            # A model that echoes the filler has not reasoned.
            reasoning = {form: value for form, value in reasoning.items() if value != policy.on_miss}
            at, text, parents = history.end, reply.text, self._parents
            if history.continues:
                at, text, (*parents, first) = at - 1, history.messages[-1].text + text, parents or [None]
                if first and first.source == history.source and not forms.text_of(reasoning):
                    reasoning = first.reasoning | {form: value for form, value in reasoning.items() if value}
            parent = parents[-1] if parents else None
            joined = Reply(text, reply.calls, reasoning)
            self._store.put(history.record(joined, at, id, time.time(), self.report.loop, parent, self._prefix))

    def _heal(self, error: bytes) -> bool:
        """Learns from the refusal, if that changes the request. Otherwise a retry would only be refused again."""
        reading, retry, now = self.reading, self.retry, self.reading.request.time
        patterns = healing.complaints(self._book.errors, error)
        if not patterns or not self.teaches or reading.request.target.startswith("//"):
            return False
        now = max(now, time.time())  # the refusal may come long after the request
        known = self._lessons.recall(reading.lesson_key, reading.request.time)
        count, before = (retry.count, retry.before) if retry else (0, known)
        for pattern in patterns if count < healing.MAX_RETRIES else ():
            lesson = healing.draw(pattern, error, known, reading.policy, self._restored, not count, now)
            if self._restore(self._book.policy(reading.target, lesson.settings), lesson).body != self._restored.body:
                self.healed, self.advice = pattern.means, healing.advice(pattern, reading.target, lesson)
                self._lessons.teach(reading.lesson_key, replace(lesson, summary=self.advice))
                self._lessons.expect_retry(retry_key(reading), count + 1, self.report.loop, before, now)
                return True
        if retry:
            self._lessons.teach(reading.lesson_key, before)
        return False
