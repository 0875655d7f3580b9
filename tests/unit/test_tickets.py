"""Tickets go out with a thought, prove its reply when they come back, and never reach a provider."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reasoning_relay.core.tickets import cut_tickets
from reasoning_relay.fixtures.format import read_fixture
from reasoning_relay.fixtures.replay import replay
from tests.support.bench import Bench, rule_book
from tests.support.loops import THOUGHT, capture, loop, record
from tests.support.wire import (
    OPEN_WEBUI,
    assistant,
    chat_body,
    chat_stream,
    delta,
    deltas,
    events_of,
    joined,
    ollama_stream,
    tickets_in,
    user,
)

OWN = {"type": "reasoning.encrypted", "data": "the provider's"}
UNKNOWN = {"type": "reasoning.encrypted", "format": "reasoning-relay-v1", "data": "rrt_" + "0" * 32}


def reply(bench, response, history=None, **options):
    """The tickets that come with a reply."""
    return tickets_in(bench.chat(history or [user("a")], response, headers=OPEN_WEBUI, **options).delivered.body)


def holding(tickets, text="Altered beyond recognition."):
    return [user("Another question"), assistant(text, reasoning_details=tickets), user("b")]


@pytest.mark.parametrize(
    ("response", "restored"),
    [
        (chat_stream("R", "Hi."), {"reasoning_content": "R"}),
        (chat_stream("\n\n\n\nR", "Hi.", field="reasoning"), {"reasoning": "\n\n\n\nR"}),
        (chat_body(assistant("Hi.", reasoning_content="R")), {"reasoning_content": "R"}),
        (chat_stream(None, "<think>R</think>Hi."), {"content": "<think>R</think>Edited."}),
        (chat_stream(None, "\n◁think▷R◁/think▷Hi.", size=99), {"content": "◁think▷R◁/think▷Edited."}),
        (chat_body(assistant("<think>R</think>Hi.")), {"content": "<think>R</think>Edited."}),
    ],
)
def test_a_ticket_proves_its_reply_whatever_else_has_changed(new_bench, response, restored):
    bench = new_bench()
    [ticket] = reply(bench, response)
    assert ticket.keys() == {"type", "format", "data"} and len(ticket["data"]) >= 32
    turn = bench.chat(holding([ticket], "Edited."), headers={"Authorization": "Bearer another key"})
    assert (turn.body["messages"][1], turn.reasons) == (assistant("Edited.") | restored, ["ticket"])


def test_a_bridged_reply_gets_one():
    bench, run = Bench(), loop("bridged")
    [ticket] = tickets_in(bench.send(run.bodies[0], run.streams[0], url=run.url, headers=OPEN_WEBUI).delivered.body)
    history = [user("a"), assistant(""), *holding([ticket])]  # the bridge leaves the empty message out
    turn = bench.send(run.bodies[0] | {"messages": history}, url=run.url)
    assert (turn.reasons, turn.body["messages"][2]["content"][0]["thinking"]) == (["ticket"], THOUGHT)


@pytest.mark.parametrize("elsewhere", [{"model": "other"}, {"url": "https://other.test/v1/chat/completions"}])
def test_it_is_proof_only_for_the_same_host_and_model(new_bench, elsewhere):
    bench = new_bench()
    turn = bench.chat(holding(reply(bench, chat_stream("R", "Hi."))), **elsewhere)
    assert (turn.body["messages"][1], turn.reasons) == (assistant("Altered beyond recognition."), ["another model"])


def test_it_leaves_with_the_first_piece_of_reasoning_and_nothing_waits():
    bench = Bench()
    delivery = bench.begin(bench.chat([user("a")], headers=OPEN_WEBUI).exchange)
    given = [delta({"reasoning_content": text}) for text in ("", "first", "second")] + [delta({"content": "Hi."})]
    delivered = list(map(delivery.feed, given))
    assert [new == old for new, old in zip(delivered, given, strict=True)] == [True, False, True, True]
    assert joined(delivered[1], "reasoning_content") == "first" and tickets_in(delivered[1])


def test_with_tags_it_follows_the_thoughts_first_text_in_an_event_of_its_own():
    body = Bench().chat([user("a")], chat_stream(None, "<think>\nabc</think>Hi."), headers=OPEN_WEBUI).delivered.body
    members = [next(iter(data["choices"][0]["delta"].items()), ("", "")) for data in events_of(body)]
    assert [text if key == "content" else key for key, text in members[1:5]] == [
        "<th",
        "ink",
        ">\na",
        "reasoning_details",
    ]
    assert all(len(data["choices"][0]["delta"]) <= 1 for data in events_of(body)) and body.count(b"\n\n") == body.count(
        b"data: "
    )


@pytest.mark.parametrize(
    ("response", "options", "headers"),
    [
        (chat_stream(None, "Hi."), {}, OPEN_WEBUI),
        (chat_stream(" \n", "Hi."), {}, OPEN_WEBUI),
        (chat_stream(None, "<think>\n\n</think>Hi."), {}, OPEN_WEBUI),
        (chat_stream(None, "<b>Hi.</b>"), {}, OPEN_WEBUI),
        (chat_stream(None, "[THINK]R[/THINK]Hi."), {}, OPEN_WEBUI),  # it would not be a thought
        (chat_body(assistant("Hi.", thinking="R")), {}, OPEN_WEBUI),
        (ollama_stream("R", "Hi."), {"path": "/api/chat"}, OPEN_WEBUI),
        (chat_stream("R", "Hi."), {"rules": "rules: [{ticket: false}]"}, OPEN_WEBUI),
        (chat_stream("R", "Hi."), {"rules": "rules: [{turns: none}]"}, OPEN_WEBUI),
        (chat_stream("R", "Hi."), {"host": "api.fireworks.ai"}, OPEN_WEBUI),
        (chat_stream("R", "Hi."), {}, {"User-Agent": "OpenAI/Python 3.77.0"}),
    ],
)
def test_where_there_is_none_the_client_gets_the_providers_own_bytes(response, options, headers):
    expected = response if isinstance(response, bytes) else b"".join(response)
    assert Bench(**options).chat([user("a")], response, headers=headers).delivered.body == expected


def test_a_header_of_open_webuis_is_enough_and_each_choice_gets_its_own():
    bench = Bench()
    stream = [delta({"reasoning_content": f"R{n}", "content": "Hi."}, "stop", index=n) for n in (1, 0)]
    tickets = tickets_in(bench.chat([user("a")], stream, headers={"X-OpenWebUI-User-Id": "ann"}, n=2).delivered.body)
    assert [bench.chat(holding([ticket])).reasoning() for ticket in tickets] == [["R1"], ["R0"]]


def test_it_stands_beside_a_providers_details_wherever_they_are():
    bench = Bench()
    for holder in ({"reasoning_details": [OWN]}, {"provider_specific_fields": {"reasoning_details": [OWN]}}):
        body = bench.chat([user("a")], deltas({"reasoning": "R", **holder}), headers=OPEN_WEBUI).delivered.body
        got = events_of(body)[0]["choices"][0]["delta"]
        own, ticket = got["reasoning_details"]
        assert own == OWN and bench.chat(holding([own, ticket])).reasoning("reasoning_details") == [[OWN]]


def test_a_message_with_several_gets_each_thought_once(new_bench):
    bench = new_bench()
    first = reply(bench, chat_stream("R1", "First half"))
    second = reply(
        bench, chat_stream("R2", " and more."), [user("a"), assistant("First half", reasoning_details=first)]
    )
    assert bench.chat(holding(first + second + second)).reasoning() == ["R1\nR2"]
    assert bench.chat(holding(second)).reasoning() == ["R2"]


def test_twins_each_keep_their_own(new_bench):
    bench = new_bench()
    tickets = [reply(bench, chat_stream(thought, "Same.")) for thought in ("R1", "R2")]
    found = [bench.chat([user("a"), assistant("Same.", reasoning_details=one), user("b")]) for one in tickets]
    assert [turn.reasoning() for turn in found] == [["R1"], ["R2"]]
    lost = bench.chat([user("a"), assistant("Same.", reasoning_details=[UNKNOWN]), user("b")])
    assert (lost.reasoning(), lost.reasons) == ([None], ["its ticket is not in the store"])


def test_a_reply_that_had_no_thought_does_not_get_its_twins(new_bench):
    bench = new_bench()
    reply(bench, chat_stream(None, "Same."))
    reply(bench, chat_stream("R", "Same."))
    assert bench.chat([user("a"), assistant("Same."), user("b")]).untouched


def test_a_deleted_thought_stays_out_unless_the_client_keeps_no_tickets(new_bench):
    bench, history = new_bench(), [user("a"), assistant("One."), user("b"), assistant("Two."), user("c")]
    first = assistant("One.", reasoning_details=reply(bench, chat_stream("R1", "One.")))
    second = reply(bench, chat_stream("R2", "Two."), [user("a"), first, user("b")])
    assert bench.chat(history).reasoning() == ["R1", "R2"]
    history[3] = assistant("Two.", reasoning_details=second)
    turn = bench.chat(history)
    assert (turn.reasoning(), turn.reasons[0]) == ([None, "R2"], "the user deleted its thought")


def test_a_client_that_begins_to_keep_tickets_in_mid_chat_has_deleted_nothing(new_bench):
    bench, history = new_bench(), [user("a"), assistant("One."), user("b")]
    reply(bench, chat_stream("R1", "One."))
    second = assistant("Two.", reasoning_details=reply(bench, chat_stream("R2", "Two."), history))
    assert bench.chat([*history, second, user("c")]).reasoning() == ["R1", "R2"]


def test_an_empty_message_does_not_put_tickets_out_of_step():
    tickets = reply(bench := Bench(), chat_stream("R", "Hi."))
    assert bench.chat([user("z"), assistant([{"type": "text", "text": ""}]), *holding(tickets)]).reasoning() == [
        None,
        "R",
    ]


def test_a_message_that_is_there_only_for_its_ticket_goes_with_it():
    assert Bench().chat(holding([UNKNOWN], "")).body["messages"] == [user("Another question"), user("b")]


@pytest.mark.parametrize("details", [[UNKNOWN], UNKNOWN, [UNKNOWN | {"data": 5}], [{"data": UNKNOWN["data"][:9]}]])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/api/chat", "/v1/responses", "/v1/messages"])
@pytest.mark.parametrize("rules", ["", "rules: [{ticket: false, turns: none}]"])
def test_no_provider_sees_one(details, path, rules):
    history = [user("a") | {"reasoning_details": details}, assistant("Hi.", reasoning_details=details), user("b")]
    body = Bench(rules, path=path).chat(history).body
    assert (body.get("messages") or body["input"]) == [user("a"), assistant("Hi."), user("b")]


@given(
    st.lists(st.sampled_from([UNKNOWN, OWN]), min_size=1, max_size=4),
    st.permutations(["role", "content", "reasoning_details"]),
    st.sampled_from([None, 1]),
)
def test_they_are_cut_from_a_body_that_cannot_be_read(details, order, indent):
    message = assistant(f"It quotes {json.dumps(UNKNOWN)}", reasoning_details=details)
    text = json.dumps({"messages": [{key: message[key] for key in order}]}, indent=indent).encode()
    others = [entry for entry in details if entry is OWN]
    expected = assistant(message["content"], **{"reasoning_details": others} if others else {})
    assert json.loads(cut_tickets(text)) == {"messages": [expected]}


@pytest.mark.parametrize("start", [0, 1], ids=["whole", "from mid-chat"])
def test_a_fixture_replays_them_and_holds_no_real_one(tmp_path, start):
    bench, history, captures = Bench(), [user("a")], []
    for number in range(3):
        body = {"model": "m", "stream": True, "messages": history}
        captures.append(capture(bench, bench.url, body, chat_stream(f"R{number}", "Hi."), OPEN_WEBUI))
        history = [
            *history,
            assistant("Edited.", reasoning_details=tickets_in(captures[-1].outcome.delivered.body)),
            user("b"),
        ]
    path = record(tmp_path / "tickets.flow.json", captures[start:])
    assert not any(made.outcome.tickets[0] in path.read_text() for made in captures) and '"R1"' in path.read_text()
    assert replay(read_fixture(path), rule_book(), "")[1] == []
    assert "delivered response" in replay(read_fixture(path), rule_book("rules: [{ticket: false}]"), "")[1][0]
