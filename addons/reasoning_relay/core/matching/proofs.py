"""The tests that show a message with no ticket to be a stored reply. docs/matching.md gives the reasons for each.

A test returns HOLDS, or why it failed, or None if it has no bearing on this message and record.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..open_webui.replies import results_of_fused_steps
from .fingerprint import fingerprint, is_long
from .history import History, step_secret
from .place import Place
from .record import TWINS, Found, Record
from .seal import Recalled, unlock

HOLDS = ""  # there is no reason against it
NEVER_SEEN = "never seen"
SAME_ANSWER = "another chat got the same answer"
SAME_QUESTION = "another chat asked the same at this point"
STORE_DOWN = "the store cannot be read"
QUESTION_DIFFERS = "the question differs"
SYSTEM_DIFFERS = "the system prompt differs"
TOOLS_DIFFER = "the tools differ"
EARLIER_DIFFERS = "an earlier message differs"
DOCUMENTS_DIFFER = "the documents around the question differ"
GIVEN_UNPROVEN = "it was made from reasoning that is not proven here"


@dataclass
class Case:
    """One assistant message, and what is known when it is judged."""

    history: History
    at: int
    found: Found
    is_complete: bool = True  # `found` has all that the store has under its keys
    parents: Sequence[Recalled] = ()  # what a secret shows the reply before it to be
    proven: Collection[str] = ()  # the ids of all records that earlier messages may be
    length: int | None = None  # how much of its text is judged, if the rest may be a filter's footer

    @cached_property
    def place(self) -> Place:
        return self.history.place(self.at)

    @cached_property
    def text(self) -> str:
        return self.history.text(self.at)[: self.length]

    @cached_property
    def shape(self) -> str:
        if self.length is None:
            return self.history.shape(self.at)
        return fingerprint(self.text, self.history.messages[self.at].calls)

    @cached_property
    def text_shape(self) -> str:
        return fingerprint(self.text, ()) if self.history.messages[self.at].calls else self.shape

    @cached_property
    def fused_results(self) -> int | None:
        return results_of_fused_steps(self.history.messages, self.at)

    @cached_property
    def shape_key(self) -> str:
        return self.history.shape_key(self.shape)

    @cached_property
    def place_key(self) -> str:
        return self.history.place_key(self.place)

    @cached_property
    def text_key(self) -> str:
        return self.history.shape_key(self.text_shape) if self.history.messages[self.at].calls else self.shape_key

    @cached_property
    def answer_key(self) -> str:
        return self.history.answer_key(self.place, self.shape)

    @property
    def keys(self) -> set[str]:
        """Those under which its record, and any rival, would be."""
        return {self.shape_key, self.place_key} | ({self.text_key} if self.text else set())

    @property
    def is_crowded(self) -> bool:
        """Whether the store may have more records that look like it than it has given."""
        return len(self.found.get(self.shape_key, ())) >= TWINS

    @cached_property
    def narrower_keys(self) -> list[str]:
        """Each finds some of the records under `shape_key`. They are needed only if it is crowded."""
        history, place = self.history, self.place
        keys = [self.answer_key, *history.inputs_keys(self.shape, place.inputs, place.inputs.earlier)]
        if self.fused_results is not None:
            keys += history.inputs_keys(self.shape, place.inputs, place.without_steps(self.fused_results))
        return keys + ([history.chat_key(self.shape)] if history.scope.chat else [])

    @cached_property
    def format1_keys(self) -> list[str]:
        old = self.history.old_places[self.at]
        return [old.exact_key(self.shape, later) for later in {None, self.fused_results}]

    def unlock(self, record: Record) -> Recalled | None:
        """By the message's own text and question, or else as a step after the reply before it."""
        history = self.history
        memo = history.text_secret_memo(self.shape, self.place)  # it spares spelling out the secret again
        by_text = record.unlocked.get(memo) or unlock(record, history.text_secret(self.shape, self.place), memo)
        as_a_step = (unlock(record, step_secret(parent.key)) for parent in self.parents)
        return by_text or next(filter(None, as_a_step), None)

    def looks_like(self, record: Record) -> bool:
        return self.shape_key in record.keys

    def is_fused(self, record: Record) -> bool:
        """Whether the record is the last of several steps that the client has made this message of."""
        if self.fused_results is None:
            return False
        if record.format1:
            return self.history.old_places[self.at].exact_key(self.shape, self.fused_results) in record.keys
        return record.fused_earlier == self.place.without_steps(self.fused_results)

    def has_question(self, record: Record) -> bool:
        if record.format1:
            newest = next((message.text for message in reversed(self.history.messages) if message.role == "user"), "")
            return self.history.old_places[self.at].has_question(record.format1, self.place.question, newest.strip())
        return record.question == self.place.inputs.question

    def found_under(self, key: str) -> list[Record]:
        """A narrower key has been looked up only if `shape_key` did not give all of its records."""
        if key in self.found:
            return self.found[key]
        return [record for record in self.found.get(self.shape_key, ()) if key in record.keys]

    def why_doubtful(self, record: Record, key: str, reason: str) -> str:
        """`reason` if a record under this key came from other inputs, since that may be the asker's own."""
        twins = self.found_under(key)
        if not self.is_complete:
            return STORE_DOWN
        is_alone = 0 < len(twins) < TWINS and all(_had_the_same_inputs(twin, record) for twin in twins)
        return HOLDS if is_alone else reason


