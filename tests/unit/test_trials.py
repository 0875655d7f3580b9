"""Whom a lesson holds for, and what is tried when the wording teaches nothing."""

import json
import time
from urllib.parse import urljoin

import pytest

from reasoning_relay.core.lessons import GUESS_LIFETIME, MAX_RETRIES
from reasoning_relay.core.pipeline import Relay
from tests.support.bench import WideBench, rule_book
from tests.support.wire import (
    DONE,
    OPEN_WEBUI,
    assistant,
    call,
    chat_stream,
    error,
    event,
    reasoning_in,
    result,
    system,
    user,
)

MISSING = error("The `reasoning_content` in the thinking mode must be passed back to the API.")
PUZZLING = error("Invalid request.")
TOO_LONG = error("This model's maximum context length is 8192 tokens.")
KEEP_ALIVE = b": wait\n\n"  # it lets the headers go
OLD = [user("a"), assistant("From before the relay."), user("b")]


def refusing(fault, complaint=PUZZLING, status=400, answer=("R", "Fine.")):
    return lambda body: (status, complaint) if fault(body) else (200, chat_stream(*answer, size=10**6))


def demanding(**options):
    return refusing(lambda body: None in reasoning_in(body), MISSING, **options)


def statuses(tries):
    return [turn.delivered.status for turn in tries]


def in_a_loop(bench):
    """A finished turn and a running one."""
    made = call()
    history = [user("a"), assistant("One."), user("b"), assistant("", made), result(made)]
    bench.chat(history[:1], chat_stream("R1", "One."))
    bench.chat(history[:3], chat_stream("R2", "", made))
    return history


@pytest.mark.parametrize("answer", [("R", "Fine."), (None, "Fine."), ("R", "", call())], ids=["text", "bare", "call"])
def test_a_lesson_that_passes_stays_with_its_conversation_in_the_store(new_bench, answer):
    bench = new_bench()
    assert statuses(bench.ask(demanding(answer=answer), OLD)) == [307, 200]
    bench.relay = Relay(bench.relay.store)  # a restart, or another replica
    assert statuses(bench.ask(demanding(), [*OLD, assistant(*answer[1:]), user("c")])) == [200]
    assert bench.chat([*OLD[:2], user("someone else's")]).untouched


def test_a_chat_that_looks_the_same_does_not_get_it():
    bench, later = WideBench(), [*OLD, assistant("Fine."), user("c")]
    bench.ask(refusing(lambda _: False), OLD)
    bench.ask(demanding(), OLD)
    assert bench.chat(later).reasoning() == [None, "R"]


def test_it_is_kept_where_no_reasoning_is(new_bench):
    bench, provider = (
        new_bench("rules: [{turns: none}]"),
        refusing(
            lambda body: assistant("") in body["messages"],
            error("the message at position 1 with role 'assistant' must not be empty"),
            answer=("R", "", made := call()),
        ),
    )
    history = [user("a"), assistant(""), user("b")]
    assert statuses(bench.ask(provider, history)) == [307, 200]
    assert statuses(bench.ask(provider, [*history, assistant("", made), result(made)])) == [200]


def test_two_of_one_request_in_flight_both_pass_and_leave_nothing_behind():
    bench = WideBench()
    for turn in [bench.chat(OLD), bench.chat(OLD)]:
        assert bench.deliver(turn.exchange, MISSING, 400)[0].status == 307
    retries = [bench.chat(OLD), bench.chat(OLD)]
    assert [turn.reasoning() for turn in retries] == [[" "]] * 2
    assert [bench.deliver(turn.exchange, error("No."), 402)[0].status for turn in retries] == [402] * 2
    assert bench.chat(OLD).untouched


@pytest.mark.parametrize(
    ("asked", "complaint"),
    [
        ("missing a thought_signature", error("Invalid value: 'missing a thought_signature'.")),
        ("Why is it missing a thought_signature here?", error("Blocked: Why is it missing a thought_signature here?")),
        ("Café\n`missing a thought_signature`", error(json.dumps({"input": "Café\n`missing a thought_signature`"}))),
        ("a", json.dumps({"msg": "Extra inputs are not permitted", "input": {"reasoning_content": "R"}}).encode()),
    ],
)
def test_what_an_error_only_quotes_teaches_nothing(asked, complaint):
    bench, made = WideBench(), call()
    bench.chat([user(asked)], chat_stream("R", "", made))
    turn = bench.chat([user(asked), assistant("", made), result(made)], complaint, status=400)
    assert (turn.outcome.complaint, turn.outcome.lesson.settings) == ("unknown", {})


