"""mitmweb shows no secret, keeps its chats, and destroys nothing."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPException

import pytest

from tests.proxy.test_mitmweb import DEMAND, URL, opened
from tests.support.loops import loop, record
from tests.support.proxy import until
from tests.support.stores import health, metrics
from tests.support.upstream import Answer, held
from tests.support.web import command, flows, open_file, view
from tests.support.wire import TICKET, assistant, chat_stream, error, user

SECRETS = {
    "Authorization": "Bearer sk-secret-1",
    "Cookie": "id=secret-2",
    "X-OpenWebUI-User-Email": "secret-3@a.example",
}
SECRETS |= {"X-Forwarded-User": "secret-4@a.example", "Api-Key": "secret-5"}
QUERY = "?api-version=1&key=query-secret-6"


@pytest.fixture
def proxy(start_proxy, upstream):
    return start_proxy(via=upstream, web=True)


def all_that_is_shown(proxy):
    shown = [json.dumps(listed := proxy.web("GET", "/flows")), proxy.web("GET", "/flows/dump").decode("latin-1")]
    for flow in listed:
        shown += [view(proxy, flow, name=name) for name in ("auto", "Diff", "As the client sent it")]
        shown += [view(proxy, flow, "response", name) for name in ("auto", "raw") if "response" in flow]
        shown += [command(proxy, "export", kind, f"@{flow['id']}") for kind in ("curl", "raw")]
        if flow.get("response", {}).get("contentLength"):
            shown.append(str(proxy.web("GET", f"/flows/{flow['id']}/response/content.data")))
    return "".join(shown)


def test_secrets_are_masked_once_they_have_left_and_replay_still_has_them(proxy, upstream):
    released, quoting = threading.Event(), Answer(error("Incorrect key sk-secret-1 or query-secret-6."), 401)
    upstream.respond = lambda _: released.wait(30) and quoting
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(proxy.chat, URL + QUERY, [user("a")], SECRETS)
        until(lambda: upstream.received, "the request")
        assert "secret-" not in all_that_is_shown(proxy)  # although no answer has come
        released.set()
        assert b"sk-secret-1" in sending.result().body
    [original] = flows(proxy)
    duplicate = proxy.web("POST", f"/flows/{original['id']}/duplicate").decode()
    for count, id in enumerate((original["id"], duplicate), 2):
        released.clear()
        proxy.web("POST", f"/flows/{id}/replay")
        until(lambda count=count: len(upstream.received) == count, "the replay")
        until(lambda: "secret-" not in json.dumps(proxy.web("GET", "/flows")), "it to be masked again")
        released.set()
        flows(proxy)
        first, again = upstream.received[0], upstream.received[-1]
        assert (again.target, again.headers, again.raw) == (first.target, first.headers, first.raw)
    shown = all_that_is_shown(proxy)
    assert "secret-" not in shown and "api-version=1" in shown and "Incorrect key [masked-" in shown
    assert all(flow["marked"] == "❌" and "refused with 401" in flow["comment"] for flow in flows(proxy))
    proxy.web("PUT", "/options", {"reasoning_web_secrets": True})
    assert "Bearer sk-secret-1" in json.dumps(flows(proxy))


def test_so_are_those_of_other_traffic_of_refused_requests_and_tickets(proxy, upstream):
    upstream.script(b"{}", chat_stream("R", "Hi."), chat_stream())
    proxy.send("http://search.test/?q=cats&token=secret-7", headers=SECRETS)
    assert proxy.send("/v1/models", headers=SECRETS).status >= 400
    proxy.chat(URL, [user("a"), assistant("Hi.", reasoning_details=[TICKET]), user("b")])
    flows(proxy)
    shown = all_that_is_shown(proxy)
    assert "secret-" not in shown and "q=cats" in shown and TICKET["data"] not in shown


def test_no_quote_of_a_secret_is_shown_or_saved(proxy, upstream):
    quote = error("No sk-secret-1, query-secret-6 or cookie secret-2 for secret-3@a.example.")
    in_headers = {"WWW-Authenticate": 'Bearer error="sk-secret-1 expired"', "X-Error-Message": "bad query-secret-6"}
    for answer in (
        Answer(quote, 401, in_headers),
        Answer(quote),
        [b"data: " + quote + b"\n\n"],
        Answer(error("x" * 3968 + " sk-secret-1"), 401),  # where the view cuts it
        Answer(b"x", headers={"Content-Length": "query-secret-6"}),  # which mitmproxy's own error quotes
    ):
        upstream.script(answer)
        proxy.chat(URL + QUERY, [user("a")], SECRETS)
    upstream.script(Answer(rb'{"error": "bad secret-8\/ab+cd"}', 401), b"{}", Answer(DEMAND, 400), chat_stream())
    proxy.chat(URL, [user("a")], {"Api-Key": "secret-8/ab+cd"})
    proxy.send("http://search.test/?q=cats&appid=secret-9&user=secret-10@a.example")
    assert proxy.chat(f"/{URL}{QUERY}", [user("a"), assistant("b"), user("c")], SECRETS, follow=True).status == 200
    assert proxy.chat("/https://bob:secret-11@llm.test/v1/chat/completions", [user("a")]).status == 400
    assert len(flows(proxy)) == 10 and "secret-" not in all_that_is_shown(proxy)


@pytest.mark.parametrize("when", ["streaming", "intercepted"])
def test_a_running_response_is_masked_on_the_page_and_not_for_the_client(proxy, upstream, when):
    gate, stream, cookie = threading.Event(), chat_stream("R", "Hi."), {"Set-Cookie": "s=secret-7"}
    if when == "streaming":
        upstream.script(Answer(held(stream[:2], stream[2:], gate), headers=cookie))
    else:
        proxy.web("PUT", "/options", {"intercept": "~s"})
        upstream.script(Answer(error("Bad sk-secret-1."), 401, cookie))
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(proxy.chat, URL, [user("a")], SECRETS)
        [flow] = until(lambda: [one for one in proxy.web("GET", "/flows") if is_held(one)], when)
        proxy.web("PUT", f"/flows/{flow['id']}", {"comment": "Mine.", "response": {"headers": headers_of(flow)}})
        shown = all_that_is_shown(proxy)
        gate.set()
        proxy.web("POST", "/flows/resume")
        assert sending.result().headers["set-cookie"] == "s=secret-7"
    flows(proxy)
    assert "s=[masked-" in shown and "secret-" not in shown + all_that_is_shown(proxy)
    assert (b"sk-secret-1" in sending.result().body) == (when == "intercepted")


def is_held(flow):
    return flow["intercepted"] or "streaming" in flow["comment"]


def headers_of(flow):
    return flow["response"]["headers"]


def test_a_key_in_a_body_is_not_saved_and_replay_of_the_opened_file_has_it(proxy, upstream):
    upstream.respond = lambda _: b"{}"
    proxy.send("http://search.test/search", {"api_key": "sk-secret-1"}, SECRETS)
    flows(proxy)
    saved = proxy.web("GET", "/flows/dump")
    assert b"secret-" not in saved
    open_file(proxy, saved)
    proxy.web("POST", f"/flows/{flows(proxy)[0]['id']}/replay")
    until(lambda: len(upstream.received) == 2, "the replay")
    assert upstream.received[1].raw == upstream.received[0].raw


def test_revert_after_a_comment_on_a_running_flow_gives_the_finished_one(proxy, upstream):
    gate, stream = threading.Event(), chat_stream("R", "Hi.")
    upstream.script(held(stream[:2], stream[2:], gate), Answer(error("Later."), 429))
    with ThreadPoolExecutor() as pool:
        pool.submit(proxy.chat, URL, [user("a")])
        [flow] = until(lambda: [one for one in proxy.web("GET", "/flows") if is_held(one)], "the stream")
        proxy.web("PUT", f"/flows/{flow['id']}", {"comment": flow["comment"] + " mine"})
        gate.set()
    [finished] = flows(proxy)
    proxy.web("POST", f"/flows/{flow['id']}/replay")
    until(lambda: "429" in proxy.web("GET", "/flows")[0]["comment"], "the replay")
    proxy.web("POST", f"/flows/{flow['id']}/revert")
    [reverted] = proxy.web("GET", "/flows")
    assert (reverted["comment"], reverted["response"]) == (finished["comment"], finished["response"])


def test_save_counts_each_exchange_once(proxy, upstream, tmp_path):
    upstream.script(chat_stream("R", "Hi."))
    proxy.chat(URL, [user("a")])
    [flow] = flows(proxy)
    proxy.web("POST", f"/flows/{flow['id']}/duplicate")
    open_file(proxy, proxy.web("GET", "/flows/dump"))
    assert command(proxy, "reasoning.save", "@all", tmp_path / "a").startswith("saving 1 of the 1 exchanges")
    proxy.web("DELETE", f"/flows/{flow['id']}")
    assert command(proxy, "reasoning.save", "@all", tmp_path / "b").startswith("saving 1 of the 1 exchanges")


def test_probes_are_never_listed_and_other_traffic_goes_before_any_chat(start_proxy, upstream):
    proxy = start_proxy(via=upstream, web=True, reasoning_web_flows=3)
    upstream.respond = lambda received: chat_stream() if received.method == "POST" else b"{}"
    assert health(proxy) == 200 and metrics(proxy) and proxy.web("GET", "/flows") == []
    for number in range(3):
        proxy.chat(URL, [user(f"Question {number}")])
    for _ in range(5):
        proxy.send("http://llm.test/v1/models")
    assert [flow["request"]["method"] for flow in flows(proxy)] in (["POST"] * 3, ["POST"] * 3 + ["GET"])


@pytest.mark.parametrize("when", ["streaming", "waiting", "intercepted"])
def test_abort_is_marked_and_ends_the_clients_wait(proxy, upstream, when):
    gate, stream = threading.Event(), chat_stream("R", "Hi.")
    upstream.respond = lambda _: held(stream[:2], stream[2:], gate) if when == "streaming" else gate.wait(30) and stream
    proxy.web("PUT", "/options", {"intercept": "~q" if when == "intercepted" else None})
    with closing(proxy.open(URL, {"model": "m", "stream": True, "messages": [user("a")]})) as connection:
        response = connection.getresponse() if when == "streaming" else None
        until(lambda: upstream.received or any(flow["intercepted"] for flow in proxy.web("GET", "/flows")), when)
        proxy.web("POST", "/flows/kill")
        with pytest.raises((HTTPException, ConnectionError)):
            (response or connection.getresponse()).read()
    gate.set()
    [flow] = flows(proxy)
    assert (flow["comment"].split(" · ")[2], flow["marked"]) == ("aborted", "❌") and "Traceback" not in proxy.log


def test_save_replaces_no_file_and_counts_what_has_left_the_list(start_proxy, upstream, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proxy = start_proxy(via=upstream, web=True, reasoning_web_flows=1)
    loop().through(proxy, upstream)
    [flow] = flows(proxy)
    name, *arguments = view(proxy, flow).partition("to save")[2].splitlines()[0].split()
    assert command(proxy, name, *arguments).startswith("saving 1 of the 2 exchanges") and name == "reasoning.save"
    saved = until(lambda: (tmp_path / arguments[1]).exists() and (tmp_path / arguments[1]).read_bytes(), "the file")
    assert "it exists" in command(proxy, name, *arguments) == command(proxy, name, arguments[0])
    assert (tmp_path / arguments[1]).read_bytes() == saved
    assert all("name a conversation first" in command(proxy, name, *given) for given in ([], ["a.flow.json"]))


def test_view_sends_nothing_even_on_replay(tmp_path, confdir, upstream):
    steps = loop()
    steps.url = upstream.url + "/v1/chat/completions"
    with opened(
        tmp_path, "view", record(tmp_path / "a.flow.json", steps.captures()), "--set", f"confdir={confdir}"
    ) as page:
        flow = flows(page)[1]
        before = view(page, flow, "response")
        page.web("POST", f"/flows/{flow['id']}/replay")
        until(lambda: "not sent" in page.web("GET", "/flows")[1]["comment"], "the refusal")
        assert view(page, flow, "response").splitlines()[1:] == before.splitlines()[1:] and not upstream.received
