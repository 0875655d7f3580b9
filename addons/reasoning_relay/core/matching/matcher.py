"""Tries each message's keys on the records that were found, in one pass. A miss is always better than a guess."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from .. import reasons
from ..offload import let_other_threads_run
from ..open_webui.replies import results_of_fused_steps, without_spaces
from ..open_webui.thoughts import DETAILS
from ..wire.jsontext import hash_value
from .history import History
from .keys import CALL_ID, CHAT_ID, SAME_INPUTS, THOUGHT, Inputs, Key, Step, signature_addresses, ticket_key
from .record import TWINS, Found, Opened, Record
from .scope import digest

# In the order of `Step.hints`.
_DIFFERENCES = (
    *(reasons.QUESTION_DIFFERS, reasons.EARLIER_DIFFERS, reasons.SYSTEM_DIFFERS, reasons.TOOLS_DIFFER),
    *(reasons.PRIOR_UNPROVEN, reasons.DOCUMENTS_DIFFER),
)


@dataclass(slots=True)
class Match:
    why: str  # the proof, or why the message gets no stored reasoning
    replies: Sequence[Opened] = ()  # several if the client has merged their calls into one message
    twins: Sequence[Opened] = ()  # others that the same key has opened
    is_secret: bool = False  # no stranger could have the key by chance
    is_withheld: bool = False  # the user has edited or deleted the thought

    @property
    def usable(self) -> Sequence[Opened]:
        return () if self.is_withheld else self.replies


type Fallback = Callable[[Step, str, Sequence[Match]], Match | None]  # it also gets `prior`, and the earlier matches


@dataclass
class Search:
    """What the store has given for one history."""

    history: History
    found: Found = field(default_factory=dict)
    is_complete: bool = True
    _used: set[str] = field(default_factory=set)  # the ids of the records that have been matched

    def likeliest_addresses(self) -> list[str]:
        """For each message, those of its best key. Most requests need no more."""
        return [address for step in self.history.steps for address in step.best_addresses()]

    def doubtful_steps(self) -> list[Step]:
        return [step for step in self.history.steps if not (self.is_complete and self._has_one_candidate(step))]

    def _has_one_candidate(self, step: Step) -> bool:
        for address in step.best_addresses():
            if len(self.found.get(address, ())) != 1:
                return False
        may_be_another_models = step.thought.address and not (step.has_long_thought or step.call_keys)
        return not (may_be_another_models or self.as_fused(step))

    def all_addresses(self, steps: Sequence[Step]) -> list[str]:
        addresses = []
        for step in steps:
            let_other_threads_run(step.place.depth)
            addresses += [key.address for key in step.secret_keys]
            addresses += [step.exact_address, step.prompt_address, step.answer_address, step.exchange_address]
            addresses += signature_addresses(step.message.thoughts)
            addresses += [fused.exact_address] if (fused := self.as_fused(step)) else []
        return addresses

    def matches(self, fallback: Fallback | None = None) -> tuple[list[Match], list[str]]:
        """A match for each assistant message. And before each, and after the last, a digest of the prior reasoning.

        That is the reasoning in the prompt which was not itself made from the prompt. It counts as an input.
        """
        matches: list[Match] = []
        priors = [""]
        for step in self.history.steps:
            let_other_threads_run(step.place.depth)
            prior = priors[-1]
            inputs = step.inputs(prior, self.history.next_place.documents)
            match = self._by_secret(step) or self._by_fused_inputs(step, prior) or self._by_inputs(step, inputs)
            match = match or (fallback and fallback(step, prior, matches)) or Match(self._why_missed(step, prior))
            if match.replies and match.replies[-1].contents.is_continued:
                match = self._with_first_half(step, match)
            priors.append(self._prior_after(step, match, inputs, prior))
            matches.append(_unless_used(match, self._used))
        return matches, priors

    def has_another_models_thought(self, step: Step, match: Match) -> bool:
        """A short thought has no address, as whoever has the store could test guesses at it. So its answer tells."""
        if step.has_long_thought:
            return match.why != THOUGHT and self._has_only_other_models(step.thought.address)
        is_accounted_for = match.is_secret or any(one.contents.shown == step.thought.address for one in match.replies)
        if is_accounted_for or not step.thought.address:
            return False
        records = self.found.get(step.exchange_address, ())
        return not (all(map(self.history.is_from_this_model, records)) or self._may_be_its_own(step, match))

    def _may_be_its_own(self, step: Step, match: Match) -> bool:
        """Whether this model may have given that answer too, under a prompt or an API key that has changed since."""
        to_this_question = self.found.get(step.exchange_address, [])
        in_this_scope = self.found.get(step.answer_address, [])  # a filter may have changed its question
        if step.call_keys:  # a reply in this scope would have been found by its id
            if any(key.address in self.found for key in step.call_keys):
                return True
            ruled_out = {one.id for one in in_this_scope}
        elif max(len(to_this_question), len(in_this_scope)) >= TWINS:  # more may be out of sight
            return True
        else:
            ruled_out = {one.record.id for one in match.twins}  # these are open, and have shown another thought
        own = [one.id for one in (*to_this_question, *in_this_scope) if self.history.is_from_this_model(one)]
        return any(id not in ruled_out and id not in self._used for id in own)

    def _has_only_other_models(self, address: str) -> bool:
        records = self.found.get(address, ())
        return bool(records) and not any(map(self.history.is_from_this_model, records))

    def has_outdated_details(self, step: Step) -> bool:
        """For a message that no key has opened: its details are a stored reply's, and do not hold its thought."""
        thoughts = step.message.thoughts
        if not (self.history.is_open_webui and any(map(self.found.get, signature_addresses(thoughts)))):
            return False
        return not step.brought.text or without_spaces(thoughts[DETAILS].text) != without_spaces(step.brought.text)

    def _by_secret(self, step: Step) -> Match | None:
        """The best key comes first. No key counts while the store cannot be read, as a rival claim may be hidden."""
        if not self.is_complete:
            return None
        for ticket in reversed(step.brought.tickets):
            if match := self._by_key(step, ticket_key(ticket)):
                return match
        if step.has_long_thought and (match := self._by_key(step, step.thought)):
            return match
        if match := self._by_call_ids(step):
            return match
        chat_key = step.chat_key
        return self._by_key(step, chat_key) if chat_key else None

    def _by_key(self, step: Step, key: Key) -> Match | None:
        opened = _with_its_answer(step, self._open(key)) if key.proof == CHAT_ID else self._open(key)
        if len(opened) == 1:
            return Match(key.proof, opened, (), is_secret=True)
        if not opened or self._is_void(key, opened):
            return None
        *twins, best = self._best_last(step, opened)
        return Match(key.proof, [best], twins, is_secret=True)

    def _by_call_ids(self, step: Step) -> Match | None:
        """They lead to several replies if the client has merged those into one message."""
        matches = [
            match
            for key in step.call_keys
            if (match := self._by_key(step, key)) and self._agrees_with_the_question(step, match.replies[0])
        ]
        if len(matches) <= 1:
            return matches[0] if matches else None
        replies = {match.replies[0].record.id: match.replies[0] for match in matches}
        return Match(CALL_ID, list(replies.values()), matches[-1].twins, is_secret=True)

    def _agrees_with_the_question(self, step: Step, reply: Opened) -> bool:
        """An id may be a hash of the call, so it takes the question too. But in mid-turn that may be rewritten."""
        return reply.contents.question in ("", step.place.question) or self.history.is_in_the_running_turn(step)

    def _is_void(self, key: Key, opened: list[Opened]) -> bool:
        """Whether replies with different inputs have claimed the key, so that it is no secret."""
        is_crowded = len(self.found[key.address]) >= TWINS  # more may be out of sight
        first = set(opened[0].contents.made_from)
        return is_crowded or any(first.isdisjoint(one.contents.made_from) for one in opened)

    def _by_inputs(self, step: Step, inputs: list[Inputs]) -> Match | None:
        for key_of in (step.exact_key, step.prompt_key):
            for one in inputs:
                opened = [reply for reply in self._open(key_of(one)) if step.was_made_from(reply.contents, [one])]
                if opened := _with_its_answer(step, opened):
                    *twins, best = self._best_last(step, opened)
                    return Match(SAME_INPUTS, [best], twins)
        return None

    def as_fused(self, step: Step) -> Step | None:
        at = self.history.replies[step.place.depth]
        results = results_of_fused_steps(self.history.messages, at)
        return None if results is None else step.at(self.history.fused_place(step.place, at + 1 + results))

    def _by_fused_inputs(self, step: Step, prior: str) -> Match | None:
        if not (fused := self.as_fused(step)):
            return None
        for inputs in fused.inputs(prior, self.history.next_place.documents):
            opened = self._open(fused.exact_key(inputs))
            if opened := [one for one in opened if step.place.system.has_clocks_like(one.contents.utc_offsets)]:
                return Match(SAME_INPUTS, [self._best_last(step, opened)[-1].with_earlier])
        return None

    def _with_first_half(self, step: Step, match: Match) -> Match:
        """After Continue, unless the client sends the first half as a message of its own too."""
        at = self.history.replies[step.place.depth]
        is_apart = at and self.history.messages[at - 1].role == "assistant"
        return match if is_apart else replace(match, replies=[match.replies[-1].with_earlier])

    def _open(self, key: Key) -> list[Opened]:
        return [opened for record in self.found.get(key.address, ()) if (opened := record.open(key.secret))]

    def _best_last(self, step: Step, twins: list[Opened]) -> list[Opened]:
        if len(twins) == 1:
            return twins
        history = self.history

        def rank(one: Opened) -> tuple[bool, bool, bool, float]:
            has_its_thought = history.brings_thoughts and one.contents.shown == step.thought.address
            record = one.record
            return has_its_thought, history.is_from_this_model(record), record.chat == step.scope.chat, record.created

        return sorted(twins, key=rank)

    def _prior_after(self, step: Step, match: Match, inputs: list[Inputs], prior: str) -> str:
        """Reasoning that was made from the same inputs adds nothing. So a new twin does not undo later matches."""
        added = []
        for reply in match.replies if match.is_secret else ():
            is_new = not step.was_made_from(reply.contents, inputs)
            if is_new and reply.thoughts and self.history.is_from_this_model(reply.record):
                added.append(reply.reasoning_digest)
        if step.thought.address and not (match.replies and match.replies[-1].contents.shown == step.thought.address):
            added.append(step.thought.secret)
        if step.other_thoughts:
            sent = hashlib.sha256()
            hash_value(sent.update, [thought.original for thought in step.other_thoughts.values()])
            added.append(sent.hexdigest())
        return digest(prior, *added) if added else prior

    def _why_missed(self, step: Step, prior: str) -> str:
        if not self.is_complete:
            return reasons.STORE_DOWN
        if claims := max((len(self.found.get(key.address, ())) for key in step.call_keys), default=0):
            return reasons.SAME_CALL_ID if claims > 1 else reasons.QUESTION_DIFFERS
        if self._has_only_other_models(step.exchange_address) and not step.thought.address:
            return reasons.ANOTHER_MODEL
        alike = self.found.get(step.exact_address) or self.found.get(step.answer_address)
        if not alike:
            return reasons.NEVER_SEEN
        ours = step.hints(prior)
        nearest = min((_differences(ours, record) for record in alike), key=_distance)
        return nearest[0] if nearest else reasons.SYSTEM_DIFFERS  # its clocks are of other time zones


