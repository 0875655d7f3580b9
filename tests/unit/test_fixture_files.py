"""The fixture format, `reasoning-relay replay` and the pytest plugin."""

import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reasoning_relay.cli import main
from reasoning_relay.core.exchange import Capture
from reasoning_relay.fixtures import format
from reasoning_relay.fixtures.format import FixtureError, GrowingFixture, parse_fixture, read_fixture
from reasoning_relay.fixtures.replay import replay
from reasoning_relay.fixtures.scrub import scrub
from tests.support.bench import Bench, rule_book
from tests.support.loops import KINDS, THOUGHT, capture, loop, record
from tests.support.proxy import ROOT, cli
from tests.support.stores import noise
from tests.support.wire import CHAT, assistant, call, chat_stream, result, user

# Written by releases 0.1 and 0.2. Never regenerate them: they stand for the files that people already have.
FROZEN = Path(__file__).with_name("fixture-version-1.json")
FROZEN_WITH_TICKETS = FROZEN.with_name("fixture-version-2.json")
NOTHING_BACK = "rules:\n  - turns: none\n"


@pytest.fixture
def run(capsys):
    def run(*arguments):
        status = main(["replay", *map(str, arguments)])
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def fixture(tmp_path):
    return record(tmp_path / "loop.flow.json", loop().captures())


@pytest.fixture
def rules(tmp_path):
    (tmp_path / "mine.yaml").write_text(NOTHING_BACK)
    return tmp_path / "mine.yaml"


def test_version_1_is_still_read():
    fixture = read_fixture(FROZEN)
    now, differences = replay(fixture, rule_book(), "frozen")
    assert differences == []
    assert [made.outcome.delivered and made.outcome.delivered.status for made in now.captures] == [307, None, None]
    assert [verdict.action for verdict in now.captures[-1].report.verdicts] == ["filled", "restored", "restored"]


def test_version_1_replays_without_the_bridge_that_came_after_it(run, tmp_path):
    path = shutil.copy(FROZEN.with_name("fixture-version-1-gpt.json"), tmp_path / "gpt.flow.json")
    assert run(path)[0] == 0
    (rules := tmp_path / "mine.yaml").write_text("rules:\n  - set: {store: false}\n")
    assert run("--update", "--rules", rules, path)[1].startswith("updated")
    assert json.loads(path.read_text())["version"] == 2 and run("--rules", rules, path)[0] == 0


def test_it_still_does_after_the_recorder_has_taken_it_up(run, tmp_path):
    GrowingFixture(path := shutil.copy(FROZEN.with_name("fixture-version-1-gpt.json"), tmp_path / "gpt.flow.json"))
    assert json.loads(path.read_text())["version"] == 2 and run(path)[0] == 0


def test_version_2_is_still_read():
    now, differences = replay(read_fixture(FROZEN_WITH_TICKETS), rule_book(), "frozen")
    assert differences == []
    assert [verdict.reason for verdict in now.captures[-1].report.verdicts] == ["ticket", "ticket"]


def test_an_empty_file_is_called_that(run, tmp_path):
    (path := tmp_path / "a.flow.json").write_text("\n")
    status, said = run(path)
    assert status == 2 and "not a fixture: the file is empty" in said


def test_a_changed_rule_fails_a_shipped_fixture(run, rules):
    shipped = ROOT / "flows" / "sequential-loop.flow.json"
    assert run(shipped)[0] == 0
    status, said = run("--rules", rules, shipped)
    assert status == 1 and "forwarded request: messages[" in said and "].reasoning_content: expected " in said


def test_a_fixture_made_under_ones_own_rules_fails_with_a_word_about_them(run, tmp_path, rules):
    path = record(tmp_path / "a.flow.json", loop().captures(NOTHING_BACK))
    status, said = run(path)
    assert status == 1 and said.endswith("rules of your own, give them with --rules FILE.\n")
    assert run("--rules", rules, path) == (0, f"passed  {path}\n1 passed\n")


