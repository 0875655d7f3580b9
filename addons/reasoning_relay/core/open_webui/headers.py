"""What its headers say about who is asking. It sends them only if it is set up to."""

from urllib.parse import unquote

from ..model import Headers, Request
from ..wire.jsontext import jwt_claims, string

USER_AGENT = "aiohttp"  # by default nothing names it but its HTTP library
USER_HEADER = "x-openwebui-user-id"
CHAT_HEADER = "x-openwebui-chat-id"


def user_of(headers: Headers) -> str:
    if token := headers.get("x-openwebui-user-jwt"):  # minted anew for each request
        return str(jwt_claims(token).get("sub", token))
    return headers.get(USER_HEADER) or headers.get("x-openwebui-user-email") or headers.get("x-openwebui-user-name", "")


def name_of(headers: Headers) -> str:
    """Something to know the user by that may be shown, which an e-mail address may not."""
    claims = jwt_claims(headers.get("x-openwebui-user-jwt", ""))
    names = unquote(headers.get("x-openwebui-user-name", "")), string(claims.get("name"))
    ids = headers.get(USER_HEADER, ""), string(claims.get("sub"))
    shown = [name for name in names if "@" not in name] + [id[:13] for id in ids if "@" not in id]
    return next(filter(None, shown), "")


def chat_of(headers: Headers) -> str:
    """The chat's id. A template that was not expanded, or the id that temporary chats share, names no chat."""
    chat = headers.get(CHAT_HEADER, "")
    return "" if "{{" in chat or chat.lower() in ("local", "local:", "local:undefined", "none", "null") else chat


def is_temporary(headers: Headers) -> bool:
    return headers.get(CHAT_HEADER, "").lower().partition(":")[0] in ("temporary", "local")


def may_be_open_webui(headers: Headers) -> bool:
    return USER_AGENT in headers.get("user-agent", "") or any(name.startswith("x-openwebui-") for name in headers)


def can_take_another_provider(request: Request) -> bool:
    """Whether the connection's Provider could be set to llama.cpp.

    One to Azure works only with Azure as its Provider.
    """
    return "api-key" not in request.headers and "/openai/deployments/" not in request.path
