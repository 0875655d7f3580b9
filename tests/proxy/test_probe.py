"""`probe` against scripted providers. A loopback upstream is its egress proxy, and plays every host."""

import json
import os
import pty
import subprocess
from dataclasses import dataclass
from itertools import count

import pytest

from reasoning_relay.cli import main
from reasoning_relay.probe.provider import MOST_REQUESTS
from tests.support import counting
from tests.support.counting import KEY, Claude, DeepSeek, Gpt, Groq, Model, Ollama, OpenRouter
from tests.support.proxy import BIN, Proxy, free_port
from tests.support.upstream import Answer, Authority, Upstream
from tests.support.wire import chat_stream

AT_ONCE = {"Retry-After": "0"}


@dataclass
class Run:
    code: int
    report: str
    requests: list

    def on(self, topic):
        return [line.partition(":")[2].strip() for line in self.report.splitlines() if line.startswith(f"{topic}:")]

    @property
    def rule(self):
        return "rules:" + self.report.partition("\nrules:")[2]


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def egress(authority, monkeypatch):
    with Upstream(authority) as upstream:
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, upstream.url)
        monkeypatch.setenv("SSL_CERT_FILE", authority.certificate)
        monkeypatch.setenv("REASONING_PROBE_KEY", KEY)
        yield upstream


@pytest.fixture
def probe(egress, capsys, tmp_path):
    def run(model, *options, rules="", url=None):
        egress.respond, egress.received = model, []
        if rules:
            (tmp_path / "rules.yaml").write_text(rules)
            options = (*options, "--rules", tmp_path / "rules.yaml")
        named = ("--model", model.name) if model.name else ()
        code = main(["probe", url or model.url, *named, *map(str, options)])
        report = "".join(capsys.readouterr())
        assert len(egress.received) <= MOST_REQUESTS and KEY[:16] not in report
        return Run(code, report, egress.received)

    return run


@pytest.mark.parametrize(
    ("model", "without", "finished", "is_needed"),
    [
        (DeepSeek(), "the tool loop fails: HTTP 400, The `reasoning_content`", "read", True),
        (Groq(), "both work, but the reasoning is not sent back", "sent, but not read", True),
        (OpenRouter(), "both work alike", "read", False),
        (OpenRouter(name="anthropic/claude-opus-5", signed=True), "both work alike", "read", False),
        (Ollama(), "both work alike", "read", False),
        (Claude(), "both work, but the reasoning is not sent back", "sent, but not read", True),
        (Gpt(), "the tool loop fails: HTTP 400, Function tools", "read", True),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, Model) else "",
)
def test_a_provider_that_the_shipped_rules_serve(probe, model, without, finished, is_needed):
    run = probe(model)
    assert run.code == 0, run.report
    assert run.on("Without the relay")[0].startswith(without)
    assert run.on("Running turn")[0].startswith("read (") and run.on("Finished turns")[0].startswith(f"{finished} (")
    assert ("needs the relay" in run.report) == is_needed
    assert run.on("Spent")[0].startswith(f"{len(run.requests)} of 20 requests")


class WithAFlag(Model):
    flag, value = "", False

    def keeps_finished_turns(self, body):
        return body.get("chat_template_kwargs", {}).get(self.flag) is self.value


class Demanding(DeepSeek):
    url, name, writes = Model.url, Model.name, "reasoning"


class Refusing(Groq):
    url, writes = Model.url, "reasoning_content"


class RefusingInItsOwnWords(Refusing):
    def complaint(self, body):
        return super().complaint(body) and "Error 1214."


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        (Model(reads="reasoning"), ['field: "reasoning"']),
        (Model(reads="nothing"), ['field: "tags"', 'turns: "current"']),
        (Refusing(), ['field: "reasoning"']),
        (RefusingInItsOwnWords(), ['field: "reasoning"']),
        (Demanding(), ['field: "reasoning_content"', 'turns: "all"', 'on_miss: " "']),
        (
            WithAFlag(reads="thinking", flag="keep_past_thinking", value=True),
            ['field: "thinking"', 'set: {"chat_template_kwargs.keep_past_thinking": true}'],
        ),
        *[
            (WithAFlag(flag=flag), [f'set: {{"chat_template_kwargs.{flag}": false}}'])
            for flag in ("clear_thinking", "truncate_history_thinking", "drop_thinking")
        ],
    ],
)
def test_the_smallest_rule_is_printed_and_then_nothing_is_left_to_mend(probe, model, keys):
    run = probe(model)
    assert (run.code, [line.strip() for line in run.rule.splitlines()[2:]]) == (1, keys), run.report
    again = probe(model, rules=run.rule)
    assert again.code == 0 and not again.on("Healed"), again.report


