"""What a known wording teaches."""

import json
import time

import pytest

from reasoning_relay.core.healing.trials import WINDOW
from tests.support.bench import Bench
from tests.support.wire import (
    assistant,
    call,
    chat_stream,
    deltas,
    error,
    messages_stream,
    random_id,
    responses_stream,
    result,
    user,
)

MADE = call()
HISTORY = [user("a"), assistant("", MADE), result(MADE)]
MISSING = error("The `reasoning_content` in the thinking mode must be passed back to the API.")
REFUSED = error("'messages.1' : property 'reasoning_content' is unsupported")


def refuse(bench, complaint, history=HISTORY, status=400, **options):
    return bench.chat(history, complaint, status=status, **options).delivered


@pytest.mark.parametrize(
    "complaint",
    [
        MISSING,
        error("Missing `reasoning_content` field in the assistant message at message index 2."),
        error("thinking is enabled but reasoning_content is missing in assistant tool call message at index 2"),
        error("preserved thinking (thinking.keep=all) requires reasoning_content on every assistant message"),
        b'data:{"error":{"message":"Param Incorrect",'
        b'"param":"The reasoning_content in the thinking mode must be passed back to the API."}}',
    ],
)
def test_a_host_that_demands_reasoning_gets_a_filler_on_the_retry(complaint):
    bench = Bench(path="/v1/chat/completions?api-version=1")
    response = refuse(bench, complaint)
    assert (response.status, response.headers["location"]) == (307, "/v1/chat/completions?api-version=1")
    turn = bench.chat(HISTORY)
    assert (turn.reasoning(), turn.exchange.report.verdicts[0].rule) == ([" "], "learned")


@pytest.mark.parametrize(
    ("field", "status", "complaint"),
    [
        ("reasoning_content", 400, REFUSED),
        ("reasoning", 400, error("Extra inputs are not permitted, field: 'messages[2].reasoning'")),
        (
            "reasoning_content",
            422,
            b'{"detail":[{"type":"extra_forbidden","loc":["body","messages",1,"reasoning_content"]}]}',
        ),
        (
            "reasoning_content",
            400,
            error("Please remove the reasoning_content from your message to reduce network traffic."),
        ),
    ],
)
def test_a_host_that_refuses_a_field_does_not_get_it_again(field, status, complaint):
    bench = Bench()
    bench.chat([user("a")], chat_stream("R", "", MADE, field=field))
    assert refuse(bench, complaint, status=status).status == 307
    assert bench.chat(HISTORY).untouched
    assert bench.chat([user("z"), assistant("Hi.", **{field: "mine"})]).reasoning(field) == ["mine"]


def test_a_refused_flag_is_dropped():
    bench = Bench(host="gateway.test:8000", model="qwen3.6-27b")
    assert refuse(bench, error("Extra inputs are not permitted, field: 'chat_template_kwargs'")).status == 307
    assert bench.chat(HISTORY).untouched


def test_gpt_oss_s_template_gets_no_reasoning_beside_text():
    bench, later = Bench(model="gpt-oss-20b"), call()
    history = [*HISTORY, assistant("Looking.", later), result(later)]
    bench.chat(history[:1], chat_stream("R1", "", MADE))
    bench.chat(history[:3], chat_stream("R2", "Looking.", later))
    complaint = error("Cannot pass both content and thinking in an assistant message with tool calls!")
    assert refuse(bench, complaint, history).status == 307
    assert bench.chat(history).reasoning() == ["R1", None]


@pytest.mark.parametrize("status", [401, 404, 422, 500, 502])
def test_known_wording_counts_under_any_status(status):
    assert refuse(Bench(), MISSING, status=status).status == 307


def test_a_missing_thought_signature_gets_the_dummy():
    bench = Bench()
    assert (
        refuse(bench, b"[" + error("Function call is missing a thought_signature in functionCall parts.") + b"]").status
        == 307
    )
    assert "skip_thought_signature_validator" in json.dumps(bench.chat(HISTORY).body)


@pytest.mark.parametrize("complaint", [error("max_tokens is too large"), REFUSED, b"\xff"])
def test_an_error_about_a_request_that_the_relay_has_not_changed_passes(complaint):
    response = refuse(Bench(), complaint)
    assert (response.status, response.body) == (400, complaint)


def test_if_no_retry_passes_nothing_is_learned():
    bench = Bench()
    responses = [refuse(bench, MISSING, status=500), refuse(bench, error("No."), status=403)]
    assert [(response.status, response.body) for response in responses] == [(307, MISSING), (403, error("No."))]
    assert bench.chat(HISTORY).untouched


def test_a_rate_limit_that_meets_a_retry_passes_as_it_is():
    refuse(bench := Bench(), MISSING)
    assert refuse(bench, error("Slow down."), status=429).status == 429


