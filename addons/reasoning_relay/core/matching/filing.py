"""Makes the record of a reply: the keys that find it, the locks that open it, and what it was made from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..model import Reply
from .fingerprint import is_long, shapes, unguessable
from .history import History, step_secret, ticket_key
from .matcher import Match
from .proofs import Case, why_inputs_differ
from .record import Record
from .seal import Recalled, lock_parent, seal, unlock


@dataclass(frozen=True)
class Filing:
    """A reply, and what is known of it besides its history."""

    id: str
    reply: Reply
    at: int  # where it stands, or will stand
    created: float
    loop: str
    before: Sequence[Match]  # those of the replies before it
    given: Sequence[Record]  # the records whose reasoning was in its prompt
    continued: Sequence[Recalled] = ()  # the replies of the message that it goes on with
    ticket: str = ""
    prefix: str = ""
    lesson: str = ""
    why_empty: str = ""
    is_whole: bool = True
    is_temporary: bool = False


def file_reply(history: History, filing: Filing) -> Record:
    reply, place, scope = filing.reply, history.place(filing.at), history.scope
    text = history.visible(reply.text)
    forms, calls = shapes(text, reply.calls), [call for call in reply.calls if unguessable(call)]
    parent = filing.before[-1].replies[-1:] if filing.before else ()
    if parent and not place.question:  # the provider holds the start of the turn
        place = replace(place, inputs=place.inputs._replace(question=parent[0].record.question))
    fused = _steps_that_may_be_fused(history, filing)
    joined = {**_ancestors(fused or ()), **{one.record.id: one.key for one in filing.continued}}
    holds_all = all(not why_inputs_differ(Case(history, filing.at, {}), one.record) for one in filing.continued)
    inputs, fused_earlier = place.inputs if holds_all else None, "" if fused is None else place.without_steps()

    keys = [filing.id, *map(history.call_key, calls), *map(history.shape_key, forms), history.place_key(place)]
    keys += [history.answer_key(place, shape) for shape in forms if parent]
    keys += [ticket_key(filing.ticket)] if filing.ticket else []
    keys += map(history.chat_key, forms if scope.chat else ())
    for earlier in filter(None, (place.inputs.earlier, fused_earlier)):
        keys += [key for shape in forms for key in history.inputs_keys(shape, place.inputs, earlier)]

    openers = [filing.ticket, *map(history.call_secret, calls), *(history.text_secret(form, place) for form in forms)]
    openers += [step_secret(one.key) for one in parent if one.key and not place.question]
    parent_lock = (
        lock_parent(parent[0], Case(history, history.replies[len(filing.before) - 1], {}).shape) if parent else ""
    )
    payload, locks = seal(filing.id, reply.thoughts, joined, parent_lock, filing.why_empty, filter(None, openers))
    return Record(
        *(filing.id, tuple(dict.fromkeys(keys)), filing.created, history.source, filing.loop, scope.user, scope.chat),
        payload=payload,
        locks=locks,
        question=place.inputs.question,
        inputs=inputs,
        given=_fewest(filing.given, joined),
        parent=parent[0].record.id if parent else "",
        joined=tuple(joined),
        fused_earlier=fused_earlier,
        previous=place.previous,
        results=place.results,
        depth=place.depth,
        prefix=filing.prefix,
        lesson=filing.lesson,
        length=len(text) if filing.is_whole else 0,
        has_own_long_text=is_long(text, history.messages[: filing.at], reply.text),
        has_ticket=bool(filing.ticket),
        follows_tickets=any(tickets for at, tickets in history.tickets.items() if at < filing.at),
        is_temporary=filing.is_temporary,
    )


def _steps_that_may_be_fused(history: History, filing: Filing) -> Sequence[Recalled] | None:
    """None unless the reply repeats a call id of the last step. Then that step, if this request holds its inputs."""
    if not filing.before or history.messages[filing.at - 1].role != "tool":
        return None
    at, steps = history.replies[len(filing.before) - 1], filing.before[-1].replies
    if {call.id for call in history.messages[at].calls}.isdisjoint(call.id for call in filing.reply.calls):
        return None
    return steps if steps and not why_inputs_differ(Case(history, at, {}), steps[-1].record) else ()


def _ancestors(replies: Sequence[Recalled]) -> dict[str, str]:
    """Their keys by id, with those of the replies that may be joined to them."""
    keys: dict[str, str] = {}
    for one in replies:
        keys |= {id: one.keys_of[id] for id in one.record.joined if len(replies) > 1 or one.record.fused_earlier}
        keys[one.record.id] = one.key
    return keys


def _fewest(given: Sequence[Record], joined: dict[str, str]) -> tuple[str, ...]:
    """A record is proven only with all that it was given, so that need not be named again."""
    implied = {id for record in given if record.id not in joined for id in record.given}
    return tuple(record.id for record in given if record.id not in implied)


def seal_old_records(history: History, matches: list[Match]) -> list[Record]:
    """Makes a sealed record of each one of format 1 that this history has proven, and puts it into `matches`."""
    sealed = []
    for n, (at, found) in enumerate(zip(history.replies, matches, strict=True)):
        if not (old := found.record) or not old.format1 or not history.is_from_this_model(old):
            continue
        case, record = Case(history, at, {}), _sealed(history, at, found.replies[-1], matches[:n])
        recalled = unlock(record, history.text_secret(case.shape, case.place))
        assert recalled
        matches[n] = replace(found, replies=[recalled])
        sealed.append(record)
    return sealed


def _sealed(history: History, at: int, recalled: Recalled, before: Sequence[Match]) -> Record:
    old, message, place = recalled.record, history.messages[at], history.place(at)
    reply = Reply(message.text, message.calls, recalled.thoughts)
    given = [record] if before and (record := before[-1].record) else []
    record = file_reply(history, Filing(old.id, reply, at, old.created, old.loop, before, given, prefix=old.prefix))
    keys = [*record.keys, *old.keys]  # under the old ones it is still a twin of its old twins
    case = Case(history.format1, at, {})
    if case.is_fused(old):  # it was made from tool results that now stand after it
        fused_earlier = place.without_steps(case.fused_results or 0)
        keys += history.inputs_keys(case.shape, place.inputs, fused_earlier)
        record = replace(record, inputs=place.inputs._replace(earlier=""), fused_earlier=fused_earlier)
    elif why_inputs_differ(case, old) or old.parent != record.parent:  # so a secret has proven it
        record = replace(record, inputs=None)
    return replace(record, keys=tuple(dict.fromkeys(keys)), user=old.user, chat=old.chat)
