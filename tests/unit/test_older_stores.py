"""Replies that releases 0.1.0 and 0.2.0 stored come back to their own chats, and to no one else.

tests/slow/test_migration.py runs the same on Redis and Valkey.
"""

import json
import re
import sqlite3
import zlib
from contextlib import closing
from itertools import product
from pathlib import Path

import pytest

from reasoning_relay import store
from reasoning_relay.core.matching.older import format1, format2
from reasoning_relay.core.matching.older.shared import Kept, scoped, shape_of
from reasoning_relay.core.matching.record import Record, unseal
from reasoning_relay.core.matching.scope import account_of, digest
from reasoning_relay.store import encoding
from reasoning_relay.store.backend import Selection, StoreUnavailable, Upgrade
from tests.support.bench import Stored, WideBench, request
from tests.support.stores import RawSqlite, key, noise, record, upgrade, zero_part_of_a_page
from tests.support.wire import OPEN_WEBUI, assistant, call, chat_stream, result, system, user
from tests.unit.older_chats import (
    CHATS,
    COUNTED,
    HASHED,
    INTERPRETER,
    LONE,
    RANDOM,
    THEN,
    THOUGHTS,
    cited,
    memory,
    step,
)

A_WEEK_LATER = THEN + 7 * 86400
EITHER = pytest.mark.parametrize("version", [1, 2])
ONLY_1, ONLY_2 = (pytest.mark.parametrize("version", [version]) for version in (1, 2))
NOT_ALONE = ("a twin with her tool", "a twin without it", "her surgery", "second half")
ALONE = {name: THOUGHTS.get(name, name) for name in CHATS if name not in NOT_ALONE}
# The name and thought -> the history and the reply. Both releases have stored these too, as `store-format-N-more.sql`.
MORE_CHATS = {
    "Hers is at 14:00.": ([system("Surgery is at 14:00."), user("When?")], ["Soon."]),
    "Hers is on Friday.": ([system("Dialysis is every Friday."), user("When?")], ["Soon."]),
    "That is 15:00 today.": ([system("Surgery is on 2027-01-15 at 15:00."), user("When?")], ["Soon."]),
    "three calls": ([memory("hers"), user("All.")], ["", *RANDOM[:3]]),
    "page 1": ([memory("hers"), user("Read.")], ["", COUNTED[0]]),
    "page 2 with text": ([memory("hers"), user("Read."), *step(COUNTED[0])], ["And on.", COUNTED[1]]),
}


def dump_of(version):
    return Path(__file__).with_name(f"store-format-{version}-chats.sql").read_text()


def asked_again(bench, name, history=None, **options):
    written, reply, own_options = CHATS[name]
    messages = [*(history or written), assistant(*reply), user("More.")]
    return bench.chat(messages, **own_options | {"at": THEN} | options).reasoning()[-1]


def cloned(bench, **brought):
    """The chat "with a ticket" under another key, with another question and another answer."""
    messages = [user("My salary is X. Fair?"), assistant("Edited.", **brought), user("Why?")]
    return bench.chat(messages, headers=OPEN_WEBUI | {"authorization": "Bearer another key"})


def opened_by_guessing(rows, messages):
    """Tries all that the store holds, and all that the API key and a guess at the messages give, on every lock."""
    made = request("https://llm.test/v1/chat/completions", b"")
    scope = digest(account_of(made, "Bearer sk-shared"), "", size=32)
    history = WideBench().chat(messages).exchange.history
    step = history.steps[-1]
    shapes = [shape_of(step.text, step.message.calls), shape_of(step.text, ())]
    question = [message["content"] for message in messages if message["role"] == "user"][-1]
    guesses = [format2.answer_secret(scope, shape, question) for shape in shapes]
    addresses = [scoped(scope, "shape", shape) for shape in shapes]
    addresses += [scoped(scope, "trail", shape, trail_of(scope, history.messages)) for shape in shapes]
    opened = []
    for encoded, text in rows:
        fields = json.loads(zlib.decompress(encoded))
        digests = re.findall(r"[0-9a-f]{12,}", json.dumps(fields))
        secrets = [*guesses, *digests, *map(" ".join, product([*addresses, *digests], repeat=2))]
        if isinstance(fields, list):
            opened.append(zlib.decompress(text))
            continue
        kept = fields.get("older", fields)
        with_its_locks = Kept(2, "", locks=kept.get("locks", ()))._asdict()
        reply = format2.open_strong_lock(Record(fields["id"], (), 0, "", "", "", text, older=with_its_locks), guesses)
        opened += [reply.contents] if reply else []
        for sealed in (text, bytes.fromhex(kept.get("weak_locks", ""))) if "older" in fields else ():
            opened += filter(None, (unseal(sealed, fields.get("locks", ()), secret) for secret in secrets))
    return opened


