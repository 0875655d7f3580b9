"""The table of whose thought goes, row by row, and the rules' limits on what it lets through."""

import asyncio
import hashlib
import json

import pytest

from reasoning_relay import store
from reasoning_relay.core import reasons
from reasoning_relay.core.pipeline import Relay
from reasoning_relay.store.backend import Selection
from reasoning_relay.store.guarded import Store
from tests.support.bench import Bench, WideBench, request, rule_book
from tests.support.wire import (
    CHAT,
    DONE,
    OPEN_WEBUI,
    SSE,
    assistant,
    call,
    chat_stream,
    deltas,
    event,
    messages_stream,
    ollama_stream,
    result,
    system,
    user,
)
from tests.unit.test_brought import CONTINUE, SHORT, R, S, ask, signed, signed_stream, thinking

UNSENT = (user("a"), assistant("Hi."), user("b"))
RESTORE_UNSENT, SEND_UNKNOWN = "rules: [{restore_unsent: true}]", "rules: [{send_unknown: true}]"
LONG_ANSWER = "It will rain on Saturday, so take a coat. " * 8
short_and_long = pytest.mark.parametrize("thought", [R, SHORT], ids=["long", "short"])


def lost(turn):
    return [verdict.lost for verdict in turn.exchange.report.verdicts]


def holds(turn, text):
    return json.dumps(text)[1:-1] in json.dumps(turn.body)


class TestAThoughtThatIsMissing:
    def test_a_running_step_gets_it_from_the_store(self):
        ask(bench := Bench(), [user("a")], chat_stream(R, "", made := call()))
        assert ask(bench, [user("a"), assistant("", made), result(made)]).reasoning() == [R]

    def test_a_finished_turn_goes_without_it_and_that_is_a_loss(self):
        ask(bench := Bench(), [user("a")], chat_stream(R, "Hi."))
        turn = ask(bench, list(UNSENT))
        assert turn.untouched and (turn.outcomes, turn.reasons, lost(turn)) == (["missed"], [reasons.NOT_SENT], [True])

    def test_restore_unsent_gives_it_to_a_finished_turn(self):
        ask(bench := Bench(RESTORE_UNSENT), [user("a")], chat_stream(R, "Hi."))
        assert ask(bench, list(UNSENT)).reasoning() == [R]

    def test_another_client_gets_it_even_beside_a_thought_of_its_own(self):
        (bench := Bench()).chat([user("a")], chat_stream(R, "Hi."))
        assert bench.chat([*UNSENT, thinking("Kept.", "Two."), user("c")]).reasoning() == [R, "Kept."]

    def test_reasoning_that_was_never_shown_cannot_be_missing(self):
        ask(bench := Bench(), [user("a")], deltas({"reasoning_details": signed(R), "content": "Hi."}))
        assert ask(bench, list(UNSENT)).reasoning("reasoning_details") == [signed(R)]

    @pytest.mark.parametrize("rules", ["", RESTORE_UNSENT])
    def test_beside_another_thought_it_was_deleted(self, rules):
        ask(bench := Bench(rules), [user("a")], chat_stream(R, "Hi."))
        turn = ask(bench, [*UNSENT, thinking("Kept.", "Two."), user("c")])
        assert not holds(turn, R) and (turn.reasons[0], lost(turn)[0]) == (reasons.THOUGHT_DELETED, False)

    @short_and_long
    def test_once_it_has_come_back_it_was_deleted(self, new_bench, thought):
        ask(bench := new_bench(RESTORE_UNSENT), [user("a")], chat_stream(thought, "Hi."))
        ask(bench, [user("a"), thinking(thought), user("b")])
        assert ask(bench, list(UNSENT)).reasons == [reasons.THOUGHT_DELETED]

    def test_other_peoples_tool_loops_do_not_bring_it_back(self):
        ask(bench := Bench(), [user("a")], chat_stream(R, "Hi."))
        history = [user("A script.")]
        for _ in range(20):
            made = call()
            assert all(ask(bench, history, chat_stream(S, "", made)).reasoning())
            history += [assistant("", made), result(made)]
        assert ask(bench, list(UNSENT)).untouched

    def test_a_message_that_merges_two_steps_gets_neither_back(self):
        first, second = call(), call()
        ask(bench := Bench(), [user("a")], chat_stream(R, "", first))
        ask(bench, [user("a"), thinking(R, "", first), result(first)], chat_stream(S, "", second))
        rest = [result(first), result(second), assistant("Done."), user("b")]
        assert ask(bench, [user("a"), assistant("", first, second), *rest]).untouched
        assert ask(bench, [user("a"), thinking("Edited.", "", first, second), *rest]).untouched

    def test_continue_does_not_carry_it_into_the_running_turn(self):
        ask(bench := Bench(), [user("a")], chat_stream(R, "Half"))
        ask(bench, [user("a"), assistant("Half")], chat_stream(S, " more.", made := call()))
        assert ask(bench, [user("a"), assistant("Half\n more.", made), result(made)]).reasoning() == [S]


