"""`reasoning-relay doctor`, against a running relay."""

import re
import shlex
import shutil
import ssl

import pytest

from reasoning_relay.cli import main
from tests.support.loops import QUESTION, THOUGHT, loop
from tests.support.proxy import free_port
from tests.support.upstream import Answer, Upstream
from tests.support.wire import CHAT, DONE, OPEN_WEBUI, assistant, chat_stream, error, event, user

DEEPSEEK, HISTORY = "https://api.deepseek.com", [user("a"), assistant("Old."), user("b")]


@pytest.fixture
def doctor(capsys):
    def run(port, *arguments):
        return main(["doctor", "--port", str(port), *arguments]), capsys.readouterr().out

    return run


def test_it_says_when_the_relay_is_not_there(doctor, upstream):
    status, said = doctor(free_port())
    assert status == 1 and "reasoning-relay run" in said
    upstream.script(b"<html>another program</html>")
    status, said = doctor(upstream.server_port)
    assert status == 1 and "is not the relay" in said


def test_a_relay_at_work_shows_its_chats_and_none_of_their_secrets(doctor, start_proxy, upstream, authority):
    proxy = start_proxy(via=upstream)
    assert "None since the relay started" in doctor(proxy.port)[1]
    run = loop()
    run.url += "?key=hunter2"
    run.through(proxy, upstream)
    demand = Answer(error("The `reasoning_content` in the thinking mode must be passed back to the API."), 400)
    upstream.script(demand, chat_stream("R"), b"{}")
    proxy.chat(f"http://strict.test{CHAT}", HISTORY, follow=True)
    proxy.send("https://page.test/", trust=authority.certificate)
    status, said = doctor(proxy.port)
    assert status == 0 and said.endswith("All is well.\n")
    for expected in (
        "s ago, llm.test:80, model-a: restored 1\n",
        f"{proxy.store} answers",
        "never seen (x1). The reply is older",
        '- match: {host: "strict.test:80", model: "model-a"}',
        "Tunnelled hosts\n  page.test\n",
    ):
        assert expected in said
    assert not any(secret in said for secret in (THOUGHT, QUESTION, "hunter2", "sk-test"))


def test_the_command_that_it_suggests_shows_the_rule_in_force(doctor, start_proxy, upstream, tmp_path, capsys):
    rules, server = tmp_path / "my rules.yaml", f"127.0.0.1:{upstream.server_port}"
    rules.write_text(f'rules:\n- {{name: house, match: {{host: "{server}"}}, turns: current}}\n')
    proxy = start_proxy(reasoning_rules=rules)
    upstream.script(Answer(error("Invalid request."), 400))
    proxy.send(f"http://{server}{CHAT}", {"model": "it's $(mine)", "messages": HISTORY})
    command = shlex.split(re.search("`(reasoning-relay check .*)`", doctor(proxy.port)[1])[1])
    assert "it's $(mine)" in command and main(command[1:]) == 0
    assert re.search('turns: "current" +# house', capsys.readouterr().out)


def test_each_problem_comes_with_its_fix_and_goes_when_mended(doctor, start_proxy, authority, tmp_path):
    rules, port = tmp_path / "rules.yaml", free_port()
    rules.write_text("rules:\n")
    proxy, url = start_proxy(reasoning_rules=rules), f"https://127.0.0.1:{port}{CHAT}"
    with pytest.raises(ssl.SSLError):
        proxy.send(url, {"messages": HISTORY}, trust=authority.certificate)
    proxy.await_log("broke off TLS")
    proxy.chat("/" + url, HISTORY)
    proxy.send("/v1/models")
    rules.write_text("rules:\n- on_mis: x\n")
    status, said = doctor(proxy.port)
    problems = [line for line in said.splitlines() if "PROBLEM" in line]
    fixes = ["did you mean 'on_miss'", "Put the provider's whole URL", "Run `reasoning-relay env`", "Start the server"]
    assert status == 1 and all(fix in problem for fix, problem in zip(fixes, problems, strict=True))
    rules.write_text("rules:\n")
    with Upstream(authority, tls=True, port=port) as server:
        server.script(Answer(error("bad key"), 401), chat_stream())
        proxy.chat("/" + url, HISTORY)
        assert "(HTTP 401). Check the connection's API key." in doctor(proxy.port)[1]
        proxy.chat(url, HISTORY)
    assert doctor(proxy.port)[0] == 0


