"""The CA bundle that Open WebUI is given: the public roots, the relay's certificate, then any private CAs."""

import re
import sys
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)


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
