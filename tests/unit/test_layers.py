import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("modules", "forbidden"),
    [
        ("core.pipeline core.exchange core.rules.reader", "mitmproxy sqlite3 redis reasoning_relay.fixtures"),
        ("web.flow_list web.page", "reasoning_relay.proxy"),
    ],
)
def test_inner_layers_do_not_import_outer_ones(modules, forbidden):
    imports = ", ".join(f"reasoning_relay.{module}" for module in modules.split())
    probe = f"import sys, {imports}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout.split()
    assert set(forbidden.split()).isdisjoint(loaded)
