"""A case is one assistant message, with all that is known of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from .. import reasons
from ..matching.history import History
from ..matching.matcher import Match
from ..matching.recall import Recall
from ..matching.record import Opened, Record
from ..matching.whose_thought import Status, statuses_of
from ..model import Message, Thought, Thoughts, without_forms
from ..open_webui.replies import without_spaces
from ..open_webui.thoughts import LABELS_FIELD, NOTHING, Brought, are_details
from .plan import Plan

type _Identity = tuple[int, int, bytes]  # of a reply: how many calls came before it, how many it has, and its text


@dataclass(slots=True)
class Case:
    message: Message  # as it stands in the provider's body
    number: int  # which of the history's assistant messages it is, from 0
    age: int  # how many turns have begun since
    match: Match
    status: Status
    brought: Brought  # its thought, if Open WebUI has sent that
    sent: Thoughts  # any other reasoning that the client has sent on it

    @property
    def own_replies(self) -> Sequence[Opened]:
        """The stored replies that may go back."""
        return self.match.replies if self.status is Status.OWN else ()


def cases_of(plan: Plan, history: History, recall: Recall) -> list[Case]:
    """A case for each assistant message of the plan."""
    cases = []
    known = zip(history.steps, history.ages, recall.matches, statuses_of(history, recall, plan.policy), strict=True)
    for number, (step, age, match, status) in enumerate(known):
        if history.is_open_webui:
            cases.append(Case(step.message, number, age, match, status, step.brought, step.other_thoughts))
        else:
            cases.append(Case(step.message, number, age, match, status, NOTHING, step.message.thoughts))
    return cases if plan.messages is history.messages else _carried_over(cases, plan.messages, history)


def _carried_over(cases: list[Case], messages: list[Message], history: History) -> list[Case]:
    """The cases for messages that a lesson has changed. A repair or a bridge keeps each reply's text and calls."""
    waiting: dict[_Identity, list[Case]] = {}
    for identity, case in zip(_identities([case.message for case in cases]), cases, strict=True):
        waiting.setdefault(identity, []).append(case)
    replies = [message for message in messages if message.role == "assistant"]
    carried: list[Case] = []
    for identity, message in zip(_identities(replies), replies, strict=True):
        if waiting.get(identity):
            case = waiting[identity].pop(0)
        else:  # it was put in, or made of several
            number, age = (carried[-1].number, carried[-1].age) if carried else (0, max(history.ages, default=0))
            brought = Brought(form=LABELS_FIELD) if history.is_open_webui else NOTHING
            case = Case(message, number, age, Match(why_missed=reasons.PART_OF_AN_EARLIER), Status.UNKNOWN, brought, {})
        carried.append(replace(case, message=message, sent=without_forms(message.thoughts, {case.brought.form})))
    return carried


def _identities(replies: list[Message]) -> Iterator[_Identity]:
    calls_so_far = 0
    for reply in replies:
        yield calls_so_far, len(reply.calls), without_spaces(reply.text)
        calls_so_far += len(reply.calls)


def current_reasoning_of(case: Case, sends_thoughts: bool) -> Thoughts:
    """What Open WebUI has sent beside the thought, less the details that are not of the thought as it now stands.

    It keeps details as they came through any edit. `sends_thoughts` is what `shows_deletions` says of the request.
    """
    if not sends_thoughts or (case.status is Status.OWN and case.match.is_as_shown):
        return case.sent
    return {form: one for form, one in case.sent.items() if not are_details(form) or _go_with_the_thought(one, case)}


def _go_with_the_thought(details: Thought, case: Case) -> bool:
    if case.status in (Status.DELETED, Status.FOREIGN):
        return False
    if details.text.strip():
        return without_spaces(details.text) == without_spaces(case.brought.text)
    return case.status is not Status.EDITED


def shows_deletions(history: History, cases: list[Case]) -> bool:
    """Whether the request is from an Open WebUI that sends thoughts, for all that it shows."""
    if history.brings_thoughts or not history.is_open_webui:
        return history.is_open_webui
    # If this model's newest missing thought has never come back, the connection may just have lost its label.
    for case in reversed(cases):
        if (record := case.match.record) and history.is_from_this_model(record) and not case.match.is_as_shown:
            return case.status is Status.DELETED
    return False


def own_records(history: History, cases: list[Case]) -> list[Record]:
    return [record for case in cases if (record := case.match.record) and history.is_from_this_model(record)]


def may_reason(history: History, cases: list[Case]) -> bool:
    """False if the request holds replies of this model, and none of them had reasoning."""
    records = own_records(history, cases)
    has_thoughts = any(reply.thoughts for case in cases for reply in case.own_replies)
    return has_thoughts or not records or any(record.had_reasoning for record in records)


def why_left_out(turns: str, message: Message, age: int, is_last: bool) -> str:
    """The reason, if the rule key `turns` leaves this message out."""
    if turns == "all":
        return ""
    is_silent = not (age or message.text.strip())
    included = {"current": not age, "tool_calls": message.calls, "current_silent": is_silent, "last": is_last}
    return "" if included.get(turns) else f"turns: {turns}"
