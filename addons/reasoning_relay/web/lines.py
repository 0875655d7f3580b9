"""The lines that the views are made of, and the parts of a message as a person reads them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from ..core.model import Json, Message, Thoughts, is_signed, originals, text_of
from ..core.text import format_size, printable
from ..core.wire.jsontext import all_within, dumps, mapping, string

_MARGIN = " " * 12

_DATA_URL = re.compile(r"data:([\w/+.-]*)[^,]{0,200},")
# An escaped backslash, a pair of surrogates, or one character beyond ASCII.
_ESCAPE = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\u(?!00[0-7])[0-9a-f]{4}", re.IGNORECASE)


def entry(label: str, text: str, most: int | None = None) -> list[str]:
    """Further lines are indented, so no text can pass for a line of the view's own."""
    if most is not None:
        short = " ".join(text[: most * 2].split())
        text = short if len(short) <= most and len(text) <= most * 2 else f"{short[:most]}… ({len(text):,} characters)"
    first, *rest = text.splitlines() or [""]
    return [f"{label:<11} {first}".rstrip(), *(_MARGIN + line for line in rest)]


def counted(count: int, thing: str) -> str:
    return f"1 {thing}" if count == 1 else f"{count} {thing}s"


def unescaped(text: str) -> str:
    """JSON, even half of it, with characters in place of their escapes. In other text a backslash is just that."""
    if not text.lstrip().startswith(("{", "[", '"')):
        return text
    return _ESCAPE.sub(lambda found: found[0] if found[0] == "\\\\" else json.loads(f'"{found[0]}"'), text)


def content_of(message: Message) -> str:
    """Attachments come first, as a long text is cut."""
    text = unescaped(message.text) if message.role == "tool" else message.text
    return " ".join([*describe_attachments(message.attachments), text])


def reasoning_of(thoughts: Thoughts) -> str:
    text, parts = text_of(thoughts), list(_summary_parts(originals(thoughts)))
    text = "\n\n".join(parts) if "".join(parts) == text else text
    return f"[signed] {text.strip()}" if is_signed(thoughts) else text.strip() or repr(text)


def _summary_parts(value: Json) -> Iterator[str]:
    for part in map(mapping, all_within(value)):
        if part.get("type") in ("summary_text", "reasoning.summary"):
            yield string(part.get("text")) or string(part.get("summary"))


def describe_attachments(attachments: Json) -> Iterator[str]:
    for one in attachments:
        yield from describe_attachments(one) if isinstance(one, list) else [f"[{_describe(one)}]"]


def _describe(part: Json) -> str:
    if isinstance(part, str):  # Ollama's images are bare base64
        return _sized("image", part)
    kind = printable(string(mapping(part).get("type")), 40) or "attachment"
    holders = [mapping(part), *map(mapping, mapping(part).values())]
    for holder in holders:
        if data := string(holder.get("data")):
            return _sized(string(holder.get("media_type")) or f"{kind} {string(holder.get('format'))}".strip(), data)
        for text in map(string, holder.values()):
            if found := _DATA_URL.match(text):
                return _sized(found[1] or kind, text[found.end() :])
            if text.startswith(("http://", "https://")):
                with suppress(ValueError):
                    return f"{kind} at {printable(urlsplit(text).hostname or '')}"
    return f"{kind}, {format_size(len(dumps(part)))}"


def _sized(kind: str, data: str) -> str:
    return f"{printable(kind, 60)}, {format_size(len(data.rstrip('=')) * 3 // 4)}"