def test_a_fixture_made_without_the_bridge_fails_with_a_word_about_the_rules(run, tmp_path):
    steps = loop()
    steps.url, steps.bodies = loop("bridged").url, loop("bridged").bodies
    status, said = run(record(tmp_path / "a.flow.json", steps.captures("rules: [{bridge: false}]")))
    assert status == 2 and "change `bridge` with --rules" in said


def test_a_long_fixture_replays_and_updates_in_the_memory_of_a_few_exchanges(run, tmp_path, rules):
    bench, history, path = Bench(), [user(noise("question", 400_000))], tmp_path / "a.flow.json"
    growing = GrowingFixture(path)
    for step in range(40):
        turn = bench.chat(list(history), chat_stream(f"Step {step}.", "", made := call()))
        growing.add(scrub(Capture.of(turn.exchange, turn.outcome), b"salt", []))
        history += [assistant("", made), result(made)]
    tracemalloc.start()
    try:
        assert run("--update", "--rules", rules, path)[1].startswith("updated")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 12 * (len(turn.exchange.plan.request.body) + len(turn.exchange.forwarded.body))


def test_a_difference_names_the_message_and_the_field(run, fixture, rules):
    difference = f'exchange 2, forwarded request: messages[1].reasoning_content: expected "{THOUGHT}", got nothing'
    assert run("--rules", rules, fixture) == (1, f"failed  {fixture}\n  {difference}\n1 failed\n")


def test_a_diff_can_be_shown_on_an_ascii_terminal(tmp_path, rules):
    path = record(tmp_path / "a.flow.json", loop(thought="Zoë").captures())
    ran = cli("replay", "--rules", rules, path, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert ran.returncode == 1 and 'expected "Zo\\xeb"' in ran.stdout


def test_a_changed_response_fails_with_a_short_diff(run, tmp_path):
    path = record(tmp_path / "a.flow.json", loop("bridged").captures())
    path.write_text(path.read_text().replace("reasoning_content", "reasoning"))
    status, said = run(path)
    assert status == 1 and "exchange 1, delivered response: events[" in said
    assert len(said.splitlines()) == 9 and " more\n" in said


def test_update_rewrites_only_what_differs_and_keeps_the_description(run, fixture, rules):
    fixture.write_text(json.dumps(json.loads(fixture.read_text()) | {"about": "A loop."}))
    before = fixture.read_bytes()
    assert run("--update", fixture)[0] == 0 and fixture.read_bytes() == before
    assert run("--update", "--rules", rules, fixture)[0] == 0
    assert (run("--rules", rules, fixture)[0], run(fixture)[0]) == (0, 1)
    assert read_fixture(fixture).about == "A loop." and fixture.stat().st_mode & 0o777 == 0o600


def test_each_fixture_has_a_fresh_store(run, tmp_path):
    steps = loop()
    record(tmp_path / "a.flow.json", steps.captures()[:1])
    record(tmp_path / "b.flow.json", [capture(Bench(), steps.url, steps.bodies[1], steps.streams[1])])
    status, said = run(tmp_path)
    assert status == 0 and said.endswith("2 passed\n")


@pytest.mark.parametrize("kind", KINDS)
def test_a_fixture_begun_mid_chat_stands_alone(kind, run, tmp_path, rules):
    path = record(tmp_path / "a.flow.json", loop(kind).captures()[1:])
    assert (run(path)[0], run("--rules", rules, path)[0]) == (0, 1)


def test_nothing_to_replay_is_an_error(run, tmp_path):
    assert run(tmp_path) == (2, f"{tmp_path}: no fixtures (*.flow.json) in this folder\n")
    status, said = run(tmp_path / "gone.flow.json")
    assert status == 2 and "gone.flow.json: No such file" in said


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 2', '"version": 3', "written by a newer reasoning-relay"),
        ('"version": 2', '"version": true', "not a fixture"),
        ('"exchanges": [', '"exchanges": [,', ":4: damaged"),
        ('"exchanges"', '"other"', "it has no exchanges"),
        ('"$earlier": 1', '"$earlier": 9', "exchange 2: `$earlier` is 9"),
        ('"status": 200', '"status": true', "exchange 1: `status` has the wrong type"),
        ('"first_token": ', '"first_token": NaN, "was": ', "`first_token` is not a time"),
        ('"stored"', '"delivered": {}, "stored"', "`status` is missing"),
        ("http://", "ftp://", "`url` is not an http"),
        (CHAT, "/other", "it is not a chat request"),
    ],
)
def test_a_bad_file_is_named_and_the_others_still_run(old, new, cause, run, fixture):
    bad = fixture.with_name("bad.flow.json")
    bad.write_text(text := fixture.read_text().replace(old, new))
    status, said = run("--update", fixture.parent)
    assert status == 2 and str(bad) in said and cause in said and "1 unreadable, 1 passed" in said
    assert bad.read_text() == text


