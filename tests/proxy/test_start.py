"""A mistake stops the start. mitmproxy's own way is to run on without the addon, as an open relay."""

import sys

import pytest

from tests.support.proxy import Proxy


def test_options_can_stand_in_config_yaml_as_people_write_them(tmp_path):
    (tmp_path / "config.yaml").write_text("reasoning_web_flows: 500\nreasoning_allow: 10.1.0.0/16\n")
    with Proxy(tmp_path, web=True, confdir=tmp_path) as proxy:
        options = proxy.web("GET", "/options")
    assert (options["reasoning_web_flows"]["value"], options["reasoning_allow"]["value"]) == ("500", ["10.1.0.0/16"])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["reasoning_rules={folder}/typo.yaml"], "typo.yaml:2: unknown key 'turn'; did you mean 'turns'?"),
        (["reasoning_rules={folder}/absent.yaml"], "absent.yaml:1: cannot read the rules file"),
        (["reasoning_rule=x"], "did you mean 'reasoning_rules'?"),
        (["reasoning_rules=a", "reasoning_rules=b"], "multiple values for reasoning_rules"),
        (["reasoning_max_age=90"], "reasoning_max_age: expected an age"),
        (["reasoning_allow=lan"], "reasoning_allow: 'lan'"),
        (["reasoning_redact=("], "reasoning_redact: missing )"),
    ],
)
def test_it_exits_with_the_cause_and_no_traceback(settings, cause, tmp_path, confdir):
    (tmp_path / "typo.yaml").write_text("rules:\n  - turn: all\n")
    arguments = [word for setting in settings for word in ("--set", setting.format(folder=tmp_path))]
    proxy = Proxy(tmp_path, *arguments, confdir=confdir).launch()
    try:
        assert proxy.process.wait(30) == 2
    finally:
        proxy.stop()
    assert cause in proxy.log
    assert "Traceback" not in proxy.log
    assert "listening" not in proxy.log


def test_a_mitmproxy_without_pyyaml_is_told_how_to_get_it(tmp_path, confdir):
    without_yaml = "import sys; sys.modules['yaml'] = None; from mitmproxy.tools.main import mitmdump; mitmdump()"
    proxy = Proxy(tmp_path, confdir=confdir)
    proxy.command[:1] = sys.executable, "-c", without_yaml
    assert proxy.launch().process.wait(30) == 2
    [said] = [line for line in proxy.log.splitlines() if "Loading script" not in line]
    assert "needs PyYAML" in said and said.endswith("--with pyyaml")
