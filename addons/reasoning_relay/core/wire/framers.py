"""Cuts a body into frames, each with at most one event, and writes events back as frames.

A dialect names the framer of its streams. Live traffic, scrubbing, replay and the views all read through it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ..model import Object
from . import limits
from .jsontext import loads, to_bytes
from .limits import Unreadable

_BOM = b"\xef\xbb\xbf"


class Framer(ABC):
    is_a_stream = True
    looks_like_json = False  # its stream starts as a plain JSON body would

    def __init__(self) -> None:
        self._partial = bytearray()
        self.done = False  # a frame has said that the stream is over

    @abstractmethod
    def split(self, data: bytes) -> list[bytes]:
        """The frames that `data` completes. Joined, and followed by `rest()`, they are the bytes that came in."""

    def are_whole(self, data: bytes) -> bool:
        """Whether these next bytes of a stream are whole frames, none of which ends it."""
        return False

    @property
    def pending(self) -> bytes:
        return bytes(self._partial)

    def rest(self) -> bytes:
        """Gives up the bytes that are not yet a whole frame."""
        rest, self._partial = bytes(self._partial), bytearray()
        return rest

    @abstractmethod
    def event(self, frame: bytes) -> Object | None: ...

    @abstractmethod
    def frame(self, event: Object) -> bytes: ...

    def replace(self, frame: bytes, events: Sequence[Object]) -> bytes:
        """What to send for a frame whose event has been turned into these."""
        return b"".join(map(self.frame, events))


class WholeBody(Framer):
    """A response that is not a stream: one frame, which ends with the body."""

    is_a_stream = False

    def split(self, data: bytes) -> list[bytes]:
        self._partial += data
        return []

    def event(self, frame: bytes) -> Object | None:
        event = _parse(frame)
        self.done = event is not None
        return event

    def frame(self, event: Object) -> bytes:
        return to_bytes(event)


class ServerSentEvents(Framer):
    """Splits a stream of server-sent events.

    A frame is a line. An event counts as soon as its JSON is whole, since clients do not wait for the blank line.
    """

    def __init__(self) -> None:
        super().__init__()
        self._data = bytearray()  # the lines so far of an event that spans several
        self._after_cr = False
        self._has_long_events = False  # some have spanned several lines

    def split(self, data: bytes) -> list[bytes]:
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if self._partial or end < len(data):
            self._partial += data
            if len(self._partial) > limits.EVENT + len(data) * bool(end):
                raise limits.too_large("an event", limits.EVENT)
            if not end:
                return []
            end += len(self._partial) - len(data)
            data = bytes(self._partial[:end])
            del self._partial[:end]
        return data.splitlines(keepends=True)

    def are_whole(self, data: bytes) -> bool:
        return not (self._partial or self._data) and data[-1:] == b"\n" and b"[DONE]" not in data

    def event(self, frame: bytes) -> Object | None:
        ends_a_crlf = self._after_cr and frame == b"\n"
        self._after_cr = frame[-1:] == b"\r"
        if frame.isspace():
            if not ends_a_crlf:
                self._data.clear()
            return None
        payload = frame[5:] if frame[:5] == b"data:" else self._odd_payload(frame)
        if payload is None:
            return None
        if not self._data and (event := _parse(payload)) is not None:
            return event
        if payload.strip() == b"[DONE]":
            self.done = True
            return None
        return self._continue_event(payload)

    def _odd_payload(self, line: bytes) -> bytes | None:
        line = line.removeprefix(_BOM).lstrip(b" \t")
        return line[5:] if line[:5] == b"data:" else None

    def _continue_event(self, payload: bytes) -> Object | None:
        self._data += payload
        self._has_long_events = True
        if len(self._data) > limits.EVENT:
            raise limits.too_large("an event", limits.EVENT)
        if payload.rstrip()[-1:] != b"}":
            return None
        event = _parse(bytes(self._data)) if len(self._data) < 2**16 else None
        if event is None and payload.lstrip(b" ")[:2] == b'{"':  # an unreadable line must not hide the next good one
            event = _parse(payload)
        if event is not None:
            self._data.clear()
        return event

    def frame(self, event: Object) -> bytes:
        return b"data: " + to_bytes(event) + b"\n\n"

    def replace(self, frame: bytes, events: Sequence[Object]) -> bytes:
        """Puts other events in a frame's place.

        Keeps the line's own start and ending, since the blank line that ends the event is still to come.
        """
        start = frame.find(b"{")
        if self._has_long_events and _parse(frame[start:]) is None:
            return frame  # the last line of several, the rest of which have gone
        earlier = b"".join(map(self.frame, events[:-1]))
        return earlier + frame[:start] + to_bytes(events[-1]) + frame[len(frame.rstrip(b"\r\n")) :]


class JsonLines(ServerSentEvents):
    """One JSON object a line, with no `data:` before it."""

    looks_like_json = True

    def _odd_payload(self, line: bytes) -> bytes | None:
        return line

    def frame(self, event: Object) -> bytes:
        return to_bytes(event) + b"\n"


def framer_for(start: bytes, stream_framer: type[Framer], expects_stream: bool) -> Framer | None:
    """The framer for a response.

    It goes by the first byte, as content types are unreliable, and is None while only blanks have come.
    """
    first = start.lstrip(b" \t\r\n" + _BOM)[:1]
    if not first:
        return None
    is_stream = first not in b"{[" or (expects_stream and stream_framer.looks_like_json)
    return stream_framer() if is_stream else WholeBody()


def frames_of(body: bytes, stream_framer: type[Framer]) -> tuple[Framer, list[tuple[bytes, Object | None]]]:
    """Each frame of a complete body with its event, and the framer that read them."""
    framer = WholeBody() if _parse(body) is not None else stream_framer()
    frames = filter(None, [*framer.split(body), framer.rest()])
    return framer, [(frame, framer.event(frame)) for frame in frames]


def _parse(payload: bytes) -> Object | None:
    try:
        event = loads(payload)
    except Unreadable:
        raise
    except ValueError:
        return None
    return event if isinstance(event, dict) else None
