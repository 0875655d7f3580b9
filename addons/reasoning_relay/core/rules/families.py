"""Tells a maker's own model from an open one that is only named after it.

A maker's name for a model starts with the family's word, whatever route a gateway or a cloud puts before it. An open
model's name starts with its own base, or tells of weights that can be downloaded.
"""

import re
from functools import lru_cache

_DASHED_ROUTES = "anthropic|openai|google|azure|aws|bedrock|vertex|databricks|snowflake|copilot|duo-chat|fw"
# As in `openrouter/anthropic/`, `us.anthropic.`, `ft:` and `databricks-`.
_ROUTE = rf"(?:.*/)?~?(?:[a-z][a-z_-]*[.:])*?(?:(?:{_DASHED_ROUTES})[-_]+)*"
_VERSION = r"(?:[a-z]+[-. ]){0,2}(?:\d|latest|preview)"  # as in `4.5`, `opus-5` and `mini-latest`
_NAMES = {
    "gpt-oss": r"gpt[-_]oss",
    "claude": rf"claude(?:$|[-. ](?:opus|sonnet|haiku|fable|mythos|{_VERSION}))",
    "gemini": rf"gemini(?:$|[-. ](?:pro|flash|{_VERSION}))",
    "gpt": rf"(?:chat)?gpt(?:[3-9](?!all)|[-. ](?!2\b)(?:rosalind|daybreak|{_VERSION}))"
    r"|o[1-9](?:$|[-:@])|codex(?:$|-mini|-latest)",
}
FAMILIES = tuple(_NAMES)
_PATTERNS = {family: re.compile(f"{_ROUTE}(?:{name})[^/]*$") for family, name in _NAMES.items()}
# A gateway's own word before the name. Open models have capitals there, or a version, or Ollama's tag at the end.
_ALIAS = re.compile(r"[a-z]+-((?:claude|gemini|gpt-[4-9])[a-z\d.-]*)")
# Google has named one model after its size, and `1m` is the size of a context.
_PARAMETERS = r"(?<!flash-)(?<![a-z\d])(?!1m)[ae]?\d+(?:\.\d+)?[bm](?![a-z\d])"
_WEIGHTS = re.compile(rf"{_PARAMETERS}|gguf|safetensors|\bi?q\d_|distil")  # or a format, a quantisation, a teacher


@lru_cache(1024)
def family_of(model: str) -> str:
    """The family of a model, by its name: one of FAMILIES, or empty for any other model."""
    name, last_part = model[:300].lower(), model[:300].rpartition("/")[2]
    alias = _ALIAS.fullmatch(last_part)
    family = next((family for family, pattern in _PATTERNS.items() if pattern.match(alias[1] if alias else name)), "")
    is_a_makers_fine_tune = last_part.startswith("ft:")  # its owner has named the rest
    only_has_the_name = family != "gpt-oss" and not is_a_makers_fine_tune and _WEIGHTS.search(last_part.lower())
    return "" if only_has_the_name else family
