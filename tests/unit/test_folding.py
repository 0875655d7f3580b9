"""A recording grows with what is new, and gives back all that went into it."""

import json
import shutil
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reasoning_relay.core.exchange import Capture
from reasoning_relay.fixtures import format, writer
from reasoning_relay.fixtures.exchanges import body_of
from reasoning_relay.fixtures.folding import Folder
from reasoning_relay.fixtures.format import FixtureError, GrowingFixture, parse_fixture, read_fixture
from reasoning_relay.fixtures.record import Recorder
from reasoning_relay.fixtures.replay import replay
from reasoning_relay.fixtures.scrub import scrub
from reasoning_relay.fixtures.unfolding import Unfolder
from tests.support.bench import Bench, rule_book
from tests.support.loops import loop, record
from tests.support.stores import noise
from tests.support.wire import OPEN_WEBUI, assistant, call, chat_stream, messages_stream, result, user
from tests.unit.test_fixture_files import FROZEN

LONG = st.builds(
    lambda start, middle: "ab"[start] * 200 + middle + "z" * 200, st.integers(0, 1), st.text("x/~", max_size=2)
)
NAMES = st.sampled_from(["a", "b/~", "$same", "$earlier", "$is", "$like", "$rest", "from"])
VALUES = st.recursive(
    st.one_of(LONG, st.sampled_from([None, True, 1, 1.0, ""])),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=10,
)


@given(st.lists(st.tuples(VALUES, VALUES, st.sampled_from(["goes on", "rests", "is read again"])), max_size=5))
def test_whatever_is_folded_unfolds_to_the_same_in_any_order_of_keys(steps):
    folder, unfolder = Folder(), Unfolder()
    for one, other, then in steps:
        exchange = {"forwarded": one, "request": {"model": "m" * 50, "body": other}}
        text = json.dumps(folder.fold(exchange), sort_keys=True)
        assert json.dumps(unfolder.unfold(json.loads(text)), sort_keys=True) == json.dumps(exchange, sort_keys=True)
        if then == "rests":
            folder.forget_texts()
        elif then == "is read again":
            folder = Folder.after(unfolder)


@pytest.mark.parametrize("is_bridged", [False, True])
def test_a_chat_with_an_image_and_citations_takes_less_than_twice_its_texts(tmp_path, is_bridged):
    bench = Bench(host="api.anthropic.com", model="claude-opus-5") if is_bridged else Bench()
    recorder, rest, sent, sizes = Recorder(tmp_path / "salt", []), [], [], []
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + noise("image", 200_000)}}
    distinct = 200_000 + 20_000
    for step in range(30):
        sources = "".join(f'<source id="{n}"></source>' for n in range(step))
        question = f"### Task:\n<context><source>{noise('file', 20_000)}</source>{sources}</context>\nWell?"
        made, thought = call(), noise(step, 2000)
        blocks = (
            {"type": "thinking", "thinking": thought, "signature": "S"},
            {"type": "tool_use", "id": made["id"], "name": "lookup", "input": {}},
        )
        stream = messages_stream(*blocks) if is_bridged else chat_stream(thought, "", made, size=4)
        turn = bench.chat([user([{"type": "text", "text": question}, image]), *rest], stream, headers=OPEN_WEBUI)
        capture = Capture.of(turn.exchange, turn.outcome)
        recorder.append(tmp_path, replace(capture, bodies=(body_of(capture.sent), turn.body)))
        sent.append(body_of(capture.sent)["messages"][0])
        rest += [
            assistant("", made, reasoning_content=turn.outcome.replies[0].shown),
            result(made, noise(-step, 20_000)),
        ]
        distinct += 22_000
        recorder.flush()
        [path] = tmp_path.glob("*.flow.json")
        sizes.append(path.stat().st_size)
    assert sizes[-1] < 2 * distinct and sizes[29] - sizes[28] < 1.1 * (sizes[3] - sizes[2])
    fixture = read_fixture(path)
    assert [body_of(one.sent)["messages"][0] for one in fixture.captures] == sent
    assert replay(fixture, rule_book(), "name")[1] == [] and json.loads(path.read_text())["version"] == 2


