"""Finds the record of a message that no key has opened, as after a filter has changed its question.

That shows which model wrote the message's thought, so its text can go back to that model. It opens nothing, and so a
mistake here can never bring back someone else's reasoning.
"""

from .history import History
from .keys import Step, signature_addresses
from .record import Found, Record


def unopened_record_of(step: Step, history: History, found: Found) -> Record | None:
    """The record that the message is a copy of, if any. Of several, one from this model that has its thought."""
    candidates = _by_what_is_unique(step, found) or _by_its_answer(step, found)
    if not candidates:
        return None
    return max(candidates, key=lambda one: (step.may_have_the_thought_of(one), history.is_from_this_model(one)))


def _by_what_is_unique(step: Step, found: Found) -> list[Record]:
    addresses = [step.thought.address] if step.has_long_thought else []
    for address in (*addresses, *signature_addresses(step.message.thoughts), *[key.address for key in step.call_keys]):
        if records := found.get(address):
            return records
    return []


def _by_its_answer(step: Step, found: Found) -> list[Record]:
    """The records with the message's answer.

    A short thought has no address of its own, as whoever has the store could test guesses at it.

    Many chats have the same short answer, so beside one of those the record's hints must agree too.
    """
    to_this_question = [*found.get(step.exact_address, ()), *found.get(step.exchange_address, ())]
    to_any_question = found.get(step.answer_address, [])
    if not (to_this_question or to_any_question) or step.has_long_answer:
        return [*to_this_question, *to_any_question]
    if not step.thought.address:  # nothing will go, and the record only says why
        return to_this_question
    alike = [*to_this_question, *filter(step.may_have_the_history_of, to_any_question)]
    return list(filter(step.may_have_the_thought_of, alike))
