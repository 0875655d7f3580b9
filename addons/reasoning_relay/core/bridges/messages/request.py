"""Translates the request. Each field is translated, refused, or named in the report: none is dropped in silence."""

from ...dialects.messages import THINKING
from ...model import Json, Object
from ...rules import parsers
from ...rules.keys import Key
from ...rules.policy import Policy
from ...wire.jsontext import mapping, string
from ..base import Untranslatable
from ..chat import without_neutral_fields
from .history import continues_an_answer, translate_messages

_EFFORTS = ("low", "medium", "high", "xhigh", "max")
EFFORTS = Key[tuple[str, ...]](
    "efforts",
    parsers.list_of(parsers.one_of(*_EFFORTS)),
    _EFFORTS,
    "Claude's bridge: the efforts that the model takes. The nearest is sent.",
)
MAX_TOKENS = Key("max_tokens", parsers.count, 32000, "Claude's bridge: the limit for a request that has none.")

MIN_BUDGET = 1024
_BUDGETS = {"minimal": MIN_BUDGET, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 49152}

_TRANSLATED = {
    *("model", "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens", "stop"),
    *("thinking", "reasoning_effort", "tools", "tool_choice", "parallel_tool_calls", "response_format"),
    *("user", "safety_identifier", "service_tier", "output_config"),
}
_NATIVE = ("cache_control", "inference_geo", "speed")
_SAMPLING = ("temperature", "top_p", "top_k")
_BOOKKEEPING = ("store", "metadata", "prompt_cache_key", "prompt_cache_retention")  # no bearing on the answer


def translate_request(body: Object, policy: Policy) -> tuple[Object, list[str]]:
    chat = without_neutral_fields(body)
    for key in chat.keys() - {*_TRANSLATED, *_NATIVE, *_SAMPLING, *_BOOKKEEPING}:
        raise Untranslatable(key, "has no equivalent there; unset it")
    notes = ["bridged to Messages"]
    system, messages = translate_messages(chat["messages"], notes)
    body = {"model": chat.get("model"), "max_tokens": _max_tokens(chat, policy)}
    body |= {key: chat[key] for key in (*_NATIVE, "output_config") if key in chat}
    body |= {"system": system} if system else {}
    body |= {"messages": messages, **_tools(chat), **_options(chat)}
    _set_thinking(body, chat, policy, notes)
    if left := [key for key in _SAMPLING if key in chat]:
        notes.append(f"left out {', '.join(left)}, which thinking forbids")
    if left := [key for key in _BOOKKEEPING if chat.get(key)]:
        notes.append(f"left out {', '.join(left)}")
    return body, notes


def _options(chat: Object) -> Object:
    options: Object = {"stream": True} if chat.get("stream") else {}
    if stop := chat.get("stop"):
        options["stop_sequences"] = _stop_sequences(stop)
    if user := chat.get("safety_identifier") or chat.get("user"):
        options["metadata"] = {"user_id": string(user)}
    if tier := chat.get("service_tier"):
        options["service_tier"] = _choose("service_tier", tier, {"auto": "auto", "default": "standard_only"})
    if schema := _output_format(chat.get("response_format", {"type": "text"})):
        options["output_config"] = mapping(chat.get("output_config")) | {"format": schema}
    return options


def _choose[T](param: str, given: Json, choices: dict[str, T]) -> T:
    if string(given).lower() not in choices:
        raise Untranslatable(param, f"must be one of {', '.join(choices)}")
    return choices[given.lower()]


def _max_tokens(chat: Object, policy: Policy) -> int:
    most = chat.get("max_completion_tokens", chat.get("max_tokens", policy[MAX_TOKENS]))
    if type(most) is not int or most < 1:
        raise Untranslatable("max_tokens", "must be a whole number above 0")
    return most


def _stop_sequences(stop: Json) -> list[str]:
    sequences = stop if isinstance(stop, list) else [stop]
    if not all(string(sequence).strip() for sequence in sequences):
        raise Untranslatable("stop", "must hold texts that are more than white space")
    return sequences


def _output_format(given: Json) -> Object | None:
    kind, schema = mapping(given).get("type"), mapping(mapping(given).get("json_schema")).get("schema")
    if kind == "text":
        return None
    if kind != "json_schema" or not isinstance(schema, dict):
        raise Untranslatable("response_format", "must be of type json_schema, with a schema")
    return {"type": "json_schema", "schema": schema}


