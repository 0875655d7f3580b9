"""Looks for a message among the old records once today's keys have missed, and files a copy of what it proves."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from itertools import chain

from ... import reasons
from ...dialects import join_thoughts
from ...model import Message, originals, text_of
from ...offload import let_other_threads_run
from ...open_webui.replies import without_spaces
from ...wire.jsontext import dumps
from ..filing import file_reply
from ..keys import CALL_ID, SAME_INPUTS, TICKET, Step
from ..matcher import Match, Search
from ..record import Contents, Opened, Record
from ..scope import account_of, digest
from . import format1, format2
from .shared import Keys, OldReply, kept_of, scoped, shape_of, with_hidden

_SNAKE_CASE, _CAMEL_CASE, _IN_BACKTICKS = r"[^\W_]+(?:_+[^\W_]+)+", r"[a-z]+[A-Z]\w*", r"(?<=`)[\w.-]+(?=`)"
_IDENTIFIERS_AND_DATES = re.compile(rf"\b(?:{_SNAKE_CASE}|{_CAMEL_CASE}|{format2.DATE})\b|{_IN_BACKTICKS}")


class _Sought:
    """An assistant message, with its addresses and secrets in the old formats."""

    def __init__(self, step: Step, scopes: Collection[str]) -> None:
        self.step = step
        self.shape = shape_of(step.text, step.message.calls)
        self.shape_addresses = with_hidden([scoped(scope, "shape", self.shape) for scope in scopes])
        self.call_addresses = [  # a list for each call
            with_hidden([scoped(scope, "call", call.id) for scope in scopes]) for call in step.message.calls
        ]
        self.ticket_addresses = [digest("ticket", ticket) for ticket in step.brought.tickets]
        self.addresses = list(chain(self.ticket_addresses, self.shape_addresses, *self.call_addresses))
        self.keys: list[Keys] = []  # for each format, and each reading of the history

    def looks_like(self, record: Record) -> bool:
        return any(address in record.addresses for address in self.shape_addresses)


class OlderSearch:
    """Finds replies in the records of older formats.

    Look up `first_addresses` and then `further_addresses`. After that, `match` is the matcher's fallback.
    """

    def __init__(self, search: Search, steps: Sequence[Step]) -> None:
        self._search, self._history, self._steps = search, search.history, steps
        request, scope = self._history.request, self._history.scope
        # Format 1 took a whole token for the account, even one that can rotate.
        self._scope_1 = digest(account_of(request, request.headers.get("authorization", "")), scope.user, size=32)
        self._scope_2 = digest(scope.account, scope.user, size=32)
        self._sought: dict[int, _Sought] = {}  # by depth
        self._proven: set[str] = set()  # the ids of the old records that earlier messages have proven
        self._matches_counted = 0
        self.copies: list[Record] = []  # of those that were proven, under today's keys

    def first_addresses(self) -> list[str]:
        """The addresses that take no digest of the prompt. If they find nothing, that work is spared."""
        for step in self._steps:
            let_other_threads_run(step.place.depth)
            self._sought[step.place.depth] = _Sought(step, {self._scope_1, self._scope_2})
        return [address for sought in self._sought.values() for address in sought.addresses]

    def further_addresses(self) -> list[str]:
        """The addresses that are made from a message's inputs. These find its record among many look-alikes."""
        self._sought = {depth: sought for depth, sought in self._sought.items() if self._found_at(sought.addresses)}
        addresses: list[str] = []
        for step, keys in self._keys_in_both_formats() if self._sought else ():
            sought = self._sought[step.place.depth]
            sought.keys.append(keys)
            sought.addresses += keys.addresses
            addresses += keys.addresses
        for sought in self._sought.values():
            for record in self._found_at(sought.addresses):
                addresses += kept_of(record).joined
        return addresses

    def match(self, step: Step, earlier_reasoning_digest: str, earlier: Sequence[Match]) -> Match | None:
        sought = self._sought.get(step.place.depth)
        if not (sought and self._search.is_complete):
            return None
        self._note_proven(earlier)
        if replies := self._by_tickets(sought):
            return self._copied(TICKET, step, replies, [], earlier_reasoning_digest)
        if (replies := self._by_call_ids(sought)) and self._is_beside_its_thought_if_needed(step, replies):
            return self._unless_deleted(CALL_ID, step, replies, [], earlier_reasoning_digest)
        if twins := self._by_inputs(sought):
            return self._unless_deleted(SAME_INPUTS, step, twins[-1:], twins[:-1], earlier_reasoning_digest)
        return None

    def _keys_in_both_formats(self) -> Iterator[tuple[Step, Keys]]:
        history = self._history
        steps = {history.replies[depth]: sought.step for depth, sought in self._sought.items()}
        readings = [history.messages]
        # Both formats counted the client's own thoughts as inputs. It may have begun to bring those since.
        if history.brings_thoughts:
            readings.append(self._messages_without_brought_thoughts())
        for messages in readings:
            yield from format1.Trace(messages, self._scope_1, history.scope.chat).keys_of(steps)
            yield from format2.Trace(messages, self._scope_2, history.tools, history.request.time).keys_of(steps)

    def _messages_without_brought_thoughts(self) -> list[Message]:
        messages = list(self._history.messages)
        for at, step in zip(self._history.replies, self._history.steps, strict=True):
            messages[at] = replace(step.message, thoughts=step.other_thoughts)
        return messages

    def _found_at(self, addresses: Iterable[str]) -> list[Record]:
        records = (record for address in addresses for record in self._search.found.get(address, ()))
        return list({record.id: record for record in records if record.older}.values())

    def _note_proven(self, earlier: Sequence[Match]) -> None:
        for match in earlier[self._matches_counted :]:
            for reply in match.replies:
                self._proven.update(reply.contents.replaces)
        self._matches_counted = len(earlier)

    @cached_property
    def _brings_tickets(self) -> bool:
        return any(step.brought.tickets for step in self._history.steps)

    def _is_from_this_model(self, record: Record) -> bool:
        target = self._history.target
        source_1 = digest(self._scope_1, target.path.rstrip("/"), target.model, size=16)
        return record.source in (self._history.source, source_1)

    # The three proofs.

    def _by_tickets(self, sought: _Sought) -> list[OldReply]:
        """The replies that the message's tickets open. There are several if the client has made one message of them."""
        records, tickets = self._found_at(sought.ticket_addresses), sought.step.brought.tickets
        return [reply for record in records if (reply := format2.open_strong_lock(record, tickets))]

    def _by_call_ids(self, sought: _Sought) -> list[OldReply]:
        """The replies that the message's call ids open.

        An id may be a hash of the call, so no other reply may have it.
        """
        found = self._search.found
        has_an_old_rival = any(len(self._found_at(addresses)) > 1 for addresses in sought.call_addresses)
        has_an_unreadable_rival = any(found.get(address) == [] for address in chain(*sought.call_addresses))
        has_a_new_rival = any(key.address in found for key in sought.step.call_keys)
        if has_an_old_rival or has_an_unreadable_rival or has_a_new_rival:
            return []
        records = self._found_at(chain(*sought.call_addresses))
        return [reply for record in records if (reply := self._open_by_call_id(sought, record))]

    def _is_beside_its_thought_if_needed(self, step: Step, replies: list[OldReply]) -> bool:
        shown, brought = without_spaces("".join(reply.shown for reply in replies)), without_spaces(step.brought.text)
        return not step.ids_may_be_digests or (bool(brought) and brought == shown)

    def _open_by_call_id(self, sought: _Sought, record: Record) -> OldReply | None:
        """Opens a record by a call id. Once its turn is over, an id is proof only with the question."""
        kept = kept_of(record)
        has_its_question = any(question in kept.questions for keys in sought.keys for question in keys.questions)
        if not (has_its_question or self._history.is_in_the_running_turn(sought.step)):
            return None
        secrets = [secret for keys in sought.keys for secret in keys.call_secrets]
        if kept.format == 2:
            return format2.open_strong_lock(record, secrets)
        return format1.open_with(record, secrets) if sought.looks_like(record) else None  # its secret may lack the call

    def _by_inputs(self, sought: _Sought) -> list[OldReply]:
        """The replies that were made from the same inputs as the message. The best is last."""
        step, replies, doubtful = sought.step, [], set()
        exact = [secret for keys in sought.keys for secret in keys.input_secrets]
        clockless = [secret for keys in sought.keys for secret in keys.clockless_secrets]
        for record in filter(sought.looks_like, self._found_at(sought.addresses)):
            with_its_clock = self._open_by_inputs(sought, record, exact)
            reply = with_its_clock or self._open_by_inputs(sought, record, clockless)
            if reply and self._holds_its_earlier_reasoning(step, record):
                replies.append(reply)
                if self._shows_other_inputs(reply, ignores_clocks=not with_its_clock):
                    doubtful.add(record.id)
        if thought := without_spaces(step.brought.text):
            replies = [reply for reply in replies if without_spaces(reply.shown) == thought] or replies
        doubtful.update(_ids_of_doubtful_twins(replies))
        replies = [reply for reply in replies if reply.record.id not in doubtful]
        return sorted(replies, key=lambda reply: (self._is_from_this_model(reply.record), reply.record.created))

    def _open_by_inputs(self, sought: _Sought, record: Record, secrets: Sequence[str]) -> OldReply | None:
        if kept_of(record).format == 1:
            return format1.open_with(record, secrets)
        start = sought.step.place.turn_start
        asked = self._history.messages[start - 1].text if start else ""
        return format2.open_weak_lock(record, secrets, format2.answer_secret(self._scope_2, sought.shape, asked))

    def _holds_its_earlier_reasoning(self, step: Step, record: Record) -> bool:
        """Whether the request holds the reasoning that was in the reply's prompt, and so among its inputs."""
        kept = kept_of(record)
        if kept.format == 1 and self._search.as_fused(step):  # it names only the step that the client has dropped
            return True
        return all(id in self._proven or id in self._joined_ids(step, record) for id in kept.parents)

    def _shows_other_inputs(self, reply: OldReply, ignores_clocks: bool) -> bool:
        """Whether its reasoning names what the request nowhere holds, of a kind that its digests leave out."""
        if reply.kept.format == 1:  # it recorded no tools, dates or times
            patterns = [_IDENTIFIERS_AND_DATES, format1.MOMENTS] if ignores_clocks else [_IDENTIFIERS_AND_DATES]
        else:  # it recorded no offset from UTC, so what it took for a clock may have been an appointment
            patterns = [format2.TIMES] if ignores_clocks else []
        reasoning = text_of(reply.thoughts)
        return any(name not in self._all_text for pattern in patterns for name in pattern.findall(reasoning))

    @cached_property
    def _all_text(self) -> str:
        texts = [dumps(self._history.tools)]
        for message in self._history.messages:
            texts.append(message.text)
            texts += [f"{call.id} {call.name} {call.arguments}" for call in message.calls]
        texts += [step.brought.text for step in self._history.steps]
        return " ".join(texts)

    # What was proven.

    def _unless_deleted(
        self, proof: str, step: Step, replies: list[OldReply], twins: list[OldReply], earlier_reasoning_digest: str
    ) -> Match:
        last = replies[-1]
        has_lost_its_ticket = last.kept.has_ticket and not step.brought.tickets
        if has_lost_its_ticket and self._brings_tickets and self._is_from_this_model(last.record):
            return Match(why_missed=reasons.THOUGHT_DELETED)  # a ticket goes only with its thought
        if len(replies) == 1:
            replies = [*self._joined_replies(step, last), last]
        return self._copied(proof, step, replies, twins, earlier_reasoning_digest)

    def _joined_ids(self, step: Step, record: Record) -> Sequence[str]:
        kept = kept_of(record)
        is_apart = kept.is_fusable and not self._search.as_fused(step)
        return () if is_apart else kept.joined

    def _joined_replies(self, step: Step, last: OldReply) -> list[OldReply]:
        """The replies that a message was made of.

        Where the client has made one message of several replies, the last of them holds the keys of the others.
        """
        keys = last.contents.get("keys_of", {})
        records = self._found_at(self._joined_ids(step, last.record))
        opened = [format2.open_with_key(record, bytes.fromhex(keys.get(record.id, ""))) for record in records]
        return [reply for reply in opened if reply]

    def _copied(
        self, proof: str, step: Step, replies: list[OldReply], twins: list[OldReply], earlier_reasoning_digest: str
    ) -> Match:
        """Files an old reply anew, in today's format.

        The old record stays, as it may be another chat's too. Its prefix is not copied, as it counted reasoning.
        """
        last, is_secret = replies[-1], proof != SAME_INPUTS
        contents = Contents(
            reasoning=originals(reduce(join_thoughts, [reply.thoughts for reply in replies])),
            why_empty=last.contents.get("why_empty", ""),
            replaces=[reply.record.id for reply in (*replies, *twins)],
            loop=last.kept.loop,
            lesson=last.kept.lesson,
            memo=last.contents.get("memo"),
        )
        as_replied = (self._search.as_fused(step) or step).with_thought("".join(reply.shown for reply in replies))
        if proof != CALL_ID:  # another old record may have the same ids, and the copy's keys would not show that
            as_replied = as_replied.with_calls([replace(call, id=str(n)) for n, call in enumerate(step.message.calls)])
        old = last.record
        id, inputs = digest("copy", old.id), None if is_secret else earlier_reasoning_digest
        copy, contents = file_reply(id, self._history, as_replied, contents, inputs)
        if not self._is_from_this_model(old):  # a copy would pass for this model's
            return Match(proof, [Opened(old, contents)], has_unguessable_key=is_secret)
        record = replace(
            copy, created=old.created, user=old.user, chat=old.chat, had_reasoning=bool(contents.reasoning)
        )
        self.copies.append(record)
        return Match(proof, [Opened(record, contents)], has_unguessable_key=is_secret)


def _ids_of_doubtful_twins(replies: list[OldReply]) -> list[str]:
    """Those of format 1, if they differ. Their inputs may have differed unrecorded, so nothing tells whose is whose."""
    oldest = [reply for reply in replies if reply.kept.format == 1]
    return [reply.record.id for reply in oldest] if len({dumps(reply.contents) for reply in oldest}) > 1 else []
