"""Who is asking. Nothing stored under one scope can be found from another."""

import hashlib
from dataclasses import dataclass
from urllib.parse import parse_qsl

from ..model import Request
from ..open_webui.headers import chat_of, user_of
from ..wire.jsontext import jwt_claims, string

CREDENTIAL_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "ocp-apim-subscription-key")
PUBLIC_QUERY = ("api-version", "alt", "beta")  # any other parameter may be a key


def digest(*parts: str, size: int = 24) -> str:
    """The lengths keep ("ab", "c") apart from ("a", "bc")."""
    text = "".join([f"{len(part)}:{part}" for part in parts])
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:size]


def label(identifier: str) -> str:
    """What the store holds of a user or chat id, so that `forget` can find it."""
    return digest(identifier.strip().lower(), size=16) if identifier else ""


def lasting_part(authorization: str) -> str:
    """A JWT can be a new one at every request, so its issuer and subject stand for it."""
    claims = jwt_claims(authorization) if authorization.count(".") == 2 else {}
    issuer, subject = string(claims.get("iss")), string(claims.get("sub"))
    return f"jwt {digest(issuer, subject, size=64)}" if issuer and subject else authorization


@dataclass(frozen=True, slots=True)
class Scope:
    account: str  # the upstream and the credential
    secret: str  # those and the user. It salts every stored digest and is never stored itself.
    user: str
    chat: str

    @staticmethod
    def of(request: Request, project: str = "", as_format1: bool = False) -> "Scope":
        """`project` stands for the bearer token, on a host whose tokens say nothing and change all the time."""
        query = parse_qsl(request.target.partition("?")[2])
        credentials = [request.headers.get(name, "") for name in CREDENTIAL_HEADERS]
        if not as_format1:
            credentials[0] = f"project {project}" if project and credentials[0] else lasting_part(credentials[0])
        credentials += [f"{key}={value}" for key, value in query if key not in PUBLIC_QUERY]
        account = digest(request.host.lower(), str(request.port), *credentials, size=64)
        user = label(user_of(request.headers))
        return Scope(account, digest(account, user, size=32), user, label(chat_of(request.headers)))

    def key(self, *parts: str) -> str:
        """Only the last part may be free text."""
        return hashlib.sha256(" ".join((self.secret, *parts)).encode("utf-8", "surrogatepass")).hexdigest()[:24]
