"""What a provider's usage says of the prompt, in any API's words."""

from typing import NamedTuple

from ..model import Object
from ..wire.jsontext import integer, mapping

_CACHED = ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
# On Messages, `input_tokens` leaves out what the cache gave or took. The last is Ollama's.
_PARTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "prompt_eval_count")


class PromptTokens(NamedTuple):
    total: int
    cached: int | None  # None if the provider does not say


def prompt_tokens(usage: Object) -> PromptTokens:
    counts = usage | mapping(usage.get("prompt_tokens_details")) | mapping(usage.get("input_tokens_details"))
    total = integer(counts.get("prompt_tokens")) or sum(integer(counts.get(part)) for part in _PARTS)
    cached = [count for name in _CACHED if type(count := counts.get(name)) is int and count >= 0]
    return PromptTokens(max(total, 0), max(cached, default=None))