class TestAStoppedLoop:
    @short_and_long
    @pytest.mark.parametrize("left", [{}, {"reasoning_content": "Edited."}], ids=["deleted", "edited"])
    @pytest.mark.parametrize("id", [None, "lookup:0"], ids=["random id", "counted id"])
    def test_continue_keeps_the_users_change(self, new_bench, thought, left, id):
        bench, made = new_bench(), call(id)
        for _ in range(2):  # so that the step has a twin
            ask(bench, [user("a")], signed_stream(thought, "", made))
        ask(bench, [user("a"), thinking(thought, "", made), result(made)], chat_stream(S)[:2])  # Stop
        turn = ask(bench, [user("a"), assistant("", made, reasoning_details=signed(thought), **left), result(made)])
        assert turn.body["messages"][1] == assistant("", made, **({"reasoning": "Edited."} if left else {}))

    @staticmethod
    def relay_on(location):
        return Relay(Store(lambda: store.connect(location), 10**9, 10**9))

    @staticmethod
    async def send(relay, messages, response=()):
        body = {"model": "m", "stream": True, "messages": messages}
        exchange = await relay.forward(request(f"http://llm.test{CHAT}", body, OPEN_WEBUI), rule_book())
        _, outcome = relay.receive(exchange, 200, {"content-type": SSE}).whole(response)
        return exchange.report.verdicts, outcome.stored

    @pytest.mark.parametrize("restarts", [True, False], ids=["after a restart", "in a replica with an older copy"])
    def test_a_deletion_is_seen_by_a_relay_that_did_not_see_the_thought_come_back(self, tmp_path, restarts):
        async def run(location, made):
            first, second = self.relay_on(location), self.relay_on(location)
            _, ids = await self.send(first, [user("a")], chat_stream(R, "", made))
            while not await second.store.find(ids):
                await asyncio.sleep(0.01)
            await self.send(second, [user("a"), thinking(R, "", made), result(made)])
            second.store.close()
            last = self.relay_on(location) if restarts else first
            verdicts, _ = await self.send(last, [user("a"), assistant("", made), result(made)])
            for relay in {first, last}:
                relay.store.close()
            return verdicts

        assert asyncio.run(run(str(tmp_path / "store.db"), call()))[0].reason == reasons.THOUGHT_DELETED

    def test_the_mark_does_not_bring_back_a_reply_that_was_just_forgotten(self, tmp_path):
        async def run(location):
            relay, backend = self.relay_on(location), store.connect(location)
            await self.send(relay, [user("a")], chat_stream(R, "Hi."))
            while not backend.forget(Selection()):
                await asyncio.sleep(0.01)
            await self.send(relay, [user("a"), thinking(R), user("b")])
            relay.store.close()
            replies = backend.stats().replies
            backend.close()
            return replies

        assert asyncio.run(run(str(tmp_path / "store.db"))) == 0


