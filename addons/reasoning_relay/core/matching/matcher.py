"""Tries each message's keys on the records that were found, in one pass. A miss is always better than a guess."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from .. import reasons
from ..model import text_of
from ..offload import let_other_threads_run
from ..open_webui.replies import results_of_fused_steps, without_spaces
from ..wire.jsontext import hash_value
from .history import History
from .keys import CALL_ID, CHAT_ID, SAME_INPUTS, Inputs, Key, Step, signature_addresses, ticket_key
from .placing import unopened_record_of
from .record import TWINS, Found, Opened, Record
from .scope import digest

# In the order of `Step.hints`.
_DIFFERENCES = (
    *(reasons.QUESTION_DIFFERS, reasons.EARLIER_DIFFERS, reasons.SYSTEM_DIFFERS, reasons.TOOLS_DIFFER),
    *(reasons.EARLIER_REASONING_UNPROVEN, reasons.DOCUMENTS_DIFFER),
)


@dataclass(slots=True)
class Match:
    """What the store knows of one assistant message."""

    proof: str = ""  # the name of the key that has opened its reply
    replies: Sequence[Opened] = ()  # several if the client has merged their calls into one message
    twins: Sequence[Opened] = ()  # others that the same key has opened
    has_unguessable_key: bool = False  # no stranger could have the key by chance
    why_missed: str = ""  # set if no key has opened a reply
    unopened: Record | None = None  # its record, if that is known all the same
    is_as_shown: bool = False  # the message has the thought that its reply has shown, or neither has one

    @property
    def record(self) -> Record | None:
        return self.replies[-1].record if self.replies else self.unopened


# It gets a step, the digest of the reasoning before it, and the matches before it.
type Fallback = Callable[[Step, str, Sequence[Match]], Match | None]


@dataclass
class Search:
    """What the store has given for one history."""

    history: History
    found: Found = field(default_factory=dict)
    is_complete: bool = True
    _used: set[str] = field(default_factory=set)  # the ids of the records that have been matched

    def likeliest_addresses(self) -> list[str]:
        """The addresses of each message's best key. Most requests need no more."""
        return [address for step in self.history.steps for address in step.best_addresses()]

    def doubtful_steps(self) -> list[Step]:
        return [step for step in self.history.steps if not (self.is_complete and self._has_one_candidate(step))]

    def _has_one_candidate(self, step: Step) -> bool:
        for address in step.best_addresses():
            if len(self.found.get(address, ())) != 1:
                return False
        if not step.has_long_thought and not self._is_likely_to_open(step):
            return False
        return not self.as_fused(step)

    def _is_likely_to_open(self, step: Step) -> bool:
        """Whether the one record of a message with no long thought is likely to open.

        If not, other addresses must find or place it.
        """
        if step.call_keys:
            # Earlier reasoning is an input too, but is not known yet. Most chats have none that counts as one.
            likely_inputs = step.inputs("", self.history.next_place.documents) if step.ids_may_be_digests else []
            return self._by_call_ids(step, likely_inputs) is not None
        return not step.thought.address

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
        """A match for each assistant message. And before each, and after the last, a digest of the earlier reasoning.

        That is the reasoning in the prompt which was not itself made from the prompt. It counts as an input.
        """
        matches: list[Match] = []
        earlier_digests = [""]
        for step in self.history.steps:
            let_other_threads_run(step.place.depth)
            earlier_reasoning_digest = earlier_digests[-1]
            inputs = step.inputs(earlier_reasoning_digest, self.history.next_place.documents)
            match = (
                self._by_secret(step, inputs)
                or self._by_fused_inputs(step, earlier_reasoning_digest)
                or self._by_inputs(step, inputs)
            )
            match = (
                match
                or (fallback and fallback(step, earlier_reasoning_digest, matches))
                or self._missed(step, earlier_reasoning_digest)
            )
            if match.replies and match.replies[-1].contents.is_continued:
                match = self._with_first_half(step, match)
            match.is_as_shown = is_as_shown(step, match)
            if not match.is_as_shown and (writer := self._other_model_that_wrote(step, match)):
                match = Match(why_missed=reasons.ANOTHER_MODEL, unopened=writer, is_as_shown=True)
            earlier_digests.append(self._earlier_reasoning_after(step, match, inputs, earlier_reasoning_digest))
            matches.append(_unless_used(match, self._used))
        return matches, earlier_digests

    def _other_model_that_wrote(self, step: Step, match: Match) -> Record | None:
        """Another model's record with the message's thought, if that would pass for an edit of this model's twin."""
        if match.proof not in (SAME_INPUTS, CHAT_ID) or not step.thought.address:
            return None
        record = unopened_record_of(step, self.history, self.found)
        is_anothers = record and step.may_have_the_thought_of(record) and not self.history.is_from_this_model(record)
        return record if is_anothers else None

    def _missed(self, step: Step, earlier_reasoning_digest: str) -> Match:
        unopened = unopened_record_of(step, self.history, self.found)
        return Match(why_missed=self._why_missed(step, earlier_reasoning_digest), unopened=unopened)

    def _by_secret(self, step: Step, inputs: list[Inputs]) -> Match | None:
        """Tries the message's unguessable keys, the best first.

        None counts while the store cannot be read, as a rival claim may be hidden.
        """
        if not self.is_complete:
            return None
        for ticket in reversed(step.brought.tickets):
            if match := self._by_key(step, ticket_key(ticket)):
                return match
        if step.has_long_thought and (match := self._by_key(step, step.thought)):
            return match
        if match := self._by_call_ids(step, inputs):
            return match
        chat_key = step.chat_key
        return self._by_key(step, chat_key) if chat_key else None

    def _by_key(self, step: Step, key: Key) -> Match | None:
        opened = _alike(step, self._open(key)) if key.proof == CHAT_ID else self._open(key)
        if len(opened) == 1:
            return Match(key.proof, opened, (), has_unguessable_key=True)
        if not opened or self._is_void(key, opened):
            return None
        *twins, best = self._best_last(step, opened)
        return Match(key.proof, [best], twins, has_unguessable_key=True)

    def _by_call_ids(self, step: Step, inputs: list[Inputs]) -> Match | None:
        """Tries the message's call ids.

        They lead to several replies if the client has merged those into one message.
        """
        matches = [
            match
            for key in step.call_keys
            if (match := self._by_key(step, key)) and self._agrees_with_the_question(step, match.replies[0])
        ]
        if not matches:
            return None
        replies = list({match.replies[0].record.id: match.replies[0] for match in matches}.values())
        if step.ids_may_be_digests:
            replies = self._with_a_second_proof(step, replies, inputs)
        return Match(CALL_ID, replies, matches[-1].twins, has_unguessable_key=True) if replies else None

    def _with_a_second_proof(self, step: Step, replies: list[Opened], inputs: list[Inputs]) -> list[Opened]:
        """The replies that the message's thought proves too, or in a running turn its inputs."""
        if step.thought.address and _has_the_thought_of(step, replies):
            return replies
        if not self.history.is_in_the_running_turn(step):
            return []
        return [reply for reply in replies if step.was_made_from(reply.contents, inputs)]

    def _agrees_with_the_question(self, step: Step, reply: Opened) -> bool:
        """Whether a reply that a call id has opened had the same question, since an id may be a hash of the call.

        In mid-turn the question may be rewritten.
        """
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
                if opened := _alike(step, opened):
                    *twins, best = self._best_last(step, opened)
                    return Match(SAME_INPUTS, [best], twins)
        return None

    def as_fused(self, step: Step) -> Step | None:
        at = self.history.replies[step.place.depth]
        results = results_of_fused_steps(self.history.messages, at)
        return None if results is None else step.at(self.history.fused_place(step.place, at + 1 + results))

    def _by_fused_inputs(self, step: Step, earlier_reasoning_digest: str) -> Match | None:
        if not (fused := self.as_fused(step)):
            return None
        for inputs in fused.inputs(earlier_reasoning_digest, self.history.next_place.documents):
            opened = self._open(fused.exact_key(inputs))
            if opened := [one for one in opened if step.place.system.has_clocks_like(one.contents.utc_offsets)]:
                return Match(SAME_INPUTS, [self._best_last(step, opened)[-1].with_earlier])
        return None

    def _with_first_half(self, step: Step, match: Match) -> Match:
        """Adds the reasoning from before Continue, unless the client sends that half as a message of its own too."""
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
            has_its_thought = history.brings_thoughts and one.contents.shown_digest == step.thought.address
            record = one.record
            return has_its_thought, history.is_from_this_model(record), record.chat == step.scope.chat, record.created

        return sorted(twins, key=rank)

    def _earlier_reasoning_after(
        self, step: Step, match: Match, inputs: list[Inputs], earlier_reasoning_digest: str
    ) -> str:
        """The digest of the earlier reasoning, with this step's.

        Reasoning that was made from the same inputs adds nothing, so that a new twin does not undo later matches.
        """
        added = []
        for reply in match.replies if match.has_unguessable_key else ():
            is_new = not step.was_made_from(reply.contents, inputs)
            if is_new and reply.thoughts and self.history.is_from_this_model(reply.record):
                added.append(reply.reasoning_digest)
        if step.thought.address and not (match.replies and match.is_as_shown):
            added.append(step.thought.secret)
        if step.other_thoughts:
            sent = hashlib.sha256()
            hash_value(sent.update, [thought.original for thought in step.other_thoughts.values()])
            added.append(sent.hexdigest())
        return digest(earlier_reasoning_digest, *added) if added else earlier_reasoning_digest

    def _why_missed(self, step: Step, earlier_reasoning_digest: str) -> str:
        if not self.is_complete:
            return reasons.STORE_DOWN
        claims = max((self.found.get(key.address, []) for key in step.call_keys), key=len, default=[])
        if len(claims) > 1:
            return reasons.SAME_CALL_ID
        alike = claims or self.found.get(step.exact_address) or self.found.get(step.answer_address)
        if not alike:
            return reasons.NEVER_SEEN
        ours = step.hints(earlier_reasoning_digest)
        nearest = min((_differences(ours, record) for record in alike), key=_distance)
        return nearest[0] if nearest else reasons.SYSTEM_DIFFERS  # its clocks are of other time zones


