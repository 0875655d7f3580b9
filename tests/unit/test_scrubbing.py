"""What stays out of a fixture, and that it replays all the same."""

import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reasoning_relay.core.exchange import Capture
from reasoning_relay.fixtures import scrub_stream
from reasoning_relay.fixtures.exchanges import body_of
from reasoning_relay.fixtures.format import read_fixture
from reasoning_relay.fixtures.replay import replay
from tests.support.bench import Bench, rule_book
from tests.support.loops import KINDS, capture, loop, record
from tests.support.wire import DONE, OPEN_WEBUI, chat_stream, delta, deltas, error, event, events_of, joined, user


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("scrubbed") / "a.flow.json"


def readable(path):
    """All that a patient reader gets from the file: its text, and each stream's pieces put together."""

    def strings(value, key):
        if isinstance(value, dict):
            return [text for name, inner in value.items() for text in strings(inner, name)]
        return [text for inner in value for text in strings(inner, key)] if isinstance(value, list) else [(key, value)]

    texts = {"file": path.read_text()}
    for made in read_fixture(path).captures:
        for body in (b"".join(made.outcome.chunks), made.outcome.delivered.body if made.outcome.delivered else b""):
            events = [json.loads(line[line.index(b"{") :]) for line in body.splitlines() if b"{" in line]
            for key, text in strings(events, ""):
                texts[key] = texts.get(key, "") + str(text)
    return "\n".join(texts.values())


def replayed(path):
    now, differences = replay(read_fixture(path), rule_book(), "a")
    assert differences == []
    return [verdict.action for verdict in now.captures[-1].report.verdicts]


def jwt(name):
    claims = json.dumps({"sub": f"id-of-{name}", "email": f"{name}@example.org"})
    return f"e30.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.c2ln"


@pytest.mark.parametrize("kind", KINDS)
def test_headers_are_kept_by_allow_list(kind, path):
    headers = {
        "Authorization": "Bearer sk-hunter2-0123",
        "Cookie": "session=hunter2",
        "X-Custom": "hunter2",
        "X-OpenWebUI-User-Name": "Ada hunter2",
        "X-OpenWebUI-User-Email": "hunter2@example.org",
        "X-OpenWebUI-Chat-Id": "chat-hunter2",
        "Content-Type": "application/json",
    }
    steps = loop(kind)
    steps.url += "?key=hunter2&api-version=2025-01-01"
    record(path, steps.captures(headers=headers))
    sent = read_fixture(path).captures[0].sent
    assert "hunter2" not in path.read_text()
    assert sent.headers.pop("user-agent") == "aiohttp"  # replay must know that it was Open WebUI
    assert set(sent.headers) == {"authorization", "content-type", "x-openwebui-user-id", "x-openwebui-chat-id"}
    assert "api-version=2025-01-01" in sent.target
    assert replayed(path) == ["restored"]


@pytest.mark.parametrize(
    ("name", "spell"),
    [("X-OpenWebUI-User-Jwt", jwt), ("X-OpenWebUI-User-Email", str), ("Authorization", "Bearer {}".format)],
)
@pytest.mark.parametrize(("second", "outcome"), [("alice", "restored"), ("bobby", "missed")])
def test_pseudonyms_keep_people_apart(name, spell, second, outcome, path):
    steps, bench = loop(), Bench()
    people = zip(steps.bodies, steps.streams, ("alice", second), strict=True)
    record(path, [capture(bench, steps.url, body, stream, {name: spell(who)}) for body, stream, who in people])
    assert spell("alice") not in path.read_text() and "alice" not in path.read_text()
    assert replayed(path) == [outcome]


def test_a_key_that_the_traffic_quotes_is_hidden_without_a_pattern(path):
    record(path, loop(answer="Your key sk-shared is fine.").captures())
    assert "sk-shared" not in readable(path) and "is fine" in readable(path)


_AROUND = st.text('ab "\\\n{}:é😀', max_size=7)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=20)
@given(before=_AROUND, after=_AROUND, ascii=st.booleans(), cut=st.integers(1, 200))
def test_a_secret_is_hidden_wherever_events_and_chunks_cut_it(kind, path, before, after, ascii, cut):
    text = f"x{before}ZQ-émile-QZ{after}x"
    steps = loop(kind, text, text, {"to": text, "n": [text]}, json.dumps({"found": text}), text, ascii)
    bodies = map(b"".join, steps.streams)
    steps.streams = [[body[at : at + cut] for at in range(0, len(body), cut)] for body in bodies]
    assert "mile" in readable(record(path, steps.captures()))
    assert "mile" not in readable(record(path, steps.captures(), "ZQ-émile-QZ"))
    assert replayed(path) == ["restored"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("arguments", "pattern", "secret"),
    [({"pin": 73519402}, r"\b73\d{6}\b", "73519402"), ({"token": "ghp_zzyzx"}, r"ghp_\S+", "zzyzx")],
)
def test_arguments_stay_json(kind, arguments, pattern, secret, path):
    record(path, loop(kind, arguments=arguments).captures(), pattern)
    assert secret not in readable(path)
    assert replayed(path) == ["restored"]


def test_arguments_that_are_not_json_are_redacted_too(path):
    steps = loop()
    steps.bodies[1]["messages"][1]["tool_calls"][0]["function"]["arguments"] = "{'to': 'zzyzx'}"
    assert "zzyzx" not in readable(record(path, steps.captures(), "zzyzx"))


def scrubbed(path, chunks, *patterns):
    body = {"model": "m", "stream": True, "messages": [user("Hello.")]}
    return read_fixture(record(path, [capture(Bench(), None, body, chunks)], *patterns)).captures[0]