class TestAThoughtThatTheStoreDoesNotKnow:
    @short_and_long
    @pytest.mark.parametrize(("host", "left"), [("openrouter.ai", None), ("llm.test", None), ("api.deepseek.com", " ")])
    def test_it_stays_behind_and_is_no_loss(self, thought, host, left):
        turn = ask(Bench(host=host), [user("a"), thinking(thought), user("b")])
        assert turn.reasoning() == [left] and not holds(turn, thought)
        assert (turn.reasons, lost(turn)) == ([reasons.UNKNOWN_THOUGHT], [False])
        assert reasons.UNKNOWN_THOUGHT in turn.exchange.report.line(host)

    def test_send_unknown_passes_it_on(self):
        assert ask(Bench(SEND_UNKNOWN), [user("a"), thinking(R), user("b")]).untouched

    def test_a_running_step_keeps_it(self):
        assert ask(Bench(), [user("a"), thinking(R, "", made := call()), result(made)]).untouched

    @pytest.mark.parametrize("id", ["lookup:0", "call_" + hashlib.md5(b"lookup").hexdigest()])
    @pytest.mark.parametrize("elsewhere", [{"model": "other"}, {"url": f"https://other.test{CHAT}"}])
    def test_a_running_step_keeps_it_although_another_model_has_made_the_same_call(self, id, elsewhere):
        ask(bench := Bench(), [user("a")], chat_stream("Theirs.", "", made := call(id)), **elsewhere)
        assert ask(bench, [user("a"), thinking("Mine.", "", made), result(made)]).reasoning() == ["Mine."]

    @short_and_long
    def test_send_unknown_does_not_pass_on_what_is_known_as_another_models(self, thought):
        ask(bench := Bench(SEND_UNKNOWN), [user("a")], chat_stream(thought, "Hi."), url=f"https://other.test{CHAT}")
        assert ask(bench, [user("a"), thinking(thought), user("b")]).reasons == [reasons.ANOTHER_MODEL]

    @pytest.mark.parametrize("question", ["Is it safe?", "Another question?"])
    def test_someone_elses_short_answer_does_not_place_it(self, question):
        ask(bench := Bench(), [system("Hers."), user(question)], chat_stream("Say no.", "No."))
        assert ask(bench, [user("Is it safe?"), thinking("A local thought.", "No."), user("b")]).reasoning() == [None]

    def test_on_ollamas_own_api_it_passes_as_open_webui_sends_it(self):
        ask(bench := Bench(host="box:11434", path="/api/chat"), [user("a")], ollama_stream(R, "Hi."))
        turn = ask(bench, [*UNSENT, assistant("Two.", thinking="Kept."), user("c")])
        assert turn.untouched and turn.outcomes == ["skipped", "restored"]


class TestAShortThought:
    @pytest.mark.parametrize("calls", [[], [call("lookup:0")], [call("call_" + "0a1b2c3d" * 3)]])
    def test_its_text_goes_under_an_inlet_filter(self, calls):
        ask(bench := Bench(), [user("Be brief: a")], chat_stream(SHORT, "Hi.", *calls, field="reasoning"))
        turn = ask(bench, [user("a"), thinking(SHORT, "Hi.", *calls), *map(result, calls), user("Be brief: b")])
        assert turn.reasoning("reasoning") == [SHORT]

    def test_it_keeps_its_signature_beside_an_answer_that_was_rewritten(self):
        ask(bench := Bench(), [user("a")], signed_stream(SHORT))
        turn = ask(bench, [user("a"), thinking(SHORT, "Quite other words."), user("b")])
        assert turn.reasoning("reasoning_details") == [signed(SHORT)]

    def test_its_text_outlasts_a_new_api_key(self):
        ask(bench := Bench(), [user("a")], chat_stream(SHORT, "Hi."))
        bench.key = "sk-new"
        assert ask(bench, [user("a"), thinking(SHORT), user("b")]).untouched

    def test_an_edit_goes_under_an_inlet_filter_if_the_answer_is_long(self):
        ask(bench := Bench(), [user("Be brief: a")], chat_stream(SHORT, LONG_ANSWER))
        assert ask(bench, [user("a"), thinking("Edited.", LONG_ANSWER), user("b")]).reasoning() == ["Edited."]


