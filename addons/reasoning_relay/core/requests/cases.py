"""A case is one assistant message, with all that is known of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..matching.history import History
from ..matching.keys import Step
from ..matching.matcher import Match
from ..matching.recall import Recall
from ..matching.record import Opened, Record
from ..matching.whose_thought import Status, statuses_of
from ..model import Message
from ..rules.policy import Policy


@dataclass(slots=True)
class Case:
    step: Step
    match: Match
    status: Status
    age: int  # how many turns have begun since
    brought: str  # its thought, if Open WebUI has sent that

    @property
    def own_replies(self) -> Sequence[Opened]:
        """The stored replies that may go back."""
        return self.match.replies if self.status is Status.OWN else ()


def cases_of(history: History, recall: Recall, policy: Policy) -> list[Case]:
    known = zip(history.steps, recall.matches, statuses_of(history, recall, policy), history.ages, strict=True)
    return [
        Case(step, match, status, age, step.brought.text if history.is_open_webui else "")
        for step, match, status, age in known
    ]


def own_records(history: History, cases: list[Case]) -> list[Record]:
    return [record for case in cases if (record := case.match.record) and history.is_from_this_model(record)]


def may_reason(history: History, cases: list[Case]) -> bool:
    """False if the request holds replies of this model, and none of them had reasoning."""
    records = own_records(history, cases)
    has_thoughts = any(reply.thoughts for case in cases for reply in case.own_replies)
    return has_thoughts or not records or any(record.had_reasoning for record in records)


def why_left_out(turns: str, message: Message, age: int) -> str:
    """The reason, if the rule key `turns` leaves this message out."""
    if turns == "all":
        return ""
    included = {"current": not age, "tool_calls": message.calls, "current_silent": not (age or message.text.strip())}
    return "" if included.get(turns) else f"turns: {turns}"
