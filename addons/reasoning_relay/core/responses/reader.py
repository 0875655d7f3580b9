"""Reads a response as it passes, without holding it up, and lets repairs or a bridge rewrite it."""

import logging
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from ..dialects.base import Dialect, Rewriter
from ..model import Headers, Json, Object, Reply, Response
from ..outcome import Outcome
from ..rules.policy import Policy
from ..text import describe
from ..wire import limits
from ..wire.framers import Framer, framer_for
from ..wire.inflate import inflater, is_encoded
from ..wire.limits import Unreadable
from .rewriting import Rewriting

log = logging.getLogger(__name__)

_MOST_UNREAD, _SMALL = 64, 4096  # chunks, and bytes in one. Reading so many takes a fraction of a millisecond.
_MOST_ENDS = 8  # after so many, only the end of the stream counts


@dataclass(frozen=True)
class Reading:
    """How a response is to be read, and what is to be changed in it."""

    dialect: Dialect
    policy: Policy = field(default_factory=Policy)
    expects_stream: bool = True
    rewriters: Sequence[Rewriter] = ()  # each takes the events that the one before it gives
    translated_to: Dialect | None = None  # the client's dialect, if the response is bridged


class _State(Enum):
    """A reader only ever moves down this list."""

    OPENING = auto()  # nothing has come but the events that open every response
    READING = auto()
    PASSING_UNREAD = auto()  # it has met a fault, and hands on the rest as it comes
    CUT_OFF = auto()  # it has met a fault after which the rest would mean nothing to the client


