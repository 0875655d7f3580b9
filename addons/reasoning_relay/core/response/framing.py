"""Bytes, cut anywhere, into events: server-sent events or JSON lines."""

from .. import limits
from ..jsontext import loads
from ..limits import Unreadable
from ..values import Object


class Framer:
    def __init__(self, json_lines: bool) -> None:
        self._json_lines = json_lines
        self._partial = bytearray()
        self._data = bytearray()  # the lines so far of an event that spans several
        self._after_cr = False
        self.done = False  # `data: [DONE]` has come

    def lines(self, data: bytes) -> list[bytes]:
        """The lines that `data` completes, with their endings. Past the limit, `flush` gives back all that is held."""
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

    def flush(self) -> bytes:
        rest, self._partial = bytes(self._partial), bytearray()
        return rest

    def event(self, line: bytes) -> Object | None:
        """An event counts once its JSON is whole: Open WebUI does not wait for the blank line either."""
        after_cr, self._after_cr = self._after_cr, line[-1:] == b"\r"
        if line[:5] == b"data:":
            payload = line[5:]
        elif line.isspace():
            if not (after_cr and line == b"\n"):
                self._data.clear()
            return None
        elif self._json_lines:
            payload = line
        elif line[:3] == b"\xef\xbb\xbf" or line[:1] in b" \t":
            return self.event(line.removeprefix(b"\xef\xbb\xbf").lstrip(b" \t"))
        else:
            return None
        if not self._data and (event := self._parse(payload)) is not None:
            return event
        if payload.strip() == b"[DONE]":
            self.done = True
            return None
        self._data += payload
        if len(self._data) > limits.EVENT:
            raise limits.too_large("an event", limits.EVENT)
        if payload.rstrip()[-1:] != b"}":
            return None
        # An unreadable line must not hide the good ones after it, if no blank line parts them.
        event = self._parse(bytes(self._data)) if len(self._data) < 2**16 else None
        if event is not None or (payload.lstrip(b" ")[:2] == b'{"' and (event := self._parse(payload)) is not None):
            self._data.clear()
        return event

    @staticmethod
    def _parse(payload: bytes) -> Object | None:
        try:
            event = loads(payload)
        except Unreadable:
            raise
        except ValueError:
            return None
        return event if isinstance(event, dict) else None
