"""The client's side of every bridge: how it reads a Chat Completions request, and how it answers one."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ..dialects.base import Event
from ..model import Json, Object
from ..text import printable
from ..wire.jsontext import dumps, loads, mapping, objects, string, to_bytes
from .base import Untranslatable

ROLES = ("system", "developer", "user", "assistant", "tool")
_NEUTRAL: Object = {"n": 1, "frequency_penalty": 0, "presence_penalty": 0, "logprobs": False, "top_logprobs": 0}
_NEUTRAL |= {"logit_bias": {}, "modalities": ["text"], "temperature": 1, "top_p": 1}
_ALWAYS_READ = {"model", "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens", "tools"}
_ALWAYS_READ |= {"tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort"}

PING = b": ping\n\n"
_DONE = b"data: [DONE]\n\n"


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


@dataclass(slots=True)
class Part:
    kind: str  # "text", "image_url" or "file"
    text: str  # or an image's URL
    as_sent: Object
    param: str  # where it stands in the request


@dataclass(slots=True)
class Said:
    role: str
    parts: list[Part]
    as_sent: Object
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
        yield Said(role, _parts(content, f"{param}.content", role in ("user", "tool")), message, param)


def _parts(content: Json, param: str, may_have_files: bool) -> list[Part]:
    if not content:
        return []
    if isinstance(content, str):
        return [Part("text", content, {}, param)]
    if not isinstance(content, list):
        raise Untranslatable(param, "must be a text or a list of parts")
    return [_part(mapping(part), f"{param}[{at}]", may_have_files) for at, part in enumerate(content)]


def _part(part: Object, param: str, may_be_a_file: bool) -> Part:
    kind = part.get("type")
    if kind in ("text", "refusal"):
        return Part("text", string(part.get(kind)), part, param)
    if kind in ("image_url", "file") and may_be_a_file:
        return Part(kind, string(part.get(kind)) or string(mapping(part.get(kind)).get("url")), part, param)
    raise Untranslatable(param, "must be text" + (", an image or a file" if may_be_a_file else ""))


def chat_error(error: Json) -> Object:
    """A provider's error, as a Chat Completions client reads it. A gateway may give only a text, or any object."""
    own = mapping(error)
    message = string(own.get("message") or own.get("detail") or error) or (dumps(own) if own else "the provider failed")
    described = {"message": message, "type": string(own.get("type")) or "api_error"}
    return {"error": described | {"param": own.get("param") or None, "code": own.get("code") or None}}


def chat_error_body(body: bytes) -> bytes | None:
    """The body of a provider's error, as a Chat Completions client reads it.

    None if it is not the provider's own error.
    """
    try:
        error = mapping(loads(body)).get("error")
    except ValueError:
        return None
    return to_bytes(chat_error(error)) if error else None


def chat_usage(prompt: int, of_prompt: Object, completion: int, of_completion: Object, rest: Object) -> Object:
    """A usage in the words of Chat Completions.

    `rest` is the provider's own usage. What it has beside its counts of tokens, such as a cost, is kept.
    """
    usage = {name: value for name, value in rest.items() if "_tokens" not in name and value is not None}
    usage |= {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
    usage["prompt_tokens_details"] = {"cached_tokens": 0} | of_prompt
    return usage | ({"completion_tokens_details": of_completion} if any(of_completion.values()) else {})


class ChatWriter:
    """Writes one answer, as the chunks of a stream. A whole answer is put together from those."""

    def __init__(self, request: Object, created: float) -> None:
        self._wants_usage_chunk = bool(mapping(request.get("stream_options")).get("include_usage"))
        self._head: Object = {"id": "", "created": int(created), "model": request.get("model")}
        # The provider's index -> ours, the kind, and its input's name.
        self._calls: dict[int, tuple[int, str, str]] = {}
        self._closing: Object = {}  # fields that go with the end of the answer
        self.is_over = False

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    def identify(self, response: Object) -> None:
        self._head |= {key: response[key] for key in ("id", "model") if response.get(key)}

    def add_at_the_end(self, **fields: Json) -> None:
        self._closing |= {name: value for name, value in fields.items() if value}

    def chunk(self, delta: Object, finish: str | None = None) -> Object:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {**self._head, "object": "chat.completion.chunk", "choices": [choice]}

    def opening(self) -> Object:
        return self.chunk({"role": "assistant", "content": ""})

    def call(self, at: int, id: Json, name: Json, is_custom: bool = False) -> list[Event]:
        """Opens the call that the provider has at this index, unless it is open."""
        if at in self._calls:
            return []
        kind, member = ("custom", "input") if is_custom else ("function", "arguments")
        self._calls[at] = len(self._calls), kind, member
        call = {"index": len(self._calls) - 1, "id": id, "type": kind, kind: {"name": name, member: ""}}
        return [self.chunk({"tool_calls": [call]})]

    def arguments(self, at: int, text: str) -> list[Event]:
        """The chunks for more of a call's arguments. A hosted tool's call was never opened, and gets none."""
        if not text or at not in self._calls:
            return []
        index, kind, member = self._calls[at]
        return [self.chunk({"tool_calls": [{"index": index, kind: {member: text}}]})]

    def finish(self, reason: str, usage: Object) -> list[Event]:
        self._head |= self._closing
        if self._wants_usage_chunk:
            return [self.chunk({}, reason), self.chunk({}) | {"usage": usage, "choices": []}]
        return [self.chunk({}, reason) | {"usage": usage}]

    def close(self, error: Json = None) -> list[Event]:
        self.is_over = True
        return [_DONE] if error is None else [chat_error(error), _DONE]

    def end(self) -> list[Event]:
        return [] if self.is_over else self.close({"message": "the provider's stream ended early"})

    def completion_of(self, chunks: list[Event], finish: str, usage: Object) -> Object:
        """Puts a whole answer together from its chunks.

        Each call's arguments must be in one chunk, after the one that opens it.
        """
        deltas = [chunk["choices"][0]["delta"] for chunk in chunks if isinstance(chunk, dict)]
        calls: dict[int, Object] = {}
        for piece in (piece for delta in deltas for piece in objects(delta.get("tool_calls"))):
            call = calls.setdefault(piece.pop("index"), piece)
            call[call["type"]] |= piece[call["type"]]
        texts = {
            name: "".join(delta.get(name, "") for delta in deltas)
            for name in ("content", "reasoning_content", "refusal")
        }
        message: Object = {"role": "assistant", "content": None if calls else ""}
        message |= {name: value for name, value in (*texts.items(), ("tool_calls", list(calls.values()))) if value}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return self._head | self._closing | {"object": "chat.completion", "choices": [choice], "usage": usage}
