"""Whatever happens to a chat or to the store, each message goes with its own thought, as the user has left it."""

import json
import shutil
from dataclasses import replace

import pytest

from tests.slow.open_webui import providers
from tests.slow.open_webui.providers import Claude
from tests.slow.open_webui.stories import JACKET, RETURN_FARE, WEEKEND, Step, Turn, thoughts_of, unheard
from tests.support.upstream import Answer
from tests.support.wire import assistant, call, chat_body, chat_stream, result, user

TURNS = [WEEKEND, JACKET, RETURN_FARE]
SEND_UNKNOWN = "send_unknown: true"
newer_release = pytest.mark.parametrize("stage", ["0.12.4"], indirect=True)
short_and_long = pytest.mark.parametrize("long", [False, True], ids=["short", "long"])


class Gateway(providers.Gateway):
    """It also serves Open WebUI's background tasks."""

    def __call__(self, received):
        if received.path.endswith("/embeddings"):
            return json.dumps({"data": [{"embedding": [1.0, 0.0]}]}).encode()
        if received.method == "POST" and received.body["messages"][-1]["content"].startswith("### Task:"):
            return chat_body(assistant("A summary."))
        return super().__call__(received)


class WithTags(Gateway):
    model = "model-with-tags"

    def reply(self, step, body):
        return step.thought, chat_stream(None, f"<think>{step.thought}</think>{step.text}", *self.calls(step, body))

    def carried(self, body):
        texts = [message["content"] for message in body["messages"] if message["role"] == "assistant"]
        return [text.partition("<think>")[2].partition("</think>")[0] for text in texts]


class Signed(providers.OpenRouterClaude):
    """It refuses a signature that is not its own or is on another text, and takes a message with none."""

    def complaint(self, body):
        entries = [entry for details in self.carried(body) for entry in details or ()]
        if any(entry.get("signature") and [entry] not in self.issued for entry in entries):
            return "Invalid `signature` in `thinking` block"


def changing(old, new):
    return lambda output: json.loads(json.dumps(output).replace(old, new))


def rewriting_the_last_thought(text):
    """The editor changes the text that is shown, and leaves the details that came with it."""

    def change(output):
        thought = [item for item in output if item["type"] == "reasoning"][-1]
        (thought.get("summary") or thought["content"])[0]["text"] = text
        return output

    return change


def without_thoughts(output):
    return [item for item in output if item["type"] != "reasoning"]


# ---- The store does not know the chat


@pytest.mark.parametrize("kind", [Gateway, providers.Groq])
def test_a_chat_older_than_the_relay_brings_its_thoughts_only_with_send_unknown(stage, kind):
    chat, turns = stage.chat(host := kind(), addon=False), unheard(*TURNS)
    assert chat.carry_on(*turns[:2]) == [None] * 3
    stage.chat(host)
    assert chat.branch().carry_on(turns[2]) == [None] * 4
    stage.chat(host, rule=SEND_UNKNOWN)
    assert chat.carry_on(turns[2]) == thoughts_of(turns)[:-1]


def test_an_older_chat_that_deepseek_had_refused_goes_on(stage):
    chat, turns = stage.chat(deepseek := providers.DeepSeek(), addon=False), unheard(WEEKEND, JACKET)
    chat.play(turns[:1])
    assert deepseek.statuses == [200, 400]
    stage.chat(deepseek)
    assert chat.carry_on(turns[1]) == [" "]


def test_with_send_unknown_a_deleted_store_costs_no_text(stage):
    chat, turns = stage.chat(deepseek := providers.DeepSeek()), unheard(*TURNS)
    chat.carry_on(*turns[:2])
    stage.stop_proxy()
    shutil.rmtree(stage.proxy.store.parent)
    stage.chat(deepseek, rule=SEND_UNKNOWN)
    assert chat.carry_on(turns[2]) == thoughts_of(turns)[:-1]


