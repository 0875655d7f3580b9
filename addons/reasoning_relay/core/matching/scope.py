"""Who is asking. Only a thought or a ticket finds a reply from another scope."""

import hashlib
from dataclasses import dataclass
from urllib.parse import parse_qsl

from ..model import Request
from ..open_webui.headers import chat_of, user_of
from ..wire.jsontext import jwt_claims, string

CREDENTIAL_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "ocp-apim-subscription-key")
PUBLIC_QUERY = ("api-version", "alt", "beta")  # any other parameter may be a key


def digest(*parts: str, size: int = 24) -> str:
    """A short hash of several texts. Their lengths count too, which keeps ("ab", "c") apart from ("a", "bc")."""
    text = "".join([f"{len(part)}:{part}" for part in parts])
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:size]


def id_digest(identifier: str) -> str:
    """What the store holds of a user or chat id, so that `forget` can find it. No key is made from this."""
    return digest(identifier.strip().lower(), size=16) if identifier else ""


def stable_credential(authorization: str) -> str:
    """What stays the same of a credential.

    A JWT can be a new one at every request, so its issuer and subject stand for it.
    """
    claims = jwt_claims(authorization) if authorization.count(".") == 2 else {}
    issuer, subject = string(claims.get("iss")), string(claims.get("sub"))
    return f"jwt {digest(issuer, subject, size=64)}" if issuer and subject else authorization


def account_of(request: Request, authorization: str) -> str:
    """A digest of the upstream and the credentials, with `authorization` in place of that header."""
    credentials = [authorization, *(request.headers.get(name, "") for name in CREDENTIAL_HEADERS[1:])]
    query = parse_qsl(request.target.partition("?")[2])
    credentials += [f"{key}={value}" for key, value in query if key not in PUBLIC_QUERY]
    return digest(request.host.lower(), str(request.port), *credentials, size=64)


@dataclass(frozen=True, slots=True)
class Scope:
    account: str
    secret: str  # made from the account and the user's id. It is never stored, and nor is the next.
    chat_secret: str  # made from those and the chat's id; empty without one
    user: str  # the digests of those two ids
    chat: str

    @staticmethod
    def of(request: Request, project: str = "") -> "Scope":
        """The scope of a request.

        `project` stands for the bearer token, on a host whose tokens say nothing and change all the time.
        """
        token = request.headers.get("authorization", "")
        account = account_of(request, f"project {project}" if project and token else stable_credential(token))
        user, chat = user_of(request.headers), chat_of(request.headers)
        secret = digest("scope", account, user.strip().lower(), size=32)
        chat_secret = digest("chat", secret, chat.strip().lower(), size=32) if chat else ""
        return Scope(account, secret, chat_secret, id_digest(user), id_digest(chat))
