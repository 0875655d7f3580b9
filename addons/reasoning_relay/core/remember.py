"""Turns a reply into the record that the store keeps of it."""

import time

from .exchange import Exchange
from .matching.record import Record
from .model import Reply, text_of
from .prefix import Prefix
from .rules.keys import ON_MISS, PREFIX_BOUND


def record_of(exchange: Exchange, reply: Reply, id: str, is_whole: bool) -> Record | None:
    """None for a reply that was cut off while the model was still reasoning."""
    plan, history, body = exchange.plan, exchange.history, exchange.restored.body
    dialect, policy = plan.provider_dialect, plan.policy
    if not (is_whole or reply.calls or history.visible(reply.text)):
        return None
    reusable = dialect.reusable(reply.thoughts, plan.body)
    # A model that echoes the filler has not reasoned.
    thoughts = {form: thought for form, thought in reusable.items() if thought.original != policy[ON_MISS]}
    at, text, parents = history.end, reply.text, [found.record for found in exchange.matches]
    if history.continues:
        first = parents.pop() if parents else None
        at, text = at - 1, history.messages[-1].text + text
        if first and first.source == history.source and not text_of(thoughts):
            thoughts = {**first.thoughts, **{form: thought for form, thought in thoughts.items() if thought.original}}
    prefix = Prefix(dialect, body, dialect.items(body) or ()).digest() if policy[PREFIX_BOUND] else ""
    joined, parent = Reply(text, reply.calls, thoughts), parents[-1] if parents else None
    return history.record(joined, at, id, time.time(), exchange.report.loop, parent, prefix)
