"""Decides what the store keeps of a reply."""

import time

from ..exchange import Exchange
from ..matching.filing import Filing, file_reply
from ..matching.record import Record
from ..matching.seal import Extras
from ..model import Message, Reply, Thoughts, is_signed
from ..open_webui.headers import is_temporary
from ..open_webui.prompts import is_background_task
from ..requests.prefix import Prefix
from ..requests.restore import why_nothing_fits
from ..rules.keys import ON_MISS, PREFIX_BOUND, TURNS, UNTOUCHED
from ..wire.jsontext import dumps


def can_come_back(exchange: Exchange) -> bool:
    """Whether a later request could get this reply's reasoning, or its lesson. If not, nothing of it is stored."""
    plan = exchange.plan
    is_of_use = bool(plan.lesson) or not (plan.policy[TURNS] == "none" or plan.policy[UNTOUCHED])
    return exchange.learns and is_of_use and not is_background_task(plan.document.value)


def record_of(exchange: Exchange, reply: Reply, id: str, ticket: str, is_whole: bool) -> Record | None:
    """None for a reply that was cut off while the model was still reasoning."""
    plan, history, body, matches = exchange.plan, exchange.history, exchange.restored.body, exchange.matches
    if not (is_whole or reply.calls or history.visible(reply.text)):
        return None
    dialect, (thoughts, why_empty) = plan.provider_dialect, _worth_keeping(exchange, reply)
    pairs = zip(matches, exchange.restored.verdicts, strict=False)
    given = [one.record for found, verdict in pairs if verdict.action == "restored" for one in found.replies]
    at, text = history.end, reply.text
    if history.continues:  # the client will make one message of the two
        at, text = at - 1, history.messages[-1].text + text
    prefix = exchange.restored.prefix
    if plan.policy[PREFIX_BOUND] and not prefix:
        prefix = Prefix(dialect, body, dialect.items(body) or ()).digest()
    filing = Filing(
        *(id, Reply(text, reply.calls, thoughts), at, time.time(), exchange.report.loop),
        before=matches[:-1] if history.continues else matches,
        given=given,
        continued=matches[-1].replies if history.continues else (),
        ticket=ticket,
        extras=Extras(why_empty=why_empty, prefix=prefix, memo=exchange.restored.memo),
        lesson=dumps(lesson.as_json()) if (lesson := exchange.lesson_to_keep) else "",
        is_whole=is_whole,
        is_temporary=is_temporary(plan.request.headers),
    )
    return file_reply(history, filing)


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
    why = why_nothing_fits(dialect, thoughts, message, by_rule) and why_nothing_fits(
        dialect, thoughts, message, plan.policy
    )
    return ({}, why) if why else (thoughts, "")