def test_the_same_words_in_a_chat_do_not_hide_the_providers_own():
    history = [user("Sadly, Python 2 is not supported any more."), assistant("So.", reasoning_content="R"), user("b")]
    complaint = error("The field reasoning_content is not supported by this server.")
    assert WideBench().chat(history, complaint, status=400).delivered.status == 307


@pytest.mark.parametrize("headers", [{}, {"X-OpenWebUI-Chat-Id": "c1"}])
def test_an_error_after_a_keep_alive_teaches_the_next_try_though_the_clock_has_moved(headers):
    def at(now):
        return {
            "messages": [system(time.strftime("It is %Y-%m-%d %H:%M.", time.gmtime(now))), *OLD],
            "at": now,
            "headers": headers,
        }

    bench, stream = WideBench(), [KEEP_ALIVE, event(json.loads(MISSING)), DONE]
    assert bench.chat(response=stream, **at(time.time())).delivered.body == b"".join(stream)
    assert bench.chat(**at(time.time() + 120)).reasoning() == [" "]
    assert bench.chat([*OLD, user("Hello?")], headers=headers).untouched == (not headers)


def test_an_error_later_in_a_stream_does_not():
    bench = WideBench()
    bench.chat(OLD, [*chat_stream("R", "Well")[:2], event(json.loads(MISSING))])
    assert bench.chat(OLD).untouched


@pytest.mark.parametrize(
    ("fault", "last"),
    [
        (lambda body: "chat_template_kwargs" in body, ["R1", "R2"]),
        (lambda body: reasoning_in(body)[0], [None, "R2"]),
        (lambda body: any(reasoning_in(body)), [None, None]),
    ],
)
def test_unknown_wording_is_tried_with_less_and_less(fault, last):
    bench = WideBench(host="gateway.test:8000", model="qwen3.6-27b")
    tries = bench.ask(refusing(fault), history := in_a_loop(bench))
    assert statuses(tries) == [307] * (1 + last.count(None)) + [200] and tries[-1].reasoning() == last
    assert tries[-1].untouched == (not any(last))
    assert statuses(bench.ask(refusing(fault), [*history, assistant("Fine."), user("c")])) == [200]
    permanent = WideBench(tries[-1].outcome.advice.partition("\n")[2], host="gateway.test:8000", model="qwen3.6-27b")
    assert statuses(permanent.ask(refusing(fault), in_a_loop(permanent))) == [200]


def test_the_last_try_is_unbridged_and_has_no_tickets():
    bench, ticket = WideBench(host="api.anthropic.com", model="claude-opus-5"), {"format": "reasoning-relay-v1"}
    tries = bench.ask(
        refusing(lambda body: "max_tokens" in body), [user("a"), assistant("B", reasoning_details=[ticket]), user("c")]
    )
    assert statuses(tries) == [307, 200] and tries[-1].exchange.forwarded.path.endswith("/chat/completions")
    assert tries[-1].body["messages"][1] == assistant("B")


def test_a_request_that_was_never_valid_gets_its_first_error_and_not_the_one_that_less_causes():
    bench = WideBench(host="api.deepseek.com")
    tries = bench.ask(lambda body: (400, MISSING if None in reasoning_in(body) else PUZZLING), in_a_loop(bench))
    assert (tries[-1].delivered.status, tries[-1].delivered.body) == (400, PUZZLING)
    assert len({turn.exchange.forwarded.body for turn in tries}) == len(tries) == 3


def test_there_are_only_so_many_tries_and_the_last_is_the_clients_own():
    patterns = [f"{{text: e{n}x, means: missing, learn: {{set: {{flag{n}: true}}}}}}" for n in range(9)]
    bench, complaints = WideBench(f"errors: [{', '.join(patterns)}]"), (error(f"e{n}x") for n in range(9))
    tries = bench.ask(lambda _: (400, next(complaints)), in_a_loop(bench))
    assert len(tries) == MAX_RETRIES + 1 and tries[-1].untouched


def test_the_user_can_forbid_the_last_try():
    bench = WideBench("rules: [{turns: all, untouched: false}]")
    assert statuses(bench.ask(lambda _: (400, PUZZLING), in_a_loop(bench))) == [400]


def with_room_for(size, **options):
    return refusing(lambda body: len(json.dumps(body)) > size, TOO_LONG, **options)


