"""`run` and `view`: mitmproxy with the addon."""

import tempfile
from argparse import Namespace

from .. import paths
from ..fixtures.format import find_fixtures, read_fixture


def run(arguments: Namespace) -> int:
    return _mitmproxy(arguments.web, arguments.rest)


def view(arguments: Namespace) -> int:
    for path in find_fixtures([arguments.path]):
        read_fixture(path)
    with tempfile.TemporaryDirectory() as folder:
        settings = ["--set", f"reasoning_view={arguments.path}", "--set", f"reasoning_store={folder}/store.db"]
        return _mitmproxy(True, ["--no-server", *settings, *arguments.rest])


def _mitmproxy(web: bool, options: list[str]) -> int:
    from mitmproxy.tools import main  # slow to import, and the other commands do without it

    return (main.mitmweb if web else main.mitmdump)(["-s", str(paths.SCRIPT), *options]) or 0
