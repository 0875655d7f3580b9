"""`env`: the settings that send Open WebUI's traffic through the proxy."""

import os
import re
import shlex
import sys
from argparse import Namespace
from pathlib import Path

from ..core.clients.open_webui.web_fetch import filters_by_range, web_fetch
from ..network import Address, docker_bridge_address, is_own, parse_address
from .bundle import write_bundle

_MOUNT = "/etc/reasoning-relay/ca-bundle.pem"


def run(arguments: Namespace) -> int:
    confdir = arguments.confdir.expanduser().resolve()
    bundle = (arguments.bundle or confdir / "reasoning-relay-bundle.pem").expanduser().resolve()
    if write_bundle(bundle, confdir, arguments.extra_ca):
        option = shlex.quote(f"ssl_verify_upstream_trusted_ca={bundle}")
        _tell(f"The bundle holds a private CA. For the relay to trust it too, start that with: --set {option}")
    if arguments.bundle_only:
        return 0
    settings = _settings(arguments, str(bundle) if arguments.shell else _MOUNT)
    if arguments.shell:
        print("\n".join(f"export {name}={shlex.quote(value)}" for name, value in settings.items()))
        hint = 'Start Open WebUI in a shell that has run: eval "$(reasoning-relay env --shell)"'
    else:
        print(_docker_flags(settings, bundle))
        hint = "Add these flags to Open WebUI's `docker run`. Without Docker, use: reasoning-relay env --shell"
    if sys.stdout.isatty():
        _tell(f"\n{hint}")
    return 0


def _settings(arguments: Namespace, bundle: str) -> dict[str, str]:
    host, direct = _proxy_host(arguments), _no_proxy(arguments)
    proxy = f"http://[{host}]:{arguments.port}" if ":" in host else f"http://{host}:{arguments.port}"
    # Python prefers the lower-case names, if some are already set.
    settings = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), proxy)
    # aiohttp and httpx read the first, requests the second.
    settings |= dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), bundle)
    settings |= dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(direct))
    if arguments.shell and not {"localhost", "127.0.0.1", "*"}.isdisjoint(direct):
        _tell("NO_PROXY covers this machine, so chats with a local model will not pass the relay.")
    fetching = web_fetch(arguments.open_webui, _own_address(host), direct, os.environ)
    if fetching.warning:
        _tell(fetching.warning)
    return settings | fetching.settings


def _proxy_host(arguments: Namespace) -> str:
    """Where Open WebUI finds the relay. Web fetching needs an address that can be left out of its guard."""
    if arguments.host and not (arguments.shell and arguments.host in ("127.0.0.1", "localhost")):
        return str(arguments.host).strip("[]")
    leaves_one_out = filters_by_range(arguments.open_webui)
    if arguments.shell:  # 0.0.0.0 leads to loopback, except on Windows, and lets all of 127.0.0.0/8 stay blocked
        return "0.0.0.0" if leaves_one_out and sys.platform != "win32" else "127.0.0.1"
    return str((leaves_one_out and docker_bridge_address()) or "host.docker.internal")


def _own_address(host: str) -> Address | None:
    """None for a name, or for an address that only forwards here, since the relay would not know it as its own."""
    try:
        address = parse_address(host)
    except ValueError:
        return None
    return address if is_own(address) else None


def _no_proxy(arguments: Namespace) -> list[str]:
    """The hosts that Open WebUI reaches directly."""
    # A container's loopback is its own, and the proxy cannot reach it. In a shell it is where local models are.
    own = [] if arguments.shell else ["localhost", "127.0.0.1"]
    given = [os.environ.get("NO_PROXY", ""), os.environ.get("no_proxy", ""), *arguments.no_proxy]
    return list(dict.fromkeys(own + ",".join(given).replace(",", " ").split()))


def _docker_flags(settings: dict[str, str], bundle: Path) -> str:
    words = ["--add-host=host.docker.internal:host-gateway", "-v", f"{bundle}:{_MOUNT}:ro"]
    for name, value in settings.items():
        words += ["-e", f"{name}={value}"]
    if sys.stdout.isatty():
        return shlex.join(words)
    # `docker run $(...)` takes quotes for part of a word, and would lose the filter list. Only a prompt expands a `!`.
    quoted = [word if re.fullmatch(r"[\w@%+=:,./!-]+", word) else shlex.quote(word) for word in words]
    if quoted != words:
        _tell('Some of these flags need their quotes, so use them as in: eval "docker run $(reasoning-relay env) ..."')
    return " ".join(quoted)


def _tell(text: str) -> None:
    print(text, file=sys.stderr)
