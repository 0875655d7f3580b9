"""Each rule key is declared once. `python -m tests.unit.test_rule_keys` writes the docs' table from that."""

import json
import re

import pytest

from reasoning_relay.cli import main
from reasoning_relay.core.rules.reader import all_keys, idle_keys
from tests.support.bench import rule_book
from tests.support.proxy import ROOT

DOC = ROOT / "docs" / "rules.md"


def doc_as_declared():
    def default(key):
        if key.default in (None, (), {}):
            return key.if_unset
        return "`" + json.dumps(key.default).replace('"', "") + "`"

    rows = "".join(f"| `{name}` | {default(key)} | {key.help} |\n" for name, key in all_keys().items())
    return re.sub(r"(\| Key \| Default \| Meaning \|\n.*\n)(\|.*\n)+", lambda found: found[1] + rows, DOC.read_text())


def test_the_docs_list_each_key_as_it_is_declared():
    assert DOC.read_text() == doc_as_declared() and "| `turns` | `all` |" in DOC.read_text()


def test_no_shipped_key_is_idle():
    book = rule_book()
    assert [(rule.name, *idle) for rule in book.rules for idle in idle_keys(rule, book)] == []


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ("match: {path: '*/responses'}, field: reasoning", "`field` has no effect, as its `path` matches only /resp"),
        ("match: {path: /api/chat}, pair_ids: true", "`pair_ids` has no effect"),
        ("match: {path: /api/chat}, bridge: true", "`bridge` has no effect"),
        ("match: {host: llm.test}, max_tokens: 9", "`max_tokens` has no effect, as it needs a bridge"),
        ("match: {host: llm.test}, max_tokens: 9, bridge: messages", None),
        ("match: {host: '*.anthropic.com', path: '*/completions'}, max_tokens: 9, thinking: manual", None),
        ("match: {path: '/v1/*'}, field: reasoning, pair_ids: true", None),
    ],
)
def test_check_names_a_key_that_can_have_no_effect(rule, said, tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text(f"rules: [{{{rule}}}]")
    assert main(["check", "--rules", str(tmp_path / "mine.yaml")]) == 0
    lines = capsys.readouterr().out.splitlines()[1:]
    assert [said in line and line.startswith("mine.yaml:1: ") for line in lines] == ([True] if said else [])


if __name__ == "__main__":
    DOC.write_text(doc_as_declared())
