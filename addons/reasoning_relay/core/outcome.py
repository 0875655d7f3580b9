"""How a response ended, and what it cost."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .lessons import Lesson
from .model import Headers, Json, Object, Reply, Response
from .wire.jsontext import integer, mapping

_CACHED = ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
# On Messages, `input_tokens` leaves out what the cache gave or took. The last is Ollama's.
_PARTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "prompt_eval_count")


@dataclass
class Outcome:
    """How a response ended. The reader, the delivery and the healer each fill in their part."""

    status: int = 0  # the provider's; 0 if it never answered
    headers: Headers = field(default_factory=dict)
    clean: bool = False  # the body ended as HTTP says, and was not cut
    client_left: bool = False  # it was the client that cut it
    fault: str = ""  # why the relay stopped reading it
    chunks: Sequence[bytes] = ()  # the provider's body, decompressed, if it was to be kept
    delivered: Response | None = None  # likewise, if the client got something else
    first_token: float | None = None  # seconds after the request
    replies: Sequence[Reply] = ()
    unfinished: str = ""  # reasoning that broke off, and so is in no reply
    refusal: str = ""  # the words in which the model declined to answer
    why_incomplete: str = ""  # if the API says that apart from the finish reason
    ended: bool = False  # the events said that the replies are whole
    error: Json = None  # one that came inside a 200
    usage: Object = field(default_factory=dict)
    stored: Sequence[str] = ()  # the ids of the records that were made of the replies
    follows_redirects: bool = False  # as far as is known of the client
    complaint: str = ""  # what a refusal meant, if the next try will differ
    lesson: Lesson | None = None  # what the next try is to have
    advice: str = ""  # for the operator, about that refusal, or about a retry that has passed

    @property
    def is_a_success(self) -> bool:
        return 200 <= self.status < 300

    @property
    def holds_a_reply(self) -> bool:
        """Whether it holds a reply, or at least its beginning, or the reason why there is none."""
        return bool(self.replies or self.unfinished or self.refusal or self.why_incomplete)

    @property
    def broke_off(self) -> bool:
        return self.is_a_success and bool(self.error or not (self.ended or self.fault))


class PromptTokens(NamedTuple):
    total: int
    cached: int | None  # None if the provider does not say


def prompt_tokens(usage: Object) -> PromptTokens:
    """The counts of prompt tokens, from a usage in any API's words."""
    counts = usage | mapping(usage.get("prompt_tokens_details")) | mapping(usage.get("input_tokens_details"))
    total = integer(counts.get("prompt_tokens")) or sum(integer(counts.get(part)) for part in _PARTS)
    cached = [count for name in _CACHED if type(count := counts.get(name)) is int and count >= 0]
    return PromptTokens(max(total, 0), max(cached, default=None))


def completion_tokens(usage: Object) -> int:
    return max(integer(usage.get(name)) for name in ("completion_tokens", "output_tokens", "eval_count"))
