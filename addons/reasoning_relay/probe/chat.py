"""A short chat through the relay's own pipeline. It is sent as Open WebUI sends one, with the label."""

import asyncio
from dataclasses import dataclass, replace

from ..core.dialects import DIALECTS, Dialect, inline
from ..core.exchange import Capture, Exchange
from ..core.healing.complaints import status_of
from ..core.lessons import Lesson
from ..core.model import Call, Object, Reply, Request, Response, is_signed
from ..core.open_webui.thoughts import DETAILS, LABELS_FIELD
from ..core.outcome import Outcome, completion_tokens, prompt_tokens
from ..core.pipeline import Relay
from ..core.requests.plan import without_the_label
from ..core.responses.reader import Reading, read_body
from ..core.rules.families import family_of
from ..core.rules.policy import Policy, RuleBook
from ..core.wire.jsontext import parse_at_any_depth, to_bytes
from ..store.memory import Memory
from . import CannotTell
from .provider import Provider

QUESTION = "What is in locker 112? Open it with the tool."
# For a model that thinks only when it must, or whose thought cannot be made longer. A small one would brood over it.
HARDER_QUESTION = (
    "The number of my locker is the sum of the primes from 10 to 30. "
    "Work it out, open that locker with the tool, and tell me in one sentence what is in it."
)
FOLLOW_UP = "Which colour is it? Answer in one word."
_RESULT = "The locker holds a red umbrella."
_NUMBER = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
_TOOL = {"name": "open_locker", "description": "Tells what is in a locker.", "parameters": _NUMBER}
MOST_TOKENS, FEW_TOKENS = 3000, 16  # of a reply: in the chat, and where only the prompt's count matters
_USAGE_OPTIONS, _NEWER_LIMIT = "stream_options", "max_completion_tokens"
_REFUSALS = (400, 404, 405, 413, 422)  # any other error says nothing about the request


@dataclass(frozen=True)
class Answered:
    """A request that the provider has answered."""

    messages: list[Object]
    exchange: Exchange
    outcome: Outcome
    reply: Reply  # as the client gets it

    @property
    def has_reasoning(self) -> bool:
        return any(reply.has_reasoning for reply in self.outcome.replies)

    @property
    def is_signed(self) -> bool:
        return any(is_signed(reply.thoughts) for reply in self.outcome.replies)


class Refused(CannotTell):
    """A request of the chat has failed, and no retry has passed."""


