"""Where the shipped files and the user's data are."""

import os
import sys
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries a copy of the checkout's top-level files.
_ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parents[1]

SHIPPED_RULES = _ROOT / "rules.yaml"
SCRIPT = _ROOT / "addons" / "reasoning.py"


def data_folder() -> Path:
    usual = {"darwin": "Library/Application Support", "win32": "AppData/Local"}.get(sys.platform, ".local/share")
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / usual) / "reasoning-relay"


def default_store() -> str:
    """The variable keeps a Redis password off the command line."""
    return os.environ.get("REASONING_STORE") or str(data_folder() / "store.db")
