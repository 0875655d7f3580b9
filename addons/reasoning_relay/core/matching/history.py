"""A request's history as the matcher sees it: the keys under which replies are stored and sought."""

from collections.abc import Collection, Sequence

from ..forms.tags import Pairs
from ..jsontext import dumps, encode
from ..values import Message, Reply
from .fingerprint import LONG_TEXT, shapes, unguessable, visible
from .place import Place, inputs_digest, opens_turn, seal, trace
from .record import Record
from .scope import Scope, digest


class History:
    def __init__(
        self, messages: Sequence[Message], scope: Scope, source: str, pairs: Pairs, start: "History | None" = None
    ) -> None:
        """`start` is a history whose messages are the first of these, to spare working out their digests again."""
        self.messages, self.scope, self.source, self._pairs = messages, scope, source, pairs
        self.end = len(messages)
        # The client asks for more of its last message, and will join the two.
        self.continues = bool(messages) and messages[-1].role == "assistant" and not messages[-1].calls
        self.places: dict[int, Place] = {}
        self._shapes: dict[int, list[str]] = {}
        self.replies: list[int] = list(start.replies) if start else []
        self.call_keys: list[list[str]] = list(start.call_keys) if start else []  # for each reply
        self._seals: list[bytes] = list(start._seals) if start else []
        for at in range(len(self._seals), self.end):
            self._seals.append(seal(messages[at]))
            if messages[at].role == "assistant":
                self.replies.append(at)
                self.call_keys.append([scope.key("call", call.id) for call in messages[at].calls if call.id])

    def locate(self, positions: Collection[int]) -> None:
        """Most requests need only the last place, so places are worked out on demand."""
        wanted = {*positions, self.end, self.end - self.continues}
        if not wanted <= self.places.keys():
            self.places |= trace(self.messages, self._seals, self.scope, wanted)

    def turns(self) -> list[int]:
        """For each reply, how many user turns have begun since: 0 in the current turn."""
        ages, age = [], 0
        for at in reversed(range(self.end)):
            message = self.messages[at]
            if message.role == "assistant":
                ages.append(age)
            elif message.role == "user":
                age += opens_turn(message, self.messages[at - 1] if at else None)
        return ages[::-1]

    def shapes(self, at: int) -> list[str]:
        if at not in self._shapes:
            self._shapes[at] = shapes(visible(self.messages[at].text, self._pairs), self.messages[at].calls)
        return self._shapes[at]

    def shape_keys(self, at: int) -> list[str]:
        return [self.scope.key("shape", shape) for shape in self.shapes(at)]

    def trail_keys(self, at: int) -> list[str]:
        return [self.scope.key("trail", shape, self.places[at].trail) for shape in self.shapes(at)]

    def exact_keys(self, at: int) -> list[str]:
        """A record under one of these came from nothing but what this request holds."""
        place, message = self.places[at], self.messages[at]
        following = 0
        while at + 1 + following < self.end and self.messages[at + 1 + following].role == "tool":
            following += 1
        # Open WebUI 0.9.5 fuses steps that share a call id: the last one's calls stand before all their results.
        surplus = following - len(message.calls) if message.calls else 0
        fused = [inputs_digest(place, max(surplus, 0))] if surplus > 0 or (following and not message.calls) else []
        return [
            self._exact_key(shape, place, context) for context in (place.context, *fused) for shape in self.shapes(at)
        ]

    def _exact_key(self, shape: str, place: Place, context: str) -> str:
        return self.scope.key("exact", shape, context, place.asked.whole)

    def is_long(self, at: int) -> bool:
        text = self.messages[at].text
        return len(text) * 4 >= LONG_TEXT and len(encode(visible(text, self._pairs))) >= LONG_TEXT

    def record(
        self, reply: Reply, at: int, id: str, created: float, loop: str, parent: Record | None, prefix: str
    ) -> Record:
        """The record of a reply that stands, or will stand, at a position."""
        self.locate([at])
        place = self.places[at]
        forms = shapes(visible(reply.text, self._pairs), reply.calls)
        earlier = self.messages[self.replies[place.depth - 1]].calls if place.steps else ()
        fusable = {call.id for call in earlier} & {call.id for call in reply.calls}
        contexts = [place.context, *([inputs_digest(place)] if fusable else [])]
        keys = [
            id,
            *(self.scope.key("call", call.id) for call in reply.calls if unguessable(call)),
            *(self.scope.key("shape", shape) for shape in forms),
            *(self.scope.key("trail", shape, place.trail) for shape in forms),
            *(self._exact_key(shape, place, context) for context in contexts for shape in forms),
        ]
        asked = origin = place.asked
        if parent and place.steps and not place.question:  # the provider holds the start of the turn
            asked = parent.asked
        elif parent and place.steps and place.holds(parent.origin):
            origin = parent.origin
        return Record(
            id=id,
            keys=tuple(dict.fromkeys(keys)),
            created=created,
            source=self.source,
            loop=loop,
            parent=parent.id if parent else "",
            asked=asked,
            origin=origin,
            context=place.context,
            previous=place.previous,
            results=place.results,
            depth=place.depth,
            prefix=prefix,
            user=self.scope.user,
            chat=self.scope.chat,
            payload=encode(dumps(reply.reasoning)),
        )


def source_of(scope: Scope, path: str, model: str) -> str:
    """A gateway can have the provider in its path, so the path counts as part of the model."""
    return digest(scope.secret, path.rstrip("/"), model, size=16)
