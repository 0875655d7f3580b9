"""Chromium opens a real mitmweb, and reads a loop as a person would."""

import json
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from reasoning_relay.fixtures.exchanges import body_of
from reasoning_relay.fixtures.format import read_fixture
from tests.proxy.test_mitmweb import opened
from tests.proxy.test_mitmweb_reading import documented
from tests.support.loops import THOUGHT, loop
from tests.support.proxy import ROOT, WEB_PASSWORD, until
from tests.support.stores import health
from tests.support.upstream import Answer, held
from tests.support.wire import assistant, call, chat_stream, delta, deltas, error, messages_stream, result, user

URL, MODEL, KEY = (
    "https://api.deepseek.com/chat/completions",
    "deepseek-v4-pro",
    {"Authorization": "Bearer sk-example-key", "X-OpenWebUI-User-Name": "Ada"},
)
QUESTION = "Why did last night's deploy fail?"
STEPS = [
    ("I need the failed run before I can guess at a cause.", [("list_runs", {"status": "failed"}, "run 812, 02:14")]),
    (
        "Run 812 is the one. Its log will show where it stopped, and its diff what was new, so I will fetch both.",
        [
            ("read_log", {"run": 812}, "migrate: lock timeout on table orders"),
            ("read_diff", {"run": 812}, "+ CREATE INDEX ON orders (customer_id)"),
        ],
    ),
    (
        "A plain CREATE INDEX waits for a lock. Who held it?",
        [("list_locks", {"at": "02:14"}, "nightly_export, 41 min")],
    ),
]
ANSWER = "The new index waited for a lock that the nightly export held."

expect.set_options(timeout=30_000)


@pytest.fixture
def proxy(start_proxy, upstream):
    """A chat from before the relay, one that needs healing, a refused one, and the loop."""
    proxy = start_proxy(via=upstream, web=True)
    old, fine = [user("Hello."), assistant("Hi."), user("Go on.")], chat_stream("Hm.", "Yes.")
    demand = Answer(error("The `reasoning_content` in the thinking mode must be passed back to the API."), 400)
    upstream.script(fine, demand, fine, Answer(error("Rate limit reached."), 429))
    proxy.chat(URL, old, KEY, model=MODEL)
    proxy.chat("http://gateway.example/v1/chat/completions", old, KEY, follow=True)
    proxy.chat(URL, [user("Hello again.")], KEY, model=MODEL)
    history = [user(QUESTION)]
    for thought, calls in STEPS:
        made = [call(None, name, json.dumps(given)) for name, given, _ in calls]
        upstream.script(chat_stream(thought, "", *made))
        proxy.chat(URL, history, KEY, model=MODEL)
        history += [assistant("", *made), *map(result, made, [found for *_, found in calls])]
    upstream.script(chat_stream("That explains it.", ANSWER))
    proxy.chat(URL, history, KEY, model=MODEL)
    return proxy


@contextmanager
def browsing(proxy):
    chromium = shutil.which("chromium")
    assert chromium, "this test needs `chromium` on the PATH"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1500, "height": 860})
        page.goto(f"http://127.0.0.1:{proxy.web_port}/?token={WEB_PASSWORD}#/flows")
        yield page


@pytest.fixture
def page(proxy):
    assert health(proxy) == 200  # which is not listed
    with browsing(proxy) as page:
        expect(page.locator("td.col-comment")).to_have_count(8)
        yield page


def tab(page, name):
    page.locator(".flow-detail nav").get_by_text(name).click()


