"""Decompression piece by piece, in bounded memory. mitmproxy's own needs the whole body."""

import sys
import zlib
from collections.abc import Callable

import brotli  # type: ignore[import-untyped]

from . import limits
from .limits import Unreadable

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_WITH_A_HEADER = 47  # zlib's or gzip's
_GZIP = 0x1F  # its first byte

type _Step = Callable[[bytes, int], bytes]  # data, and the most output to give


def _members(new: Callable[[], "zlib._Decompress | zstd.ZstdDecompressor"]) -> _Step:
    """Decompresses one member after another. A server may compress each event as a member, or frame, of its own."""
    decoder = new()

    def step(data: bytes, most: int) -> bytes:
        nonlocal decoder
        out = b""
        while data and len(out) < most:
            if decoder.eof:
                decoder = new()
            out += decoder.decompress(data, most - len(out))
            data = decoder.unused_data if decoder.eof else b""
        return out

    return step


def _deflate() -> _Step:
    """Decompresses `deflate`.

    Some servers leave out zlib's header. Its first byte ends in an 8, as that of a raw stream does not.
    """
    chosen: _Step | None = None

    def step(data: bytes, most: int) -> bytes:
        nonlocal chosen
        if data and not chosen:
            window = _WITH_A_HEADER if data[0] & 15 == 8 or data[0] == _GZIP else -zlib.MAX_WBITS
            chosen = _members(lambda: zlib.decompressobj(window))
        return chosen(data, most) if chosen else b""

    return step


def _brotli() -> _Step:
    decoder = brotli.Decompressor()
    return lambda data, most: decoder.process(data, output_buffer_limit=most)


_CODINGS: dict[str, Callable[[], _Step]] = {
    **dict.fromkeys(("gzip", "x-gzip"), lambda: _members(lambda: zlib.decompressobj(_WITH_A_HEADER))),
    "deflate": _deflate,
    "br": _brotli,
    "zstd": lambda: _members(zstd.ZstdDecompressor),
}


def is_encoded(coding: str) -> bool:
    return coding.strip().lower() not in ("", "identity")


def inflater(coding: str, limit: int) -> Callable[[bytes], bytes]:
    """Decompresses one piece after another. No one piece may grow past `limit`."""
    if not is_encoded(coding):
        return bytes
    if not (new := _CODINGS.get(coding.strip().lower())):
        raise Unreadable("the body has an unknown Content-Encoding")
    step = new()

    def inflate(data: bytes) -> bytes:
        try:
            out = step(data, limit + 1)
        except (zlib.error, brotli.error, zstd.ZstdError):
            raise Unreadable("the body does not decompress") from None
        if len(out) > limit:
            raise limits.too_large("the decompressed body", limit)
        return out

    return inflate


def inflate_whole(coding: str, body: bytes, limit: int | None = None) -> bytes:
    return inflater(coding, limit or limits.BODY)(body)
