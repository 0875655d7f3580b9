"""Decides whose thought goes to the provider, by one table.

A finished turn's thought goes only if Open WebUI sends it, and the relay knows it as this model's. A thought that was
deleted and one that was never sent are the same bytes, so nothing here is learned from other requests.
"""

from enum import Enum, IntEnum, auto
from functools import cache

from ..open_webui.thoughts import LABELS_FIELD
from ..rules.keys import RESTORE_UNSENT, SEND_UNKNOWN
from ..rules.policy import Policy
from .history import History
from .keys import Step
from .matcher import Match
from .recall import Recall


class Status(Enum):
    """What the provider gets for one assistant message. Where that is nothing, it may still get a filler."""

    OWN = "own"  # the stored reply with its signatures, or the brought text if no key opens that reply
    EDITED = "edited"  # the brought text, and nothing stored
    DELETED = "deleted"  # nothing
    UNSENT = "unsent"  # nothing, and that is a loss
    FOREIGN = "foreign"  # nothing, as another model wrote it
    ADMITTED = "admitted"  # the brought text, although the store does not know it
    UNKNOWN = "unknown"  # nothing


class _Fact(IntEnum):
    # Whose reply the store knows the message as, if anyone's.
    THIS_MODELS = auto()
    ANOTHER_MODELS = auto()
    # The message's thought.
    PRESENT = auto()
    AS_SHOWN = auto()  # also if none was shown, and none is brought
    CHANGED = auto()
    MISSING = auto()
    HAS_COME_BACK = auto()  # an earlier request has brought it
    NEEDS_NO_LABEL = auto()  # Open WebUI sends this form without the relay too, as it does `thinking` to Ollama
    # The rest of the request, and the rules.
    OTHERS_ARE_BROUGHT = auto()
    RUNNING = auto()
    OTHER_CLIENT = auto()  # it is not Open WebUI, and so has no editor for thoughts
    RESTORE_UNSENT = auto()
    SEND_UNKNOWN = auto()


F = _Fact
# The first row whose facts all hold wins.
_TABLE: tuple[tuple[set[_Fact], Status], ...] = (
    ({F.THIS_MODELS, F.AS_SHOWN}, Status.OWN),
    ({F.THIS_MODELS, F.OTHER_CLIENT, F.MISSING}, Status.OWN),
    ({F.THIS_MODELS, F.OTHER_CLIENT, F.RUNNING}, Status.OWN),
    ({F.THIS_MODELS, F.CHANGED}, Status.EDITED),
    ({F.THIS_MODELS, F.MISSING, F.OTHERS_ARE_BROUGHT}, Status.DELETED),
    ({F.THIS_MODELS, F.MISSING, F.HAS_COME_BACK}, Status.DELETED),
    ({F.THIS_MODELS, F.MISSING, F.RUNNING}, Status.OWN),
    ({F.THIS_MODELS, F.MISSING, F.RESTORE_UNSENT}, Status.OWN),
    ({F.THIS_MODELS, F.MISSING, F.NEEDS_NO_LABEL}, Status.OWN),  # its details have come, and may need repair
    ({F.THIS_MODELS, F.MISSING}, Status.UNSENT),
    ({F.ANOTHER_MODELS, F.CHANGED, F.RUNNING}, Status.ADMITTED),  # the other model has merely made the same call
    ({F.ANOTHER_MODELS}, Status.FOREIGN),
    ({F.PRESENT, F.RUNNING}, Status.ADMITTED),
    ({F.PRESENT, F.SEND_UNKNOWN}, Status.ADMITTED),
    ({F.PRESENT, F.NEEDS_NO_LABEL}, Status.ADMITTED),
    (set(), Status.UNKNOWN),
)


def statuses_of(history: History, recall: Recall, policy: Policy) -> list[Status]:
    """A status for each assistant message."""
    of_the_request = {
        F.OTHERS_ARE_BROUGHT: history.brings_thoughts,
        F.OTHER_CLIENT: not history.is_open_webui,
        F.RESTORE_UNSENT: policy[RESTORE_UNSENT],
        F.SEND_UNKNOWN: policy[SEND_UNKNOWN],
    }
    shared = tuple(fact for fact, holds in of_the_request.items() if holds)
    steps = zip(history.steps, recall.matches, strict=True)
    return [_first_row((*shared, *_facts_about(step, match, history, recall))) for step, match in steps]


def _facts_about(step: Step, match: Match, history: History, recall: Recall) -> list[_Fact]:
    is_present = bool(step.brought.text)
    facts = [F.PRESENT] if is_present else []
    if record := match.record:
        facts.append(F.THIS_MODELS if history.is_from_this_model(record) else F.ANOTHER_MODELS)
        facts.append(F.AS_SHOWN if match.is_as_shown else F.CHANGED if is_present else F.MISSING)
        if record.id in recall.came_back:
            facts.append(F.HAS_COME_BACK)
    if step.brought.form != LABELS_FIELD if is_present else step.has_details:
        facts.append(F.NEEDS_NO_LABEL)
    if step.place.depth >= recall.running_from:
        facts.append(F.RUNNING)
    return facts


@cache
def _first_row(facts: tuple[_Fact, ...]) -> Status:
    return next(status for needed, status in _TABLE if needed.issubset(facts))