def photograph(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def cut_off(locator):
    overflows = "one => one.scrollWidth > one.clientWidth || one.scrollHeight > one.clientHeight + 2"
    return locator.evaluate_all(f"all => all.filter({overflows}).map(one => one.innerText)")


def test_a_person_reads_the_loop(page):
    comments, pane = page.locator("td.col-comment"), page.locator(".contentview pre")
    expect(comments.nth(5)).to_have_text(
        re.compile(r"loop \w{4} · step 2 · deepseek-v4-pro · Ada · restored 1 · calls read_log, read_diff")
    )
    comments.last.click()
    expect(pane).to_contain_text(QUESTION)
    for thought, calls in STEPS:
        expect(pane).to_contain_text(thought)
        expect(pane).to_contain_text(calls[0][2])
    expect(pane.get_by_text(re.compile("RESTORED .* by: call id · rule: deepseek"))).to_have_count(3)
    expect(pane).to_contain_text(re.compile(r"changed +restored .* of reasoning to steps 1-3.*to save +reasoning.save"))
    expect(page.locator(".headers")).to_contain_text("Bearer [masked-")
    assert cut_off(comments) == cut_off(pane) == [] and "sk-example" not in page.content()
    if screenshot := os.environ.get("SCREENSHOT"):
        page.mouse.move(0, 0)
        page.screenshot(path=screenshot)

    page.get_by_text("View:").click()
    page.get_by_text("diff", exact=True).click()
    expect(pane).to_contain_text(f'messages[1].reasoning_content+ "{STEPS[0][0]}"')
    page.get_by_text("View:").click()
    page.get_by_role("link", name="as the client sent it").click()
    expect(pane).to_contain_text('"tool_call_id"')
    expect(pane).not_to_contain_text("reasoning_content")

    page.locator(".flow-detail nav").get_by_text("Response").click()
    expect(pane).to_contain_text(re.compile(f"first token after .*That explains it.*{ANSWER}"))
    page.get_by_text("View:").click()
    page.get_by_text("raw", exact=True).click()
    expect(pane).to_contain_text("data: [DONE]")


def test_the_documented_filters(page):
    comments = page.locator("td.col-comment")
    name = comments.last.inner_text().split()[1]
    page.get_by_text("Flow List").click()
    for typed, steps in (
        (f'~comment "loop {name}"', ["step 1", "step 2", "step 3", "step 4"]),
        ("~comment heal", ["refused, healing", "healed retry"]),
        ("~marked", ["filled 1", "refused, healing", "healed retry", "refused with 429"]),
    ):
        page.get_by_placeholder("Search").fill(typed)
        expect(comments).to_have_text(list(map(re.compile, steps)))


def test_the_filter_for_one_person_lists_no_other(page, proxy, upstream):
    upstream.respond = lambda _: chat_stream("Hm.", "Yes.")
    for name in ("Adam", "Mary Ada", "Ada Lovelace"):
        proxy.chat(URL, [user(name)], KEY | {"X-OpenWebUI-User-Name": name})
    comments = page.locator("td.col-comment")
    expect(comments).to_have_count(11)
    page.get_by_text("Flow List").click()
    page.get_by_placeholder("Search").fill(documented('~comment "· Ada'))
    expect(comments).to_have_text([re.compile("· Ada( ·|$)")] * 8)


def test_a_request_is_intercepted_edited_and_resumed(page, proxy, upstream):
    page.get_by_text("Flow List").click()
    with page.expect_response("**/options"):
        page.get_by_placeholder("Intercept").fill(documented("~q"))
    upstream.script(chat_stream("Hm.", "Yes."))
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(proxy.chat, URL, [user("Cats?")])
        page.locator("tr.intercepted td.col-comment").click()
        page.locator(".contentview").get_by_text("Edit").click()
        editor = page.locator(".cm-content")
        expect(editor).to_contain_text('"messages"')  # the JSON, not the transcript
        edited = editor.inner_text().replace("Cats", "Dogs")
        editor.press("ControlOrMeta+a")
        page.keyboard.insert_text(edited)
        page.locator(".contentview").get_by_text("Done").click()
        expect(page.locator(".contentview pre")).to_contain_text(re.compile("Edited by hand.*Dogs"))
        page.get_by_text("Resume", exact=True).click()
        assert sending.result().status == 200
    assert upstream.received[-1].body["messages"] == [user("Dogs?")]
    expect(page.locator("td.col-comment").last).to_contain_text("edited")


def test_no_update_holds_the_key_and_edits_at_an_intercept_keep_it(page, proxy, upstream, tmp_path):
    updates, pane = [], page.locator(".contentview pre")
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: updates.append(str(frame))))
    page.reload()
    expect(page.locator("td.col-comment")).to_have_count(8)
    proxy.web("PUT", "/options", {"intercept": "~q"})
    upstream.script(chat_stream("Hm.", "Yes."))
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(proxy.chat, URL + "?key=sk-example-query", [user("Cats? sk-example-key")], KEY)
        page.locator("tr.intercepted td.col-comment").click()
        expect(pane).to_contain_text("Cats? [masked-")
        for shown, typed in (("?key=[masked-", "&alt=sse"), ("Ada", " L.")):
            field = page.locator(".flow-detail .inline-input", has_text=shown)
            field.click()
            expect(field).to_be_focused()
            page.keyboard.press("ControlOrMeta+End")
            page.keyboard.type(typed)
            with page.expect_response(lambda response: response.request.method == "PUT"):
                page.locator(".flow-detail nav").get_by_text("Request").click()
        with page.expect_file_chooser() as chooser:
            page.locator(".contentview").get_by_text("Replace").click()
        downloaded = proxy.web("GET", f"/flows/{proxy.web('GET', '/flows')[-1]['id']}/request/content.data")
        (tmp_path / "body").write_bytes(downloaded.replace(b"Cats", b"Dogs"))
        chooser.value.set_files(tmp_path / "body")
        expect(pane).to_contain_text("Dogs? [masked-")
        page.get_by_text("Resume", exact=True).click()
        assert sending.result().status == 200
    received = upstream.received[-1]
    assert received.target.endswith("?key=sk-example-query&alt=sse")
    assert [received.headers[name.lower()] for name in KEY] == [KEY["Authorization"], "Ada L."]
    assert received.body["messages"] == [user("Dogs? sk-example-key")]
    assert "[masked-" in "".join(updates) and "sk-example" not in "".join(updates) + page.content()

    proxy.web("PUT", "/options", {"reasoning_web_secrets": True})
    expect(page.locator(".headers")).to_contain_text(KEY["Authorization"])
    expect(pane).to_contain_text("Dogs? sk-example-key")
    proxy.web("PUT", "/options", {"reasoning_web_secrets": False})
    expect(page.locator("body")).not_to_contain_text("sk-example")


