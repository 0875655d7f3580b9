"""Reads a response as it passes, without holding it up."""

import logging
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from operator import attrgetter

from ..dialects.base import Dialect, Event, Rewriter
from ..healing.lessons import Lesson
from ..model import Headers, Json, Object, Reply, Response
from ..rules.policy import Policy
from ..text import describe
from ..wire import limits
from ..wire.framers import Framer, framer_for
from ..wire.inflate import inflater, is_encoded
from ..wire.limits import Unreadable

log = logging.getLogger(__name__)

_MOST_UNREAD, _SMALL = 64, 4096  # chunks, and bytes in one. Reading so many takes a fraction of a millisecond.
_IS_DONE = attrgetter("is_done")
_MOST_ENDS = 8  # after so many, only the end of the stream counts


@dataclass(frozen=True)
class Outcome:
    """How a response ended."""

    status: int = 0  # the provider's; 0 if it never answered
    headers: Headers = field(default_factory=dict)
    clean: bool = False  # the body ended as HTTP says, and was not cut
    fault: str = ""  # why the relay stopped reading it
    chunks: Sequence[bytes] = ()  # the provider's body, decompressed, if it was to be kept
    delivered: Response | None = None  # likewise, if the client got something else
    first_token: float | None = None  # seconds after the request
    replies: Sequence[Reply] = ()
    unfinished: str = ""  # reasoning that broke off, and so is in no reply
    ended: bool = False  # the events said that the replies are whole
    error: Json = None  # one that came inside a 200
    usage: Object = field(default_factory=dict)
    stored: Sequence[str] = ()  # the ids of the records that were made of the replies
    follows_redirects: bool = False  # the client is known to
    complaint: str = ""  # what a refusal meant, if the next try will differ
    lesson: Lesson | None = None  # what the next try is to have
    advice: str = ""  # for the operator, about that refusal, or about a retry that has passed

    @property
    def broke_off(self) -> bool:
        return 200 <= self.status < 300 and bool(self.error or not (self.ended or self.fault))


@dataclass(frozen=True)
class Reading:
    """How a response is to be read, and what is to be changed in it."""

    dialect: Dialect
    policy: Policy = field(default_factory=Policy)
    expects_stream: bool = True
    rewriters: Sequence[Rewriter] = ()  # each takes the events that the one before it gives
    translated_to: Dialect | None = None  # the client's dialect, if the response is bridged


