"""Healing undoes what the relay has caused, and leaves all else alone. Each try is one request upstream."""

import json

import pytest

from tests.support.bench import WideBench
from tests.support.wire import (
    DONE,
    OPEN_WEBUI,
    assistant,
    chat_stream,
    error,
    event,
    joined,
    long_thought,
    messages_stream,
    reasoning_in,
    responses_stream,
    typed,
    user,
)
from tests.unit.test_trials import KEEP_ALIVE, MISSING, OLD, PUZZLING, TOO_LONG, in_a_loop, long_chat, refusing
from tests.unit.test_trials import statuses as statuses_of

OVER_THE_LIMIT = json.dumps(
    {
        "error": {
            "message": "Request too large for model `m` on tokens per minute (TPM): Limit 6000, Requested 9000",
            "code": "rate_limit_exceeded",
        }
    }
).encode()
SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Fine."}]}


def has_reasoning(body):
    return any(reasoning_in(body))


def is_over(size):
    return lambda body: len(json.dumps(body)) > size


def statuses(bench, provider, history, headers=OPEN_WEBUI, **fields):
    return statuses_of(bench.ask(provider, history, headers, **fields))


def one_turn_on(history):
    return [*history, assistant("Fine."), user("More.")]


class TestWhatTheRelayHasCaused:
    @pytest.mark.parametrize("status", [413, 429])
    def test_a_limit_of_tokens_that_one_request_is_over(self, status):
        history = [*long_chat(bench := WideBench(host="api.groq.com"), 4), user("Next.")]
        tries = bench.ask(refusing(is_over(32_000), OVER_THE_LIMIT, status), history)
        assert statuses_of(tries) == [307, 200]
        assert list(map(bool, tries[-1].reasoning("reasoning"))) == [False] * 4 + [True] * 4

    @pytest.mark.parametrize("status", [500, 502])
    def test_a_bare_server_error_and_only_for_that_request(self, status):
        history, provider = in_a_loop(bench := WideBench()), refusing(has_reasoning, b"Internal Server Error", status)
        tries = bench.ask(provider, history)
        assert statuses_of(tries) == [307, 307, 200] and tries[-1].untouched
        assert "rules:" not in tries[-1].outcome.advice
        assert bench.chat(history).reasoning() == ["R1", "R2"]
        assert bench.chat(one_turn_on(history)).reasoning() == ["R1", "R2", "R"]

    @pytest.mark.parametrize(("status", "tries"), [(403, 2), (404, 2), (413, 3), (500, 3)])
    def test_a_thought_that_came_for_the_label_under_any_status(self, status, tries):
        history = [user("a"), assistant("b", reasoning_content=long_thought("R")), user("c")]
        provider = refusing(has_reasoning, error("No."), status)
        assert statuses(WideBench(), provider, history)[-1] == 200
        assert len(WideBench().ask(provider, history)) <= tries

    @pytest.mark.parametrize("agent", ["python-requests/2.32.3", "Go-http-client/1.1", "node", "OpenAI/Python 3.77.0"])
    def test_for_a_client_that_is_not_known(self, agent):
        history = in_a_loop(bench := WideBench())
        assert statuses(bench, refusing(has_reasoning), history, {"User-Agent": agent}) == [307, 307, 200]

    @pytest.mark.parametrize(
        "agent", ["curl/8.5.0", "python-httpx/0.28.1", "python-httpx2/2.1.0", "Python-urllib/3.12"]
    )
    @pytest.mark.parametrize(
        ("fault", "complaint", "status"),
        [
            (lambda body: None in reasoning_in(body), MISSING, 400),
            (has_reasoning, PUZZLING, 400),
            (has_reasoning, TOO_LONG, 400),
        ],
    )
    def test_a_client_that_follows_no_redirect_gets_the_status_and_then_an_answer(
        self, agent, fault, complaint, status
    ):
        history = [*in_a_loop(bench := WideBench()), *OLD[1:]]
        [first], [second] = (
            bench.ask(refusing(fault, complaint, status), history, {"User-Agent": agent}) for _ in "12"
        )
        assert (first.delivered.status, first.delivered.body, second.delivered.status) == (status, complaint, 200)

    def test_a_client_that_follows_no_redirect_takes_the_same_steps_after_a_server_error(self):
        history, provider = in_a_loop(bench := WideBench()), refusing(has_reasoning, b"", 500)
        tries = [bench.ask(provider, history, {"User-Agent": "curl/8.5.0"})[0] for _ in "123"]
        assert statuses_of(tries) == [500, 500, 200]

    @pytest.mark.parametrize(
        ("status", "words"), [(402, "Pay up."), (502, "Bad gateway."), (400, "It takes no images.")]
    )
    def test_if_the_clients_own_request_fails_too_the_user_sees_that(self, status, words):
        refused = error("property 'reasoning_content' is unsupported")
        history = in_a_loop(bench := WideBench())
        tries = bench.ask(lambda body: (400, refused) if has_reasoning(body) else (status, error(words)), history)
        assert statuses_of(tries) == [307, status] and tries[-1].delivered.body == error(words)

    def test_a_host_that_demands_reasoning_is_not_blamed_for_a_server_error(self):
        history = in_a_loop(bench := WideBench(host="api.deepseek.com"))
        tries = bench.ask(lambda body: (500, b"Oops.") if has_reasoning(body) else (400, MISSING), history)
        assert statuses_of(tries) == [307, 500] and tries[-1].delivered.body == b"Oops."


