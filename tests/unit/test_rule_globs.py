"""A rule works as it was meant, or is refused with the cause."""

import pytest

from reasoning_relay.core.rules.policy import Target
from reasoning_relay.core.rules.reader import RulesError, parse_rules
from tests.support.bench import Bench
from tests.support.wire import CHAT, user


def rule(text):
    return parse_rules(f"rules: [{{{text}}}]".encode(), "mine.yaml").rules[0]


@pytest.mark.parametrize(
    ("match", "fits", "does_not"),
    [
        ('host: "[fd00::5]:8443"', {"host": "fd00::5", "port": 8443}, {"host": "fd00::5"}),
        ('host: "[FD00:0::5]"', {"host": "fd00::5"}, {"host": "fd00::6"}),
        ("host: .example.com", {"host": "a.b.example.com"}, {"host": "badexample.com"}),
        ("host: .example.com", {"host": "example.com"}, {}),
        ("host: llm.example.com.", {"host": "llm.example.com"}, {}),
        ('host: "llm.example.com.:443"', {"host": "llm.example.com."}, {}),
        ('host: ":8000"', {"port": 8000}, {}),
        ("host: xn--bcher-kva.example", {"host": "bücher.example"}, {}),
        ('model: "sonnet[1m]"', {"model": "sonnet[1m]"}, {}),
        ("path: /v1", {}, {"path": "/v10/chat/completions"}),
        ('path: "*/openai/v1/"', {"path": "/a/openai/v1/responses"}, {}),
        ("path: /v1/chat/completions/", {"path": f"{CHAT}/"}, {"path": "/v1/responses"}),
    ],
)
def test_it_matches_what_was_meant(match, fits, does_not):
    usual = {"host": "llm.test", "port": 443, "path": CHAT, "model": "m"}
    assert [rule(f"match: {{{match}}}").matches(Target(**usual | given)) for given in (fits, does_not)] == [True, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("match: {model: null}", "leave the key out"),
        ("match: {host: ~}", "leave the key out"),
        ('match: {host: "a.test:http"}', "is not a port"),
        ('match: {host: "a.test:70000"}', "is not a port"),
        ('match: {host: "me@a.test"}', "no user"),
        ('match: {model: "^gpt-.*"}', "not a regular expression"),
        ('match: {model: "a|b"}', "write a list"),
        ("match: {path: /v1/embeddings}", "no chat request"),
        ('match: {path: "/v1/chat/completions?api-version=1"}', "without its query"),
        ("set: {reasoning_effort: off}", 'write false, or "off"'),
        ("set: {a: [b, {c: YES}]}", 'write true, or "YES"'),
        ("set: {stop: 1:30}", "put it in quotes"),
        ("set: {seed: 010}", "put it in quotes"),
        ("carry: content", "read anyway"),
    ],
)
def test_it_is_refused_with_the_cause(text, cause):
    with pytest.raises(RulesError, match=f"mine.yaml:1: .*{cause}"):
        rule(text)


def test_values_mean_what_they_do_in_json():
    settings = rule('set: {a: "off", b: False, c: 1e3, d: none, e: [1, "2", null], f: {}}').settings["set"]
    assert settings == {"a": "off", "b": False, "c": 1000.0, "d": "none", "e": [1, "2", None], "f": {}}


def test_kimi_k2_6_gets_no_thinking_object_beside_an_effort():
    assert Bench(host="api.moonshot.ai", model="kimi-k2.6").chat([user("a")], reasoning_effort="high").untouched


@pytest.mark.parametrize("own", ["set_if_thinking: null", "set: {thinking: null}", "set: {reasoning_effort: high}"])
def test_kimi_k2_6_gets_no_thinking_object_after_a_rule_that_cancels_it_or_sets_an_effort(own):
    assert "thinking" not in Bench(f"rules: [{{{own}}}]", "api.moonshot.ai", model="kimi-k2.6").chat([user("a")]).body


def test_a_rules_effort_does_not_come_back_beside_a_forced_call():
    bench = Bench("rules: [{set: {reasoning_effort: high}}]", "api.deepseek.com")
    assert "reasoning_effort" not in bench.chat([user("a")], tool_choice="required").body
