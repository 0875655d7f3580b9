import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reasoning_relay.core.wire import jsontext, limits
from reasoning_relay.core.wire.jsontext import Document, loads

KEYS = st.sampled_from(["a", "b", "c", '"', "é"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 300) | st.text('a"\\]},: \n😀', max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=12,
)
OBJECTS = st.dictionaries(KEYS, VALUES, max_size=4)


@given(OBJECTS, OBJECTS, st.sampled_from(["", " \n"]), st.booleans(), st.booleans())
def test_any_edit_renders_as_what_it_is(value, edited, space, is_ascii, is_large):
    with mock.patch.object(jsontext, "_LARGE", 0 if is_large else 2**30):
        document = Document(f"{space}{json.dumps(value, ensure_ascii=is_ascii)}{space}".encode())
    assert document.value == value and json.loads(document.render(edited)) == edited


@pytest.mark.parametrize("number", [b"NaN", b"1e400"])
def test_a_number_that_would_change_is_not_written(number):
    document = Document(b'{"a": %s}' % number)
    with pytest.raises(limits.Unreadable, match="cannot spell"):
        document.render(document.value)


@pytest.mark.parametrize(("sent", "added"), [("e", rb"\u00e9\ud83d"), ("é", "é".encode() + rb"\ud83d")])
@pytest.mark.parametrize("length", [1, 5_000_000])
def test_new_text_is_escaped_only_in_a_document_that_is_all_ascii(sent, added, length):
    document = Document(f'{{"a": "{sent * length}"}}'.encode())
    assert document.render(document.value | {"b": "é\ud83d"}).endswith(b'"b":"%s"}' % added)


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


@given(VALUES, st.sampled_from([{}, {"separators": (",", ":"), "ensure_ascii": False}]), st.sampled_from([2, 80]))
def test_a_value_in_pieces_is_spelt_as_it_would_be_whole(value, options, piece):
    encoder = json.JSONEncoder(**options)
    with mock.patch.multiple(jsontext, _PIECE=piece, _BATCH=2):
        assert "".join(jsontext.json_pieces(value, encoder)) == encoder.encode(value)
