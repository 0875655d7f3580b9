"""`reasoning-relay env`: the bundle, NO_PROXY, and Open WebUI's guard on web fetching."""

import os
import shlex
import subprocess
import sys
from ipaddress import ip_address, ip_network
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reasoning_relay.cli import main
from reasoning_relay.core.open_webui.web_fetch import web_fetch
from tests.support.proxy import BIN, ROOT
from tests.support.upstream import Authority

GUARD_OFF = "ENABLE_LOCAL_WEB_FETCH"


@pytest.fixture
def bundle(tmp_path):
    return tmp_path / "bundle.pem"


@pytest.fixture
def env(capsys, monkeypatch, confdir, bundle):
    for name in ("NO_PROXY", "no_proxy", "WEB_FETCH_FILTER_LIST", GUARD_OFF):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments):
        """The variables that it sets, and what it says."""
        main(["env", "--confdir", str(confdir), "--bundle", str(bundle), *map(str, arguments)])
        printed = capsys.readouterr()
        return dict(word.split("=", 1) for word in shlex.split(printed.out) if "=" in word), printed.err

    return run


def blocks(settings, address):
    entries = [entry[1:] for entry in settings["WEB_FETCH_FILTER_LIST"].split(",") if "/" in entry]
    return any(ip_address(address) in ip_network(entry) for entry in entries)


def test_no_proxy_is_kept_and_added_to(env, monkeypatch):
    monkeypatch.setenv("NO_PROXY", ".corp.test, 127.0.0.1")
    monkeypatch.setenv("no_proxy", "wiki")
    settings, _ = env("--no-proxy", "ollama,searxng", "--no-proxy", "tika")
    assert settings["NO_PROXY"] == settings["no_proxy"] == "localhost,127.0.0.1,.corp.test,wiki,ollama,searxng,tika"
    settings, said = env("--shell")
    assert settings["NO_PROXY"] == ".corp.test,127.0.0.1,wiki" and "local model will not pass" in said


def test_private_cas_stay_in_the_bundle_once_each_and_no_key_gets_in(env, bundle, tmp_path):
    appended, given = (Path(Authority(tmp_path / name).certificate).read_text() for name in "ab")
    env()
    bundle.write_text(bundle.read_text() + appended)
    with_key = tmp_path / "saved on Windows.pem"
    with_key.write_text((tmp_path / "b" / "upstream-ca.pem").read_text(), encoding="utf-8-sig", newline="\r\n")
    for arguments in (["--extra-ca", with_key], ["--extra-ca", with_key], [], ["--confdir", tmp_path / "another"]):
        env(*arguments)
        text = bundle.read_text()
        assert (text.count(appended), text.count(given), text.count("PRIVATE KEY")) == (1, 1, 0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"\x30\x82", "no PEM certificate"), (b"-----BEGIN CERTIFICATE-----\nAA\n-----END CERTIFICATE-----", "damaged")],
)
def test_a_file_that_is_no_certificate_is_refused_and_the_bundle_stays(env, bundle, tmp_path, content, cause):
    env()
    before = bundle.read_bytes()
    (tmp_path / "ca.cer").write_bytes(content)
    settings, said = env("--extra-ca", tmp_path / "ca.cer")
    assert not settings and cause in said and bundle.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["--shell"], "--open-webui VERSION"),
        (["--shell", "--open-webui", "0.11.0"], "upgrade it"),
        (["--shell", "--open-webui", "0.12.4", "--no-proxy", "0.0.0.0"], "take that entry out"),
        (["--shell", "--open-webui", "0.12.4", "--no-proxy", "*"], "take that entry out"),
        (["--open-webui", "0.12.4", "--host", "relay"], "--host ADDRESS"),
        (["--open-webui", "0.12.4", "--host", "192.0.2.77"], "--host ADDRESS"),  # not this machine's
    ],
)
def test_where_both_cannot_be_had_the_guard_and_search_stay(env, arguments, fix):
    settings, said = env(*arguments)
    assert GUARD_OFF not in settings and settings["WEB_SEARCH_TRUST_ENV"] == "false"
    assert "Attach Webpage" in said and fix in said


