"""Where replies are kept: `guarded` puts `memory` in front of a `backend`, which is `sqlite` or `redis`."""

import os
from pathlib import Path

from .backend import Backend, StoreRefused
from .sqlite import SqliteBackend

_SCHEMES = ("redis", "rediss", "valkey", "valkeys")


def connect(location: str, create: bool = True) -> Backend:
    """Without `create`, a file that is missing is refused."""
    scheme, mark, rest = location.partition("://")
    # A mistyped URL is no file name: its password would be logged.
    if not mark and not location.lower().startswith(tuple(f"{name}:" for name in _SCHEMES)):
        return SqliteBackend(Path(os.path.realpath(os.path.expanduser(location))), create)
    if scheme.lower() not in _SCHEMES:
        raise StoreRefused("reasoning_store takes a file's path, or a redis:// or rediss:// URL")
    try:
        from .redis import RedisBackend
    except ModuleNotFoundError:
        raise StoreRefused("a Redis store needs the `redis` extra: install again, as '.[redis]'") from None
    return RedisBackend(f"{scheme.lower().replace('valkey', 'redis')}://{rest}")
