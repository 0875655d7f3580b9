"""Translates the request's messages."""

import re

from ...dialects.base import arguments_text
from ...dialects.messages import has_signature, is_thinking
from ...model import Json, Object
from ...wire.jsontext import encode, loads, mapping, objects, string
from ..base import Untranslatable

_DATA_URL = re.compile(r"data:([\w/+.-]+)(?:;[\w=.-]+)*?;base64,")
_THINKING_KEYS = ("type", "thinking", "signature", "data")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")


def translate_messages(given: list[Json], notes: list[str]) -> tuple[list[Object], list[Object]]:
    """The system prompt's blocks, and the messages."""
    system: list[Object] = []
    messages: list[Object] = []
    calls = _Calls(notes)
    for at, message in enumerate(map(mapping, given)):
        role, param = message.get("role"), f"messages[{at}]"
        blocks = _content(message.get("content"), f"{param}.content", text_only=role not in ("user", "tool"))
        if message.get("name") and role != "tool":
            _note(notes, "left out the names on messages")
        if role in ("system", "developer"):
            system += blocks
        elif role == "tool":
            calls.answer(string(message.get("tool_call_id")), blocks, param)
        elif role in ("user", "assistant"):
            messages += calls.results()
            blocks = _assistant(message, blocks, calls, param) if role == "assistant" else blocks
            if blocks:  # an empty message is refused, and says nothing
                messages.append({"role": role, "content": blocks})
        else:
            raise Untranslatable(f"{param}.role", "must be system, developer, user, assistant or tool")
    messages += calls.results()
    if not messages:
        raise Untranslatable("messages", "must hold a user message that is not empty")
    if continues_an_answer(messages):  # an answer to be continued may not end in white space
        messages[-1]["content"][-1]["text"] = messages[-1]["content"][-1]["text"].rstrip()
    return system, messages


def continues_an_answer(messages: list[Object]) -> bool:
    return bool(messages[-1]["role"] == "assistant" and messages[-1]["content"][-1]["type"] == "text")


def _note(notes: list[str], note: str) -> None:
    if note not in notes:
        notes.append(note)


def _assistant(message: Object, texts: list[Object], calls: "_Calls", param: str) -> list[Object]:
    for key in ("audio", "function_call"):
        if message.get(key):
            raise Untranslatable(f"{param}.{key}", "has no equivalent there")
    blocks = texts + _content(message.get("refusal"), f"{param}.refusal", text_only=True)
    blocks += [calls.use(call, f"{param}.tool_calls[{n}]") for n, call in enumerate(objects(message.get("tool_calls")))]
    signed = [
        {key: block[key] for key in _THINKING_KEYS if key in block}
        for block in objects(message.get("thinking_blocks"))
        if is_thinking(block) and has_signature(block)
    ]
    return signed + blocks if blocks else []


class _Calls:
    """Ids must be unique and plain, inputs objects, and a call's one result in the very next message.

    Open WebUI leaves histories that break these rules. Unless mended, such a chat would be refused for good.
    """

    def __init__(self, notes: list[str]) -> None:
        self._notes = notes
        self._given: set[str] = set()
        self._used: set[str] = set()
        self._waiting: list[tuple[str, str]] = []  # the client's id, and ours
        self._results: list[Object] = []
        self._surplus: list[Object] = []

    def use(self, call: Object, param: str) -> Object:
        function, given = mapping(call.get("function")), string(call.get("id"))
        if not string(function.get("name")):
            raise Untranslatable(param, "must be a call to a named function")
        spelt = arguments_text(function.get("arguments"))
        try:
            arguments = loads(encode(spelt.strip()) or b"{}")
        except ValueError:
            arguments = None
        if not isinstance(arguments, dict):
            _note(self._notes, "wrapped arguments that are not a JSON object")
            arguments = {"invalid_arguments": spelt}
        id = re.sub(r"[^A-Za-z0-9_-]", "_", given) or "call"
        while id in self._used:
            id += f"_{len(self._used)}"
        self._given.add(given)
        self._used.add(id)
        self._waiting.append((given, id))
        return {"type": "tool_use", "id": id, "name": function["name"], "input": arguments}

    def answer(self, given: str, blocks: list[Object], param: str) -> None:
        if waiting := next((pair for pair in self._waiting if pair[0] == given), None):
            self._waiting.remove(waiting)
            content = {"content": blocks} if blocks else {}
            self._results.append({"type": "tool_result", "tool_use_id": waiting[1], **content})
        elif given in self._given:
            _note(self._notes, "sent a further result of a call as text")
            self._surplus += [{"type": "text", "text": "A further result of the tool call:"}, *blocks]
        else:
            raise Untranslatable(f"{param}.tool_call_id", "answers no earlier call")

    def results(self) -> list[Object]:
        blocks, self._results, self._surplus, self._waiting = self._results + self._surplus, [], [], []
        return [{"role": "user", "content": blocks}] if blocks else []


def _content(content: Json, param: str, text_only: bool) -> list[Object]:
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content or []
    if not isinstance(parts, list):
        raise Untranslatable(param, "must be a text or a list of parts")
    blocks = []
    for at, part in enumerate(map(mapping, parts)):
        kind = part.get("type")
        if kind in ("text", "refusal"):
            if not string(part.get(kind)).strip():
                continue  # a blank block is refused
            block: Object = {"type": "text", "text": part[kind]}
        elif kind == "image_url" and not text_only:
            url = string(part.get(kind)) or string(mapping(part.get(kind)).get("url"))
            block = {"type": "image", "source": _source(url, _IMAGE_TYPES, f"{param}[{at}]")}
        elif kind == "file" and not text_only:
            url = string(mapping(part.get(kind)).get("file_data"))
            block = {"type": "document", "source": _source(url, ("application/pdf",), f"{param}[{at}]")}
        else:
            raise Untranslatable(f"{param}[{at}]", "must be text" + ("" if text_only else ", an image or a PDF file"))
        blocks.append(block | ({"cache_control": part["cache_control"]} if part.get("cache_control") else {}))
    return blocks


def _source(url: str, types: tuple[str, ...], param: str) -> Object:
    if url.startswith(("http://", "https://")):
        return {"type": "url", "url": url}
    found = _DATA_URL.match(url)
    kind = found[1].lower().replace("image/jpg", "image/jpeg") if found else ""
    if not found or kind not in types:
        raise Untranslatable(param, f"must be a web address, or a base64 data URL of {', '.join(types)}")
    return {"type": "base64", "media_type": kind, "data": url[found.end() :]}
