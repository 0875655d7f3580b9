"""The provider under a probe: its address, its key, and a limited number of requests to it."""

import ssl
import time
from contextlib import suppress
from http.client import HTTPException
from urllib.error import URLError
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler
from urllib.request import Request as UrlRequest

import certifi

from ..base_url import BadUrl, provider_url_in
from ..core.bridges.messages import API_VERSION
from ..core.dialects import DIALECTS, Dialect
from ..core.model import Json, Request, Response
from ..core.open_webui.headers import USER_AGENT
from ..core.requests.plan import PROBE_AGENT
from ..core.text import printable
from ..core.wire import limits
from ..core.wire.inflate import inflate_whole
from ..core.wire.jsontext import loads, mapping, objects, string
from ..fixtures.secrets import words_of
from . import CannotTell

MOST_REQUESTS = 20
_PATIENCE = 300  # seconds of silence. A local server may have to load the model first.
_USUAL_WAIT, _LONGEST_WAIT = 5, 60  # seconds, after a rate limit


class Provider:
    def __init__(self, url: str, key: str) -> None:
        """`url` is a connection's, as typed into Open WebUI. The relay's address before it is ignored."""
        try:
            if not (address := provider_url_in(f"/{url.strip()}")):
                raise BadUrl("it must start with http:// or https://")
            self.address = provider_url_in(address.target) or address
        except BadUrl as error:
            raise CannotTell(f"the URL cannot be used: {error}") from None
        if not (key.isascii() and key.isprintable()):
            raise CannotTell("the key holds a character that no key has, such as a line break")
        path, mark, query = self.address.target.partition("?")
        for dialect in DIALECTS.values():
            path = path.rstrip("/").removesuffix(dialect.endpoint)
        self._path, self._query, self._key = path, mark + query, key
        self._opener = _opener()
        self.requests = 0

    def find_dialect(self) -> Dialect:
        """Ollama's own API, if Ollama answers at this very URL. Otherwise Chat Completions."""
        is_ollama = "/v1" not in self._path and "version" in mapping(_json_in(self.send(self.request("/api/version"))))
        return DIALECTS["ollama" if is_ollama else "chat"]

    def models(self, dialect: Dialect) -> list[str]:
        request = self.request("/api/tags" if dialect is DIALECTS["ollama"] else "/models")
        if self.address.host == "api.anthropic.com":  # its list takes no bearer token
            request.headers.pop("authorization", None)
            request.headers.update({"x-api-key": self._key, "anthropic-version": API_VERSION})
        if (response := self.send(request)).status != 200:
            raise CannotTell(f"the provider lists no models: {self.complaint_in(response)}")
        listing = _json_in(response)
        entries = (
            listing if isinstance(listing, list) else mapping(listing).get("data") or mapping(listing).get("models")
        )
        return sorted(string(entry.get("id") or entry.get("name")) for entry in objects(entries))

    def request(self, endpoint: str, body: bytes = b"") -> Request:
        """A request as Open WebUI would make it."""
        headers = {"user-agent": USER_AGENT, "content-type": "application/json"}
        headers |= {"authorization": f"Bearer {self._key}"} if self._key else {}
        to = self.address
        return Request(to.scheme, to.host, to.port, self._path + endpoint + self._query, headers, body, time.time())

    def send(self, request: Request) -> Response:
        """Sends it, and once more after a rate limit."""
        if (response := self._send_once(request)).status != 429:
            return response
        asked = response.headers.get("retry-after", "")
        time.sleep(min(int(asked), _LONGEST_WAIT) if asked.isdecimal() else _USUAL_WAIT)
        return self._send_once(request)

    def _send_once(self, request: Request) -> Response:
        if self.requests == MOST_REQUESTS:
            raise CannotTell(f"all {MOST_REQUESTS} requests are spent")
        self.requests += 1
        headers = request.headers | {"user-agent": PROBE_AGENT}
        outgoing = UrlRequest(self.address.origin + request.target, request.body or None, headers)
        try:
            with self._opener.open(outgoing, timeout=_PATIENCE) as response:
                received = {name.lower(): value for name, value in response.headers.items()}
                body = inflate_whole(received.pop("content-encoding", ""), response.read(limits.BODY))
                return Response(response.status, received, body)
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            raise CannotTell(
                f"the connection to {self.address.origin} failed: {self._safe(str(cause).encode())}"
            ) from None

    def complaint_in(self, response: Response) -> str:
        """Its status and its words, on one line."""
        if 300 <= response.status < 400:
            elsewhere = response.headers.get("location", "").partition("?")[0]
            return f"HTTP {response.status}, a redirect to {self._safe(elsewhere.encode())}"
        return f"HTTP {response.status}, {self._safe(response.body) or 'with no explanation'}"

    def _safe(self, error: bytes) -> str:
        return printable(words_of(error, self.request("")), 300)


def _opener() -> OpenerDirector:
    """It honours HTTPS_PROXY and its like. It follows no redirect, which could take the key to another host."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    opener = OpenerDirector()
    for handler in (ProxyHandler(), HTTPHandler(), HTTPSHandler(context=context)):
        opener.add_handler(handler)
    return opener


def _json_in(response: Response) -> Json:
    with suppress(ValueError):
        return loads(response.body)
    return None