def test_a_version_that_does_not_judge_its_proxy_needs_nothing(env):
    settings, said = env("--open-webui", "v0.9.5")
    assert not said and not any("WEB" in name for name in settings)


def test_the_users_own_filter_list_is_kept_and_a_second_run_changes_nothing(env, monkeypatch):
    monkeypatch.setenv("WEB_FETCH_FILTER_LIST", "!ads.test, !8.8.8.0/24")
    settings, _ = env("--shell", "--open-webui", "0.12.4")
    assert settings["WEB_FETCH_FILTER_LIST"].endswith(",!ads.test,!8.8.8.0/24") and settings[GUARD_OFF] == "true"
    assert blocks(settings, "127.0.0.1") and not blocks(settings, settings["HTTP_PROXY"].split(":")[1][2:])
    monkeypatch.setenv("WEB_FETCH_FILTER_LIST", settings["WEB_FETCH_FILTER_LIST"])
    monkeypatch.setenv(GUARD_OFF, "true")
    assert env("--shell", "--open-webui", "0.12.4")[0] == settings
    for older in ("0.10.0", "0.9.5"):
        undone, _ = env("--shell", "--open-webui", older)
        assert (undone[GUARD_OFF], undone["WEB_FETCH_FILTER_LIST"]) == ("false", "!ads.test,!8.8.8.0/24")


def test_what_the_user_has_opened_or_closed_stays_so(env, monkeypatch):
    monkeypatch.setenv("WEB_FETCH_FILTER_LIST", "!0.0.0.0/0")
    assert GUARD_OFF not in env("--shell", "--open-webui", "0.12.4")[0]
    monkeypatch.setenv(GUARD_OFF, "True")
    assert not any("WEB" in name for name in env("--shell", "--open-webui", "0.12.4")[0])


@given(st.ip_addresses(), st.sampled_from(["172.17.0.1", "10.0.0.0", "0.0.0.0", "fd00::1"]))
def test_the_list_blocks_all_that_the_guard_did_but_the_proxy(address, proxy):
    settings = web_fetch((0, 12, 4), ip_address(proxy), [], {}).settings
    assert not blocks(settings, proxy) and not blocks(settings, "93.184.216.34")
    assert address.is_global or address == ip_address(proxy) or blocks(settings, address)


def test_the_manuals_command_works_when_a_path_holds_a_space(tmp_path):
    [command] = [line for line in (ROOT / "docs" / "setup.md").read_text().splitlines() if "docker run" in line]
    stand_ins = 'docker() { printf "%s\\n" "$@"; }; uv() { shift; "$@"; }\n'
    environment = {"HOME": str(tmp_path / "Ann Lee"), "PATH": f"{BIN}:{os.environ['PATH']}"}
    words = subprocess.run(["sh", "-c", stand_ins + command], env=environment, capture_output=True, text=True).stdout
    assert f"\n-v\n{tmp_path}/Ann Lee/.mitmproxy/reasoning-relay-bundle.pem:/etc/" in words


def test_on_windows_it_quotes_for_powershell(monkeypatch, capsys, confdir, tmp_path):
    bundle = tmp_path / "Ann's $HOME" / "bundle.pem"
    monkeypatch.setattr(
        "reasoning_relay.cli.env.sys", SimpleNamespace(platform="win32", stdout=sys.stdout, stderr=sys.stderr)
    )
    monkeypatch.delenv("SHELL", raising=False)
    quoted = str(bundle).replace("'", "''")
    for options, expected in ((["--shell"], f"$env:SSL_CERT_FILE = '{quoted}';\n"), ([], f" '-v' '{quoted}:/etc/")):
        assert main(["env", "--confdir", str(confdir), "--bundle", str(bundle), *options]) == 0
        assert expected in capsys.readouterr().out