@pytest.mark.parametrize(
    ("url", "verdict", "is_problem"),
    [
        (f"{DEEPSEEK}/v1?key=hunter2", "api.deepseek.com is decrypted", False),
        ("https://me:hunter2@llm.test/v1", "llm.test is tunnelled", True),
        ("http://llm.test/v1", "llm.test is plain HTTP", False),
        ("http://relay:{port}/https://llm.test/v1", "leads through the relay to llm.test", False),
        ("http://127.0.0.1:{port}/http://localhost:11434", "leads through the relay to localhost", False),
        ("http://127.0.0.1:{port}/v1", "the relay's own address", True),
        ("http://127.0.0.1:{port}/llm.test/v1", "Put the provider's whole URL", True),
        ("http://relay:1/https://llm.test/v1", "It has the port 1", True),
        ("https://relay:{port}/https://llm.test/v1", "speaks plain HTTP", True),
        ("http://relay.example.com:{port}/https://llm.test/v1", "--set reasoning_names=relay.example.com", True),
        ("http://host.docker.internal:{port}/http://localhost:11434", "not on the relay's loopback", True),
        ("api.deepseek.com", "must start with http", True),
    ],
)
def test_it_says_what_happens_to_a_url(doctor, shared, url, verdict, is_problem):
    about = doctor(shared[0].port, "--url", url.format(port=shared[0].port))[1].partition("That URL")[2]
    assert verdict in about and ("PROBLEM" in about) == is_problem and "hunter2" not in about
    assert ("deepseek" in about.partition("Rules for all its models")[2].partition("\n")[0]) == url.startswith(DEEPSEEK)


def test_it_works_in_reverse_mode_and_with_a_password(doctor, start_proxy, upstream):
    proxy = start_proxy("--mode", f"reverse:{upstream.url}", proxyauth="ann:secret")
    assert "--proxyauth USER:PASSWORD" in doctor(proxy.port)[1]
    assert doctor(proxy.port, "--proxyauth", "ann:secret")[0] == 0 and not upstream.received


def talk(proxy, upstream, turns, headers=None, thought="T" * 8000, brings=False, history=None, **fields):
    """So many turns of a chat with long thoughts and one-line answers."""
    history = [] if history is None else history
    for _ in range(turns):
        usage = {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 600}}
        stream = chat_stream(
            f"{len(history):04}{thought[4:]}" if thought else None, f"Answer {len(history)}.", size=10**4
        )
        asked = user(f"q{len(history)}")
        upstream.script(Answer([*stream[:-1], event({"choices": [], "usage": usage}), DONE]))
        assert proxy.chat(f"http://llm.test{CHAT}", [*history, asked], headers, **fields).status == 200
        brought = {"reasoning_content": f"{len(history):04}{thought[4:]}"} if brings else {}
        history += [asked, assistant(f"Answer {len(history)}.", **brought)]
    return history


def row_of(model, said):
    return next(line.split()[1:] for line in said.splitlines() if line.startswith(f"  {model}  "))


@pytest.mark.parametrize(
    ("brings", "rule", "added"),
    [(False, "restore_unsent: true", 56_000), (True, "label: true", 56_000), (True, "label: false", 0)],
)
def test_it_shows_what_the_relay_adds_to_the_bill(doctor, start_proxy, upstream, tmp_path, brings, rule, added):
    (rules := tmp_path / "mine.yaml").write_text(f"rules: [{{{rule}}}]")
    proxy = start_proxy(via=upstream, reasoning_rules=rules)
    talk(proxy, upstream, 8, OPEN_WEBUI, brings=brings)
    status, said = doctor(proxy.port)
    assert (status, row_of("model-a", said)) == (
        0,
        ["8", "28", "0" if added else "28", "0", "0", f"{added:,}", "8,000", "4,800"],
    )
    assert "reasoning-relay probe" in said
    assert f"llm.test:80/v1 (model-a): Open WebUI brings {'its' if brings else 'no'} thoughts" in said
    counted = proxy.send("/reasoning-relay/metrics").body.decode()
    assert f'model_added_bytes_total{{model="model-a"}} {added * 4}\n' in counted
    assert 'model_cached_tokens_total{model="model-a"} 4800\n' in counted


def test_it_fails_when_the_store_has_gone_and_all_is_lost(doctor, start_proxy, upstream):
    history = talk(proxy := start_proxy(via=upstream), upstream, 30)
    proxy.stop()
    shutil.rmtree(proxy.store.parent)
    talk(proxy := start_proxy(via=upstream), upstream, 1, history=history)
    status, said = doctor(proxy.port)
    assert status == 1 and "PROBLEM: model-a: the reasoning of 30 of 30 earlier replies" in said
    assert "check that the store outlasts a restart" in said and "Provider" not in said