def test_the_command_bar_saves_the_selected_conversation(page, tmp_path):
    page.get_by_text("Options", exact=True).click()
    page.get_by_text("Display Command Bar").click()
    # The last was open before, so the browser may have its body at hand.
    for number, (row, question, exchanges) in enumerate([(5, QUESTION, 4), (3, "Hello again.", 1), (5, QUESTION, 4)]):
        page.locator("td.col-comment").nth(row).click()
        expect(page.locator(".contentview pre")).to_contain_text(question)
        path = tmp_path / f"{number}.flow.json"
        page.get_by_placeholder("Enter command").fill(f"reasoning.save @focus {path}")
        page.keyboard.press("Enter")
        expect(page.locator(".command-result")).to_contain_text(f"to {path}")
        until(path.exists, "the file")
        asked = [body_of(made.sent)["messages"][0]["content"] for made in read_fixture(path).captures]
        assert asked == [question] * exchanges


def test_it_is_the_selected_one_whichever_tab_is_showing(page, tmp_path):
    page.get_by_text("Options", exact=True).click()
    page.get_by_text("Display Command Bar").click()
    page.locator("td.col-comment").nth(5).click()
    expect(page.locator(".contentview pre")).to_contain_text(QUESTION)
    tab(page, "Timing")
    page.locator("td.col-comment").nth(3).click()
    for said in ("saving 1 exchange of", "it exists"):
        page.get_by_placeholder("Enter command").fill(f"reasoning.save @focus {tmp_path}/a")
        page.keyboard.press("Enter")
        expect(page.locator(".command-result")).to_contain_text(said)
    until((tmp_path / "a.flow.json").exists, "the file")
    assert "Hello again." in (tmp_path / "a.flow.json").read_text()


