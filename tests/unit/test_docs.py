"""The manual's links lead somewhere, and its examples work."""

import re

import pytest

from reasoning_relay.core.rules.reader import parse_rules
from tests.support.bench import rule_book
from tests.support.proxy import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_the_examples_of_rules_are_valid():
    examples = [parse_rules(block.encode(), page.name) for page in PAGES for block in blocks(page, "yaml")]
    assert examples and all(example.rules or example.errors for example in examples)


def test_the_example_for_newcomers_runs():
    [example] = blocks(ROOT / "docs" / "internals.md", "python")
    exec(example, {})


def test_the_keys_that_troubleshooting_advises_are_valid():
    section = (ROOT / "docs" / "troubleshooting.md").read_text().split("\n## ")[1]
    advice = [re.findall("`(.*?)`", row.split("|")[3]) for row in section.splitlines() if row.startswith("| `")]
    rules = [f"{{{', '.join(keys)}}}".replace("THAT_FIELD", "reasoning") for keys in advice]
    assert len(rule_book(f"rules: [{', '.join(rules)}]").user.rules) == len(advice) > 10
