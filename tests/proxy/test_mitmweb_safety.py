"""mitmweb shows no secret, keeps its chats, and destroys nothing."""

import gzip
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPException
from io import BytesIO

import pytest
from mitmproxy.io import FlowReader, FlowWriter
from mitmproxy.test import tflow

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
        shown += [command(proxy, "export", kind, f"@{flow['id']}") for kind in ("curl", "httpie", "raw")]
        shown.append(str(proxy.web("GET", f"/flows/{flow['id']}/request/content.data?indent=1")))
        for side in ("request", "response"):
            if flow.get(side, {}).get("contentLength"):
                shown.append(str(body_of(proxy, flow, side)))
                shown.append(str(bytes.fromhex(view(proxy, flow, side, "hex stream"))))
    return "".join(shown)


def body_of(proxy, flow, side="request"):
    return proxy.web("GET", f"/flows/{flow['id']}/{side}/content.data")


def replayed(proxy, upstream, flow):
    count = len(upstream.received)
    proxy.web("POST", f"/flows/{flow['id']}/replay")
    until(lambda: len(upstream.received) > count, "the replay")
    flows(proxy)
    return upstream.received[-1]


def saved(*listed):
    writer = FlowWriter(file := BytesIO())
    for flow in listed:
        writer.add(flow)
    return file.getvalue()


def test_secrets_are_masked_and_replay_still_has_them(proxy, upstream):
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
        assert "secret-" not in all_that_is_shown(proxy)
        released.set()
        flows(proxy)
        first, again = upstream.received[0], upstream.received[-1]
        assert (again.target, again.headers, again.raw) == (first.target, first.headers, first.raw)
    shown = all_that_is_shown(proxy)
    assert "secret-" not in shown and "api-version=1" in shown and "Incorrect key [masked-" in shown
    assert all(flow["marked"] == "❌" and "refused with 401" in flow["comment"] for flow in flows(proxy))
    proxy.web("PUT", "/options", {"reasoning_web_secrets": True})
    assert "Bearer sk-secret-1" in json.dumps(flows(proxy)) and "[masked-" not in all_that_is_shown(proxy)
    proxy.web("PUT", "/options", {"reasoning_web_secrets": False})
    assert "secret-" not in all_that_is_shown(proxy)


def test_secrets_of_other_traffic_of_refused_requests_and_tickets_are_masked(proxy, upstream):
    upstream.script(b"{}", chat_stream())
    proxy.send("http://search.test/?q=cats&token=secret-7", headers=SECRETS)
    assert proxy.send("/v1/models", headers=SECRETS).status >= 400
    proxy.chat(URL, [user("a"), assistant("Hi.", reasoning_details=[TICKET]), user("b")])
    flows(proxy)
    shown = all_that_is_shown(proxy)
    assert "secret-" not in shown and "q=cats" in shown and TICKET["data"] not in shown and "rrt_[masked-" in shown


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


def test_a_request_that_has_not_left_is_masked_and_goes_out_as_edited_with_its_secrets(proxy, upstream):
    proxy.web("PUT", "/options", {"intercept": "~q"})
    upstream.script(chat_stream())
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(proxy.chat, URL + QUERY, [user("Cats? sk-secret-1")], SECRETS)
        [flow] = until(lambda: [one for one in proxy.web("GET", "/flows") if one["intercepted"]], "the intercept")
        proxy.web("POST", f"/flows/{flow['id']}/duplicate")
        shown = all_that_is_shown(proxy)
        edits = {
            "path": flow["request"]["path"] + "&more=1",
            "headers": [*flow["request"]["headers"], ["X-Mine", "1"]],
            "content": body_of(proxy, flow).decode().replace("Cats", "Dogs"),
        }
        proxy.web("PUT", f"/flows/{flow['id']}", {"request": edits})
        shown += all_that_is_shown(proxy)
        proxy.web("POST", f"/flows/{flow['id']}/resume")
        assert sending.result().status == 200
    [received] = upstream.received
    assert "secret-" not in shown and received.target.endswith(QUERY + "&more=1")
    assert all(received.headers[name.lower()] == value for name, value in (SECRETS | {"X-Mine": "1"}).items())
    assert received.body["messages"] == [user("Dogs? sk-secret-1")]


