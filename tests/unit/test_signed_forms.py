"""Signed and encrypted reasoning in Chat Completions."""

import pytest

from tests.support.bench import Bench
from tests.support.wire import assistant, call, chat_body, delta, deltas, result, user

GOOGLE = "generativelanguage.googleapis.com"
MADE = call()
CALLED = {"tool_calls": [{"index": 0, **MADE}]}
ENCRYPTED = {"type": "reasoning.encrypted", "data": "S", "index": 0}
SUMMARY = {"type": "reasoning.summary", "summary": "ab", "index": 0}


def text(format="anthropic-claude-v1", **fields):
    return {"type": "reasoning.text", "index": 0, "format": format, **fields}


def streamed(*entries):
    return [{"reasoning": entry.get("text") or entry.get("summary"), "reasoning_details": [entry]} for entry in entries]


def round_trip(given, sent=None, **options):
    """The members that the assistant message gains."""
    bench = Bench(**options)
    bench.chat([user("a")], deltas(*given, CALLED))
    message = bench.chat([user("a"), assistant("", MADE, **sent or {}), result(MADE)]).body["messages"][1]
    return {key: value for key, value in message.items() if assistant("", MADE).get(key) != value}


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ([text(text="a", signature=""), text(text="b"), text(signature="S")], [text(text="ab", signature="S")]),
        (
            [text(text="a"), text(signature="S"), text(text="b"), text(signature="T")],
            [text(text="a", signature="S"), text(text="b", signature="T")],
        ),
        ([SUMMARY | {"summary": "a"}, SUMMARY | {"summary": "b"}, ENCRYPTED], [SUMMARY, ENCRYPTED]),
        ([ENCRYPTED, ENCRYPTED], [ENCRYPTED]),
        ([text("google-gemini-v1", text="a"), ENCRYPTED], [ENCRYPTED]),
        ([text(text="a"), text(text="b")], None),
    ],
)
def test_details_are_merged_and_unsigned_ones_dropped(entries, expected):
    assert round_trip(streamed(*entries)) == ({"reasoning_details": expected} if expected else {})


def test_a_block_whose_stream_ended_before_its_signature_is_not_replayed():
    bench = Bench()
    bench.chat([user("a")], [delta(fields) for fields in (*streamed(text(text="a")), {"content": "Hi."})])
    assert bench.chat([user("a"), assistant("Hi."), user("b")]).untouched


@pytest.mark.parametrize(
    "sent",
    [
        None,
        [],
        [SUMMARY, ENCRYPTED],
        [SUMMARY | ENCRYPTED],
        [ENCRYPTED],
        [SUMMARY | {"summary": "a"}],
        [ENCRYPTED, ENCRYPTED],
    ],
)
def test_there_is_exactly_one_whole_copy_whatever_the_client_made_of_it(sent):
    found = round_trip(streamed(SUMMARY, ENCRYPTED), {"reasoning_details": sent})
    assert found == {"reasoning_details": [SUMMARY, ENCRYPTED]}


@pytest.mark.parametrize("own", [ENCRYPTED | {"data": "Some other"}, SUMMARY | {"summary": "about something else"}])
def test_details_that_are_the_client_s_own_stay(own):
    assert round_trip(streamed(SUMMARY, ENCRYPTED), {"reasoning_details": [own]}) == {"reasoning_details": [own]}


def test_plain_details_go_back_with_their_text_field_except_to_openrouter():
    given, merged = streamed(text("unknown", text="a"), text("unknown", text="b")), [text("unknown", text="ab")]
    assert round_trip(given) == {"reasoning": "ab", "reasoning_details": merged}
    assert round_trip(given, host="openrouter.ai") == {"reasoning_details": merged}


def test_an_empty_list_goes_back_empty():
    assert round_trip([{"reasoning_details": []}]) == {"reasoning_details": []}


def test_a_summary_goes_back_only_beside_its_encrypted_item():
    assert round_trip(streamed(SUMMARY), model="openai/gpt-5") == {}
    assert round_trip(streamed(SUMMARY, ENCRYPTED), model="openai/gpt-5") == {"reasoning_details": [SUMMARY, ENCRYPTED]}


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        (["Let me", "Let me think", "Let me think hard"], "Let me think hard"),
        (["a", "and"], "aand"),
        (["Let me", " think"], "Let me think"),
    ],
)
def test_minimax_streams_may_be_cumulative(pieces, expected):
    given = [{"reasoning_details": [text("MiniMax-response-v1", text=piece)]} for piece in pieces]
    assert round_trip(given, host="api.minimax.io", model="MiniMax-M3") == {
        "reasoning_details": [text("MiniMax-response-v1", text=expected)]
    }


