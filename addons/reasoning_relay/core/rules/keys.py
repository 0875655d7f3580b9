"""Rule keys. Each is declared once, beside the code that reads it. These are the ones that several parts read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from yaml import Node

from ..model import Json
from . import parsers


@dataclass(frozen=True, eq=False)
class Key[T]:
    name: str
    parse: Callable[[Node], T]
    default: T
    help: str  # its row in docs/rules.md
    if_unset: str = ""  # what a default of None means


TURNS = Key(
    "turns",
    parsers.one_of("all", "current", "tool_calls", "current_silent", "none"),
    "all",
    "`all`, `current` (since the last user message), `current_silent` (of those, the messages without text), "
    "`tool_calls` or `none`. Other messages are neither restored nor filled.",
)
SET = Key[Mapping[str, Json]](
    "set",
    parsers.request_fields,
    {},
    "Request fields, by dotted path, unless the client set them. Merged path by path; `null` cancels one.",
)
SET_IF_THINKING = Key[Mapping[str, Json]](
    "set_if_thinking",
    parsers.request_fields,
    {},
    "Like `set`, but not if the client has `thinking.type: disabled`, or under `turns: none`.",
)
UNLESS_SENT = Key[tuple[str, ...]](
    "unless_sent",
    parsers.list_of(parsers.text),
    (),
    "Request fields that clash with those of `set_if_thinking`. If the client has sent one, none of those is set.",
)
TAGS = Key[tuple[tuple[str, str], ...]](
    "tags",
    parsers.tag_pairs,
    (),
    'A pair of tags, such as `["[THINK]", "[/THINK]"]`, or a list of pairs. Open WebUI\'s default pairs always count.',
)
BUDGET = Key[int | None](
    "budget",
    parsers.size,
    None,
    "A size, such as `200kB`. When the finished turns' reasoning is past it, the oldest turns are left out, each "
    "whole, and get `on_miss`. The running turn never is, and does not count. Each turn left out costs a "
    "prompt-cache miss.",
)
PREFIX_BOUND = Key(
    "prefix_bound",
    parsers.flag,
    False,
    "A signed block goes back only while the system prompt, tools and earlier messages are unchanged.",
)
ACCOUNT_AFTER = Key[str | None](
    "account_after",
    parsers.text,
    None,
    "For a host whose bearer tokens rotate: the part of the path that comes before the account's name, such as "
    "`/projects/`.",
)
UNTOUCHED = Key(
    "untouched",
    parsers.flag,
    False,
    "Restore nothing, give no label, and cancel what earlier rules change in a request, but for your own `set` and "
    "`set_if_thinking`. [Healing](healing.md#what-is-tried) ends with that, unless you set `false`.",
)
LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
EFFORTS = Key[tuple[str, ...] | None](
    "efforts",
    parsers.list_of(parsers.one_of(*LEVELS)),
    None,
    "The thinking levels that the model takes, of `none`, `minimal`, `low`, `medium`, `high`, `xhigh` and `max`. The "
    "nearest is sent, and an off switch counts as `none`. With `[]` the setting is left out.",
    if_unset="any",
)
LEAVE_OUT = Key[Mapping[str, bool]](
    "leave_out",
    parsers.switches(parsers.text),
    {},
    "Request fields to remove, such as `[temperature]`. Merged field by field; `{temperature: false}` cancels one.",
)
DROP_EMPTY = Key("drop_empty", parsers.flag, False, "Leave out an earlier assistant message that says nothing.")
FAIL_UNANSWERED = Key("fail_unanswered", parsers.flag, False, "Give a call that has no result a failed one.")
THINKING_OFF_IF_FORCED = Key(
    "thinking_off_if_forced",
    parsers.flag,
    False,
    "Switch thinking off for a request whose `tool_choice` forces a call.",
)
THINKING_OFF_ON_MISS = Key[bool | str](
    "thinking_off_on_miss",
    parsers.flag_or("any", "unsigned"),
    False,
    "Switch thinking off while the reasoning that opened the running turn is lost (on Messages, only manual thinking). "
    "With `unsigned`, also while it has no signature. With `any`, while that of any message is lost.",
)
THINKING_OFF = Key[Mapping[str, Json] | None](
    "thinking_off",
    parsers.request_fields,
    None,
    "The request fields that switch thinking off, such as `{enable_thinking: false}`. `null` removes a field.",
    if_unset="the API's usual ones",
)
RETIRED_KEYS = {"ticket": "the relay hands out no tickets now"}  # they still load, and `check` gives the reason
KEYS_FOR_ALL_DIALECTS = (
    *(TURNS, SET, SET_IF_THINKING, UNLESS_SENT, TAGS, BUDGET, PREFIX_BOUND, ACCOUNT_AFTER, UNTOUCHED),
    *(EFFORTS, LEAVE_OUT, DROP_EMPTY, FAIL_UNANSWERED, THINKING_OFF_IF_FORCED, THINKING_OFF_ON_MISS, THINKING_OFF),
)
# These change what a client has sent, so `untouched` cancels them.
CHANGES = (
    *("set", "set_if_thinking", "efforts", "leave_out", "strip", "on_miss", "bridge", "drop_empty", "fail_unanswered"),
    *("thinking_off_if_forced", "thinking_off_on_miss", "move_effort", "drop_lone_ids", "turns", "budget", "field"),
)

LABEL = Key(
    "label",
    parsers.flag,
    True,
    "Add [the label](setup.md#connections-that-need-a-setting), so that Open WebUI sends its thoughts back.",
)
ON_MISS = Key[str | None](
    "on_miss",
    parsers.filler,
    None,
    'What to send when the reasoning is lost, or empty. Use `" "`: models repeat a filler made of words.',
    if_unset="leave the message alone",
)
SUMMARY_ONLY = Key(
    "summary_only",
    parsers.flag,
    False,
    "The model's text is only a summary, and goes back only beside encrypted reasoning.",
)
UNSIGNED_BLOCKS = Key(
    "unsigned_blocks",
    parsers.flag,
    False,
    "Messages and Responses: the host takes reasoning that has no signature, and so `on_miss` too.",
)