def is_proven_without_its_question(step: Step, match: Match) -> bool:
    return match.proof == CALL_ID and any(reply.contents.question != step.place.question for reply in match.replies)


def is_as_shown(step: Step, match: Match) -> bool:
    if match.replies:
        return _has_the_thought_of(step, match.replies)
    return match.unopened is not None and step.may_have_the_thought_of(match.unopened)


def _has_the_thought_of(step: Step, replies: Sequence[Opened]) -> bool:
    """Whether the message has the thought that these replies have shown. Open WebUI joins those of merged replies."""
    if "".join([reply.contents.shown_digest for reply in replies]) == step.thought.address:
        return True
    if not step.thought.address:
        return False
    joined = "".join([text_of(reply.thoughts) for reply in replies])
    return joined == step.brought.text or without_spaces(joined) == without_spaces(step.brought.text)


def _alike(step: Step, opened: list[Opened]) -> list[Opened]:
    """The replies with this very answer, or else with this very thought, or else with the longest opening that fits."""
    if exact := [one for one in opened if step.answer in one.contents.answers]:
        return exact
    if step.thought.address and (same := [one for one in opened if one.contents.shown_digest == step.thought.address]):
        return same
    alike = [one for one in opened if step.begins_like(one.contents)]
    longest = max((len(one.contents.opening) for one in alike), default=0)
    return [one for one in alike if len(one.contents.opening) == longest]


def _unless_used(match: Match, used: set[str]) -> Match:
    """The match, less the replies that an earlier message has had.

    A client may split one reply's calls over several messages, and its reasoning belongs before the first.
    """
    ids = [reply.record.id for reply in match.replies]
    if not used.isdisjoint(ids):
        unused = [reply for reply in match.replies if reply.record.id not in used]
        match = replace(match, replies=unused) if unused else Match(why_missed=reasons.PART_OF_AN_EARLIER)
    used.update(ids)
    return match


def _differences(ours: list[str], record: Record) -> list[str]:
    theirs = [record.hints[at : at + 2] for at in range(0, len(record.hints), 2)]
    return [reason for reason, one, other in zip(_DIFFERENCES, ours, theirs, strict=False) if one != other]


def _distance(differences: list[str]) -> tuple[bool, int]:
    return reasons.QUESTION_DIFFERS in differences, len(differences)
