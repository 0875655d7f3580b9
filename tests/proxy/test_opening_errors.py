"""A stream's headers go with its first bytes, so that an error which opens it can still get a status."""

import json
import shutil
import subprocess
import threading
from contextlib import closing

import pytest

from tests.support.upstream import Answer, held
from tests.support.wire import CHAT, DONE, assistant, chat_stream, error, event, joined, responses_stream, typed, user

GPT = "https://api.openai.com" + CHAT
CREATED = typed({"type": "response.created", "response": {"id": "resp_1"}})
SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Fine."}]}
MISSING = error("The `reasoning_content` in the thinking mode must be passed back to the API.")


@pytest.mark.parametrize("url", [GPT, "/" + GPT])
def test_a_rate_limit_on_the_bridge_is_a_429_although_the_provider_keeps_the_stream_open(shared, url):
    (proxy, upstream), gate = shared, threading.Event()
    limited = typed({"type": "error", "code": "rate_limit_exceeded", "message": "Rate limit reached."})
    upstream.script(Answer(held(CREATED + limited, [], gate)))
    got = proxy.chat(url, [user("a")], model="gpt-5-pro")
    gate.set()
    assert (got.status, json.loads(got.body)["error"]["message"]) == (429, "Rate limit reached.")
    assert got.headers["content-type"] == "application/json" and len(upstream.received) == 1


def test_no_token_waits_for_that(shared):
    (proxy, upstream), gate = shared, threading.Event()
    stream = responses_stream(SAID)
    upstream.script(Answer(held(stream[:3], stream[3:], gate)))
    with closing(proxy.open(GPT, {"model": "gpt-5-pro", "stream": True, "messages": [user("a")]})) as connection:
        response, body = connection.getresponse(), b""
        while not joined(body, "content"):
            body += response.readline()
        assert joined(body, "content") == "Fin"
        gate.set()
        assert joined(body + response.read(), "content") == "Fine."


@pytest.mark.parametrize("way", ["", "/"], ids=["by proxy", "by base URL"])
@pytest.mark.parametrize("opening", [[], chat_stream()[:1]], ids=["at once", "after the role"])
def test_a_refusal_that_opens_a_plain_stream_heals_unseen(shared, way, opening):
    (proxy, upstream), url = shared, f"{way}http://llm.test{CHAT}"
    history = [user(f"opening {way} {len(opening)}"), assistant("b"), user("c")]
    upstream.script(Answer([*opening, event(json.loads(MISSING)), DONE]), Answer(stream := chat_stream("R", "Fine.")))
    refused = proxy.chat(url, history)
    assert (refused.status, refused.headers["location"]) == (307, url if way else CHAT)
    assert refused.headers["connection"] == "close"  # or the retry would wait for the provider to end the old stream
    assert proxy.chat(url, history).body == b"".join(stream) and b"reasoning_content" in upstream.received[1].raw


def test_a_stream_that_breaks_before_it_has_begun_is_explained(shared):
    proxy, upstream = shared
    upstream.script(Answer(CREATED, cut=True))
    got = proxy.chat(GPT, [user("a")], model="gpt-5-pro")
    assert got.status == 502 and "ended with no valid answer" in json.loads(got.body)["error"]["message"]


def test_an_empty_stream_still_has_its_headers(shared):
    proxy, upstream = shared
    upstream.script(Answer([]))
    got = proxy.chat("http://llm.test" + CHAT, [user("a")])
    assert (got.status, got.body) == (200, b"")


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_curl_fails_with_the_providers_status_and_then_passes(shared):
    proxy, upstream = shared
    upstream.respond = lambda got: chat_stream() if b"reasoning_content" in got.raw else Answer(MISSING, 400)
    body = json.dumps({"model": "m", "stream": True, "messages": [user("curl"), assistant("b"), user("c")]})
    command = ["curl", "--silent", "--fail", "--noproxy", "*", "--header", "Content-Type: application/json"]
    command += ["--data", body, f"http://127.0.0.1:{proxy.port}/http://llm.test{CHAT}"]
    assert [subprocess.run(command, capture_output=True).returncode for _ in range(2)] == [22, 0]
    assert len(upstream.received) == 2
