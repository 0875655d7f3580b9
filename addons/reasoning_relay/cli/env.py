"""`env`: the CA bundle, and the settings for Open WebUI."""

import shlex
import sys
from argparse import Namespace
from pathlib import Path

import certifi

_MOUNT = "/etc/reasoning-relay/ca-bundle.pem"


def run(arguments: Namespace) -> int:
    confdir = arguments.confdir.expanduser().resolve()
    bundle = (arguments.bundle or confdir / "reasoning-relay-bundle.pem").expanduser().resolve()
    _write_bundle(confdir, bundle)
    host = arguments.host or ("127.0.0.1" if arguments.shell else "host.docker.internal")
    host = f"[{host}]" if ":" in host and not host.startswith("[") else host
    proxy, trust = f"http://{host}:{arguments.port}", str(bundle) if arguments.shell else _MOUNT
    # Python prefers the lower-case names, if some are already set.
    settings = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), proxy)
    # aiohttp and httpx read the first, requests the second.
    settings |= dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), trust)
    # A container's loopback is its own, and the proxy cannot reach it. In a shell it is where local models are.
    settings |= dict.fromkeys(("NO_PROXY", "no_proxy"), "" if arguments.shell else "localhost,127.0.0.1")
    if arguments.shell:
        print("\n".join(f"export {name}={shlex.quote(value)}" for name, value in settings.items()))
        hint = 'Start Open WebUI in a shell that has run: eval "$(reasoning-relay env --shell)"'
    else:
        flags = ["--add-host=host.docker.internal:host-gateway", "-v", f"{bundle}:{_MOUNT}:ro"]
        print(shlex.join([*flags, *(word for name, value in settings.items() for word in ("-e", f"{name}={value}"))]))
        hint = "Add these flags to Open WebUI's `docker run`. Without Docker, use: reasoning-relay env --shell"
        if shlex.quote(str(bundle)) != str(bundle):
            print('The bundle\'s path needs its quotes: paste the flags, or use eval "docker run ..."', file=sys.stderr)
    if sys.stdout.isatty():
        print(f"\n{hint}", file=sys.stderr)
    return 0


def _write_bundle(confdir: Path, bundle: Path) -> None:
    """The public roots stay in it, since tunnelled hosts show their own certificates."""
    from mitmproxy import certs  # slow to import

    if not (confdir / "mitmproxy-ca.pem").exists():
        print(f"Making a new CA in {confdir}; the proxy must run with that confdir.", file=sys.stderr)
    authority = certs.CertStore.from_store(confdir, "mitmproxy", 2048).default_ca
    bundle.parent.mkdir(parents=True, exist_ok=True)
    bundle.write_bytes(Path(certifi.where()).read_bytes() + b"\n" + authority.to_pem())
    bundle.chmod(0o644)
