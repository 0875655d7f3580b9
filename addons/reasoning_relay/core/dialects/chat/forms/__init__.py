"""The forms of reasoning in Chat Completions. A new one is a module, and a line in FORMS."""

from .base import ChatForm
from .blocks import ReasoningItems, ThinkingBlocks
from .carried import Carried
from .chunks import ThinkingChunks
from .details import Details
from .signatures import Signatures
from .tags import Tags
from .text import TEXT_FIELDS, TextField

FORMS: dict[str, ChatForm] = {
    form.name: form
    for form in (
        *map(TextField, TEXT_FIELDS),
        Details(),
        ThinkingBlocks(),
        ReasoningItems(),
        Tags(),
        ThinkingChunks(),
        Signatures(),
        Carried(),
    )
}