def test_a_loss_and_a_healed_refusal_say_what_to_do_and_rows_fit_1024_pixels(page, proxy, upstream):
    upstream.script(b"{}")
    proxy.chat(URL, [user("### Task:\nGenerate a concise title.")], KEY, model=MODEL, stream=False)
    page.set_viewport_size({"width": 1024, "height": 768})
    comments, pane = page.locator("td.col-comment"), page.locator(".contentview pre")
    expect(comments.last).to_contain_text("background task: title")
    expect(comments.first).to_contain_text("lost 1")
    comments.first.click()
    expect(pane).to_contain_text(re.compile("LOST.*A filler went in its place.*nothing needs mending"))
    assert cut_off(comments) == []
    page.screenshot(path=os.environ.get("NARROW_SCREENSHOT"))
    comments.nth(1).click()
    expect(pane).to_contain_text(re.compile("loop .* lost 1.*LOST.*HEALING"))
    expect(pane).not_to_contain_text("needs mending")
    tab(page, "Response")
    expect(pane).to_contain_text(re.compile("REFUSED with 400.*The next try is changed"))
    expect(pane).not_to_contain_text("rules:")
    comments.nth(2).click()
    expect(pane).to_contain_text(re.compile('This retry passed.*for this conversation.*rules:.*on_miss: " "'))


@pytest.mark.parametrize("is_bridged", [False, True])
def test_a_running_reply_is_shown_as_it_comes_and_keeps_a_typed_comment(page, proxy, upstream, is_bridged):
    first, second, thought = threading.Event(), threading.Event(), "First this. Then that."
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90}
    blocks = {"type": "thinking", "thinking": thought, "signature": "S"}, {"type": "text", "text": "Done."}
    stream = messages_stream(*blocks, usage=usage) if is_bridged else chat_stream(thought, "Done.")

    def respond(_):
        for chunks, gate in ((stream[:6], first), (stream[6:10], second)):
            yield from chunks
            gate.wait(60)
        yield from stream[10:]

    upstream.respond = respond
    url, model = ("https://api.anthropic.com/v1/chat/completions", "claude-opus-5") if is_bridged else (URL, MODEL)
    comments, pane = page.locator("td.col-comment"), page.locator(".contentview pre")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 4000}}
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(proxy.chat, url, [user([image])], KEY, model=model)
        expect(comments.last).to_contain_text("streaming")
        comments.last.click()
        expect(pane).to_contain_text("[image/png, 3.0 kB]")
        assert (
            "in place of /v1/chat/completions" in pane.inner_text()
        ) == is_bridged and "sk-example" not in page.content()
        tab(page, "Response")
        expect(pane).to_contain_text(re.compile("STILL STREAMING.*First this"))
        expect(pane).not_to_contain_text("Then")
        first.set()
        expect(pane).to_contain_text(re.compile("STILL STREAMING.*Then that"))
        last = proxy.web("GET", "/flows")[-1]
        proxy.web("PUT", f"/flows/{last['id']}", {"comment": last["comment"] + " look here"})
        second.set()
        assert b"Don" in sending.result().body
    expect(pane).to_contain_text(re.compile("finished: " + "end_turn.*90% of the prompt was cached" * is_bridged))
    expect(comments.last).to_have_text(re.compile("Ada · look here$"))


def test_a_long_model_name_leaves_the_trouble_in_sight(page, proxy, upstream):
    upstream.script(Answer(error("Wait."), 429))
    old, model = [user("a"), assistant("b"), user("c")], "accounts/fireworks/models/deepseek-v4-pro"
    proxy.chat(URL, old, KEY, model=model)
    page.set_viewport_size({"width": 1024, "height": 768})
    row = page.locator("td.col-comment").last
    expect(row).to_contain_text("step 2 · refused with 429: Wait. · lost 1 · …/deepseek-v4-pro")
    row.click()
    expect(page.locator(".contentview pre")).to_contain_text("step 2 · lost 1")
    assert cut_off(row) == []


def test_the_end_of_a_reply_is_shown_and_spares_a_comment_that_is_being_typed(page, proxy, upstream):
    comments, pane, box = map(page.locator, ("td.col-comment", ".contentview pre", ".flow-detail .inline-input"))
    for count, is_typing in ((9, False), (10, True)):
        closes = threading.Event()
        upstream.script(held(chat_stream("Hm.", "Yes."), [], closes))  # the body ends with no further byte
        with ThreadPoolExecutor() as pool:
            pool.submit(proxy.chat, URL, [user("a")], KEY, model=MODEL)
            expect(comments).to_have_count(count)
            expect(comments.last).to_contain_text("streaming")
            comments.last.click()
            tab(page, "Response")
            expect(pane).to_contain_text(re.compile("STILL STREAMING.*Yes"))
            if is_typing:
                tab(page, "Comment")
                box.click()
                expect(box).to_be_focused()
                page.keyboard.press("End")
                page.keyboard.type(" my")
            closes.set()
        expect(comments.last).not_to_contain_text("streaming")
        if not is_typing:
            expect(pane).to_contain_text("finished: stop")
    page.keyboard.type(" note")
    page.keyboard.press("Enter")
    expect(comments.last).to_have_text(re.compile("Ada · my note$"))


