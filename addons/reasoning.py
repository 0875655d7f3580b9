"""Run with `mitmdump -s addons/reasoning.py` or `mitmweb -s addons/reasoning.py`."""

from reasoning_relay.startup import check_requirements

check_requirements()

from reasoning_relay.proxy import build_addons  # noqa: E402  # it needs them

addons = build_addons()
