"""Tells from the count of prompt tokens whether a provider reads reasoning, and looks for a rule that makes it.

A request of the chat is sent again, with only its reasoning changed. A text is made longer. Signed or encrypted
reasoning cannot be changed, so it is left out.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from ..core.dialects import DIALECTS
from ..core.dialects.chat import FIELD
from ..core.dialects.chat.forms.text import TEXT_FIELDS, Tags
from ..core.exchange import Exchange
from ..core.model import Json, Object, is_signed
from ..core.outcome import prompt_tokens
from ..core.rules.keys import RESTORE_UNSENT, SET, TURNS, UNTOUCHED
from ..core.rules.policy import Rule, RuleBook
from ..core.wire.jsontext import all_within, mapping, to_bytes, transformed
from . import CannotTell
from .chat import FEW_TOKENS, MOST_TOKENS, Answered, Chat

ADDED_WORDS = 200
_PADDING = " I will check this again before I go on now." * (ADDED_WORDS // 10)
# Fewer tokens than these prove nothing: a tag, a flag or a switch of thinking changes the prompt by a few.
_ENOUGH_OF_A_TEXT, _ENOUGH_IF_SIGNED = ADDED_WORDS // 2, 50


class Result(Enum):
    READ = auto()
    NOT_READ = auto()
    NOT_SENT = auto()  # the rules, or what the relay has learned, hold it back
    REFUSED = auto()


@dataclass(frozen=True)
class Measurement:
    result: Result
    tokens: int = 0  # by which the reasoning has changed the prompt
    why: str = ""  # it was not sent, or was refused


class Meter:
    """Measures the reasoning in one request of the chat."""

    def __init__(self, chat: Chat, step: Answered, earlier: list[Answered]) -> None:
        """`earlier` are the steps whose replies that request holds."""
        self._chat, self._step = chat, step
        self._usual = prompt_tokens(step.outcome.usage).total
        self._texts = [text for one in earlier if (text := one.reply.shown.strip())]
        self.is_signed = any(one.is_signed for one in earlier)
        if not self._usual:
            raise CannotTell("the provider reports no usage for a request, so there is no count of tokens to compare")
        if self._usual <= prompt_tokens(earlier[0].outcome.usage).total:
            raise CannotTell("the provider's count of prompt tokens does not grow with the chat, so it shows nothing")
        self._most_tokens = FEW_TOKENS

    @property
    def depends_on_the_label(self) -> bool:
        """Whether the request's reasoning goes only because Open WebUI has the label, or the Provider setting."""
        exchange = self._step.exchange
        has_shown_thoughts = bool(self._texts) and exchange.plan.client_dialect is DIALECTS["chat"]
        return has_shown_thoughts and not exchange.report.sent_anyway and not exchange.plan.policy[RESTORE_UNSENT]

    def measure(self, settings: Object) -> Measurement:
        """Under the rules, with these keys laid over them."""
        if self.is_signed:
            return self._by_leaving_it_out()
        found = self._by_making_it_longer(settings)
        if found.result is Result.REFUSED and "tokens" in found.why and self._most_tokens == FEW_TOKENS:
            self._most_tokens = MOST_TOKENS  # this host demands room for a thought
            return self._by_making_it_longer(settings)
        return found

    def _by_leaving_it_out(self) -> Measurement:
        usual = self._step.exchange
        if not any(is_signed(thoughts) for _, thoughts in usual.restored.carried):
            return _not_sent(usual)
        without = self._chat.forward_again(self._step, self._book_with({TURNS.name: "none"}), MOST_TOKENS)
        return self._compared(without, without.restored.body, _ENOUGH_IF_SIGNED)

    def _by_making_it_longer(self, settings: Object) -> Measurement:
        exchange = self._chat.forward_again(self._step, self._book_with(settings), self._most_tokens)
        dialect, body = exchange.plan.provider_dialect, exchange.restored.body
        said = {text for message in self._step.messages for text in _texts_beside_the_reasoning(message)}

        def padded(value: Json) -> Json:
            is_reasoning = isinstance(value, str) and value not in said
            thought = next((text for text in self._texts if text in value), "") if is_reasoning else ""
            return value.replace(thought, thought + _PADDING, 1) if thought else value

        longer = body | {dialect.history_key: transformed(dialect.items(body), padded)}
        return _not_sent(exchange) if longer == body else self._compared(exchange, longer, _ENOUGH_OF_A_TEXT)

    def _compared(self, exchange: Exchange, body: Object, enough: int) -> Measurement:
        request = replace(exchange.forwarded, body=to_bytes(body))
        count, complaint = self._chat.send_aside(request, exchange.plan.provider_dialect)
        if complaint:
            return Measurement(Result.REFUSED, why=complaint)
        if not count:
            raise CannotTell("the provider has stopped reporting its usage")
        tokens = self._usual - count if self.is_signed else count - self._usual
        return Measurement(Result.READ if tokens >= enough else Result.NOT_READ, tokens)

    def _book_with(self, settings: Object) -> RuleBook:
        book = self._chat.book
        if settings and self._step.exchange.plan.lesson.is_the_last_resort:  # with the rule, it would not come to that
            settings = settings | {UNTOUCHED.name: False}
        tried = Rule("below", settings)  # the report calls it "the rule below"
        return RuleBook(book.shipped, replace(book.user, rules=(*book.user.rules, tried)))

    def rule_for_the_running_turn(self) -> Object:
        """The smallest under which the reasoning is read. Empty if none is found."""
        for field in self._other_fields():
            if self._is_read_under({FIELD.name: field}):
                return {FIELD.name: field}
        # In the answer's text any template reads it. But most models are meant to see no thoughts of finished turns.
        as_tags = {FIELD.name: Tags.name, TURNS.name: "current"}
        return self.rule_with_a_flag({}) or (as_tags if self._is_read_under(as_tags) else {})

    def _other_fields(self) -> list[str]:
        exchange = self._step.exchange
        if exchange.plan.provider_dialect is not DIALECTS["chat"]:
            return []
        sent = {form for _, thoughts in exchange.restored.carried for form in thoughts}
        return [field for field in TEXT_FIELDS if field not in sent]

    def rule_with_a_flag(self, settings: Object) -> Object:
        """These keys, with the template's flag under which the reasoning is read. Empty if there is none."""
        book = self._chat.book
        flags = list({**book.shipped.template_flags, **book.user.template_flags}.items())

        def rule_with(some: list[tuple[str, Json]]) -> Object:
            return settings | {SET.name: dict(some)}

        if self._step.exchange.plan.provider_dialect is not DIALECTS["chat"] or not self._is_read_under(
            rule_with(flags)
        ):
            return {}
        known, is_tried = flags, True  # in case it takes several of them together
        while len(flags) > 1:  # a template ignores the flags of others, so one of the halves has its own
            first, second = flags[: len(flags) // 2], flags[len(flags) // 2 :]
            is_tried = self._is_read_under(rule_with(first))
            flags = first if is_tried else second
        return rule_with(flags if is_tried or self._is_read_under(rule_with(flags)) else known)

    def _is_read_under(self, settings: Object) -> bool:
        return self.measure(settings).result is Result.READ


def _texts_beside_the_reasoning(message: Object) -> Iterator[str]:
    """A very short thought may occur in one of these by chance."""
    parts = [mapping(message).get(name) for name in ("role", "content", "tool_calls", "tool_call_id")]
    return (text for text in all_within(parts) if isinstance(text, str))


def _not_sent(exchange: Exchange) -> Measurement:
    verdict = exchange.report.verdicts[0]
    return Measurement(Result.NOT_SENT, why=verdict.reason + (f", by the rule {verdict.rule}" if verdict.rule else ""))