@pytest.mark.parametrize("sent", [{}, {"reasoning_details": [ENCRYPTED]}])
def test_nothing_signed_goes_to_another_model(sent):
    bench, history = Bench(), [user("a"), assistant("", MADE, **sent), result(MADE)]
    bench.chat([user("a")], deltas(*streamed(ENCRYPTED), CALLED))
    assert bench.chat(history, model="other").body["messages"][1] == assistant("", MADE)
    assert bench.chat(history).reasoning("reasoning_details") == [[ENCRYPTED]]


@pytest.mark.parametrize("last", ["", "ab"], ids=["signature alone", "text repeated"])
def test_thinking_blocks(last):
    redacted = {"type": "redacted_thinking", "data": "D"}
    blocks = [{"type": "thinking", "thinking": "a"}, {"type": "thinking", "thinking": "b"}]
    blocks += [
        {"type": "thinking", "thinking": last, "signature": "S"},
        redacted,
        {"type": "thinking", "thinking": "unsigned"},
    ]
    given = [{"reasoning_content": block.get("thinking"), "thinking_blocks": [block]} for block in blocks]
    expected = {"thinking_blocks": [{"type": "thinking", "thinking": "ab", "signature": "S"}, redacted]}
    assert round_trip(given) == expected
    assert round_trip(given, {"reasoning_content": "mine"}) == expected | {"reasoning_content": "mine"}


def test_reasoning_items():
    item = {"type": "reasoning", "id": "rs_1", "encrypted_content": "E", "summary": []}
    assert round_trip([{"reasoning_content": "a summary"}, {"reasoning_items": [item]}], model="gpt-5") == {
        "reasoning_items": [item]
    }


def test_mistral_s_chunks():
    def chunk(said, **extra):
        return {"type": "thinking", "thinking": [{"type": "text", "text": said}], **extra}

    given = [{"content": [chunk("a", closed=True)]}, {"content": [chunk("b", signature="S")]}]
    assert round_trip(given, host="api.mistral.ai") == {"content": [chunk("ab", signature="S")]}
    assert round_trip(given, {"reasoning_content": "ab"}, host="api.mistral.ai") == {
        "content": [chunk("ab", signature="S")]
    }


def signed(made, signature):
    return made | {"extra_content": {"google": {"thought_signature": signature}}}


@pytest.mark.parametrize("host", [GOOGLE, "europe-west4-aiplatform.googleapis.com", "llm.test"])
@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("ids", [("c1", "c2"), ("", ""), ("x" * 1000, "y" * 1000)])
def test_a_signature_returns_on_its_own_call(host, whole, ids):
    bench = Bench(host=host, model="gemini-3-pro")
    one, two = call(ids[0], "f"), call(ids[1], "g")
    stream = deltas({"tool_calls": [signed(one, "S")]}, {"tool_calls": [two]})
    bench.chat([user("a")], chat_body(assistant("", signed(one, "S"), two)) if whole else stream)
    one, two = one | {"id": ids[0] or "fc_1"}, two | {"id": ids[1] or "fc_2"}
    history = [user("a"), assistant("", one, two), result(one), result(two)]
    assert bench.chat(history).body["messages"][1] == assistant("", signed(one, "S"), two)
    assert bench.chat(history, model="other").untouched


def test_a_miss_gets_the_documented_dummy_on_its_first_call_only():
    one, two = call(), call()
    history = [user("a"), assistant("Hi."), user("b"), assistant("", one, two), result(one), result(two)]
    turn = Bench(host=GOOGLE, model="models/gemini-3-flash").chat(history)
    assert turn.body["messages"][1::2][:2] == [
        assistant("Hi."),
        assistant("", signed(one, "skip_thought_signature_validator"), two),
    ]
    assert Bench(host=GOOGLE, model="gemini-2.5-pro").chat(history).untouched


def test_gemini_gets_its_signature_on_a_text_but_not_its_thought_summary():
    bench = Bench(host=GOOGLE, model="gemini-3-pro")
    thought = {"content": "<thought>summary</thought>", "extra_content": {"google": {"thought": True}}}
    bench.chat([user("a")], deltas(thought, {"content": "Hi."}, signed({"content": ""}, "S")))
    assert bench.chat([user("a"), assistant("Hi."), user("b")]).body["messages"][1] == signed(assistant("Hi."), "S")
