"""The ways in which reasoning is carried, and what can be said of each without knowing the dialect."""

from collections.abc import Iterator

from ..jsontext import objects, string
from ..values import Json, Reasoning
from . import details

TEXT_FIELDS = ("reasoning_content", "reasoning", "thinking")
TAGS = "tags"
DETAILS = "reasoning_details"
THINKING_BLOCKS = "thinking_blocks"
REASONING_ITEMS = "reasoning_items"
CHUNKS = "thinking_chunks"  # parts of a list-valued `content`
SIGNATURES = "extra_content"
OUTPUT_ITEMS = "output_items"  # Responses: a layout, see layout.py
CONTENT_BLOCKS = "content_blocks"  # Messages: a layout
MIRROR = "mirror"  # the name of a text field that repeated the details' text, which is stored once

LIST_FIELDS = (DETAILS, THINKING_BLOCKS, REASONING_ITEMS)
CHAT_FORMS = (*TEXT_FIELDS, TAGS, *LIST_FIELDS, CHUNKS, SIGNATURES)

_SEALS = ("signature", "thought_signature", "encrypted_content", "data")
_PROSE = ("text", "thinking", "summary", "content", "item")


def text_of(reasoning: Reasoning) -> str:
    """The readable part."""
    for form, value in reasoning.items():
        if form != MIRROR and (text := details.text(value) if form == DETAILS else _prose(value)):
            return text
    return ""


def _prose(value: Json) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return "".join(_prose(entry.get(key)) for entry in objects(value) for key in _PROSE)
    return _prose([value]) if isinstance(value, dict) else ""


def seals(value: Json) -> Iterator[str]:
    """Every signature and ciphertext in a form's value."""
    if isinstance(value, list):
        for entry in value:
            yield from seals(entry)
    elif isinstance(value, dict):
        for key, inner in value.items():
            if key in _SEALS and string(inner):
                yield inner
            else:
                yield from seals(inner)


def is_sealed(value: Json) -> bool:
    return not isinstance(value, str) and any(seals(value))


def is_blank(value: Json) -> bool:
    return not (value.strip() if isinstance(value, str) else value)
