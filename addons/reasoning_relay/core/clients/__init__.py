"""What the relay knows about the programs that call it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..model import Headers

# The official SDKs, by their User-Agent.
_FOLLOWS_REDIRECTS = re.compile(r"(OpenAI|Anthropic\w*)/(Python|JS) |^ollama-(python|js)/")


@dataclass(frozen=True)
class Client:
    tickets: Iterator[str] | None = None  # those to give it, if it keeps them
    follows_redirects: bool = False  # it is known to send a request again after a 307


def is_an_official_sdk(headers: Headers) -> bool:
    return bool(_FOLLOWS_REDIRECTS.search(headers.get("user-agent", "")))
