"""A subclass of mitmproxy's HTTP layer, for the five things that no hook can do. Each override gives its reason."""

from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary, WeakSet

from mitmproxy import connection, ctx, http
from mitmproxy.proxy import commands, context, events, layer, mode_specs
from mitmproxy.proxy.layers import http as layers
from mitmproxy.proxy.layers.http import _events as http_events


class HttpLayers:
    def __init__(self, answer_failure: Callable[[http.HTTPFlow], http.Response | None]) -> None:
        self.answer_failure = answer_failure
        # For each request that was sent to the relay as to a server: the Host header that the client gave.
        self.direct_hosts: WeakKeyDictionary[http.Request, str] = WeakKeyDictionary()
        self.late_headers: WeakSet[http.HTTPFlow] = WeakSet()  # those of these responses go with their first bytes

    def next_layer(self, data: layer.NextLayer) -> None:
        ctx.master.addons.get("nextlayer").next_layer(data)  # mitmproxy's own choice would come after this hook
        chosen = data.context.layers[-1]
        if isinstance(chosen, layers.HttpLayer):
            chosen.make_stream = partial(self._make_stream, chosen)  # type: ignore[method-assign]

    def _make_stream(self, parent: layers.HttpLayer, stream_id: int) -> layer.CommandGenerator[None]:
        stream = parent.streams[stream_id] = _Stream(parent.context.fork(), stream_id, self, parent)
        yield from parent.event_to_child(stream, events.Start())


def _declare_where_the_body_ends(request: http.Request, server: connection.Server) -> None:
    """HTTP/2 needs no length. mitmproxy adds none on the way to an HTTP/1 server, which then reads an empty body."""
    is_converted = (request.is_http2 or request.is_http3) and not (server.alpn or b"").startswith((b"h2", b"h3"))
    if not is_converted or "content-length" in request.headers:
        return
    if request.raw_content is None:  # it is streamed
        request.headers["transfer-encoding"] = "chunked"
        request.stream = lambda data: data or []  # an empty frame would be sent as the chunk that ends the body
    elif request.raw_content:
        request.headers["content-length"] = str(len(request.raw_content))


class _Stream(layers.HttpStream):
    """One request and its response."""

    def __init__(self, context: context.Context, stream_id: int, addon: HttpLayers, parent: layers.HttpLayer) -> None:
        super().__init__(context, stream_id)
        self._addon, self._parent = addon, parent
        self._unsent: list[commands.Command] = []

    def state_wait_for_request_headers(self, event: http_events.RequestHeaders) -> layer.CommandGenerator[None]:
        """Notes a direct request, before mitmproxy erases the signs of it.

        To a hook, `GET /a` with `Host: b` looks the same as `GET http://b/a`. In reverse mode its Host is replaced.
        """
        request = event.request
        is_reverse = isinstance(self.context.client.proxy_mode, mode_specs.ReverseMode)
        names_a_server = request.authority or self.mode is layers.HTTPMode.transparent  # as a tunnel does
        if is_reverse or not names_a_server:
            self._addon.direct_hosts[request] = request.host_header or ""
        return super().state_wait_for_request_headers(event)  # type: ignore[no-any-return]

    def make_server_connection(self) -> layer.CommandGenerator[bool]:
        """No hook sees both a request and the connection that it will take."""
        if is_connected := (yield from super().make_server_connection()):
            _declare_where_the_body_ends(self.flow.request, self.flow.server_conn)
        return is_connected

    def check_body_size(self, request: bool) -> layer.CommandGenerator[bool]:
        """Drops the body of a request that a hook has answered. mitmproxy would try to stream a large one, and fail."""
        if request and self.flow.response:
            self.request_body_buf.clear()
            return False
        return (yield from super().check_body_size(request))

    def start_response_stream(self) -> layer.CommandGenerator[None]:
        """mitmproxy sends a stream's headers at once. Then an error that opens it could get no other status."""
        if self.flow in self._addon.late_headers:
            self._unsent = list(super().start_response_stream())
            self.server_state = self._stream_after_the_headers
        else:
            yield from super().start_response_stream()

    def _stream_after_the_headers(self, event: events.Event) -> layer.CommandGenerator[None]:
        for command in self.state_stream_response_body(event):
            if self._unsent and isinstance(command, layers.SendHttp):
                yield from self._unsent
                self._unsent = []
            yield command
        if not self._unsent and self.server_state == self._stream_after_the_headers:
            self.server_state = self.state_stream_response_body

    def handle_protocol_error(
        self, event: http_events.RequestProtocolError | http_events.ResponseProtocolError
    ) -> layer.CommandGenerator[None]:
        """The `error` hook cannot replace the HTML page that mitmproxy sends when a server cannot be reached."""
        is_unanswered = not self.flow.response or bool(self._unsent)
        may_answer = isinstance(event, http_events.ResponseProtocolError) and is_unanswered
        for command in super().handle_protocol_error(event):
            sends_error_page = isinstance(command, layers.SendHttp) and command.event is event
            if may_answer and sends_error_page and (answer := self._addon.answer_failure(self.flow)):
                yield from self._send(answer)
            else:
                yield command

    def _send(self, response: http.Response) -> layer.CommandGenerator[None]:
        client = self.context.client
        for server in (self._parent.context.server, *self._parent.connections):
            server.error = None  # or mitmproxy would repeat the failure, untried, for as long as the client stays
        yield layers.SendHttp(http_events.ResponseHeaders(self.stream_id, response), client)
        if self.flow.request.method != "HEAD":
            yield layers.SendHttp(http_events.ResponseData(self.stream_id, response.raw_content or b""), client)
        yield layers.SendHttp(http_events.ResponseEndOfMessage(self.stream_id), client)
