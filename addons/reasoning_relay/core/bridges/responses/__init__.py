"""The bridge to OpenAI's Responses API, which alone keeps a model's reasoning from one step to the next."""

import re
from dataclasses import replace

from ...dialects import DIALECTS
from ...dialects.responses import RESTORE_IDS
from ...model import Object, Request
from ...rules import parsers
from ...rules.keys import FAIL_UNANSWERED, Key
from ...rules.policy import Policy
from ..base import Bridge
from ..chat import chat_error_body
from .request import SUMMARY, translate_request
from .response import ResponseTranslator

BRIDGE_WHEN = Key(
    "bridge_when",
    parsers.one_of("always", "tools"),
    "always",
    "The Responses bridge carries a request `always`, or only if it has `tools` and an effort other than `none`.",
)
_CHAT_PATH = re.compile(r"(/deployments/[^/]+)?/chat/completions/*$")  # on Azure, the body names the deployment


class ResponsesBridge(Bridge):
    provider_dialect = DIALECTS["responses"]
    keys = (BRIDGE_WHEN, SUMMARY)
    translate_request = staticmethod(translate_request)
    translator = staticmethod(ResponseTranslator)
    translate_error = staticmethod(chat_error_body)

    def applies(self, body: Object, policy: Policy) -> bool:
        return policy[BRIDGE_WHEN] == "always" or (bool(body.get("tools")) and body.get("reasoning_effort") != "none")

    def adapt(self, policy: Policy) -> Policy:
        return policy.with_value(FAIL_UNANSWERED, True).with_value(RESTORE_IDS, True)

    def readdress(self, request: Request) -> Request:
        path, mark, query = request.target.partition("?")
        return replace(request, target=_CHAT_PATH.sub("/responses", path) + mark + query)
