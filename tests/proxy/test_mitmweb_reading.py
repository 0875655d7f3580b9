"""Nothing in a real mitmweb's rows and views misleads."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from io import BytesIO
from urllib.parse import quote

import pytest
from mitmproxy import io

from reasoning_relay.web.recorded import load_flows
from reasoning_relay.web.story import story
from tests.proxy.test_mitmweb import DEMAND, URL
from tests.support import wire
from tests.support.bench import rule_book
from tests.support.loops import KINDS, QUESTION, RESULT, THOUGHT, loop
from tests.support.proxy import ROOT, Proxy, read_until, until
from tests.support.upstream import Answer, Upstream, held
from tests.support.web import command, download, flows, open_file, view
from tests.support.wire import assistant, call, chat_stream, deltas, error, result, system, typed, user

RESPONSES, MESSAGES = "http://llm.test/v1/responses", "http://llm.test/v1/messages"
GPT, CLAUDE = "https://api.openai.com" + wire.CHAT, "https://api.anthropic.com" + wire.CHAT
TOOLS = [{"type": "function", "function": {"name": "lookup", "parameters": {"type": "object"}}}]


def documented(start):
    """The filter in the manual that begins so."""
    return re.search(f"`({re.escape(start)}.*?)`", (ROOT / "docs" / "mitmweb.md").read_text())[1]


@pytest.fixture(scope="module")
def _running(tmp_path_factory, authority, confdir):
    with Upstream(authority) as upstream:
        settings = {"confdir": confdir, "ssl_verify_upstream_trusted_ca": authority.certificate}
        with Proxy(tmp_path_factory.mktemp("web"), "--mode", f"upstream:{upstream.url}", web=True, **settings) as proxy:
            yield proxy, upstream


@pytest.fixture
def proxy(_running):
    proxy = _running[0]
    proxy.web("POST", "/clear")
    yield proxy
    proxy.web("PUT", "/options", {"intercept": None})
    assert "Traceback" not in proxy.log


@pytest.fixture
def upstream(_running):
    upstream = _running[1]
    upstream.respond = None
    upstream.received.clear()
    return upstream


def last(proxy):
    return flows(proxy)[-1]


def ask(proxy, url, **fields):
    key = "input" if url == RESPONSES else "messages"
    return proxy.send(url, {"model": "model-a", "stream": True, key: [user("a")], **fields})


def messages_in_diff(proxy):
    listed = view(proxy, last(proxy), name="Diff").partition("\nmessages\n")[2].partition("\n\n")[0]
    return [" ".join(line.split()) for line in listed.splitlines()]


def test_the_documented_filter_stops_every_chat_and_no_model_list(proxy, upstream):
    proxy.web("PUT", "/options", {"intercept": documented("~q")})
    upstream.respond = lambda _: b"{}"
    requests = [(steps.url, steps.bodies[0]) for steps in map(loop, KINDS)]
    requests += [(url, {"model": "gpt-5-pro", "messages": [user("a")], "tools": TOOLS}) for url in (GPT, f"/{GPT}")]
    for url, body in requests:
        with ThreadPoolExecutor() as pool:
            pool.submit(proxy.send, url, body)
            [flow] = until(lambda: [one for one in proxy.web("GET", "/flows") if one["intercepted"]], url)
            assert not upstream.received
            proxy.web("POST", f"/flows/{flow['id']}/resume")
        upstream.received.clear()
    assert flow["request"]["path"] == "/v1/responses" and proxy.send("http://llm.test/v1/models").status == 200


@pytest.mark.parametrize("name", ["store", "record", "max_age", "max_size", "allow", "view"])
def test_an_option_whose_slip_could_not_be_undone_is_set_only_at_the_start(proxy, tmp_path, name):
    value = {"max_age": "9", "max_size": "1MB", "allow": ["127.0.0.0/8"]}.get(name, str(tmp_path / "new"))
    before = proxy.web("GET", "/options")[f"reasoning_{name}"]
    with pytest.raises(AssertionError, match=r"400.*only at the start"):
        proxy.web("PUT", "/options", {f"reasoning_{name}": value})
    assert proxy.web("GET", "/options")[f"reasoning_{name}"] == before and not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["messages", "responses"])
def test_the_diff_of_a_bridged_chat_goes_message_by_message(proxy, upstream, kind):
    steps = loop(kind)
    url, model = (CLAUDE, "claude-opus-5") if kind == "messages" else (GPT, "gpt-5-pro")
    history = [system("Be brief."), user(QUESTION)]
    upstream.script(*steps.streams)
    proxy.chat(url, history, model=model, tools=TOOLS)
    id = re.search(r"call_9\w+", json.dumps(steps.bodies[1]))[0]
    made = call(id, arguments=json.dumps({"q": "café"}))
    proxy.chat(url, [*history, assistant("", made), result(made, RESULT)], model=model, tools=TOOLS)
    form = "content_blocks" if kind == "messages" else "output_items"
    assert messages_in_diff(proxy) == [
        "system Be brief.",
        f"user {QUESTION}",
        "assistant",
        f"+ reasoning as {form}: [signed] {THOUGHT}",
        'call lookup({"q":"café"})',
        f"tool {RESULT}",
    ]


def test_escapes_in_json_read_as_characters_and_a_users_text_stays(proxy, upstream):
    spelt = json.dumps({"city": "北京😀", "path": "C:\\u5317"})
    made, name = call(arguments=spelt), "山田\u3000太郎"
    upstream.script(chat_stream("Hm.", "", made), Answer(error("北京"), 429))
    proxy.chat(URL, [user(spelt)], {"X-OpenWebUI-User-Name": quote(name + "\x1b")})
    proxy.chat(URL, [user(spelt), assistant("", made), result(made, spelt)])
    first, second = flows(proxy)
    readable = '{"city": "北京😀", "path": "C:\\\\u5317"}'
    assert f"{name}\\x1b" in first["comment"] and readable in view(proxy, first, "response")
    assert view(proxy, second).count(readable) == 2 and f"user        {spelt}" in view(proxy, second)
    assert "北京" in view(proxy, second, "response")


def test_only_a_retry_that_passed_is_called_learned_and_advises_a_rule(proxy, upstream):
    history = [user("a"), assistant("b"), user("c")]
    upstream.respond = lambda _: Answer(DEMAND, 400)
    proxy.chat(URL, history, model="never", follow=True)
    failed = [view(proxy, flow) + view(proxy, flow, "response") for flow in flows(proxy)]
    assert len(failed) > 1 and "NOT HEALED  This retry failed too" in failed[-1]
    assert not re.search("LEARNED|rules:|untouched:", "".join(failed))
    upstream.respond = None
    upstream.script(Answer(DEMAND, 400), chat_stream("Hm.", "Yes."))
    proxy.chat(URL, history, model="strict", follow=True)
    assert re.search("LEARNED +This retry passed.*on_miss", view(proxy, last(proxy)), re.S)


def test_an_error_that_opens_a_stream_and_is_healed_reads_as_a_refusal(proxy, upstream):
    upstream.script([wire.event(json.loads(DEMAND))], chat_stream("Hm.", "Yes."))
    proxy.chat(URL, [user("a"), assistant("b"), user("c")], wire.OPEN_WEBUI, model="opening", follow=True)
    refused, retry = flows(proxy)
    assert "refused, healing" in refused["comment"] and refused["response"]["status_code"] == 307
    assert re.match("FAILED.*must be passed back.*HEALING", view(proxy, refused, "response"), re.S)
    assert "healed retry" in retry["comment"]


def test_what_a_guess_withholds_is_marked(proxy, upstream):
    history, made = [user("Guess.")], call()
    upstream.script(chat_stream("Hm.", "", made), Answer(error("No."), 400), chat_stream("Hm.", "Yes."))
    proxy.chat(URL, history)
    proxy.chat(URL, [*history, assistant("", made), result(made)], follow=True)
    assert "lost 1 · healed retry" in last(proxy)["comment"] and "LOST" in view(proxy, last(proxy))


def test_an_old_chat_of_a_model_that_does_not_reason_is_not_marked(proxy, upstream):
    upstream.respond = lambda _: chat_stream(None, "Yes.")
    proxy.chat(URL, [user("Old."), assistant("Older."), user("More.")], model="plain")
    assert [flow["marked"] for flow in flows(proxy)] == [""]


def ending(**response):
    return typed({"type": "response.incomplete", "response": {"status": "incomplete", "output": [], **response}})


DECLINED = {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "I cannot."}]}
STOPPED = {"type": "message_delta", "delta": {"stop_reason": "refusal", "stop_details": {"explanation": "I cannot."}}}
LOGIN = Answer(b"<html>Please sign in</html>", headers={"Content-Type": "text/html"})


@pytest.mark.parametrize(
    ("url", "answer", "in_view", "in_row"),
    [
        (URL, deltas({"refusal": "I can"}, {"refusal": "not."}), "refusal     I cannot.", ""),
        (RESPONSES, json.dumps({"status": "completed", "output": [DECLINED]}).encode(), "refusal     I cannot.", ""),
        (MESSAGES, typed(STOPPED), "refusal     I cannot.", ""),
        (URL, LOGIN, "Please sign in", "no reply"),
        (URL, b'{"code": 1113, "msg": "\\u5317"}', '"msg": "北"', "no reply"),
        (URL, b'{"choices": [], "usage": {"total_tokens": 0}, "why": "busy"}', "busy", "no reply"),
        (URL, b'[{"error": "quota"}]', "quota", "no reply"),
        (URL, b'{"choices": [{"mess', '{"choices', "no reply"),
        (URL, error("Out of credit."), "Out of credit.", "no reply|refused"),
        (RESPONSES, ending(incomplete_details={"reason": "max_output_tokens"}), "max_output_tokens", "no answer"),
        (URL, deltas({"reasoning_content": "Hm"}, finish="length"), "finished: length", "no answer: length"),
        (URL, deltas({"content": "<think>Hm"}, finish="length"), "finished: length", "no answer: length"),
        (URL, deltas({"content": "It is"}, finish="length"), "finished: length", ""),
    ],
)
def test_a_response_with_no_answer_shows_what_it_holds(proxy, upstream, url, answer, in_view, in_row):
    upstream.script(answer)
    ask(proxy, url)
    flow = last(proxy)
    assert in_view in view(proxy, flow, "response")
    assert re.search(in_row, flow["comment"]) and flow["marked"] == ("❌" if in_row else "")


def test_a_login_page_is_shown_across_a_bridge(proxy, upstream):
    upstream.script(LOGIN)
    ask(proxy, CLAUDE, model="claude-opus-5")
    assert "Please sign in" in view(proxy, last(proxy), "response") and last(proxy)["marked"] == "❌"


def test_a_model_list_is_marked_only_while_it_fails(proxy, upstream):
    upstream.script(b'{"data": []}', Answer(error("Bad key."), 401), b'{"data": []}')
    for _ in range(2):
        proxy.send("http://llm.test/v1/models", headers=wire.OPEN_WEBUI)
    rows = [(flow["comment"], flow["marked"]) for flow in flows(proxy)]
    assert rows == [("model list", ""), ("model list · refused with 401", "❌")]
    proxy.web("POST", f"/flows/{last(proxy)['id']}/replay")
    until(lambda: (last(proxy)["comment"], last(proxy)["marked"]) == rows[0], "the replay to clear the marker")
    upstream.respond = lambda _: 1 / 0  # hangs up
    proxy.send("http://llm.test/api/tags")
    assert (last(proxy)["comment"], last(proxy)["marked"]) == ("model list · no response", "❌")


def test_the_users_line_shows_the_question_and_not_the_template_around_it(proxy, upstream):
    template = "### Task:\n" + "Cite well. " * 300 + '<context><source id="1">A page.</source></context>\n'
    upstream.script(chat_stream())
    proxy.chat(URL, [user(template + QUESTION)])
    assert view(proxy, last(proxy)).endswith(f"user        [in a template] {QUESTION}")
    assert "A page." in view(proxy, last(proxy), name="Transcript in full")


def test_a_running_response_shows_its_summary_in_parts_and_its_arguments_so_far(proxy, upstream):
    parts, goes_on = [{"type": "summary_text", "text": text} for text in ("**One**", "**Two**")], threading.Event()
    thought = {"type": "reasoning", "summary": parts, "encrypted_content": "E"}
    made = {"type": "function_call", "call_id": "c", "name": "lookup", "arguments": ""}
    summary = {"type": "response.reasoning_summary_text.delta", "output_index": 0}
    begun = typed(
        *(summary | {"summary_index": at, "delta": part["text"]} for at, part in enumerate(parts)),
        {"type": "response.output_item.added", "output_index": 1, "item": made},
        {"type": "response.function_call_arguments.delta", "output_index": 1, "delta": '{"q": "\\u5317'},
    )
    upstream.script(held(begun, wire.responses_stream(thought, made | {"arguments": "{}"})[-1:], goes_on))
    with closing(proxy.open(RESPONSES, {"model": "m", "stream": True, "input": [user("a")]})) as connection:
        read_until(response := connection.getresponse(), b"u5317")
        running = view(proxy, proxy.web("GET", "/flows")[-1], "response")
        goes_on.set()
        response.read()
    apart = "**One**\n            \n            **Two**"
    assert 'lookup({"q": "北)' in running and apart in running
    assert view(proxy, last(proxy), "response").endswith(f"[signed] {apart}\ncall        lookup({{}})")


@pytest.mark.parametrize("has_begun", [True, False])
def test_a_client_that_left_is_not_taken_for_a_providers_cut(proxy, upstream, has_begun):
    gate, stream = threading.Event(), chat_stream("Let me think.", "Hi.")
    upstream.respond = lambda _: held(stream[:3], stream[3:], gate) if has_begun else gate.wait(30) and stream
    with closing(proxy.open(URL, {"model": "m", "stream": True, "messages": [user("a")]})) as connection:
        until(lambda: upstream.received, "the request")
        if has_begun:
            with connection.getresponse() as response:
                read_until(response, b"Let")
    flow = last(proxy)
    gate.set()
    assert "client left" in flow["comment"] and flow["marked"] == ("" if has_begun else "🔶")
    assert not has_begun or view(proxy, flow, "response").startswith("THE CLIENT LEFT")


def test_a_client_that_left_is_not_taken_for_a_cut_in_a_recording(proxy, upstream, tmp_path):
    gate, stream, path = threading.Event(), chat_stream("Let me think.", "Hi."), tmp_path / "stopped.flow.json"
    upstream.respond = lambda _: held(stream[:3], stream[3:], gate)
    body = {"model": "m", "stream": True, "messages": [user("a")]}
    with closing(proxy.open(URL, body)) as connection, connection.getresponse() as response:
        read_until(response, b"Let")
    command(proxy, "reasoning.save", f"@{last(proxy)['id']}", str(path))
    gate.set()
    until(path.exists, "the fixture")
    [(flow, capture)] = load_flows(path, rule_book(""))
    comment, marker = story(flow, capture)
    assert "client left" in comment and not marker


def test_a_chat_that_is_sent_to_a_login_page_is_marked(proxy, upstream):
    upstream.script(Answer(b"", 302, {"location": "/login"}))
    proxy.chat(URL, [user("a")])
    flow = last(proxy)
    assert "redirected with 302" in flow["comment"] and flow["marked"] == "❌"


def test_a_client_that_has_had_its_redirect_has_not_left(proxy, upstream):
    gate, refusal = threading.Event(), wire.event(json.loads(DEMAND))
    upstream.respond = lambda _: held([refusal], [wire.DONE], gate)
    assert proxy.chat(URL, [user("held open"), assistant("b"), user("c")]).status == 307
    flow = last(proxy)
    gate.set()
    assert "refused, healing" in flow["comment"] and not flow.get("error")


def test_each_thought_says_where_it_came_from(proxy, upstream):
    made = call()
    upstream.script(chat_stream("Hm.", "", made), chat_stream(), chat_stream())
    proxy.chat(URL, [user("Whence?")], wire.OPEN_WEBUI)
    sources = []
    for brought in ({}, {"reasoning_content": "Hm."}):
        proxy.chat(URL, [user("Whence?"), assistant("", made, **brought), result(made)], wire.OPEN_WEBUI)
        sources += re.findall(r"✅ (\w+) .* · (.*) · rule", view(proxy, last(proxy)))
    assert sources == [("RESTORED", "from the store, by: call id"), ("BROUGHT", "brought by Open WebUI")]
    assert re.search("changed +nothing", view(proxy, last(proxy))) and last(proxy)["comment"].endswith("brought 1")
    assert "The body is the same." in view(proxy, last(proxy), name="diff")


def test_a_thought_that_stayed_behind_or_was_not_sent_is_explained(proxy, upstream):
    upstream.respond = lambda _: chat_stream("Hm.", "So.")
    proxy.chat(URL, [user("Old."), assistant("Older.", reasoning_content="Mine."), user("Whence?")], wire.OPEN_WEBUI)
    assert not last(proxy)["marked"] and "`send_unknown: true`" in view(proxy, last(proxy))
    proxy.chat(URL, [user("Unsent?")], wire.OPEN_WEBUI)
    proxy.chat(URL, [user("Unsent?"), assistant("So."), user("b")], wire.OPEN_WEBUI)
    assert "lost 1" in last(proxy)["comment"] and "set its Provider to llama.cpp" in view(proxy, last(proxy))


def test_save_says_what_it_has_left_out(proxy, upstream, tmp_path):
    steps = loop()
    steps.through(proxy, upstream, steps=[0])
    upstream.respond = lambda _: 1 / 0  # hangs up
    proxy.send(steps.url, steps.bodies[1])
    flows(proxy)
    assert command(proxy, "reasoning.save", "@all", tmp_path).endswith("; left out 1 unfinished or edited exchange")


def test_save_counts_no_background_task_as_an_exchange_or_a_step(proxy, upstream, tmp_path):
    steps, headers = loop(), {"X-OpenWebUI-Chat-Id": "titled"}
    steps.through(proxy, upstream, headers, steps=[1])
    upstream.script(wire.chat_body(assistant("A title")))
    proxy.chat(steps.url, [user("### Task:\nGenerate a title.")], headers, stream=False)
    flows(proxy)
    said = command(proxy, "reasoning.save", "@all", tmp_path)
    assert said.startswith("saving 1 exchange of") and said.endswith("; the list lacks step 1")


def test_a_temporary_chat_is_not_saved_even_after_file_save_and_open(proxy, upstream, tmp_path):
    loop().through(proxy, upstream, {"X-OpenWebUI-Chat-Id": "local:abc"}, steps=[0])
    assert "to save" not in view(proxy, last(proxy))
    open_file(proxy, proxy.web("GET", "/flows/dump"))
    flows(proxy)
    assert "temporary chats" in command(proxy, "reasoning.save", "@all", tmp_path)


def test_a_login_page_that_answers_replay_is_not_called_a_cut(proxy, upstream):
    upstream.script(chat_stream("Hm.", "Yes."), Answer(b"<html>Log in</html>", headers={"Content-Type": "text/html"}))
    proxy.chat(URL, [user("Hello.")])
    proxy.web("POST", f"/flows/{last(proxy)['id']}/replay")
    until(lambda: "replayed" in last(proxy)["comment"], "the replay")
    assert "no reply in the response" in last(proxy)["comment"]


@pytest.mark.parametrize(
    ("stream", "said"),
    [
        (
            deltas({"tool_calls": [{"index": 0, **call(arguments='{"q": "ra')}]}, finish="length"),
            "call cut off: length",
        ),
        (chat_stream("Let me think.", ""), "no answer: only a thought"),
    ],
)
def test_a_reply_that_is_of_no_use_is_marked(proxy, upstream, stream, said):
    upstream.script(stream)
    ask(proxy, URL)
    assert said in last(proxy)["comment"] and last(proxy)["marked"] == "❌"


def test_when_every_retry_is_refused_the_error_comes_first(proxy, upstream):
    made = call()
    upstream.script(chat_stream("Hm.", "", made))
    proxy.chat(URL, [user("Refused?")])
    upstream.respond = lambda _: Answer(error("This model\ntakes no images."), 400)
    proxy.chat(URL, [user("Refused?"), assistant("", made), result(made)], follow=True)
    assert " · step 2 · refused with 400: This model takes no images. · lost 1 · " in last(proxy)["comment"]
    assert view(proxy, last(proxy)).splitlines()[1].split(maxsplit=1) == ["REFUSED", "This model takes no images."]


def test_a_long_name_is_in_the_row_whole(proxy, upstream):
    name = "María de los Ángeles Fernández Quintanilla"
    upstream.script(chat_stream("Hm.", "Yes."))
    proxy.chat(URL, [user("a")], {"X-OpenWebUI-User-Name": quote(name)})
    assert last(proxy)["comment"].endswith(f" · {name}")


def test_the_running_turns_question_is_never_folded(proxy, upstream):
    calls = [call() for _ in range(200)]
    steps = [message for made in calls for message in (assistant("", made), result(made))]
    upstream.script(chat_stream("Hm.", "Yes."))
    proxy.chat(URL, [user("hi"), assistant("Hello."), user("Count the stars."), *steps])
    shown = view(proxy, last(proxy))
    assert "Count the stars." in shown and "older messages" in shown and len(shown.splitlines()) <= 512


@pytest.mark.parametrize(("url", "model"), [(GPT, "gpt-5.6"), (CLAUDE, "claude-opus-5")])
def test_tools_that_a_bridge_has_only_spelt_anew_are_folded_in_the_diff(proxy, upstream, url, model):
    schema = {"type": "object", "properties": {"query": {"type": "string"}}}
    tools = [
        {"type": "function", "function": {"name": f"tool_{n}", "description": "Finds.", "parameters": schema}}
        for n in range(30)
    ]
    upstream.script(LOGIN)
    proxy.chat(url, [user("a")], model=model, tools=tools)
    shown = view(proxy, last(proxy), name="diff")
    assert "30 unchanged" in shown and "tool_7" not in shown and len(shown.splitlines()) < 50


def stopped_at_an_intercept(proxy, pool, *chat, **fields):
    proxy.web("PUT", "/options", {"intercept": "~q"})
    sent = pool.submit(proxy.chat, *chat, **fields)
    [flow] = until(lambda: [one for one in proxy.web("GET", "/flows") if one["intercepted"]], "the intercept")
    proxy.web("PUT", "/options", {"intercept": None})
    return sent, flow


@pytest.mark.parametrize("edited", ['{"messages": [', "[]", "{}", '{"messages": 3}'])
def test_a_mistyped_edit_breaks_neither_save_nor_revert(proxy, upstream, edited):
    upstream.script(Answer(error("Invalid JSON."), 400))
    with ThreadPoolExecutor() as pool:
        sent, flow = stopped_at_an_intercept(proxy, pool, URL, [user("Mistyped?")])
        proxy.web("PUT", f"/flows/{flow['id']}", {"request": {"content": edited}})
        proxy.web("POST", f"/flows/{flow['id']}/resume")
        assert sent.result().status == 400
    for name in ("auto", "diff"):
        assert "failed to parse" not in json.dumps(proxy.web("GET", f"/flows/{flow['id']}/request/content/{name}.json"))
    saved = download(proxy)
    proxy.web("POST", f"/flows/{flow['id']}/revert")
    assert "Mistyped?" in view(proxy, last(proxy))
    open_file(proxy, saved)
    assert "refused with 400" in last(proxy)["comment"]


def test_the_refusal_of_an_edit_teaches_nothing(proxy, upstream):
    made, block = call(), {"type": "thinking", "thinking": "As signed.", "signature": "SIGNED"}
    used = {"type": "tool_use", "id": made["id"], "name": "lookup", "input": {}}
    refusal = Answer(error("messages.1.content.0: Invalid `signature` in `thinking` block"), 400)
    upstream.respond = lambda got: refusal if b"Edited." in got.raw else wire.messages_stream(block, used)
    history, options = [user("Edit?"), assistant("", made), result(made)], {"model": "claude-opus-5", "follow": True}
    proxy.chat(CLAUDE, history[:1], **options)
    with ThreadPoolExecutor() as pool:
        sent, flow = stopped_at_an_intercept(proxy, pool, CLAUDE, history, **options)
        edited = proxy.web("GET", f"/flows/{flow['id']}/request/content.data").decode()
        proxy.web("PUT", f"/flows/{flow['id']}", {"request": {"content": edited.replace("As signed.", "Edited.")}})
        proxy.web("POST", f"/flows/{flow['id']}/resume")
        assert sent.result().status == 400
    proxy.chat(CLAUDE, history, **options)
    assert len(upstream.received) == 3 and b"As signed." in upstream.received[-1].raw


def test_a_key_that_an_error_quotes_only_in_part_is_masked_everywhere(proxy, upstream, tmp_path):
    key = "sk-4be1c07a9d3f62e85b1a7c90d4e6f"
    upstream.script(Answer(error(f"Incorrect API key provided: {key[:28]}..."), 401))
    proxy.chat(URL, [user("a")], {"Authorization": f"Bearer {key}"})
    command(proxy, "save.har", "@all", tmp_path / "a.har")
    command(proxy, "reasoning.save", "@all", tmp_path / "a")
    fixture = until(lambda: (tmp_path / "a.flow.json").exists() and (tmp_path / "a.flow.json").read_text(), "the file")
    shown = [view(proxy, last(proxy), "response", name) for name in ("auto", "raw")]
    shown += [last(proxy)["comment"], view(proxy, last(proxy)), (tmp_path / "a.har").read_text(), fixture]
    assert all("Incorrect API key" in text and key[4:16] not in text for text in shown)


def test_file_open_takes_a_fixture(proxy):
    open_file(proxy, (ROOT / "flows" / "sequential-loop.flow.json").read_bytes())
    assert len(flows(proxy)) == 3 and "step 3" in view(proxy, last(proxy))


def test_a_key_that_a_reply_quotes_token_by_token_cannot_be_put_together_again(proxy, upstream):
    key = "sk-4be1c07a9d3f62e85b1a7c90d4e6f"
    upstream.script(chat_stream("Hm.", f"Your key is {key}, so keep it safe."))
    proxy.chat(URL, [user("a")], {"Authorization": f"Bearer {key}"})
    raw = view(proxy, last(proxy), "response", "raw").encode()
    [saved] = io.FlowReader(BytesIO(download(proxy))).stream()
    for text in (wire.joined(raw, "content"), wire.joined(saved.response.content, "content")):
        assert text.startswith("Your key is ") and key[3:12] not in text
