"""A recorded stream takes little more than its text, and gives back every byte and every cut."""

import json
import random
from itertools import pairwise

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from reasoning_relay.core.exchange import Capture
from reasoning_relay.core.wire.jsontext import to_bytes
from reasoning_relay.fixtures.exchanges import as_text
from reasoning_relay.fixtures.format import read_fixture
from reasoning_relay.fixtures.replay import replay
from reasoning_relay.fixtures.streams import packed, unpacked
from tests.support import wire
from tests.support.bench import Bench, rule_book
from tests.support.loops import record
from tests.support.stores import noise

PADDING = b": " + b"-" * 400 + b"\n\n"  # a smaller body is not packed
TOKENS = st.lists(
    st.sampled_from(
        ["a", "é", "😀", r"\n", r"\"", r"\/", r"\u00e9", r"\ud83d", r"\ude00", r"\u003c", "<", "${a}", "\t", "1234567"]
    ),
    max_size=3,
).map("".join)
EVENTS = st.one_of(
    st.builds('data: {{"content": "{}","n":{},"content":"{}"}}\n\n'.format, TOKENS, st.integers(-1, 3), TOKENS),
    st.builds('data: {{"a1":"{}","a":"x","$":[1, 2]}}\n\n'.format, TOKENS),
    st.text('":\\\n\r$a{}07', max_size=8),
).map(str.encode) | st.binary(max_size=3)


def through_a_file(chunks):
    exchange = {"response": {"chunks": list(map(as_text, chunks))}}
    written = json.loads(to_bytes(packed(exchange)))
    assert isinstance(written["response"]["chunks"], dict) and unpacked(written) == exchange
    return written["response"]["chunks"]


@given(st.lists(EVENTS, max_size=12), st.sets(st.integers(1, 700), max_size=6))
@example([rb'data: {"content":"\ud83d"}' + b"\n\n", rb'data: {"content":"\ude00"}' + b"\n\n"], set())
@example([b'data: {"n":%s}\n\n' % number for number in (b"08", b"09")], set())
def test_any_body_comes_back_with_its_cuts(events, cuts):
    body = b"".join([*events, PADDING])
    ends = [0, *sorted(cut for cut in cuts if cut < len(body)), len(body)]
    through_a_file([body[start:end] for start, end in pairwise(ends)])


@pytest.mark.parametrize(
    ("values", "column"),
    [
        (['"a"', '"a"'], "a"),
        (["7", "8", "9"], {"from": 7}),
        ([r'"Zo\u00eb"', r'"\n"'], {"text": "Zoë\n", "sizes": "31", "escapes": "ascii"}),
        ([r'"é\u003c"', '"b"'], {"text": "é<b", "sizes": "21", "escapes": "html"}),
        (['"a"', '"abc"', '"abcd"'], {"text": "abcd", "grows": "121"}),
        (['"2027-01-01T10"', '"2027-01-01T21"'], {"start": "2027-01-01T", "text": "1021", "sizes": "22"}),
    ],
)
def test_the_forms_of_a_hole(values, column):
    events = [f'data: {{"x":{value}}}\n\n'.encode() for value in values]
    assert through_a_file([*events, PADDING])["holes"] == {"x": column}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"order": "9"}, "lacks a shape"),
        ({"order": "0 1"}, "cannot be read"),
        ({"holes": {"x": {"text": "abc", "sizes": "11"}}}, "add up to 2"),
        ({"holes": {"x": 5}}, "unknown kind"),
        ({"cuts": "1"}, "do not fit"),
        ({"cuts": "0{99999999}"}, "do not fit"),
        ({"shapes": ["x" * 2**20], "order": "0{99999999}"}, "over the limit"),
    ],
)
def test_a_damaged_stream_is_a_clear_error(damage, cause):
    body = through_a_file([b'data: {"x":"a"}\n\n', b'data: {"x":"b"}\n\n', PADDING])
    with pytest.raises(ValueError, match=cause):
        unpacked({"response": {"chunks": body | damage}})


def plain(thought, made):
    return wire.chat_stream(thought, "", made, size=4), 0


def in_batches(thought, made):
    events, chunks, dice = plain(thought, made)[0], [], random.Random(thought)
    while events:
        count = dice.randint(1, 4)
        chunks.append(b"".join(events[:count]))
        del events[:count]
    return chunks, 0


def said_twice(thought, made):
    details = [{"type": "reasoning.text", "text": piece, "index": 0} for piece in wire.pieces(thought, 4)]
    events = [wire.delta({"content": "", "reasoning": one["text"], "reasoning_details": [one]}) for one in details]
    events.insert(100, b": OPENROUTER PROCESSING\n\n")
    return events + wire.chat_stream(None, "", made), 0


def obfuscated(thought, made):
    events, dice = wire.events_of(b"".join(plain(thought, made)[0])), random.Random(thought)
    for number, event in enumerate(events):
        event |= {"sequence_number": number, "obfuscation": dice.randbytes(dice.randint(1, 6)).hex()}
    return [*map(wire.event, events), wire.DONE], sum(len(event["obfuscation"]) for event in events)


def bridged(thought, made):
    use = {"type": "tool_use", "id": made["id"], "name": "lookup", "input": {}}
    return wire.messages_stream({"type": "thinking", "thinking": thought, "signature": "S"}, use), 0


@pytest.mark.parametrize("provider", [plain, in_batches, said_twice, obfuscated, bridged])
def test_a_loop_takes_less_than_twice_what_is_distinct(provider, tmp_path):
    bench = Bench(host="api.anthropic.com", model="claude-opus-5") if provider is bridged else Bench()
    history, captures, distinct = [wire.user("Why?")], [], 0
    for step in range(10):
        made, thought = wire.call(), noise(step, 1994) + '"Zoë"\n'
        chunks, random_bytes = provider(thought, made)
        turn = bench.chat(history, chunks, headers=wire.OPEN_WEBUI)
        captures.append(Capture.of(turn.exchange, turn.outcome))
        said = wire.assistant("", made, reasoning_content=turn.outcome.replies[0].shown)
        history = [*history, said, wire.result(made, noise(-1 - step, 2000))]
        distinct += 4000 + random_bytes
    path = record(tmp_path / "a.flow.json", captures)
    fixture = read_fixture(path)
    assert path.stat().st_size < 2 * distinct
    assert path.read_text().count(noise(5, 1994)) == 1
    assert [one.outcome.chunks for one in fixture.captures] == [one.outcome.chunks for one in captures]
    assert replay(fixture, rule_book(), "name")[1] == []
