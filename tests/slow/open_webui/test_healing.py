"""Refusals and odd forms, as someone at the real Open WebUI meets them."""

import json
import time
from types import MappingProxyType

import pytest

from tests.slow.open_webui import providers
from tests.slow.open_webui.stories import JACKET, RETURN_FARE, WEEKEND, Step, Turn
from tests.support.upstream import Answer
from tests.support.wire import DONE, SSE, chat_stream, error, event, typed

TURNS = [WEEKEND, JACKET, RETURN_FARE]
ANSWERS = [turn.steps[-1].text for turn in TURNS]
THOUGHTS = [step.thought for turn in TURNS for step in turn.steps]


def answers(shown):
    return [turn.text for turn in shown]


class Puzzling(providers.RefusesItsField):
    def refusal(self, complaint):
        return Answer(error("Error 1214."), 400)


def test_unknown_wording_ends_in_the_request_as_without_the_relay_even_across_a_restart(stage):
    chat = stage.chat(gateway := Puzzling())
    shown = chat.play(TURNS[:1])
    stage.start_proxy()
    assert answers(shown + chat.play(TURNS[1:])) == ANSWERS
    assert gateway.statuses == [200, 400, 200, 200, 200, 200]
    assert not any(b"reasoning" in request.raw for request in gateway.requests[2:])


class SendsA502(providers.WantsAnotherField):
    def refusal(self, complaint):
        return Answer(error(complaint), 502)


def test_each_chat_learns_for_itself(stage):
    chat = stage.chat(gateway := SendsA502())
    for one in (chat.branch(), chat):
        assert answers(one.play(TURNS[:2])) == ANSWERS[:2]
    assert gateway.statuses == [200, 502, 200, 200, 200] * 2


class ErrsInTheStream(providers.WantsAnotherField):
    def refusal(self, complaint):
        return Answer([event(json.loads(error(complaint))), DONE], headers={"Content-Type": SSE})


def test_an_error_that_opens_a_stream_heals_unseen(stage):
    assert answers(stage.chat(ErrsInTheStream()).play(TURNS[1:])) == ANSWERS[1:]


class ErrsAfterAKeepAlive(providers.WantsAnotherField):
    def refusal(self, complaint):
        return Answer(self._slowly(complaint), headers={"Content-Type": SSE})

    def _slowly(self, complaint):
        yield b": processing\n\n"
        time.sleep(0.2)
        yield event(json.loads(error(complaint))) + DONE


def test_an_error_that_comes_after_a_keep_alive_is_gone_after_regenerate(stage):
    chat = stage.chat(gateway := ErrsAfterAKeepAlive())
    assert answers(chat.play(TURNS[1:]))[1] == ""
    gateway.script(RETURN_FARE.steps)
    assert chat.regenerate().text == ANSWERS[2]


class Cramped(providers.DeepSeek):
    def complaint(self, body):
        too_long = len(json.dumps(body)) > 36_000 and "This model's maximum context length is 8192 tokens."
        return too_long or super().complaint(body)


def test_an_overflow_is_refused_once(stage):
    turns = [Turn(f"Question {n}?", [Step(f"Thought {n}. " * 900, f"Answer {n}.")]) for n in range(6)]
    assert answers(stage.chat(host := Cramped()).play(turns)) == [f"Answer {n}." for n in range(6)]
    assert host.statuses == [200] * 4 + [400, 200, 200]
    assert [len(thought) > 1 for thought in host.histories[-1]] == [False] * 2 + [True] * 3


class CrampedGpt(providers.CurrentGpt):
    def complaint(self, body):
        too_long = len(self.carried(body)) > 3 and all(self.carried(body))
        return too_long and "Your input exceeds the context window of this model."

    def refusal(self, complaint):
        failure = {"type": "error", "error": {"code": "context_length_exceeded", "message": complaint}}
        return Answer(typed({"type": "response.created", "response": {}}, failure), headers={"Content-Type": SSE})


