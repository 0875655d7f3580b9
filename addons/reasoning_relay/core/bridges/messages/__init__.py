"""The bridge to Anthropic's Messages API, which alone returns Claude's thinking and its signatures."""

from dataclasses import replace

from ...dialects import DIALECTS
from ...dialects.messages import THINKS_BY_DEFAULT
from ...model import Json, Object, Request
from ...rules.policy import FAIL_UNANSWERED, THINKING_OFF_ON_MISS, Policy
from ...wire.jsontext import jwt_claims, mapping, string
from ..base import Bridge
from ..chat import chat_error_body
from .cache import CACHE, mark_cache
from .request import MAX_TOKENS, translate_request
from .response import ResponseTranslator

API_VERSION = "2023-06-01"
_OAUTH_TOKEN, _OAUTH_BETA = "sk-ant-oat", "oauth-2025-04-20"


class MessagesBridge(Bridge):
    provider_dialect = DIALECTS["messages"]
    keys = (MAX_TOKENS, CACHE)
    translate_request = staticmethod(translate_request)
    translator = staticmethod(ResponseTranslator)
    translate_error = staticmethod(chat_error_body)

    def applies(self, body: Object, policy: Policy) -> bool:
        """Not to a request without thinking, unless only Messages can switch that off."""
        if thinking := body.get("thinking"):
            return mapping(thinking).get("type") != "disabled"
        return policy[THINKS_BY_DEFAULT] or string(body.get("reasoning_effort")).lower() not in ("", "none")

    def adapt(self, policy: Policy) -> Policy:
        return policy.with_value(FAIL_UNANSWERED, True).with_value(
            THINKING_OFF_ON_MISS, policy[THINKING_OFF_ON_MISS] or True
        )

    def finish(self, body: Object, policy: Policy, last_memo: Json, now: float) -> tuple[Object, Json]:
        return mark_cache(body, last_memo, now) if policy[CACHE] else (body, None)

    def readdress(self, request: Request) -> Request:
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