def test_a_stream_that_repeats_its_text_gives_away_no_beginning(path):
    text = "The word is zzyzx."
    made = scrubbed(path, deltas(*({"reasoning": text[:end]} for end in range(1, len(text) + 1))), "zzyzx")
    assert "The word is " in joined(b"".join(made.outcome.chunks), "reasoning") and "zz" not in readable(path)


def test_logprobs_go_when_they_would_spell_a_secret(path):
    pieces = [{"delta": {"content": piece}, "logprobs": {"content": [{"token": piece}]}} for piece in ("zzy", "zx")]
    chunks = [event({"choices": [piece]}) for piece in pieces]
    assert events_of(b"".join(scrubbed(path, chunks).outcome.chunks))[0]["choices"][0]["logprobs"]
    scrubbed(path, chunks, "zzyzx")
    assert "zzy" not in readable(path)


def test_what_holds_no_secret_keeps_its_bytes(path):
    chunks = chat_stream("Nothing to hide.", "None.")
    made = scrubbed(path, chunks, "zzyzx")
    assert made.outcome.chunks == chunks and body_of(made.sent)["messages"] == [user("Hello.")]


@pytest.mark.parametrize(
    "chunks",
    [
        deltas(*({"content": piece} for piece in ["A ", "zz", "yz", "x", "."])),
        [delta({"content": "zz"}), delta({"content": "y"}), b": ping\n\n", *deltas({"content": "z"}, {"content": "x"})],
        [
            delta({"content": piece}, index=index)
            for both in ("z1", "z2", "y3", "zx")
            for index, piece in enumerate(both)
        ]
        + [delta({"content": "x"})],
        deltas(*({"content": [{"type": "text", "text": one} for one in two]} for two in ("zz", "yz", "x."))),
        [*(event({"note": note, "choices": [{"delta": {"content": "."}}]}) for note in ("a", "zzyzx", "b")), DONE],
    ],
)
def test_a_secret_is_not_overlooked_in_a_run_of_like_events(path, chunks):
    assert scrubbed(path, chunks).outcome.chunks == chunks
    assert scrubbed(path, chunks, r"\bzzyzx\b").outcome.chunks != chunks


def test_a_long_stream_with_nothing_to_hide_is_not_parsed_event_by_event(path, monkeypatch):
    parsed, frames_of = [], scrub_stream.frames_of
    monkeypatch.setattr(scrub_stream, "frames_of", lambda body, kind: parsed.append(body) or frames_of(body, kind))
    turn = Bench().chat([user("a")], chat_stream("Think it over. " * 200, "Done."), headers=OPEN_WEBUI)
    record(path, [Capture.of(turn.exchange, turn.outcome)], "zzyzx")
    assert 0 < b"".join(parsed).count(b"data:") < 20


ENCODED = "QUJD/zzyzx+" * 20


@pytest.mark.parametrize(
    "holder",
    [
        {"content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + ENCODED}}]},
        {"content": [{"type": "image", "source": {"type": "base64", "data": ENCODED}}]},
        {"content": f"See ![](data:image/png;base64,{ENCODED}) here."},
        {"images": [ENCODED]},
    ],
)
def test_patterns_do_not_reach_into_an_image(path, holder):
    steps = loop(result="zzyzx")
    steps.bodies[0]["messages"][0] |= holder
    steps.bodies.insert(0, steps.bodies[0] | {"messages": [user("Hello.") | {key: ["a"] for key in holder}]})
    steps.streams.insert(0, chat_stream())
    last = read_fixture(record(path, steps.captures(), "zzyzx")).captures[-1]
    assert ENCODED.encode() in last.sent.body and "zzyzx" not in readable(path).replace(ENCODED, "")


@pytest.mark.parametrize("kind", ["responses", "messages", "bridged"])
@pytest.mark.parametrize("first", [0, 1])
def test_patterns_do_not_reach_into_ciphertext(path, kind, first):
    steps = loop(kind)
    steps.streams = [[chunk.replace(b"c2lnbmVk", ENCODED.encode()) for chunk in one] for one in steps.streams]
    last = read_fixture(record(path, steps.captures()[first:], "zzyzx")).captures[-1]
    assert ENCODED.encode() in last.forwarded.body and replayed(path) == ["restored"]


@pytest.mark.parametrize(
    "holder",
    [{"content": ENCODED}, {"data": "zzyzx"}, {"content": f"BEGIN data:image/png;base64,{'A' * 200} zzyzx END"}],
)
def test_patterns_reach_what_only_looks_like_ciphertext_or_stands_around_it(path, holder):
    steps = loop()
    steps.bodies[0]["messages"][0] |= holder
    assert "zzyzx" not in readable(record(path, steps.captures(), "BEGIN.*END|^zzyzx|/zzyzx"))


@pytest.mark.parametrize("wrap", [lambda text: b"data: " + error(text) + b"\n\n", str.encode], ids=["event", "page"])
def test_an_error_gives_away_no_cookie_and_no_address(path, wrap):
    body = {"model": "m", "stream": True, "messages": [user("Hello.")]}
    headers = {"Cookie": "a=hunter2-cookie; b=1", "X-OpenWebUI-User-Email": "hunter2@example.org"}
    quoting = wrap("hunter2-cookie is not for hunter2@example.org")
    record(path, [capture(Bench(), None, body, [quoting], headers)])
    assert "hunter2" not in readable(path) and "is not for" in readable(path)


def test_a_gateways_key_that_is_pasted_into_the_chat_stays_out(path):
    body = {"model": "m", "stream": True, "messages": [user("Is hunter2-gateway right for anthropic?")]}
    headers = {"X-Portkey-Api-Key": "hunter2-gateway", "X-Portkey-Provider": "anthropic"}
    record(path, [capture(Bench(), None, body, chat_stream("R"), headers)])
    assert "hunter2" not in readable(path) and "right for anthropic" in readable(path)
