"""The `reasoning-relay` command."""

import argparse
import io
import re
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from .. import paths
from ..core.rules.reader import RulesError
from ..core.text import parse_age
from ..fixtures.format import FixtureError
from ..store.backend import StoreRefused, StoreUnavailable
from . import commands, demo, doctor, env, probe
from .env import BundleError


def main(argv: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal may be unable to spell a chat or a rule
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    if rest and not arguments.passes_on:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.rest = rest
    try:
        return int(arguments.run(arguments))
    except (RulesError, FixtureError, BundleError, StoreRefused, StoreUnavailable, OSError) as error:
        print(error, file=sys.stderr)
        return 2


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError) as error:
        raise argparse.ArgumentTypeError(f"{text} is no regular expression: {error}") from None


def _age(text: str) -> float:
    try:
        return parse_age(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _port(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**16:
        raise argparse.ArgumentTypeError("must be from 1 to 65535")
    return int(text)


def _version(text: str) -> tuple[int, ...]:
    found = re.fullmatch(r"v?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?(?:-[\w.-]+)?", text.strip(), re.IGNORECASE)
    if not found:
        raise argparse.ArgumentTypeError("must be a version such as 0.12.4, as shown under Settings > About")
    return tuple(int(number or 0) for number in found.groups())


def _name(text: str) -> str:
    if not text.strip():  # an unset shell variable must not widen what is forgotten
        raise argparse.ArgumentTypeError("must not be empty")
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="reasoning-relay", description="Gives models back the reasoning that Open WebUI drops."
    )
    parser.add_argument("--version", action="version", version=version("reasoning-relay"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, run: Callable[[argparse.Namespace], int], meaning: str, passes_on: bool = False
    ) -> argparse.ArgumentParser:
        epilog = "Any other option goes to mitmproxy." if passes_on else None
        sub = subparsers.add_parser(name, help=meaning, description=meaning, epilog=epilog, allow_abbrev=False)
        sub.set_defaults(run=run, passes_on=passes_on)
        return sub

    rules = "your rules file, laid over the shipped rules"
    store = "the store's file or redis:// URL (default: the relay's own)"

    sub = command("run", commands.run, "run the proxy", passes_on=True)
    sub.add_argument("--web", action="store_true", help="with mitmweb, to see tool loops in a browser")

    sub = command("env", env.run, "write a CA bundle, and print the settings that send Open WebUI through the proxy")
    sub.add_argument("--shell", action="store_true", help="print shell exports instead of `docker run` flags")
    sub.add_argument("--port", type=_port, default=8080, help="the proxy's port (default: 8080)")
    sub.add_argument("--host", help="the proxy's address, if it is on another machine")
    sub.add_argument(
        "--confdir", type=Path, default=Path("~/.mitmproxy"), help="the proxy's confdir (default: ~/.mitmproxy)"
    )
    sub.add_argument("--bundle", type=Path, metavar="FILE", help="where to write the bundle (default: in the confdir)")
    sub.add_argument("--bundle-only", action="store_true", help="write the bundle, and print no settings")
    sub.add_argument(
        "--open-webui", type=_version, metavar="VERSION", help="Open WebUI's version, to keep its web fetching working"
    )
    sub.add_argument(
        "--extra-ca", type=Path, action="append", default=[], metavar="FILE", help="add a private CA to the bundle"
    )
    sub.add_argument(
        "--no-proxy", action="append", default=[], metavar="HOSTS", help="hosts to reach directly, beside $NO_PROXY"
    )

    sub = command("doctor", doctor.run, "ask the running relay what it has seen, and what is wrong")
    sub.add_argument("--port", type=_port, default=8080, help="the proxy's port (default: 8080)")
    sub.add_argument("--url", metavar="BASE_URL", help="also say what happens to a connection with this URL")
    sub.add_argument("--proxyauth", metavar="USER:PASSWORD", help="if the relay was started with this option")

    sub = command(
        "probe", probe.run, "find out whether a provider's model reads its reasoning, and which rule it needs"
    )
    sub.epilog = f"The API key comes from {probe.KEY_VARIABLE}, or is asked for."
    sub.add_argument("url", metavar="URL", help="the provider's, as typed into Open WebUI")
    sub.add_argument("--model", metavar="NAME", help="without it, the provider's models are listed")
    sub.add_argument("--rules", type=Path, metavar="FILE", help=rules)
    sub.add_argument("--record", type=Path, metavar="FOLDER", help="write the chat there as a fixture, without the key")

    sub = command("check", commands.check, "validate the rules, and show the policy for a host and model")
    sub.add_argument("--rules", type=Path, metavar="FILE", help=rules)
    sub.add_argument("--host", help="a host name, host:port or a base URL")
    sub.add_argument("--model")
    sub.add_argument("--fingerprint", default="", help="how the server's replies name it, such as fp_ollama")
    sub.add_argument("--path", help="default: the URL's, or /v1/chat/completions")

    sub = command("replay", commands.replay, "run fixtures offline, and compare what is forwarded and delivered")
    sub.add_argument("--rules", type=Path, metavar="FILE", help=rules)
    sub.add_argument("--update", action="store_true", help="rewrite the fixtures that differ")
    sub.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="fixtures, or folders of them")

    sub = command("redact", commands.redact, "copy a fixture, and hide the text that patterns match")
    sub.add_argument(
        "--pattern", type=_pattern, action="append", required=True, metavar="REGEX", help="give as many as you need"
    )
    sub.add_argument("--rules", type=Path, metavar="FILE", help=rules)
    sub.add_argument("path", type=Path, metavar="FIXTURE")
    sub.add_argument("copy", type=Path, metavar="COPY", help="a new file, such as shared.flow.json")

    sub = command("view", commands.view, "open a fixture in mitmweb", passes_on=True)
    sub.add_argument("path", type=Path, metavar="PATH")

    sub = command("demo", demo.run, "watch a tool loop fail without the relay and pass with it", passes_on=True)
    sub.add_argument("--web", action="store_true", help="leave mitmweb open on that loop")

    sub = command("stats", commands.stats, "show what the store holds")
    sub.add_argument("--store", default=paths.default_store(), help=store)

    sub = command("forget", commands.forget, "delete stored reasoning; several conditions must all hold")
    sub.add_argument("--store", default=paths.default_store(), help=store)
    sub.add_argument("--older-than", type=_age, metavar="AGE", help="not used for this long, such as 30d")
    sub.add_argument("--user", type=_name, metavar="ID", help="Open WebUI's user id")
    sub.add_argument("--chat", type=_name, metavar="ID", help="the id in the chat's address")
    sub.add_argument("--all", action="store_true", help="everything")
    return parser
