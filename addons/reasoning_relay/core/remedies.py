"""What the operator can do about each reason for a miss or a filler."""

from .matching.matcher import NEVER_SEEN, NO_EVIDENCE
from .restore import ANOTHER_MODEL

_REMEDIES = {
    NEVER_SEEN: (
        "The reply is older than the store, came under another key or past the relay, or was edited. "
        "If it happens in new chats, check whether a filter in Open WebUI changes answers."
    ),
    NO_EVIDENCE: (
        "The reply could have been someone else's. ENABLE_FORWARD_USER_INFO_HEADERS=true in Open WebUI lets the "
        "relay tell chats apart."
    ),
    ANOTHER_MODEL: "The chat changed its model. Nothing needs mending.",
}


def remedy_for(reason: str) -> str:
    return _REMEDIES.get(reason, "Nothing needs mending.")
