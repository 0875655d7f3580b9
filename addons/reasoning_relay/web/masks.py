"""Keeps a flow's secrets off mitmweb's page once its request has left, and puts them back for Replay.

A request is masked in the flow itself as soon as it has left, and the rest once the flow has ended. Until then the
client must get the response as it is, so the page gets a masked copy.
"""

import asyncio
import copy
from collections.abc import Container, Sequence
from typing import Any, cast
from weakref import WeakKeyDictionary

from mitmproxy import connection, ctx, http
from mitmproxy.flow import Error, Flow

from ..core.wire.jsontext import mapping
from ..fixtures.exchanges import as_bytes, as_text
from .vault import MASK, Vault


class Masks:
    name = "reasoning-masks"

    def __init__(self) -> None:
        self._vault = Vault()
        self._originals: WeakKeyDictionary[http.HTTPFlow, http.Request] = WeakKeyDictionary()

    @property
    def _view(self) -> Any:
        return ctx.master.addons.get("view")

    @property
    def _is_on(self) -> bool:
        return self._view is not None and not ctx.options.reasoning_web_secrets

    def _secrets_of(self, flow: http.HTTPFlow) -> list[str]:
        """With those from before an edit or a Replay."""
        found = self._vault.secrets_of(flow.request, flow.response)
        if flow._backup:
            found += self._vault.secrets_of(*_messages_in(flow._backup))
        return found

    # The flow itself.

    def as_sent(self, flow: http.HTTPFlow) -> http.Request:
        return self._originals.get(flow, flow.request)

    def has_left(self, flow: http.HTTPFlow) -> None:
        """The flow gets a copy, since mitmproxy may not have written out the request itself yet."""
        if not self._is_on or flow in self._originals:
            return
        self._originals[flow], flow.request = flow.request, _copy_of(flow.request)
        secrets = self._secrets_of(flow)
        self._vault.mask_head(flow.request, secrets)
        self._mask_backup(flow, secrets)
        self._view.update([flow])

    def has_ended(self, flow: http.HTTPFlow) -> None:
        """Call it once the client has had the response."""
        if not self._is_on:
            return
        self.has_left(flow)
        del self._originals[flow]
        secrets = self._secrets_of(flow)
        if flow.response:
            self._vault.mask_body(flow.response, secrets)
            self._vault.mask_head(flow.response, secrets)
        if flow.error:
            flow.error.msg = self._vault.mask_quotes(flow.error.msg, secrets)
        self._mask_backup(flow, secrets)
        self._view.update([flow])

    def _mask_backup(self, flow: http.HTTPFlow, secrets: Sequence[str]) -> None:
        """An edit, a comment or a Replay makes one, and Revert brings it back."""
        if not (backup := cast(Any, flow._backup)):
            return
        request, response = _messages_in(backup)
        self._vault.mask_head(request, secrets)
        backup["request"] = request.get_state()
        if response:
            self._vault.mask_body(response, secrets)
            self._vault.mask_head(response, secrets)
            backup["response"] = response.get_state()
        backup["error"] = self._masked_state(backup["error"], secrets)

    # What leaves for the page.

    def shown[F: Flow](self, flow: F, with_body: bool = True) -> F:
        """A masked copy of a flow that is running or has been edited. Any other has no need of one."""
        if not self._is_on or not isinstance(flow, http.HTTPFlow):
            return flow
        is_running, has_left = flow.live or flow.intercepted, flow in self._originals or not flow.live
        if not (has_left and flow._backup) and not (is_running and flow.response) and not flow.error:
            return flow
        shown, secrets = copy.copy(flow), self._secrets_of(flow)
        shown.request = _copy_of(flow.request)
        self._vault.mask_head(shown.request, secrets)
        if flow.response:
            shown.response = _copy_of(flow.response)
            self._vault.mask_head(shown.response, secrets)  # first: the body sets its length in the new headers
            if with_body:
                self._vault.mask_body(shown.response, secrets)
        if flow.error:
            shown.error = Error(self._vault.mask_quotes(flow.error.msg, secrets), flow.error.timestamp)
        return shown

    def hide(self, flow: http.HTTPFlow, value: Any, spared: Container[str] = ()) -> Any:
        """Masks the flow's secrets in a view's text, or in all that is about to be saved, but for `spared` members."""
        return self._masked_state(value, self._secrets_of(flow), spared) if self._is_on else value

    def _masked_state(self, value: Any, secrets: Sequence[str], spared: Container[str] = ()) -> Any:
        if isinstance(value, str):
            return self._vault.mask_quotes(value, secrets)
        if isinstance(value, bytes):
            return as_bytes(self._vault.mask_quotes(as_text(value), secrets))
        if isinstance(value, dict):
            return {
                name: inner if name in spared else self._masked_state(inner, secrets, spared)
                for name, inner in value.items()
            }
        if isinstance(value, list | tuple):
            return [self._masked_state(inner, secrets) for inner in value]
        return value

    def real_headers(self, flow: http.HTTPFlow, edited: list[list[str]]) -> list[list[str]]:
        """The page sends back all of a response's headers when one is edited. The client must not get their masks."""
        if not (flow.live and flow.response and (shown := self.shown(flow, with_body=False).response)):
            return edited
        own = {mask for _, value in shown.headers.items(multi=True) for mask in MASK.findall(value)}
        own -= {mask for _, value in flow.response.headers.items(multi=True) for mask in MASK.findall(value)}
        return [
            [name, MASK.sub(lambda found: self._vault.unmask(found[0]) if found[0] in own else found[0], value)]
            for name, value in edited
        ]

    # mitmproxy's hooks. A live flow is reported by the HTTP layer instead; a replayed or loaded one has no client.

    def request(self, flow: http.HTTPFlow) -> None:
        if flow.is_replay == "request" and flow.live and not flow.response:
            self._vault.unmask_head(flow.request)
            self._vault.unmask_body(flow.request, self._secrets_of(flow))  # as File > Save masks that too
            self._mask_once_connected(flow, flow.server_conn)

    def _mask_once_connected(self, flow: http.HTTPFlow, old: connection.Server) -> None:
        """A replayed flow gets its new connection at the moment when its request is sent."""
        if flow.live and flow.server_conn is not old:
            self.has_left(flow)
        elif flow.live:
            asyncio.get_running_loop().call_later(0.02, self._mask_once_connected, flow, old)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        self.has_left(flow)

    def response(self, flow: http.HTTPFlow) -> None:
        if flow.is_replay == "request" or not flow.live:
            self.has_ended(flow)

    def error(self, flow: http.HTTPFlow) -> None:
        self.has_ended(flow)

    def configure(self, updated: set[str]) -> None:
        if "reasoning_web_secrets" not in updated or self._view is None:
            return
        for flow in self._view.resolve("@all"):
            if not isinstance(flow, http.HTTPFlow) or flow.live:
                continue
            if self._is_on:
                self.has_ended(flow)
            else:
                for message in filter(None, (flow.request, flow.response)):
                    self._vault.unmask_head(message)
                self._view.update([flow])


def _copy_of[M: http.Message](message: M) -> M:
    """It shares the body, and the function that streams it."""
    duplicate = copy.copy(message)
    duplicate.data = copy.copy(message.data)
    return duplicate


def _messages_in(backup: Any) -> tuple[http.Request, http.Response | None]:
    response = mapping(backup["response"])
    return http.Request.from_state(backup["request"]), http.Response.from_state(response) if response else None