def _had_the_same_inputs(one: Record, other: Record) -> bool:
    if one.id == other.id:
        return True
    return bool(one.inputs and other.inputs and one.inputs.are_those_of(other.inputs) and one.given == other.given)


def by_chat_id(case: Case, record: Record) -> str | None:
    if not record.chat or record.chat != case.history.scope.chat:
        return None
    if not case.has_question(record):
        return QUESTION_DIFFERS
    # The same words can answer two turns of one chat.
    return HOLDS if record.depth == case.place.depth or record.previous == case.place.previous else EARLIER_DIFFERS


def by_following_a_secret(case: Case, record: Record) -> str | None:
    if all(record.parent != parent.record.id for parent in case.parents):
        return None
    if not case.has_question(record):
        return QUESTION_DIFFERS
    if record.results != case.place.results:
        return EARLIER_DIFFERS
    if record.format1:  # those were not filed by place
        return case.why_doubtful(record, case.shape_key, SAME_ANSWER)
    if reason := case.why_doubtful(record, case.place_key, SAME_QUESTION):
        return reason
    # The asker's own reply may have had its question changed by a filter.
    return case.why_doubtful(record, case.answer_key, SAME_ANSWER) if case.found_under(case.answer_key) else HOLDS


def by_own_long_text(case: Case, record: Record) -> str | None:
    key, messages = case.text_key, case.history.messages
    is_own = (
        is_long(case.text, messages[: case.at], messages[case.at].text) if record.format1 else record.has_own_long_text
    )
    if not is_own or key not in record.keys or case.length:
        return None
    return case.why_doubtful(record, key, SAME_ANSWER) if case.has_question(record) else QUESTION_DIFFERS


def by_same_inputs(case: Case, record: Record) -> str:
    if reason := why_inputs_differ(case, record):
        return reason
    if record.format1 and case.is_fused(record):  # it names only the step before it, which the client has dropped
        return HOLDS if len(case.proven) >= case.place.depth else GIVEN_UNPROVEN
    comes_with_it = record.joined if case.is_fused(record) or not record.fused_earlier else ()
    return HOLDS if all(id in case.proven or id in comes_with_it for id in record.given) else GIVEN_UNPROVEN


def why_inputs_differ(case: Case, record: Record) -> str:
    """Why the request cannot be said to hold the record's prompt, leaving aside the reasoning that was put into it."""
    if record.format1:
        return _why_format1_inputs_differ(case, record)
    theirs, ours = record.inputs, case.place.inputs
    if not case.has_question(record):
        return QUESTION_DIFFERS
    if not theirs or (theirs.earlier != ours.earlier and not case.is_fused(record)):
        return EARLIER_DIFFERS
    if not ours.has_system_prompt_of(theirs):
        return SYSTEM_DIFFERS
    if theirs.tools != ours.tools:
        return TOOLS_DIFFER
    return HOLDS if not theirs.documents or case.history.documents.issuperset(theirs.documents) else DOCUMENTS_DIFFER


def _why_format1_inputs_differ(case: Case, record: Record) -> str:
    assert record.format1
    old = case.history.old_places[case.at]
    if not old.holds(record.format1) and set(case.format1_keys).isdisjoint(record.keys):
        return EARLIER_DIFFERS if case.has_question(record) else QUESTION_DIFFERS
    # Twins that seem to have had one prompt may have had other tools, or other dates in it.
    own_keys = set(record.keys) & set(case.format1_keys)
    twins = {twin.id: twin for key in (case.shape_key, *case.format1_keys) for twin in case.found.get(key, ())}
    rivals = [twin for twin in twins.values() if twin.format1 == record.format1 or own_keys.intersection(twin.keys)]
    if any(rival.payload != record.payload for rival in rivals):
        return SAME_ANSWER
    return HOLDS if case.is_complete else STORE_DOWN


class Proof(NamedTuple):
    name: str
    test: Callable[[Case, Record], str | None]
    is_secret: bool  # a stranger could not pass it by chance, so it also vouches for the replies beside it


PROOFS = (
    Proof("chat id", by_chat_id, True),
    Proof("follows a secret", by_following_a_secret, True),
    Proof("own long text", by_own_long_text, True),
    Proof("same inputs", by_same_inputs, False),
)
