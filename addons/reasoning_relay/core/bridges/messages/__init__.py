"""The bridge to Anthropic's Messages API, which alone returns Claude's thinking and its signatures."""

from dataclasses import replace

from ...dialects import DIALECTS
from ...dialects.messages import THINKS_BY_DEFAULT
from ...model import Object, Request
from ...rules.keys import FAIL_UNANSWERED, THINKING_OFF_ON_MISS
from ...rules.policy import Policy
from ...wire.jsontext import mapping
from ..base import Bridge
from ..chat import chat_error_body
from .request import EFFORTS, MAX_TOKENS, translate_request
from .response import ResponseTranslator

API_VERSION = "2023-06-01"


class MessagesBridge(Bridge):
    provider_dialect = DIALECTS["messages"]
    keys = (EFFORTS, MAX_TOKENS)
    translate_request = staticmethod(translate_request)
    translator = staticmethod(ResponseTranslator)
    translate_error = staticmethod(chat_error_body)

    def applies(self, body: Object, policy: Policy) -> bool:
        """Only to a request that wants thinking."""
        if thinking := body.get("thinking"):
            return mapping(thinking).get("type") != "disabled"
        effort = body.get("reasoning_effort")
        return effort != "none" and (bool(effort) or policy[THINKS_BY_DEFAULT])

    def adapt(self, policy: Policy) -> Policy:
        return policy.with_value(FAIL_UNANSWERED, True).with_value(
            THINKING_OFF_ON_MISS, policy[THINKING_OFF_ON_MISS] or True
        )

    def readdress(self, request: Request) -> Request:
        headers = {"anthropic-version": API_VERSION} | request.headers
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            del headers["authorization"]
            headers.setdefault("x-api-key", key.strip())
        path, mark, query = request.target.partition("?")
        path = path.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
        return replace(request, target=f"{path}/v1/messages{mark}{query}", headers=headers)
