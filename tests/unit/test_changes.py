"""What mitmweb says that the relay changed, and about attachments and the cache."""

from dataclasses import replace

import pytest

from reasoning_relay.core.exchange import Capture
from reasoning_relay.core.lessons import ONCE, Lesson
from reasoning_relay.core.model import Reply
from reasoning_relay.core.outcome import Outcome
from reasoning_relay.core.rules.policy import Policy
from reasoning_relay.fixtures.exchanges import bodies_of
from reasoning_relay.web.advice import lessons, losses
from reasoning_relay.web.changes import changes, diff
from reasoning_relay.web.lines import describe_attachments
from reasoning_relay.web.reply import outcome_text
from tests.support.bench import Bench
from tests.support.wire import (
    TICKET,
    assistant,
    call,
    chat_stream,
    responses_stream,
    result,
    system,
    user,
)


def captured(turn):
    return Capture.of(turn.exchange, Outcome())


def messages_in(text):
    return [" ".join(line.split()) for line in text.partition("\nmessages\n")[2].partition("\n\n")[0].splitlines()]


def test_every_kind_of_change_is_listed():
    bench, made = Bench("rules: [{strip: thinking, on_miss: ' ', drop_empty: true}]", host="api.z.ai"), call()
    bench.chat([user("a")], chat_stream("R", "", made))
    history = [
        user("a"),
        assistant("", made, reasoning_details=[TICKET]),
        result(made),
        assistant("One.", reasoning="R"),
    ]
    history += [user("b"), assistant("Two."), user("c"), assistant("Three.", thinking="R", reasoning_content="R")]
    assert changes(captured(bench.chat([*history, user("d"), assistant(""), user("e")]))) == [
        "restored 1 B of reasoning to step 1",
        "moved reasoning to reasoning_content in step 2",
        "added a filler to step 3",
        "removed reasoning from step 4",
        "took out 1 ticket",
        "left out an empty assistant message",
        "thinking (see the view “Diff”)",
    ]
    assert changes(captured(Bench().chat([user("a")]))) == []


def test_fields_that_are_replaced_or_left_out():
    turn = Bench(host="api.deepseek.com").chat(
        [user("a")], tool_choice="required", thinking={"type": "enabled"}, reasoning_effort="high"
    )
    assert changes(captured(turn))[1:] == ["thinking.type, reasoning_effort (see the view “Diff”)"]
    assert 'thinking.type\n- "enabled"\n+ "disabled"\n\nreasoning_effort\n- "high"' in diff(captured(turn))


def test_a_bridge():
    listed = changes(captured(Bench(host="api.openai.com", model="gpt-5-pro").chat([user("a")], seed=1)))
    assert listed[:3] == [
        "sent to /v1/responses in place of /v1/chat/completions",
        "bridged to Responses",
        "left out seed",
    ]
    assert listed[3].startswith("seed, store, reasoning")


def test_what_a_bridge_drops_moves_and_changes():
    history = [system("s"), user("a"), assistant("b", reasoning_content="Mine."), system("late"), user("c")]
    thinking = {"type": "enabled", "budget_tokens": 2000}
    capture = captured(Bench(host="api.anthropic.com", model="claude-opus-5").chat(history, thinking=thinking))
    assert 'thinking.type\n- "enabled"\n+ "adaptive"' in diff(capture)
    assert messages_in(diff(capture)) == [
        "- system s",
        "+ system slate",
        "user a",
        "assistant b",
        "- reasoning as reasoning_content: Mine.",
        "- system late",
        "user c",
    ]
    [lost] = losses(capture)
    assert "The client sent its own copy" in lost and "needs mending" not in lost


def test_what_a_bridge_carries_is_not_called_dropped_or_moved():
    signed = [{"type": "thinking", "thinking": "Mine.", "signature": "S"}]
    history = [system("s"), user("a"), assistant("b", reasoning_content="Mine.", thinking_blocks=signed), user("c")]
    claude = captured(Bench(host="api.anthropic.com", model="claude-opus-5").chat(history))
    gpt = captured(Bench(host="api.openai.com", model="gpt-5-pro").chat([user("a"), system("late"), user("b")]))
    assert not losses(claude) and "+ reasoning as content_blocks: [signed] Mine." in messages_in(diff(claude))
    assert messages_in(diff(gpt)) == ["user a", "system late", "user b"]


@pytest.mark.parametrize("host", ["llm.test", "api.anthropic.com"])
def test_the_diff_shows_a_change_at_the_end_of_a_long_text(host):
    capture = captured(Bench(host=host, model="claude-opus-5").chat([user("word " * 500 + "cats")]))
    sent, forwarded = bodies_of(capture)
    text = diff(replace(capture, bodies=(sent, forwarded | {"messages": [user("word " * 500 + "dogs")]})))
    assert "word cats" in text and "word dogs" in text


def test_a_retry_whose_change_holds_only_once_advises_no_rule():
    turn = Bench().chat([user("a")], chat_stream("Hm.", "Yes."))
    retry = replace(Capture.of(turn.exchange, turn.outcome), retry=True)
    [once] = lessons(replace(retry, lesson=Lesson().without_the_relay(ONCE)))
    assert once.startswith("HEALED ") and "untouched" not in once
    assert "untouched: true" in lessons(replace(retry, lesson=Lesson().without_the_relay(1)))[-1]


def test_the_diff_shows_an_item_that_was_put_in_and_not_those_that_it_moved():
    bench, said = (
        Bench(path="/v1/responses"),
        {"type": "message", **assistant([{"type": "output_text", "text": "Hi."}])},
    )
    key = {"api-key": "a secret"}
    bench.chat([user("a")], responses_stream({"type": "reasoning", "encrypted_content": "E"}, said), headers=key)
    text = diff(captured(bench.chat([user("a"), said, user("b")], headers=key)))
    assert text.split("\n\n")[1:] == [
        "headers\n+ accept-encoding",
        'input[1]\n+ {"type":"reasoning","encrypted_content":"E"}',
    ]


@pytest.mark.parametrize(
    ("part", "shown"),
    [
        ({"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 4000}}, "image/png, 3.0 kB"),
        ({"type": "input_file", "file_data": "data:application/pdf;base64,QQ=="}, "application/pdf, 1 B"),
        ({"type": "image", "source": {"media_type": "image/gif", "data": "QUJD"}}, "image/gif, 3 B"),
        ({"type": "input_audio", "input_audio": {"format": "wav", "data": "QUJD"}}, "input_audio wav, 3 B"),
        (["/9j/4AAQ"], "image, 6 B"),
        ({"type": "image_url", "image_url": {"url": "https://a.example/b.png?sig=secret"}}, "image_url at a.example"),
    ],
)
def test_an_attachment_shows_its_type_and_size(part, shown):
    assert list(describe_attachments([part])) == [f"[{shown}]"]


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 200, "prompt_tokens_details": {"cached_tokens": 150}},
        {"prompt_tokens": 200, "prompt_cache_hit_tokens": 150},
        {"input_tokens": 200, "input_tokens_details": {"cached_tokens": 150}},
        {"input_tokens": 10, "cache_read_input_tokens": 150, "cache_creation_input_tokens": 40},
        {"prompt_tokens": 200},
    ],
)
def test_the_share_of_the_prompt_that_was_cached(usage):
    head = outcome_text(Outcome(replies=[Reply("a", [], {})], ended=True, usage=usage), Policy()).splitlines()[0]
    assert head == "finished: yes" + " · 75% of the prompt was cached" * (len(usage) > 1)