class _Tally:
    """Counts the chunks of a response, and keeps them if that is wanted."""

    def __init__(self, keep: bool) -> None:
        self._keep, self._size = keep, 0
        self.ends = 0  # how often it has said that the replies are whole
        self.received: list[bytes] = []
        self.delivered: list[bytes] = []  # only if it is rewritten
        self.unread: list[bytes] = []  # these have been delivered as they came, and are not counted yet
        # The first batch has a random size, so that streams which run in step are not all read at the same moment.
        self.most_unread = random.randint(1, _MOST_UNREAD)

    def receive(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > limits.BODY:
            raise limits.too_large("the response", limits.BODY)
        if self._keep and data:
            self.received.append(data)

    def deliver(self, data: bytes) -> None:
        if self._keep:
            self.delivered.append(data)


class ResponseReader:
    """Takes the provider's bytes, and returns the client's. It never raises: what it cannot read passes as it is.

    With no rewriter it returns the very bytes that it was given. With one, what it returns is not compressed.
    """

    def __init__(self, reading: Reading, status: int, headers: Headers, *, asked_at: float = 0, keep: bool) -> None:
        self._reading, self._asked_at = reading, asked_at
        self._outcome = Outcome(status, headers)  # what is known of it so far
        self._assembler = reading.dialect.assembler(reading.policy)
        self._framer: Framer | None = None  # chosen by the first bytes. The body of an error gets none.
        self._tally = _Tally(keep)
        self._replies: Sequence[Reply] | None = None  # as last assembled, if no frame has come since
        self.opening_error: Json = None  # one that came inside a 200, before the model had said anything
        self._state = _State.OPENING
        self._has_had_an_event = False
        self._inflate: Callable[[bytes], bytes] = bytes
        coding = headers.get("content-encoding", "")
        try:
            self._inflate = inflater(coding, limits.EVENT if reading.expects_stream else limits.BODY)
        except Unreadable as error:
            self._give_up(error)
        is_compressed = reading.expects_stream and is_encoded(coding)
        is_wanted = any(not (is_compressed and rewriter.is_a_precaution) for rewriter in reading.rewriters)
        self.rewrites = is_wanted and self._outcome.is_a_success and self._is_reading
        self._rewriting = Rewriting(reading.rewriters if self.rewrites else (), reading.translated_to)

    @property
    def has_begun(self) -> bool:
        """Whether more has come than the events that open every response."""
        return self._state is not _State.OPENING

    @property
    def _is_reading(self) -> bool:
        return self._state is _State.READING or self._state is _State.OPENING

    def feed(self, chunk: bytes) -> tuple[bytes, Sequence[Reply]]:
        """The bytes to deliver, and the replies if those bytes tell the client that they are whole."""
        if self._state is not _State.READING:
            if self._state is _State.CUT_OFF:
                return b"", ()
            if self._state is _State.PASSING_UNREAD and not self.rewrites:
                return chunk, ()
        try:
            plain = self._inflate(chunk)
        except Unreadable as error:
            return self._after_bad_compression(chunk, error), ()
        replies: Sequence[Reply] = ()
        if self._can_wait(plain):
            self._tally.unread.append(plain)
        else:
            self._catch_up()  # which may meet a fault too
            plain, replies = self._read(plain) if self._is_reading else (plain, ())
        return (plain if self.rewrites else chunk), replies

    def _after_bad_compression(self, chunk: bytes, error: Unreadable) -> bytes:
        held_back = self._give_up(error)
        if not self.rewrites:
            return chunk
        self._state = _State.CUT_OFF  # a client that was promised plain bytes can get no more
        return held_back if self._rewriting.at_work else b""

    def so_far(self) -> Outcome:
        self._catch_up()
        self._note(self._assembled())
        return replace(self._outcome)

    def close(self, clean: bool) -> tuple[bytes, Outcome]:
        """The last bytes to deliver, and how the response ended."""
        self._catch_up()
        outcome = self._outcome
        delivered, replies = self._read(b"", is_last=True) if self._is_reading else (b"", ())
        self._note(replies)  # first, as a body that turns out to be no reply is still worth showing
        if clean and self._framer and not (self._framer.is_a_stream or self._framer.done):
            self._give_up(Unreadable("the response is neither a JSON object nor a stream"))
        rewritten = b"".join(self._tally.delivered)
        if self.rewrites and rewritten != b"".join(self._tally.received):
            outcome.delivered = Response(outcome.status, {}, rewritten)
        outcome.clean, outcome.ended = clean, self._assembler.ended
        return delivered if self.rewrites else b"", outcome

    def _note(self, replies: Sequence[Reply]) -> None:
        outcome, assembler = self._outcome, self._assembler
        outcome.chunks, outcome.replies = self._tally.received, replies
        outcome.unfinished, outcome.refusal = assembler.unfinished_text(), assembler.refusal()
        outcome.why_incomplete, outcome.usage = assembler.why_incomplete, assembler.usage
        outcome.error = assembler.error

    def _can_wait(self, data: bytes) -> bool:
        """Whether these bytes can be read later.

        Most tokens need no answer from the relay. They are delivered at once, and read later, many at a time.
        """
        for rewriter in self._rewriting.at_work:
            if rewriter.may_change(data):
                return False
        if (
            len(self._tally.unread) >= self._tally.most_unread
            or len(data) > _SMALL
            or self._state is not _State.READING
            or not self._assembler.started
        ):
            return False
        return bool(self._framer and self._framer.are_whole(data)) and not self._assembler.may_end.search(data)

    def _catch_up(self) -> None:
        tally = self._tally
        if not tally.unread or not self._framer:
            return
        chunks, tally.unread, tally.most_unread = tally.unread, [], _MOST_UNREAD
        self._replies = None
        try:
            for chunk in chunks:
                tally.receive(chunk)
                if self.rewrites:
                    tally.deliver(chunk)
            for frame in self._framer.split(b"".join(chunks)):
                if (event := self._framer.event(frame)) is not None:
                    self._assembler.add(event)
        except Exception as error:
            self._give_up(error)

    def _read(self, data: bytes, is_last: bool = False) -> tuple[bytes, Sequence[Reply]]:
        if self._outcome.is_a_success and not self._framer:
            self._framer = framer_for(data, self._reading.dialect.framer, self._reading.expects_stream)
        frames: list[bytes] = [] if self._framer else [data]
        try:
            if self._framer:
                was_over = self._framer.done
                frames = self._framer.split(data)
                self._tally.receive(data)
                frames += filter(None, [self._framer.rest()] if is_last else [])
                rewritten, ends = self._read_frames(self._framer, frames, is_last)
                is_whole = ends and self._is_a_real_end(is_over=self._framer.done and not was_over)
            else:  # the body of an error, or blanks that keep a connection alive
                self._tally.receive(data)
                self._state = _State.READING if data else self._state
                rewritten, is_whole = data, False
            replies = self._assembled() if is_last or is_whole else ()
        except Exception as error:
            held_back = self._give_up(error, b"".join(frames))
            return held_back if self._rewriting.at_work else data, ()
        return self._to_deliver(data, rewritten), replies

    def _to_deliver(self, data: bytes, rewritten: bytes) -> bytes:
        """What the rewriters have made of the data. Once the last has finished, half a frame need wait no longer."""
        delivered = rewritten if self._rewriting.at_work else data
        if self._rewriting.at_work and self._framer:
            self._rewriting.drop_finished_rewriters()
            delivered += b"" if self._rewriting.at_work else self._framer.pending
        if self.rewrites:
            self._tally.deliver(delivered)
        return delivered

    def _assembled(self) -> Sequence[Reply]:
        if self._replies is None:
            self._replies = self._assembler.replies()
        return self._replies

    def _is_a_real_end(self, is_over: bool) -> bool:
        """Whether an end of the replies is worth storing them for.

        Some servers give a finish reason with every token. To store the reply each time would stall all streams.
        """
        self._tally.ends += 1
        return not self._assembler.error and (self._tally.ends <= _MOST_ENDS or is_over)

    def _read_frames(self, framer: Framer, frames: list[bytes], is_last: bool) -> tuple[bytes, bool]:
        """What a rewriter makes of them, and whether one of them ends the replies."""
        assembler, ends, delivered = self._assembler, False, []
        if frames:
            self._replies = None
        for frame in frames:
            event = framer.event(frame)
            if event is not None and assembler.add(event):
                ends = True
            if self._state is _State.OPENING and not self._only_opens(frame, event):
                self._state = _State.READING
            if self._rewriting.at_work:
                delivered.append(self._rewriting.rewrite(framer, frame, event))
        if framer.done:
            ends = assembler.ended = True
        self._note_first_error_and_token()
        if is_last and framer.is_a_stream:
            delivered.append(self._rewriting.last_words(framer))
        return b"".join(delivered), ends

    def _note_first_error_and_token(self) -> None:
        assembler, outcome = self._assembler, self._outcome
        if assembler.error and not outcome.error:
            outcome.error = assembler.error
            self.opening_error = assembler.error if all(reply.is_empty for reply in assembler.replies()) else None
        if outcome.first_token is None and assembler.started:
            outcome.first_token = time.time() - self._asked_at

    def _only_opens(self, frame: bytes, event: Object | None) -> bool:
        if event is None:
            return frame.isspace() or frame.startswith((b"event:", b"id:"))
        # Chat Completions opens with the role. Further empty chunks keep a connection alive, so they must pass.
        is_first, self._has_had_an_event = not self._has_had_an_event, True
        is_the_role = is_first and "choices" in event and not (self._assembler.started or self._assembler.ended)
        return is_the_role or event.get("type") in self._reading.dialect.opening_events

    def _give_up(self, error: Exception, unsent: bytes = b"") -> bytes:
        """Stops reading, and returns the bytes that were held back. A translated stream ends, in an error."""
        if not self._outcome.fault:
            self._outcome.fault = describe(error)
            log.warning("a response passes unread: %s", self._outcome.fault)
        self._tally, self._state = _Tally(keep=False), _State.PASSING_UNREAD
        if self._framer and self._framer.is_a_stream and self._reading.translated_to:
            self._state = _State.CUT_OFF
            return self._rewriting.last_words(self._framer)
        return unsent + (self._framer.rest() if self._framer else b"")


def read_body(reading: Reading, body: bytes) -> Outcome:
    """Reads the body of a 200 that is already at hand, decompressed."""
    reader = ResponseReader(reading, 200, {}, keep=False)
    reader.feed(body)
    return reader.close(clean=False)[1]