class Chat:
    def __init__(self, provider: Provider, dialect: Dialect, model: str, book: RuleBook) -> None:
        self.provider, self.dialect, self.model, self.book = provider, dialect, model, book
        self._relay = Relay(Memory(float("inf")))
        self._is_ollama, self._asks_for_usage = dialect is DIALECTS["ollama"], True
        self._limit_field = _NEWER_LIMIT if family_of(model) == "gpt" else "max_tokens"
        self.effort = ""  # as Open WebUI's Reasoning Effort
        self.captures: list[Capture] = []
        self.refusals: list[str] = []  # those that a retry has followed
        self.prompt_tokens = self.completion_tokens = 0  # spent so far

    def start(self, question: str) -> Answered:
        """Begins the chat, or begins it anew."""
        self.captures, self.refusals = [], []
        return self.ask([{"role": "user", "content": question}])

    def ask(self, messages: list[Object]) -> Answered:
        """Sends a request through the relay, and follows its redirects."""
        request = self._request(messages, MOST_TOKENS)
        last_refused: Exchange | None = None
        while True:
            exchange = self._forward(request, self.book)
            response = self.provider.send(exchange.forwarded)
            if self._gives_way_to(response):
                return self.ask(messages)
            delivery = self._relay.receive(exchange, response.status, response.headers, keep=True)
            delivered, outcome = delivery.whole([response.body])
            self.captures.append(Capture.of(exchange, outcome))
            self._count(outcome)
            complaint = self._complaint_in(response, outcome)
            if not outcome.complaint or delivered.status != 307:
                break
            self.refusals.append(complaint)
            last_refused = exchange
            request = replace(request, target=delivered.headers["location"])
        if complaint:
            raise Refused(complaint)
        if last_refused and exchange.plan.lesson.guess:
            self._confirm_the_refusal(last_refused)
        replies = read_body(Reading(self.dialect), delivered.body).replies
        if not replies:
            raise CannotTell("the provider's answer is no chat reply. Check the path of the URL, such as /v1")
        return Answered(messages, exchange, outcome, replies[0])

    def _confirm_the_refusal(self, exchange: Exchange) -> None:
        """Sends the refused request again. If that passes, the relay's guess at its cause would spoil the verdict."""
        response = self.provider.send(exchange.forwarded)
        outcome = self._read(response, exchange.plan.provider_dialect)
        if not self._complaint_in(response, outcome):
            raise CannotTell(f"a request failed, and the same one then passed. Try again. It got {self.refusals[-1]}")

    def _gives_way_to(self, response: Response) -> bool:
        """Changes a field that only the probe sends, if the provider has refused it. Returns whether it has."""
        error = response.body.decode(errors="replace") if response.status >= 400 else ""
        if self._asks_for_usage and _USAGE_OPTIONS in error:
            self._asks_for_usage = False  # such a host reports its usage unasked, or not at all
            return True
        if self._limit_field != _NEWER_LIMIT and _NEWER_LIMIT in error:
            self._limit_field = _NEWER_LIMIT
            return True
        return False

    def refusal_without_the_relay(self, step: Answered) -> str:
        """Sends the step's request as Open WebUI would by itself. Empty if the provider takes it."""
        plan = step.exchange.plan
        return self.send_aside(replace(plan.request, body=to_bytes(without_the_label(plan))), self.dialect)[1]

    def forward_again(self, step: Answered, book: RuleBook, most_tokens: int) -> Exchange:
        """What the provider would get for this step under other rules."""
        return self._forward(self._request(step.messages, most_tokens), book, step.exchange.plan.lesson)

    def send_aside(self, request: Request, dialect: Dialect) -> tuple[int, str]:
        """Sends a request of which the relay learns nothing. Gives its prompt tokens, and any refusal.

        After any other error it tries once more, as to take that for a refusal would lead to a wrong verdict.
        """
        for _ in range(2):
            response = self.provider.send(request)
            outcome = self._read(response, dialect)
            complaint = self._complaint_in(response, outcome)
            status = status_of(outcome.error) if outcome.error else response.status
            if not complaint or status in _REFUSALS:
                return prompt_tokens(outcome.usage).total, complaint
            if status < 500:
                break
        raise CannotTell(f"a request failed: {complaint}")

    def history_after(self, step: Answered) -> list[Object]:
        """The step's messages, its reply, and a result for each of its calls."""
        reply = step.reply
        answer = inline.split(reply.text, inline.tag_pairs(Policy()))[0]  # Open WebUI makes a thought of its tags
        said: Object = {"role": "assistant", "content": answer}
        said |= {"tool_calls": list(map(self._spelt, reply.calls))} if reply.calls else {}
        said |= {"thinking" if self._is_ollama else LABELS_FIELD: reply.shown} if reply.shown.strip() else {}
        said |= {DETAILS: reply.thoughts[DETAILS].original} if DETAILS in reply.thoughts else {}
        results = [{"role": "tool", "tool_call_id": call.id, "content": _RESULT} for call in reply.calls]
        return [*step.messages, said, *results]

    def _spelt(self, call: Call) -> Object:
        arguments = (parse_at_any_depth(call.arguments.encode()) or {}) if self._is_ollama else call.arguments
        return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}

    def _request(self, messages: list[Object], most_tokens: int) -> Request:
        body = {"model": self.model, "messages": messages, "stream": True}
        body |= {"tools": [{"type": "function", "function": _TOOL}], **self._limit(most_tokens)}
        if self.effort:
            body |= {"think": True} if self._is_ollama else {"reasoning_effort": self.effort}
        if self._asks_for_usage and not self._is_ollama:
            body |= {_USAGE_OPTIONS: {"include_usage": True}}
        return self.provider.request(self.dialect.endpoint, to_bytes(body))

    def _limit(self, tokens: int) -> Object:
        if self._is_ollama:
            return {"options": {"num_predict": tokens}}
        return {self._limit_field: tokens}

    def _forward(self, request: Request, book: RuleBook, lesson: Lesson | None = None) -> Exchange:
        exchange = asyncio.run(self._relay.forward(request, book, lesson))
        assert exchange
        return exchange

    def _read(self, response: Response, dialect: Dialect) -> Outcome:
        """Reads a response that does not pass the relay, and counts its tokens."""
        outcome = read_body(Reading(dialect), response.body) if response.status == 200 else Outcome()
        self._count(outcome)
        return outcome

    def _count(self, outcome: Outcome) -> None:
        self.prompt_tokens += prompt_tokens(outcome.usage).total
        self.completion_tokens += completion_tokens(outcome.usage)

    def _complaint_in(self, response: Response, outcome: Outcome) -> str:
        if outcome.error:
            return self.provider.complaint_in(replace(response, body=to_bytes({"error": outcome.error})))
        return self.provider.complaint_in(response) if response.status != 200 else ""
