"""The wire APIs. A new one is a module, and a line in DIALECTS."""

from .base import Assembler, Dialect
from .chat import ChatCompletions
from .messages import Messages
from .ollama import OllamaChat
from .responses import Responses

__all__ = ["DIALECTS", "Assembler", "Dialect", "api_for", "dialect_for"]

DIALECTS: dict[str, Dialect] = {
    dialect.name: dialect
    for dialect in (
        ChatCompletions(),
        OllamaChat(),
        Responses(),
        Messages(),
    )
}


def dialect_for(path: str) -> Dialect | None:
    """The dialect whose chat endpoint this is."""
    path = _bare(path)
    return next((dialect for dialect in DIALECTS.values() if path.endswith(dialect.endpoint)), None)


def api_for(path: str) -> Dialect | None:
    """The dialect whose API has this endpoint, for chats or anything else. The longest match wins."""
    owners = {
        endpoint: dialect
        for dialect in DIALECTS.values()
        for endpoint in (dialect.endpoint, *dialect.other_endpoints)
        if _bare(path).endswith(endpoint)
    }
    return owners[max(owners, key=len)] if owners else None


def _bare(path: str) -> str:
    return path.partition("?")[0].rstrip("/")