@pytest.mark.parametrize("full", [(), ("MOST_RECENT",), ("MOST_RECENT", "MOST_RESTING")])
def test_a_step_appends_only_what_is_new_however_many_chats_run(tmp_path, monkeypatch, full):
    for bound in full:
        monkeypatch.setattr(writer, bound, 0)
    reads, load = [], format._load
    monkeypatch.setattr(format, "_load", lambda path: reads.append(path) or load(path))
    bench, recorder, files = Bench(), Recorder(tmp_path / "salt", []), {}
    histories = [[user(f"Question {number}")] for number in range(40)]
    for step in range(4):
        for history in histories:
            made = call()
            turn = bench.chat(list(history), chat_stream(noise(step, 2000), "", made, size=100))
            recorder.append(tmp_path, Capture.of(turn.exchange, turn.outcome))
            recorder.flush()
            history += [assistant("", made), result(made, noise(-1 - step, 4000))]
            path = tmp_path / f"{turn.exchange.report.loop}.flow.json"
            inode, size = files.get(path, (path.stat().st_ino, 0))
            assert path.stat().st_ino == inode and path.stat().st_size - size < 8000
            files[path] = inode, path.stat().st_size
    assert len(files) == 40 and bool(reads) == ("MOST_RESTING" in full)
    assert replay(read_fixture(path), rule_book(), "name")[1] == [] and len(read_fixture(path).captures) == 4


def test_a_kill_at_any_byte_of_a_step_costs_only_that_step(tmp_path):
    first, second = loop(thought="Zoë 😀").captures()
    before = (path := record(tmp_path / "a.flow.json", [first])).read_bytes()
    GrowingFixture(path).add(second)
    added = path.read_bytes()[len(before) :]
    for end in range(len(added) + 1):
        assert len(parse_fixture(before + added[:end], "name").captures) == 1
    path.write_bytes(before + added[:99])
    GrowingFixture(path).add(second)
    assert len(json.loads(path.read_text())["exchanges"]) == 2


def test_a_file_of_version_1_goes_on(tmp_path):
    old = read_fixture(path := shutil.copy(FROZEN, tmp_path / "a.flow.json"))
    GrowingFixture(path).add(scrub(loop().captures()[0], b"salt", []))
    new = read_fixture(path)
    assert (new.about, list(new.captures[:-1])) == (old.about, list(old.captures))
    assert replay(new, rule_book(), "name")[1] == []


def test_a_file_that_is_changed_under_the_recorder_is_read_again(tmp_path):
    recorder, (first, second) = Recorder(tmp_path / "salt", []), loop().captures()
    recorder.append(tmp_path, first)
    recorder.flush()
    [path] = tmp_path.glob("*.flow.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"about": "Mine."}))
    recorder.append(tmp_path, second)
    recorder.close()
    assert (read_fixture(path).about, len(read_fixture(path).captures)) == ("Mine.", 2)


@pytest.mark.parametrize(
    ("marker", "cause"),
    [({"$same": "9/request"}, "not there"), ({"$same": "1"}, "not there"), ({"$like": [5, "", 0]}, "does not fit")],
)
def test_a_marker_that_makes_no_sense(tmp_path, marker, cause):
    top = json.loads(record(tmp_path / "a.flow.json", loop().captures()).read_text())
    top["exchanges"][0]["request"]["body"]["user"] = marker
    with pytest.raises(FixtureError, match=f"exchange 1: .*{cause}"):
        parse_fixture(json.dumps(top).encode(), "name")


def test_a_small_file_cannot_unfold_without_end():
    unfolder = Unfolder()
    unfolder.unfold({"request": [["x" * 1000]]})
    with pytest.raises(ValueError, match="over the limit"):
        for number in range(1, 9):
            unfolder.unfold({"request": [[{"$same": f"{number}/request/0"}] * 1000]})


def test_two_chats_that_began_alike_are_not_one_loop():
    bench, later = Bench(), [user("hi"), assistant("Hello!"), user("More.")]
    loops = [bench.chat([user("hi")], chat_stream("R", "Hello!")).exchange.report.loop]
    assert bench.chat(later).exchange.report.loop == loops[0]
    loops.append(bench.chat([user("hi")], chat_stream("R", "Hello!")).exchange.report.loop)
    assert bench.chat(later).exchange.report.loop not in loops