def test_file_save_holds_no_key_and_file_open_brings_the_verdicts_back(page, tmp_path):
    comments = page.locator("td.col-comment")
    before = comments.all_inner_texts()
    page.get_by_text("File", exact=True).click()
    with page.expect_download() as download:
        page.get_by_text("Save", exact=True).click()
    download.value.save_as(path := tmp_path / "flows")
    assert b"sk-example" not in path.read_bytes() and QUESTION.encode() in path.read_bytes()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_text("File", exact=True).click()
    page.get_by_text("Clear All").click()
    expect(comments).to_have_count(0)
    page.get_by_text("File", exact=True).click()
    page.locator("input[type=file]").first.set_input_files(path)
    expect(comments).to_have_text(before)
    page.keyboard.press("Escape")
    comments.last.click()
    expect(page.locator(".contentview pre").get_by_text(re.compile("RESTORED .* by: call id"))).to_have_count(3)


def test_replay_keeps_the_marker_and_abort_leaves_one(page, proxy, upstream):
    comments = page.locator("td.col-comment")
    upstream.script(Answer(error("Rate limit reached."), 429))
    comments.nth(3).click()
    page.get_by_role("button", name="Replay").first.click()
    expect(comments.nth(3)).to_contain_text(re.compile("refused with 429 .* replayed"))
    assert upstream.received[-1].headers["authorization"] == KEY["Authorization"] and "sk-example" not in page.content()
    proxy.web("PUT", "/options", {"intercept": "~q"})  # the button is for an intercepted flow
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(proxy.chat, URL, [user("Cats?")], KEY)
        expect(comments).to_have_count(9)
        comments.last.click()
        page.get_by_role("button", name="Abort").click()
        assert isinstance(sending.exception(30), ConnectionError)
    expect(comments.last).to_contain_text("aborted")
    assert [flow["marked"] for flow in proxy.web("GET", "/flows")][3::5] == ["❌"] * 2


def test_view_shows_the_file_and_what_a_refusal_taught(tmp_path, confdir):
    path = ROOT / "flows" / "healed-refusal.flow.json"
    with opened(tmp_path, "view", path, "--set", f"confdir={confdir}") as viewer, browsing(viewer) as page:
        expect(page.locator("tr", has_text="refused, healing").locator(".col-status")).to_have_text("307")  # as live
        page.locator("td.col-comment", has_text="healed retry").click()
        pane = page.locator(".contentview pre")
        expect(pane).to_contain_text(re.compile(f"fixture +{path.name}.*LEARNED.*rules:"))
        expect(pane).to_contain_text(read_fixture(path).about)


def test_an_option_is_applied_only_when_it_is_whole_and_a_refusal_says_why(page, proxy, tmp_path):
    sent = []
    page.on("request", lambda request: request.method == "PUT" and sent.append(request.post_data_json))
    page.get_by_text("Options", exact=True).click()
    page.get_by_text("Edit Options").click()

    def enter(name, text, key="Enter"):
        """Returns where a refusal would stand."""
        field = page.locator(f"[name={name}]")
        field.press("ControlOrMeta+a")
        field.press_sequentially(text)
        with page.expect_response("**/options"):
            field.press(key)
        return field.locator("..")

    assert page.locator("[name=web_password]").input_value().startswith("[masked-")
    page.locator("[name=web_password]").press("Tab")  # which must not make the mask the password
    enter("reasoning_web_flows", "2000")
    enter("reasoning_redact", "a(b)", "Tab")
    assert sent == [{"reasoning_web_flows": "2000"}, {"reasoning_redact": ["a(b)"]}]
    assert len(proxy.web("GET", "/flows")) == 8
    for name, text, reason in (
        ("reasoning_record", f"{tmp_path}/opt/recorded", "only at the start"),
        ("reasoning_web_size", "<b>9", "expected a size such as 500kB or 1GB, not '<b>9'"),
    ):
        expect(holder := enter(name, text)).to_have_attribute("data-refusal", re.compile(reason))
        expect(holder).to_have_class("has-error")
        assert reason in holder.evaluate("one => getComputedStyle(one, '::after').content")
    photograph(page, "options")
    expect(enter("reasoning_web_size", "9MB")).not_to_have_class("has-error")

    page.locator("[name=reasoning_web_flows]").fill("2")
    page.keyboard.press("Escape")
    expect(page.locator("[name=reasoning_web_flows]")).to_have_count(0)
    assert sent[-1] == {"reasoning_web_size": "9MB"} and not (tmp_path / "opt").exists()