class ResponseReader:
    """Takes the provider's bytes, and returns the client's. It never raises: what it cannot read passes as it is.

    With no rewriter it returns the very bytes that it was given. With one, what it returns is not compressed.
    """

    def __init__(self, reading: Reading, status: int, headers: Headers, *, asked_at: float = 0, keep: bool) -> None:
        self._reading, self._status, self._headers = reading, status, headers
        self._asked_at, self._keep = asked_at, keep
        self._assembler = reading.dialect.assembler(reading.policy)
        self._is_success = 200 <= status < 300  # the body of any other response is kept, but not read
        self._framer: Framer | None = None
        self._client_framer = reading.translated_to.framer() if reading.translated_to else None
        self._unread: list[bytes] = []  # chunks that have been delivered as they came
        # The first batch has a random size, so that streams which run in step are not all read at the same moment.
        self._batch = random.randint(1, _MOST_UNREAD)
        self._received: list[bytes] = []
        self._delivered: list[bytes] = []
        self._size, self._ends, self._fault, self._has_failed = 0, 0, "", False
        self._first_token: float | None = None
        self.opening_error: Json = None  # one that came inside a 200, before the model had said anything
        self._inflate: Callable[[bytes], bytes] = bytes
        try:
            piece_limit = limits.EVENT if reading.expects_stream else limits.BODY
            self._inflate = inflater(headers.get("content-encoding", ""), piece_limit)
        except Unreadable as error:
            self._give_up(error)
        is_packed = reading.expects_stream and is_encoded(headers.get("content-encoding", ""))
        wanted = [rewriter for rewriter in reading.rewriters if not (is_packed and rewriter.is_a_precaution)]
        self.rewrites = bool(wanted) and self._is_success and not self._fault
        # Those that are not done yet. Once there are none, not even half a frame waits.
        self._rewriters = list(reading.rewriters) if self.rewrites else []

    def feed(self, chunk: bytes) -> tuple[bytes, Sequence[Reply]]:
        """The bytes to deliver, and the replies if those bytes tell the client that they are whole."""
        if self._fault and not self.rewrites:
            return chunk, ()
        try:
            data = self._inflate(chunk)
        except Unreadable as error:
            self._inflate = lambda _: b""  # a client that was promised plain bytes can get no more
            held_back = self._give_up(error)
            if not self.rewrites:
                return chunk, ()
            return held_back if self._rewriters else b"", ()
        if self._can_wait(data):
            self._unread.append(data)
            return data if self.rewrites else chunk, ()
        self._catch_up()
        delivered, replies = (data, ()) if self._fault else self._read(data)
        return delivered if self.rewrites else chunk, replies

    def so_far(self) -> Outcome:
        self._catch_up()
        assembler = self._assembler
        outcome = Outcome(self._status, chunks=self._received, first_token=self._first_token, usage=assembler.usage)
        return replace(
            outcome, replies=assembler.replies(), unfinished=assembler.unfinished_text(), error=assembler.error
        )

    def close(self, clean: bool) -> tuple[bytes, Outcome]:
        """The last bytes to deliver, and how the response ended."""
        self._catch_up()
        assembler = self._assembler
        delivered, replies = (b"", ()) if self._fault else self._read(b"", is_last=True)
        if clean and self._framer and not (self._framer.is_a_stream or self._framer.done):
            self._give_up(Unreadable("the response is neither a JSON object nor a stream"))
        rewritten = b"".join(self._delivered)
        differs = self.rewrites and self._keep and rewritten != b"".join(self._received)
        return delivered if self.rewrites else b"", Outcome(
            *(self._status, self._headers, clean, self._fault, self._received),
            delivered=Response(self._status, {}, rewritten) if differs else None,
            first_token=self._first_token,
            replies=replies,
            unfinished=assembler.unfinished_text(),
            ended=assembler.ended,
            error=assembler.error,
            usage=assembler.usage,
        )

    def _can_wait(self, data: bytes) -> bool:
        """Most tokens need no answer from the relay. They are delivered at once, and read later, many at a time."""
        for rewriter in self._rewriters:
            if rewriter.may_change(data):
                return False
        if len(self._unread) >= self._batch or len(data) > _SMALL or self._fault or not self._assembler.started:
            return False
        return bool(self._framer and self._framer.are_whole(data)) and not self._assembler.may_end(data)

    def _catch_up(self) -> None:
        if not self._unread or not self._framer:
            return
        chunks, self._unread, self._batch = self._unread, [], _MOST_UNREAD
        try:
            self._count(chunks)
            self._delivered += chunks if self._keep and self.rewrites else ()
            for frame in self._framer.split(b"".join(chunks)):
                if (event := self._framer.event(frame)) is not None:
                    self._assembler.add(event)
        except Exception as error:
            self._give_up(error)

    def _read(self, data: bytes, is_last: bool = False) -> tuple[bytes, Sequence[Reply]]:
        if self._is_success and not self._framer:
            self._framer = framer_for(data, self._reading.dialect.framer, self._reading.expects_stream)
        framer, frames = self._framer, []
        was_over = bool(framer and framer.done)
        try:
            frames = framer.split(data) if framer else [data]
            self._count([data])
            if framer and is_last:
                frames += filter(None, [framer.rest()])
            delivered, ends = self._read_frames(framer, frames, is_last) if framer else (data, False)
            is_over = bool(framer and framer.done) and not was_over
            replies = self._assembler.replies() if is_last or (ends and self._is_a_real_end(is_over)) else ()
        except Exception as error:
            held_back = b"".join(frames) + self._give_up(error)
            return held_back if self._rewriters else data, ()
        if not self._rewriters:
            delivered = data
        elif framer and any(map(_IS_DONE, self._rewriters)):
            self._rewriters = list(filterfalse(_IS_DONE, self._rewriters))
            delivered += b"" if self._rewriters else framer.pending
        if self._keep and self.rewrites:
            self._delivered.append(delivered)
        return delivered, replies

    def _is_a_real_end(self, is_over: bool) -> bool:
        """Some servers give a finish reason with every token. To store the reply each time would stall all streams."""
        self._ends += 1
        return not self._assembler.error and (self._ends <= _MOST_ENDS or is_over)

    def _count(self, chunks: list[bytes]) -> None:
        self._size += sum(map(len, chunks))
        if self._size > limits.BODY:
            raise limits.too_large("the response", limits.BODY)
        if self._keep:
            self._received += filter(None, chunks)

    def _read_frames(self, framer: Framer, frames: list[bytes], is_last: bool) -> tuple[bytes, bool]:
        """What a rewriter makes of them, and whether one of them ends the replies."""
        assembler, ends, delivered = self._assembler, False, []
        for frame in frames:
            event = framer.event(frame)
            if event is not None and assembler.add(event):
                ends = True
            if self._rewriters:
                delivered.append(self._rewrite(framer, frame, event))
        if framer.done:
            ends = assembler.ended = True
        if assembler.error and not self._has_failed:
            self._has_failed = True
            self.opening_error = assembler.error if all(reply.is_empty for reply in assembler.replies()) else None
        if self._first_token is None and assembler.started:
            self._first_token = time.time() - self._asked_at
        if is_last and framer.is_a_stream:
            delivered.append(self._last_words(framer))
        return b"".join(delivered), ends

    def _rewrite(self, framer: Framer, frame: bytes, event: Object | None) -> bytes:
        is_whole = not framer.is_a_stream
        is_translated = self._client_framer and not is_whole
        if event is None:
            return b"" if is_translated else self._last_words(framer) + frame if framer.done else frame
        events: list[Event] = [event]
        for rewriter in self._rewriters:
            events = _apply(rewriter, events, is_whole)
        if is_translated:
            return self._framed(events, framer)
        unchanged = len(events) == 1 and events[0] is event
        return frame if unchanged else framer.replace(frame, [new for new in events if isinstance(new, dict)])

    def _last_words(self, framer: Framer) -> bytes:
        return self._framed([event for rewriter in self._reading.rewriters for event in rewriter.end()], framer)

    def _framed(self, events: Sequence[Event], providers: Framer) -> bytes:
        framer = self._client_framer or providers
        return b"".join([event if isinstance(event, bytes) else framer.frame(event) for event in events])

    def _give_up(self, error: Exception) -> bytes:
        """Stops reading, and returns the bytes that the framer was holding."""
        if not self._fault:
            self._fault = describe(error)
            log.warning("a response passes unread: %s", self._fault)
        self._unread, self._received, self._delivered = [], [], []
        return self._framer.rest() if self._framer else b""


def _apply(rewriter: Rewriter, events: list[Event], is_whole: bool) -> list[Event]:
    rewritten: list[Event] = []
    for event in events:
        if isinstance(event, bytes):
            rewritten.append(event)
        else:
            rewritten += [rewriter.whole(event)] if is_whole else rewriter.event(event)
    return rewritten


def read_body(reading: Reading, body: bytes) -> Outcome:
    """Reads the body of a 200 that is already at hand, decompressed."""
    reader = ResponseReader(reading, 200, {}, keep=False)
    reader.feed(body)
    return reader.close(clean=False)[1]
