import subprocess
import sys


def test_the_core_imports_neither_mitmproxy_nor_a_database():
    probe = "import sys, reasoning_relay.core.relay, reasoning_relay.core.rules.files; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout.split()
    assert "reasoning_relay.core.exchange" in loaded
    assert {"mitmproxy", "sqlite3", "redis"}.isdisjoint(loaded)
