"""The label makes Open WebUI bring each thought itself: which connections take it, and that it breaks no chat."""

import json
import secrets

import pytest

from reasoning_relay.core.reasons import SET_THE_PROVIDER
from tests.slow.open_webui import providers
from tests.slow.open_webui.stories import JACKET, RETURN_FARE, WEEKEND, Step, Turn, thoughts_of, unheard
from tests.support.proxy import cli
from tests.support.upstream import Answer
from tests.support.wire import error

TURNS = [WEEKEND, JACKET, RETURN_FARE]
LABEL = "llama.cpp"


def set_up(provider, /, **connection):
    provider.connection = connection
    return provider


@pytest.mark.parametrize("way", ["proxy", "base URL", "reverse mode"])
def test_with_default_settings_a_strict_provider_finishes_a_tool_loop(stage, way):
    """The relay has no upstream proxy here, and no rule knows the provider's host."""
    url = f"{stage.upstream.url}/v1"
    deepseek = providers.DeepSeek(
        {"proxy": url, "base URL": stage.base_url(url), "reverse mode": stage.base_url("v1")}[way]
    )
    chat = stage.chat(deepseek, mode=f"reverse:{stage.upstream.url}" if way == "reverse mode" else "regular")
    entry, turns = stage.connect(deepseek)[deepseek.model], unheard(*TURNS)
    assert entry["provider"] == LABEL and not entry.get("loaded")
    logged = len(stage.proxy.log)
    chat.play(turns[:1], "Be brief.")  # as the system prompt changes, no proof finds this answer
    chat.carry_on(*turns[1:])
    assert deepseek.statuses == [200] * 5
    assert deepseek.histories == [thoughts_of(turns)[:count] for count in range(5)]
    stage.proxy.await_log("deepseek-v4-pro: restored 4")
    assert "deepseek-v4-pro: restored 4" in stage.proxy.log[logged:] and "Traceback" not in stage.proxy.log


def test_a_rule_turns_the_label_off(stage, tmp_path):
    (rules := tmp_path / "rules.yaml").write_text("rules: [{match: {model: deepseek-v4-pro}, label: false}]")
    chat = stage.chat(deepseek := providers.DeepSeek(), reasoning_rules=rules)
    labels = {id: entry["provider"] for id, entry in stage.connect(deepseek).items()}
    assert labels == {"deepseek-v4-pro": "", "deepseek-v4-flash": LABEL}
    turns = unheard(WEEKEND)
    assert chat.carry_on(*turns) == thoughts_of(turns)[:-1]


def test_a_pipeline_gets_no_label_and_so_no_thoughts(stage):
    class Pipelines(providers.Strict):
        def __call__(self, received):
            if "/filter/" in received.path:
                return json.dumps(received.body["body"]).encode()
            entry = {"id": self.model, "pipeline": {"type": "pipe", "valves": False}}
            return json.dumps({"data": [entry]}).encode() if received.method == "GET" else super().__call__(received)

        def complaint(self, body):
            """It passes the body on to a strict host, past the relay."""
            return any("reasoning_content" in message for message in body["messages"]) and "Error: 400"

    chat = stage.chat(pipelines := Pipelines())
    assert stage.connect(pipelines)[pipelines.model]["provider"] == ""
    assert chat.carry_on(*unheard(JACKET, RETURN_FARE)) == [None]


@pytest.mark.parametrize("connection", [{}, {"provider": LABEL}], ids=["label", "Provider set"])
def test_a_model_that_is_switched_off_gets_what_it_would_without_the_relay(stage, connection):
    bodies = []
    for settings, own in (({"addon": False}, {}), ({"rule": "untouched: true"}, connection)):
        host = set_up(providers.OpenRouterClaude(), **own)
        host.complaint = lambda _: None
        stage.chat(host, **settings).carry_on(JACKET, RETURN_FARE)
        bodies.append(host.last.replace(host.issued[0][0]["signature"], ""))
    assert bodies[0] == bodies[1]


@pytest.mark.parametrize("turns", ["current", "none"])
@pytest.mark.parametrize(("kind", "nothing"), [(providers.DeepSeek, " "), (providers.OpenRouterClaude, None)])
def test_a_limit_holds_on_every_host(stage, kind, nothing, turns):
    host = kind()
    host.complaint = host.complaint if kind is providers.DeepSeek else lambda _: None
    assert stage.chat(host, rule=f"turns: {turns}").carry_on(*unheard(WEEKEND, JACKET)) == [nothing] * 3


