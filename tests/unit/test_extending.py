"""A dialect, a framer, a form and a bridge, all made up, each added from outside with one line."""

import json
from dataclasses import replace

import pytest

from reasoning_relay.core.bridges import BRIDGES, Bridge
from reasoning_relay.core.bridges.chat import ChatWriter
from reasoning_relay.core.dialects import DIALECTS, Dialect
from reasoning_relay.core.dialects.base import Assembler, Form, Rewriter
from reasoning_relay.core.dialects.chat.forms import FORMS
from reasoning_relay.core.dialects.chat.forms.base import ChatForm
from reasoning_relay.core.model import Message, Reply, Thought, by_form, text_of
from reasoning_relay.core.rules import parsers
from reasoning_relay.core.rules.keys import Key
from reasoning_relay.core.rules.reader import idle_keys
from reasoning_relay.core.wire.framers import Framer
from reasoning_relay.fixtures.exchanges import body_of
from reasoning_relay.fixtures.format import read_fixture
from reasoning_relay.fixtures.replay import replay
from reasoning_relay.web.reply import reply_text
from reasoning_relay.web.transcript import transcript
from tests.support.bench import Bench, rule_book
from tests.support.loops import capture, record
from tests.support.wire import assistant, deltas, joined, user

SHOUT = Key("shout", parsers.flag, False, "Send musings in capitals.")


class Bars(Framer):
    """Events that each end in a bar."""

    looks_like_json = True

    def split(self, data):
        *frames, self._partial = (self._partial + data).split(b"|")
        return [bytes(frame) + b"|" for frame in frames]

    def event(self, frame):
        return json.loads(frame[:-1]) if frame.endswith(b"|") else None

    def frame(self, event):
        return json.dumps(event).encode() + b"|"


class Musing(Form):
    name = "musing"

    def thought(self, original):
        return Thought(self.name, original, original)


class Listener(Assembler):
    def __init__(self, policy):
        super().__init__(policy)
        self.heard = {"says": "", "musing": ""}

    def add(self, event):
        self.heard = {key: text + event.get(key, "") for key, text in self.heard.items()}
        self.ended = "over" in event
        return self.ended

    def replies(self):
        return [Reply(self.heard["says"], [], by_form(Musing().thought(self.heard["musing"])))]


class Parley(Dialect):
    name, endpoint, history_key = "parley", "/parley", "lines"
    forms, keys, framer, streamed_texts = [Musing()], [SHOUT], Bars, ["says", "musing"]

    def read(self, body, policy):
        def thoughts(line):
            return by_form(Musing().thought(line["musing"])) if "musing" in line else {}

        return [Message(x["who"], at, at + 1, x["says"], thoughts=thoughts(x)) for at, x in enumerate(body["lines"])]

    def write(self, items, message, thoughts, policy):
        return [items[0] | {"musing": text_of(thoughts).upper() if policy[SHOUT] else text_of(thoughts)}]

    def assembler(self, policy):
        return Listener(policy)


class Interpreter(Rewriter):
    def __init__(self, body, created):
        self.chat = ChatWriter(body, created)

    def event(self, event):
        return self.chat.close() if "over" in event else [self.chat.chunk({"content": event.get("says", "")})]

    def whole(self, body):
        return self.chat.completion_of([self.chat.chunk({"content": body["says"]})], "stop", {})


class ToParley(Bridge):
    provider_dialect, translator = Parley(), Interpreter

    def applies(self, body, policy):
        return True

    def translate_request(self, body, policy):
        return {"stream": True, "lines": [{"who": m["role"], "says": m["content"]} for m in body["messages"]]}, []

    def readdress(self, request, policy):
        return replace(request, target="/parley")


class Asides(ChatForm):
    name, streamed_texts = "asides", ("aside",)

    def thought(self, original):
        return Thought(self.name, original, "".join(entry["aside"] for entry in original))

    def assemble(self, draft, policy):
        return [{"aside": self.thought(draft.entries(self.name)).text}] if self.name in draft.pieces else None


URL = "http://llm.test/parley"
LINES = [{"who": "user", "says": "Well?"}, {"who": "assistant", "says": "Yes."}, {"who": "user", "says": "Why?"}]
STREAM = [b'{"musing": "The word is zzy"}|{"mus', b'ing": "zx."}|', b'{"says": "Yes."}|{"over": 1}|']


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(DIALECTS, "parley", ToParley.provider_dialect)
    monkeypatch.setitem(BRIDGES, "parley", ToParley())
    monkeypatch.setitem(FORMS, "asides", Asides())


def recorded(tmp_path, captures, rules=""):
    """The captures after a redacted recording, which must replay."""
    fixture = read_fixture(record(tmp_path / "made-up.flow.json", captures, "zzyzx"))
    assert "zzy" not in (tmp_path / "made-up.flow.json").read_text()
    assert replay(fixture, rule_book(rules), "made-up")[1] == []
    return fixture.captures


def test_a_dialect_is_restored_redacted_replayed_and_shown(tmp_path):
    bench = Bench()
    first, second = (capture(bench, URL, {"stream": True, "lines": LINES[:end]}, STREAM) for end in (1, 3))
    assert body_of(second.forwarded)["lines"][1]["musing"] == "The word is zzyzx."
    first, second = recorded(tmp_path, [first, second])
    dialect = DIALECTS[second.report.dialect]
    assert "RESTORED 18 B as musing" in transcript(dialect.read(body_of(second.forwarded), None), "", second.report, 99)
    assert "reasoning   The word is " in reply_text(dialect, first.policy, b"".join(first.outcome.chunks), None)


def test_its_rule_key_is_parsed_applied_and_checked():
    bench = Bench("rules: [{shout: yes}, {match: {path: /api/chat}, shout: yes}]")
    bench.send({"lines": LINES[:1]}, STREAM, url=URL)
    assert bench.send({"lines": LINES}, url=URL).body["lines"][1]["musing"] == "THE WORD IS ZZYZX."
    assert [[key for key, _ in idle_keys(rule, bench.book)] for rule in bench.book.user.rules] == [[], ["shout"]]


def test_a_bridge_to_it_is_picked_by_name(tmp_path):
    rules, history = "rules: [{bridge: parley}]", [user("Well?"), assistant("Yes."), user("Why?")]
    bench = Bench(rules)
    first, second = (capture(bench, bench.url, {"messages": history[:end]}, STREAM) for end in (1, 3))
    assert joined(first.outcome.delivered.body, "content") == "Yes."
    assert (second.forwarded.path, body_of(second.forwarded)["lines"][1]["musing"]) == ("/parley", "The word is zzyzx.")
    recorded(tmp_path, [first, second], rules)
    whole = bench.chat([user("And whole?")], b'{"says": "Whole.", "over": 1}')
    assert json.loads(whole.delivered.body)["choices"][0]["message"]["content"] == "Whole."


def test_a_form_is_restored_redacted_and_can_be_stripped(tmp_path):
    bench, history = Bench(), [user("Well?"), assistant("Yes."), user("Why?")]
    stream = deltas({"asides": [{"aside": "zzy"}]}, {"asides": [{"aside": "zx"}]}, {"content": "Yes."})
    captures = [capture(bench, bench.url, {"messages": history[:end]}, stream) for end in (1, 3)]
    sent = body_of(captures[1].forwarded)["messages"]
    assert sent[1] == assistant("Yes.", asides=[{"aside": "zzyzx"}])
    assert Bench("rules: [{strip: asides}]").chat(sent).body["messages"] == history
    recorded(tmp_path, captures)
