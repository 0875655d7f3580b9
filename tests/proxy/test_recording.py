"""`reasoning_record` in a real mitmdump."""

import base64
import gzip
import json
import threading

import pytest

from reasoning_relay.fixtures.format import read_fixture
from reasoning_relay.fixtures.replay import replay
from tests.support.bench import rule_book
from tests.support.loops import KINDS, loop
from tests.support.proxy import until
from tests.support.upstream import Answer
from tests.support.wire import CHAT, assistant, chat_body, chat_stream, error, user

URL = "http://llm.test" + CHAT
DEMAND = error("The `reasoning_content` in the thinking mode must be passed back to the API.")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "recorded"


def replayed(folder):
    """The captures of each file, oldest first. Every file must replay as it was recorded."""
    files = []
    for path in folder.glob("*.flow.json"):
        now, differences = replay(read_fixture(path), rule_book(), path.name)
        assert differences == []
        files.append(now.captures)
    return sorted(files, key=lambda captures: captures[0].sent.time)


def outcomes(captures):
    return [[verdict.action for verdict in made.report.verdicts] for made in captures]


def test_each_conversation_is_one_private_file(start_proxy, upstream, folder):
    proxy = start_proxy(via=upstream, reasoning_record=folder)
    loops = [loop(kind) for kind in KINDS]
    for step in (0, 1):
        for steps in loops:
            steps.through(proxy, upstream, steps=[step])
    proxy.stop()
    files = replayed(folder)
    assert [outcomes(captures) for captures in files] == [[[], ["restored"]]] * len(KINDS)
    assert b"reasoning_content" in files[-1][0].outcome.delivered.body and files[-1][0].forwarded.path == "/v1/messages"
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o600}
    assert folder.stat().st_mode & 0o777 == 0o700


def test_recording_is_off_by_default_and_can_begin_mid_chat(start_proxy, upstream, folder, tmp_path):
    steps, proxy = loop(), start_proxy(via=upstream)
    steps.through(proxy, upstream, steps=[0])
    proxy.stop()
    assert list(tmp_path.rglob("*.json")) == []
    proxy = start_proxy(via=upstream, reasoning_record=folder)
    steps.through(proxy, upstream, steps=[1])
    proxy.stop()
    assert list(map(outcomes, replayed(folder))) == [[["restored"]]]


def test_a_file_goes_on_after_a_restart_and_survives_a_kill(start_proxy, upstream, folder):
    steps, proxy = loop(), start_proxy(via=upstream, reasoning_record=folder)
    steps.through(proxy, upstream, steps=[0])
    proxy.stop()
    proxy = start_proxy(via=upstream, reasoning_record=folder)
    steps.through(proxy, upstream, steps=[1])
    until(lambda: len(replayed(folder)[0]) == 2, "the second exchange")
    killed = threading.Event()

    def unfinished():
        yield steps.streams[1][0]
        killed.wait(60)

    upstream.script(unfinished())
    connection = proxy.open(steps.url, steps.bodies[1])
    connection.getresponse().readline()
    proxy.process.kill()
    proxy.process.wait()
    killed.set()
    connection.close()
    assert list(map(outcomes, replayed(folder))) == [[[], ["restored"]]]


def test_awkward_responses_replay(start_proxy, upstream, folder):
    proxy = start_proxy(via=upstream, reasoning_record=folder)
    stream = b"".join(chat_stream("Ça va.", "Très bien 😀"))
    middle = stream.index("😀".encode()) + 2
    passed = threading.Event()

    def cut_inside_a_character():
        yield stream[:middle]
        assert passed.wait(10), "half an event was held back"
        yield stream[middle:]

    upstream.script(cut_inside_a_character())
    connection = proxy.open(URL, {"model": "m", "stream": True, "messages": [user("Ça va?")]})
    response = connection.getresponse()
    response.read(middle)
    passed.set()
    response.read()
    connection.close()

    upstream.script(Answer(DEMAND, 400), chat_stream("Hm.", "Healed."))
    assert proxy.chat(URL, [user("A"), assistant("B"), user("C")], follow=True, model="strict").status == 200
    upstream.script(chat_body(assistant("<think>Hm.</think>Repaired.")))
    assert b"reasoning_content" in proxy.chat(URL, [user("D")], stream=False).body
    upstream.script(Answer([gzip.compress(stream)], headers={"Content-Encoding": "gzip"}))
    proxy.chat(URL, [user("E")])
    upstream.script(Answer(error("slow down"), 429))
    proxy.chat("https://api.anthropic.com" + CHAT, [user("F")], model="claude-opus-4-6", reasoning_effort="low")
    upstream.script(Answer([stream[:middle]], cut=True))
    with pytest.raises(Exception, match="IncompleteRead"):
        proxy.chat(URL, [user("G")])
    proxy.await_log("cut short")
    proxy.stop()

    (split,), (refused, retried), (repaired,), (zipped,), (limited,), (cut,) = replayed(folder)
    assert split.outcome.chunks == [stream[:middle], stream[middle:]]
    assert (refused.outcome.status, refused.outcome.delivered.status, outcomes([retried])) == (400, 307, [["filled"]])
    assert b"<think>" in repaired.outcome.chunks[0] and b"<think>" not in repaired.outcome.delivered.body
    assert b"".join(zipped.outcome.chunks) == stream
    assert limited.outcome.status == 429
    assert (cut.outcome.clean, b"".join(cut.outcome.chunks)) == (False, stream[:middle])


def test_no_secret_reaches_the_file(start_proxy, upstream, folder):
    proxy = start_proxy(via=upstream, reasoning_record=folder, proxyauth="ada:hunter2", reasoning_redact=r"zzy\w+")
    login = base64.b64encode(b"ada:hunter2").decode()
    headers = {"Proxy-Authorization": f"Basic {login}", "Cookie": "a=hunter2", "Authorization": "Bearer sk-hunter2-01"}
    steps = loop(thought="The word is zzyzx.")
    steps.url += "?key=hunter2"
    steps.headers = {"Set-Cookie": "a=hunter2"}
    steps.through(proxy, upstream, headers)
    upstream.script(Answer(error("Incorrect API key: sk-hunter2-01"), 401))
    assert proxy.send(steps.url, steps.bodies[1], headers).status == 401
    proxy.stop()
    (path,) = folder.iterdir()
    assert [secret for secret in ("hunter2", login, "zzy") if secret in path.read_text()] == []
    assert outcomes(replayed(folder)[0]) == [[], ["restored"], ["restored"]]


def test_a_damaged_file_is_left_alone_and_the_chat_goes_on(start_proxy, upstream, folder):
    steps, proxy = loop(), start_proxy(via=upstream, reasoning_record=folder)
    steps.through(proxy, upstream, steps=[0])
    (path,) = until(lambda: list(folder.glob("*.flow.json")), "the file")
    path.write_text(json.dumps({"mine": True}))
    steps.through(proxy, upstream, steps=[1])
    proxy.await_log("was not written")
    assert json.loads(path.read_text()) == {"mine": True}