@pytest.mark.parametrize(
    ("kind", "long"), [(providers.DeepSeek, False), (providers.OpenRouterClaude, True), (providers.CurrentGpt, True)]
)
def test_a_rotated_key(stage, kind, long):
    chat, turns = stage.chat(host := kind()), unheard(*TURNS, long=long)
    chat.carry_on(*turns[:2])
    host.key += "-new"
    stage.connect(host)
    assert chat.carry_on(turns[2]) == host.issued[:-1]


def test_under_another_key_a_short_thought_opens_no_signature(stage):
    chat, turns = stage.chat(gpt := providers.CurrentGpt()), unheard(JACKET, RETURN_FARE)
    chat.carry_on(turns[0])
    gpt.key, gpt.complaint = f"{gpt.key}-new", lambda _: None
    stage.connect(gpt)
    assert chat.carry_on(turns[1]) == [[]] and turns[0].steps[0].thought not in gpt.last


# ---- The user changes a thought


@short_and_long
@pytest.mark.parametrize("kind", [providers.DeepSeek, providers.Groq, WithTags])
def test_an_edited_thought_goes_as_edited(stage, kind, long):
    chat, turns = stage.chat(host := kind()), unheard(*TURNS, long=long)
    chat.carry_on(turns[0])
    chat.edit(rewriting_the_last_thought("My own words."))
    thoughts = thoughts_of(turns)
    assert chat.carry_on(*turns[1:]) == [*thoughts[:2], "My own words.", thoughts[3]]
    assert "5 °C warmer" not in host.last


@short_and_long
@pytest.mark.parametrize("kind", [Signed, Claude])
def test_an_edited_thought_loses_its_signature_and_the_others_keep_theirs(stage, kind, long):
    chat, turns = stage.chat(host := kind()), unheard(*TURNS, long=long)
    chat.carry_on(turns[0])
    chat.edit(rewriting_the_last_thought("My own words."))
    first, second, _, fourth = chat.carry_on(*turns[1:])
    assert [first, second, fourth] == [*host.issued[:2], host.issued[3]]
    assert "5 °C warmer" not in host.last and host.issued[2][0]["signature"] not in host.last


@pytest.mark.parametrize(
    ("kind", "nothing"), [(Gateway, None), (providers.DeepSeek, " "), (Signed, None), (Claude, [])]
)
def test_a_deleted_thought_stays_out(stage, kind, nothing):
    chat, turns = stage.chat(host := kind()), unheard(*TURNS)
    chat.carry_on(*turns[:2])
    chat.edit(without_thoughts)
    assert chat.carry_on(turns[2]) == [*host.issued[:3], nothing]


@newer_release
@pytest.mark.parametrize(("kind", "nothing"), [(Gateway, None), (providers.DeepSeek, " "), (Signed, None)])
def test_a_steps_deleted_thought_stays_out_when_a_stopped_loop_is_continued(stage, kind, nothing):
    chat, (turn,) = stage.chat(host := kind()), unheard(WEEKEND)
    chat.carry_on(turn)

    def as_stopped_and_without_the_second_thought(output):
        _, second, third = (at for at, item in enumerate(output) if item["type"] == "reasoning")
        return output[:second] + output[second + 1 : third]

    chat.edit(as_stopped_and_without_the_second_thought)
    host.script(turn.steps[-1:])
    chat.resume()
    assert host.requests[-1].body["messages"][-1]["role"] == "tool"
    assert host.histories[-1] == [host.issued[0], nothing]


@newer_release
def test_a_stopped_loops_only_thought_stays_out_across_a_restart(stage):
    chat, (turn,) = stage.chat(host := Gateway()), unheard(WEEKEND)
    chat.carry_on(turn)
    chat.edit(lambda output: output[1 : [at for at, item in enumerate(output) if item["type"] == "reasoning"][1]])
    stage.start_proxy()
    host.script(turn.steps[-1:])
    chat.resume()
    assert host.requests[-1].body["messages"][-1]["role"] == "tool" and host.histories[-1] == [None]


