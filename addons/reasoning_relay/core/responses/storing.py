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
from ..open_webui.thoughts import Brought, stopped_thought
from ..requests.choosing import why_nothing_fits
from ..requests.prefix import Prefix
from ..rules.keys import ON_MISS, PREFIX_BOUND, TURNS, UNTOUCHED
from ..wire.jsontext import dumps


def can_come_back(exchange: Exchange) -> bool:
    """Whether a later request could get this reply's reasoning, or its lesson. If not, nothing of it is stored."""
    plan = exchange.plan
    is_of_use = bool(plan.lesson) or not (plan.policy[TURNS] == "none" or plan.policy[UNTOUCHED])
    return exchange.learns and is_of_use and not is_background_task(plan.document.value)


def record_of(exchange: Exchange, reply: Reply, id: str, is_whole: bool, tickets: Sequence[str] = ()) -> Record | None:
    """The record to store for a reply.

    None if it was cut off while the model was still reasoning. Only old recordings have `tickets`.
    """
    history, recall = exchange.history, exchange.recall
    text, shown = _with_whole_characters(reply.text), _with_whole_characters(reply.shown)
    stopped = _stopped_thought(exchange)
    shown = stopped + shown
    calls = [Call(call.id, call.name, _with_whole_characters(call.arguments)) for call in reply.calls]
    step = history.step_of(Message("assistant", 0, 0, text, calls=calls), Brought(shown, tickets=tickets))
    if not (is_whole or calls or step.text):
        return None
    thoughts, why_empty = _worth_keeping(exchange, reply)
    is_fusable = _may_be_fused(exchange, reply)
    earlier = _reasoning_of_the_last_message(exchange) if history.continues or is_fusable else {}
    if history.continues:  # the client will make one message of the two
        first_half = history.steps[-1]
        thought = replace(step.brought, text=(first_half.brought.text or ("" if stopped else text_of(earlier))) + shown)
        step = history.step_of(replace(step.message, text=f"{first_half.message.text}\n{text}"), thought)
    contents = Contents(
        reasoning=originals(thoughts),
        why_empty=why_empty,
        is_continued=history.continues,
        earlier=originals(earlier),
        loop=exchange.report.loop,
        lesson=dumps(lesson.as_json()) if (lesson := exchange.lesson_to_keep) else "",
        prefix=_prefix_of(exchange),
        memo=exchange.restored.memo,
    )
    fused = step.at(history.fused_place(step.place, len(history.messages))) if is_fusable else None
    apart = step.at(history.next_place) if history.continues and calls else None
    record, _ = file_reply(id, history, step, contents, recall.earlier_reasoning_digests[-1], fused, apart)
    return replace(
        record,
        addresses=(*record.addresses, *signature_addresses(reply.thoughts)),
        shown_as=reply.shown_as,
        had_reasoning=reply.has_reasoning,
        fingerprint=reply.fingerprint if exchange.plan.book.names_fingerprint(reply.fingerprint) else "",
        is_temporary=is_temporary(exchange.plan.request.headers),
    )


def _with_whole_characters(text: str) -> str:
    """Joins the halves of any emoji that has come in two events."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _stopped_thought(exchange: Exchange) -> str:
    plan = exchange.plan
    return stopped_thought(plan.client_dialect.items(plan.as_sent) or []) if exchange.history.is_open_webui else ""


def _reasoning_of_the_last_message(exchange: Exchange) -> Thoughts:
    """The reasoning that the last message is to go back with, once the client has joined it to the new reply."""
    restored = exchange.restored
    if not restored.cases or restored.cases[-1].number != len(exchange.history.steps) - 1:
        return {}  # a lesson has left it out
    case, verdict, (_, carried) = restored.cases[-1], restored.verdicts[-1], restored.carried[-1]
    if case.own_replies:
        return thoughts_of(case.own_replies)
    is_a_brought_text = verdict.action == "restored" or (verdict.action == "kept" and _stopped_thought(exchange))
    return carried if is_a_brought_text else {}


def _may_be_fused(exchange: Exchange, reply: Reply) -> bool:
    history, cases = exchange.history, exchange.restored.cases
    follows_a_known_step = bool(cases and cases[-1].own_replies) and history.messages[-1].role == "tool"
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
