"""The wire APIs. A new one is a module, and a line in DIALECTS."""

from .base import Assembler, Dialect
from .chat import ChatCompletions
from .messages import Messages
from .ollama import OllamaChat
from .responses import Responses

__all__ = ["DIALECTS", "Assembler", "Dialect", "dialect_for"]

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
    path = path.partition("?")[0].rstrip("/")
    return next((dialect for dialect in DIALECTS.values() if path.endswith(dialect.endpoint)), None)
