"""Run with `mitmdump -s addons/reasoning.py` or `mitmweb -s addons/reasoning.py`."""

from importlib.util import find_spec

from reasoning_relay.startup import stop

if not find_spec("yaml"):
    stop("reasoning-relay needs PyYAML, which this mitmproxy lacks. Run: uv tool install mitmproxy --with pyyaml")

from reasoning_relay.proxy import build_addons

addons = build_addons()
