"""OpenAI Responses, where one reply is a run of items and reasoning is an item among them."""

from .dialect import ASK_ENCRYPTED, RESTORE_IDS, Responses
from .items import thought_of_items

__all__ = ["ASK_ENCRYPTED", "RESTORE_IDS", "Responses", "thought_of_items"]
