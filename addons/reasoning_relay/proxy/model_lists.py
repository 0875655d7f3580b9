"""Puts the label on the model lists that Open WebUI fetches."""

import asyncio

from mitmproxy import http

from ..core.open_webui.label import asks_for_models, labelled
from ..core.wire import limits
from .messages import request_of
from .settings import Settings


class ModelLists:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        assert flow.response
        length = flow.response.headers.get("content-length", "")
        if _is_a_model_list(flow) and not (length.isdecimal() and int(length) > limits.MODEL_LIST):
            flow.response.stream = False

    async def response(self, flow: http.HTTPFlow) -> None:
        response = flow.response
        if not (response and response.raw_content and not response.stream and _is_a_model_list(flow)):
            return
        request, coding = request_of(flow.request), response.headers.get("content-encoding", "")
        book = self._settings.rules.current()
        if body := await asyncio.to_thread(labelled, request, response.raw_content, coding, book):
            response.headers.pop("content-encoding", None)
            response.content = body


def _is_a_model_list(flow: http.HTTPFlow) -> bool:
    is_a_success = flow.response is not None and flow.response.status_code == 200
    return flow.request.method == "GET" and is_a_success and asks_for_models(request_of(flow.request))