class TestJoinedThoughts:
    @short_and_long
    def test_those_of_merged_steps_are_no_edit(self, thought):
        first, second = call(), call()
        ask(bench := Bench(), [user("a")], signed_stream(thought, "", first, signature="1"))
        ask(
            bench, [user("a"), thinking(thought, "", first), result(first)], signed_stream(S, "", second, signature="2")
        )
        merged = [user("a"), thinking(f"{thought}\n{S}", "", first, second), result(first), result(second)]
        assert ask(bench, merged).reasoning("reasoning_details") == [signed(thought, "1") + signed(S, "2")]

    def test_those_of_steps_that_an_older_open_webui_has_fused_are_no_edit(self):
        first, second = call("lookup:0"), call("lookup:0", arguments='{"page": 2}')
        ask(bench := Bench(), [user("a")], signed_stream(R, "", first, signature="1"))
        ask(bench, [user("a"), thinking(R, "", first), result(first)], signed_stream(S, "", second, signature="2"))
        fused = [user("a"), thinking(R, "", second), result(first), thinking(S, ""), result(second)]
        assert ask(bench, fused).reasoning("reasoning_details") == [signed(R, "1") + signed(S, "2")]

    @short_and_long
    def test_continue_after_a_stopped_thought_is_no_edit(self, thought):
        ask(bench := Bench(), [user("a")], signed_stream("Stopped in")[:1])
        ask(bench, [user("a"), thinking("Stopped in", "")], signed_stream(thought))
        turn = ask(bench, [user("a"), thinking(f"Stopped in\n{thought}"), user("b")])
        assert turn.body["messages"][1] == assistant("Hi.", reasoning_details=signed(thought))

    def test_a_server_that_has_continued_the_stopped_thought_gets_both_parts_back(self):
        ask(bench := Bench(), [user("a"), thinking("Stopped in", "")], chat_stream(R, "Hi."), **CONTINUE)
        turn = ask(bench, [user("a"), thinking(f"Stopped in\n{R}"), user("b")])
        assert turn.untouched and turn.reasons == ["its thought"]


class TestDetails:
    def two_turns(self, bench):
        ask(bench, [user("a")], signed_stream(R, signature="1"))
        ask(bench, [user("a"), thinking(R), user("b")], signed_stream(S, "Two.", signature="2"))
        return signed(R, "1"), signed(S, "2")

    @pytest.mark.parametrize("is_known", [False, True])
    def test_details_go_only_beside_the_thought_that_they_hold(self, is_known):
        first, second = self.two_turns(bench := Bench(host="openrouter.ai"))
        edited, emptied = thinking("Edited.", reasoning_details=first), assistant("Two.", reasoning_details=second)
        turn = ask(
            bench if is_known else Bench(host="openrouter.ai"), [user("a"), edited, user("b"), emptied, user("c")]
        )
        assert turn.reasoning("reasoning_details") == [None, None]

    def test_a_blank_in_place_of_the_only_thought_keeps_them_out(self):
        ask(bench := Bench(), [user("a")], signed_stream(R))
        assert not holds(ask(bench, [user("a"), thinking(" ", reasoning_details=signed(R)), user("b")]), R)

    def test_on_a_connection_that_has_lost_the_label_they_pass_and_nothing_is_lost(self):
        first, second = self.two_turns(bench := Bench(host="openrouter.ai"))
        replies = assistant("Hi.", reasoning_details=first), assistant("Two.", reasoning_details=second)
        turn = ask(bench, [user("a"), replies[0], user("b"), replies[1], user("c")])
        assert turn.untouched and not any(lost(turn))

    @pytest.mark.parametrize("brings", [False, True])
    @pytest.mark.parametrize("is_known", [False, True])
    @pytest.mark.parametrize(
        ("rule", "goes"),
        [("budget: 600", [False, True]), ("turns: current", [False] * 2), ("turns: none", [False] * 2)],
    )
    def test_a_users_limit_covers_them(self, rule, goes, is_known, brings):
        rules = f"rules: [{{{rule}}}]"
        first, second = self.two_turns(bench := Bench(rules, host="openrouter.ai"))
        replies = [
            assistant(text, reasoning_details=details, **({"reasoning_content": thought} if brings else {}))
            for text, thought, details in (("Hi.", R, first), ("Two.", S, second))
        ]
        bench = bench if is_known else Bench(rules, host="openrouter.ai")
        turn = ask(bench, [user("a"), replies[0], user("b"), replies[1], user("c")])
        assert [holds(turn, R), holds(turn, S)] == goes

    @pytest.mark.parametrize("host", ["api.deepseek.com", "api.groq.com", "api.mistral.ai"])
    def test_another_models_details_never_become_a_text_that_the_new_host_reads(self, host):
        ask(bench := Bench(host="openrouter.ai"), [user("a")], signed_stream(R, "Hi."))
        history = [user("a"), assistant("Hi.", reasoning_details=signed(R)), user("b")]
        message = ask(bench, history, url=f"https://{host}/v1/chat/completions").body["messages"][1]
        assert R not in str({name: value for name, value in message.items() if name != "reasoning_details"})

    def test_a_deleted_thoughts_details_stay_out_before_a_reply_that_had_no_thought(self):
        ask(bench := Bench(host="openrouter.ai"), [user("a")], signed_stream(R, "Hi."))
        ask(bench, [user("a"), thinking(R, reasoning_details=signed(R)), user("b")], chat_stream(None, "Two."))
        history = [user("a"), assistant("Hi.", reasoning_details=signed(R)), user("b"), assistant("Two."), user("c")]
        assert not holds(ask(bench, history), R)

    def test_a_users_budget_covers_details_beside_a_shipped_limit_too(self):
        bench = Bench("rules: [{budget: 10}]", host="openrouter.ai", model="openai/gpt-oss-120b")
        assert not holds(ask(bench, [user("a"), assistant("Hi.", reasoning_details=signed(R)), user("b")]), R)

    def test_a_shipped_limit_leaves_them_to_open_webui(self):
        history = [user("a"), assistant("Hi.", reasoning_details=signed(R)), user("b")]
        assert ask(Bench(host="openrouter.ai", model="openai/gpt-oss-120b"), history).untouched


