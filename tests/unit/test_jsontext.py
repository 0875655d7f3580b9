import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reasoning_relay.core.wire import jsontext as pieces
from reasoning_relay.core.wire import limits
from reasoning_relay.core.wire.jsontext import Document, loads

KEYS = st.sampled_from(["a", "b", "c", '"', "é"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 300) | st.text('a"\\]},: \n😀', max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=12,
)
OBJECTS = st.dictionaries(KEYS, VALUES, max_size=4)


def edit(value, draw):
    """A changed copy that shares some parts with the original."""
    choice = draw(st.integers(0, 4))
    if choice == 0 or not isinstance(value, dict | list):
        return draw(VALUES) if choice == 1 else value
    if isinstance(value, dict):
        return {key: edit(inner, draw) for key, inner in value.items() if draw(st.integers(0, 4))} | draw(OBJECTS)
    return draw(st.lists(VALUES, max_size=1)) + [edit(inner, draw) for inner in value if draw(st.integers(0, 4))]


@given(OBJECTS, st.sampled_from([None, 1, "\t"]), st.sampled_from(["", " \n"]), st.booleans(), st.data())
def test_any_edit_renders_as_what_it_is(value, indent, space, is_ascii, data):
    document = Document(f"{space}{json.dumps(value, indent=indent, ensure_ascii=is_ascii)}{space}".encode())
    assert document.value == value
    edited = edit(document.value, data.draw)
    assert json.dumps(json.loads(document.render(edited)), sort_keys=True) == json.dumps(edited, sort_keys=True)


@pytest.mark.parametrize(("sent", "added"), [("e", rb"\u00e9\ud83d"), ("é", "é".encode() + rb"\ud83d")])
@pytest.mark.parametrize("length", [1, 5_000_000])
def test_new_text_is_escaped_only_in_a_document_that_is_all_ascii(sent, added, length):
    document = Document(f'{{"a": "{sent * length}"}}'.encode())
    assert document.render(document.value | {"b": "é\ud83d"}).endswith(b'"b":"%s"}' % added)


@pytest.mark.parametrize(
    "message",
    [
        '{"a": 1.10, "gone": 2}',
        '{"gone": 2, "a": 1.10}',
        '{"a": {"b": 1.10, "gone": 1}, "gone": 2}',
        '{"a": [1.10, "gone"], "gone": 2}',
        '{"a": 1.10, "b": ", \\"gone\\": 1}", "gone": 2, "c": 3}',
        '{"gone": 1, "a": 1.10, "gone": 2}',
        '{"a": 1.10, "\\u0067one": 2}',
    ],
)
def test_a_member_is_removed_and_not_something_that_looks_like_it(message):
    document = Document(b'{"messages": [%s]}' % message.encode())
    edited = {"messages": [{key: value for key, value in document.value["messages"][0].items() if key != "gone"}]}
    assert json.loads(rendered := document.render(edited)) == edited and b"1.10" in rendered


@given(OBJECTS, st.integers(0, 60), st.sampled_from(["", *',:[]{}" x']), st.integers(0, 1))
def test_it_accepts_exactly_what_the_json_module_does(value, at, insert, remove):
    text = json.dumps(value)
    data = (text[:at] + insert + text[at + remove :]).encode()
    try:
        expected = json.loads(data)
    except ValueError:
        expected = None
    if isinstance(expected, dict):
        assert Document(data).value == expected
    else:
        with pytest.raises(limits.Unreadable):
            Document(data)


@pytest.mark.parametrize("read", [Document, loads])
def test_the_nesting_limit(read):
    def nested(depth):
        return b'{"a":' * depth + b"1" + b"}" * depth

    assert read(nested(limits.NESTING))
    for depth in (limits.NESTING + 1, 100_000):
        with pytest.raises(limits.Unreadable, match="nested deeper"):
            read(nested(depth))


@given(VALUES, st.sampled_from([{"sort_keys": True}, {"separators": (",", ":"), "ensure_ascii": False}]))
def test_a_value_in_pieces_is_spelt_as_it_would_be_whole(value, options):
    encoder = json.JSONEncoder(**options)
    with mock.patch.object(pieces, "_PIECE", 2):
        assert "".join(pieces.spelt(value, encoder)) == encoder.encode(value)