@pytest.mark.parametrize("has_model_ids", [False, True], ids=["label", "Model IDs"])
def test_a_chats_only_thought_stays_out_whatever_someones_script_does(stage, has_model_ids):
    host = Gateway()
    host.connection = {"model_ids": [host.model]} if has_model_ids else {}
    chat, turns = stage.chat(host), unheard(JACKET, RETURN_FARE)
    chat.carry_on(turns[0])
    chat.edit(without_thoughts)

    messages = [user("Look up 17 cities.")]
    for number in range(17):
        host.script([Step(f"City {number} is next.", calls=[("find_city", {"name": f"City {number}"})])])
        chat.client.attempt("/openai/chat/completions", model=host.model, stream=True, messages=messages)
        made = call(f"find_city:{number}", "find_city", json.dumps({"name": f"City {number}"}))
        messages += [assistant("", made), result(made)]
    assert host.histories[-1] == [f"City {number} is next." for number in range(16)]

    assert chat.clone_for(chat.client.colleague()).carry_on(turns[1]) == chat.carry_on(turns[1]) == [None]


@newer_release
def test_a_script_that_sends_a_finished_turns_thought_back_gets_it_through(stage):
    chat, [turn] = stage.chat(host := Gateway()), unheard(JACKET)
    [step], messages = turn.steps, [user(turn.question)]
    for _ in range(2):
        host.script(turn.steps)
        chat.client.attempt("/api/chat/completions", model=host.model, stream=True, messages=messages)
        messages += [assistant(step.text, reasoning_content=step.thought), user("And then?")]
    assert host.histories[-1] == [step.thought]


@newer_release
def test_continue_after_a_stopped_thought_keeps_the_signature(stage):
    chat, turns = stage.chat(host := Signed()), unheard(JACKET, JACKET, RETURN_FARE)
    chat.carry_on(turns[0])
    chat.edit(lambda output: [{key: value for key, value in output[0].items() if key != "reasoning_details"}])
    host.script(turns[1].steps)
    chat.resume()
    assert chat.carry_on(turns[2]) == [host.issued[1]]


@short_and_long
@pytest.mark.parametrize("kind", [providers.DeepSeek, Signed])
def test_a_colleagues_clone_gets_nothing_that_was_redacted(stage, kind, long):
    salary = Turn("Can we afford it?", [Step("The code is LIS, and Ana earns 91,000.", "Yes.")])
    chat, turns = stage.chat(host := kind()), unheard(WEEKEND, salary, JACKET, long=long)
    chat.carry_on(*turns[:2])
    chat.edit(rewriting_the_last_thought(turns[1].steps[0].thought.replace("91,000", "[redacted]")))
    assert chat.clone_for(chat.client.colleague()).carry_on(turns[2])[:3] == host.issued[:3]
    assert "91,000" not in host.last and ("[redacted]" in host.last or kind is Signed)


# ---- Open WebUI changes the rest of the chat

FILTERS = {
    "inlet": """
    def inlet(self, body):
        body["messages"][-1]["content"] = "Be brief: " + body["messages"][-1]["content"]
        return body""",
    "outlet": """
    def outlet(self, body):
        last = body["messages"][-1]
        part = last["output"][-1]["content"][0]
        part["text"] = f"(Checked.) {part['text']} (Checked.)"
        return body""",
    "stream": """
    def stream(self, event):
        for choice in event.get("choices", []):
            if text := choice["delta"].get("content"):
                choice["delta"]["content"] = text.replace("u", "ü")
        return event""",
}
MARKS = {"inlet": "Be brief: ", "outlet": "(Checked.) ", "stream": "Sünday"}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, kind) for name in ("inlet", "outlet") for kind in (Gateway, providers.Groq, Signed, Claude)),
        ("stream", Gateway),
    ],
)
def test_a_filter(stage, name, kind):
    chat = stage.chat(host := kind())
    host.complaint = (lambda _: None) if kind is Claude else host.complaint  # it would refuse the altered answer
    with chat.client.filtering(f"class Filter:{FILTERS[name]}"):
        chat.play(unheard(*TURNS, long=kind in (Signed, Claude)))
    is_sent_back = (name, stage.version) != ("outlet", "0.9.5")  # which rebuilds its history from the unfiltered output
    assert host.statuses == [200] * 5 and (MARKS[name] in host.last) == is_sent_back
    assert host.histories == [host.issued[:count] for count in range(5)]


