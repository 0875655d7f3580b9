"""Ends a start that cannot go well. This file must also run under the older Python of an older mitmproxy."""

import os
import re
import sys
from importlib.util import find_spec
from typing import NoReturn

from mitmproxy.version import VERSION

_OLDEST = "12.3.1"
_INSTALL = f"uv tool install --force 'mitmproxy~={_OLDEST}' --with pyyaml"


def check_requirements() -> None:
    """For a mitmproxy that was installed apart from the relay."""
    if _numbers(VERSION) < _numbers(_OLDEST):
        stop(f"reasoning-relay needs mitmproxy {_OLDEST} or later, and this is {VERSION}. Run: {_INSTALL}")
    if not find_spec("yaml"):
        stop(f"reasoning-relay needs PyYAML, which this mitmproxy lacks. Run: {_INSTALL}")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def stop(cause: object) -> NoReturn:
    """Prints the cause and exits. An exception would leave a traceback, or a proxy that runs without the addon."""
    print(cause, file=sys.stderr, flush=True)
    sys.stdout.flush()
    os._exit(2)
