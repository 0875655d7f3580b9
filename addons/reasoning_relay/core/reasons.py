"""Why a message went without its reasoning, and what the operator can do about it."""

NEVER_SEEN = "never seen"
STORE_DOWN = "the store cannot be read"
SAME_CALL_ID = "another reply has the same call id"
QUESTION_DIFFERS = "the question differs"
SYSTEM_DIFFERS = "the system prompt differs"
TOOLS_DIFFER = "the tools differ"
EARLIER_DIFFERS = "an earlier message differs"
DOCUMENTS_DIFFER = "the documents around the question differ"
EARLIER_REASONING_UNPROVEN = "it was made from reasoning that is not proven here"
PART_OF_AN_EARLIER = "part of an earlier message"
ANOTHER_MODEL = "another model"
NOT_SENT = "Open WebUI did not send it"
UNKNOWN_THOUGHT = "an unknown thought stayed behind"
THOUGHT_EDITED = "the user edited its thought"
THOUGHT_DELETED = "the user deleted its thought"
PREFIX_CHANGED = "the prompt that its signature is bound to has changed"
REFUSED = "the provider refused its signature"
OVER_BUDGET = "over the size budget"
NO_ROOM = "the context has no room for it"
NEVER_REASONS = "the model does not reason"

_IN_DOUBT = (
    *(SAME_CALL_ID, QUESTION_DIFFERS, SYSTEM_DIFFERS, TOOLS_DIFFER),
    *(EARLIER_DIFFERS, DOCUMENTS_DIFFER, EARLIER_REASONING_UNPROVEN),
)
UNPROVEN = (NEVER_SEEN, *_IN_DOUBT)  # no key has opened the reply

SET_THE_PROVIDER = (
    "Open WebUI did not send a finished turn's thought. Unless its user had deleted it, this connection sends none: "
    "under Admin Settings > Connections, set its Provider to llama.cpp, or give it the rule `restore_unsent: true`."
)
SET_RESTORE_UNSENT = (
    "Open WebUI does not send finished turns' thoughts over this kind of connection. To take them from the store, give "
    "it the rule `restore_unsent: true`."
)
OWN_NOT_CARRIED = (
    "The client sent its own copy, but over this bridge the provider takes back only what it has signed or encrypted."
)
AFTER_A_GUESS = (
    "The provider refused the request with it. See the lessons below, or the log, for the rule that it needs."
)
AFTER_A_FAILURE = (
    "The provider failed, and then took the request without it. If that happens every time, it cannot take reasoning "
    "back: give it the rule `turns: none`."
)
_FORWARD_IDS = "With ENABLE_FORWARD_USER_INFO_HEADERS=true in Open WebUI, the chat's id would tell."
_NOTHING = "Nothing needs mending."
_EXPLANATIONS = {
    **dict.fromkeys(_IN_DOUBT, "A reply like it is stored, but it could be someone else's."),
    QUESTION_DIFFERS: "A filter has changed the question for one turn only, or Regenerate was guided.",
    NEVER_SEEN: (
        "The reply is older than the store, came under another key or past the relay, or was edited. If it happens in "
        "new chats, check that the store outlasts a restart, and whether a filter in Open WebUI changes answers."
    ),
    NOT_SENT: SET_RESTORE_UNSENT,
    UNKNOWN_THOUGHT: (
        "The relay has not seen it come from this model, so it may be another's. To pass such thoughts on, as in "
        "chats that are older than the relay, add the rule `send_unknown: true`."
    ),
    STORE_DOWN: "Mend the store; `reasoning-relay doctor` says what is wrong with it.",
    ANOTHER_MODEL: "The chat changed its model, and no model can use another's reasoning.",
    PREFIX_CHANGED: (
        "This model takes a thought back only while all before it is unchanged. To keep it, take the clock or "
        "memories out of the system prompt, and turn off citations for this model."
    ),
    REFUSED: "The provider would not take it back, so this conversation goes on without it.",
}
_REASSURANCES = {NEVER_SEEN: "Otherwise nothing needs mending.", ANOTHER_MODEL: _NOTHING, REFUSED: _NOTHING}


def explanation_of(reason: str, may_reassure: bool = True, could_forward_ids: bool = True) -> str:
    if reason not in _EXPLANATIONS:
        return _NOTHING if may_reassure else ""
    if may_reassure and reason in _REASSURANCES:
        return f"{_EXPLANATIONS[reason]} {_REASSURANCES[reason]}"
    ids_would_help = could_forward_ids and reason in _IN_DOUBT and reason != QUESTION_DIFFERS  # that key has it too
    return f"{_EXPLANATIONS[reason]} {_FORWARD_IDS}" if ids_would_help else _EXPLANATIONS[reason]
