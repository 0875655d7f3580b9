"""The request's settings. Each field is translated, refused, or named in the report: none is dropped in silence."""

from dataclasses import dataclass, field, replace

from ..jsontext import mapping, string
from ..rules.policy import Policy
from ..values import Json, Object, Request
from .errors import Untranslatable
from .history import translate_messages

API_VERSION = "2023-06-01"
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
_NEUTRAL: Object = {
    "n": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logprobs": False,
    "top_logprobs": 0,
    "logit_bias": {},
    "modalities": ["text"],
}


@dataclass
class Translation:
    body: Object
    usage_chunk: bool  # the client wants usage in a last chunk of its own
    notes: list[str] = field(default_factory=list)


def applies(body: Object, policy: Policy) -> bool:
    if not policy.bridge or mapping(body.get("thinking")).get("type") == "disabled":
        return False
    effort = body.get("reasoning_effort")
    return bool(body.get("thinking")) or (effort != "none" and (bool(effort) or policy.thinks_by_default))


def readdress(request: Request) -> Request:
    headers = {"anthropic-version": API_VERSION} | request.headers
    scheme, _, key = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        del headers["authorization"]
        headers.setdefault("x-api-key", key.strip())
    path, mark, query = request.target.partition("?")
    path = path.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
    return replace(request, target=f"{path}/v1/messages{mark}{query}", headers=headers)


def translate_request(chat: Object, policy: Policy) -> Translation:
    chat = {key: value for key, value in chat.items() if value is not None and value != _NEUTRAL.get(key)}
    for key in chat.keys() - {*_TRANSLATED, *_NATIVE, *_SAMPLING, *_BOOKKEEPING}:
        raise Untranslatable(key, "has no equivalent there; unset it")
    notes = ["bridged to Messages"]
    system, messages = translate_messages(chat["messages"], notes)
    body: Object = {"model": chat.get("model"), "max_tokens": _max_tokens(chat, policy)}
    body |= {key: chat[key] for key in (*_NATIVE, "output_config") if key in chat}
    body |= {"system": system} if system else {}
    body |= {"messages": messages, **_tools(chat)}
    if chat.get("stream"):
        body["stream"] = True
    if stop := chat.get("stop"):
        body["stop_sequences"] = _stop_sequences(stop)
    if user := chat.get("safety_identifier") or chat.get("user"):
        body["metadata"] = {"user_id": string(user)}
    if tier := chat.get("service_tier"):
        body["service_tier"] = _choose("service_tier", tier, {"auto": "auto", "default": "standard_only"})
    if schema := _output_format(chat.get("response_format", {"type": "text"})):
        body["output_config"] = mapping(body.get("output_config")) | {"format": schema}
    _set_thinking(body, chat, policy, notes)
    if left := [key for key in _SAMPLING if key in chat]:
        notes.append(f"left out {', '.join(left)}, which thinking forbids")
    if left := [key for key in _BOOKKEEPING if chat.get(key)]:
        notes.append(f"left out {', '.join(left)}")
    return Translation(body, bool(mapping(chat.get("stream_options")).get("include_usage")), notes)


def _choose[T](param: str, given: Json, choices: dict[str, T]) -> T:
    if string(given).lower() not in choices:
        raise Untranslatable(param, f"must be one of {', '.join(choices)}")
    return choices[given.lower()]


def _max_tokens(chat: Object, policy: Policy) -> int:
    most = chat.get("max_completion_tokens", chat.get("max_tokens", policy.max_tokens))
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
    given = chat.get("thinking", {})
    kind = (
        _choose("thinking.type", mapping(given).get("type"), {k: k for k in ("enabled", "adaptive", "between_tools")})
        if given
        else ""
    )
    given, effort = mapping(given), string(chat.get("reasoning_effort")).lower()
    budget = given.get("budget_tokens")
    if budget is not None and (type(budget) is not int or budget < MIN_BUDGET):
        raise Untranslatable("thinking.budget_tokens", f"must be a whole number of at least {MIN_BUDGET}")
    effort_budget = (
        _choose("reasoning_effort", effort, _BUDGETS) if chat.get("reasoning_effort", "none") != "none" else None
    )
    extras = {key: value for key, value in given.items() if key not in ("type", "budget_tokens")}
    if policy.thinking == "manual" or (budget and policy.thinking != "adaptive"):
        most = body["max_tokens"]
        budget = budget or min(effort_budget or _BUDGETS["medium"], max(most * 3 // 4, MIN_BUDGET))
        if budget >= most and not chat.keys() & {"max_tokens", "max_completion_tokens"}:
            body["max_tokens"] = most = budget + 4096
        if reason := _forbids_manual_thinking(body):
            notes.append(f"thinking is off, as {reason}")
            body["thinking"] = {"type": "disabled"}
            return
        if budget >= most:
            notes.append("lowered the thinking budget to fit max_tokens")
            budget = max(most * 3 // 4, MIN_BUDGET)
        body["thinking"] = {"type": "enabled", "budget_tokens": budget, **extras}
        return
    # Newer models return an empty text unless asked for the summary.
    body["thinking"] = given if kind == "between_tools" else {"type": "adaptive", "display": "summarized", **extras}
    if wanted := effort_budget or budget:
        nearest = min(policy.efforts or Policy.efforts, key=lambda name: abs(_BUDGETS[name] - wanted))
        body["output_config"] = {"effort": nearest} | mapping(body.get("output_config"))
        if nearest != effort:
            notes.append(f"sent effort {nearest}, the nearest that this model takes")


def _forbids_manual_thinking(body: Object) -> str:
    if mapping(body.get("tool_choice")).get("type") in ("any", "tool"):
        return "tool_choice forces a call"
    if body["messages"][-1]["role"] == "assistant":
        return "the request continues an answer"
    return "max_tokens leaves no room for it" if body["max_tokens"] <= MIN_BUDGET else ""