def test_a_trial_is_for_one_request_and_expires():
    bench = Bench()
    refuse(bench, MISSING)
    assert not bench.chat(HISTORY).untouched
    assert bench.chat([user("b"), *HISTORY[1:]]).untouched
    assert bench.chat(HISTORY, temperature=0).untouched
    assert bench.chat(HISTORY, headers={"X-OpenWebUI-User-Id": "someone else"}).untouched
    assert bench.chat(HISTORY, headers={"Authorization": "Bearer other"}).untouched
    assert bench.chat(HISTORY, model="other").untouched
    assert bench.chat(HISTORY, url="https://other.test/v1/chat/completions").untouched
    assert bench.chat(HISTORY, at=time.time() + WINDOW + 1).untouched


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ("turns: none, on_miss: null", MISSING),
        ("on_miss: null", MISSING),
        ("strip: reasoning_content", MISSING),
        ("field: reasoning_content, on_miss: x", REFUSED),
    ],
)
def test_a_lesson_never_overrides_the_user_s_rule(rule, complaint):
    assert refuse(Bench(f"rules: [{{{rule}}}]"), complaint).status == 400


@pytest.mark.parametrize("model", ["model-a", 'odd: "[name]*\n', "a, b"])
def test_the_logged_yaml_makes_the_lesson_permanent(model):
    bench = Bench(model=model)
    refuse(bench, MISSING)
    advice = bench.chat(HISTORY, chat_stream()).outcome.advice
    assert bench.relay.trials.advice == [advice]
    permanent = Bench(advice.partition("\n")[2])
    assert permanent.chat(HISTORY, model=model).reasoning() == [" "]
    assert permanent.chat(HISTORY, model="other").untouched


def test_a_user_can_add_an_error_pattern():
    bench = Bench("errors: [{text: falta, means: missing, learn: {field: reasoning, on_miss: .}}]")
    assert refuse(bench, error("FALTA el razonamiento")).status == 307
    assert bench.chat(HISTORY).reasoning("reasoning") == ["."]


def signed_loop(bench):
    history = [user("a")]
    for signature in ("S1", "S2"):
        made = call()
        details = [{"type": "reasoning.encrypted", "data": signature}]
        bench.chat(history, deltas({"reasoning_details": details}, {"tool_calls": [{"index": 0, **made}]}))
        history += [assistant("", made), result(made)]
    return history


def sent_signatures(turn):
    return [entries[0]["data"] for entries in turn.reasoning("reasoning_details") if entries]


def test_a_bad_signature_costs_only_the_block_that_the_error_names_and_then_all():
    bench, complaint = Bench(), error("messages.3.content.0: Invalid `signature` in `thinking` block")
    history = signed_loop(bench)
    assert refuse(bench, complaint, history).status == 307
    turn = bench.chat(history, complaint, status=400)
    assert (sent_signatures(turn), turn.delivered.status) == (["S1"], 307)
    assert bench.chat(history).untouched


def test_blocks_made_after_a_bad_signature_go_back():
    bench, made = Bench(), call()
    history = signed_loop(bench)
    assert refuse(bench, error("Corrupted thought signature."), history).status == 307
    details = [{"type": "reasoning.encrypted", "data": "S3"}]
    bench.chat(history, deltas({"reasoning_details": details}, {"tool_calls": [{"index": 0, **made}]}))
    assert sent_signatures(bench.chat([*history, assistant("", made), result(made)])) == ["S3"]


def test_a_foreign_gemini_signature_from_the_client_gives_way_to_the_dummy():
    bench = Bench(host="generativelanguage.googleapis.com", model="gemini-3-pro")
    history = [
        user("a"),
        assistant("", MADE | {"extra_content": {"google": {"thought_signature": "foreign"}}}),
        result(MADE),
    ]
    assert refuse(bench, error("Corrupted thought signature."), history).status == 307
    (sent,) = bench.chat(history).body["messages"][1]["tool_calls"]
    assert sent["extra_content"] == {"google": {"thought_signature": "skip_thought_signature_validator"}}


def test_an_item_said_to_be_orphaned_goes_without_its_id_and_then_not_at_all():
    bench, made = (
        Bench(path="/v1/responses"),
        {"type": "function_call", "call_id": random_id(), "name": "f", "arguments": "{}"},
    )
    complaint = error("Item 'rs_1' of type 'reasoning' was provided without its required following item.")
    bench.chat([user("a")], responses_stream({"type": "reasoning", "id": "rs_1", "encrypted_content": "E"}, made))
    assert refuse(bench, complaint, [user("a"), made]).status == 307
    turn = bench.chat([user("a"), made], complaint, status=400)
    assert (turn.body["input"][1], turn.delivered.status) == ({"type": "reasoning", "encrypted_content": "E"}, 307)
    assert bench.chat([user("a"), made]).untouched


def test_manual_thinking_is_switched_off_only_while_the_opening_block_is_lost():
    bench, manual = Bench(path="/v1/messages"), {"type": "enabled", "budget_tokens": 1024}
    lost, known = ({"type": "tool_use", "id": random_id(), "name": "f", "input": {}} for _ in range(2))
    bench.chat(
        [user("a")], messages_stream({"type": "thinking", "thinking": "T", "signature": "S"}, known), thinking=manual
    )
    complaint = error("Expected `thinking` or `redacted_thinking`, but found `tool_use`.")
    assert refuse(bench, complaint, [user("a"), assistant([lost | {"name": "g"}])], thinking=manual).status == 307
    assert bench.chat([user("a"), assistant([lost | {"name": "g"}])], thinking=manual).body["thinking"] == {
        "type": "disabled"
    }
    assert bench.chat([user("a"), assistant([known])], thinking=manual).body["thinking"] == manual