def test_a_model_that_reads_only_tags_needs_the_relay_on_ollamas_own_api_too(probe):
    model = Ollama(reads="nothing")
    assert "needs the relay" in probe(model, rules=probe(model).rule).report


def failing(model, numbers, status):
    """The same provider, but the requests with these numbers fail."""
    counted, answer = count(1), model.answer
    model.answer = lambda *given: Answer(b"Not now.", status, AT_ONCE) if next(counted) in numbers else answer(*given)
    return model


@pytest.mark.parametrize("status", [429, 500])
@pytest.mark.parametrize("number", range(4, 11))
def test_a_passing_error_changes_no_verdict(probe, number, status):
    run = probe(failing(WithAFlag(flag="preserve_thinking", value=True), [number], status))
    assert run.rule.endswith('set: {"chat_template_kwargs.preserve_thinking": true}\n') and "both work" in run.report


@pytest.mark.parametrize(("numbers", "status"), [([2], 400), ([3], 400), ([2, 3], 500), ([3, 4], 500)])
def test_a_passing_error_that_the_relay_has_healed_by_a_guess_leads_to_no_verdict(probe, numbers, status):
    run = probe(failing(Model(), numbers, status))
    assert run.code == 2 and "the same one then passed" in run.report and not run.on("Running turn")


@pytest.mark.parametrize(("status", "tries"), [(401, 1), (429, 2), (503, 2)])
@pytest.mark.parametrize("number", [4, 6, 7])
def test_a_lasting_error_ends_it_with_no_verdict(probe, number, status, tries):
    run = probe(failing(Model(reads="reasoning"), range(number, 99), status))
    assert run.code == 2 and f"HTTP {status}" in run.report and len(run.requests) == number - 1 + tries


@pytest.mark.parametrize("url", [Model.url, "https://api.minimax.io/v1"])
def test_a_model_that_thinks_in_tags(probe, url):
    model = Model(url=url, reads="nothing")
    model.stream = lambda body: chat_stream(
        None, f"<think>{model.thought}</think>{model.said(body)[0]}", *model.said(body)[1:]
    )
    run = probe(model)
    assert run.code == 0 and "needs the relay" in run.report, run.report


def test_a_host_that_wants_another_limit_of_tokens_and_room_for_a_thought(probe):
    def complaint(body):
        if "max_tokens" in body:
            return "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        return body["max_completion_tokens"] < 1024 and "The limit of tokens must be above the thinking budget."

    assert probe(Model(complaint=complaint)).code == 0


def test_finished_turns_that_need_the_label_come_with_the_setting_that_some_connections_need(probe):
    assert "set the connection's Provider" in probe(DeepSeek()).report
    assert "Provider" not in probe(OpenRouter()).report + probe(Ollama()).report


@pytest.mark.parametrize("model", [Model(), DeepSeek()])
def test_a_rule_that_holds_the_reasoning_back_is_named_and_gets_no_other_advice(probe, model):
    run = probe(model, rules="rules: [{turns: none}]")
    assert run.code == 2 and "turns: none, by the rule rules.yaml:1" in run.report and "tags" not in run.report


def test_a_flag_of_ones_own_is_tried_too(probe):
    run = probe(WithAFlag(flag="forget"), rules="template_flags: {chat_template_kwargs.forget: false}")
    assert "chat_template_kwargs.forget" in run.rule


def test_finished_turns_that_a_template_drops_by_design_get_no_tags(probe):
    run = probe(WithAFlag(flag="unknown"))
    assert run.code == 0 and "`turns: current`" in run.report and "tags" not in run.report


def test_finished_turns_that_a_rule_holds_back_are_reported_as_that(probe):
    run = probe(Model(url="http://gpu-box.example:11434/v1", writes="reasoning", reads="reasoning"))
    assert run.code == 0 and "by the rule ollama-v1" in run.on("Finished turns")[0]


def test_a_model_that_reads_nothing_at_all(probe):
    run = probe(Model(count=lambda body: 100 + len(body["messages"])))
    assert run.code == 1 and "no rule was found" in run.report and "rules:" not in run.report