@pytest.mark.parametrize("kind", [Gateway, WithTags])
def test_each_step_of_a_loop_keeps_its_own_when_the_answer_is_edited(stage, kind):
    talkative = Turn(WEEKEND.question, [replace(step, text=step.text or "One moment.") for step in WEEKEND.steps])
    chat, turns = stage.chat(host := kind()), unheard(talkative, *TURNS[1:])
    shown = chat.play(turns[:1])
    chat.edit(changing("sunny", "bright"))
    shown += chat.play(turns[1:])
    assert [thought for turn in shown for thought in turn.thoughts] == thoughts_of(turns)
    assert host.statuses == [200] * 5 and host.histories[-1] == thoughts_of(turns)[:-1] and "bright" in host.last


class Unstreamed(Gateway):
    def __call__(self, received):
        answer = super().__call__(received)
        if isinstance(answer, Answer) and answer.status == 200:
            return chat_body(assistant("The same words.", reasoning_content=self.issued[-1]))
        return answer


@newer_release
def test_replies_that_are_not_streamed(stage):
    chat, turns = stage.chat(host := Unstreamed()), unheard(JACKET, RETURN_FARE)
    chat.options["stream"] = False
    chat.play(turns[:1])
    chat.edit(changing("The same words.", "Other words."))
    chat.play(turns[1:])
    assert host.histories == [[], thoughts_of(turns)[:1]] and "Other words." in host.last


@newer_release
def test_compaction(stage):
    chat = stage.chat(Gateway())
    settings = {"CONTEXT_COMPACTION_PROMPT_TEMPLATE": "", "CONTEXT_COMPACTION_TOKEN_THRESHOLD": 1}
    turns = [Turn(f"Question {n}?", [Step(f"Thought {n}", "OK.")]) for n in range(6)]
    chat.carry_on(*turns[:5])
    chat.client.call("/api/v1/chats/config", ENABLE_CONTEXT_COMPACTION=True, **settings)
    try:
        kept = chat.carry_on(turns[5])
    finally:
        chat.client.call("/api/v1/chats/config", ENABLE_CONTEXT_COMPACTION=False, **settings)
    assert 0 < len(kept) < 5 and kept == [f"Thought {n}" for n in range(5 - len(kept), 5)]
    assert "A summary." in chat.provider.last


@newer_release
def test_guided_regenerate_and_continue(stage):
    chat = stage.chat(Gateway())
    chat.carry_on(JACKET)
    chat.provider.script([Step("Shorter, then.", "Yes."), Step("Go on.", " A light one.")])
    chat.regenerate(regeneration_prompt="Be brief.")
    chat.resume()
    assert chat.carry_on(RETURN_FARE) == ["Shorter, then.\nGo on."]
    assert b"Be brief." in chat.provider.requests[1].raw


@newer_release
def test_memories_that_change(stage):
    chat, turns = stage.chat(host := Gateway()), unheard(*TURNS)
    chat.options["features"] = {"memory": True}
    for turn in turns:
        chat.client.call("/api/v1/memories/add", content=f"Has asked: {turn.question}", type="user")
        chat.carry_on(turn)
    prompts = {request.body["messages"][0]["content"] for request in host.requests}
    assert len(prompts) == len(turns) and host.histories[-1] == thoughts_of(turns)[:-1]


@pytest.mark.parametrize("kind", [Gateway, Claude], ids=["plain", "bridged"])
def test_two_identical_answers_side_by_side(stage, kind):
    chat = stage.chat(kind())
    chat.carry_on(Turn("Well?", [Step("The first thought.", "Yes.")]))
    first = chat.branch()
    chat.provider.script([Step("The second thought.", "Yes.")])
    chat.regenerate()
    for branch, thought in zip((first, chat), chat.provider.issued[:2], strict=True):
        assert branch.carry_on(JACKET) == [thought]


