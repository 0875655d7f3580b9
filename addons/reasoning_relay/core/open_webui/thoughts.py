"""What it sends back of a reply's thought, and how to make a request of that which it would have sent without.

It brings each thought as `reasoning_content` to a model that has the label (see `label.py`), and as `thinking` to
Ollama. Chats of release 0.2.0 also hold tickets, which are entries of `reasoning_details`. No provider may see one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..dialects.base import split_content
from ..dialects.chat.forms.blocks import is_chunk
from ..dialects.chat.forms.text import TEXT_FIELDS, Tags
from ..model import Json, Object, Thoughts
from ..wire.jsontext import mapping, objects, string

TICKET_PREFIX = "rrt_"
# It adds these on Continue, if the connection's Provider is set to llama.cpp.
CONTINUE_FLAGS = ("continue_final_message", "add_generation_prompt")
LABELS_FIELD, DETAILS = "reasoning_content", "reasoning_details"


@dataclass(slots=True)
class Brought:
    """What came on one assistant message."""

    text: str = ""  # its thought
    form: str = ""  # the field that held it, or that holds a blank in its place
    tickets: Sequence[str] = ()
    follows_a_reply: bool = False  # no question or result stands between them


NOTHING = Brought()


def are_details(form: str) -> bool:
    """Whether it is a form that Open WebUI keeps as the provider gave it, and that its editor does not change."""
    return form not in TEXT_FIELDS and form != Tags.name


def without_details(thoughts: Thoughts) -> Thoughts:
    return {form: thought for form, thought in thoughts.items() if not are_details(form)}


def brought_in(items: list[Json]) -> list[Brought]:
    """An entry for each assistant message that says something. Empty if none of them has brought anything."""
    found: list[Brought] = []
    follows_a_reply, lone_thought = False, ""
    for item in objects(items):
        if (role := item.get("role")) != "assistant":
            if lone_thought and role == "tool" and found:  # 0.9.5 has fused this step's call with the one before
                found[-1] = replace(found[-1], text=f"{found[-1].text}\n{lone_thought}", form=LABELS_FIELD)
            follows_a_reply, lone_thought = False, ""
        elif _says_something(item):
            found.append(_brought_on(item, follows_a_reply))
            follows_a_reply, lone_thought = True, ""
        else:
            lone_thought = f"{lone_thought}\n{string(item.get(LABELS_FIELD))}".strip()
    return found if any(one.form or one.tickets for one in found) else []


def _brought_on(item: Object, follows_a_reply: bool) -> Brought:
    tickets = _tickets_on(item) if DETAILS in item else ()
    for field in TEXT_FIELDS:
        if (text := string(item.get(field))) and not text.isspace():
            return Brought(text, field, tickets, follows_a_reply)
    has_a_blank = string(item.get(LABELS_FIELD)).isspace()
    return Brought("", LABELS_FIELD if has_a_blank else "", tickets, follows_a_reply)


def with_neighbours_joined(brought: Sequence[Brought]) -> list[Brought]:
    """Joins what neighbouring replies have brought, for an API in which they are one message."""
    joined: list[Brought] = []
    for one in brought:
        first = joined.pop() if one.follows_a_reply else NOTHING
        joined.append(Brought(first.text + one.text, first.form or one.form, [*first.tickets, *one.tickets]))
    return joined


def _says_something(item: Object) -> bool:
    if "tool_calls" in item and objects(item["tool_calls"]):
        return True
    text, parts = split_content(item.get("content"))
    return bool(text and not text.isspace()) or not all(map(is_chunk, parts))


def _is_only_a_thought(item: Json) -> bool:
    """Whether a message has nothing but a thought.

    It was stopped while reasoning. Without the label, Open WebUI leaves such a message out.
    """
    has_one = isinstance(item, dict) and LABELS_FIELD in item and item.get("role") == "assistant"
    return has_one and not _says_something(item)


def stopped_thought(items: list[Json]) -> str:
    """The thought that a request ends with, if Continue was pressed after Stop. Open WebUI will add the next to it."""
    last = mapping(items[-1]) if items else {}
    is_only_a_thought = last.get("role") == "assistant" and not _says_something(last)
    return _brought_on(last, follows_a_reply=False).text if is_only_a_thought else ""


def without_lone_thoughts(body: Object, may_continue: bool) -> Object:
    """The body without the messages that are only a thought.

    A last one stays if the request says that it is to be continued.
    """
    items = body["messages"]
    end = len(items) - bool(items and may_continue and body.get(CONTINUE_FLAGS[0]))
    if not any(map(_is_only_a_thought, items[:end])):
        return body
    return body | {"messages": [item for item in items[:end] if not _is_only_a_thought(item)] + items[end:]}


def without_what_the_label_caused(body: Object) -> Object:
    """The body as Open WebUI would send it without the label. It is the same object if that makes no difference."""
    if not isinstance(body.get("messages"), list):
        return body
    if not body.keys().isdisjoint(CONTINUE_FLAGS):
        body = _without(body, CONTINUE_FLAGS)
    body = without_lone_thoughts(body, may_continue=False)
    if not any(LABELS_FIELD in item for item in objects(body["messages"])):
        return body
    items = [_without(item, [LABELS_FIELD]) if isinstance(item, dict) else item for item in body["messages"]]
    return body | {"messages": items}


def _without(holder: Object, names: Sequence[str]) -> Object:
    return {name: value for name, value in holder.items() if name not in names}


def without_tickets(body: Object, history_key: str) -> Object:
    """The body without its tickets. It is the same object if it has none."""
    if not any(map(_tickets_on, [item for item in objects(body.get(history_key)) if DETAILS in item])):
        return body
    kept = []
    for item in body[history_key]:
        if _tickets_on(mapping(item)):
            others = [entry for entry in _details_on(item) if not is_ticket(entry)]
            item = item | {DETAILS: others} if others else _without(item, [DETAILS])
            if item.get("role") == "assistant" and item.keys() <= {"role", "content"} and not _says_something(item):
                continue  # Open WebUI would have left it out but for the ticket
        kept.append(item)
    return body | {history_key: kept}


def is_ticket(entry: Json) -> bool:
    """Whether an entry of the details is a ticket. Either mark will do, so that a damaged ticket is removed too."""
    format, data = (string(mapping(entry).get(name)) for name in ("format", "data"))
    return format.startswith("reasoning-relay") or data.startswith(TICKET_PREFIX)


def _details_on(item: Object) -> list[Json]:
    details = item.get(DETAILS)
    return details if isinstance(details, list) else [details]


def _tickets_on(item: Object) -> list[str]:
    return [string(entry.get("data")) for entry in _details_on(item) if is_ticket(entry)]
