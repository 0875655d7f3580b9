"""`reasoning_details`: a list of text, summary and encrypted entries."""

from collections.abc import Collection
from itertools import pairwise

from ..jsontext import dumps, string
from ..values import Object

_BODIES = {"reasoning.text": "text", "reasoning.summary": "summary"}


def merge(pieces: list[Object], maybe_cumulative: bool) -> list[Object]:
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
    """`index` alone is no key: entries of different types share one. A signature closes its text."""
    if entry.get("type") != piece["type"]:
        return False
    if body == "summary":
        return entry.get("index") == piece.get("index")
    if not entry.get("signature") or entry["signature"] == piece.get("signature"):
        return True
    return not piece.get("signature") and not piece.get(body)


def join(texts: list[str], maybe_cumulative: bool) -> str:
    """Some hosts repeat the whole text in each piece. `a`, `and` proves nothing, so judge the whole stream."""
    texts = [text for text in texts if text]
    if maybe_cumulative and sum(map(len, texts[:-1])) >= 8 and all(b.startswith(a) for a, b in pairwise(texts)):
        return texts[-1]
    return "".join(texts)


def replayable(entries: list[Object], signed_formats: Collection[str]) -> list[Object]:
    """Without the text entries that their format signs and that have no signature."""
    return [
        entry
        for entry in entries
        if entry.get("type") != "reasoning.text" or entry.get("signature") or entry.get("format") not in signed_formats
    ]


def text(entries: list[Object]) -> str:
    return "".join(string(entry.get("text")) or string(entry.get("summary")) for entry in entries)


def is_copy(sent: list[Object], original: list[Object]) -> bool:
    """Whether the client's entries come from these, however it has fused, split or thinned them."""
    texts, seals = text(original), _seals(original)
    if any(seal in seals or seal == "".join(seals) for seal in _seals(sent)):
        return True
    return all(text([entry]) in texts for entry in sent) and bool(text(sent) or not _seals(sent))


def _seals(entries: list[Object]) -> list[str]:
    return [entry[key] for entry in entries for key in ("data", "signature") if string(entry.get(key))]
