"""Chromium opens a real mitmweb, and reads a loop as a person would."""

import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect, sync_playwright

from reasoning_relay.fixtures.format import body_of, read_fixture
from tests.support.proxy import WEB_PASSWORD, until
from tests.support.upstream import Answer
from tests.support.wire import assistant, call, chat_stream, error, result, user

URL, MODEL, KEY = "https://api.deepseek.com/chat/completions", "deepseek-v4-pro", {"Authorization": "Bearer sk-example"}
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


@pytest.fixture
def page(proxy):
    chromium = shutil.which("chromium")
    assert chromium, "this test needs `chromium` on the PATH"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1600, "height": 800})
        page.goto(f"http://127.0.0.1:{proxy.web_port}/?token={WEB_PASSWORD}#/flows")
        expect(page.locator("td.col-comment")).to_have_count(8)
        yield page


def cut_off(locator):
    return locator.evaluate_all("all => all.filter(one => one.scrollWidth > one.clientWidth).map(one => one.innerText)")


def test_a_person_reads_the_loop(page):
    comments, pane = page.locator("td.col-comment"), page.locator(".contentview pre")
    expect(comments.nth(5)).to_have_text(re.compile(r"loop \w{4} · step 2 · restored 1 · calls read_log, read_diff"))
    comments.last.click()
    expect(pane).to_contain_text(QUESTION)
    for thought, calls in STEPS:
        expect(pane).to_contain_text(thought)
        expect(pane).to_contain_text(calls[0][2])
    expect(pane.get_by_text(re.compile("RESTORED .* evidence: call id · rule: deepseek"))).to_have_count(3)
    assert cut_off(comments) == cut_off(pane) == []
    if screenshot := os.environ.get("SCREENSHOT"):
        page.mouse.move(0, 0)
        page.screenshot(path=screenshot)

    page.get_by_text("View:").click()
    page.get_by_text("as the client sent it").click()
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


def test_a_request_is_intercepted_edited_and_resumed(page, proxy, upstream):
    page.get_by_text("Flow List").click()
    with page.expect_response("**/options"):
        page.get_by_placeholder("Intercept").fill("~q & ~u completions")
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
