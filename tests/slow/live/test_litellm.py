"""A client → the relay → LiteLLM → llama.cpp, or a scripted provider that checks what LiteLLM sends it."""

from dataclasses import replace

import pytest

from tests.slow.live.backends import BoundClaude, Claude, DeepSeek, DeepSeekByAlias, Gemini
from tests.slow.live.clients import Connection, OpenWebUI
from tests.slow.open_webui.stories import JACKET, WEEKEND, unheard
from tests.support.litellm import litellm, model
from tests.support.llama import MODEL
from tests.support.upstream import Upstream

KINDS = [DeepSeek, Claude, BoundClaude, Gemini]
BACKEND_KEY = "sk-for-the-backend"
TURNS = [WEEKEND, JACKET]
ANSWERS = [turn.steps[-1].text for turn in TURNS]


@pytest.fixture(scope="module")
def scripted():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, scripted, _llama):
    models = [model(k.model, f"{k.route}/{k.model}", scripted.url, BACKEND_KEY) for k in (*KINDS, DeepSeekByAlias)]
    models.append(model(MODEL, f"openai/{MODEL}", _llama.url))
    with litellm(tmp_path_factory.mktemp("litellm"), models) as running:
        yield running


@pytest.fixture
def behind_gateway(gateway, scripted):
    """Puts a new backend of a kind behind LiteLLM. Returns it, and a connection to LiteLLM for its model."""

    def put(kind):
        scripted.respond = backend = kind()
        backend.key = BACKEND_KEY
        return backend, Connection(gateway.url, gateway.key, kind.model, dict(kind.params))

    return put


def play(chat, backend, turns=TURNS):
    answers = []
    for turn in turns:
        backend.script(turn.steps)
        answers.append(chat.ask(turn.question))
    return answers


def assert_all_came_back(backend):
    assert backend.statuses == [200] * 4
    assert backend.histories == [backend.issued[:step] for step in range(4)]


def test_reasoning_reaches_the_prompt_of_llama_cpp(llama, gateway, relay, start_chat):
    chat = start_chat(Connection(gateway.url, gateway.key, MODEL).through(relay))
    assert "LIS" in chat.ask("What is the code of Lisbon?")
    call, answer = llama.figures(2)
    assert answer.cached == call.held


def test_without_the_relay_it_does_not_reach_llama_cpp(llama, gateway, start_chat):
    start_chat(Connection(gateway.url, gateway.key, MODEL)).ask("What is the code of Lisbon?")
    call, answer = llama.figures(2)
    assert answer.cached < call.prompt


@pytest.mark.parametrize("kind", KINDS)
def test_a_provider_gets_back_all_that_it_issued(behind_gateway, relay, start_chat, kind):
    backend, connection = behind_gateway(kind)
    assert play(start_chat(connection.through(relay)), backend) == ANSWERS
    assert_all_came_back(backend)


@pytest.mark.parametrize("kind", KINDS)
def test_with_restore_unsent_open_webui_needs_no_label(behind_gateway, start_proxy, webui, tmp_path, kind):
    (rules := tmp_path / "rules.yaml").write_text("rules: [{restore_unsent: true}]")
    backend, connection = behind_gateway(kind)
    connection = replace(connection, has_model_ids=True).through(start_proxy(reasoning_rules=rules))
    assert play(OpenWebUI(webui, connection), backend) == ANSWERS
    assert_all_came_back(backend)


def test_with_send_unknown_an_older_chat_keeps_its_reasoning(behind_gateway, start_proxy, webui, tmp_path):
    (rules := tmp_path / "rules.yaml").write_text("rules: [{send_unknown: true}]")
    relay = start_proxy(reasoning_rules=rules)
    backend, connection = behind_gateway(DeepSeekByAlias)
    chat = OpenWebUI(webui, connection)
    play(chat, backend, unheard(WEEKEND))
    chat.connect(connection.through(relay))
    assert play(chat, backend, [JACKET]) == [JACKET.steps[0].text]
    assert backend.statuses == [200, 400, 200]
    assert backend.histories[-1] == backend.issued[:1]


@pytest.mark.parametrize("kind", [DeepSeek, Claude, BoundClaude])
def test_without_the_relay_the_loop_is_refused_and_so_is_the_next_turn(behind_gateway, start_chat, kind):
    backend, connection = behind_gateway(kind)
    assert play(start_chat(connection), backend) == ["", ""]
    assert backend.statuses == [200, 400, 400]


def test_without_the_relay_gemini_loses_only_the_signature_of_its_text(behind_gateway, start_chat):
    """LiteLLM keeps a call's signature in the call's id, which every client returns."""
    backend, connection = behind_gateway(Gemini)
    assert play(start_chat(connection), backend) == ANSWERS
    assert backend.histories[-1] == [*backend.issued[:2], []]


def test_a_refusal_is_understood_in_litellms_wrapping(behind_gateway, start_proxy, start_chat):
    """The chat began without the relay, and brings no thought. Only the error can tell the relay to fill it in."""
    backend, connection = behind_gateway(DeepSeekByAlias)
    connection = replace(connection, has_model_ids=True)
    chat = start_chat(connection)
    play(chat, backend, [WEEKEND])
    chat.connect(connection.through(start_proxy()))
    assert play(chat, backend, [JACKET]) == [JACKET.steps[0].text]
    assert backend.statuses == [200, 400, 400, 200]
    assert backend.histories[-1] == [" "]