def long_chat(bench, turns, size=10_000):
    history = []
    for n in range(turns):
        made = call()
        bench.chat(history := [*history, user(f"q{n}")], chat_stream(str(n) * (size // 2), "", made, size=size))
        bench.chat(
            history := [*history, assistant("", made), result(made)], chat_stream("r" * (size // 2), "OK.", size=size)
        )
        history.append(assistant("OK."))
    return history


def test_an_overflow_costs_the_oldest_turns_whole_and_the_cut_stays(new_bench):
    bench = new_bench()
    history = [*long_chat(bench, 4), user("Next.")]
    tries = bench.ask(with_room_for(32_000), history, headers={})
    assert statuses(tries) == [307, 200] and list(map(bool, tries[-1].reasoning())) == [False] * 4 + [True] * 4
    assert 'budget: "20kB"' in tries[-1].outcome.advice
    for n in range(3):
        before, history = tries[-1].body["messages"], [*history, assistant("Fine."), user(f"More {n}.")]
        tries = bench.ask(with_room_for(32_000), history, headers={})
        assert statuses(tries) == [200] and tries[0].body["messages"][: len(before)] == before


def test_the_running_turn_is_given_up_last():
    bench = WideBench(host="api.deepseek.com")
    tries = bench.ask(with_room_for(3000), long_chat(bench, 9)[:-1])
    assert statuses(tries) == [307] * 5 + [200] and tries[4].reasoning() == [" "] * 17
    assert tries[3].reasoning() == [" "] * 16 + ["8" * 5000]


def test_a_guess_gives_way_to_known_wording_and_lapses():
    bench, made = WideBench(host="api.deepseek.com"), call()
    history = in_a_loop(bench)
    assert bench.ask(refusing(lambda body: any(reasoning_in(body)), answer=("R", "", made)), history)[-1].untouched
    history += [assistant("", made), result(made)]
    assert bench.chat(history).untouched
    assert bench.chat(history, at=time.time() + GUESS_LIFETIME + 1).reasoning() == ["R1", "R2", "R"]
    forced = refusing(lambda body: "thinking" not in body, error("Thinking mode does not support this tool_choice"))
    assert statuses(bench.ask(forced, history, tool_choice="required")) == [307, 200]


@pytest.mark.parametrize("replicas", [1, 2, 4])
@pytest.mark.parametrize("ever_passes", [True, False])
def test_replicas_that_take_turns_share_one_count(replicas, ever_passes):
    first = WideBench(host="api.deepseek.com", path="/chat/completions?a=1")
    history, url = long_chat(first, 9)[:-1], first.url
    benches = [first, *(WideBench(store=first.relay.store) for _ in range(replicas - 1))]
    for number in range(replicas + MAX_RETRIES):
        turn = benches[number % replicas].chat(history, url=url, headers=OPEN_WEBUI)
        assert turn.exchange.forwarded.target == "/chat/completions?a=1"
        status, response = refusing(lambda body: any(reasoning_in(body)) or not ever_passes, TOO_LONG)(turn.body)
        delivered, _ = benches[number % replicas].deliver(turn.exchange, response, status)
        if delivered.status != 307:
            break
        url = urljoin(url, delivered.headers["location"])
    assert turn.untouched and delivered.status == (200 if ever_passes else 400)


def test_a_lesson_from_a_stream_outlasts_a_title_and_its_first_success():
    bench, headers = WideBench(), {"X-OpenWebUI-Chat-Id": "c1"}
    bench.chat(OLD, [KEEP_ALIVE, event(json.loads(MISSING)), DONE], headers=headers)
    assert bench.chat([user("### Task:\nA title.")], b"{}", headers=headers).exchange.trial is None
    assert [bench.chat(OLD, chat_stream(), headers=headers).reasoning() for _ in range(2)] == [[" "]] * 2


def test_a_stranger_with_the_same_first_message_does_not_keep_such_a_lesson():
    bench = WideBench(host="api.z.ai")
    bench.chat([user("hi")], [KEEP_ALIVE, event({"error": {"message": "No.", "code": 400}})], headers=OPEN_WEBUI)
    assert bench.chat([user("hi")], chat_stream("R", "", made := call())).untouched
    assert "thinking" in bench.chat([user("hi"), assistant("", made), result(made)]).body


def test_a_lesson_leaves_the_users_own_flags_alone():
    bench = WideBench("rules: [{set_if_thinking: {flag: 1}, untouched: false}]")
    assert statuses(bench.ask(refusing(lambda body: "flag" in body, error("Unknown field flag")), OLD)) == [400]


@pytest.mark.parametrize(("url", "host"), [("127.0.0.1:8001", "127.0.0.1"), ("[::1]:8001", "::1")])
def test_the_advised_rule_opens_only_the_server_that_refused(url, host):
    bench = WideBench()
    bench.ask(demanding(), OLD, url=f"http://{url}/v1/chat/completions")
    book = rule_book(bench.relay.trials.advice[0].partition("\n")[2])
    assert book.user_names_exactly(host, 8001) and not book.user_names_exactly(host, 8002)
