"""A real mitmweb, through the API that its page uses."""

import gzip
import json
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, IncompleteRead

import pytest

from reasoning_relay.fixtures.format import read_fixture
from tests.support.loops import ANSWER, KINDS, QUESTION, RESULT, THOUGHT, loop, record
from tests.support.proxy import BIN, WEB_PASSWORD, Proxy, cli, listening, until
from tests.support.upstream import Answer
from tests.support.web import command, flows, view
from tests.support.wire import CHAT, assistant, chat_body, chat_stream, error, reasoning_in, user

URL = "http://llm.test" + CHAT
DEMAND = error("The `reasoning_content` in the thinking mode must be passed back to the API.")
CENSUS = """
import gc
from mitmproxy import command

@command.command("census")
def census(kind: str) -> str:
    gc.collect()
    return str(sum(type(thing).__name__ == kind for thing in gc.get_objects()))
"""


@pytest.fixture
def proxy(start_proxy, upstream):
    return start_proxy(via=upstream, web=True)


def rows(proxy):
    return [
        (
            re.sub(r"^loop \w{4} · | · (model-a|strict|claude[\w-]*|demo[\w-]*|a.flow.json)", "", flow["comment"]),
            flow["marked"],
        )
        for flow in flows(proxy)
    ]


def test_a_loop_reads_the_same_in_every_dialect(proxy, upstream):
    for kind in KINDS:
        steps = loop(kind)
        steps.through(proxy, upstream)
        first, second = flows(proxy)[-2:]
        assert rows(proxy)[-2:] == [("step 1 · calls lookup", ""), ("step 2 · restored 1", "")]
        assert all(text in view(proxy, second) for text in (QUESTION, "RESTORED", THOUGHT, RESULT)), kind
        assert json.loads(view(proxy, second, name="As the client sent it")) == steps.bodies[1]
        assert all(text in view(proxy, second, "response") for text in ("first token after", THOUGHT, ANSWER)), kind
        assert proxy.web("GET", f"/flows/{first['id']}/response/content.data") == b"".join(steps.streams[0])


def test_trouble_is_marked(proxy, upstream):
    stream, history = chat_stream("Let me think.", "Done."), [user("A"), assistant("B"), user("C")]
    upstream.script(stream, Answer(DEMAND, 400), stream, Answer(error("no"), 401), Answer(stream[:3], cut=True), stream)
    proxy.chat(URL, history)
    proxy.chat(URL, history, model="strict", follow=True)
    proxy.chat(URL, [user("D")])
    with pytest.raises(IncompleteRead):
        proxy.chat(URL, [user("E")])
    proxy.send(URL, b"not JSON")
    upstream.respond = lambda _: 1 / 0  # hangs up
    proxy.chat(URL, [user("G")])
    assert rows(proxy) == [
        ("step 2 · lost 1", "🔶"),
        ("step 2 · lost 1 · refused, healing", "🩹"),
        ("step 2 · lost 1 · healed retry · filled 1", "🩹"),
        ("step 1 · refused with 401: no", "❌"),
        ("step 1 · reply broke off", "❌"),
        ("not relayed", "🔶"),
        ("step 1 · no response", "❌"),
    ]
    cut = view(proxy, flows(proxy)[4], "response")
    assert cut.startswith("INTERRUPTED") and cut.endswith("reasoning   Let me")
    assert view(proxy, flows(proxy)[5]).startswith("This request cannot be read: ")


def test_compressed_and_repaired_responses_are_read(proxy, upstream):
    stream, whole = b"".join(chat_stream("Hm \\ud83d.", "Yes.")), chat_body(assistant("<think>Hm \ud83d.</think>Yes."))
    zipped = {"Content-Encoding": "gzip"}
    upstream.script(Answer([gzip.compress(stream)], headers=zipped), Answer(gzip.compress(whole), headers=zipped))
    proxy.chat(URL, [user("A")])
    proxy.chat(URL, [user("B")], stream=False)
    assert [view(proxy, flow, "response").split("\n\n")[1] for flow in flows(proxy)] == [
        "reasoning   Hm \\ud83d.\ntext        Yes."
    ] * 2
    assert view(proxy, flows(proxy)[0], "response", "raw") == stream.decode()