def test_a_request_is_masked_while_its_connection_hangs(proxy, upstream):
    answers = threading.Event()
    upstream.respond = lambda _: answers.wait(30) and chat_stream()
    with ThreadPoolExecutor() as pool:
        pool.submit(proxy.chat, URL + QUERY, [user("Cats? sk-secret-1")], SECRETS)
        until(lambda: upstream.received, "the request")
        proxy.web("POST", f"/flows/{proxy.web('GET', '/flows')[0]['id']}/duplicate")
        shown = all_that_is_shown(proxy)
        answers.set()
    assert "secret-" not in shown and "Cats? [masked-" in shown


def test_an_edit_unmasks_neither_another_flows_secret_nor_a_mask_that_was_pasted(proxy, upstream):
    upstream.respond = lambda _: chat_stream()
    proxy.chat(URL, [user("a")], SECRETS)
    mask = dict(flows(proxy)[0]["request"]["headers"])["Authorization"].removeprefix("Bearer ")
    proxy.chat(URL, [user(f"Repeat {mask}")], SECRETS)
    proxy.chat(URL, [user("b")])
    _, pasted, other = flows(proxy)
    proxy.web("PUT", f"/flows/{pasted['id']}", {"request": {"content": body_of(proxy, pasted).decode()}})
    assert replayed(proxy, upstream, pasted).body["messages"] == [user(f"Repeat {mask}")]
    proxy.web("PUT", f"/flows/{other['id']}", {"request": {"headers": [["X-Key", mask]], "content": f'"{mask}"'}})
    again = replayed(proxy, upstream, other)
    assert (again.headers["x-key"], again.raw.decode()) == (mask, f'"{mask}"')


def test_a_key_that_an_edit_has_replaced_stays_masked(proxy, upstream):
    upstream.script(Answer(error("Bad sk-secret-1."), 401))
    proxy.chat(URL, [user("a")], SECRETS)
    [flow] = flows(proxy)
    proxy.web("PUT", f"/flows/{flow['id']}", {"request": {"headers": [["Authorization", "Bearer sk-secret-new"]]}})
    proxy.web("POST", f"/flows/{flow['id']}/duplicate")  # which knows the old key only from its backup
    assert "secret-" not in all_that_is_shown(proxy)


@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_key_that_was_pasted_into_the_chat_is_masked_even_where_a_view_cuts_it(proxy, upstream, is_compressed):
    upstream.script(chat_stream("Hm.", "Yes."))
    cut_at_300 = "x" * 289 + " sk-secret-1"
    history = [user(cut_at_300), assistant("b", reasoning="x" * 588 + " sk-secret-1"), user("sk-secret-1")]
    body = json.dumps({"model": "deepseek sk-secret-1", "stream": True, "messages": history}).encode()
    body, coding = (gzip.compress(body), {"Content-Encoding": "gzip"}) if is_compressed else (body, {})
    proxy.send("https://api.deepseek.com/chat/completions", body, SECRETS | coding)
    [flow] = flows(proxy)
    assert "sk-secret" not in all_that_is_shown(proxy) and "[masked-" in flow["comment"]
    assert "Edited" not in view(proxy, flow) and "[masked-" in view(proxy, flow, name="Diff")
    assert upstream.received[0].body["messages"][0] == user(cut_at_300)
    open_file(proxy, proxy.web("GET", "/flows/dump"))
    assert "sk-secret" not in all_that_is_shown(proxy) and "Edited" not in view(proxy, flows(proxy)[0])


def test_a_key_that_the_model_repeats_token_by_token_is_masked_in_the_reply(proxy, upstream):
    upstream.script(chat_stream("Hm.", "It is sk-secret-1.", size=3))
    proxy.chat(URL, [user("a")], SECRETS)
    assert re.search(r"It is \[masked-\w+\]\.", view(proxy, flows(proxy)[0], "response"))


