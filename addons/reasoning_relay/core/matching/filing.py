"""Makes the record of a reply: the keys that find it, the locks that open it, and what it was made from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..model import Reply
from ..open_webui.replies import will_be_fused
from .fingerprint import is_long, shapes, unguessable
from .history import History, step_secret, ticket_key
from .matcher import Match
from .place import Place
from .proofs import Case, why_inputs_differ
from .record import Record
from .seal import Extras, Recalled, lock_parent, seal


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
    extras: Extras = field(default_factory=Extras)
    lesson: str = ""
    is_whole: bool = True
    is_temporary: bool = False


def file_reply(history: History, filing: Filing) -> Record:
    reply, place, scope = filing.reply, history.place(filing.at), history.scope
    text = history.visible(reply.text)
    parent = filing.before[-1].replies[-1] if filing.before and filing.before[-1].replies else None
    if parent and not place.question:  # the provider holds the start of the turn
        place = place._replace(inputs=place.inputs._replace(question=parent.record.question))
    may_be_fused = _may_be_fused(history, filing)
    fused_earlier = place.without_steps() if may_be_fused else ""
    joined = _ancestors(_last_step_if_held(history, filing) if may_be_fused else ())
    joined |= {one.record.id: one.key for one in filing.continued}
    holds_all = all(not why_inputs_differ(Case(history, filing.at, {}), one.record) for one in filing.continued)

    all_shapes = shapes(text, reply.calls)
    parent_lock = lock_parent(parent, history.shape(history.replies[len(filing.before) - 1])) if parent else ""
    secrets = _secrets(history, filing, place, all_shapes, parent)
    extras = replace(filing.extras, keys_of=joined, parent_lock=parent_lock)
    payload, locks = seal(filing.id, reply.thoughts, extras, secrets)
    return Record(
        id=filing.id,
        keys=_keys(history, filing, place, all_shapes, fused_earlier),
        created=filing.created,
        source=history.source,
        loop=filing.loop,
        user=scope.user,
        chat=scope.chat,
        payload=payload,
        locks=locks,
        question=place.inputs.question,
        inputs=place.inputs if holds_all else None,
        given=_fewest(filing.given, joined),
        parent=parent.record.id if parent else "",
        joined=tuple(joined),
        fused_earlier=fused_earlier,
        previous=place.previous,
        results=place.results,
        depth=place.depth,
        lesson=filing.lesson,
        length=len(text) if filing.is_whole else 0,
        has_own_long_text=is_long(text, history.messages[: filing.at], reply.text),
        has_ticket=bool(filing.ticket),
        follows_tickets=any(tickets for at, tickets in history.tickets.items() if at < filing.at),
        is_temporary=filing.is_temporary,
    )


def _keys(history: History, filing: Filing, place: Place, all_shapes: list[str], fused_earlier: str) -> tuple[str, ...]:
    """The digests that it is found under."""
    keys = [filing.id, history.place_key(place), *map(history.call_key, filter(unguessable, filing.reply.calls))]
    keys += [ticket_key(filing.ticket)] if filing.ticket else []
    for shape in all_shapes:
        keys += [history.shape_key(shape)]
        keys += [history.answer_key(place, shape)] if place.depth else []
        keys += [history.chat_key(shape)] if history.scope.chat else []
        for earlier in filter(None, (place.inputs.earlier, fused_earlier)):
            keys += history.inputs_keys(shape, place.inputs, earlier)
    return tuple(dict.fromkeys(keys))


def _secrets(
    history: History, filing: Filing, place: Place, all_shapes: list[str], parent: Recalled | None
) -> list[str]:
    """Those that are to open it."""
    secrets = [filing.ticket] if filing.ticket else []
    secrets += map(history.call_secret, filter(unguessable, filing.reply.calls))
    secrets += [history.text_secret(shape, place) for shape in all_shapes]
    return secrets + ([step_secret(parent.key)] if parent and parent.key and not place.question else [])


def _may_be_fused(history: History, filing: Filing) -> bool:
    if not filing.before or history.messages[filing.at - 1].role != "tool":
        return False
    return will_be_fused(history.messages[history.replies[len(filing.before) - 1]].calls, filing.reply.calls)


def _last_step_if_held(history: History, filing: Filing) -> Sequence[Recalled]:
    """Its replies, if this request holds their inputs. Otherwise proving the new reply must not open them."""
    case, steps = Case(history, history.replies[len(filing.before) - 1], {}), filing.before[-1].replies
    return steps if steps and not why_inputs_differ(case, steps[-1].record) else ()


def _ancestors(replies: Sequence[Recalled]) -> dict[str, str]:
    """Their keys by id, with those of the replies that may be joined to them."""
    keys: dict[str, str] = {}
    for one in replies:
        keys |= {id: one.extras.keys_of[id] for id in one.record.joined if len(replies) > 1 or one.record.fused_earlier}
        keys[one.record.id] = one.key
    return keys


def _fewest(given: Sequence[Record], joined: dict[str, str]) -> tuple[str, ...]:
    """Leaves out the records that another in `given` was itself given: that one is proven only with them."""
    implied = {id for record in given if record.id not in joined for id in record.given}
    return tuple(record.id for record in given if record.id not in implied)


def seal_old_records(history: History, matches: list[Match]) -> list[Record]:
    """Makes a sealed record of each one of format 1 that this history has proven, and puts it into `matches`."""
    sealed = []
    for n, (at, found) in enumerate(zip(history.replies, matches, strict=True)):
        if not (old := found.record) or not old.format1 or not history.is_from_this_model(old):
            continue
        case, record = Case(history, at, {}), _sealed(history, at, found.replies[-1], matches[:n])
        recalled = case.unlock(record)
        assert recalled
        matches[n] = found._replace(replies=[recalled])
        sealed.append(record)
    return sealed


def _sealed(history: History, at: int, recalled: Recalled, before: Sequence[Match]) -> Record:
    old, message, place = recalled.record, history.messages[at], history.place(at)
    reply = Reply(message.text, message.calls, recalled.thoughts)
    given = [record] if before and (record := before[-1].record) else []
    record = file_reply(
        history, Filing(old.id, reply, at, old.created, old.loop, before, given, extras=recalled.extras)
    )
    keys = [*record.keys, *old.keys]  # under the old ones it is still a twin of its old twins
    case = Case(history.format1, at, {})
    if case.is_fused(old):  # it was made from tool results that now stand after it
        fused_earlier = place.without_steps(case.fused_results or 0)
        keys += history.inputs_keys(case.shape, place.inputs, fused_earlier)
        record = replace(record, inputs=place.inputs._replace(earlier=""), fused_earlier=fused_earlier)
    elif why_inputs_differ(case, old) or old.parent != record.parent:  # so a secret has proven it
        record = replace(record, inputs=None)
    return replace(record, keys=tuple(dict.fromkeys(keys)), user=old.user, chat=old.chat)