class TestOtherErrors:
    @pytest.mark.parametrize(
        ("status", "words"),
        [
            (429, "Too many tokens, please try again later."),
            (400, "Invalid prompt: your prompt was flagged as potentially violating our usage policy."),
            (403, "This model requires moderation. Your input was flagged for harassment."),
            (400, "The response was filtered due to the prompt triggering Azure OpenAI's content management policy."),
            (400, "Content Exists Risk"),
            (400, "Your request was rejected as a result of our safety system."),
            (400, "系统检测到输入或生成内容可能包含不安全或敏感内容"),
            (400, "Violated guardrail policy"),
            (400, "Budget has been exceeded! Current cost: 11, Max budget: 10"),
            (400, "Your credit balance is too low to access the Anthropic API."),
            (400, "Rate limit reached on tokens per minute. Reduce the length of the messages."),
            (500, "The engine is overloaded: reasoning_content is not supported right now."),
            (400, "API key not valid. Please pass a valid API key."),
            (401, "Not allowed."),
            *((status, "The context window is exceeded.") for status in (402, 408, 503, 504, 529)),
        ],
    )
    def test_an_error_that_is_not_about_the_request_costs_one_request_and_teaches_nothing(self, status, words):
        history = [*long_chat(bench := WideBench(), 2), user("Next.")]
        [turn] = bench.ask(lambda _: (status, error(words)), history)
        assert (turn.delivered.status, turn.delivered.body) == (status, error(words))
        assert all(bench.chat(history, headers=OPEN_WEBUI).reasoning())

    @pytest.mark.parametrize("host", ["llm.test", "api.deepseek.com"])
    def test_a_large_image_is_uploaded_twice_at_most(self, host):
        image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 5_000_000}}
        history = [*long_chat(bench := WideBench(host=host), 4, size=2500), user([image])]
        assert statuses(bench, lambda _: (413, b"<html>Request Entity Too Large</html>"), history) == [307, 413]

    def test_old_thoughts_return_once_the_chat_has_shrunk(self):
        bench, later = WideBench(), assistant("Fine.", reasoning_content=long_thought("R"))
        provider = refusing(is_over(70_000), TOO_LONG, answer=(long_thought("R"), "Fine."))
        start = [user("a"), assistant("b", reasoning_content="T" * 40_000)]
        assert statuses(bench, provider, [*start, user("paste " * 7000)]) == [307, 200]
        assert not bench.ask(provider, [*start, user("paste " * 7000), later, user("c")])[0].reasoning()[0]
        [turn] = bench.ask(provider, [*start, user("Taken out."), later, user("c")])
        assert all(turn.reasoning())


