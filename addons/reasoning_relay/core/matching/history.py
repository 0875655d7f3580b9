"""A request's history as the matcher sees it: each assistant message, with digests of what came before it."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ..dialects.inline import tag_pairs
from ..model import Message, Request
from ..offload import let_other_threads_run
from ..open_webui.headers import may_be_open_webui
from ..open_webui.prompts import opens_turn, take_off_templates
from ..open_webui.thoughts import NOTHING, Brought, with_neighbours_joined
from ..rules.policy import Policy, Target
from ..wire.jsontext import dumps, hash_value
from .clock import Clocks, SystemPrompt
from .keys import Place, Step
from .record import Record
from .scope import Scope, digest


class Question(NamedTuple):
    """Digests of the message that opened a turn."""

    words: str  # the user's own
    documents: str  # what templates have put around them; empty if nothing
    documents_after_results: str  # likewise, once a source may be only the number of a tool's result


class History:
    def __init__(
        self,
        request: Request,
        messages: Sequence[Message],
        tools: object,
        brought: Sequence[Brought],
        scope: Scope,
        target: Target,
        policy: Policy,
        clocks: Clocks,
    ) -> None:
        """`brought` has an entry for each assistant message that says something."""
        self.request, self.messages, self.tools, self.scope = request, messages, tools, scope
        self.target, self.clocks, self.tags = target, clocks, tag_pairs(policy)
        self.is_open_webui = may_be_open_webui(request.headers)
        # A gateway can have the provider in its path, so the path counts as part of the model.
        path = target.path.rstrip("/")
        self.source = digest(target.host.lower(), str(target.port), path, target.model, size=16)
        # The client asks for more of its last message, and will join the two.
        self.continues = bool(messages) and messages[-1].role == "assistant" and not messages[-1].calls
        self.replies = [at for at, message in enumerate(messages) if message.role == "assistant"]
        spoken = [at for at in self.replies if messages[at].says_something] if brought else []
        brought = brought if len(brought) == len(spoken) else with_neighbours_joined(brought)
        self.brought = dict(zip(spoken, brought, strict=True)) if len(spoken) == len(brought) else {}
        self.brings_thoughts = any(one.form for one in brought)

    def is_from_this_model(self, record: Record) -> bool:
        return record.source == self.source

    def is_in_the_running_turn(self, step: Step) -> bool:
        """Whether the step belongs to the turn that is still running.

        None does if the request only asks for more of a finished answer.
        """
        return step.place.turn == self.next_place.turn and self.messages[-1].role != "assistant"

    @cached_property
    def size(self) -> int:
        """The size of its texts and calls, in characters."""
        return sum(len(message.text) for message in self.messages) + self.arguments_size

    @property
    def arguments_size(self) -> int:
        return sum([len(call.arguments) for message in self.messages for call in message.calls])

    @cached_property
    def ages(self) -> list[int]:
        """For each reply, how many turns have begun since: 0 in the current turn."""
        return [self.next_place.turn - step.place.turn for step in self.steps]

    @cached_property
    def steps(self) -> list[Step]:
        """A step for each assistant message."""
        return self._walk[:-1]

    @cached_property
    def next_place(self) -> Place:
        """The place of the reply to come."""
        return self._walk[-1].place

    def step_of(self, reply: Message, thought: Brought) -> Step:
        """The reply to come, as the client will send it back. If it continues the last message, it takes its place."""
        place = self.steps[-1].place if self.continues else self.next_place
        return Step(self.scope, place, reply, self.tags, thought)

    def fused_place(self, place: Place, end: int) -> Place:
        """The place as if its turn held no replies, but only the tools' results up to the message at `end`."""
        results = hashlib.sha256(f"fused {place.before_turn}".encode())
        for message in self.messages[place.turn_start : end]:
            if message.role not in ("assistant", "system"):
                _add(results, message, _plain(message.text))
        return replace(place, earlier=results.hexdigest())

    @cached_property
    def _walk(self) -> list[Step]:
        """A step for each assistant message, and then an empty one for the reply to come."""
        steps: list[Step] = []
        tools, system = digest(dumps(self.tools)), SystemPrompt()
        earlier, asked, question = hashlib.sha256(), "", _read_question("")
        turn, turn_start, before_turn, has_results = 0, 0, "", False
        for at, message in enumerate([*self.messages, _NEXT_REPLY]):
            let_other_threads_run(at)
            if message.role == "assistant":
                documents = question.documents_after_results if has_results else question.documents
                inputs = system, tools, earlier.hexdigest(), question.words, documents
                place = Place(*inputs, len(steps), turn, turn_start, before_turn)
                steps.append(step := Step(self.scope, place, message, self.tags, self.brought.get(at, NOTHING)))
                calls = "".join([f"{call.id}\0{call.name}\0{call.arguments}\0" for call in message.calls])
                _add(earlier, message, calls.encode("utf-8", "surrogatepass") + step.spaceless)
            elif message.role == "system":
                system = system.followed_by(self._read_system_message(message))
            elif opens_turn(message, self.messages[at - 1] if at else None):
                _add(earlier, message, _plain(asked))  # a question joins the rest only once its turn is over
                asked, question = message.text, _read_question(message.text)
                turn, turn_start, before_turn, has_results = turn + 1, at + 1, earlier.hexdigest(), False
            else:
                _add(earlier, message, _plain(message.text))
                has_results = True
        return steps

    def _read_system_message(self, message: Message) -> SystemPrompt:
        text = message.text.replace("\0", "").strip()
        if message.name or message.attachments:
            _add(rest := hashlib.sha256(), message, b"")
            text += rest.hexdigest()
        return self.clocks.read(text, self.request.time)


_NEXT_REPLY = Message("assistant", 0, 0, "")


def _plain(text: str) -> bytes:
    """A text as it comes back from Open WebUI, which trims it and drops NUL."""
    return text.strip().encode("utf-8", "surrogatepass").replace(b"\0", b"")


def _add(running: "hashlib._Hash", message: Message, text: bytes) -> None:
    """Adds a message to a running hash, without its reasoning, and with `text` in place of its own."""
    running.update(f"{message.role} {message.name!a} {len(text)} {len(message.attachments)} ".encode())
    running.update(text)
    if message.attachments:
        hash_value(running.update, message.attachments)


def _read_question(text: str) -> Question:
    text = text.replace("\0", "").strip()
    words, documents = take_off_templates(text)
    if not documents:
        return Question(digest(words), "", "")
    cited = take_off_templates(text, may_cite_results=True)[1]
    return Question(digest(words), digest(*sorted(set(documents))), digest(*sorted(set(cited))) if cited else "")