def test_details_of_a_deleted_thought_stay_out_although_another_model_has_answered_since():
    bench = Bench(host="openrouter.ai")
    ask(bench, [user("a")], signed_stream(R, "Hi."))
    first_turn = [user("a"), thinking(R, reasoning_details=signed(R)), user("b")]
    ask(bench, first_turn, chat_stream(None, "Hm."))
    ask(bench, first_turn, signed_stream(S, "Two."), model="model-b")
    first, second = assistant("Hi.", reasoning_details=signed(R)), assistant("Two.", reasoning_details=signed(S))
    turn = ask(bench, [user("a"), first, user("b"), second, user("c")])
    assert not holds(turn, R) and not holds(turn, S)


class TestACallIdThatMayBeADigest:
    MADE = call("call_" + hashlib.md5(b"lookup{}").hexdigest())
    CITED = '### Task:\nCite well.\n<context>\n<source id="1">A page.</source>\n</context>\n\na'

    def his(self, bench, headers, **fields):
        ask(bench, [system("Her memories."), user("a")], signed_stream(SHORT, "", self.MADE))
        history = [system("His memories."), user("a"), assistant("", self.MADE, **fields), result(self.MADE), user("b")]
        return bench.chat(history, headers=headers)

    @pytest.mark.parametrize("headers", [{}, OPEN_WEBUI])
    @pytest.mark.parametrize("fields", [{}, {"reasoning_content": "His own."}])
    def test_it_does_not_prove_a_finished_step(self, headers, fields):
        assert not holds(self.his(WideBench(), headers, **fields), SHORT)

    @pytest.mark.parametrize("headers", [{}, OPEN_WEBUI])
    @pytest.mark.parametrize(
        ("memories", "question", "is_proven"),
        [("Her memories.", CITED, True), ("His memories.", "a", False), ("Her memories.", "His question.", False)],
    )
    def test_it_proves_a_running_step_only_beside_the_same_prompt(self, headers, memories, question, is_proven):
        ask(bench := Bench(), [system("Her memories."), user("a")], signed_stream(SHORT, "", self.MADE))
        history = [system(memories), user(question), assistant("", self.MADE), result(self.MADE)]
        assert holds(bench.chat(history, headers=headers), SHORT) == is_proven

    def test_no_other_system_prompt_passes_for_hers_by_chance(self):
        ask(bench := Bench(), [system("Her memories."), user("a")], signed_stream(SHORT, "", self.MADE))
        step = [user("a"), assistant("", self.MADE), result(self.MADE)]
        assert not any(holds(ask(bench, [system(f"Memory {number}."), *step]), SHORT) for number in range(1500))

    @pytest.mark.parametrize("headers", [{}, OPEN_WEBUI])
    @pytest.mark.parametrize(("document", "is_proven"), [("Her salary.", True), ("His recipe.", False)])
    def test_the_documents_around_the_question_must_agree_too(self, headers, document, is_proven):
        hers, asked = (user(self.CITED.replace("A page.", text)) for text in ("Her salary.", document))
        ask(bench := Bench(), [hers], signed_stream(SHORT, "", self.MADE))
        turn = bench.chat([asked, assistant("", self.MADE), result(self.MADE)], headers=headers)
        assert holds(turn, SHORT) == is_proven

    def test_a_strangers_step_does_not_come_along_in_a_message_that_merges_two(self):
        hers = call("call_" + hashlib.md5(b"other{}").hexdigest(), name="other")
        (bench := Bench()).chat([user("a")], chat_stream(R, "", self.MADE))
        bench.chat([system("Her memories."), user("Her question.")], chat_stream(S, "", hers))
        turn = bench.chat([user("a"), assistant("", self.MADE, hers), result(self.MADE), result(hers)])
        assert turn.reasoning() == [R]

    @pytest.mark.parametrize("made", [MADE, call("lookup:0")], ids=["hex", "counted"])
    def test_a_call_that_was_made_after_continue_gets_its_thought(self, made):
        ask(bench := Bench(), [user("a")], chat_stream(R, "Let me"))
        ask(bench, [user("a"), assistant("Let me")], chat_stream(S, " look.", made))
        turn = ask(bench, [user("a"), assistant("Let me"), assistant(" look.", made), result(made)])
        assert turn.reasoning() == [None, S]

    def test_beside_its_thought_it_proves_a_finished_step(self):
        assert self.his(Bench(), OPEN_WEBUI, reasoning_content=SHORT).reasons == ["call id"]