class TestTheOperatorsRules:
    def test_a_guardrail_stands(self):
        history = in_a_loop(bench := WideBench("rules: [{set: {guardrails: [pii]}}]"))
        for asked in (history, one_turn_on(history)):
            tries = bench.ask(refusing(lambda body: "guardrails" in body, error("No.")), asked)
            assert statuses_of(tries)[-1] == 400 and all(turn.body["guardrails"] == ["pii"] for turn in tries)

    @pytest.mark.parametrize("key", ["set", "set_if_thinking"])
    @pytest.mark.parametrize("fields", [{}, {"provider": None}, {"provider": {"data_collection": None}}])
    def test_the_last_try_has_their_fields_and_not_the_shipped_ones(self, key, fields):
        bench = WideBench(f"rules: [{{{key}: {{provider.data_collection: deny}}}}]", host="api.z.ai")
        tries = bench.ask(refusing(lambda body: "thinking" in body, status=500), OLD, **fields)
        assert statuses_of(tries) == [307, 307, 200] and tries[-1].body["provider"] == {"data_collection": "deny"}

    @pytest.mark.parametrize(
        ("rule", "holds"),
        [
            ("strip: [reasoning]", lambda body: "private" not in json.dumps(body)),
            ("leave_out: [user]", lambda body: "user" not in body),
            ("bridge: responses", lambda body: "input" in body),
            ("efforts: [low]", lambda body: body["reasoning_effort"] == "low"),
            ("on_miss: x, turns: all", lambda body: reasoning_in(body)[0]),
        ],
    )
    @pytest.mark.parametrize("status", [400, 404, 500])
    def test_all_that_the_operators_rules_change_holds_in_every_try(self, rule, holds, status):
        history = [
            *in_a_loop(bench := WideBench(f"rules: [{{{rule}}}]")),
            assistant("c", reasoning="private"),
            user("d"),
        ]
        tries = bench.ask(lambda _: (status, error("No.")), history, {}, user="ann", reasoning_effort="high")
        assert all(holds(turn.body) for turn in tries)

    @pytest.mark.parametrize("rule", ["budget: 1kB", "turns: none", "turns: current", "field: reasoning"])
    def test_the_operators_limits_on_brought_thoughts_hold_in_every_try(self, rule):
        history = [user("a"), assistant("b", reasoning_content="T" * 2600), user("c")]
        tries = WideBench(f"rules: [{{{rule}}}]").ask(lambda _: (400, PUZZLING), history)
        assert not any(has_reasoning(turn.body) for turn in tries)

    def test_no_try_switches_off_the_thinking_that_they_have_set(self):
        refusal = 400, error("Thinking mode does not support this tool_choice")
        tries = WideBench("rules: [{set: {thinking.type: enabled}}]").ask(
            lambda _: refusal, OLD, tool_choice="required"
        )
        assert [turn.body["thinking"] for turn in tries] == [{"type": "enabled"}]

    def test_their_own_untouched_keeps_only_their_fields(self):
        bench = WideBench("rules: [{set: {store: false}, on_miss: x}, {untouched: true}]", host="api.z.ai")
        assert bench.chat(OLD).body == {"model": "model-a", "messages": OLD, "stream": True, "store": False}


def responses_failure(code, message):
    opening = [{"type": f"response.{name}", "response": {"id": "resp_1"}} for name in ("created", "in_progress")]
    return typed(*opening, {"type": "error", "error": {"type": "error", "code": code, "message": message}})


