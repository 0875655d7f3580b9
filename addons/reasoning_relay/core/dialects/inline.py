"""Finds blocks such as <think>...</think> in a text, and puts them back."""

import re
from collections.abc import Iterator
from functools import lru_cache

from ..model import Object
from ..rules.keys import TAGS
from ..rules.policy import Policy

type Pairs = tuple[tuple[str, str], ...]

# The pairs that Open WebUI removes from an answer by default, and shows as a thought.
REASONING_TAGS = (
    *((f"<{name}>", f"</{name}>") for name in ("think", "thinking", "reason", "reasoning", "thought", "Thought")),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("◁think▷", "◁/think▷"),
)
_SPACE = re.compile(r"\s*")


def tag_pairs(policy: Policy) -> Pairs:
    return policy[TAGS] + REASONING_TAGS


@lru_cache(64)
def _openings(pairs: Pairs) -> re.Pattern[str]:
    def pattern(tag: str) -> str:  # an opening tag may have attributes
        return re.escape(tag[:-1]) + r"(?:\s[^<>\n]{0,200})?>" if tag[0] + tag[-1] == "<>" else re.escape(tag)

    return re.compile("|".join(f"({pattern(opening)})" for opening, _ in pairs))


@lru_cache(64)
def _starts(pairs: Pairs) -> dict[str, re.Pattern[str]]:
    """A pattern for each first character. `re` finds a fixed character twenty times as fast as one of several."""
    by_first: dict[str, list[str]] = {}
    for opening, _ in pairs:
        by_first.setdefault(opening[0], []).append(re.escape(opening[:-1]))
    return {first: re.compile("|".join(starts)) for first, starts in by_first.items()}


def _may_have_a_block(text: str, pairs: Pairs) -> bool:
    return any(start.search(text, text.index(first)) for first, start in _starts(pairs).items() if first in text)


def _scan(text: str, pairs: Pairs) -> Iterator[tuple[str, Object | None]]:
    """Each stretch of answer, with the block that follows it. An unclosed block takes the rest of the text."""
    at, search = 0, _openings(pairs).search
    while opening := search(text, at):
        closing = pairs[(opening.lastindex or 1) - 1][1]
        stop = text.find(closing, opening.end())
        if stop < 0:
            stop, closing = len(text), ""
        space = _SPACE.match(text, stop + len(closing))
        gap = space[0] if space else ""
        block = {"open": opening[0], "text": text[opening.end() : stop], "close": closing, "gap": gap}
        yield text[at : opening.start()], block
        at = stop + len(closing) + len(gap)
    yield text[at:], None


def split(text: str, pairs: Pairs) -> tuple[str, list[Object]]:
    """The answer and its blocks. A block's `at` counts the non-space characters before it, since clients respace."""
    if not _may_have_a_block(text, pairs):
        return text, []
    answer, blocks, seen = [], [], 0
    for stretch, block in _scan(text, pairs):
        answer.append(stretch)
        if block:
            seen += len("".join(stretch.split()))
            blocks.append({"at": seen, **block})
    return "".join(answer), blocks


def leading(text: str, pairs: Pairs) -> tuple[Object, str] | None:
    """The block that a text opens with, and the rest. A tag further in is only quoted."""
    text = text.lstrip()
    if not _openings(pairs).match(text):
        return None
    _, block = next(_scan(text, pairs))
    assert block
    return {"at": 0, **block}, text[len(spell(block) + block["gap"]) :]


def imply_opening(text: str, pairs: Pairs) -> str:
    """Adds the opening tag, for a model that has it in its prompt and so writes only the closing one."""
    if not leading(text, pairs):
        for opening, closing in pairs:
            if closing in text:
                return opening + text
    return text


def has_a_lone_closing_tag(text: str) -> bool:
    """Whether a hybrid model has thought although the server did not expect it. Not if the answer quotes the tag."""
    opening, closing = REASONING_TAGS[0]
    if text.count(closing) != 1 or opening in text:
        return False
    before, _, after = text.partition(closing)
    is_in_code = before.count("`") % 2 or before.lstrip().startswith(("{", "["))
    is_in_a_sentence = before.endswith((" ", '"', "'", "(")) or after.startswith((" ", '"', "'", ")", ".", ","))
    return not (is_in_code or is_in_a_sentence)


def spell(block: Object) -> str:
    return f"{block['open']}{block['text']}{block['close']}"


def insert(text: str, blocks: list[Object]) -> str:
    pieces, at, seen = [], 0, 0
    for block in blocks:
        start = at
        while seen < block["at"] and at < len(text):
            seen += not text[at].isspace()
            at += 1
        pieces += [text[start:at], spell(block), "" if text[at : at + 1].isspace() else block["gap"]]
    return "".join(pieces) + text[at:]