def test_by_base_url_openais_other_models_are_hidden_as_open_webui_itself_hides_them(stage):
    stage.chat(openai := providers.CurrentGpt())
    ids = [openai.model, "babbage-002", "dall-e-3", "davinci-002", "text-embedding-3-small", "tts-1", "whisper-1"]
    listing = json.dumps({"data": [{"id": id} for id in (*ids, "gpt-4.1")]}).encode()

    class Listing(providers.CurrentGpt):
        def __call__(self, received):
            return listing

    assert stage.connect(Listing(stage.base_url(openai.url))).keys() == {openai.model, "gpt-4.1"}
    assert stage.connect(Listing(stage.base_url("http://llm.example/v1"))).keys() == {*ids, "gpt-4.1"}
    stage.start_proxy(addon=False)
    assert stage.connect(Listing()).keys() == {openai.model, "gpt-4.1"}


def test_a_plain_stream_reaches_open_webui_with_nothing_of_the_relays(stage):
    """Open WebUI hands an API client the stream as it got it."""
    sent = []

    class Watched(providers.DeepSeek):
        def reply(self, step, body):
            thought, sent[:] = super().reply(step, body)
            return thought, sent

    chat = stage.chat(deepseek := Watched())
    deepseek.script(JACKET.steps)
    request = {"model": deepseek.model, "stream": True, "messages": [{"role": "user", "content": JACKET.question}]}
    assert chat.client.attempt("/openai/chat/completions", **request) == (200, b"".join(sent).decode())


# ---- Connections that take no label


@pytest.mark.parametrize("way", ["proxy", "base URL"])
def test_with_model_ids_a_strict_provider_finishes_a_tool_loop_and_a_second_turn(stage, way):
    url = f"{stage.upstream.url}/v1"
    deepseek = providers.DeepSeek(url if way == "proxy" else stage.base_url(url))
    chat = stage.chat(set_up(deepseek, model_ids=[deepseek.model, *deepseek.other_models]), mode="regular")
    turns = unheard(WEEKEND, JACKET)
    assert chat.carry_on(turns[0]) == thoughts_of(turns)[:2]
    assert chat.carry_on(turns[1]) == [" "] * 3


@pytest.mark.parametrize("remedy", ["Provider", "restore_unsent"])
def test_model_ids_that_are_added_later_are_a_loud_loss_and_one_step_mends_it(stage, tmp_path, remedy):
    (rules := tmp_path / "rules.yaml").write_text("rules: []")
    chat, turns = stage.chat(deepseek := providers.DeepSeek(), reasoning_rules=rules), unheard(*[JACKET] * 5)
    thoughts = thoughts_of(turns)

    def doctor():
        return cli("doctor", "--port", stage.proxy.port)

    assert chat.carry_on(*turns[:2]) == thoughts[:1] and doctor().returncode == 0
    stage.connect(set_up(deepseek, model_ids=[deepseek.model, *deepseek.other_models]))
    logged = len(stage.proxy.log)
    assert chat.carry_on(*turns[2:4]) == [" "] * 3
    said = doctor()
    assert (
        said.returncode == 1
        and f"PROBLEM: api.deepseek.com:443/v1 (deepseek-v4-pro): {SET_THE_PROVIDER}" in said.stdout
    )
    assert stage.proxy.log[logged:].count(SET_THE_PROVIDER) == 1

    if remedy == "Provider":
        stage.connect(set_up(deepseek, **deepseek.connection, provider=LABEL))
    else:
        rules.write_text("rules: [{restore_unsent: true}]")
    # The first thought has come back before, and so counts as deleted for as long as it is not sent.
    assert chat.carry_on(turns[4]) == [thoughts[0] if remedy == "Provider" else " ", *thoughts[1:4]]
    assert doctor().returncode == 0


