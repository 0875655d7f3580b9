"""`reasoning_record` in a real mitmdump."""

import base64
import gzip
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from reasoning_relay.fixtures.exchanges import body_of
from reasoning_relay.fixtures.format import read_fixture
from reasoning_relay.fixtures.replay import replay
from tests.support.bench import rule_book
from tests.support.loops import KINDS, loop
from tests.support.proxy import ROOT, cli, until
from tests.support.upstream import Answer
from tests.support.wire import (
    CHAT,
    DONE,
    OPEN_WEBUI,
    assistant,
    chat_body,
    chat_stream,
    error,
    event,
    long_thought,
    user,
)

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
        files.append(list(now.captures))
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
        yield from steps.streams[1][:2]  # the role alone would be held back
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


def test_the_pattern_in_the_docs_gets_through_an_image_ciphertext_and_hex(start_proxy, upstream, folder):
    pattern = re.search("reasoning_redact=(.*?@.*?)'", (ROOT / "docs" / "fixtures.md").read_text())[1]
    proxy = start_proxy(via=upstream, reasoning_record=folder, reasoning_redact=pattern)
    image = {"type": "input_image", "image_url": "data:image/png;base64," + "A" * 2_000_000}
    question = [{"type": "input_text", "text": "Write to ada@example.org."}, image]
    steps = loop("responses", question=question, result="0f" * 200_000 + " bob@example.org")
    steps.streams = [[chunk.replace(b"c2lnbmVk", b"gAAA" * 4000) for chunk in one] for one in steps.streams]
    steps.through(proxy, upstream)
    proxy.stop()
    assert outcomes(replayed(folder)[0]) == [[], ["restored"]]
    assert "@example.org" not in next(folder.iterdir()).read_text()


def test_a_pattern_that_never_ends_holds_up_no_chat(start_proxy, upstream, folder):
    proxy = start_proxy(via=upstream, reasoning_record=folder, reasoning_redact="(a+)+b")
    loop(question="a" * 100).through(proxy, upstream, steps=[0])
    loop().through(proxy, upstream)
    assert "was not written" not in proxy.log
    proxy.await_log("the patterns of reasoning_redact took over 10 s")
    proxy.stop()
    assert list(map(outcomes, replayed(folder))) == [[[], ["restored"]]]


def test_temporary_chats_and_background_tasks_are_not_recorded(start_proxy, upstream, folder):
    proxy = start_proxy(via=upstream, reasoning_record=folder)
    for chat in ("temporary:abc", "local:abc", "local", "saved"):
        headers = OPEN_WEBUI | {"X-OpenWebUI-Chat-Id": chat}
        loop(question=chat).through(proxy, upstream, headers, steps=[0])
        upstream.script(chat_body(assistant("A title")))
        assert proxy.chat(URL, [user("### Task:\nGenerate a concise title.")], headers, stream=False).status == 200
    proxy.stop()
    [[recorded]] = replayed(folder)
    assert body_of(recorded.sent)["messages"] == [user("saved")]


def test_one_request_twice_at_once_is_healed_twice_and_replays(start_proxy, upstream, folder):
    proxy, both = start_proxy(via=upstream, reasoning_record=folder), threading.Barrier(2, timeout=20)

    def respond(received):
        both.wait()
        return chat_stream("Hm.", "Healed.") if b"reasoning_content" in received.raw else Answer(DEMAND, 400)

    def ask(_):
        return proxy.chat(URL, [user("A"), assistant("B"), user("C")], {"X-OpenWebUI-Chat-Id": "1"}, follow=True).status

    upstream.respond = respond
    with ThreadPoolExecutor(2) as clients:
        assert list(clients.map(ask, range(2))) == [200, 200]
    proxy.stop()
    assert [made.outcome.status for made in replayed(folder)[0]] == [400, 400, 200, 200]


def test_an_error_that_opened_a_stream_and_was_healed_replays(start_proxy, upstream, folder):
    proxy = start_proxy(via=upstream, reasoning_record=folder)
    upstream.script(Answer([event(json.loads(DEMAND)), DONE]), chat_stream("Hm.", "Healed."))
    assert proxy.chat(URL, [user("A"), assistant("B"), user("C")], follow=True).status == 200
    proxy.stop()
    [[refused, retried]] = replayed(folder)
    assert (refused.outcome.status, refused.outcome.delivered.status, outcomes([retried])) == (200, 307, [["filled"]])


@pytest.mark.parametrize("starts_mid_chat", [False, True])
def test_thoughts_that_were_brought_edited_or_deleted_replay(start_proxy, upstream, folder, starts_mid_chat):
    proxy = start_proxy(via=upstream, **({} if starts_mid_chat else {"reasoning_record": folder}))
    brought = {"kept": long_thought("kept"), "edited": long_thought("something else"), "deleted": None}

    def ask(chat, *later):
        upstream.script(chat_stream(long_thought("later" if later else chat), "Answer."))
        assert proxy.chat(URL, [user(chat), *later], OPEN_WEBUI | {"X-OpenWebUI-Chat-Id": chat}).status == 200

    for chat in brought:
        ask(chat)
    if starts_mid_chat:
        proxy.stop()
        proxy = start_proxy(via=upstream, reasoning_record=folder)
    for chat, thought in brought.items():
        ask(chat, assistant("Answer.", **({"reasoning_content": thought} if thought else {})), user("More."))
    proxy.stop()
    last = [captures[-1] for captures in replayed(folder)]
    assert [body_of(made.forwarded)["messages"][1].get("reasoning_content") for made in last] == [*brought.values()]


def test_a_recording_is_redacted_afterwards(start_proxy, upstream, folder, tmp_path):
    proxy = start_proxy(via=upstream, reasoning_record=folder)
    loop("bridged", thought="The word is zzyzx.", result="zzyzx").through(proxy, upstream)
    proxy.stop()
    ran = cli("redact", "--pattern", "zzyzx", *folder.iterdir(), tmp_path / "copy.flow.json")
    assert ran.returncode == 0 and "zzy" not in (tmp_path / "copy.flow.json").read_text()


def test_a_damaged_file_is_left_alone_and_the_chat_goes_on(start_proxy, upstream, folder):
    steps, proxy = loop(), start_proxy(via=upstream, reasoning_record=folder)
    steps.through(proxy, upstream, steps=[0])
    (path,) = until(lambda: list(folder.glob("*.flow.json")), "the file")
    path.write_text(json.dumps({"mine": True}))
    steps.through(proxy, upstream, steps=[1])
    proxy.await_log("was not written")
    assert json.loads(path.read_text()) == {"mine": True}
