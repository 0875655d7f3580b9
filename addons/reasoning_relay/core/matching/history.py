"""A request's history as the matcher sees it: the keys under which replies are stored and sought."""

from collections.abc import Collection, Sequence

from ..clients.open_webui.prompts import opens_turn
from ..inline import tag_pairs
from ..model import Message, Reply, originals
from ..rules.policy import Policy, Target
from ..wire.jsontext import encode, to_bytes
from .fingerprint import LONG_TEXT, shapes, unguessable, visible
from .place import Place, inputs_digest, message_digest, trace
from .record import Record
from .scope import Scope, digest


class History:
    def __init__(self, messages: Sequence[Message], scope: Scope, target: Target, policy: Policy) -> None:
        self.messages, self.scope, self._pairs = messages, scope, tag_pairs(policy)
        # A gateway can have the provider in its path, so the path counts as part of the model.
        self.source = digest(scope.secret, target.path.rstrip("/"), target.model, size=16)
        self.end = len(messages)
        # The client asks for more of its last message, and will join the two.
        self.continues = bool(messages) and messages[-1].role == "assistant" and not messages[-1].calls
        self.places: dict[int, Place] = {}
        self._shapes: dict[int, list[str]] = {}
        self._digests = list(map(message_digest, messages))
        self.replies = [at for at, message in enumerate(messages) if message.role == "assistant"]
        self.call_keys = [[scope.key("call", call.id) for call in messages[at].calls if call.id] for at in self.replies]

    def visible(self, text: str) -> str:
        return visible(text, self._pairs)

    def locate(self, positions: Collection[int]) -> None:
        """Most requests need only the last place, so places are worked out on demand."""
        wanted = {*positions, self.end, self.end - self.continues}
        if not wanted <= self.places.keys():
            self.places |= trace(self.messages, self._digests, self.scope, wanted)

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
            payload=to_bytes(originals(reply.thoughts)),
        )