def test_a_large_request_that_came_by_base_url_is_edited_and_replayed(page, proxy, upstream):
    upstream.respond = lambda _: chat_stream("Hm.", "Yes.")
    proxy.chat(f"/{URL}", [user("北京 cats?"), user("word " * 14_000)], KEY, seed=2**70)
    comments, pane = page.locator("td.col-comment"), page.locator(".contentview pre")
    expect(comments).to_have_count(9)
    comments.last.click()
    page.locator(".contentview").get_by_text("Edit").click()
    line = page.locator(".cm-line", has_text="北京 cats?")
    expect(line).to_have_text('"content": "北京 cats?"')
    assert page.locator(".cm-scroller").evaluate("one => one.scrollWidth <= one.clientWidth")
    photograph(page, "editor")
    line.click()
    for key in ("End", "ArrowLeft", "!"):
        page.keyboard.press(key)
    page.locator(".contentview").get_by_text("Done").click()
    expect(pane).to_contain_text("Edited by hand")
    page.get_by_role("button", name="Replay").first.click()
    expect(comments.last).to_contain_text("replayed")
    first, again = (received.body for received in upstream.received[-2:])
    assert again == first | {"messages": [user("北京 cats?!"), first["messages"][1]]}
    page.get_by_text("View:").click()
    page.get_by_text("diff", exact=True).click()
    expect(pane).to_contain_text(re.compile('as edited by hand.*- "北京 cats."[+] "北京 cats.!"'))


def test_a_running_reply_is_followed_past_512_lines_until_its_reader_scrolls_up(page, proxy, upstream):
    gates = [threading.Event() for _ in range(3)]

    def respond(_):
        for part, gate in enumerate(gates):
            yield delta({"reasoning_content": "".join(f"part {part} line {line}\n" for line in range(400))})
            gate.wait(60)
        yield from deltas({"content": "The answer."})

    upstream.respond = respond
    pane, section = page.locator(".contentview pre"), page.locator(".flow-detail section")
    with ThreadPoolExecutor() as pool:
        pool.submit(proxy.chat, URL, [user("a")], KEY)
        page.locator("td.col-comment", has_text="streaming").click()
        tab(page, "Response")
        expect(pane.get_by_text("part 0 line 399")).to_be_in_viewport()
        gates[0].set()
        expect(pane.get_by_text("part 1 line 399")).to_be_in_viewport()
        photograph(page, "following")
        scroll(section, 0)
        gates[1].set()
        expect(pane).to_contain_text("part 2 line 399")
        expect(pane.get_by_text("STILL STREAMING")).to_be_in_viewport()
        scroll(section, 10**6)
        gates[2].set()
    expect(pane.get_by_text("The answer.")).to_be_in_viewport()


def scroll(pane, top):
    pane.evaluate("(one, top) => new Promise(done => { one.onscroll = done; one.scrollTop = top }).then(() => 0)", top)


def test_the_transcript_of_a_retry_tells_its_outcome_when_that_comes(page, proxy, upstream):
    answers, demand = threading.Event(), error("The `reasoning_content` in the thinking mode must be passed back.")
    upstream.script(Answer(demand, 400), held([], chat_stream("Hm.", "Yes."), answers))
    pane, history = page.locator(".contentview pre"), [user("a"), assistant("b"), user("c")]
    with ThreadPoolExecutor() as pool:
        pool.submit(proxy.chat, "http://other.example/v1/chat/completions", history, KEY, follow=True)
        page.locator("td.col-comment", has_text="streaming").click()
        expect(pane).to_contain_text("This is a retry after a refusal.")
        expect(pane).not_to_contain_text("rules:")
        answers.set()
    expect(pane).to_contain_text(re.compile("LEARNED +This retry passed.*rules:"))


