"""`reasoning_details`: a list of text, summary and encrypted entries."""

from ....model import Json, Object, Thought
from ....rules import parsers
from ....rules.keys import Key
from ....rules.policy import Policy
from ....wire.jsontext import dumps, objects, string, strings
from ...base import Form
from .base import ChatForm, Draft
from .text import CUMULATIVE, join

SIGNED_FORMATS = Key[tuple[str, ...]](
    "signed_formats",
    parsers.list_of(parsers.text),
    (),
    "`reasoning_details` formats whose text is not replayed without a signature. Shipped: Anthropic's and Google's.",
)
_BODIES = {"reasoning.text": "text", "reasoning.summary": "summary"}


class Details(ChatForm):
    name = "reasoning_details"
    streamed_texts = ("text", "summary", "signature")
    keys = (SIGNED_FORMATS,)

    def thought(self, original: Json) -> Thought:
        entries = objects(original)
        ids = strings([entry for entry in entries if entry.get("data")], "id")
        return Thought(self.name, original, _text(entries), strings(entries, "data", "signature"), ids)

    def assemble(self, draft: Draft, policy: Policy) -> Json:
        if self.name not in draft.pieces:
            return None
        return _merge(draft.entries(self.name), policy[CUMULATIVE]) if draft.is_streamed else draft.entries(self.name)

    def returnable(self, value: Json, policy: Policy) -> Json:
        """The entries that a provider would take back.

        An empty list goes back as it came. One that has only become empty here does not.
        """
        kept = [entry for entry in value if not _lacks_signature(entry, policy)]
        return kept if kept or not value else None


class Mirror(Form):
    """The name of a text field that repeated the details' text, so that the text is stored only once."""

    name = "mirror"

    def thought(self, original: Json) -> Thought:
        return Thought(self.name, original)


def _lacks_signature(entry: Object, policy: Policy) -> bool:
    needs_one = entry.get("type") == "reasoning.text" and entry.get("format") in policy[SIGNED_FORMATS]
    return needs_one and not entry.get("signature")


def _merge(pieces: list[Object], maybe_cumulative: bool) -> list[Object]:
    """Streamed pieces as whole entries."""
    entries: list[tuple[Object, list[str]]] = []
    for piece in pieces:
        body = _BODIES.get(string(piece.get("type")), "")
        if body and entries and _continues(entries[-1][0], piece, body):
            entry, texts = entries[-1]
            entry |= {key: value for key, value in piece.items() if value and not entry.get(key)}
            texts.append(string(piece.get(body)))
        else:
            entries.append((dict(piece), [string(piece.get(body))]))
    for entry, texts in entries:
        if len(texts) > 1:
            entry[_BODIES[entry["type"]]] = join(texts, maybe_cumulative)
    return list({dumps(entry): entry for entry, _ in entries}.values())


def _continues(entry: Object, piece: Object, body: str) -> bool:
    """Whether a piece goes on with the entry before it.

    `index` alone is no key: entries of different types share one. A signature closes its text.
    """
    if entry.get("type") != piece["type"]:
        return False
    if body == "summary":
        return entry.get("index") == piece.get("index")
    if not entry.get("signature") or entry["signature"] == piece.get("signature"):
        return True
    return not piece.get("signature") and not piece.get(body)


def _text(entries: list[Object]) -> str:
    return "".join(string(entry.get("text")) or string(entry.get("summary")) for entry in entries)


def is_damaged_copy(sent: Thought, stored: Thought) -> bool:
    """Whether the client's entries come from the stored ones, and it has fused, split or thinned them."""
    if sent.original == stored.original or not objects(sent.original):
        return False
    if any(signature in (*stored.signatures, "".join(stored.signatures)) for signature in sent.signatures):
        return True
    has_the_texts = all(_text([entry]) in stored.text for entry in objects(sent.original))
    return has_the_texts and bool(sent.text or not sent.signatures)
