"""The lines that the views are made of."""

_MARGIN = " " * 12


def entry(label: str, text: str, most: int | None = None) -> list[str]:
    """Further lines are indented, so no text can pass for a line of the view's own."""
    if most is not None:
        short = " ".join(text[: most * 2].split())
        text = short if len(short) <= most and len(text) <= most * 2 else f"{short[:most]}… ({len(text):,} characters)"
    first, *rest = text.splitlines() or [""]
    return [f"{label:<11} {first}".rstrip(), *(_MARGIN + line for line in rest)]
