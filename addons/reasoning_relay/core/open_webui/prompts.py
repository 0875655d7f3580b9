"""What it adds to the system prompt and to the user's messages."""

import re

from ..model import Message, Object
from ..wire.jsontext import mapping, string

_SOURCES_END = "</context>"
# From here on a system prompt is someone's own, and a date in it is a fact about them.
_PERSONAL_PART = re.compile(r"<memory_context>|<context>|User Context:|\[CONVERSATION SUMMARY\]")
_TASK = "### Task:"
_PURPOSE = re.compile("title|tags|follow-up questions|search queries|autocompletion|image generation", re.I)
_SOURCE = re.compile(r"<source\b[^<>]*?(?:/>|>(.*?)</source>)", re.DOTALL)
_REPEATED_QUERY = re.compile(r"<user_query>\s*(.*?)\s*</user_query>\s*(.*)", re.DOTALL)
_CODE_INTERPRETER = "#### Code Interpreter\n\nYou have access to a Python code interpreter"


def split_personal_part(prompt: str) -> tuple[str, str]:
    """The part of a system prompt that the admin wrote, and the rest: memories, documents or a summary of the chat."""
    found = _PERSONAL_PART.search(prompt)
    return (prompt[: found.start()], prompt[found.start() :]) if found else (prompt, "")


def take_off_templates(text: str, may_cite_results: bool = False) -> tuple[str, list[str]]:
    """The user's own words, and what templates have added that the model could learn something from."""
    text, added = _take_off_sources(text, may_cite_results)
    question, heading, instructions = text.partition(_CODE_INTERPRETER)
    return (question.strip(), [*added, instructions]) if heading and question.strip() else (text, added)


def _take_off_sources(text: str, may_cite_results: bool) -> tuple[str, list[str]]:
    """Parts a question from its sources.

    The template for retrieved documents and citations is instructions, then the sources, then the question.
    """
    instructions, _, rest = text.partition("<context>")
    if not rest:
        return text, []
    sources, _, question = (part.strip() for part in rest.partition(_SOURCES_END))
    is_known = not instructions or instructions.startswith(_TASK) or sources.startswith("<source")
    if not (question and is_known):
        return text, []
    if (repeated := _REPEATED_QUERY.fullmatch(question)) and repeated[1] == repeated[2]:  # in older templates
        question = repeated[2]
    # After a tool's result, which the history holds anyway, a source with no text in it only numbers that.
    documents = [found[0] for found in _SOURCE.finditer(sources) if found[1] or not may_cite_results]
    documents += filter(None, [_SOURCE.sub("", sources).strip()])
    only_cites = not documents and instructions.startswith(_TASK) and sources
    return question, [] if only_cites else list(filter(None, [instructions, *documents]))


def with_templates_of(question: str, other: str) -> str:
    """The question as it stood while the code interpreter's prompt, which now follows `other`, followed it."""
    before, heading, instructions = other.partition(_CODE_INTERPRETER)
    return question + before[len(before.rstrip()) :] + heading + instructions if heading else question


def opens_turn(message: Message, before: Message | None) -> bool:
    """Whether a message is a new question.

    A user message with images straight after a tool result only hands over the tool's images.
    """
    return message.role == "user" and not (before and before.role == "tool" and message.attachments)


def is_background_task(body: Object) -> bool:
    """Whether it asks for a title, tags, a search query or the like. Such a reply never comes back as history."""
    return bool(background_task(body))


def background_task(body: Object) -> str:
    """What the task is for. Empty if the request is none."""
    messages = body.get("messages")
    if body.get("stream") or not isinstance(messages, list):
        return ""
    asked = [message for message in map(mapping, messages) if message.get("role") != "system"]
    text = string(asked[0].get("content")) if len(asked) == 1 else ""
    if not text.startswith(_TASK) or _SOURCES_END in text.partition("<chat_history>")[0]:
        return ""
    return found[0].lower() if (found := _PURPOSE.search(text, 0, 300)) else "other"
