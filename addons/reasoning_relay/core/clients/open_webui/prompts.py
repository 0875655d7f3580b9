"""What it adds to the system prompt and to the user's messages."""

import re

from ...model import Message

# From here on a system prompt is someone's own, and a date in it is a fact about them.
PERSONAL_PART = re.compile(r"<memory_context>|<context>|User Context:|\[CONVERSATION SUMMARY\]")
SOURCES_END = "</context>"  # in the template that it puts around a question, with retrieved documents or citations


def opens_turn(message: Message, before: Message | None) -> bool:
    """A user message with images straight after a tool result only hands over the tool's images."""
    return message.role == "user" and not (before and before.role == "tool" and message.attachments)
