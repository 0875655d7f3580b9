"""Ends a start that has gone wrong."""

import os
import sys
from typing import NoReturn


def stop(cause: object) -> NoReturn:
    """Prints the cause and exits. An exception would leave a traceback, or a proxy that runs without the addon."""
    print(cause, file=sys.stderr, flush=True)
    sys.stdout.flush()
    os._exit(2)
