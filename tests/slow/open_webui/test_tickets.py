"""With tickets, whatever Open WebUI does to a chat, each message gets its own reasoning back."""

import json
from contextlib import contextmanager
from dataclasses import replace

import pytest

from tests.slow.open_webui import providers
from tests.slow.open_webui.stories import JACKET, RETURN_FARE, WEEKEND, Step, Turn
from tests.support.upstream import Answer
from tests.support.wire import assistant, chat_body, chat_stream

pytestmark = pytest.mark.parametrize("stage", ["0.12.4"], indirect=True)

TURNS = [WEEKEND, JACKET, RETURN_FARE]
THOUGHTS = [step.thought for turn in TURNS for step in turn.steps]
FILTERS = {
    "inlet": """
    def inlet(self, body):
        body["messages"][-1]["content"] = "Be brief: " + body["messages"][-1]["content"]
        return body""",
    "outlet": """
    def outlet(self, body):
        last = body["messages"][-1]
        last["content"] = last["output"][-1]["content"][0]["text"] = f"(Checked.) {last['content']} (Checked.)"
        return body""",
    "stream": """
    def stream(self, event):
        for choice in event.get("choices", []):
            if text := choice["delta"].get("content"):
                choice["delta"]["content"] = text.replace("u", "ü")
        return event""",
}
MARKS = {"inlet": "Be brief: ", "outlet": "(Checked.) ", "stream": "Sünday"}


class Lenient(providers.Kimi):
    """Its call ids prove nothing, and it takes any history, so that a loss shows as a loss."""

    url, model = "http://llm.example/v1", "house-model"

    def complaint(self, body):
        return "a ticket" if "reasoning-relay" in json.dumps(body) else None

    def __call__(self, received):
        if received.path.endswith("/embeddings"):
            return json.dumps({"data": [{"embedding": [1.0, 0.0]}]}).encode()
        if received.method == "POST" and received.body["messages"][-1]["content"].startswith("### Task:"):
            return chat_body(assistant("A summary."))
        return super().__call__(received)


class WithTags(Lenient):
    def reply(self, step, body):
        return step.thought, chat_stream(None, f"<think>{step.thought}</think>{step.text}", *self.calls(step, body))

    def carried(self, body):
        texts = [message["content"] for message in body["messages"] if message["role"] == "assistant"]
        return [text.partition("<think>")[2].partition("</think>")[0] for text in texts]


class Unstreamed(Lenient):
    def __call__(self, received):
        answer = super().__call__(received)
        if isinstance(answer, Answer) and answer.status == 200:
            return chat_body(assistant("The same words.", reasoning_content=self.issued[-1]))
        return answer


def last_sent(chat):
    assert set(chat.provider.statuses) == {200}
    return chat.provider.histories[-1]


def changing_text(old, new):
    return lambda output: json.loads(json.dumps(output).replace(old, new))


@contextmanager
def filtering(client, name):
    client.call("/api/v1/functions/create", id=name, name=name, content=f"class Filter:{FILTERS[name]}", meta={})
    client.call(f"/api/v1/functions/id/{name}/toggle", on=True)
    client.call(f"/api/v1/functions/id/{name}/toggle/global", on=True)
    try:
        yield
    finally:
        client.call(f"/api/v1/functions/id/{name}/toggle", on=False)


@pytest.mark.parametrize("name", FILTERS)
def test_a_filter(stage, name):
    chat = stage.chat(Lenient())
    with filtering(chat.client, name):
        chat.play(TURNS)
    assert MARKS[name] in json.dumps(chat.provider.requests[-1].body, ensure_ascii=False)
    assert chat.provider.histories == [THOUGHTS[:count] for count in range(len(THOUGHTS))]


@pytest.mark.parametrize("kind", [Lenient, WithTags])
def test_each_step_of_a_loop_keeps_its_own_and_no_empty_thought_appears(stage, kind):
    talkative = Turn(WEEKEND.question, [replace(step, text=step.text or "One moment.") for step in WEEKEND.steps])
    chat = stage.chat(kind())
    shown = chat.play([talkative])
    chat.edit(changing_text("sunny", "bright"))
    shown += chat.play(TURNS[1:])
    assert [thought.strip() for turn in shown for thought in turn.thoughts] == [thought.strip() for thought in THOUGHTS]
    assert last_sent(chat) == THOUGHTS[:-1] and "bright" in chat.provider.requests[-1].raw.decode()