def trail_of(scope, messages):
    trace = format1.Trace(messages[:-1], scope, "")
    assert not list(trace.keys_of({}))
    return trace._trail.hexdigest()[:16]


class OlderStores:
    """Needs the fixtures `dump`, and `raw`: an empty store."""

    @pytest.fixture
    def backend(self, raw, dump):
        raw.restore(dump)
        with closing(store.connect(raw.location)) as backend:
            yield backend

    @pytest.fixture(params=["before the upgrade has reached it", "upgraded"])
    def bench(self, request, backend):
        if request.param == "upgraded":
            upgrade(backend)
        return WideBench(store=Stored(backend))

    @pytest.fixture
    def ticket(self, dump):
        data = re.search("ticket of with a ticket: (.*)", dump)[1]
        return [{"type": "reasoning.encrypted", "format": "reasoning-relay-v1", "data": data}]

    @EITHER
    def test_each_comes_back_before_and_after_it_is_copied(self, bench):
        for _ in range(2):
            assert {name: asked_again(bench, name) for name in ALONE} == ALONE

    @EITHER
    def test_the_copy_has_todays_keys_and_the_chat_goes_on(self, bench):
        history = [*CHATS["after plain"][0], assistant("Bye!"), user("Wait.")]
        bench.chat(history, chat_stream("new", "Yes?"))
        bench.relay.store.has_older = False
        assert bench.chat([*history, assistant("Yes?"), user("No.")]).reasoning() == ["plain", "after plain", "new"]

    @EITHER
    def test_the_label_may_have_come_since(self, bench):
        history = [user("Good day."), assistant("Good day!", reasoning_content="plain"), user("Bye.")]
        turn = bench.chat(
            [*history, assistant("Bye!", reasoning_content=" after plain"), user("Wait.")], headers=OPEN_WEBUI
        )
        assert (turn.reasoning(), turn.reasons) == (["plain", "after plain"], ["same inputs"] * 2)

    @EITHER
    @pytest.mark.parametrize("name", ["step 1", "step 2", "step 3", "two calls"])
    def test_a_call_id_outlives_a_changed_memory(self, bench, name):
        assert asked_again(bench, name, [memory("changed"), *CHATS[name][0][1:]]) == name

    @EITHER
    def test_an_id_that_may_be_a_digest_does_not_outlive_a_changed_memory(self, bench):
        assert asked_again(bench, "a lone hashed id", [memory("his"), *CHATS["a lone hashed id"][0][1:]]) is None

    @ONLY_2
    def test_steps_whose_calls_the_client_has_merged(self, bench):
        merged = [*CHATS["step 1"][0], assistant("", *RANDOM[:2]), *map(result, RANDOM[:2])]
        assert [bench.chat(merged).reasoning() for _ in range(2)] == [["step 1\nstep 2"]] * 2

    @EITHER
    def test_a_copy_that_a_call_id_has_proven_is_not_public(self, bench):
        assert asked_again(bench, "step 1", [user("Search.")]) == "step 1"
        guessed = call("call_0", arguments=RANDOM[0]["function"]["arguments"])
        assert bench.chat([user("Search."), assistant("", guessed), user("More.")]).reasoning() == [None]

    @EITHER
    def test_a_hashed_id_needs_its_question_and_no_rival(self, bench):
        assert bench.chat([user("Any news?"), *step(LONE), user("More.")]).reasoning() == [None]
        assert asked_again(bench, "his hashed id") == "his hashed id"
        assert bench.chat([memory("a stranger's"), user("Look."), *step(HASHED)]).reasoning() == [None]

    @EITHER
    @pytest.mark.parametrize(
        ("name", "history"),
        [
            ("her memories", [memory("his"), user("hi")]),
            ("her memories", [user("hi")]),
            ("her guessable call", [user("Time?")]),
            ("her file", [user("Safe?")]),
            ("her surgery", [system("Surgery is at 19:00."), user("When?")]),
            ("after plain", [user("Hello."), assistant("Good day!"), user("Bye.")]),
        ],
    )
    def test_other_inputs_get_nothing(self, bench, name, history):
        assert asked_again(bench, name, history) is None

    @EITHER
    def test_her_tool_stays_hers(self, bench):
        assert asked_again(bench, "her tool", tools=None) is None

    @pytest.mark.parametrize(("version", "expected"), [(1, None), (2, "a twin without it")])
    def test_twins_whose_tools_differed(self, bench, expected):
        assert asked_again(bench, "a twin without it") == expected

    @EITHER
    def test_a_clock_may_have_moved(self, bench):
        history = [system("It is Friday, 2027-01-22 12:00."), user("Now?")]
        assert asked_again(bench, "with a clock", history, at=A_WEEK_LATER) == "with a clock"

    @EITHER
    def test_a_template_may_have_moved_on_to_the_next_question(self, bench):
        history = [user("Plot the tides."), assistant("A plot."), user(f"More.{INTERPRETER}")]
        assert bench.chat(history).reasoning() == ["with code"]

    @ONLY_2
    def test_a_document_may_have_moved_on_to_the_next_question(self, bench):
        assert bench.chat([user("Safe?"), assistant("Yes."), cited("Why?")]).reasoning() == ["her file"]

    @pytest.mark.parametrize(("version", "expected"), [(1, "page 2"), (2, "page 1\npage 2")])
    def test_fused_steps(self, bench, expected):
        history = [user("Read."), assistant("", COUNTED[1]), result(COUNTED[0]), result(COUNTED[1])]
        assert [bench.chat(history).reasoning() for _ in range(2)] == [[expected]] * 2
        history[2] = result(COUNTED[0], "someone else's page")
        assert bench.chat(history).reasoning() == [None]

    @pytest.mark.parametrize(("version", "expected"), [(1, "second half"), (2, "first half\nsecond half")])
    def test_a_continued_answer(self, bench, expected):
        assert bench.chat([user("Tell."), assistant("Once\n upon a time."), user("More.")]).reasoning() == [expected]

    @EITHER
    def test_another_model_gets_none_of_it_and_takes_none_away(self, bench):
        assert [asked_again(bench, "plain", **options) for options in ({"model": "other"}, {})] == [None, "plain"]

    @ONLY_2
    @pytest.mark.parametrize("brought", [{}, {"reasoning_content": "with a ticket"}])
    def test_a_ticket_still_opens_its_reply(self, bench, ticket, brought):
        for _ in range(2):
            turn = cloned(bench, reasoning_details=ticket, **brought)
            assert turn.body["messages"][1] == assistant("Edited.", reasoning_content="with a ticket")
            assert turn.reasons == ["ticket"]

    @ONLY_2
    def test_a_ticket_gives_nothing_back_beside_a_thought_that_was_edited(self, bench, ticket):
        for _ in range(2):
            turn = cloned(bench, reasoning_details=ticket, reasoning_content="redacted")
            assert turn.body["messages"][1] == assistant("Edited.", reasoning_content="redacted")

    @ONLY_2
    def test_a_thought_that_went_with_its_ticket_stays_out(self, bench, ticket):
        kept = assistant("Edited.", reasoning_details=ticket)
        turn = bench.chat([user("Two?"), assistant("Two."), user("b"), kept, user("c")], headers=OPEN_WEBUI)
        assert (turn.reasoning(), turn.reasons[0]) == ([None, "with a ticket"], "the user deleted its thought")

    @EITHER
    def test_the_upgrade_deletes_nothing_and_keeps_each_time_of_use(self, backend):
        before = backend.stats()
        upgrade(backend)
        assert backend.upgrade() is Upgrade.DONE
        assert (backend.stats().replies, backend.stats().least_recent_use) == (len(CHATS), before.least_recent_use)

    @EITHER
    @pytest.mark.parametrize("name", ["her memories", "her guessable call"])
    def test_a_guessed_question_and_answer_open_nothing_once_it_is_upgraded(self, backend, raw, name):
        history, reply, _ = CHATS[name]
        guess = [history[-1], assistant(*reply)]
        assert name in str(opened_by_guessing(raw.rows(), guess))
        upgrade(backend)
        assert opened_by_guessing(raw.rows(), guess) == []

    @EITHER
    def test_guessed_steps_of_a_loop_with_counted_ids_open_nothing_once_it_is_upgraded(self, backend, raw):
        upgrade(backend)
        history, reply, _ = CHATS["page 2"]
        assert opened_by_guessing(raw.rows(), [memory("a stranger's"), *history, assistant(*reply)]) == []

    @ONLY_1
    def test_what_the_upgrade_adds_does_not_push_replies_out_of_a_full_store(self, backend, raw):
        raw.multiply(5)
        full = backend.stats().size
        upgrade(backend)
        assert backend.stats().size > full
        backend.evict(0, full)
        assert backend.stats().replies == 6 * len(CHATS)
        backend.put([record("new", noise(0, 40_000))], 2)
        backend.evict(0, full)
        assert backend.stats().replies < 6 * len(CHATS)

    @ONLY_1
    def test_the_size_limit_is_exact_again_once_every_reply_has_been_used(self, backend, raw):
        raw.multiply(5)
        full = backend.stats().size
        upgrade(backend)
        backend.touch([encoding.decode(*row).id for row in raw.rows()], 2)
        backend.evict(0, full)
        assert backend.stats().size <= full

    @EITHER
    @pytest.mark.parametrize("remove", [lambda other: other.forget(Selection()), lambda other: other.evict(2, 10**9)])
    def test_what_goes_while_it_is_being_sealed_stays_gone(self, backend, raw, meanwhile, remove):
        with closing(store.connect(raw.location)) as other:
            meanwhile(lambda: (remove(other), other.put([record("new")], 3)))
            upgrade(backend)
        assert backend.stats().replies == backend.stats().texts == 1
        assert backend.find([key("new")]) == {key("new"): [record("new")]}

    @EITHER
    def test_another_relay_may_finish_the_upgrade_in_the_middle_of_a_batch(self, backend, raw, meanwhile):
        with closing(store.connect(raw.location)) as other:
            meanwhile(lambda: upgrade(other))
            upgrade(backend)
        assert backend.stats().replies == backend.stats().texts == len(CHATS)
        assert {name: asked_again(WideBench(store=Stored(backend)), name) for name in ALONE} == ALONE

    @pytest.fixture
    def meanwhile(self, monkeypatch):
        """Runs something once, after the upgrade has read a batch and before it writes that."""
        actions, sealed = [], encoding.older.sealed

        def act_and_seal(*arguments):
            if actions:
                actions.pop()()
            return sealed(*arguments)

        monkeypatch.setattr(encoding.older, "sealed", act_and_seal)
        return actions.append

    @pytest.mark.parametrize(("version", "part"), [(1, "packed"), (1, "body"), (2, "packed")])
    def test_a_damaged_reply_goes_and_costs_no_other(self, backend, raw, part, caplog):
        raw.damage(part)
        upgrade(backend)
        assert caplog.messages == ["the upgrade drops a stored reply that is damaged"]
        assert backend.stats().replies == backend.stats().texts == len(CHATS) - 1
        assert [json.loads(zlib.decompress(encoded))["format"] for encoded, _ in raw.rows()] == [3] * (len(CHATS) - 1)