@pytest.mark.parametrize("kind", [providers.Groq, providers.Mistral, providers.Strict])
def test_continue_works_on_a_strict_host_with_the_provider_set_by_hand(stage, kind):
    class NoFlags(kind):
        def complaint(self, body):
            if "continue_final_message" in body:
                return "continue_final_message: Extra inputs are not permitted"
            return super().complaint(body)

    chat = stage.chat(host := set_up(NoFlags(), provider=LABEL))
    jacket, more, fare = unheard(JACKET, Turn("", [Step("Go on.", " And a hat.")]), RETURN_FARE)
    chat.carry_on(jacket)
    host.script(more.steps)
    assert "".join(chat.resume().text.split(jacket.steps[0].text)).strip() == more.steps[0].text.strip()
    is_refused_once = kind is providers.Strict and stage.version != "0.9.5"  # which adds no flags
    assert host.statuses == ([200, 400, 200] if is_refused_once else [200, 200])
    assert host.histories[-1] == thoughts_of([jacket])
    assert "".join(chat.carry_on(fare)).replace("\n", "") == "".join(thoughts_of([jacket, more]))


# ---- It breaks no chat


@pytest.mark.parametrize("kind", [providers.Groq, providers.Cerebras, providers.Strict])
def test_a_host_that_writes_reasoning_gets_it_so(stage, kind):
    turns = unheard(*TURNS)
    assert stage.chat(kind()).carry_on(*turns) == thoughts_of(turns)[:-1]


class TakesNoReasoning(providers.Strict):
    def complaint(self, body):
        return super().complaint(body) or (any(self.carried(body)) and "property 'reasoning' is unsupported")


class SaysNothingUseful(TakesNoReasoning):
    def refusal(self, complaint):
        return Answer(error("Error 1214."), 400)


@pytest.mark.parametrize(
    ("kind", "statuses"),
    [
        (providers.Strict, [400, 200, 200, 200]),
        (TakesNoReasoning, [400, 200, 400, 200, 200]),
        (SaysNothingUseful, [400, 200, 200, 200]),
    ],
    ids=["one field refused", "both refused", "unknown wording"],
)
def test_an_unknown_strict_host_is_healed_in_a_chat_older_than_the_relay(stage, kind, statuses):
    """The relay knows the model's field only once it has seen a reply."""
    host, turns = kind(), unheard(*TURNS, JACKET)
    host.model = f"model-{secrets.token_hex(4)}"
    chat = stage.chat(host, addon=False)
    chat.carry_on(turns[0])
    stage.chat(host, rule="send_unknown: true")
    assert [turn.text for turn in chat.play(turns[1:])] == [turn.steps[-1].text for turn in turns[1:]]
    assert host.statuses[3:] == statuses
    assert host.histories[-1] == (thoughts_of(turns)[:-1] if kind is providers.Strict else [None] * 5)


@pytest.mark.parametrize(
    ("url", "model"),
    [
        ("https://api.openai.com/v1", "gpt-4.1"),
        ("https://house.openai.azure.com/openai/v1", "gpt-4.1"),
        ("https://house.cloud.databricks.com/serving-endpoints", "databricks-llama-4"),
        ("https://api.mistral.ai/v1", "mistral-large-2411"),
    ],
    ids=["OpenAI", "Azure", "Databricks", "Mistral"],
)
def test_a_host_that_refuses_the_field_never_sees_it(stage, url, model):
    """The thoughts are another model's, and the store does not know them."""
    host, gateway, turns = providers.Strict(url), providers.Gateway(), unheard(*TURNS)
    host.model = model
    chat = stage.chat(gateway, addon=False)
    chat.carry_on(turns[0])
    stage.chat(host, rule="send_unknown: true")
    chat.switch_to(host)
    chat.carry_on(Turn(JACKET.question, [Step(None, "Yes.")]))
    assert "reasoning" not in host.last


@pytest.mark.parametrize("kind", [providers.Groq, providers.Strict])
def test_a_reply_that_is_only_a_thought_does_not_become_an_empty_message(stage, kind):
    chat = stage.chat(host := kind())
    assert chat.play(unheard(Turn("Well?", [Step("It is cut off here")])))[0].thoughts
    assert chat.carry_on(JACKET) == []
    assert [message["role"] for message in host.requests[-1].body["messages"]] == ["user", "user"]


def test_a_reply_with_no_thought_shows_none(stage):
    assert stage.chat(providers.Gateway()).play([Turn("Hello.", [Step(None, "Hi.")])])[0].thoughts == []
