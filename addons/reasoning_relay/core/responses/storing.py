"""Decides what the store keeps of a reply."""

from collections.abc import Sequence
from dataclasses import replace

from ..exchange import Exchange
from ..matching.filing import file_reply
from ..matching.keys import signature_addresses
from ..matching.record import Contents, Record, thoughts_of
from ..model import Call, Message, Reply, Thoughts, is_signed, originals, text_of
from ..open_webui.headers import is_temporary
from ..open_webui.prompts import is_background_task
from ..open_webui.replies import will_be_fused
from ..open_webui.thoughts import Brought
from ..requests.choosing import BROUGHT, why_nothing_fits
from ..requests.prefix import Prefix
from ..rules.policy import ON_MISS, PREFIX_BOUND, TURNS, UNTOUCHED
from ..wire.jsontext import dumps


def can_come_back(exchange: Exchange) -> bool:
    """Whether a later request could get this reply's reasoning, or its lesson. If not, nothing of it is stored."""
    plan = exchange.plan
    is_of_use = bool(plan.lesson) or not (plan.policy[TURNS] == "none" or plan.policy[UNTOUCHED])
    return exchange.learns and is_of_use and not is_background_task(plan.document.value)


def record_of(exchange: Exchange, reply: Reply, id: str, is_whole: bool, tickets: Sequence[str] = ()) -> Record | None:
    """None for a reply that was cut off while the model was still reasoning. Only old recordings have `tickets`."""
    history, recall = exchange.history, exchange.recall
    text, shown = _with_whole_characters(reply.text), _with_whole_characters(reply.shown)
    calls = [Call(call.id, call.name, _with_whole_characters(call.arguments)) for call in reply.calls]
    step = history.step_of(Message("assistant", 0, 0, text, calls=calls), Brought(shown, tickets=tickets))
    if not (is_whole or calls or step.text):
        return None
    thoughts, why_empty = _worth_keeping(exchange, reply)
    is_fusable = _may_be_fused(exchange, reply)
    earlier = _reasoning_of_the_last_message(exchange) if history.continues or is_fusable else {}
    if history.continues:  # the client will make one message of the two
        first_half = history.steps[-1]
        thought = replace(step.brought, text=(first_half.brought.text or text_of(earlier)) + shown)
        step = history.step_of(replace(step.message, text=f"{first_half.message.text}\n{text}"), thought)
    contents = Contents(
        reasoning=originals(thoughts),
        why_empty=why_empty,
        was_labelled=recall.was_labelled,
        is_continued=history.continues or recall.was_stopped,
        earlier=originals(earlier),
        loop=exchange.report.loop,
        lesson=dumps(lesson.as_json()) if (lesson := exchange.lesson_to_keep) else "",
        prefix=_prefix_of(exchange),
        memo=exchange.restored.memo,
    )
    fused = step.at(history.fused_place(step.place, len(history.messages))) if is_fusable else None
    record, _ = file_reply(id, history, step, contents, recall.prior[-1], fused)
    # Later requests, of any conversation, learn the model's and the connection's habits from the newest replies.
    habits = [history.model_address, *[history.connection_address] * (recall.client_brings is not None)]
    return replace(
        record,
        addresses=(*record.addresses, *signature_addresses(reply.thoughts), *habits),
        shown_as=reply.shown_as,
        had_reasoning=reply.has_reasoning,
        client_brings=recall.client_brings,
        is_temporary=is_temporary(exchange.plan.request.headers),
    )


def _with_whole_characters(text: str) -> str:
    """An emoji can come in two halves, in two events."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _reasoning_of_the_last_message(exchange: Exchange) -> Thoughts:
    if exchange.restored.verdicts[-1].reason == BROUGHT:
        return exchange.restored.carried[-1][1]
    replies = [one for one in exchange.recall.matches[-1].usable if exchange.history.is_from_this_model(one.record)]
    return thoughts_of(replies)


def _may_be_fused(exchange: Exchange, reply: Reply) -> bool:
    history, matches = exchange.history, exchange.recall.matches
    follows_a_known_step = bool(matches and matches[-1].usable) and history.messages[-1].role == "tool"
    return follows_a_known_step and will_be_fused(history.steps[-1].message.calls, reply.calls)


def _prefix_of(exchange: Exchange) -> str:
    dialect, restored = exchange.plan.provider_dialect, exchange.restored
    if restored.prefix or not exchange.plan.policy[PREFIX_BOUND]:
        return restored.prefix
    return Prefix.of(dialect, restored.body, exchange.plan.policy).mark()


def _worth_keeping(exchange: Exchange, reply: Reply) -> tuple[Thoughts, str]:
    """The reasoning that can ever go back to this host. If there is none, the reason."""
    plan, dialect = exchange.plan, exchange.plan.provider_dialect
    reusable = dialect.reusable(reply.thoughts, plan.body)
    # A model that echoes the filler has not reasoned.
    thoughts = {form: thought for form, thought in reusable.items() if thought.original != plan.policy[ON_MISS]}
    if not thoughts or is_signed(thoughts):  # a signature is also kept to know it by, should it go to another model
        return thoughts, ""
    message = Message("assistant", 0, 1, "", calls=reply.calls)
    by_rule = plan.book.policy(plan.target)  # a later lesson can take the place of the present one
    whys = [why_nothing_fits(dialect, thoughts, message, policy) for policy in (by_rule, plan.policy)]
    return ({}, whys[-1]) if all(whys) else (thoughts, "")
