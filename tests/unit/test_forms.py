"""Reasoning in places that are easy to overlook."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reasoning_relay.fixtures.format import read_fixture
from tests.support.bench import Bench
from tests.support.loops import capture, record
from tests.support.wire import (
    CHAT,
    DONE,
    OPEN_WEBUI,
    assistant,
    call,
    chat_body,
    chat_stream,
    delta,
    deltas,
    events_of,
    joined,
    ollama_stream,
    responses_stream,
    result,
    user,
)

MADE = call()
CALLED = {"tool_calls": [{"index": 0, **MADE}]}


def sent_back(bench, **fields):
    return bench.chat([user("a"), assistant("", MADE, **fields), result(MADE)]).body["messages"][1]


@pytest.mark.parametrize("blank", ["", " "])
@pytest.mark.parametrize(
    ("host", "is_stored"), [("api.deepseek.com", True), ("api.deepseek.com", False), ("llm.test", True)]
)
def test_a_blank_field_of_the_clients_hides_no_text(host, is_stored, blank):
    bench = Bench(host=host)
    bench.chat([user("a")], chat_stream("R", "", MADE) if is_stored else None)
    assert sent_back(bench, reasoning="R", reasoning_content=blank)["reasoning_content"] == "R"


def test_a_blank_field_of_the_providers_hides_no_text():
    (bench := Bench()).chat([user("a")], deltas({"reasoning_content": " ", "reasoning": "R"}, CALLED))
    assert sent_back(bench)["reasoning"] == "R"


UNSIGNED = {"type": "reasoning.text", "text": "R", "format": "anthropic-claude-v1", "index": 0}
BLOCK = {"type": "thinking", "thinking": "R", "signature": "S"}


@pytest.mark.parametrize("own", [{}, {"reasoning_details": [UNSIGNED]}])
def test_the_signed_copy_of_the_details_goes_back_wherever_it_came(own):
    bench, signed = Bench(), [UNSIGNED | {"signature": "S"}]
    bench.chat(
        [user("a")],
        deltas({"reasoning_details": [UNSIGNED], "provider_specific_fields": {"reasoning_details": signed}}, CALLED),
    )
    assert sent_back(bench, **own)["reasoning_details"] == signed


@pytest.mark.parametrize(
    ("nested", "back"),
    [({"thinking_blocks": [BLOCK]}, {"thinking_blocks": [BLOCK]}), ({"thought_signatures": ["S"]}, None)],
)
def test_what_comes_only_under_provider_specific_fields(nested, back):
    (bench := Bench()).chat([user("a")], deltas({"provider_specific_fields": nested}, CALLED))
    assert sent_back(bench) == assistant("", MADE, **(back or {"provider_specific_fields": nested}))


COPILOT = deltas(
    {"reasoning_text": "Call sk-ab"},
    {"reasoning_text": "cd1234.", "reasoning_opaque": "S1"},
    {"reasoning_opaque": "S2"},
    CALLED,
)


def test_copilots_fields_go_back_to_the_same_model():
    bench = Bench(host="api.business.githubcopilot.com")
    bench.chat([user("a")], COPILOT)
    fields = {"reasoning_text": "Call sk-abcd1234.", "reasoning_opaque": "S2"}
    assert sent_back(bench) == assistant("", MADE, **fields)
    bench.model = "another"
    assert sent_back(bench) == sent_back(bench, **fields) == assistant("", MADE)


def test_a_carried_field_is_redacted_whole(tmp_path):
    body = {"model": "m", "stream": True, "messages": [user("a")]}
    captured = capture(Bench(), f"https://api.githubcopilot.com{CHAT}", body, COPILOT)
    [read] = read_fixture(record(tmp_path / "a.flow.json", [captured], "sk-abcd1234")).captures
    text = joined(b"".join(read.outcome.chunks), "reasoning_text")
    assert text.startswith("Call ") and "abcd1234" not in text


def test_a_carried_field_goes_beside_other_reasoning():
    bench = Bench("rules: [{carry: [notes, trace]}]")
    bench.chat(
        [user("a")], deltas({"reasoning": "R", "notes": "a", "trace": [1]}, {"notes": "b", "trace": [2]}, CALLED)
    )
    assert sent_back(bench) == assistant("", MADE, reasoning="R", notes="ab", trace=[1, 2])


def summary(text, signature=""):
    return {"type": "reasoning", "summary": [{"type": "summary_text", "text": text, "signature": signature}]}


@pytest.mark.parametrize(
    ("parts", "whole"),
    [
        ([summary("Let me "), summary("see."), summary("", "S")], summary("Let me see.", "S")),
        (
            [{"type": "thinking", "thinking": "Let me "}, BLOCK | {"thinking": "see."}],
            BLOCK | {"thinking": "Let me see."},
        ),
    ],
)
def test_reasoning_parts_reach_the_client_as_text_and_go_back_as_one_part_on_any_host(parts, whole):
    bench = Bench()
    stream = deltas(*({"content": [part]} for part in parts), {"content": [{"type": "text", "text": "Four."}]})
    for response in (stream, chat_body(assistant([whole, {"type": "text", "text": "Four."}]))):
        body = bench.chat([user("a")], response).delivered.body
        message = (
            json.loads(body)["choices"][0]["message"]
            if response is not stream
            else {name: joined(body, name) for name in ("reasoning_content", "content")}
        )
        assert (message["reasoning_content"], message["content"]) == ("Let me see.", "Four.")
        assert bench.chat([user("a"), assistant("Four."), user("b")]).body["messages"][1]["content"][0] == whole


TAGS = {"gemma-4-31b": ("<|channel>thought\n", "<channel|>"), "ministral-3-reasoning": ("[THINK]", "[/THINK]")}


@given(
    st.sampled_from(sorted(TAGS)), st.text("ab<[|/ \n", max_size=12), st.text("ab<[ ", max_size=6), st.integers(1, 9)
)
def test_a_block_in_tags_of_the_models_own_arrives_as_reasoning_with_no_more_than_a_tag_held_back(
    model, thought, answer, size
):
    (opening, closing), bench = TAGS[model], Bench(model=model)
    text, delivery, body = f"{opening}{thought}{closing}{answer}", bench.begin(), b""
    for end in range(size, len(text) + size, size):
        body += delivery.feed(delta({"content": text[end - size : end]}))
        assert joined(body, "reasoning_content").startswith(
            thought[: max(end - len(opening) - len(closing), 0)].lstrip()
        )
    assert (joined(body, "reasoning_content"), joined(body, "content")) == (thought.lstrip(), answer)


@pytest.mark.parametrize("ending", [[delta({}, "stop"), DONE], [DONE], []], ids=["finish", "done", "cut"])
@pytest.mark.parametrize(
    ("text", "thought", "answer"), [("[THI", "", "[THI"), ("[THINK]a[/", "a[/", ""), ("[1] [THINK]", "", "[1] [THINK]")]
)
def test_nothing_that_was_held_back_is_lost(text, thought, answer, ending):
    body = Bench(model="magistral").chat([user("a")], [delta({"content": text}), *ending]).delivered.body
    assert (joined(body, "reasoning_content"), joined(body, "content")) == (thought, answer)
    assert body.endswith(DONE) == bool(ending)


def test_a_block_in_a_models_own_tags_is_a_thought_in_a_whole_body_and_from_ollama_and_goes_back_as_it_came():
    bench, text = Bench(model="gemma4:31b"), "<|channel>thought\nAdd.<channel|>"
    assert bench.chat([user("a")], chat_stream(None, text, MADE)).outcome.replies[0].shown.strip() == "Add."
    assert sent_back(bench)["content"] == text
    message = json.loads(bench.chat([user("b")], chat_body(assistant(f"{text}Four."))).delivered.body)["choices"][0][
        "message"
    ]
    assert (message["reasoning_content"].strip(), message["content"]) == ("Add.", "Four.")
    lines = (
        Bench(path="/api/chat", model="gemma4")
        .chat([user("a")], ollama_stream("", f"{text}Four."))
        .delivered.body.splitlines()
    )
    said = ["".join(json.loads(line)["message"].get(name, "") for line in lines) for name in ("thinking", "content")]
    assert said == ["Add.", "Four."]


def test_an_empty_block_shows_no_thought():
    body = (
        Bench(model="gemma-4")
        .chat([user("a")], chat_stream(None, "<|channel>thought\n<channel|>Four."), headers=OPEN_WEBUI)
        .delivered.body
    )
    assert joined(body, "content") == "Four." and not any("reasoning" in json.dumps(event) for event in events_of(body))


def said(text, **more):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}], **more}


def thought(name):
    return {"type": "reasoning", "summary": [], "encrypted_content": name}


@pytest.mark.parametrize(
    "inner",
    [
        [{"type": "tool_search_call", "execution": "server"}, {"type": "tool_search_output", "execution": "server"}],
        [{"type": "compaction", "encrypted_content": "C"}],
        [{"type": "program", "call_id": "p"}, {"type": "program_output", "call_id": "p"}],
        [{"type": "clock_call", "call_id": "k"}, {"type": "clock_call_output", "call_id": "k"}],
        [
            {"type": "shell_call", "call_id": "s", "environment": {"type": "container_reference"}},
            {"type": "shell_call_output", "call_id": "s"},
        ],
        [{"type": "not_invented_yet"}],
    ],
)
def test_on_responses_any_item_may_stand_inside_a_reply(inner):
    bench, items = Bench(path="/v1/responses"), [thought("E1"), *inner, thought("E2"), said("Hi.")]
    bench.chat([user("a")], responses_stream(*items))
    turn = bench.chat([user("a"), *inner, said("Hi."), user("b")])
    assert turn.body["input"][1:-1] == items and turn.outcomes == ["restored"]


@pytest.mark.parametrize(
    "between",
    [
        [{"type": "shell_call", "call_id": "s"}, {"type": "shell_call_output", "call_id": "s"}],
        [{"type": "tool_search_call", "execution": "client"}, {"type": "tool_search_output", "execution": "client"}],
    ],
)
def test_on_responses_the_result_of_what_the_client_has_run_ends_a_reply(between):
    assert (
        len(Bench(path="/v1/responses").chat([{"type": "compaction"}, user("a"), *between, said("Hi.")]).outcomes) == 2
    )


@pytest.mark.parametrize(("thinks", "client_keeps"), [(False, False), (True, False), (True, True)])
def test_phase_is_restored(thinks, client_keeps):
    bench, opening = Bench(host="api.openai.com", path="/v1/responses", model="gpt-5.6"), [thought("E")] * thinks
    items = [*opening, said("One moment.", phase="commentary"), said("Hi.", phase="final_answer")]
    bench.chat([user("a")], responses_stream(*items), store=False)
    history = [user("a"), *opening * client_keeps, said("One moment."), said("Hi."), user("b")]
    assert bench.chat(history, store=False).body["input"][1:-1] == items


def test_two_steps_that_the_client_has_merged_both_get_their_reasoning(new_bench):
    bench, one, two = new_bench(), call(), call()
    bench.chat([user("a")], chat_stream("R1", "", one))
    bench.chat([user("a"), assistant("", one), result(one)], chat_stream("R2", "", two))
    history = [user("a"), assistant("", one, two), result(one), result(two)]
    assert bench.chat(history, chat_stream("R3", "OK.")).reasoning() == ["R1\nR2"]
    assert bench.chat([*history, assistant("OK."), user("b")]).reasoning() == ["R1\nR2", "R3"]


@pytest.mark.parametrize(
    "stream",
    [
        deltas(
            {"reasoning_content": "Hm.", "content": [{"type": "thinking", "thinking": "Hm."}]}, {"content": "Four."}
        ),
        deltas({"reasoning_content": "Hm."}, {"content": "<|channel>thought\nHm.<channel|>Four."}),
        chat_stream(None, "<|channel>thought\n<channel|><|channel>\nHm.<channel|>Four."),
        [delta({"content": piece}, "null") for piece in ("<|chan", "nel>thought\nHm.<chan", "nel|>Four.")],
    ],
    ids=["a part and a field", "a field and tags", "two blocks", "finished at every token"],
)
def test_a_thought_is_shown_once_and_no_tag_is(stream):
    body = Bench(model="gemma-4").chat([user("a")], stream).delivered.body
    assert (joined(body, "reasoning_content"), joined(body, "content")) == ("Hm.", "Four.")


def test_a_client_that_sends_back_the_repaired_text_has_it_turned_into_the_part_again():
    (bench := Bench()).chat([user("a")], deltas({"content": [summary("Hm.", "S")]}, CALLED))
    assert sent_back(bench, reasoning_content="Hm.") == assistant([summary("Hm.", "S")], MADE)