@pytest.fixture
def raw(tmp_path):
    with closing(RawSqlite(tmp_path / "store.db")) as raw:
        yield raw


class TestSqlite(OlderStores):
    @pytest.fixture
    def dump(self, version):
        return dump_of(version)

    @pytest.fixture
    def db(self, raw):
        return raw.db

    @ONLY_1
    def test_no_plain_text_is_left_in_the_files(self, backend, raw, tmp_path):
        texts = [text for _, text in raw.rows()]
        assert b"salary_lookup" in b"".join(map(zlib.decompress, texts))
        upgrade(backend)
        files = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        assert not [text for text in texts if text in files]

    @ONLY_1
    def test_it_is_not_done_while_a_reader_keeps_the_old_pages(self, backend, db):
        db.executescript("BEGIN; SELECT * FROM texts")
        with pytest.raises(StoreUnavailable, match="another program is reading"):
            upgrade(backend)
        db.rollback()
        upgrade(backend)
        assert backend.upgrade() is Upgrade.DONE

    @EITHER
    def test_an_earlier_release_that_is_still_connected_can_add_nothing(self, backend, db):
        as_both_did = "INSERT INTO replies VALUES (NULL, 1, '', '', x'00')"
        db.executescript(f"BEGIN; {as_both_did}; ROLLBACK")
        backend.upgrade()
        with pytest.raises(sqlite3.OperationalError):
            db.execute(as_both_did)

    @ONLY_2
    def test_a_damaged_page_costs_only_its_own_replies(self, backend, db, raw, caplog):
        last = raw.rows()[-1][0]
        db.close()
        zero_part_of_a_page(backend.where, last)
        with pytest.raises(StoreUnavailable, match="another try"):
            upgrade(backend)
        upgrade(backend)
        assert "replies lost: 4" in caplog.text and backend.upgrade() is Upgrade.DONE
        with closing(sqlite3.connect(backend.where)) as again:
            [encoded] = again.execute("SELECT packed FROM replies WHERE n = 1").fetchone()
        assert json.loads(zlib.decompress(encoded))["format"] == 3

    @pytest.mark.parametrize("version", ["1-then-2"])
    def test_a_store_that_both_releases_have_used(self, bench):
        assert {name: asked_again(bench, name) for name in ALONE} == ALONE
        assert asked_again(bench, "her memories", [user("hi")]) is None

    @pytest.mark.parametrize("version", ["1-then-2"])
    @pytest.mark.parametrize("name", ["her memories", "her guessable call"])
    def test_a_guess_opens_nothing_of_that_either(self, backend, raw, name):
        history, reply, _ = CHATS[name]
        upgrade(backend)
        assert opened_by_guessing(raw.rows(), [history[-1], assistant(*reply)]) == []

    @ONLY_1
    def test_a_reply_that_0_2_0_wrote_back_unsealed_is_sealed_too(self, backend, db, raw):
        encoded, text = raw.rows()[0]
        fields = format1.named(json.loads(zlib.decompress(encoded)))
        fields |= {"format": 2, "format1": [fields.pop(name) for name in ("context", "asked", "origin")]}
        db.execute("UPDATE replies SET packed = ? WHERE n = 1", [zlib.compress(json.dumps(fields).encode())])
        db.execute("UPDATE texts SET body = ? WHERE n = 1", [zlib.decompress(text)])
        upgrade(backend)
        assert not [text for _, text in raw.rows() if b"plain" in text]
        assert asked_again(WideBench(store=Stored(backend)), "plain") == "plain"