def test_an_edited_request_goes_out_as_edited_and_teaches_only_that(proxy, upstream):
    proxy.web("PUT", "/options", {"intercept": "~q"})
    upstream.script(chat_stream("About dogs.", "Yes."))
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(proxy.chat, URL, [user("Cats?")])
        (flow,) = flows(proxy)
        edited = {"model": "model-a", "stream": True, "messages": [user("Dogs?")]}
        proxy.web("PUT", f"/flows/{flow['id']}", {"request": {"content": json.dumps(edited)}})
        proxy.web("PUT", "/options", {"intercept": None})
        proxy.web("POST", f"/flows/{flow['id']}/resume")
        assert sending.result().status == 200
    assert upstream.received[0].body == edited
    assert rows(proxy) == [("step 1 · edited", "")] and view(proxy, flow).startswith("Edited by hand")
    assert "Cats?" in view(proxy, flow, name="As the client sent it")
    for question, expected in (("Cats?", None), ("Dogs?", "About dogs.")):
        proxy.chat(URL, [user(question), assistant("Yes."), user("Why?")])
        assert reasoning_in(upstream.received[-1].body) == [expected]


@pytest.mark.parametrize("kind", ["chat", "bridged"])
def test_replay_sends_the_same_bytes_and_teaches_nothing(kind, proxy, upstream):
    steps = loop(kind)
    steps.through(proxy, upstream)
    original = flows(proxy)[1]
    duplicate = {"id": proxy.web("POST", f"/flows/{original['id']}/duplicate").decode()}
    assert view(proxy, duplicate) == view(proxy, original)
    for flow in (original, duplicate):
        upstream.script(loop(kind, thought="A second opinion.").streams[1])
        count = len(upstream.received)
        proxy.web("POST", f"/flows/{flow['id']}/replay")
        until(lambda count=count: len(upstream.received) > count, "the replay")
        flows(proxy)
        assert upstream.received[-1].raw == upstream.received[1].raw
        assert "A second opinion." in view(proxy, flow, "response")
    assert len(upstream.received) == 4 and rows(proxy)[1:] == [("step 2 · restored 1 · replayed", "")] * 2
    proxy.send(steps.url, steps.bodies[1] | {"messages": [*steps.bodies[1]["messages"], assistant(ANSWER), user("?")]})
    assert upstream.received[-1].raw.count(THOUGHT.encode()) == 2


def test_replay_of_a_request_that_came_by_base_url_goes_to_its_provider(proxy, upstream):
    upstream.respond = lambda _: chat_stream()
    proxy.chat(f"/{URL}", [user("a")])
    proxy.web("POST", f"/flows/{flows(proxy)[0]['id']}/replay")
    until(lambda: len(upstream.received) == 2, "the replay")
    assert flows(proxy)[0]["response"]["status_code"] == 200
    assert [(received.host, received.target) for received in upstream.received] == [("llm.test", CHAT)] * 2


def test_the_list_is_bounded_and_what_leaves_it_is_freed(start_proxy, upstream, tmp_path):
    (tmp_path / "census.py").write_text(CENSUS)
    settings = {"reasoning_web_flows": 5, "reasoning_web_size": "1MB"}
    proxy = start_proxy("-s", tmp_path / "census.py", via=upstream, web=True, **settings)
    released = threading.Event()

    def slow():
        yield b": waiting\n\n"
        released.wait(60)
        yield from chat_stream("Hm.", "At last.", size=99)

    upstream.script(slow())
    with closing(proxy.open(URL, {"model": "m", "stream": True, "messages": [user("Slow.")]})) as running:
        response = running.getresponse()
        upstream.respond = lambda _: chat_stream("Hm.", "Yes.")
        for number in range(20):
            proxy.chat(URL, [user(f"Question {number}")])
        released.set()
        assert b"At last." in response.read()
    assert len(flows(proxy)) == 5 and "Question 19" in view(proxy, flows(proxy)[-1])
    for _ in range(5):
        proxy.chat(URL, [user("x" * 200_000)])
    assert len(flows(proxy)) == 2  # each holds the client's body and the forwarded one
    for kind, count in (("HTTPFlow", "2"), ("Capture", "2"), ("Exchange", "0")):
        until(lambda kind=kind, count=count: command(proxy, "census", kind) == count, f"{count} of {kind}")
    proxy.web("POST", "/clear")
    until(lambda: command(proxy, "census", "Capture") == "0", "a cleared list to be freed")


