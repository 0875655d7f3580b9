"""Translates the request's messages."""

import re

from ...dialects.base import arguments_text
from ...dialects.messages import has_signature, is_thinking
from ...model import Object
from ...wire.jsontext import encode, loads, mapping, objects, string
from ..base import Untranslatable
from ..chat import Notes, Part, messages_of

_DATA_URL = re.compile(r"data:([\w/+.-]+)(?:;[\w=.-]+)*?;base64,")
_NOT_IN_AN_ID = re.compile(r"[^A-Za-z0-9_-]")
_THINKING_KEYS = ("type", "thinking", "signature", "data")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")


def translate_messages(chat: Object, notes: Notes) -> tuple[list[Object], list[Object]]:
    """The system prompt's blocks, and the messages."""
    system: list[Object] = []
    messages: list[Object] = []
    calls = _Calls(notes)
    for said in messages_of(chat, notes):
        role, message, param = said.role, said.as_sent, said.param
        blocks = [_block(part) for part in said.parts if part.kind != "text" or not _is_blank(part.text)]
        if blocks and message.get("cache_control"):
            blocks[-1]["cache_control"] = message["cache_control"]
        if role in ("system", "developer"):
            system += blocks
        elif role == "tool":
            calls.answer(string(message.get("tool_call_id")), blocks, param)
        else:
            messages += calls.results()
            blocks = _assistant(message, blocks, calls, param) if role == "assistant" else blocks
            if blocks:  # an empty message is refused, and says nothing
                messages.append({"role": role, "content": blocks})
    messages += calls.results()
    if not messages:
        raise Untranslatable("messages", "must hold a user message that is not empty")
    if continues_an_answer(messages):  # an answer to be continued may not end in white space
        messages[-1]["content"][-1]["text"] = messages[-1]["content"][-1]["text"].rstrip()
    return system, messages


def _is_blank(text: str) -> bool:
    """Whether a block is an empty text, which Messages refuses."""
    return not text or text.isspace()


def continues_an_answer(messages: list[Object]) -> bool:
    return bool(messages[-1]["role"] == "assistant" and messages[-1]["content"][-1]["type"] == "text")


def _assistant(message: Object, texts: list[Object], calls: "_Calls", param: str) -> list[Object]:
    uses = [calls.use(call, f"{param}.tool_calls[{n}]") for n, call in enumerate(objects(message.get("tool_calls")))]
    blocks = texts + uses
    signed = [
        {key: block[key] for key in _THINKING_KEYS if key in block}
        for block in objects(message.get("thinking_blocks"))
        if is_thinking(block) and has_signature(block)
    ]
    return signed + blocks if blocks else []


class _Calls:
    """Fits calls and results to Messages.

    Ids must be unique and plain, inputs must be objects, and a call's one result must be in the very next message.

    Open WebUI leaves histories that break these rules. Unless mended, such a chat would be refused for good.
    """

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._sent_ids: set[str] = set()
        self._used: set[str] = set()
        self._waiting: list[tuple[str, str]] = []  # the client's id, and ours
        self._results: list[Object] = []
        self._surplus: list[Object] = []

    def use(self, call: Object, param: str) -> Object:
        function, sent_id = mapping(call.get("function")), string(call.get("id"))
        if not string(function.get("name")):
            raise Untranslatable(param, "must be a call to a named function")
        as_written = arguments_text(function.get("arguments"))
        try:
            arguments = loads(encode(as_written.strip()) or b"{}")
        except ValueError:
            arguments = None
        if not isinstance(arguments, dict):
            self._notes.add("wrapped arguments that are not a JSON object")
            arguments = {"invalid_arguments": as_written}
        id = _NOT_IN_AN_ID.sub("_", sent_id) or "call"
        while id in self._used:
            id += f"_{len(self._used)}"
        self._sent_ids.add(sent_id)
        self._used.add(id)
        self._waiting.append((sent_id, id))
        return {"type": "tool_use", "id": id, "name": function["name"], "input": arguments}

    def answer(self, sent_id: str, blocks: list[Object], param: str) -> None:
        if waiting := next((pair for pair in self._waiting if pair[0] == sent_id), None):
            self._waiting.remove(waiting)
            content: Object = {"content": blocks} if blocks else {}
            for block in blocks:  # a mark belongs on the result itself
                content |= {"cache_control": block.pop("cache_control")} if "cache_control" in block else {}
            self._results.append({"type": "tool_result", "tool_use_id": waiting[1], **content})
        elif sent_id in self._sent_ids:
            self._notes.add("sent a further result of a call as text")
            self._surplus += [{"type": "text", "text": "A further result of the tool call:"}, *blocks]
        else:
            raise Untranslatable(f"{param}.tool_call_id", "answers no earlier call")

    def results(self) -> list[Object]:
        blocks, self._results, self._surplus, self._waiting = self._results + self._surplus, [], [], []
        return [{"role": "user", "content": blocks}] if blocks else []


def _block(part: Part) -> Object:
    if part.kind == "text":
        block: Object = {"type": "text", "text": part.text}
    elif part.kind == "image_url":
        block = {"type": "image", "source": _source(part.text, _IMAGE_TYPES, part.param)}
    else:
        url = string(mapping(part.as_sent["file"]).get("file_data")) if "file" in part.as_sent else ""
        block = {"type": "document", "source": _source(url, ("application/pdf",), part.param)}
    return block | ({"cache_control": part.as_sent["cache_control"]} if part.as_sent.get("cache_control") else {})


def _source(url: str, types: tuple[str, ...], param: str) -> Object:
    if url.startswith(("http://", "https://")):
        return {"type": "url", "url": url}
    found = _DATA_URL.match(url)
    kind = found[1].lower().replace("image/jpg", "image/jpeg") if found else ""
    if not found or kind not in types:
        raise Untranslatable(param, f"must be a web address, or a base64 data URL of {', '.join(types)}")
    return {"type": "base64", "media_type": kind, "data": url[found.end() :]}
