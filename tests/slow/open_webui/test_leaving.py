"""Taking the relay away, and the tickets that release 0.2.0 left in chats."""

import pytest

from tests.slow.open_webui import providers
from tests.slow.open_webui.stories import JACKET, RETURN_FARE, WEEKEND, Step, Turn, thoughts_of, unheard
from tests.support.proxy import ROOT
from tests.support.wire import TICKET

FILTER = (ROOT / "docs" / "drop_tickets_filter.py").read_text()
with_tickets = pytest.mark.parametrize("stage", ["0.12.4"], indirect=True)  # 0.9.5 never kept them


@pytest.mark.parametrize("way", ["proxy", "base URL"])
def test_the_relay_leaves_nothing(stage, way):
    url, turns = f"{stage.upstream.url}/v1", unheard(WEEKEND, JACKET, RETURN_FARE)
    chat = stage.chat(host := providers.Strict(url if way == "proxy" else stage.base_url(url)), mode="regular")
    with chat.client.workspace_model(host) as (chat.model, _):
        assert chat.carry_on(*turns[:2]) == thoughts_of(turns)[:3]
        stage.stop_proxy()
        host.url = url.replace("127.0.0.1", "localhost")
        stage.connect(host)
        assert chat.carry_on(turns[2]) == [None] * 4
    assert "reasoning" not in host.last
    assert [mark for mark in ("relay", "rrt_", "reasoning_details", "llama.cpp") if mark in chat.saved()] == []


@pytest.mark.parametrize(("connection", "status"), [({}, 400), ({"provider": "llama.cpp"}, 200)])
def test_after_leaving_a_deepseek_chat_goes_on_only_with_its_provider_set(stage, connection, status):
    url, turns = f"{stage.upstream.url}/v1", unheard(WEEKEND, WEEKEND)
    chat = stage.chat(host := providers.DeepSeek(stage.base_url(url)), mode="regular")
    chat.carry_on(turns[0])
    stage.stop_proxy()
    host.url, host.connection = url.replace("127.0.0.1", "localhost"), connection
    stage.connect(host)
    chat.play(turns[1:])
    assert set(host.statuses[3:]) == {status}


class BehindTheOldRelay(providers.Strict):
    """Its replies are as release 0.2.0 passed them on: with a ticket in the first piece of each thought."""

    own_details = ()

    def complaint(self, body):
        return None

    def reply(self, step, body):
        thinking = {self.field: step.thought, "reasoning_details": [*self.own_details, TICKET]}
        return step.thought, self.stream([thinking], step, body)


def chat_with_tickets(stage, chat, turns):
    """Returns the strict provider that the chat is then on."""
    chat.carry_on(*turns)
    assert TICKET["data"] in chat.saved()
    chat.provider = providers.Strict()
    stage.connect(chat.provider)
    return chat.provider


@with_tickets
def test_without_the_relay_the_filter_drops_old_tickets(stage):
    chat = stage.chat(old := BehindTheOldRelay(), addon=False)
    with chat.client.workspace_model(old) as (chat.model, _):
        strict = chat_with_tickets(stage, chat, [WEEKEND, Turn("Well?", [Step("It is cut off here")])])
        assert "reasoning_details" in str(chat.branch().play([JACKET])[0].error) and strict.statuses == [400]
        with chat.client.filtering(FILTER):
            chat.carry_on(JACKET, WEEKEND)
    assert strict.statuses == [400] + [200] * 4
    assert "rrt_" not in strict.last and strict.last.count(WEEKEND.steps[-1].text) == 1


@with_tickets
def test_the_filter_keeps_a_providers_own_details(stage):
    chat = stage.chat(old := BehindTheOldRelay(), addon=False)
    old.own_details = [{"type": "reasoning.encrypted", "format": "openai-responses-v1", "data": "its-own"}]
    with chat.client.filtering(FILTER):
        chat.carry_on(JACKET, RETURN_FARE)
    assert old.requests[-1].body["messages"][1]["reasoning_details"] == old.own_details


@with_tickets
def test_the_relay_itself_drops_them_and_passes_the_thoughts_on(stage):
    chat, turns = stage.chat(old := BehindTheOldRelay(), addon=False), unheard(WEEKEND, JACKET)
    with chat.client.workspace_model(old) as (chat.model, move):
        chat_with_tickets(stage, chat, [turns[0], Turn("Well?", [Step("It is cut off here")])])
        stage.chat(groq := providers.Groq(), rule="send_unknown: true")
        move(groq)
        chat.provider = groq
        assert chat.carry_on(turns[1]) == thoughts_of(turns)[:3]
    assert "rrt_" not in groq.last
