"""The bridge to Anthropic's Messages API, which alone returns Claude's thinking and its signatures."""

from dataclasses import replace

from ...dialects import DIALECTS
from ...dialects.messages import THINKING, THINKS_BY_DEFAULT
from ...model import Json, Object, Request
from ...rules import parsers
from ...rules.keys import EFFORTS, FAIL_UNANSWERED, THINKING_OFF_ON_MISS, Key
from ...rules.policy import Policy
from ...wire.jsontext import jwt_claims, mapping, string
from ..base import Bridge, Untranslatable
from ..chat import Notes, read_fields, token_limit, tools_of
from .cache import CACHE, mark_cache
from .history import continues_an_answer, translate_messages
from .response import ResponseTranslator

_EFFORTS = ("low", "medium", "high", "xhigh", "max")
MAX_TOKENS = Key("max_tokens", parsers.count, 32000, "Claude's bridge: the limit for a request that has none.")

MIN_BUDGET = 1024
_MOST_TOKENS = 64000  # that the models which take only a budget can write
_BUDGETS = {"minimal": MIN_BUDGET, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 49152}

_TRANSLATED = ("stop", "thinking", "user", "safety_identifier", "service_tier")
_THE_SAME = ("cache_control", "inference_geo", "speed", "output_config")
_SAMPLING = ("temperature", "top_p", "top_k")
_TIERS = {"auto": "auto", "default": "standard_only"}


API_VERSION = "2023-06-01"
_OAUTH_TOKEN, _OAUTH_BETA = "sk-ant-oat", "oauth-2025-04-20"


def translate_request(body: Object, policy: Policy) -> tuple[Object, list[str]]:
    """Translates the body. A field that it leaves out is named in a note."""
    notes = Notes(["bridged to Messages"])
    chat = read_fields(body, (*_TRANSLATED, *_THE_SAME, *_SAMPLING), (), notes)
    system, messages = translate_messages(chat, notes)
    body = {"model": chat.get("model"), "max_tokens": token_limit(chat) or policy[MAX_TOKENS]}
    body |= {key: chat[key] for key in _THE_SAME if key in chat}
    body |= {"system": system} if system else {}
    body |= {"messages": messages, **_tools(chat), **_options(chat, notes)}
    _set_thinking(body, chat, policy, notes)
    if body["thinking"].get("type") == "disabled" and isinstance(chat.get("temperature"), int | float):
        body["temperature"] = min(chat.pop("temperature"), 1)
    notes.left_out([key for key in _SAMPLING if key in chat], ", which thinking forbids")
    return body, notes


def _options(chat: Object, notes: Notes) -> Object:
    """The request's options for Messages.

    Those that it cannot take are left out, as Anthropic's own Chat Completions endpoint ignores them.
    """
    stops = chat["stop"] if isinstance(chat.get("stop"), list) else [chat["stop"]] if chat.get("stop") else []
    sequences, tier = [stop for stop in stops if string(stop).strip()], _TIERS.get(string(chat.get("service_tier")))
    shape = mapping(chat.get("response_format"))
    schema = mapping(shape.get("json_schema")).get("schema") if shape.get("type") == "json_schema" else None
    user = string(chat.get("safety_identifier") or chat.get("user"))
    dropped = {
        "a blank stop sequence": sequences != stops,
        "service_tier": "service_tier" in chat and not tier,
        "response_format": shape.get("type", "text") != "text" and not schema,
    }
    notes.left_out([name for name, is_dropped in dropped.items() if is_dropped])
    options = {
        "stream": bool(chat.get("stream")),
        "stop_sequences": sequences,
        "metadata": user and {"user_id": user},
        "service_tier": tier,
        "output_config": schema
        and mapping(chat.get("output_config")) | {"format": {"type": "json_schema", "schema": schema}},
    }
    return {name: value for name, value in options.items() if value}


def _choose[T](param: str, given: Json, choices: dict[str, T]) -> T:
    if string(given).lower() not in choices:
        raise Untranslatable(param, f"must be one of {', '.join(choices)}")
    return choices[given.lower()]


def _tools(chat: Object) -> Object:
    tools = [_tool(function, tool) for _, function, tool in tools_of(chat, ["function"])]
    wish = chat.get("tool_choice", "auto")
    if name := string(mapping(mapping(wish).get("function")).get("name")):
        choice: Object = {"type": "tool", "name": name}
    else:
        choice = {"type": _choose("tool_choice", wish, {"auto": "auto", "none": "none", "required": "any"})}
    if not tools:
        if choice["type"] in ("any", "tool"):
            raise Untranslatable("tool_choice", "needs `tools`")
        return {}
    if chat.get("parallel_tool_calls") is False and choice["type"] != "none":
        choice["disable_parallel_tool_use"] = True
    return {"tools": tools} | ({} if choice == {"type": "auto"} else {"tool_choice": choice})