# ---- Other models


@short_and_long
def test_a_switch_among_four_providers_and_back(stage, long):
    deepseek, groq, signed, gateway = hosts = [providers.DeepSeek(), providers.Groq(), Signed(), Gateway()]
    chat, turns = stage.chat(*hosts), {host: unheard(WEEKEND, JACKET, long=long) for host in hosts}
    for host in hosts:
        chat.switch_to(host)
        chat.carry_on(turns[host][0])
    for place, host in enumerate(hosts):
        chat.switch_to(host)
        expected = [" " if host is deepseek else None] * (12 + place)
        expected[3 * place : 3 * place + 3] = host.issued[:3]
        assert chat.carry_on(turns[host][1]) == expected
    for host in (deepseek, groq, signed, gateway):
        foreign = [thought for other in hosts if other is not host for thought in thoughts_of(turns[other])]
        sent = b"".join(request.raw for request in host.requests).decode()
        assert [thought for thought in foreign if thought.split()[-4 if long else -1] in sent] == []


@short_and_long
def test_the_thoughts_of_a_local_model_outside_the_relay_do_not_reach_a_hosted_one(stage, long):
    ollama = providers.Ollama(stage.upstream.url.replace("127.0.0.1", "localhost"))  # a name that bypasses the proxy
    ollama.complaint = lambda _: None
    chat, turns = stage.chat(hosted := Signed(), ollama), unheard(WEEKEND, JACKET, long=long)
    chat.switch_to(ollama)
    chat.carry_on(turns[0])
    chat.switch_to(hosted)
    assert chat.carry_on(turns[1]) == [None] * 3
    assert "reasoning" not in hosted.last and "Sunday: it will be sunny" in hosted.last
    stage.proxy.await_log("an unknown thought stayed behind (x3)")


def test_a_workspace_model_takes_the_label_and_can_move_to_a_strict_provider(stage):
    chat, turns = stage.chat(gateway := Gateway(), groq := providers.Groq()), unheard(*TURNS, JACKET)
    thoughts = thoughts_of(turns)
    with chat.client.workspace_model(gateway) as (chat.model, move):
        chat.carry_on(turns[0])
        chat.edit(rewriting_the_last_thought("My own words."))
        assert chat.carry_on(turns[1]) == [*thoughts[:2], "My own words."]
        move(groq)
        chat.provider = groq
        assert chat.carry_on(*turns[2:]) == [None, None, None, None, thoughts[4]]  # its answer shows whose it was


@pytest.mark.parametrize("kind", [providers.CurrentGpt, Claude], ids=["Responses", "Messages"])
def test_over_a_bridge_a_thought_opens_what_was_signed_and_its_text_goes_nowhere_else(stage, kind):
    chat, turns = stage.chat(host := kind()), unheard(*TURNS, long=True)
    for turn, prompt in zip(turns, ("Be brief.", "Be kind.", "Be exact."), strict=True):
        chat.play([turn], prompt)
    assert host.statuses == [200] * 5 and host.histories == [host.issued[:count] for count in range(5)]
    assert host.last.count("5 °C warmer") == 1 and "reasoning_content" not in host.last


@pytest.mark.parametrize("kind", [providers.CurrentGpt, Claude, providers.Gemini])
def test_a_model_that_takes_only_signed_reasoning_gets_no_text_from_an_older_chat(stage, kind):
    chat, turns = stage.chat(Gateway(), addon=False), unheard(JACKET, RETURN_FARE)
    chat.carry_on(turns[0])
    stage.chat(host := kind())
    host.complaint = lambda _: None
    chat.switch_to(host)
    chat.carry_on(turns[1])
    assert JACKET.steps[0].text in host.last and "No need to look again" not in host.last
