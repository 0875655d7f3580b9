"""What a dialect provides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

from ..model import Call, Json, Message, Object, Reply, Thought, Thoughts
from ..rules.keys import Key
from ..rules.policy import Policy
from ..wire.framers import Framer, ServerSentEvents
from ..wire.jsontext import dumps, mapping, string

type Event = Object | bytes  # bytes are a frame that is ready to send, such as [DONE]

_TEXT_PARTS = ("text", "input_text", "output_text")
_READ_BY_THE_MODEL = (
    "tools",
    "functions",
    "documents",
    "response_format",
    "format",
    "chat_template_kwargs",
    "prediction",
)


class Form(ABC):
    """One way in which a message carries reasoning."""

    name: str

    @abstractmethod
    def thought(self, original: Json) -> Thought:
        """Finds the text and the signatures in a value of this form, which may come from anyone and have any shape."""

    def join(self, first: Json, second: Json) -> Json:
        """The value for a message that the client has made of two replies. Most forms have room for only one."""
        return second


class Assembler(ABC):
    """Builds replies from the events of a response."""

    may_end = re.compile(b"")  # frames without this hold no end and no error, and so can be read later

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.started = False  # a first token has come
        self.ended = False  # the events say that the replies are whole
        self.usage: Object = {}
        self.error: Json = None
        self.why_incomplete = ""  # if the API says that apart from the finish reason

    @abstractmethod
    def add(self, event: Object) -> bool:
        """Takes one event, or a whole body. Returns whether it tells the client that the replies are whole."""

    @abstractmethod
    def replies(self) -> list[Reply]:
        """What has come so far, without reasoning that is only half there."""

    def unfinished_text(self) -> str:
        """The reasoning that is only half there."""
        return ""

    def refusal(self) -> str:
        """The words in which the model has declined to answer."""
        return ""


class Rewriter(ABC):
    """Changes a response on its way. To leave an event or a body as it is, it returns the same object."""

    is_a_precaution = False  # it seldom has anything to do, so a compressed stream is not unpacked for its sake
    is_done = False  # it will change nothing more in this stream

    def may_change(self, data: bytes) -> bool:
        """Whether it needs to see these frames. It is false only if a glance shows that it would leave them alone."""
        return True

    @abstractmethod
    def event(self, event: Object) -> Sequence[Event]: ...

    @abstractmethod
    def whole(self, body: Object) -> Object: ...

    def end(self) -> Sequence[Event]:
        """What it still has to say when the provider's stream is over. It may be called twice."""
        return ()


