"""The forms of reasoning in Chat Completions. A new one is a module, and a line in FORMS."""

from .base import ChatForm
from .blocks import ReasoningItems, ThinkingBlocks, ThinkingChunks
from .carried import Carried
from .details import Details
from .signatures import Signatures
from .text import TEXT_FIELDS, Tags, TextField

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