@pytest.mark.parametrize("where", ["known", "chunks"])
def test_nesting_past_the_limit_is_a_clear_error(where, tmp_path):
    top = json.loads(record(tmp_path / "a.flow.json", loop().captures()[1:]).read_bytes())
    entry, deep = top["exchanges"][0], "[" * 250 + "]" * 250
    if where == "known":
        entry["known"][0]["reasoning"] = {"reasoning_details": [{"a": json.loads(deep)}]}
    else:
        entry["response"]["chunks"] = [f'data: {{"a": {deep}}}\n\n']
    with pytest.raises(FixtureError, match=r"exchange 1 .* nested deeper"):
        replay(parse_fixture(json.dumps(top).encode(), "name"), rule_book(), "name")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(encoding, run, fixture):
    fixture.write_text(fixture.read_text(), encoding, newline="\r\n")
    assert run(fixture)[0] == 0


def _slots(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from _slots(inner)


@given(st.data(), st.sampled_from([None, True, -1, 10**30, 0.5, "", "\ud800", [], [[]], [{}], {}, {"$earlier": 1}]))
def test_any_damage_gives_a_result_or_a_clear_error(data, value):
    top = json.loads(FROZEN.read_bytes())
    slots = list(_slots(top))
    holder, key = slots[data.draw(st.integers(0, len(slots) - 1))]
    holder[key] = value
    try:
        now, _ = replay(parse_fixture(json.dumps(top).encode(), "name"), rule_book(), "name")
    except FixtureError as error:
        assert str(error).startswith("name: ")
    else:
        assert len(now.captures) == 3


def test_a_file_never_grows_past_what_can_be_read(fixture, monkeypatch):
    monkeypatch.setattr(format, "MAX_BYTES", fixture.stat().st_size + 9)
    with pytest.raises(FixtureError, match="over the limit"):
        GrowingFixture(fixture).add(loop().captures()[0])
    assert len(read_fixture(fixture).captures) == 2


def test_the_plugin_collects_fixtures_in_any_project(tmp_path, fixture, rules):
    def pytest_there(*options):
        command = [sys.executable, "-m", "pytest", "-q", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120).stdout

    (tmp_path / "bad.flow.json").write_text("{")
    (tmp_path / "pytest.ini").write_text(f"[pytest]\nreasoning_rules = {rules.name}\n")
    said = pytest_there()
    assert "2 failed" in said and "messages[1].reasoning_content: expected" in said and "damaged" in said
    assert "--reasoning-rules" not in said
    record(tmp_path / "mine.flow.json", loop().captures(NOTHING_BACK))
    assert "give them with --reasoning-rules=FILE" in pytest_there("-o", "reasoning_rules=", "mine.flow.json")
    (tmp_path / "empty.yaml").write_text("rules: []\n")
    assert "2 failed, 1 passed" in pytest_there("--reasoning-rules=empty.yaml")


def test_a_healed_loop_that_release_0_3_1_recorded_still_replays(run):
    assert run(FROZEN.with_name("fixture-version-2-of-0.3.1.json"))[0] == 0