class Dialect(ABC):
    """One API for chats: how its requests and responses are read, and how reasoning is written into them."""

    name: str
    endpoint: str  # the end of its path
    other_endpoints: tuple[str, ...] = ()  # of the same API, such as its list of models
    forms: Sequence[Form]
    keys: Sequence[Key[Any]] = ()  # the rule keys that it reads, beside those that count everywhere
    framer: type[Framer] = ServerSentEvents
    streamed_texts: Collection[str]  # the members whose text goes on from event to event. Redaction joins them.
    history_key = "messages"
    preamble_keys: tuple[str, ...] = ("tools",)  # the rest of the prompt
    effort_path = "reasoning_effort"  # where a request has its thinking level
    opening_events: tuple[str, ...] = ()  # the types of those that come before the model has begun
    drops_foreign_signatures = False  # the provider itself discards those of its other models
    repairs_calls = False  # it has `with_calls`, `answers_a_call` and `as_result_of`

    def model(self, body: Object, path: str) -> str:
        return string(body.get("model"))

    def items(self, body: Object) -> list[Json] | None:
        """The history, or None if this is some other API at a path like ours."""
        items = body.get(self.history_key)
        return items if isinstance(items, list) else None

    def tools(self, body: Object) -> Object:
        """The tool definitions, and whatever else of a request a model may read besides its messages."""
        found = {name: body.get(name) for name in _READ_BY_THE_MODEL}
        found |= {name: mapping(body.get(name)).get("format") for name in ("text", "output_config")}
        return {name: value for name, value in found.items() if value}

    @abstractmethod
    def read(self, body: Object, policy: Policy) -> list[Message]: ...

    def reads_alike(self, body: Object, one: Policy, other: Policy) -> bool:
        """Whether `read` gives the same messages under both policies."""
        return True

    def why_not_restorable(self, body: Object, policy: Policy) -> str:
        """Why this request must get no reasoning at all, if so."""
        return ""

    def stripped_forms(self, policy: Policy) -> Collection[str]:
        return ()

    def move_to_field(self, sent: Thoughts, policy: Policy) -> Thoughts | None:
        """The client's own reasoning, with its text where the provider reads it, if that came in another form."""
        return None

    def from_text(self, text: str, usual_form: str, policy: Policy) -> Thoughts:
        """A bare text as the provider takes it, if it does. Its replies have theirs in `usual_form`."""
        return {}

    def sendable(self, stored: Thoughts, message: Message, body: Object, policy: Policy) -> Thoughts:
        """Stored reasoning, in the forms in which it may go onto this message."""
        return stored

    def could_ever_send(self, thoughts: Thoughts, message: Message, policy: Policy) -> Thoughts:
        """What `sendable` may give for these thoughts in some later request."""
        return thoughts

    def is_a_repaired_copy(self, sent: Thoughts, stored: Thoughts) -> bool:
        """Whether the client has sent back what a repair had made of the stored reasoning."""
        return False

    def lacking(self, sent: Thoughts, stored: Thoughts) -> Thoughts:
        """What of the stored reasoning to add to a message on which the client has sent some itself."""
        filled = {form for form, thought in sent.items() if not thought.is_blank}
        if not filled:
            return {} if stored == sent else stored
        return {form: thought for form, thought in stored.items() if thought.signatures and form not in filled}

    def fill(self, thoughts: Thoughts, message: Message, filler: str, policy: Policy) -> Thoughts | None:
        """The thoughts with the filler, if they lack what the provider demands."""
        return None

    @abstractmethod
    def write(self, items: list[Json], message: Message, thoughts: Thoughts, policy: Policy) -> list[Json]:
        """A copy of the message's items, with these thoughts in place of their own."""

    def with_failed_results(self, items: list[Json], after: Message, calls: Sequence[Call], text: str) -> list[Json]:
        """The history with a result for each of these calls, following their message or its last result."""
        return items

    def with_calls(self, items: list[Json], calls: Sequence[Call]) -> list[Json]:
        """A message's items, with these ids, names and arguments on its calls."""
        raise NotImplementedError

    def answers_a_call(self, item: Json) -> bool:
        """Whether the item is the result of a call that `read` gives."""
        raise NotImplementedError

    def as_result_of(self, call: Call, item: Object) -> Object:
        """A result, with the id of this call."""
        raise NotImplementedError

    def forces_a_call(self, body: Object) -> bool:
        choice = body.get("tool_choice")
        kind = choice.get("mode", choice.get("type")) if isinstance(choice, dict) else choice
        return kind not in (None, "auto", "none", "allowed_tools")

    def thinking_off(self, body: Object) -> Object:
        """The fields, by dotted path, that switch thinking off in this request. None removes a field."""
        return {"thinking": {"type": "disabled"}}

    def needs_an_opening_thought(self, body: Object) -> bool:
        """Whether this is a kind of thinking in which a host may demand that a running turn opens with a thought."""
        return True

    def adjust(self, body: Object, policy: Policy) -> tuple[Object, list[str]]:
        """Makes the last changes to the request as a whole, and gives a note for any that the user should know of."""
        return body, []

    def expects_stream(self, body: Object, content_type: str) -> bool:
        if "event-stream" in content_type or "ndjson" in content_type:
            return True
        return bool(body.get("stream")) and "json" not in content_type

    @abstractmethod
    def assembler(self, policy: Policy) -> Assembler: ...

    def repairs(self, policy: Policy, streamed: bool, restored: Sequence[Thoughts]) -> list[Rewriter]:
        """The rewriters that the response needs.

        `restored` is the reasoning that the relay has put into the request.
        """
        return []

    def reusable(self, thoughts: Thoughts, body: Object) -> Thoughts:
        """What of a reply's reasoning can be of use after the request that it answers."""
        return thoughts

    def streamed_members(self, policy: Policy) -> Collection[str]:
        """The members that hold a streamed text: `streamed_texts`, and any that a rule has named."""
        return self.streamed_texts

    def holds_pieces(self, event: Object) -> bool:
        """Whether the event's texts are pieces of longer ones. Redaction joins only those."""
        return True

    def holds_arguments(self, event: Object) -> bool:
        """Whether the event's text is a piece of a call's arguments, although its member's name does not say so."""
        return False

    def error(self, message: str, kind: str) -> Object:
        """An error in the shape that this API's clients read. Most follow OpenAI's."""
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def split_content(content: Json) -> tuple[str, Sequence[Json]]:
    """A message's text, and its other parts."""
    if isinstance(content, str):
        return content, ()
    if not isinstance(content, list):
        return "", () if content is None else [content]
    texts, others = [], []
    for part in content:
        if isinstance(part, dict) and part.get("type") in _TEXT_PARTS:
            texts.append(string(part.get("text")))
        else:
            others.append(part)
    return "".join(texts), others


def arguments_text(arguments: Json) -> str:
    return arguments if isinstance(arguments, str) else "" if arguments is None else dumps(arguments)
