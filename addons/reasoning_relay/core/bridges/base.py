"""What a bridge provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from ..dialects import DIALECTS, Dialect
from ..dialects.base import Rewriter
from ..model import Json, Object, Request
from ..rules.keys import Key
from ..rules.policy import Policy


class Untranslatable(Exception):
    """The request would mean something else in the provider's API, and so goes unbridged."""

    def __init__(self, param: str, cause: str) -> None:
        self.param, self.cause = param, cause


class Bridge(ABC):
    client_dialect: Dialect = DIALECTS["chat"]
    provider_dialect: Dialect
    keys: Sequence[Key[Any]] = ()

    @abstractmethod
    def applies(self, body: Object, policy: Policy) -> bool:
        """Whether this request needs it, on a host whose rule turns it on."""

    def adapt(self, policy: Policy) -> Policy:
        """The policy for the translated request."""
        return policy

    @abstractmethod
    def translate_request(self, body: Object, policy: Policy) -> tuple[Object, list[str]]:
        """The body in the provider's dialect, and a note for each thing that it had to change."""

    def finish(self, body: Object, policy: Policy, last_memo: Json, now: float) -> tuple[Object, Json]:
        """The last changes, once reasoning is restored, and a memo for the conversation's next request."""
        return body, None

    @abstractmethod
    def readdress(self, request: Request, policy: Policy) -> Request:
        """The request with the path and headers of the provider's API."""

    @abstractmethod
    def translator(self, body: Object, created: float) -> Rewriter:
        """Translates the response to the client's request, which had this body."""
