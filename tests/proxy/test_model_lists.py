"""The label through a real mitmdump, and what the operator is told about a connection that takes none."""

import gzip
import json

import pytest

from tests.support.proxy import cli
from tests.support.upstream import Answer
from tests.support.wire import CHAT, JSON, OPEN_WEBUI, assistant, chat_stream, system, user

LISTING = b'{"data":  [{"id": "model-a"}]}'
LABELLED = {"data": [{"id": "model-a", "provider": "llama.cpp", "status": None}]}
ADVICE = "set its Provider to llama.cpp"


@pytest.mark.parametrize("url", ["http://llm.test", "https://api.deepseek.com", "/https://llm.test"])
@pytest.mark.parametrize(
    "answer",
    [
        Answer(LISTING),
        Answer([LISTING[:9], LISTING[9:]], headers={"Content-Type": JSON}),
        Answer(gzip.compress(LISTING), headers={"Content-Encoding": "gzip"}),
    ],
    ids=["whole", "chunked", "compressed"],
)
def test_open_webui_gets_the_label_by_proxy_and_by_base_url(shared, url, answer):
    proxy, upstream = shared
    upstream.script(answer)
    got = proxy.send(f"{url}/v1/models", headers=OPEN_WEBUI)
    assert got.json == LABELLED and "content-encoding" not in got.headers


def test_open_webui_gets_the_label_in_reverse_mode(start_proxy, upstream):
    upstream.script(Answer(LISTING))
    assert start_proxy("--mode", f"reverse:{upstream.url}").send("/v1/models", headers=OPEN_WEBUI).json == LABELLED


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [({}, LISTING, 200), (OPEN_WEBUI, LISTING, 401), (OPEN_WEBUI, LISTING[:-1], 200)],
    ids=["another client", "an error", "unreadable"],
)
def test_all_else_passes_as_the_same_bytes(shared, headers, body, status):
    proxy, upstream = shared
    upstream.script(Answer(body, status))
    got = proxy.send("http://llm.test/v1/models", headers=headers)
    assert (got.status, got.body) == (status, body)


def test_a_connection_that_brings_nothing_is_named_once_until_it_does(start_proxy, upstream):
    def ask(prompt, *earlier):
        upstream.script(Answer(chat_stream("R", "Hi.")))
        proxy.chat(f"http://llm.test{CHAT}", [system(prompt), user("a"), *earlier], OPEN_WEBUI)
        return cli("doctor", "--port", proxy.port)

    proxy = start_proxy(via=upstream)
    assert ask("Tea.").returncode == 0
    for prompt in ("Coffee.", "Milk."):
        doctor = ask(prompt, assistant("Hi."), user("b"))
    assert doctor.returncode == 1 and "PROBLEM: llm.test:80/v1 (model-a): Open WebUI did not send" in doctor.stdout
    assert proxy.log.count(ADVICE) == 1
    assert ask("Water.", assistant("Hi.", reasoning_content="R"), user("b")).returncode == 0
    assert json.loads(upstream.received[-1].raw)["messages"][2]["reasoning_content"] == "R"
    assert "model-a: restored 1" in proxy.log
