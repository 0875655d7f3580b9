"""Passes a response on, and reads a copy."""

import logging
import random
import time
from collections.abc import Callable

from .. import limits
from ..dialects import Assembler, Dialect
from ..jsontext import loads
from ..limits import Unreadable
from ..logtext import describe
from .framing import Framer
from .inflate import inflate_whole, inflater
from .repairs import Rewriter

log = logging.getLogger(__name__)

# Chunks are read in batches, while the parser is warm in the CPU's cache. Were the batches of one size, streams that
# run in step would all be read at the same moment, and every token would wait for that.
_BATCH_SIZES = range(4, 29)
_TOKEN = 2**11  # bytes; a larger chunk is read at once


class Tee:
    """`feed` and `close` never raise, and return what to deliver: the same bytes unless there is a rewriter.

    With one, what they return is not compressed. `on_reply` is called before the bytes that end a reply are returned.
    """

    def __init__(
        self,
        dialect: Dialect,
        assembler: Assembler,
        on_reply: Callable[[], None],
        *,
        streamed: bool,
        coding: str = "",
        rewriter: Rewriter | None = None,
        keep: bool = False,
    ) -> None:
        self.assembler = assembler
        self.first_token: float | None = None
        self.fault = ""  # why it stopped reading
        self.received: list[bytes] = []  # decompressed; only with `keep`
        self._on_reply, self._rewriter, self._keep, self._coding = on_reply, rewriter, keep, coding
        self._endings = dialect.endings
        self._json_lines = dialect.json_lines and streamed
        self._framer = Framer(self._json_lines)
        self._is_stream: bool | None = None  # judged by the first byte, as content types are unreliable
        self._unread: list[bytes] = []
        self._held: list[bytes] = []  # what a rewriter has been given, or will be, and the client has not
        self._size = 0
        self._may_wait = 0  # how many more chunks may wait unread
        self._counted = 0  # how many of the unread ones are in `_size` and `received`
        self._closed = False
        self._inflate: Callable[[bytes], bytes] | None = None
        try:
            self._inflate = inflater(coding, limits.EVENT)
        except Unreadable as error:
            self._rewriter = None
            self._stop(error)

    @property
    def rewrites(self) -> bool:
        return self._rewriter is not None

    def feed(self, chunk: bytes) -> bytes:
        if self._may_wait and len(chunk) < _TOKEN and chunk[-1:] == b"\n":  # the path of nearly every token
            for ending in self._endings:
                if chunk.find(ending) >= 0:  # `in` first tries bytes as an integer, and raises an exception
                    break
            else:
                self._may_wait -= 1
                self._unread.append(chunk)
                return chunk
        if self.fault and not self._rewriter:
            return chunk
        try:
            data = self._inflate(chunk) if self._inflate else chunk
        except Unreadable as error:
            self._inflate = lambda _: b""  # the client was promised plain bytes, and there are no more
            return self._stop(error) if self._rewriter else self._stop(error) + chunk
        if self.fault:
            return data
        try:
            delivered = self._take(data)
        except Exception as error:
            delivered = self._stop(error)
        return delivered if self._rewriter else chunk

    def whole(self, body: bytes) -> bytes | None:
        """A body that came in one piece. Returns its replacement, not compressed, if a repair made one."""
        if self.fault:
            return None
        try:
            data = inflate_whole(self._coding, body)
        except Unreadable as error:
            self._stop(error)
            return None
        self._inflate = None
        delivered = self.feed(data) + self.close()
        return delivered if self._rewriter and delivered != data else None

    def close(self, clean: bool = True) -> bytes:
        delivered = b""
        try:
            if not (self._closed or self.fault):
                delivered = self._finish(clean)
                self._on_reply()
        except Exception as error:
            delivered = self._stop(error)
        # The callback leads back to the request, which would otherwise stay until the garbage collector's next round.
        self._closed, self._may_wait, self._on_reply = True, 0, lambda: None
        return delivered if self._rewriter else b""

    def _take(self, data: bytes) -> bytes:
        self._unread.append(data)
        self._count()
        if self._is_stream is None:
            start = data.lstrip(b" \t\r\n\xef\xbb\xbf")[:1]
            if not start:  # some providers keep the connection alive with blank lines
                self._unread, self._counted = [], 0
                return data
            self._is_stream = self._json_lines or start not in b"{["
        if not self._is_stream:
            return b""
        data, self._unread, self._counted = b"".join(self._unread), [], 0
        delivered = self._read(self._framer.lines(data))
        plain = self.assembler.started and not (self._rewriter or self._inflate) and data[-1:] == b"\n"
        self._may_wait = random.choice(_BATCH_SIZES) if plain else 0
        return delivered

    def _count(self) -> None:
        new, self._counted = self._unread[self._counted :], len(self._unread)
        self._size += sum(map(len, new))
        if self._keep:
            self.received += filter(None, new)
        if self._size > limits.BODY:
            raise limits.too_large("the response", limits.BODY)

    def _read(self, lines: list[bytes]) -> bytes:
        assembler, framer, rewriter = self.assembler, self._framer, self._rewriter
        self._held = lines
        delivered, ends = [], False
        for line in lines:
            event = framer.event(line)
            if event is not None:
                assembler.add(event)
            if assembler.ended or framer.done:
                ends = ends or any(ending in line for ending in self._endings)
            if rewriter:
                delivered.append(rewriter.line(line, event))
        if self.first_token is None and assembler.started:
            self.first_token = time.time()
        if ends:
            assembler.ended = True
            self._on_reply()
        self._held = []
        return b"".join(delivered)

    def _finish(self, clean: bool) -> bytes:
        self._count()
        data, self._unread = b"".join(self._unread), []
        if self._is_stream:
            delivered = self._read([*self._framer.lines(data), *filter(None, [self._framer.flush()])])
            return delivered + (self._rewriter.end() if self._rewriter else b"")
        self._held = [data]
        try:
            body = loads(data)
        except ValueError as error:
            if isinstance(error, Unreadable):
                raise
            if clean and data:
                raise Unreadable("the response is neither JSON nor a stream") from None
            return data
        if not isinstance(body, dict):
            return data
        self.assembler.add(body)
        self.assembler.ended = True
        self.first_token = time.time()
        return (self._rewriter and self._rewriter.whole(body)) or data

    def _stop(self, error: Exception) -> bytes:
        """Gives up reading, and returns the bytes that a rewriter still owes the client."""
        if not self.fault:
            self.fault = describe(error)
            log.warning("a response passes unread: %s", self.fault)
        owed = b"".join([*self._held, self._framer.flush(), *self._unread]) if self._rewriter else b""
        self._held, self._unread, self.received, self._may_wait = [], [], [], 0
        self._framer = Framer(self._json_lines)
        return owed