def _tool(function: Object, tool: Object) -> Object:
    found = {"name": function["name"], "input_schema": {"type": "object"} | mapping(function.get("parameters"))}
    found |= {key: function[key] for key in ("description", "strict") if function.get(key)}
    return found | ({"cache_control": tool["cache_control"]} if tool.get("cache_control") else {})


def _budget_in(thinking: Object) -> int | None:
    """Reads a client's own `thinking`. Raises Untranslatable if Messages would refuse that."""
    _choose("thinking.type", thinking.get("type"), dict.fromkeys(("enabled", "adaptive", "between_tools")))
    budget: int | None = thinking.get("budget_tokens")
    if budget is not None and (type(budget) is not int or budget < MIN_BUDGET):
        raise Untranslatable("thinking.budget_tokens", f"must be a whole number of at least {MIN_BUDGET}")
    return budget


def _set_thinking(body: Object, chat: Object, policy: Policy, notes: list[str]) -> None:
    """Turns a budget into an effort, or the reverse, as the model requires."""
    given, effort = mapping(chat.get("thinking")), string(chat.get("reasoning_effort")).lower()
    budget = _budget_in(given) if chat.get("thinking") else None
    if effort == "none" and not given:
        body["thinking"] = {"type": "disabled"}
        return
    has_effort = "reasoning_effort" in chat and effort != "none"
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
    return max_tokens * 3 // 4


def _set_budget(body: Object, chat: Object, budget: int, extras: Object, notes: list[str]) -> None:
    if budget >= body["max_tokens"] and not token_limit(chat):
        body["max_tokens"] = max(body["max_tokens"], min(budget + 4096, _MOST_TOKENS))
    if reason := _forbids_manual_thinking(body):
        notes.append(f"thinking is off, as {reason}")
        body["thinking"] = {"type": "disabled"}
        return
    if budget >= body["max_tokens"]:
        notes.append("lowered the thinking budget to fit max_tokens")
        budget = _share_of(body["max_tokens"])
    body["thinking"] = {"type": "enabled", "budget_tokens": budget, **extras}


def _set_effort(body: Object, budget: int | None, asked: str, policy: Policy, notes: list[str]) -> None:
    taken = _EFFORTS if (efforts := policy[EFFORTS]) is None else [name for name in _EFFORTS if name in efforts]
    if budget and taken:
        nearest = min(taken, key=lambda name: abs(_BUDGETS[name] - budget))
        body["output_config"] = {"effort": nearest} | mapping(body.get("output_config"))
        if nearest != asked:
            notes.append(f"sent effort {nearest}, the nearest that this model takes")


def _forbids_manual_thinking(body: Object) -> str:
    if mapping(body.get("tool_choice")).get("type") in ("any", "tool"):
        return "tool_choice forces a call"
    if continues_an_answer(body["messages"]):
        return "the request continues an answer"
    return "max_tokens leaves no room for it" if _share_of(body["max_tokens"]) < MIN_BUDGET else ""


class MessagesBridge(Bridge):
    provider_dialect = DIALECTS["messages"]
    keys = (MAX_TOKENS, CACHE)
    translate_request = staticmethod(translate_request)
    translator = staticmethod(ResponseTranslator)

    def applies(self, body: Object, policy: Policy) -> bool:
        """Whether the request thinks, or wants thinking off where only Messages can switch that off."""
        if thinking := body.get("thinking"):
            return mapping(thinking).get("type") != "disabled"
        return policy[THINKS_BY_DEFAULT] or string(body.get("reasoning_effort")).lower() not in ("", "none")

    def adapt(self, policy: Policy) -> Policy:
        return policy.with_value(FAIL_UNANSWERED, True).with_value(
            THINKING_OFF_ON_MISS, policy[THINKING_OFF_ON_MISS] or True
        )

    def finish(self, body: Object, policy: Policy, last_memo: Json, now: float) -> tuple[Object, Json]:
        return mark_cache(body, last_memo, now) if policy[CACHE] else (body, None)

    def readdress(self, request: Request, policy: Policy) -> Request:
        headers = {"anthropic-version": API_VERSION} | request.headers
        scheme, _, key = headers.get("authorization", "").partition(" ")
        betas = [beta.strip() for beta in headers.get("anthropic-beta", "").split(",") if beta.strip()]
        if key.strip().startswith(_OAUTH_TOKEN) or _OAUTH_BETA in betas:
            headers["anthropic-beta"] = ",".join(dict.fromkeys([*betas, _OAUTH_BETA]))
        elif scheme.lower() == "bearer" and not (key.count(".") == 2 and jwt_claims(key)):  # so it is an API key
            del headers["authorization"]
            headers.setdefault("x-api-key", key.strip())
        path, mark, query = request.target.partition("?")
        path = path.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
        return replace(request, target=f"{path}/v1/messages{mark}{query}", headers=headers)