class TestAServerThatCutsItsPromptInSilence:
    def second_turn(self, bench, **fields):
        def reply(*arguments):
            opening = event({"model": bench.model, "choices": [{"delta": {"role": "assistant"}}], **fields})
            return [opening, *chat_stream(*arguments, field="reasoning")[1:-1], DONE]

        ask(bench, [user("a")], reply(R, "Hi."))
        history = [user("a"), thinking(R), user("b")]
        first_step = ask(bench, history, reply(S, "", made := call()))
        second_step = ask(bench, [*history, thinking(S, "", made), result(made)])
        return first_step.reasoning("reasoning"), second_step.reasoning("reasoning")

    @pytest.mark.parametrize(
        ("host", "fingerprint"),
        [("box:11434", ""), ("box:9000", "fp_ollama"), ("box:1234", "model-a")],
        ids=["Ollama's port", "Ollama elsewhere", "LM Studio"],
    )
    def test_it_gets_only_the_running_turn(self, host, fingerprint):
        assert self.second_turn(Bench(host=host), system_fingerprint=fingerprint) == ([None], [None, S])

    @pytest.mark.parametrize(("rules", "fingerprint"), [("rules: [{turns: all}]", "fp_ollama"), ("", "fp_a18b46594c")])
    def test_a_users_rule_or_another_server_gets_all_turns(self, rules, fingerprint):
        assert self.second_turn(Bench(rules), system_fingerprint=fingerprint) == ([R], [R, S])


@pytest.mark.parametrize(("turns", "expected"), [("current", [" ", S]), ("none", [" ", " "])])
def test_deepseek_gets_its_filler_for_what_turns_leaves_out(turns, expected):
    bench, made = Bench(f"rules: [{{turns: {turns}}}]", host="api.deepseek.com"), call()
    ask(bench, [user("a")], chat_stream(R, "Hi."))
    turn = ask(bench, [user("a"), thinking(R), user("b"), thinking(S, "", made), result(made)])
    assert turn.reasoning() == expected and not any(lost(turn))