def test_a_reply_with_no_thought_shows_none(stage):
    assert stage.chat(Lenient()).play([Turn("Hello.", [Step(None, "Hi.")])])[0].thoughts == []


def test_replies_that_are_not_streamed(stage):
    chat = stage.chat(Unstreamed())
    chat.options["stream"] = False
    chat.play([JACKET])
    chat.edit(changing_text("The same words.", "Other words."))
    chat.play([RETURN_FARE])
    assert last_sent(chat) == [JACKET.steps[0].thought] and b"Other words." in chat.provider.requests[-1].raw


def test_compaction(stage):
    chat = stage.chat(Lenient())
    settings = {"CONTEXT_COMPACTION_PROMPT_TEMPLATE": "", "CONTEXT_COMPACTION_TOKEN_THRESHOLD": 1}
    turns = [Turn(f"Question {n}?", [Step(f"Thought {n}", "OK.")]) for n in range(6)]
    chat.play(turns[:5])
    chat.client.call("/api/v1/chats/config", ENABLE_CONTEXT_COMPACTION=True, **settings)
    try:
        chat.play(turns[5:])
    finally:
        chat.client.call("/api/v1/chats/config", ENABLE_CONTEXT_COMPACTION=False, **settings)
    kept = last_sent(chat)
    assert 0 < len(kept) < 5 and kept == [f"Thought {n}" for n in range(5 - len(kept), 5)]
    assert b"A summary." in chat.provider.requests[-1].raw


def test_guided_regenerate_and_continue(stage):
    chat = stage.chat(Lenient())
    chat.play([JACKET])
    chat.provider.script([Step("Shorter, then.", "Yes."), Step("Go on.", " A light one.")])
    chat.regenerate(regeneration_prompt="Be brief.")
    chat.resume()
    chat.play([RETURN_FARE])
    assert b"Be brief." in chat.provider.requests[1].raw and last_sent(chat) == ["Shorter, then.\nGo on."]


def test_memories_that_change(stage):
    chat = stage.chat(Lenient())
    chat.options["features"] = {"memory": True}
    for turn in TURNS:
        chat.client.call("/api/v1/memories/add", content=f"Has asked: {turn.question}", type="user")
        chat.play([turn])
    prompts = {request.body["messages"][0]["content"] for request in chat.provider.requests}
    assert len(prompts) == len(TURNS) and last_sent(chat) == THOUGHTS[:-1]


@pytest.mark.parametrize("kind", [Lenient, providers.Claude], ids=["plain", "bridged"])
def test_two_identical_answers_side_by_side(stage, kind):
    chat = stage.chat(kind())
    chat.play([Turn("Well?", [Step("The first thought.", "Yes.")])])
    first = chat.branch()
    chat.provider.script([Step("The second thought.", "Yes.")])
    chat.regenerate()
    for branch, thought in zip((first, chat), chat.provider.issued[:2], strict=True):
        branch.play([JACKET])
        assert last_sent(chat) == [thought]


def test_a_deleted_thought_stays_out(stage):
    chat = stage.chat(Lenient())
    chat.play([WEEKEND, JACKET])
    chat.edit(lambda output: [item for item in output if item["type"] != "reasoning"])
    chat.play([RETURN_FARE])
    assert last_sent(chat) == [*THOUGHTS[:3], None]


def test_a_new_prefix_id_takes_the_tickets_out_of_old_chats(stage):
    """The recipe for taking the relay away."""
    provider = Lenient()
    provider.complaint = lambda _: None
    chat = stage.chat(provider)
    chat.play([WEEKEND])
    stage.chat(provider, addon=False)
    chat.branch().play([JACKET])
    assert b"reasoning-relay" in provider.requests[-1].raw, "without the recipe they do reach the provider"
    provider.connection = {"prefix_id": "direct"}
    chat.client.connect(provider)
    chat.model = f"direct.{provider.model}"
    assert [turn.text for turn in chat.play(TURNS[1:])] == [turn.steps[-1].text for turn in TURNS[1:]]
    assert not any(b"reasoning-relay" in request.raw for request in provider.requests[-2:])
    assert b"Sunday: it will be sunny" in provider.requests[-1].raw
