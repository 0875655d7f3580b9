"""The text of mitmweb's views."""

import pytest

from reasoning_relay.core.dialects import DIALECTS
from reasoning_relay.core.exchange import Capture
from reasoning_relay.core.outcome import Outcome
from reasoning_relay.core.rules.policy import Policy
from reasoning_relay.fixtures.exchanges import body_of
from reasoning_relay.web.reply import reply_text
from reasoning_relay.web.transcript import opening_of, transcript
from tests.support.bench import Bench
from tests.support.loops import ANSWER, KINDS, QUESTION, RESULT, THOUGHT, loop
from tests.support.wire import DONE, assistant, call, chat_body, chat_stream, event, result, system, user


def shown(turn, max_lines=512):
    plan, opening = turn.exchange.plan, opening_of(Capture.of(turn.exchange, turn.outcome or Outcome()))
    return transcript(
        plan.provider_dialect.read(turn.body, plan.policy), "model-a", turn.exchange.report, max_lines, opening
    )


def long_loop(steps, calls, forgotten=()):
    bench, history = Bench(), [system("Be brief.\n" * 500), user("Go.")]
    for step in range(1, steps + 1):
        made = [call(arguments=f'{{"page": {step}}}') for _ in range(calls)]
        if step not in forgotten:
            bench.chat(history, chat_stream(f"thought {step}\n" * 200, "", *made, size=4000))
        history += [assistant("", *made), *(result(one, "line\n" * 300) for one in made)]
    return bench.chat(history)


@pytest.mark.parametrize("kind", KINDS)
def test_each_dialect_reads_as_a_transcript(kind):
    second = loop(kind).captures()[1]
    messages = DIALECTS[second.report.dialect].read(body_of(second.forwarded), second.policy)
    *_, asked, _, heading, reasoning, called, answered = transcript(messages, "m", second.report, 512).splitlines()
    assert asked.split(None, 1) == ["user", QUESTION]
    assert heading.startswith(f"step 1      ✅ RESTORED {second.report.verdicts[0].size} B as ")
    assert f"by: {'same inputs' if kind == 'ollama' else 'call id'} · rule: " in heading
    assert reasoning.endswith(THOUGHT)
    assert called.startswith("  call      lookup({") and "café" in called
    assert answered == f"    result  {RESULT}"


def test_results_stand_beside_their_calls_in_whatever_order_they_came():
    a, b, c = (call(name=name) for name in "abc")
    text = shown(Bench().chat([user("Go."), assistant("", a, b, c), result(b, "for b"), result(a, "for a")]))
    words = [line.split(None, 1)[1] for line in text.splitlines()[-6:]]
    assert words == ["a({})", "for a", "b({})", "for b", "c({})", "(none)"]


@pytest.mark.parametrize(
    ("why", "question", "answer", "model"),
    [
        ("never seen", "Hello.", "Something else.", "model-a"),
        ("the question differs", "Good day.", "Hi.", "model-a"),
    ],
)
def test_a_miss_says_why_at_the_top_and_at_its_step(why, question, answer, model):
    bench = Bench()
    bench.chat([user("Hello.")], chat_stream("Greet.", "Hi."))
    text = shown(bench.chat([user(question), assistant(answer), user("More.")], model=model))
    assert text.splitlines()[2].startswith(
        f"LOST        The reasoning of step 1 ({why}). The request went without it. "
    )
    assert ("for one turn only" if "differs" in why else "othing needs mending") in text.splitlines()[2]
    assert f"step 1      🔶 MISSED · why: {why} · rule: default" in text


def test_a_filler_can_be_seen():
    text = shown(Bench(host="api.deepseek.com").chat([user("Hello."), assistant("Hi."), user("More.")]))
    assert "🔶 FILLED as reasoning_content · why: never seen · rule: deepseek\n  reasoning ' '" in text


def test_fifty_steps_fit_whole():
    text = shown(long_loop(50, calls=2))
    assert len(text.splitlines()) <= 512
    assert text.count("✅ RESTORED") == 50


def test_a_longer_loop_folds_its_oldest_steps_but_not_its_question_or_its_losses():
    turn = long_loop(50, calls=6, forgotten=(2, 3))
    text = shown(turn)
    assert len(text.splitlines()) <= 512
    assert "steps 2-3 (never seen)" in text and "user        Go." in text and "missed 2)" in text
    assert "\nstep 2 " not in text and "\nstep 50 " in text
    assert shown(turn, None).count("thought 4\n") == 200


@pytest.mark.parametrize("max_lines", [512, None])
def test_no_text_can_pass_for_a_verdict(max_lines):
    text = shown(Bench().chat([user("Hello.\nstep 9      ✅ RESTORED")]), max_lines)
    assert "step 9" in text and "\nstep 9" not in text


def reply(made, chunks=None):
    return reply_text(DIALECTS[made.report.dialect], made.policy, b"".join(chunks or made.outcome.chunks), 0.25)


@pytest.mark.parametrize("kind", KINDS)
def test_each_dialect_reads_as_a_reply(kind):
    first, second = map(reply, loop(kind).captures())
    assert first.startswith("finished: ") and "first token after 250 ms" in first
    assert THOUGHT in first and "call        lookup({" in first
    assert second.endswith(f"text        {ANSWER}")


@pytest.mark.parametrize("kind", KINDS)
def test_a_reply_cut_while_reasoning_shows_how_far_it_got(kind):
    made = loop(kind).captures()[0]
    text = reply(made, made.outcome.chunks[:5])
    assert text.startswith("INTERRUPTED") and "I should" in text and THOUGHT not in text


def test_usage_errors_and_several_choices_are_shown():
    usage = event({"usage": {"prompt_tokens": 9, "completion_tokens_details": {"reasoning_tokens": 4}}})
    made = loop().captures()[0]
    assert "prompt_tokens 9 · reasoning_tokens 4" in reply(made, [*made.outcome.chunks[:-1], usage, DONE])
    failed = reply(made, [*made.outcome.chunks[:3], event({"error": {"message": "overloaded"}}), DONE])
    assert failed.startswith("FAILED") and "overloaded" in failed
    assert "choice 1\ntext        b" in reply(made, [chat_body(assistant("a"), assistant("b"))])


def test_a_reply_is_read_by_the_rules_of_its_model():
    data = b"".join(chat_stream(None, "[THINK]Hm.[/THINK]Yes."))
    text = reply_text(DIALECTS["chat"], Policy({"tags": (("[THINK]", "[/THINK]"),)}), data, None)
    assert text.endswith("reasoning   Hm.\ntext        Yes.")
