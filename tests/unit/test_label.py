"""The label on a model list."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reasoning_relay.cli import main
from reasoning_relay.core.open_webui.label import asks_for_models, labelled
from tests.support.bench import request, rule_book
from tests.support.wire import OPEN_WEBUI

LABEL = {"provider": "llama.cpp", "status": None}


def fetched(listing, url="https://llm.test/v1/models", rules="", coding=""):
    body = listing if isinstance(listing, bytes) else json.dumps(listing).encode()
    changed = labelled(request(url, b"", OPEN_WEBUI), body, coding, rule_book(rules))
    return changed and json.loads(changed)


def test_each_entry_gets_it_and_keeps_all_that_is_its_own():
    entries = [{"id": "a", "price": 1.5}, {"id": "b", "status": {"value": "loaded"}}, {"name": "c"}, "odd", {}]
    expected = [entries[0] | LABEL, entries[1] | {"provider": "llama.cpp"}, entries[2] | LABEL, "odd", {}]
    assert fetched({"object": "list", "data": entries}) == {"object": "list", "data": expected}
    assert fetched(entries) == expected


def test_a_compressed_list_is_read():
    assert fetched(gzip.compress(b'[{"id": "a"}]'), coding="gzip") == [{"id": "a"} | LABEL]
    assert fetched(b"damaged", coding="gzip") is None


@pytest.mark.parametrize("body", [b"", b"<html>", b'{"error": "no"}', b'{"data": {}}', b'{"data": []}', b"[" * 9999])
def test_what_is_no_list_is_left_alone(body):
    assert fetched(body) is None


@given(
    st.recursive(
        st.none() | st.text("ab", max_size=2),
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "name", "data", "status"]), inner)
        ),
    )
)
def test_no_list_makes_it_fail_and_a_second_label_changes_nothing(listing):
    once = fetched(listing)
    assert once is None or fetched(once) is None


@pytest.mark.parametrize("rule", ["label: false", "untouched: true", "turns: none"])
def test_a_rule_turns_it_off_for_a_host_or_a_model(rule):
    listing = [{"id": "a"}, {"id": "b"}]
    assert fetched(listing, rules=f"rules: [{{match: {{host: llm.test, path: /v1}}, {rule}}}]") is None
    assert fetched(listing, rules=f"rules: [{{match: {{model: a}}, {rule}}}]") == [{"id": "a"}, {"id": "b"} | LABEL]


def test_openais_other_models_are_hidden_as_open_webui_would_hide_them():
    listing = [{"id": id} for id in ("gpt-5", "tts-1", "whisper-1", "text-embedding-3-small", "dall-e-3")]
    assert fetched(listing, "https://api.openai.com/v1/models") == [{"id": "gpt-5"} | LABEL]
    assert len(fetched(listing)) == len(listing)


@pytest.mark.parametrize(
    ("path", "headers", "expected"),
    [
        ("/v1/models", OPEN_WEBUI, True),
        ("/openai/models/?api-version=1", OPEN_WEBUI, True),
        ("/v1/models", {"User-Agent": "OpenAI/Python 3.77.0"}, False),
        ("/v1/audio/models", OPEN_WEBUI, False),
        ("/v1/models/gpt-5", OPEN_WEBUI, False),
    ],
)
def test_which_requests_ask_for_it(path, headers, expected):
    assert asks_for_models(request(f"https://llm.test{path}", b"", headers)) == expected


def test_a_pipeline_gets_no_label():
    pipeline = {"id": "a", "pipeline": {"type": "pipe", "valves": False}}
    assert fetched([pipeline, {"id": "b"}]) == [pipeline, {"id": "b"} | LABEL]


def test_the_retired_key_ticket_is_refused_with_its_line(tmp_path, capsys):
    (path := tmp_path / "mine.yaml").write_text("rules:\n  - ticket: false\n")
    assert main(["check", "--rules", str(path)]) == 2
    assert "mine.yaml:2: unknown key 'ticket'" in capsys.readouterr().err