def test_harmless_misses_are_no_problem_and_get_no_advice(doctor, start_proxy, upstream):
    history = talk(proxy := start_proxy(via=upstream), upstream, 6, OPEN_WEBUI, brings=True)
    talk(proxy, upstream, 1, OPEN_WEBUI | {"Authorization": "Bearer other"}, history=history, model="model-b")
    old = [user("a"), assistant("Old.")] * 6
    talk(proxy, upstream, 2, OPEN_WEBUI, thought="", history=old, model="plain")
    status, said = doctor(proxy.port)
    assert status == 0 and "Losses" not in said and row_of("model-b", said)[2] == row_of("plain", said)[2] == "0"
    assert "no loss: the model does not reason (x12), another model (x6), the reply had no reasoning (x1)." in said


def test_a_healed_refusal_is_one_request(doctor, start_proxy, upstream):
    proxy = start_proxy(via=upstream)
    demand = Answer(error("The `reasoning_content` in the thinking mode must be passed back to the API."), 400)
    upstream.script(demand, chat_stream("R"))
    proxy.chat(f"http://strict.test{CHAT}", HISTORY, follow=True)
    assert row_of("model-a", doctor(proxy.port)[1]) == ["1", "0", "0", "1", "1", "0", "-", "-"]


def test_the_number_of_model_labels_is_bounded(start_proxy, upstream):
    proxy = start_proxy(via=upstream)
    upstream.respond = lambda got: Answer(error("No such model."), 404) if b"junk" in got.raw else chat_stream()
    for model in ["junk", *(f'odd"\n{n}' for n in range(55))]:
        proxy.chat(f"http://llm.test{CHAT}", [user("a")], model=model)
    lines = re.findall(
        r"(?m)^reasoning_relay_model_requests_total.*", proxy.send("/reasoning-relay/metrics").body.decode()
    )
    assert len(lines) == 51 and lines[-1].endswith('{model="(others)"} 5') and "junk" not in "".join(lines)


@pytest.mark.parametrize(("failures", "status"), [(1, 0), (4, 1)])
def test_a_server_error_by_chance_is_no_problem_but_one_at_every_turn_is(
    doctor, start_proxy, upstream, failures, status
):
    history = talk(proxy := start_proxy(via=upstream), upstream, 6)
    upstream.respond = lambda got: Answer(b"Oops.", 500) if b"reasoning_content" in got.raw else chat_stream("R")
    for _ in range(failures):
        assert proxy.chat(f"http://llm.test{CHAT}", [*history, user("More.")], follow=True).status == 200
    verdict, said = doctor(proxy.port)
    assert verdict == status and "`turns: none`" in said


def test_an_error_that_opens_a_stream_is_a_problem(doctor, start_proxy, upstream):
    proxy = start_proxy(via=upstream)
    upstream.script(Answer([event({"error": {"code": "insufficient_quota", "message": "Pay up."}})]))
    proxy.chat(f"http://llm.test{CHAT}", [user("a")])
    status, said = doctor(proxy.port)
    assert status == 1 and "(HTTP 429). Check the account's credit" in said


def test_a_refusal_that_the_user_saw_is_healed_only_once(doctor, start_proxy, upstream):
    proxy, headers = start_proxy(via=upstream), {"User-Agent": "curl/8", "X-OpenWebUI-Chat-Id": "c1"}
    demand = Answer(error("The `reasoning_content` in the thinking mode must be passed back to the API."), 400)
    upstream.script(demand, *[chat_stream("R")] * 3)
    for _ in range(4):
        proxy.chat(f"http://strict.test{CHAT}", HISTORY, headers)
    assert row_of("model-a", doctor(proxy.port)[1])[4] == "1"


def test_two_connections_to_one_host_can_be_told_apart(doctor, start_proxy, upstream):
    proxy = start_proxy(via=upstream)
    for key, brings in (("sk-first-account", True), ("sk-second-account", False)):
        talk(proxy, upstream, 2, OPEN_WEBUI | {"Authorization": f"Bearer {key}"}, brings=brings)
    said = doctor(proxy.port)[1]
    assert "llm.test:80/v1, API key 1 (model-a): Open WebUI brings its thoughts." in said
    assert "llm.test:80/v1, API key 2 (model-a): " in said and "-account" not in said