def is_proven_without_its_question(step: Step, match: Match) -> bool:
    return match.why == CALL_ID and any(reply.contents.question != step.place.question for reply in match.replies)


def _with_its_answer(step: Step, opened: list[Opened]) -> list[Opened]:
    """Those with this very answer, or else with the longest opening that fits."""
    if exact := [one for one in opened if step.answer in one.contents.answers]:
        return exact
    alike = [one for one in opened if step.begins_like(one.contents)]
    longest = max((len(one.contents.opening) for one in alike), default=0)
    return [one for one in alike if len(one.contents.opening) == longest]


def _unless_used(match: Match, used: set[str]) -> Match:
    """A client may split one reply's calls over several messages. The reasoning belongs before the first."""
    ids = [reply.record.id for reply in match.replies]
    if not used.isdisjoint(ids):
        unused = [reply for reply in match.replies if reply.record.id not in used]
        match = replace(match, replies=unused) if unused else Match(reasons.PART_OF_AN_EARLIER)
    used.update(ids)
    return match


def _differences(ours: list[str], record: Record) -> list[str]:
    theirs = [record.hints[at : at + 2] for at in range(0, len(record.hints), 2)]
    return [reason for reason, one, other in zip(_DIFFERENCES, ours, theirs, strict=False) if one != other]


def _distance(differences: list[str]) -> tuple[bool, int]:
    return reasons.QUESTION_DIFFERS in differences, len(differences)