def test_an_overflow_inside_a_200_on_the_bridge_heals_unseen(stage):
    turns = [Turn(f"Question {n}?", [Step(f"Thought {n}.", f"Answer {n}.")]) for n in range(6)]
    assert answers(stage.chat(host := CrampedGpt()).play(turns)) == [f"Answer {n}." for n in range(6)]
    assert len(host.requests) == 7 and list(map(bool, host.carried(host.requests[-1].body))) == [False] * 2 + [True] * 3


class AlwaysThinking(providers.DeepSeek):
    params = MappingProxyType({"reasoning_effort": "none"})

    def complaint(self, body):
        refused = body["reasoning_effort"] == "none" and "Thinking cannot be disabled; please use low, high, or max"
        return refused or super().complaint(body)


def test_a_refused_level_is_refused_once(stage):
    logged = len(stage.proxy.log)
    assert answers(stage.chat(host := AlwaysThinking()).play(TURNS[:2])) == ANSWERS[:2]
    assert host.statuses == [400] + [200] * 4 and "sent effort low for none" in stage.proxy.log[logged:]


class StrictAboutEfforts(providers.DeepSeek):
    def complaint(self, body):
        is_unknown = body.get("reasoning_effort", "low") not in ("low", "medium", "high")
        return (is_unknown and "reasoning_effort must be one of low, medium, high") or super().complaint(body)


def test_an_effort_that_the_user_has_corrected_goes_as_it_is_typed(stage):
    chat = stage.chat(host := StrictAboutEfforts())
    host.params = {"reasoning_effort": "hihg"}
    assert answers(chat.play([JACKET])) == [ANSWERS[1]]
    host.params = {"reasoning_effort": "high"}
    assert answers(chat.play([RETURN_FARE])) == [ANSWERS[2]]
    assert [request.body.get("reasoning_effort") for request in host.requests] == ["hihg", None, "high"]


class ClaudeThatFailsOnce(providers.Claude):
    def __call__(self, received):
        if received.method == "POST" and len(self.requests) == 1:
            self.requests.append(received)
            return Answer(error("Internal server error"), 500)
        return super().__call__(received)


def test_after_one_passing_500_claudes_loop_goes_on_with_its_thinking(stage):
    shown = stage.chat(host := ClaudeThatFailsOnce()).play(TURNS[:2])
    assert answers(shown) == ANSWERS[:2] and host.statuses == [200, 500, 200, 200, 200]
    assert host.requests[1].raw == host.requests[2].raw
    assert {request.body["thinking"]["type"] for request in host.requests} == {"enabled"}
    assert host.histories[-1] == host.issued[:-1] and len(shown[0].thoughts) == 3


class NeverPleased(providers.DeepSeek):
    def complaint(self, body):
        return super().complaint(body) or (self.carried(body) and "Content Exists Risk")


@pytest.mark.parametrize("stage", ["0.12.4"], indirect=True)
def test_the_user_sees_a_moderation_block_which_is_sent_once(stage):
    shown = stage.chat(host := NeverPleased()).play(TURNS[1:])
    assert host.statuses == [200, 400] and "Content Exists Risk" in json.dumps(shown[1].error)


class Gemma(providers.DeepSeek):
    url, model, other_models = "http://llm.example/v1", "gemma-4-31b", ()

    def complaint(self, body):
        return None

    def reply(self, step, body):
        text = f"<|channel>thought\n{step.thought}<channel|>{step.text}"
        return step.thought, chat_stream(None, text, *self.calls(step, body), size=4)


class Databricks(Gemma):
    model = "house-model"

    def reply(self, step, body):
        part = {"type": "reasoning", "summary": [{"type": "summary_text", "text": step.thought}]}
        return step.thought, self.stream([{"content": [part]}], step, body)


@pytest.mark.parametrize("kind", [Gemma, Databricks])
def test_it_is_shown_as_a_thought_and_goes_back(stage, kind):
    [shown] = stage.chat(host := kind()).play([WEEKEND])
    assert (shown.text, [text.strip() for text in shown.thoughts]) == (
        ANSWERS[0],
        [text.strip() for text in THOUGHTS[:3]],
    )
    assert all(json.dumps(thought)[1:-1] in json.dumps(host.requests[-1].body) for thought in THOUGHTS[:2])
