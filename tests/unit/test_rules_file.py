import logging
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reasoning_relay.cli import main
from reasoning_relay.core.dialects.chat import FIELD
from reasoning_relay.core.rules.keys import SET, TURNS
from reasoning_relay.core.rules.policy import Target
from reasoning_relay.core.rules.reader import LiveRules, RulesError, parse_rules
from tests.support.bench import rule_book

CLEAN = 'rules:\n  - match: {host: api.example.com, model: "big-*"}\n    turns: current\n    on_miss: " "\n'
TARGET = Target("api.example.com", 443, "/v1/chat/completions", "Big-1")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.upper().encode(),
        f"{CLEAN}\n...\n\n".encode(),
        CLEAN.rstrip().encode(),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(saved):
    assert parse_rules(saved, "mine.yaml") == parse_rules(CLEAN.encode(), "mine.yaml")


BOMB = "rules:\n  - set:\n      a0: &a0 [1]\n" + "".join(
    f"      a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("rules:\n  - on_mis: x", 2, "unknown key 'on_mis'; did you mean 'on_miss'?"),
        ("rule:\n  - turns: all", 1, "did you mean 'rules'?"),
        ("rules:\n  - match: {hots: a}", 2, "did you mean 'host'?"),
        ("rules:\n\n  - turns: curent", 3, "did you mean 'current'?"),
        ("rules:\n  - strip: [reasoning_contents]", 2, "did you mean 'reasoning_content'?"),
        ("rules:\n  - turns: all\n    turns: none", 3, "given twice"),
        ("- turns: all", 1, "starts with `rules:`"),
        ("rules:\n  turns: all", 2, "expected a list"),
        ("rules:\n\t- turns: all", 2, "not tabs"),
        ("rules:\n  - match:\n      model: *gemma*", 3, "in quotes"),
        ('rules:\n  - on_miss: " \n  - turns: all\n', 2, "quoted scalar"),
        ("rules:\n  - match: {host: 'https://a.example/v1'}", 2, "no scheme or path"),
        ("rules:\n  - match:\n      host: a.example, b.example", 3, "write a list"),
        ("rules:\n  - match:\n      model: a-*, b-*", 3, "write a list"),
        ("rules:\n  - match:\n    host: a.example", 3, "indent it under `match`"),
        ("rules:\n  - match: {model: []}", 2, "matches nothing"),
        ("rules:\n  - on_miss: “ ”", 2, "straight quotes"),
        ("rules:\n  - match: {host: “a.example”}", 2, "straight quotes"),
        ("rules:\n  - on_miss: none", 2, "null"),
        ("rules:\n  - turns:\n", 2, "has no value"),
        ("rules:\n  - match:\xa0{host: a}", 2, "no-break spaces"),
        ("rules:\n  - budget: lots", 2, "expected a size"),
        ("rules:\n  - field: reasoning\n    strip: reasoning", 3, "which `field` asks for"),
        ("rules:\n  - set: {when: 2026-12-31}", 2, "no JSON form"),
        ("rules:\n  - set: {a: !!python/name:os.system ''}", 2, "no JSON form"),
        ("rules:\n  - tags: ['<a>']", 2, "an opening and a closing tag"),
        ("errors:\n  - {text: '(', means: missing}", 2, "not a regular expression"),
        ("rules: &a [*a]", 1, "limit"),
        ("[" * 5000, 1, "nested deeper"),
        (BOMB, None, "limit"),
        ("#" * 2**21, 1, "over the limit"),
        ("rules:\n  - name: café".encode("latin-1"), 2, "UTF-8"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_file_gives_its_line_and_cause(text, line, cause):
    with pytest.raises(RulesError) as error:
        parse_rules(text if isinstance(text, bytes) else text.encode(), "mine.yaml")
    assert str(error.value).startswith(f"mine.yaml:{line}: " if line else "mine.yaml:")
    assert cause in str(error.value)


WORDS = [
    "rules:",
    "errors:",
    "- ",
    "  ",
    "\n",
    "match:",
    "host:",
    "set:",
    "tags:",
    "repair:",
    "{",
    "}",
    "[",
    "]",
    ",",
    "a",
    "*a",
    "&a ",
]


@given(st.lists(st.sampled_from([*WORDS, "!!int ", "null", '"', "? ", "<<: ", "\\U9"]), max_size=14))
def test_any_text_is_rules_or_a_complaint_with_a_line(words):
    try:
        found = parse_rules(("rules:\n- " + "".join(words)).encode(), "mine.yaml")
    except RulesError as error:
        assert str(error).split(":")[1].isdigit()
    else:
        assert found.rules


def test_a_user_s_rule_is_laid_over_the_shipped_ones_key_by_key():
    book = rule_book(
        "rules: [{match: {host: '*.Z.ai'}, turns: current, set: {top_k: 1}}, {turns: tool_calls, field: null}]"
    )
    policy = book.policy(Target("api.z.ai", 443, "/v4/chat/completions", "glm-5"))
    assert (policy[TURNS], policy[FIELD]) == ("tool_calls", None)
    assert policy[SET] == {"thinking.clear_thinking": False, "top_k": 1}


def test_edits_apply_and_a_bad_one_keeps_the_last_good_rules(tmp_path, caplog):
    path = tmp_path / "mine.yaml"
    path.write_text(CLEAN)
    rules = LiveRules(path)
    path.write_text(CLEAN.replace("current", "none"))
    assert rules.current().policy(TARGET)[TURNS] == "none"
    for spoil in (lambda: path.write_text("rules: [{trns: all}]"), path.unlink):
        caplog.clear()
        spoil()
        assert [rules.current().policy(TARGET)[TURNS] for _ in range(2)] == ["none", "none"]
        (record,) = [record for record in caplog.records if record.levelno == logging.WARNING]
        assert f"{path}:1: " in record.getMessage()
        assert "keeping the last good rules" in record.getMessage()


def test_check_shows_the_policy_and_where_each_key_comes_from(tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text("rules:\n  - turns: current\n")
    assert (
        main(["check", "--rules", str(tmp_path / "mine.yaml"), "--host", "https://api.deepseek.com/v1", "--model", "m"])
        == 0
    )
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"HTTPS: decrypted", 'turns: "current" # mine.yaml:2', 'on_miss: " " # deepseek'} <= set(lines)
    assert main(["check", "--host", "http://api.z.ai/v1/responses"]) == 0
    assert capsys.readouterr().out.splitlines()[1] == "matching rules: default"
    assert main(["check", "--rules", str(tmp_path / "absent.yaml")]) == 2
    assert "absent.yaml:1: cannot read" in capsys.readouterr().err


def test_an_edit_is_seen_where_the_change_time_stands_still(tmp_path, monkeypatch):
    """As on Windows."""
    path, real = tmp_path / "rules.yaml", Path.stat
    path.write_text("rules: [{on_miss: a}]")

    def stat(self, **options):
        found = real(self, **options)
        return SimpleNamespace(
            **{name: getattr(found, name) for name in dir(found) if name[:3] == "st_"} | {"st_ctime_ns": 0}
        )

    monkeypatch.setattr(Path, "stat", stat)
    rules = LiveRules(path)
    path.write_text("rules: [{on_miss: b}]")
    os.utime(path, (1, 1))
    assert rules.current().user.rules[0].settings == {"on_miss": "b"}


@pytest.mark.parametrize(("host", "opens"), [("localhost", False), ("localhost:11434", True), ("localhost:*", True)])
def test_a_rule_opens_a_loopback_service_only_with_its_port(host, opens):
    assert rule_book(f'rules: [{{match: {{host: "{host}"}}}}]').user_names_exactly("localhost", 11434) == opens
