"""llama.cpp reuses its cache up to the first token of a prompt that differs from its last prompt and reply.

A reply opens with its reasoning. So all that the server held is reused only if the reasoning came back exactly.
"""

import secrets
from dataclasses import replace
from itertools import pairwise

import openai
import pytest

from tests.slow.live.clients import TOOLS, Connection, OpenWebUI
from tests.slow.live.forced import ForcedLlama
from tests.slow.open_webui.stories import Step
from tests.support.llama import MODEL
from tests.support.upstream import Upstream
from tests.support.wire import result, user

LISBON, LONDON = "What is the code of Lisbon?", "What is the code of London?"


def new_key():
    """The server takes any. To the relay, each is an account that it has not met."""
    return "sk-" + secrets.token_hex(16)


@pytest.fixture
def direct(llama):
    return Connection(llama.url, new_key(), MODEL)


def test_every_thought_of_two_tool_loops_reaches_the_prompt(llama, direct, relay, start_chat):
    chat = start_chat(direct.through(relay))
    assert "LIS" in chat.ask(LISBON)
    assert "LON" in chat.ask(LONDON)
    for before, after in pairwise(llama.figures(4)):
        assert after.cached == before.held


def test_without_the_relay_nothing_of_the_reply_is_reused(llama, direct, start_chat):
    start_chat(direct).ask(LISBON)
    call, answer = llama.figures(2)
    assert answer.cached < call.prompt  # the prompt ended in <think>, and even that is gone


def test_with_the_label_reasoning_comes_back_under_another_key(llama, direct, relay, webui):
    _, answer, next_turn = change_the_key_between_turns(llama, webui, direct.through(relay))
    assert next_turn.cached == answer.held


def test_with_model_ids_it_comes_back_only_under_the_same_key(llama, direct, relay, webui):
    connection = replace(direct, has_model_ids=True).through(relay)
    call, answer, next_turn = change_the_key_between_turns(llama, webui, connection)
    assert answer.cached == call.held
    assert next_turn.cached < call.prompt


def change_the_key_between_turns(llama, webui, connection):
    chat = OpenWebUI(webui, connection)
    chat.ask(LISBON)
    chat.connect(replace(connection, key=new_key()))
    chat.ask(LONDON)
    return llama.figures(3)


@pytest.mark.parametrize(("has_the_relay", "statuses"), [(False, [200, 500]), (True, [200, 500, 200, 200])])
def test_a_call_with_cut_off_arguments_blocks_a_chat_only_without_the_relay(
    llama, relay, webui, has_the_relay, statuses
):
    with Upstream() as front:
        front.respond = server = ForcedLlama(llama.url)
        connection = Connection(f"{front.url}/v1", new_key(), MODEL)
        chat = OpenWebUI(webui, connection.through(relay) if has_the_relay else connection)
        server.script(
            [Step("I will look it up.", calls=[("find_city", '{"name": "Lis')]), Step("It failed.", "Sorry.")]
        )
        assert chat.ask(LISBON) == "Sorry." * has_the_relay
        if has_the_relay:
            assert chat.ask(LONDON) and "I will look it up." in server.prompts[-1]
    assert server.statuses == statuses


def test_the_figures_are_the_servers_own_and_show_one_added_space(llama):
    """The measure itself, with no relay."""
    with openai.OpenAI(base_url=llama.url, api_key=new_key()) as sdk:

        def complete(*messages, **fields):
            return sdk.chat.completions.create(model=MODEL, tools=TOOLS, messages=messages, **fields).to_dict()

        replies = [complete(user(LISBON))]
        exact = replies[0]["choices"][0]["message"]
        spaced = exact | {"reasoning_content": exact["reasoning_content"] + " "}
        for message in (exact, spaced):
            replies.append(complete(user(LISBON), message, result(exact["tool_calls"][0], "LIS"), max_tokens=1))

    call, after_exact, after_spaced = figures = llama.figures(3)
    assert [each.cached for each in figures] == [reply["timings"]["cache_n"] for reply in replies]
    assert call.prompt < after_spaced.cached < after_exact.cached == call.held
