"""The keys that a rule can set.

Each key is declared once, beside the code that reads it. Those here are read by several parts.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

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
    # A key that changes what a client has sent is cancelled by `untouched`. Some hold if a user or a refusal asks.
    if_untouched: Literal["holds", "cancelled", "holds if the user's", "holds if learned"] = "holds"


TURNS = Key(
    "turns",
    parsers.one_of("all", "current", "tool_calls", "current_silent", "last", "none"),
    "all",
    "`all`, `current` (since the last user message), `current_silent` (of those, the messages without text), "
    "`tool_calls`, `last` (the newest reply) or `none`. Other messages get only `on_miss`.",
    if_untouched="cancelled",
)
RESTORE_UNSENT = Key(
    "restore_unsent",
    parsers.flag,
    False,
    "Give finished turns their reasoning from the store, although Open WebUI sends no thoughts. The risk: a thought "
    "that a user has edited or deleted comes back as it was.",
)
SEND_UNKNOWN = Key(
    "send_unknown",
    parsers.flag,
    False,
    "Pass on the thoughts of finished turns that the relay has not seen. The risk: after a switch of model, a local "
    "model's thoughts go to a hosted provider.",
)
SET = Key[Mapping[str, Json]](
    "set",
    parsers.request_fields,
    {},
    "Request fields, by dotted path, unless the client set them. Merged path by path; `null` cancels one.",
    if_untouched="holds if the user's",
)
SET_IF_THINKING = Key[Mapping[str, Json]](
    "set_if_thinking",
    parsers.request_fields,
    {},
    "Like `set`, but not if the client has `thinking.type: disabled`, or under `turns: none`.",
    if_untouched="holds if the user's",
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
    if_untouched="cancelled",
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
    "[Switch the relay off](daily.md#switching-one-model-off): restore nothing, give no label, and cancel what earlier "
    "rules change in a request, but for your own `set` and `set_if_thinking`. "
    "[Healing](healing.md#what-is-tried) ends with that, unless you set `false`.",
)
LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
EFFORTS = Key[tuple[str, ...] | None](
    "efforts",
    parsers.list_of(parsers.one_of(*LEVELS)),
    None,
    "The thinking levels that the model takes, of `none`, `minimal`, `low`, `medium`, `high`, `xhigh` and `max`. The "
    "nearest is sent, and an off switch counts as `none`. With `[]` the setting is left out.",
    if_unset="any",
    if_untouched="holds if learned",
)
LEAVE_OUT = Key[Mapping[str, bool]](
    "leave_out",
    parsers.switches(parsers.text),
    {},
    "Request fields to remove, such as `[temperature]`. Merged field by field; `{temperature: false}` cancels one.",
    if_untouched="holds if learned",
)
LEAVE_OUT_OF_ITEMS = Key[Mapping[str, bool]](
    "leave_out_of_items",
    parsers.switches(parsers.member_of_an_item),
    {},
    "Fields to remove from the history's entries of one type or role, such as `[reasoning.status, user.id]`.",
    if_untouched="holds if learned",
)
DROP_EMPTY = Key(
    "drop_empty",
    parsers.flag,
    False,
    "Leave out an earlier assistant message that says nothing.",
    if_untouched="cancelled",
)
FAIL_UNANSWERED = Key(
    "fail_unanswered", parsers.flag, False, "Give a call that has no result a failed one.", if_untouched="cancelled"
)
REPAIR_HISTORY = Key[Mapping[str, bool]](
    "repair_history",
    parsers.switches(parsers.one_of("calls", "order", "ids")),
    {},
    "[Repair a damaged tool history](healing.md#a-damaged-tool-history): `calls`, or with more for a strict host, "
    "`order` and `ids`. Each includes `drop_empty` and `fail_unanswered`.",
    if_untouched="cancelled",
)
THINKING_OFF_IF_CONTINUED = Key(
    "thinking_off_if_continued",
    parsers.flag,
    False,
    "Switch thinking off for a request that ends with an assistant message, as on Continue.",
    if_untouched="cancelled",
)
THINKING_OFF_IF_FORCED = Key(
    "thinking_off_if_forced",
    parsers.flag,
    False,
    "Switch thinking off for a request whose `tool_choice` forces a call.",
    if_untouched="cancelled",
)
THINKING_OFF_ON_MISS = Key[bool | str](
    "thinking_off_on_miss",
    parsers.flag_or("any", "unsigned"),
    False,
    "Switch thinking off while the reasoning that opened the running turn is lost (on Messages, only manual thinking). "
    "With `unsigned`, also while it has no signature. With `any`, while that of any message is lost.",
    if_untouched="cancelled",
)
THINKING_OFF = Key[Mapping[str, Json] | None](
    "thinking_off",
    parsers.request_fields,
    None,
    "The request fields that switch thinking off, such as `{enable_thinking: false}`. `null` removes a field.",
    if_unset="the API's usual ones",
)
KEYS_FOR_ALL_DIALECTS = (
    *(TURNS, RESTORE_UNSENT, SEND_UNKNOWN),
    *(SET, SET_IF_THINKING, UNLESS_SENT, TAGS, BUDGET, PREFIX_BOUND, ACCOUNT_AFTER, UNTOUCHED),
    *(EFFORTS, LEAVE_OUT, LEAVE_OUT_OF_ITEMS, REPAIR_HISTORY, DROP_EMPTY, FAIL_UNANSWERED),
    *(THINKING_OFF_IF_FORCED, THINKING_OFF_IF_CONTINUED, THINKING_OFF_ON_MISS, THINKING_OFF),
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
    if_untouched="cancelled",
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
