"""The lines that the views are made of, and names for the parts of a message that are not text."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from ..core.model import Json
from ..core.text import format_size, printable
from ..core.wire.jsontext import dumps, mapping, string

_MARGIN = " " * 12

_DATA_URL = re.compile(r"data:([\w/+.-]*)[^,]{0,200},")
_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8": "image/jpeg", b"GIF8": "image/gif", b"RIFF": "image/webp"}


def entry(label: str, text: str, most: int | None = None) -> list[str]:
    """Further lines are indented, so no text can pass for a line of the view's own."""
    if most is not None:
        short = " ".join(text[: most * 2].split())
        text = short if len(short) <= most and len(text) <= most * 2 else f"{short[:most]}… ({len(text):,} characters)"
    first, *rest = text.splitlines() or [""]
    return [f"{label:<11} {first}".rstrip(), *(_MARGIN + line for line in rest)]


def describe_attachments(attachments: Json) -> Iterator[str]:
    for one in attachments:
        yield from describe_attachments(one) if isinstance(one, list) else [f"[{_describe(one)}]"]


def _describe(part: Json) -> str:
    if isinstance(part, str):  # Ollama's images are bare base64
        return _sized(_sniffed(part), part)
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


def _sniffed(data: str) -> str:
    with suppress(ValueError):
        start = base64.b64decode(data[:8])
        return next((kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)), "image")
    return "image"
