"""`env`: the settings that send Open WebUI's traffic through the proxy."""

import os
import re
import shlex
import sys
from argparse import Namespace
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from ..core.open_webui.web_fetch import filters_by_range, web_fetch
from ..network import Address, docker_bridge_address, is_own, parse_address

_MOUNT = "/etc/reasoning-relay/ca-bundle.pem"

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)


def run(arguments: Namespace) -> int:
    confdir = arguments.confdir.expanduser().resolve()
    bundle = (arguments.bundle or confdir / "reasoning-relay-bundle.pem").expanduser().resolve()
    if write_bundle(bundle, confdir, arguments.extra_ca):
        option = _quote(f"ssl_verify_upstream_trusted_ca={bundle}")
        _tell(f"The bundle holds a private CA. For the relay to trust it too, start that with: --set {option}")
    if arguments.bundle_only:
        return 0
    settings = _settings(arguments, str(bundle) if arguments.shell else _MOUNT)
    if arguments.shell:
        print("\n".join(_assignment(name, value) for name, value in settings.items()))
        hint = f"Start Open WebUI in a shell that has run: {_evaluated('$(reasoning-relay env --shell)')}"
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
    if sys.stdout.isatty() or _is_for_powershell():
        return " ".join(map(_quote, words))
    # `docker run $(...)` takes quotes for part of a word, and would lose the filter list. Only a prompt expands a `!`.
    quoted = [word if re.fullmatch(r"[\w@%+=:,./!-]+", word) else shlex.quote(word) for word in words]
    if quoted != words:
        _tell('Some of these flags need their quotes, so use them as in: eval "docker run $(reasoning-relay env) ..."')
    return " ".join(quoted)


def _is_for_powershell() -> bool:
    """Git Bash and its like set SHELL."""
    return sys.platform == "win32" and "SHELL" not in os.environ


def _quote(word: str) -> str:
    if not _is_for_powershell():
        return shlex.quote(word)
    return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"  # it takes the curly ones for quotes too


def _assignment(name: str, value: str) -> str:
    return f"$env:{name} = {_quote(value)};" if _is_for_powershell() else f"export {name}={_quote(value)}"


def _evaluated(command: str) -> str:
    return f'{"Invoke-Expression" if _is_for_powershell() else "eval"} "{command}"'


def _tell(text: str) -> None:
    print(text, file=sys.stderr)


class BundleError(ValueError):
    pass


def write_bundle(bundle: Path, confdir: Path, extra_files: list[Path]) -> bool:
    """Returns whether it holds a private CA. The public roots are there because tunnelled hosts show their own."""
    from mitmproxy import certs  # slow to import

    added = [certificate for path in extra_files for certificate in _read_extra(path.expanduser())]
    if not (confdir / "mitmproxy-ca.pem").exists():
        print(f"Making a new CA in {confdir}; the proxy must run with that confdir.", file=sys.stderr)
    ours = certs.CertStore.from_store(confdir, "mitmproxy", 2048).default_ca.to_pem()
    roots = Path(certifi.where()).read_bytes()
    kept = _private_in(bundle, roots, ours) if bundle.exists() else []
    appended = dict.fromkeys([ours, *(certificate.public_bytes(Encoding.PEM) for certificate in kept + added)])
    bundle.parent.mkdir(parents=True, exist_ok=True)
    bundle.write_bytes(roots + b"\n" + b"".join(appended))
    bundle.chmod(0o644)
    return len(appended) > 1


def _read_extra(path: Path) -> list[x509.Certificate]:
    if not (blocks := _CERTIFICATE.findall(path.read_bytes())):
        raise BundleError(f"{path} holds no PEM certificate. To convert DER: openssl x509 -inform der -in FILE")
    return _parse(blocks, path)


def _private_in(bundle: Path, roots: bytes, ours: bytes) -> list[x509.Certificate]:
    """The CAs that were added to the old bundle. They follow the relay's own, or an earlier one of the relay's."""
    _, is_current, rest = bundle.read_bytes().replace(b"\r\n", b"\n").rpartition(ours)
    found = _parse([block for block in _CERTIFICATE.findall(rest) if block not in roots], bundle)
    earlier = [at for at, certificate in enumerate(found) if "CN=mitmproxy" in certificate.subject.rfc4514_string()]
    return found[earlier[0] + 1 :] if earlier and not is_current else found


def _parse(blocks: list[bytes], path: Path) -> list[x509.Certificate]:
    try:
        return [x509.load_pem_x509_certificate(block) for block in blocks]
    except ValueError:
        raise BundleError(f"{path} holds a damaged certificate") from None
