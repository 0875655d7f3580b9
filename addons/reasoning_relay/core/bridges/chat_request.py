"""How every bridge reads a Chat Completions request."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..logtext import printable
from ..model import Json, Object
from ..wire.jsontext import mapping, string
from .base import Untranslatable

ROLES = ("system", "developer", "user", "assistant", "tool")
_NEUTRAL: Object = {"n": 1, "frequency_penalty": 0, "presence_penalty": 0, "logprobs": False, "top_logprobs": 0}
_NEUTRAL |= {"logit_bias": {}, "modalities": ["text"], "temperature": 1, "top_p": 1}
_ALWAYS_READ = {"model", "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens", "tools"}
_ALWAYS_READ |= {"tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort"}


class Notes(list[str]):
    def add(self, note: str) -> None:
        if note not in self:
            self.append(note)

    def left_out(self, names: Collection[str], why: str = "") -> None:
        if names:
            self.add(f"left out {printable(', '.join(names), 200)}{why}")


def read_fields(body: Object, known: Collection[str], essential: Collection[str], notes: Notes) -> Object:
    """The fields that are set and `known`. Without an `essential` one the request would mean something else."""
    fields = {name: value for name, value in body.items() if value is not None and value != _NEUTRAL.get(name)}
    for name in fields.keys() & {"n", "functions", "function_call", *essential}:
        raise Untranslatable(name, "has no equivalent there")
    kept = {name: value for name, value in fields.items() if name in known or name in _ALWAYS_READ}
    notes.left_out([name for name in fields if name not in kept and fields[name] is not False])
    return kept


def token_limit(chat: Object) -> int | None:
    limit = chat.get("max_completion_tokens", chat.get("max_tokens"))
    if limit is not None and (type(limit) is not int or limit < 1):
        raise Untranslatable("max_tokens", "must be a whole number above 0")
    return limit


def tools_of(chat: Object, kinds: Collection[str]) -> Iterator[tuple[str, Object, Object]]:
    """Each tool's kind, its definition, and the tool as it came."""
    if not isinstance(tools := chat.get("tools", []), list):
        raise Untranslatable("tools", "must be a list")
    for at, tool in enumerate(map(mapping, tools)):
        kind = string(tool.get("type", "function"))
        if kind not in kinds or not string(mapping(tool.get(kind)).get("name")):
            raise Untranslatable(f"tools[{at}]", "must be a function with a name")
        yield kind, tool[kind], tool


class Part(NamedTuple):
    kind: str  # "text", "image_url" or "file"
    text: str  # or an image's URL
    given: Object
    param: str  # where it stands in the request


class Said(NamedTuple):
    role: str
    parts: list[Part]
    given: Object
    param: str


def messages_of(chat: Object, notes: Notes) -> Iterator[Said]:
    for at, message in enumerate(map(mapping, chat["messages"])):
        role, param = message.get("role"), f"messages[{at}]"
        if role not in ROLES:
            raise Untranslatable(f"{param}.role", f"must be one of {', '.join(ROLES)}")
        for name in filter(message.get, ("audio", "function_call")):
            raise Untranslatable(f"{param}.{name}", "has no equivalent there")
        if message.get("name") and role != "tool":
            notes.add("left out the names on messages")
        content = message.get("content") or message.get("refusal")
        yield Said(role, list(_parts(content, f"{param}.content", role in ("user", "tool"))), message, param)


def _parts(content: Json, param: str, may_have_files: bool) -> Iterator[Part]:
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content or []
    if not isinstance(parts, list):
        raise Untranslatable(param, "must be a text or a list of parts")
    for at, part in enumerate(map(mapping, parts)):
        kind, where = part.get("type"), f"{param}[{at}]"
        if kind in ("text", "refusal"):
            yield Part("text", string(part.get(kind)), part, where)
        elif kind in ("image_url", "file") and may_have_files:
            yield Part(kind, string(part.get(kind)) or string(mapping(part.get(kind)).get("url")), part, where)
        else:
            raise Untranslatable(where, "must be text" + (", an image or a file" if may_have_files else ""))
