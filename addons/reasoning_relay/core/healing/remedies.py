"""Works out the lesson for each kind of complaint. `retries` has the order in which they are tried."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ..dialects.chat import FIELD, STRIP
from ..dialects.chat.forms import FORMS
from ..dialects.responses import ASK_ENCRYPTED
from ..exchange import Exchange
from ..lessons import ONCE, Lesson
from ..model import Object, Thoughts
from ..requests.choosing import signature_digests
from ..requests.restore import Restored
from ..requests.settings import OFF, effort_in, kind_of
from ..rules.keys import EFFORTS, LEAVE_OUT_OF_ITEMS, LEVELS, ON_MISS, SET, SET_IF_THINKING, THINKING_OFF_ON_MISS
from ..rules.policy import ErrorPattern
from ..wire.jsontext import mapping
from .complaints import OVERFLOWS, Complaint

_HALVINGS = 2  # retries that keep some of the finished turns' reasoning, after the context has overflowed
_NEGLIGIBLE = 0.01  # of a request. So little reasoning is not why it is too large.
_USUAL_LEVELS = ("low", "medium", "high")
_MOST_BANNED = 2000
_MESSAGE_INDEX = re.compile(r"(?:messages|input)\W{1,3}(\d{1,6})")
_MEMBER_OF_AN_ITEM = re.compile(
    rf"{_MESSAGE_INDEX.pattern}\W{{1,3}}(?:(?:assistant|user|tool|system)\W{{1,3}})?(\w+)(?![.\[]\w)"
)
# Without one of these, an item would say less, or be no item.
_ESSENTIAL = {
    "role",
    "type",
    "content",
    "images",
    "summary",
    "encrypted_content",
    "name",
    "arguments",
    "input",
    "output",
}
_ESSENTIAL |= {"tool_calls", "tool_call_id", "call_id"}


def taught_by(pattern: ErrorPattern, complaint: Complaint, exchange: Exchange) -> Iterator[Lesson]:
    """The lessons that a known wording suggests, the best first."""
    known, stripped = exchange.plan.lesson, exchange.plan.policy[STRIP]
    # A guess may have left out what is now missed, or stand in the way of what is learned.
    if pattern.means == "missing" or (pattern.learn and known.is_the_last_resort):
        known = known.without_guess()
    lesson = known.with_settings(pattern.learn)
    if pattern.means == "missing" and (wanted := pattern.learn.get(FIELD.name)) in stripped:
        yield lesson.with_settings({STRIP.name: tuple(form for form in stripped if form != wanted)})
    elif pattern.means == "refused" and not pattern.learn:
        yield _suggested(lesson, _without_what_it_names(complaint, exchange), complaint)
    elif pattern.means == "level" and not pattern.learn:
        for levels in _levels_to_try(complaint, exchange):
            yield _suggested(lesson, {EFFORTS.name: levels}, complaint)
    elif pattern.means == "bad_signature":
        yield _banning(lesson, _suspects(complaint.text, exchange.restored, is_first_try=not exchange.retries))
    else:
        yield lesson


def _suggested(lesson: Lesson, settings: Object, complaint: Complaint) -> Lesson:
    """The lesson with these settings. After a 5xx they hold once, as it may name a part of the request by chance."""
    return lesson.guessing(settings, ONCE) if settings and complaint.status >= 500 else lesson.with_settings(settings)


def _levels_to_try(complaint: Complaint, exchange: Exchange) -> Iterator[tuple[str, ...]]:
    """The sets of levels to try: those that the error lists, or else the usual ones, and then none at all."""
    if not (refused := effort_in(exchange.restored.body)):
        return
    words = re.findall(r"\w+", complaint.text, re.ASCII)
    listed = tuple(level for level in LEVELS if level in words and level != refused)
    if listed and listed != (OFF,):  # whoever asks for thinking is better served by the model's default
        yield listed
    elif refused not in _USUAL_LEVELS:
        yield _USUAL_LEVELS
    yield ()


def _without_what_it_names(complaint: Complaint, exchange: Exchange) -> Object:
    """The settings that take out the forms, or else the flags, or else the field of an item, that the error names."""
    sent = {form: thought for _, thoughts in exchange.restored.carried for form, thought in thoughts.items()}
    forms = [
        form for form in sent if form in FORMS and any(map(complaint.names, FORMS[form].names_in_errors(sent[form])))
    ]
    if forms:
        return {STRIP.name: (*exchange.plan.policy[STRIP], *sorted(forms))}
    flags = [path for path in _flags(exchange) if any(map(complaint.names, path.split(".")))]
    branches = {path.partition(".")[0] for path in flags}  # half of an object may be refused as well
    if flags := [path for path in _flags(exchange) if path.partition(".")[0] in branches]:
        return {SET.name: dict.fromkeys(flags)}
    members = dict.fromkeys(_members_of_items_in(complaint, exchange), True)
    return {LEAVE_OUT_OF_ITEMS.name: members} if members else {}


def _members_of_items_in(complaint: Complaint, exchange: Exchange) -> Iterator[str]:
    """The members of items that the error names.

    For `input[1].status`, that is `reasoning.status` if the item at 1 is reasoning.
    """
    items = exchange.plan.provider_dialect.items(exchange.restored.body) or []
    for index, member in _MEMBER_OF_AN_ITEM.findall(complaint.text):
        item = mapping(items[int(index)]) if int(index) < len(items) else {}
        if member in item and member not in _ESSENTIAL:
            yield f"{kind_of(item)}.{member}"


def _flags(exchange: Exchange) -> list[str]:
    policy = exchange.plan.policy
    return [path for path, value in {**policy[SET_IF_THINKING], **policy[SET]}.items() if value is not None]


def without_flags(exchange: Exchange) -> Object:
    """The settings that take out all request fields that the rules have added."""
    settings: Object = {SET.name: dict.fromkeys(flags)} if (flags := _flags(exchange)) else {}
    has_asked = exchange.restored.body.get("include") != exchange.plan.body.get("include")
    return settings | ({ASK_ENCRYPTED.name: "never"} if has_asked else {})


def _banning(lesson: Lesson, suspects: list[Thoughts]) -> Lesson:
    refused = signature_digests(thought for thoughts in suspects for thought in thoughts.values())
    return replace(lesson, banned=tuple(dict.fromkeys((*lesson.banned, *sorted(refused))))[-_MOST_BANNED:])


def _suspects(error: str, sent: Restored, is_first_try: bool) -> list[Thoughts]:
    """The reasoning whose signature may be the refused one.

    At first that is of the messages that the error names, or else of those that the relay restored. Then it is all.
    """
    indexes = {int(index) for index in _MESSAGE_INDEX.findall(error)}
    signed, named, restored = [], [], []
    for (at, thoughts), verdict in zip(sent.carried, sent.verdicts, strict=True):
        if verdict.action == "filled" or not signature_digests(thoughts.values()):
            continue
        signed.append(thoughts)
        if at in indexes or any(id in error for thought in thoughts.values() for id in thought.ids):
            named.append(thoughts)
        if verdict.action == "restored":
            restored.append(thoughts)
    return (named or restored or signed) if is_first_try else signed


def noting_the_overflow(exchange: Exchange, complaint: Complaint) -> Lesson:
    lesson = replace(exchange.plan.lesson, chat_size=exchange.history.size)
    for pattern in complaint.patterns:
        lesson = lesson.with_settings(pattern.learn) if pattern.means in OVERFLOWS else lesson
    return lesson


def reasoning_takes_room(exchange: Exchange, complaint: Complaint) -> bool:
    """Whether the relay has added enough of it to be why the request is too large."""
    is_about_bytes = complaint.status == 413 and not complaint.means("too_long")
    size = len(exchange.forwarded.body) if is_about_bytes else exchange.history.size
    return sum(verdict.size for verdict in exchange.restored.verdicts) > _NEGLIGIBLE * size


def older_half(exchange: Exchange) -> int:
    """How many replies are to go without their reasoning: whole finished turns, from the oldest on.

    Halving leaves room to grow, so that the cut can stay where it is.
    """
    restored = exchange.restored
    finished = [
        (case, verdict.size) for case, verdict in zip(restored.cases, restored.verdicts, strict=True) if case.age
    ]
    left, last_age = sum(size for _, size in finished), None
    room = left // 2 if exchange.retries < _HALVINGS else 0
    for case, size in finished:
        if left <= room and case.age != last_age:
            return case.number
        left, last_age = left - size, case.age
    return finished[-1][0].number + 1 if finished else 0


def needs_the_relays_changes(exchange: Exchange) -> bool:
    """Whether the rules know that the request would be refused without them."""
    plan, cases = exchange.plan, exchange.restored.cases
    dialect, policy, filler = plan.provider_dialect, plan.policy, plan.policy[ON_MISS]
    demands_reasoning = filler is not None and any(dialect.fill({}, case.message, filler, policy) for case in cases)
    is_in_a_loop = bool(cases) and not cases[-1].age
    demands_a_block = is_in_a_loop and policy[THINKING_OFF_ON_MISS] and dialect.needs_an_opening_thought(plan.body)
    return bool(plan.mends or demands_reasoning or demands_a_block)
