"""Installed from a wheel, with no checkout in reach."""

import subprocess

from tests.support import venvs
from tests.support.proxy import ROOT, Proxy
from tests.support.wire import assistant, chat_stream, reasoning_in, user


def test_run_works_from_any_folder_with_the_shipped_rules(tmp_path, upstream, monkeypatch):
    subprocess.run(["uv", "build", "-q", "--out-dir", tmp_path / "dist"], cwd=ROOT, check=True)
    subprocess.run(["uv", "venv", "-q", tmp_path / "venv"], cwd=ROOT, check=True)
    subprocess.run(["uv", "pip", "install", "-q", "-p", tmp_path / "venv", *tmp_path.glob("dist/*.whl")], check=True)
    monkeypatch.chdir(tmp_path)
    proxy = Proxy(tmp_path, "--mode", f"upstream:{upstream.url}", addon=False)
    proxy.command[:1] = [tmp_path / "venv/bin/reasoning-relay", "run"]
    upstream.script(chat_stream())
    with proxy:
        proxy.chat("http://api.deepseek.com/chat/completions", [user("a"), assistant("Old."), user("b")])
    assert reasoning_in(upstream.received[0].body) == [" "]
    assert str(ROOT) not in proxy.log


def test_an_older_mitmproxy_is_told_the_version_in_one_line(tmp_path):
    proxy = Proxy(tmp_path)
    proxy.command[0] = venvs.install(venvs.CACHE / "mitmproxy" / "12.2.3", "mitmproxy==12.2.3", "pyyaml") / "mitmdump"
    assert proxy.launch().process.wait(60) == 2
    [said] = [line for line in proxy.log.splitlines() if "Loading script" not in line]
    assert said.startswith("reasoning-relay needs mitmproxy 12.3.1 or later, and this is 12.2.3.")
