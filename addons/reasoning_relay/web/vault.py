"""Turns secrets into masks, and masks back into secrets."""

import hashlib
import re
import secrets
from collections.abc import Sequence

from mitmproxy import http

from ..fixtures.exchanges import as_bytes, as_text
from ..fixtures.redact import TICKET
from ..fixtures.secrets import hide_in_header, hide_in_url, hide_quotes, secrets_in

MASK = re.compile(r"\[masked-[0-9a-f]{10}\]")
_MOST_KEPT = 20_000


class Vault:
    def __init__(self) -> None:
        self._salt = secrets.token_bytes(16)
        self._secrets: dict[str, str] = {}  # by mask, the least recently used first

    def mask(self, secret: str) -> str:
        if MASK.fullmatch(secret):
            return secret
        digest = hashlib.sha256(self._salt + secret.encode(errors="surrogatepass")).hexdigest()
        mask = f"[masked-{digest[:10]}]"
        self._secrets[mask] = self._secrets.pop(mask, secret)
        if len(self._secrets) > _MOST_KEPT:
            del self._secrets[next(iter(self._secrets))]
        return mask

    def unmask(self, text: str) -> str:
        return MASK.sub(lambda found: self._secrets.get(found[0], found[0]), text)

    def secrets_of(self, request: http.Request, response: http.Response | None) -> list[str]:
        """The same whether or not they have been masked."""
        fields = [*request.headers.items(multi=True), *(response.headers.items(multi=True) if response else ())]
        return secrets_in(self.unmask(request.path), [(name, self.unmask(value)) for name, value in fields])

    def mask_quotes(self, text: str, quoted: Sequence[str]) -> str:
        """Tickets too, as they open the store."""
        text = hide_quotes(text, quoted, self.mask)
        return TICKET.sub(lambda found: found[1] + self.mask(found[2]), text)

    def mask_head(self, message: http.Message, quoted: Sequence[str]) -> None:
        """All but its body. It sets new objects, so the message may be a shallow copy."""
        message.data.headers = self._masked_headers(message.headers, quoted)
        if message.trailers:
            message.data.trailers = self._masked_headers(message.trailers, quoted)
        if isinstance(message, http.Request):
            message.path = self.mask_quotes(hide_in_url(message.path, self.mask), quoted)
        elif isinstance(message, http.Response):
            message.reason = self.mask_quotes(message.reason, quoted)

    def _masked_headers(self, headers: http.Headers, quoted: Sequence[str]) -> http.Headers:
        fields = []
        for name, value in headers.fields:
            masked = self.mask_quotes(hide_in_header(as_text(name), as_text(value), self.mask), quoted)
            fields.append((name, as_bytes(masked)))
        return http.Headers(fields)

    def mask_body(self, message: http.Message, quoted: Sequence[str]) -> None:
        body = as_text(message.get_content(strict=False) or b"")
        if (masked := self.mask_quotes(body, quoted)) != body:
            message.content = as_bytes(masked)

    def unmask_head(self, message: http.Message) -> None:
        fields = message.headers.fields
        message.headers.fields = tuple((name, as_bytes(self.unmask(as_text(value)))) for name, value in fields)
        if isinstance(message, http.Request):
            message.path = self.unmask(message.path)

    def unmask_body(self, message: http.Message, own: Sequence[str]) -> None:
        """Only these secrets, since a chat may quote the mask of someone else's."""
        body = as_text(message.get_content(strict=False) or b"")
        masks = [mask for mask in set(MASK.findall(body)) if self._secrets.get(mask) in own]
        for mask in masks:
            body = body.replace(mask, self._secrets[mask])
        if masks:
            message.content = as_bytes(body)
