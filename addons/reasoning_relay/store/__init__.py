"""Where replies are kept: `guarded` puts `memory` in front of a `backend`, which is `sqlite` or `redis`."""

from pathlib import Path

from .backend import Backend, StoreRefused
from .sqlite import SqliteBackend


def connect(location: str) -> Backend:
    scheme, mark, rest = location.partition("://")
    if not mark:
        return SqliteBackend(Path(location).expanduser().resolve())
    if scheme.lower() not in ("redis", "rediss", "valkey", "valkeys"):
        raise StoreRefused("reasoning_store takes a file's path, or a redis:// or rediss:// URL")
    try:
        from .redis import RedisBackend
    except ModuleNotFoundError:
        raise StoreRefused("a Redis store needs the `redis` extra: install reasoning-relay[redis]") from None
    return RedisBackend(f"{scheme.lower().replace('valkey', 'redis')}://{rest}")
