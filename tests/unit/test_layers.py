import re
import subprocess
import sys
import tomllib

import pytest

from tests.support.proxy import ROOT


@pytest.mark.parametrize(
    ("modules", "forbidden"),
    [
        ("core.pipeline core.exchange core.rules.reader", "mitmproxy sqlite3 redis reasoning_relay.fixtures"),
        ("core.requests.restore core.requests.repair", "reasoning_relay.core.healing"),
        ("web.flow_list web.page", "reasoning_relay.proxy"),
    ],
)
def test_inner_layers_do_not_import_outer_ones(modules, forbidden):
    imports = ", ".join(f"reasoning_relay.{module}" for module in modules.split())
    probe = f"import sys, {imports}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout.split()
    assert set(forbidden.split()).isdisjoint(loaded)


def test_all_that_the_source_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {re.match(r"[\w.]+", line)[0].lower() for line in project["dependencies"]}
    declared |= {"redis", "pytest"}  # an extra; and what loads the plugin
    sources = "".join(path.read_text() for path in (ROOT / "addons").rglob("*.py"))
    imported = set(re.findall(r"(?m)^ *(?:from (\w+)[\w.]* import |import (?=(\w+)))", sources))
    names = (
        {first or second for first, second in imported} - sys.stdlib_module_names - {"reasoning_relay", "compression"}
    )
    assert {{"yaml": "pyyaml", "backports": "backports.zstd"}.get(name, name) for name in names} == declared
