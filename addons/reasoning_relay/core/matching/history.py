"""A request's history as the matcher sees it: its places, the keys of its replies, and the secrets that open them."""

from collections.abc import Collection, Sequence
from functools import cached_property

from ..dialects.inline import tag_pairs
from ..model import Call, Message
from ..open_webui.prompts import opens_turn
from ..rules.policy import Policy, Target
from ..wire.jsontext import dumps, let_other_threads_run
from . import format1
from .fingerprint import fingerprint, visible
from .place import Clocks, Inputs, Place, split_question, trace
from .record import Record
from .scope import Scope, digest


class History:
    def __init__(
        self,
        messages: Sequence[Message],
        tools: object,
        scope: Scope,
        target: Target,
        policy: Policy,
        clocks: Clocks,
        now: float,
        tickets: Sequence[list[str]] = (),
    ) -> None:
        """`tickets` has a list for each assistant message that says something."""
        self.messages, self.tools, self.scope, self.target, self.policy = messages, tools, scope, target, policy
        self.clocks, self.now = clocks, now
        # A gateway can have the provider in its path, so the path counts as part of the model.
        path = target.path.rstrip("/")
        self.source = digest(target.host.lower(), str(target.port), path, target.model, size=16)
        self.format1_source = digest(scope.secret, path, target.model, size=16)
        self.format1 = self  # the same history under the scope that store format 1 gave it
        self.end = len(messages)
        # The client asks for more of its last message, and will join the two.
        self.continues = bool(messages) and messages[-1].role == "assistant" and not messages[-1].calls
        self.replies = [at for at, message in enumerate(messages) if message.role == "assistant"]
        spoken = [at for at in self.replies if messages[at].says_something] if tickets else []
        self.tickets = dict(zip(spoken, tickets, strict=True)) if len(spoken) == len(tickets) else {}
        self._places: dict[int, Place] = {}
        self._shapes: dict[int, str] = {}
        self._texts: dict[int, str] = {}

    def is_from_this_model(self, record: Record) -> bool:
        return record.source in (self.source, self.format1.format1_source)

    def visible(self, text: str) -> str:
        return visible(text, tag_pairs(self.policy))

    def text(self, at: int) -> str:
        """What is visible of an assistant message."""
        if at not in self._texts:
            self._texts[at] = self.visible(self.messages[at].text)
        return self._texts[at]

    def shape(self, at: int) -> str:
        if at not in self._shapes:
            let_other_threads_run(at)
            self._shapes[at] = fingerprint(self.text(at), self.messages[at].calls)
        return self._shapes[at]

    @property
    def arguments_size(self) -> int:
        return sum(len(call.arguments) for at in self.replies for call in self.messages[at].calls)

    def prepare_for_reply(self) -> None:
        """Works out what the reply's record will need. That would otherwise be done on the event loop, as it ends."""
        self.locate([])
        for at in self.replies[-1 - self.continues :]:
            self.shape(at)

    def locate(self, positions: Collection[int]) -> None:
        """Works out several places in one pass. Most requests need only the last."""
        wanted = {*positions, self.end, self.end - self.continues}
        if not wanted <= self._places.keys():
            self._places |= trace(self.messages, self.scope, self._tools_digest, self.clocks, self.now, wanted)

    def place(self, at: int) -> Place:
        if at not in self._places:
            self.locate([at])
        return self._places[at]

    @cached_property
    def old_places(self) -> dict[int, format1.OldPlace]:
        return format1.trace(self.messages, self.scope)

    @cached_property
    def _tools_digest(self) -> str:
        return self.scope.key("tools", dumps(self.tools))[:16]

    @cached_property
    def documents(self) -> set[str]:
        """Those around any of its questions, since the client moves them to the newest."""
        questions = [message.text.strip() for message in self.messages if message.role == "user"]
        return {document for text in questions for document in split_question(text, self.scope)[1]}

    def can_be_split(self, at: int) -> bool:
        """Whether the message has several calls, and their results follow it in the same order."""
        ids = [call.id for call in self.messages[at].calls]
        return len(ids) > 1 and ids == [message.answers for message in self.messages[at + 1 : at + 1 + len(ids)]]

    def with_steps_split(self, positions: Collection[int]) -> "History":
        """As if each call of these messages had been a step of its own, the first with the text."""
        messages = list(self.messages)
        for at in sorted(positions, reverse=True):
            merged, end = messages[at], at + 1 + len(messages[at].calls)
            steps = [
                merged._replace(text="" if n else merged.text, calls=[call]) for n, call in enumerate(merged.calls)
            ]
            messages[at:end] = [message for pair in zip(steps, messages[at + 1 : end], strict=True) for message in pair]
        return History(messages, self.tools, self.scope, self.target, self.policy, self.clocks, self.now)

    def reply_ages(self) -> list[int]:
        """For each reply, how many user turns have begun since: 0 in the current turn."""
        ages, age = [], 0
        for at in reversed(range(self.end)):
            message = self.messages[at]
            if message.role == "assistant":
                ages.append(age)
            elif message.role == "user":
                age += opens_turn(message, self.messages[at - 1] if at else None)
        return ages[::-1]

    # The keys that a record is found under. Each is a one-way digest.

    def call_key(self, call: Call) -> str:
        return self.scope.key("call", call.id)

    def shape_key(self, shape: str) -> str:
        return self.scope.key("shape", shape)

    def chat_key(self, shape: str) -> str:
        return self.scope.key("chat", shape, self.scope.chat)

    def place_key(self, place: Place) -> str:
        """Shared by all answers to one question after one reply, whatever they say."""
        return self.scope.key("place", place.previous, place.results, place.inputs.question)

    def answer_key(self, place: Place, shape: str) -> str:
        """Shared by all replies that say this after one reply, whatever was asked."""
        return self.scope.key("answer", place.previous, place.results, shape)

    def inputs_keys(self, shape: str, inputs: Inputs, earlier: str) -> list[str]:
        prompts = dict.fromkeys((inputs.system, inputs.system_without_clock))
        return [self.scope.key("inputs", shape, system, earlier, inputs.question) for system in prompts]

    # The secrets that open a record.

    def call_secret(self, call: Call) -> str:
        return f"call {self.scope.secret} {fingerprint('', [call])} {call.id}"

    def text_secret(self, shape: str, place: Place) -> str:
        return f"text {self.scope.secret} {shape} {place.question}"

    def text_secret_memo(self, shape: str, place: Place) -> str:
        """A short key to remember that secret by, since a question can hold a whole document."""
        return f"text {self.scope.secret} {shape} {place.inputs.question}"


def ticket_key(ticket: str) -> str:
    """It has no scope in it, since a ticket is proof under any API key."""
    return digest("ticket", ticket)


def step_secret(parent_key: str) -> str:
    """Opens a step whose request had no question in it."""
    return f"step {parent_key}"