def _tools(chat: Object) -> Object:
    given, wish = chat.get("tools", []), chat.get("tool_choice", "auto")
    if not isinstance(given, list):
        raise Untranslatable("tools", "must be a list")
    if name := string(mapping(mapping(wish).get("function")).get("name")):
        choice: Object = {"type": "tool", "name": name}
    else:
        choice = {"type": _choose("tool_choice", wish, {"auto": "auto", "none": "none", "required": "any"})}
    if not given:
        if choice["type"] in ("any", "tool"):
            raise Untranslatable("tool_choice", "needs `tools`")
        return {}
    if chat.get("parallel_tool_calls") is False and choice["type"] != "none":
        choice["disable_parallel_tool_use"] = True
    tools = [_tool(mapping(tool), f"tools[{at}]") for at, tool in enumerate(given)]
    return {"tools": tools} | ({} if choice == {"type": "auto"} else {"tool_choice": choice})


def _tool(tool: Object, param: str) -> Object:
    function = mapping(tool.get("function"))
    if tool.get("type", "function") != "function" or not string(function.get("name")):
        raise Untranslatable(param, "must be a function with a name")
    found = {"name": function["name"], "input_schema": {"type": "object"} | mapping(function.get("parameters"))}
    found |= {key: function[key] for key in ("description", "strict") if function.get(key)}
    return found | ({"cache_control": tool["cache_control"]} if tool.get("cache_control") else {})


def _set_thinking(body: Object, chat: Object, policy: Policy, notes: list[str]) -> None:
    """Turns a budget into an effort, or the reverse, as the model requires."""
    given, effort = mapping(chat.get("thinking")), string(chat.get("reasoning_effort")).lower()
    if chat.get("thinking"):
        _choose("thinking.type", given.get("type"), dict.fromkeys(("enabled", "adaptive", "between_tools")))
    budget = given.get("budget_tokens")
    if budget is not None and (type(budget) is not int or budget < MIN_BUDGET):
        raise Untranslatable("thinking.budget_tokens", f"must be a whole number of at least {MIN_BUDGET}")
    has_effort = chat.get("reasoning_effort", "none") != "none"
    effort_budget = _choose("reasoning_effort", effort, _BUDGETS) if has_effort else None
    extras = {key: value for key, value in given.items() if key not in ("type", "budget_tokens")}
    if policy[THINKING] == "manual" or (budget and policy[THINKING] != "adaptive"):
        budget = budget or min(effort_budget or _BUDGETS["medium"], _share_of(body["max_tokens"]))
        _set_budget(body, chat, budget, extras, notes)
        return
    # Newer models return an empty text unless asked for the summary.
    between_tools = string(given.get("type")).lower() == "between_tools"
    body["thinking"] = given if between_tools else {"type": "adaptive", "display": "summarized", **extras}
    _set_effort(body, effort_budget or budget, effort, policy, notes)


def _share_of(max_tokens: int) -> int:
    """The largest budget that leaves room for the answer."""
    return max(max_tokens * 3 // 4, MIN_BUDGET)


def _set_budget(body: Object, chat: Object, budget: int, extras: Object, notes: list[str]) -> None:
    if budget >= body["max_tokens"] and not chat.keys() & {"max_tokens", "max_completion_tokens"}:
        body["max_tokens"] = budget + 4096
    if reason := _forbids_manual_thinking(body):
        notes.append(f"thinking is off, as {reason}")
        body["thinking"] = {"type": "disabled"}
        return
    if budget >= body["max_tokens"]:
        notes.append("lowered the thinking budget to fit max_tokens")
        budget = _share_of(body["max_tokens"])
    body["thinking"] = {"type": "enabled", "budget_tokens": budget, **extras}


def _set_effort(body: Object, budget: int | None, asked: str, policy: Policy, notes: list[str]) -> None:
    if budget:
        nearest = min(policy[EFFORTS] or _EFFORTS, key=lambda name: abs(_BUDGETS[name] - budget))
        body["output_config"] = {"effort": nearest} | mapping(body.get("output_config"))
        if nearest != asked:
            notes.append(f"sent effort {nearest}, the nearest that this model takes")


def _forbids_manual_thinking(body: Object) -> str:
    if mapping(body.get("tool_choice")).get("type") in ("any", "tool"):
        return "tool_choice forces a call"
    if continues_an_answer(body["messages"]):
        return "the request continues an answer"
    return "max_tokens leaves no room for it" if body["max_tokens"] <= MIN_BUDGET else ""
