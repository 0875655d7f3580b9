"""`reasoning-relay redact`."""

from dataclasses import replace

import pytest

from reasoning_relay.cli import main
from reasoning_relay.fixtures.format import read_fixture, write_fixture
from tests.support.loops import KINDS, loop, record
from tests.support.proxy import ROOT
from tests.unit.test_fixture_files import FROZEN, FROZEN_WITH_TICKETS, NOTHING_BACK
from tests.unit.test_scrubbing import readable, replayed


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "copy.flow.json"


@pytest.fixture
def original(tmp_path):
    return record(tmp_path / "a.flow.json", loop().captures())


@pytest.fixture
def redact(capsys, copy):
    def redact(path, *patterns, options=(), to=copy):
        status = main(["redact", *(f"--pattern={one}" for one in patterns), *map(str, [*options, path, to])])
        return status, "".join(capsys.readouterr())

    return redact


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("first", [0, 1])
def test_the_copy_hides_it_everywhere_and_replays(kind, first, redact, original, copy):
    text = "The word is zzyzx."
    record(original, loop(kind, text, text, {"to": text}, text, text).captures()[first:])
    write_fixture(original, replace(read_fixture(original), about=text))
    before = original.read_bytes()
    assert redact(original, "zzyzx")[0] == 0
    assert "zzy" not in readable(copy) and replayed(copy) == ["restored"]
    assert read_fixture(copy).about.startswith("The word is ")
    assert original.read_bytes() == before and copy.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "path", [FROZEN, FROZEN_WITH_TICKETS, *sorted(ROOT.glob("flows/*.flow.json"))], ids=lambda path: path.name
)
def test_old_and_shipped_fixtures_replay_as_before(path, redact, copy):
    assert redact(path, "zzyzx") == (1, f"wrote {copy}; {path} is unchanged\nnothing matches zzyzx\n")
    assert replayed(copy) == replayed(path)


def test_only_the_pattern_that_finds_nothing_is_named(redact, original):
    status, said = redact(original, "Augusta", "Agusta")
    assert status == 1 and said.splitlines()[1:] == ["nothing matches Agusta"]


def test_a_pattern_that_breaks_the_replay_is_reported(redact, original):
    status, said = redact(original, "assistant")
    assert status == 1 and "fails its replay" in said and "matches the protocol" in said


def test_it_takes_ones_own_rules(redact, original, tmp_path):
    record(original, loop().captures(NOTHING_BACK))
    (rules := tmp_path / "mine.yaml").write_text(NOTHING_BACK)
    assert redact(original, "Augusta", options=["--rules", rules])[0] == 0
    assert "--rules FILE" in redact(original, "Augusta", to=tmp_path / "other.flow.json")[1]


def test_bad_input_is_named_and_nothing_is_written(redact, original, copy, capsys):
    before = original.read_bytes()
    assert redact(original, "a", to=original) == (2, f"{original}: it exists; give another name for the copy\n")
    assert "there is no folder" in redact(original, "a", to=copy / "b")[1]
    assert "No such file" in redact(copy, "a")[1]
    with pytest.raises(SystemExit):
        redact(original, "(")
    assert "( is no regular expression: missing )" in capsys.readouterr().err
    assert list(original.parent.iterdir()) == [original] and original.read_bytes() == before
