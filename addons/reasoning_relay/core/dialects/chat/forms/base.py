"""What a form of Chat Completions provides. The defaults are for one that is a list in a member of its own name."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ....model import Json, Message, Object, Thought
from ....rules.keys import Key
from ....rules.policy import Policy
from ....wire.jsontext import objects
from ...base import Form


@dataclass(frozen=True)
class Draft:
    """One choice of a response, as far as it has come."""

    pieces: dict[str, list[Json]]  # each member's values, delta by delta
    text: str
    calls: list[Object]  # each with its id, and whatever else its pieces carried
    is_streamed: bool
    has_ended: bool

    def entries(self, member: str) -> list[Object]:
        return [entry for piece in self.pieces.get(member, ()) for entry in objects(piece)]


class ChatForm(Form):
    is_plain_text = False  # it is only text, and so can be moved to another form
    can_be_the_field = True  # the rule key `field` may name it
    is_a_member = True  # it is the member of a message that has its name
    streamed_texts: tuple[str, ...] = ()
    keys: tuple[Key[Any], ...] = ()

    def members(self, policy: Policy) -> Collection[str]:
        """The members of a message, or of its calls, in which this form can stand.

        It is looked for only if one of them occurs.
        """
        return [self.name if self.is_a_member else "content"]

    def read(self, message: Object, policy: Policy) -> Json:
        """Its value on a message of a request, or None."""
        return value if isinstance(value := message.get(self.name), list) else None

    def write(self, message: Object, value: Json, policy: Policy) -> Object:
        """A copy of the message with this value, or with none."""
        if value is None:
            return {key: member for key, member in message.items() if key != self.name}
        return message | {self.name: value}

    def join(self, first: Json, second: Json) -> Json:
        return first + second

    @abstractmethod
    def assemble(self, draft: Draft, policy: Policy) -> Json:
        """Its value in a response, or None."""

    def returnable(self, value: Json, policy: Policy) -> Json:
        """The part of an assembled value that a provider would take back, or None."""
        return value

    def fit(self, stored: Thought, message: Message) -> Thought | None:
        """The part of a stored thought that has a place on the message as the client has kept it."""
        return stored

    def names_in_errors(self, thought: Thought) -> Sequence[str]:
        """What a provider that refuses this thought may call it."""
        return [self.name] if self.is_a_member else []

    def from_text(self, text: str, policy: Policy) -> Thought | None:
        """A plain text as a thought of this form. None if the form cannot hold one."""
        return None