class TestSwitchedOff:
    OFF = "rules: [{untouched: true}]"
    PLAIN = (user("a"), assistant("Hi.", reasoning_details=signed(R)), user("b"))
    WITH_THE_PROVIDER = (user("a"), thinking(R, reasoning_details=signed(R)), user("b"))

    @pytest.mark.parametrize(
        "host", ["openrouter.ai", "api.groq.com", "api.deepseek.com", "api.anthropic.com", "llm.test"]
    )
    def test_a_request_passes_as_its_own_bytes(self, host):
        assert ask(Bench(self.OFF, host=host, model="claude-opus-5"), list(self.PLAIN)).untouched

    @pytest.mark.parametrize("host", ["openrouter.ai", "api.groq.com", "api.anthropic.com", "api.openai.com"])
    def test_what_the_provider_setting_sends_is_kept_from_a_host_that_cannot_read_it(self, host):
        assert ask(Bench(self.OFF, host=host), list(self.WITH_THE_PROVIDER)).body["messages"] == list(self.PLAIN)

    @pytest.mark.parametrize("host", ["api.deepseek.com", "localhost:8080"])
    def test_what_the_provider_setting_sends_goes_on_to_a_host_that_reads_it(self, host):
        assert ask(Bench(self.OFF, host=host), list(self.WITH_THE_PROVIDER)).untouched


class TestAdvice:
    def advice(self, bench, response=None, prompt="Tea.", **options):
        ask(bench, [system("Tea."), user("a")], response or chat_stream(R, "Hi."), **options)
        return ask(bench, [system(prompt), *UNSENT], **options).exchange.report.advice_on_unsent

    @pytest.mark.parametrize("prompt", ["Tea.", "Coffee."])
    @pytest.mark.parametrize("rules", ["", "rules: [{label: false}]"])
    def test_a_connection_that_brings_nothing_needs_its_provider(self, rules, prompt):
        assert self.advice(Bench(rules), prompt=prompt) == reasons.SET_THE_PROVIDER

    def test_claudes_connection_needs_its_provider(self):
        stream = messages_stream(
            {"type": "thinking", "thinking": R, "signature": "sig"}, {"type": "text", "text": "Hi."}
        )
        assert self.advice(Bench(host="api.anthropic.com", model="claude-opus-5"), stream) == reasons.SET_THE_PROVIDER

    def test_azure_needs_restore_unsent(self):
        assert self.advice(Bench(), headers=OPEN_WEBUI | {"api-key": "Azure's"}) == reasons.SET_RESTORE_UNSENT

    @pytest.mark.parametrize(
        ("rules", "options"),
        [("", {"headers": {}}), ("", {"response": chat_stream(None, "Hi.")}), ("rules: [{turns: current}]", {})],
        ids=["another client", "no thought", "not wanted"],
    )
    def test_there_is_none_where_nothing_is_lost(self, rules, options):
        assert self.advice(Bench(rules), **options) == ""


@pytest.mark.parametrize("model", ["gpt-oss:20b", "gemma4:31b"])
def test_ollamas_own_api_stays_as_open_webui_sends_it(model):
    history = [user("a"), assistant("Hi.", thinking=R), user("b")]
    assert ask(Bench(host="box:11434", path="/api/chat", model=model), history).untouched


@pytest.mark.parametrize("status", [400, 500])
def test_a_model_that_is_switched_off_gets_no_retry(status):
    bench = Bench("rules: [{untouched: true}]", host="api.deepseek.com")
    assert len(bench.ask(lambda _: (status, b"No."), [user("a"), thinking(R), user("b")])) == 1


def test_a_model_that_is_switched_off_gets_no_repair_of_its_response():
    stream = chat_stream(None, "[THINK]Hm.[/THINK]Hi.")
    turn = ask(Bench("rules: [{untouched: true}]", model="magistral"), [user("a")], stream)
    assert turn.delivered.body == b"".join(stream)