def test_authentication_stays_on(start_proxy, upstream):
    proxy = start_proxy(via=upstream, web=True)
    loop().through(proxy, upstream)
    for path in ("/", "/flows", f"/flows/{flows(proxy)[1]['id']}/request/content/auto.json"):
        with closing(HTTPConnection("127.0.0.1", proxy.web_port)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            assert response.status == 403 and THOUGHT.encode() not in response.read()


def test_save_writes_the_whole_conversation_of_the_open_flow(proxy, upstream, tmp_path):
    loop("ollama").through(proxy, upstream)
    loop("bridged").through(proxy, upstream)
    *_, opened, last = flows(proxy)
    proxy.web("POST", f"/flows/{last['id']}/duplicate")
    view(proxy, opened)
    name = opened["comment"].split()[1]
    for which, given, written in (("@focus", "a", "a.flow.json"), (name, "new/", f"new/{name}*.flow.json")):
        said = command(proxy, "reasoning.save", which, f"{tmp_path}/{given}")
        assert said.startswith(f"saving 2 exchanges of loop {name} to {tmp_path}")
        (path,) = until(lambda written=written: list(tmp_path.glob(written)), "the file")
        assert [made.sent.host for made in read_fixture(path).captures] == ["api.anthropic.com"] * 2
    assert cli("replay", path).returncode == 0
    assert "names 2 conversations" in command(proxy, "reasoning.save", "@all", tmp_path / "b")
    assert "names no conversation" in command(proxy, "reasoning.save", "0" * 9, tmp_path / "b")
    assert command(proxy, "reasoning.save", "@focus", path / "b").startswith("cannot write")


@contextmanager
def opened(tmp_path, *arguments):
    """A command that opens mitmweb."""
    page = Proxy(tmp_path, web=True)
    options = ["--web-port", page.web_port, "--no-web-open-browser", "--set", f"web_password={WEB_PASSWORD}"]
    line = [BIN / "reasoning-relay", *map(str, [*arguments, *options])]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as page.process:
        try:
            until(lambda: listening(page.web_port), "mitmweb", 60)
            yield page
        finally:
            page.stop()
    assert page.process.returncode == 0 and not listening(page.web_port)


def test_view_opens_a_fixture(tmp_path, confdir):
    path = record(tmp_path / "a.flow.json", loop("bridged").captures())
    with opened(
        tmp_path, "view", path, "--set", f"confdir={confdir}", "--set", f"reasoning_store={tmp_path}/a.db"
    ) as page:
        assert rows(page) == [("step 1 · calls lookup", ""), ("step 2 · restored 1", "")]
        assert "RESTORED" in view(page, flows(page)[1]) and ANSWER in view(page, flows(page)[1], "response")
    path.write_text("{")
    refused = cli("view", path)
    assert refused.returncode == 2 and "damaged" in refused.stderr


def test_the_demo_fails_directly_and_passes_through_the_relay(confdir):
    ran = cli("demo", "--set", f"confdir={confdir}")
    directly, through = ran.stdout.split("Through reasoning-relay")
    assert ran.returncode == 0 and "step 2: 400" in directly
    assert "step 3: 200" in through and "restored from step 2: The meeting is in Lisbon" in through


def test_the_demo_leaves_mitmweb_open_on_its_loop(tmp_path):
    with opened(tmp_path, "demo", "--web") as page:
        assert any("Ctrl-C" in line for line in page.process.stdout)
        assert [comment for comment, _ in rows(page)] == [
            "step 1 · calls calendar",
            "step 2 · restored 1 · calls forecast",
            "step 3 · restored 2",
        ]


def test_the_demo_says_so_if_mitmweb_cannot_start(upstream):
    ran = cli("demo", "--web", "--no-web-open-browser", "--web-port", upstream.server_port)
    assert ran.returncode == 2 and "Traceback" not in ran.stderr and "Ctrl-C" not in ran.stdout