class TestAnErrorInsideA200:
    OVERFLOW = (event({"error": json.loads(TOO_LONG)["error"] | {"code": 400}}), DONE)

    def test_an_error_inside_a_200_heals_unseen(self):
        history = [*long_chat(bench := WideBench(), 8), user("Next.")]
        tries = bench.ask(lambda body: (200, self.OVERFLOW if is_over(15_000)(body) else chat_stream()), history)
        assert statuses_of(tries) == [307, 307, 307, 200]

    def test_an_error_inside_a_200_is_seen_once_if_the_headers_have_gone(self):
        history = [*long_chat(bench := WideBench(), 8), user("Next.")]

        def provider(body):
            return 200, [KEEP_ALIVE, *(self.OVERFLOW if is_over(15_000)(body) else chat_stream())]

        [first], [second] = bench.ask(provider, history), bench.ask(provider, history)
        assert b"maximum context" in first.delivered.body and b"error" not in second.delivered.body

    @pytest.mark.parametrize("failure", [OVERFLOW[0], event({"error": {"message": "No images.", "code": 400}})])
    def test_an_error_inside_a_200_teaches_nothing_lasting_if_the_user_takes_the_cause_out(self, failure):
        bench, headers = WideBench(), OPEN_WEBUI | {"X-OpenWebUI-Chat-Id": "c1"}
        start = [user("a"), assistant("b", reasoning_content="T" * 4000)]
        bench.chat([*start, user("paste " * 5000)], [KEEP_ALIVE, failure], headers=headers)
        bench.chat([*start, user("Short.")], chat_stream(None, "Fine."), headers=headers)
        assert bench.chat(one_turn_on([*start, user("Short.")]), headers=headers).reasoning()[0]

    def test_an_error_inside_a_200_passes_as_it_came_if_there_is_nothing_to_try(self):
        turn = WideBench().chat([user("a")], list(self.OVERFLOW))
        assert (turn.delivered.status, turn.delivered.body) == (200, b"".join(self.OVERFLOW))

    @pytest.mark.parametrize(
        ("code", "status"),
        [
            ("rate_limit_exceeded", 429),
            ("insufficient_quota", 429),
            ("server_is_overloaded", 503),
            ("too_many_requests", 429),
            ("no_capacity", 503),
        ],
    )
    def test_an_error_inside_a_200_gets_its_own_status_on_the_bridge_to_responses(self, code, status):
        [turn] = WideBench(host="api.openai.com", model="gpt-5-pro").ask(
            lambda _: (200, responses_failure(code, "Wait.")), OLD
        )
        assert (turn.delivered.status, json.loads(turn.delivered.body)["error"]["code"]) == (status, code)

    def test_an_error_inside_a_200_gets_its_own_status_on_the_bridge_to_messages(self):
        failure = typed({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
        bench = WideBench(host="api.anthropic.com", model="claude-opus-5")
        assert statuses(bench, lambda _: (200, [messages_stream()[0], *failure]), OLD) == [503]

    def test_an_overflow_on_the_bridge_heals_unseen(self):
        bench, history = WideBench(host="api.openai.com", model="gpt-5-pro"), []
        for n in range(8):
            item = {"type": "reasoning", "id": f"rs_{n}", "summary": [], "encrypted_content": str(n) * 5000}
            bench.chat(history := [*history, user(f"q{n}")], responses_stream(item, SAID))
            history.append(assistant("Fine."))
        failure = responses_failure("context_length_exceeded", "Your input exceeds the context window of this model.")
        tries = bench.ask(
            lambda body: (200, failure if is_over(25_000)(body) else responses_stream(SAID)), [*history, user("b")]
        )
        assert statuses_of(tries) == [307, 200] and joined(tries[-1].delivered.body, "content") == "Fine."

    @pytest.mark.parametrize("target", [("api.openai.com", "gpt-5-pro"), ("api.anthropic.com", "claude-opus-5")])
    @pytest.mark.parametrize(
        "body",
        [{"error": {"message": "NO CREDIT"}}, {"error": "NO CREDIT"}, {"detail": "NO CREDIT"}, {"x": "NO CREDIT"}],
    )
    @pytest.mark.parametrize("is_streamed", [False, True])
    def test_a_gateways_error_is_no_blank_answer(self, target, body, is_streamed):
        bench, answer = WideBench(host=target[0], model=target[1]), json.dumps(body).encode()
        last = bench.ask(lambda _: (200, answer), [user("a")], stream=is_streamed)[-1].delivered
        shown = json.loads(last.body)
        assert "choices" not in shown and "NO CREDIT" in str(shown["error"])
