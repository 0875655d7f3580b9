"""Why reasoning was lost, and what the operator can do about it."""

from .matching import matcher, proofs
from .requests.restore import ANOTHER_MODEL, PREFIX_CHANGED, REFUSED

OWN_NOT_CARRIED = (
    "The client sent its own copy, but over this bridge the provider takes back only what it has signed or encrypted."
)
_NOTHING = "Nothing needs mending."
_TELL_APART = (
    "Tickets avoid this: they need Open WebUI 0.10 or later, and `ticket: true` in the host's rule. "
    "ENABLE_FORWARD_USER_INFO_HEADERS=true in Open WebUI helps too."
)
_IN_DOUBT = (
    *(proofs.SAME_ANSWER, proofs.SAME_QUESTION, proofs.QUESTION_DIFFERS, proofs.SYSTEM_DIFFERS, proofs.TOOLS_DIFFER),
    *(proofs.EARLIER_DIFFERS, proofs.DOCUMENTS_DIFFER, proofs.GIVEN_UNPROVEN, matcher.SAME_CALL_ID),
)
_EXPLANATIONS = {
    **dict.fromkeys(_IN_DOUBT, f"A reply like it is stored, but it could be someone else's. {_TELL_APART}"),
    proofs.NEVER_SEEN: (
        "The reply is older than the store, came under another key or past the relay, or was edited. "
        "If it happens in new chats, check whether a filter in Open WebUI changes answers."
    ),
    proofs.STORE_DOWN: "Mend the store; `reasoning-relay doctor` says what is wrong with it.",
    matcher.TICKET_UNKNOWN: (
        "The reply was evicted or forgotten, or another relay served it. Raise reasoning_max_age or "
        "reasoning_max_size, or give your replicas one store."
    ),
    ANOTHER_MODEL: "The chat changed its model, and no model can use another's reasoning.",
    PREFIX_CHANGED: (
        "This model takes a thought back only while all before it is unchanged. To keep it, take the clock or "
        "memories out of the system prompt, and turn off citations for this model."
    ),
    REFUSED: "The provider would not take it back, so this conversation goes on without it.",
}
_REASSURANCES = {proofs.NEVER_SEEN: "Otherwise nothing needs mending.", ANOTHER_MODEL: _NOTHING, REFUSED: _NOTHING}


def explanation_of(reason: str, may_reassure: bool = True) -> str:
    if reason not in _EXPLANATIONS:
        return _NOTHING if may_reassure else ""
    if may_reassure and reason in _REASSURANCES:
        return f"{_EXPLANATIONS[reason]} {_REASSURANCES[reason]}"
    return _EXPLANATIONS[reason]
