"""What its headers say about who is asking. It sends them only if it is set up to."""

import base64
import json

from ...model import Headers

USER_HEADER = "x-openwebui-user-id"
CHAT_HEADER = "x-openwebui-chat-id"


def user_of(headers: Headers) -> str:
    if token := headers.get("x-openwebui-user-jwt"):  # minted anew for each request
        try:
            return str(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["sub"])
        except (ValueError, LookupError, TypeError):
            return token
    return headers.get(USER_HEADER) or headers.get("x-openwebui-user-email") or headers.get("x-openwebui-user-name", "")


def chat_of(headers: Headers) -> str:
    """A template that was not expanded, or the id that temporary chats share, names no chat."""
    chat = headers.get(CHAT_HEADER, "")
    return "" if "{{" in chat or chat.lower() in ("local", "local:", "local:undefined", "none", "null") else chat
