"""Run with `mitmdump -s addons/reasoning.py` or `mitmweb -s addons/reasoning.py`."""

from reasoning_relay.proxy import build_addons

addons = build_addons()