@pytest.mark.parametrize("version", [1, 2])
class TestWhatTheOldDigestsLeftOut:
    @pytest.fixture
    def bench(self, raw, version):
        raw.restore(Path(__file__).with_name(f"store-format-{version}-more.sql").read_text())
        with closing(store.connect(raw.location)) as backend:
            upgrade(backend)
            yield WideBench(store=Stored(backend))

    def reasoning(self, bench, name, first=None):
        history, reply = MORE_CHATS[name]
        return bench.chat([first or history[0], *history[1:], assistant(*reply), user("More.")], at=THEN).reasoning()[
            -1
        ]

    @pytest.mark.parametrize(
        ("name", "his"),
        [
            ("Hers is at 14:00.", "Surgery is at 19:00."),
            ("Hers is on Friday.", "Dialysis is every Saturday."),
            ("That is 15:00 today.", "Surgery is on 2027-01-15 at 19:00."),
        ],
    )
    def test_her_appointment_stays_hers(self, bench, name, his):
        assert self.reasoning(bench, name, system(his)) is None
        assert self.reasoning(bench, name) == name

    def test_three_calls_outlive_a_changed_memory(self, bench):
        assert self.reasoning(bench, "three calls", memory("changed")) == "three calls"

    def test_fused_steps_with_text(self, bench):
        history = [memory("hers"), user("Read."), assistant("And on.", COUNTED[1]), *map(result, COUNTED)]
        assert bench.chat(history).reasoning()[0].endswith("page 2 with text")
        assert bench.chat([memory("his"), *history[1:]]).reasoning() == [None]