def test_a_host_that_refuses_to_be_asked_for_its_usage(probe):
    class Unasked(Model):
        def complaint(self, body):
            return "stream_options" in body and "stream_options: Extra inputs are not permitted"

        def answer(self, path, body):
            return super().answer(path, body | {"stream_options": True})

    assert probe(Unasked()).code == 0


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Model(reports_usage=False), "reports no usage"),
        (Model(count=lambda body: 1), "does not grow with the chat"),
        (Model(calls=False), "without calling the tool"),
        (Model(thought=None), "returns no reasoning"),
        (Model(said=lambda body: ("", counting.call())), "does not stop calling"),
        (Model(answer=lambda *_: b"<html>Welcome</html>"), "no chat reply"),
        (
            Model(answer=lambda *_: Answer(b"", 302, {"Location": "http://other.example/"})),
            "HTTP 302, a redirect to http://other.example/",
        ),
        (Model(answer=lambda *_: Answer(b"\x1b[2JSlow\ndown", 429, AT_ONCE)), r"HTTP 429, \x1b[2JSlow down"),
        (Claude(block_tokens=3), "a difference of only 31 prompt tokens"),
        (Model(url="llm.example/v1"), "must start with http"),
    ],
)
def test_it_says_why_it_cannot_tell(probe, model, cause):
    run = probe(model)
    assert run.code == 2 and cause in run.on("Cannot tell")[0], run.report
    assert {request.host for request in run.requests} <= {"llm.example", "api.anthropic.com"}


def test_a_model_that_misses_its_call_once_is_asked_again(probe):
    model, replies = Model(), iter([("I would rather not.",)])
    model.said = lambda body: next(replies, None) or Model.said(model, body)
    assert probe(model).code == 0


def test_a_rule_that_switches_the_relay_off_is_named_as_the_cause(probe):
    assert "`untouched`" in probe(Model(), rules="rules: [{untouched: true}]").on("Cannot tell")[0]


def test_a_failed_connection(probe, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    run = probe(Model(url=f"http://127.0.0.1:{free_port()}/v1"))
    assert run.code == 2 and "Connection refused" in run.report


@pytest.mark.parametrize("key", ["sk-" + "0a1b2c3d" * 4, "sk-first-line-of-it\nand-the-second"])
def test_a_bad_key_stops_it_at_once_and_is_not_printed(probe, monkeypatch, key):
    monkeypatch.setenv("REASONING_PROBE_KEY", key)
    run = probe(Model())
    assert run.code == 2 and len(run.requests) <= 1 and "key" in run.report and key[3:15] not in run.report


@pytest.mark.parametrize(
    "url",
    [
        "https://api.deepseek.com/v1/",
        " https://api.deepseek.com/v1/chat/completions",
        "http://relay:8080/https://api.deepseek.com/v1",
    ],
)
def test_a_url_as_people_type_it(probe, url):
    run = probe(DeepSeek(), url=url)
    assert run.code == 0 and {request.path for request in run.requests} == {"/v1/chat/completions"}


@pytest.mark.parametrize("model", [Model(), Ollama(), Claude(), DeepSeek()])
def test_without_a_model_it_lists_them(egress, capsys, model):
    egress.respond = model
    assert main(["probe", model.url]) == 0 and capsys.readouterr().out == f"{model.name}\n"


@pytest.mark.parametrize(
    "model", [DeepSeek(), Demanding(), Ollama(), Claude(), Gpt(), OpenRouter(), Model(calls=False)]
)
def test_its_recording_replays_and_holds_no_key(probe, tmp_path, model):
    [path] = probe(model, "--record", tmp_path / "new").on("Recorded")
    assert main(["replay", path]) == 0
    assert [KEY[3:] in file.read_text() for file in (tmp_path / "new").iterdir()] == [False]


def test_a_running_relay_as_its_proxy_changes_nothing_and_stores_nothing(probe, egress, tmp_path, confdir, monkeypatch):
    with Proxy(tmp_path, "--mode", f"upstream:{egress.url}", confdir=confdir) as relay:
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{relay.port}")
        run = probe(DeepSeek(url=Model.url))
        assert run.code == 0 and "the tool loop fails" in run.report and "deepseek-v4-pro:" not in relay.log


def test_at_a_terminal_it_asks_for_the_key_and_does_not_show_it(egress, monkeypatch):
    egress.respond = Model()
    monkeypatch.delenv("REASONING_PROBE_KEY")
    ours, its = pty.openpty()
    command = [BIN / "reasoning-relay", "probe", Model.url]
    with subprocess.Popen(command, stdin=its, stdout=its, stderr=its, start_new_session=True) as process:
        assert b"API key" in os.read(ours, 1000)
        os.write(ours, f"{KEY}\n".encode())
        assert process.wait(60) == 0
    shown = os.read(ours, 1000).decode()
    os.close(ours), os.close(its)
    assert Model.name in shown and KEY not in shown
    assert json.dumps(egress.received[-1].headers).count(KEY) == 1
