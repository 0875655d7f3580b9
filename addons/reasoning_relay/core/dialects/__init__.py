"""The APIs that the relay reads. A new one is a module, and a line in DIALECTS."""

from ..model import Object, Thoughts
from .base import Dialect, Form
from .chat import ChatCompletions
from .messages import Messages
from .ollama import OllamaChat
from .responses import Responses

__all__ = ["DIALECTS", "Dialect", "api_for", "dialect_for", "join_thoughts", "thoughts_from"]

DIALECTS: dict[str, Dialect] = {
    dialect.name: dialect for dialect in (ChatCompletions(), OllamaChat(), Responses(), Messages())
}


def dialect_for(path: str) -> Dialect | None:
    """The dialect whose chat endpoint this is."""
    path = path.partition("?")[0].rstrip("/")
    return next((dialect for dialect in DIALECTS.values() if path.endswith(dialect.endpoint)), None)


def api_for(path: str) -> Dialect | None:
    """The dialect whose API has this endpoint, for chats or anything else. The longest match wins."""
    path = path.partition("?")[0].rstrip("/")
    owners = {end: dialect for dialect in DIALECTS.values() for end in (dialect.endpoint, *dialect.other_endpoints)}
    return owners.get(max(filter(path.endswith, owners), key=len, default=""))


def thoughts_from(originals: Object) -> Thoughts:
    """Reads thoughts as the store and fixtures hold them."""
    forms = _all_forms()
    return {name: forms[name].thought(original) for name, original in originals.items() if name in forms}


def join_thoughts(first: Thoughts, second: Thoughts) -> Thoughts:
    """The reasoning of a message that the client has made of two replies."""
    forms = _all_forms()
    both = {name: forms[name].join(first[name].original, second[name].original) for name in first if name in second}
    return {**first, **second, **thoughts_from(both)}


def _all_forms() -> dict[str, Form]:
    return {form.name: form for dialect in DIALECTS.values() for form in dialect.forms}
