"""What a bridge has done to the messages, beyond putting them in other words."""

from collections.abc import Sequence

from ..core.capture import Capture
from ..core.dialects import DIALECTS, Dialect, dialect_for
from ..core.dialects.chat.forms.tags import Tags
from ..core.model import Message, Thought
from ..core.tickets import take_tickets
from ..fixtures.exchanges import bodies_of


def clients_dialect(capture: Capture) -> Dialect:
    return dialect_for(capture.sent.path) or DIALECTS[capture.report.dialect]


def is_bridged(capture: Capture) -> bool:
    return clients_dialect(capture).name != capture.report.dialect


class Translation:
    """The messages of a bridged request, on both sides of the bridge."""

    def __init__(self, capture: Capture) -> None:
        (sent, forwarded), dialect = bodies_of(capture), clients_dialect(capture)
        self._sent = dialect.read(take_tickets(dialect, sent)[0], capture.policy)
        self._forwarded = DIALECTS[capture.report.dialect].read(forwarded, capture.policy)

    def steps_without_their_own_reasoning(self) -> list[int]:
        """Those for which the client sent reasoning that the provider did not get."""
        carried = [thought for message in self._forwarded for thought in message.thoughts.values()]
        arrived = {mark for thought in carried for mark in _marks_of(thought)}
        replies = [message for message in self._sent if message.role == "assistant" and message.says_something]
        steps = []
        for step, reply in enumerate(replies, 1):
            own = [thought for form, thought in reply.thoughts.items() if form != Tags.name]  # tags stay in the text
            if any(_marks_of(thought) and arrived.isdisjoint(_marks_of(thought)) for thought in own):
                steps.append(step)
        return steps

    def system_messages_moved(self) -> int:
        return _late_system_messages(self._sent) - _late_system_messages(self._forwarded)


def _marks_of(thought: Thought) -> list[str]:
    """What it can be known by in another form."""
    return [mark for mark in (thought.text.strip(), *thought.signatures) if mark]


def _late_system_messages(messages: Sequence[Message]) -> int:
    count, has_begun = 0, False
    for message in messages:
        if message.role != "system":
            has_begun = True
        elif has_begun and message.text.strip():
            count += 1
    return count