def test_at_900_pixels_a_marker_leaves_room_for_the_path(page):
    page.set_viewport_size({"width": 900, "height": 700})
    page.locator("td.col-comment").nth(3).click()
    expect(page.locator(".contentview pre")).to_contain_text("Hello again.")
    photograph(page, "900")
    path = page.locator("td.col-path").nth(3)
    cell, marker = path.bounding_box(), path.locator(".marker").bounding_box()
    assert cell["width"] > 90 and marker["x"] + marker["width"] <= cell["x"] + 30


def test_the_diff_of_a_bridged_chat_reads_message_by_message(page, proxy, upstream):
    loop("bridged").through(proxy, upstream)
    comments, pane = page.locator("td.col-comment"), page.locator(".contentview pre")
    expect(comments).to_have_count(10)
    comments.last.click()
    expect(pane).to_contain_text("RESTORED")
    page.get_by_text("View:").click()
    page.get_by_text("diff", exact=True).click()
    expect(pane).to_contain_text(re.compile(f"user +Where.*assistant[+] +reasoning .*{THOUGHT} +call +lookup.* tool "))
    photograph(page, "diff")


@pytest.mark.parametrize("last_key", ["Enter", "Tab", "Escape"])
def test_two_patterns_typed_on_two_lines_stay_two(page, proxy, last_key):
    page.get_by_text("Options", exact=True).click()
    page.get_by_text("Edit Options").click()
    field, patterns = page.locator("[name=reasoning_redact]"), [r"ghp_\w+", r"AKIA\w+"]
    field.press_sequentially(patterns[0])
    with page.expect_response("**/options"):
        field.press("Enter")
    field.press_sequentially(patterns[1], delay=30)
    assert proxy.web("GET", "/options")["reasoning_redact"]["value"] == patterns[:1]
    with page.expect_response("**/options"):
        field.press(last_key)
    assert proxy.web("GET", "/options")["reasoning_redact"]["value"] == patterns


def choose_file(page, path):
    page.get_by_text("File", exact=True).click()
    page.locator("input[type=file]").set_input_files(path)


def test_file_open_shows_a_fixture_and_keeps_the_list_for_any_other_file(page, tmp_path):
    (tmp_path / "notes.txt").write_text("Not a recording.")
    with page.expect_event("dialog") as shown:
        choose_file(page, tmp_path / "notes.txt")
    assert "neither saved flows nor a fixture" in shown.value.message
    shown.value.dismiss()
    page.reload()
    expect(page.locator("td.col-comment")).to_have_count(8)
    choose_file(page, ROOT / "flows" / "sequential-loop.flow.json")
    expect(page.locator("td.col-comment")).to_have_text([re.compile("sequential-loop.flow.json")] * 3)


def test_a_search_finds_the_surname_in_a_long_name(page, proxy, upstream):
    upstream.script(chat_stream("Hm.", "Yes."))
    proxy.chat(URL, [user("a")], KEY | {"X-OpenWebUI-User-Name": "Maria de los Angeles Fernandez Quintanilla"})
    page.get_by_text("Flow List", exact=True).click()
    page.get_by_placeholder("Search").fill("~comment Quintanilla")
    expect(page.locator("td.col-comment")).to_have_count(1)


@pytest.mark.parametrize("block", ["start", "end"])
def test_the_view_menu_opens_on_the_screen_wherever_its_button_is(page, proxy, upstream, block):
    upstream.script(chat_stream("Hm.", "Yes."))
    proxy.chat(URL, [user("a"), assistant("b")] * 60, KEY | {f"X-Header-{n}": "1" for n in range(40)})
    page.set_viewport_size({"width": 1280, "height": 800})
    expect(page.locator("td.col-comment")).to_have_count(9)
    page.locator("td.col-comment").last.click()
    expect(page.locator(".contentview pre")).to_contain_text("step 60")
    page.get_by_text("View:").evaluate(f"button => button.scrollIntoView({{block: '{block}'}})")
    page.get_by_text("View:").click()
    expect(page.locator(".contentview .dropdown-menu")).to_be_in_viewport(ratio=0.98)
