"""Passes the events of a response through its repairs and its bridge, and frames the result for the client."""

from collections.abc import Sequence

from ..dialects.base import Dialect, Event, Rewriter
from ..model import Object
from ..wire.framers import Framer


class Rewriting:
    """Makes the client's frames of the provider's. `Reading` describes its arguments."""

    def __init__(self, rewriters: Sequence[Rewriter], translated_to: Dialect | None) -> None:
        self._all = rewriters
        self.at_work = list(rewriters)  # once there are none, not even half a frame waits
        self._client_framer = translated_to.framer() if translated_to else None

    def drop_finished_rewriters(self) -> None:
        self.at_work = [rewriter for rewriter in self.at_work if not rewriter.is_done]

    def rewrite(self, framer: Framer, frame: bytes, event: Object | None) -> bytes:
        """The client's bytes for one of the provider's frames. `event` is what the frame holds, if anything."""
        is_translated = self._client_framer and framer.is_a_stream
        if event is None:
            if is_translated:
                return b""
            return self.last_words(framer) + frame if framer.done else frame
        events: list[Event] = [event]
        for rewriter in self.at_work:
            events = _apply(rewriter, events, is_whole=not framer.is_a_stream)
        if is_translated:
            return self._framed(events, framer)
        unchanged = len(events) == 1 and events[0] is event
        return frame if unchanged else framer.replace(frame, [new for new in events if isinstance(new, dict)])

    def last_words(self, framer: Framer) -> bytes:
        return self._framed([event for rewriter in self._all for event in rewriter.end()], framer)

    def _framed(self, events: Sequence[Event], providers: Framer) -> bytes:
        framer = self._client_framer or providers
        return b"".join([event if isinstance(event, bytes) else framer.frame(event) for event in events])


def _apply(rewriter: Rewriter, events: list[Event], is_whole: bool) -> list[Event]:
    rewritten: list[Event] = []
    for event in events:
        if isinstance(event, bytes):
            rewritten.append(event)
        else:
            rewritten += [rewriter.whole(event)] if is_whole else rewriter.event(event)
    return rewritten
