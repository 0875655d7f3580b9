"""What the operator can do about each reason for a miss or a filler."""

from .matching import matcher, proofs
from .restore import ANOTHER_MODEL

_NOTHING = "Nothing needs mending."
_TELL_APART = (
    "The reply could have been someone else's. Tickets avoid this: they need Open WebUI 0.10 or later, and "
    "`ticket: true` in the host's rule. ENABLE_FORWARD_USER_INFO_HEADERS=true in Open WebUI helps too."
)
_IN_DOUBT = (
    *(proofs.SAME_ANSWER, proofs.SAME_QUESTION, proofs.QUESTION_DIFFERS, proofs.SYSTEM_DIFFERS, proofs.TOOLS_DIFFER),
    *(proofs.EARLIER_DIFFERS, proofs.DOCUMENTS_DIFFER, proofs.GIVEN_UNPROVEN, matcher.SAME_CALL_ID),
)
_REMEDIES = {
    **dict.fromkeys(_IN_DOUBT, _TELL_APART),
    proofs.NEVER_SEEN: (
        "The reply is older than the store, came under another key or past the relay, or was edited. "
        "If it happens in new chats, check whether a filter in Open WebUI changes answers."
    ),
    proofs.STORE_DOWN: "Mend the store.",
    matcher.TICKET_UNKNOWN: "The reply was evicted or forgotten, or another relay with a store of its own served it.",
    ANOTHER_MODEL: f"The chat changed its model. {_NOTHING}",
}


def remedy_for(reason: str) -> str:
    return _REMEDIES.get(reason, _NOTHING)
