"""The label: a model whose entry in the model list says `"provider": "llama.cpp"` gets its thoughts sent back."""

from ..dialects import DIALECTS
from ..dialects.chat import FIELD, STRIP
from ..model import Json, Object, Request
from ..rules.keys import LABEL, TURNS, UNTOUCHED
from ..rules.policy import Policy, RuleBook, Target
from ..wire import limits
from ..wire.inflate import inflate_whole
from ..wire.jsontext import loads, mapping, string, to_bytes
from .headers import may_be_open_webui
from .thoughts import LABELS_FIELD

_LIST, _LIST_OF_VOICES = "/models", "/audio/models"
# It hides these itself, but only if the connection's URL has this very host. A base URL has the relay's.
_OPENAI, _NOT_FOR_CHATS = "api.openai.com", ("babbage", "dall-e", "davinci", "embedding", "tts", "whisper")


def asks_for_models(request: Request) -> bool:
    path = request.path.rstrip("/")
    return path.endswith(_LIST) and not path.endswith(_LIST_OF_VOICES) and may_be_open_webui(request.headers)


def _chat_path_beside(request: Request) -> str:
    """Where the connection that asks for this list sends its chats."""
    return request.path.rstrip("/").removesuffix(_LIST) + DIALECTS["chat"].endpoint


def gets_the_label(policy: Policy) -> bool:
    """Whether a model gets the label. It does not if the relay would pass its thoughts on unread, or drop them all."""
    return policy[LABEL] and not policy[UNTOUCHED] and policy[TURNS] != "none"


def reads_the_labels_field(policy: Policy) -> bool:
    """Whether the host may take a thought as Open WebUI sends it."""
    return policy[FIELD] in (None, LABELS_FIELD) and LABELS_FIELD not in policy[STRIP]


def labelled(request: Request, body: bytes, coding: str, book: RuleBook) -> bytes | None:
    """The list that answers this request, not compressed. None if it is no list, or needs no change."""
    if len(body) > limits.MODEL_LIST:
        return None
    try:
        listing = loads(inflate_whole(coding, body, limits.MODEL_LIST))
    except ValueError:
        return None
    entries = listing if isinstance(listing, list) else mapping(listing).get("data")
    if not isinstance(entries, list):
        return None
    book = book.about(LABEL, UNTOUCHED, TURNS)
    chat_path = _chat_path_beside(request)

    def with_label(entry: Json) -> Json:
        target = Target(request.host, request.port, chat_path, _id_of(entry))
        # A pipeline may pass the request on to any host, where the relay cannot take the thoughts out again.
        if not target.model or entry.get("pipeline") or not gets_the_label(book.policy(target)):
            return entry
        return {"status": None} | entry | {"provider": "llama.cpp"}  # with no status it would show as loaded

    changed = [with_label(entry) for entry in entries if not _is_hidden(request.host, entry)]
    if changed == entries:
        return None
    return to_bytes(changed if listing is entries else listing | {"data": changed})


def _id_of(entry: Object) -> str:
    return string(mapping(entry).get("id") or mapping(entry).get("name"))


def _is_hidden(host: str, entry: Json) -> bool:
    return host.lower() == _OPENAI and any(word in _id_of(entry) for word in _NOT_FOR_CHATS)