def test_no_command_or_option_writes_a_secret(start_proxy, upstream, tmp_path):
    (out := tmp_path / "out").mkdir()
    proxy = start_proxy("-w", out / "stream", via=upstream, web=True, hardump=out / "hardump")
    upstream.script(Answer(error("Bad sk-secret-1."), 401, {"Set-Cookie": "s=secret-7"}))
    proxy.chat(URL + QUERY, [user("sk-secret-1")], SECRETS)
    flows(proxy)
    command(proxy, "flow.comment", "@all", "It was sk-secret-1.")
    command(proxy, "save.file", "@all", out / "flows")
    command(proxy, "save.har", "@all", out / "har")
    command(proxy, "export.file", "raw", "@all", out / "raw")
    command(proxy, "cut.save", "@all", "request.content,response.content,response.headers", out / "cut")
    [cuts] = command(proxy, "cut", "@all", "request.url,request.header[authorization],request.text,comment")
    texts = [*cuts, flows(proxy)[0]["comment"]]
    proxy.stop()
    texts += [(out / name).read_text("latin-1") for name in ("stream", "hardump", "flows", "har", "raw", "cut")]
    assert [text for text in texts if "secret-" in text or "[masked-" not in text] == []


def test_a_websockets_messages_are_masked(proxy):
    flow = tflow.twebsocketflow(close_reason="Bad sk-secret-1.")
    flow.request.headers["Authorization"] = SECRETS["Authorization"]
    flow.websocket.messages[0].content = b"sk-secret-1"
    open_file(proxy, saved(flow))
    first, *_ = proxy.web("GET", f"/flows/{flow.id}/messages/content/hex%20stream.json")
    assert bytes.fromhex(first["text"]).startswith(b"[masked-") and "secret-" not in all_that_is_shown(proxy)


def test_replay_of_an_opened_file_has_its_secrets_but_not_for_another_server(proxy, upstream):
    upstream.respond = lambda _: b"{}"
    proxy.send("http://search.test/search" + QUERY, {"api_key": "sk-secret-1"}, SECRETS)
    flows(proxy)
    file = proxy.web("GET", "/flows/dump")
    assert b"secret-" not in file
    open_file(proxy, file)
    open_file(proxy, proxy.web("GET", "/flows/dump"))
    first, again = upstream.received[0], replayed(proxy, upstream, flows(proxy)[0])
    assert (again.target, again.headers, again.raw) == (first.target, first.headers, first.raw)
    [altered] = FlowReader(BytesIO(file)).stream()
    altered.request.host = "other.test"
    open_file(proxy, saved(altered))
    again = replayed(proxy, upstream, flows(proxy)[0])
    assert "secret-" not in f"{again.target} {again.headers} {again.raw}"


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
    assert command(proxy, "reasoning.save", "@all", tmp_path / "a").startswith("saving 1 exchange of")
    proxy.web("DELETE", f"/flows/{flow['id']}")
    assert command(proxy, "reasoning.save", "@all", tmp_path / "b").startswith("saving 1 exchange of")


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


def test_save_replaces_no_file_and_names_what_has_left_the_list(start_proxy, upstream, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proxy = start_proxy(via=upstream, web=True, reasoning_web_flows=1)
    loop().through(proxy, upstream)
    [flow] = flows(proxy)
    name, *arguments = view(proxy, flow).partition("to save")[2].splitlines()[0].split()
    assert name == "reasoning.save"
    assert re.fullmatch("saving 1 exchange of .*; the list lacks step 1", command(proxy, name, *arguments))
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


def test_the_options_show_no_password(start_proxy):
    proxy = start_proxy(web=True, upstream_auth="me:proxy-secret")
    assert "proxy-secret" not in str(proxy.web("GET", "/options"))
    proxy.web("PUT", "/options", {"reasoning_web_secrets": True})
    assert proxy.web("GET", "/options")["upstream_auth"]["value"] == "me:proxy-secret"


def test_replay_does_not_log_what_a_server_sends_past_its_length(proxy, upstream):
    too_long = Answer(b"{} a confidential answer", headers={"Content-Length": "2"})
    upstream.script(b"{}", too_long)
    proxy.chat(URL, [user("Hello.")], stream=False)
    proxy.web("POST", f"/flows/{flows(proxy)[-1]['id']}/replay")
    until(lambda: "replayed" in flows(proxy)[-1]["comment"], "the replay")
    assert "confidential" not in proxy.log
