"""The store for replicas: Redis or Valkey. Each operation is one script, so it is atomic and one round trip."""

import re
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import batched, chain
from typing import Any, cast
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ..core.matching.record import TWINS, Found, Record
from .backend import Selection, Stats, StoreRefused, StoreUnavailable, Upgrade, newer_format
from .packing import FORMAT, pack, pack_text, unpack, upgraded

PREFIX = "reasoning-relay:"
_BATCH = 200

# reply:ID and text:DIGEST are hashes, key:KEY is a sorted set of ids by age, and `uses` one of ids by last use.
_PRELUDE = f"""
local P, FORMAT, KEY_COST = '{PREFIX}', {FORMAT}, 150
local format = tonumber(redis.call('GET', P..'format'))
if format and format > FORMAT then return redis.error_reply('NEWER '..format) end
local function remove(id)
  redis.call('ZREM', P..'uses', id)
  local keys, text, size = unpack(redis.call('HMGET', P..'reply:'..id, 'keys', 'text', 'size'))
  if not keys then return end
  for key in string.gmatch(keys, '%S+') do redis.call('ZREM', P..'key:'..key, id) end
  if redis.call('HINCRBY', P..'text:'..text, 'users', -1) <= 0 then
    size = size + redis.call('HSTRLEN', P..'text:'..text, 'body')
    redis.call('DEL', P..'text:'..text)
    redis.call('DECR', P..'texts')
  end
  redis.call('DEL', P..'reply:'..id)
  redis.call('DECRBY', P..'size', size)
end
local function add(used, id, keys, created, user, chat, packed, text, body)
  remove(id)
  local size = #packed + #keys
  for key in string.gmatch(keys, '%S+') do
    redis.call('ZADD', P..'key:'..key, created, id)
    size = size + KEY_COST
  end
  redis.call('HSET', P..'reply:'..id, 'keys', keys, 'user', user, 'chat', chat,
             'packed', packed, 'text', text, 'size', size)
  if redis.call('HINCRBY', P..'text:'..text, 'users', 1) == 1 then
    redis.call('HSET', P..'text:'..text, 'body', body)
    redis.call('INCR', P..'texts')
    size = size + #body
  end
  redis.call('INCRBY', P..'size', size)
  redis.call('ZADD', P..'uses', used, id)
end
-- From now on older releases keep out, and `upgrade` has the cursor of the scan that seals their records.
local function take_over()
  redis.call('SET', P..'format', FORMAT)
  if format and format < FORMAT then redis.call('SET', P..'upgrade', 0) end
end
"""
_SCRIPTS = {
    "find": f"""
        local found, rows, seen = {{}}, {{}}, {{}}
        for id in string.gmatch(ARGV[1], '%S+') do seen[id] = true end
        for at = 1, #ARGV - 1 do
          found[at] = redis.call('ZREVRANGE', P..'key:'..ARGV[at + 1], 0, {TWINS - 1})
          for _, id in ipairs(found[at]) do
            if not seen[id] then
              seen[id] = true
              local packed, text = unpack(redis.call('HMGET', P..'reply:'..id, 'packed', 'text'))
              local body = packed and redis.call('HGET', P..'text:'..text, 'body')
              if body then rows[#rows + 1] = {{id, packed, body}} end
            end
          end
        end
        return {{found, rows}}""",
    "put": """
        take_over()
        for at = 2, #ARGV, 8 do add(ARGV[1], unpack(ARGV, at, at + 7)) end""",
    "progress": """
        if format and format < FORMAT then take_over() end
        return redis.call('GET', P..'upgrade') or ''""",
    "rows": """
        local rows = {}
        for _, id in ipairs(ARGV) do
          local packed, text = unpack(redis.call('HMGET', P..'reply:'..id, 'packed', 'text'))
          local body = packed and redis.call('HGET', P..'text:'..text, 'body')
          if body then rows[#rows + 1] = {packed, body} end
        end
        return rows""",
    "upgrade": """
        for at = 3, #ARGV, 8 do
          local used = redis.call('ZSCORE', P..'uses', ARGV[at])  -- it may have been forgotten since it was read
          if used then add(used, unpack(ARGV, at, at + 7)) end
        end
        if redis.call('GET', P..'upgrade') == ARGV[1] then redis.call('SET', P..'upgrade', ARGV[2]) end""",
    "touch": """
        local missing = {}
        for at = 2, #ARGV do
          if redis.call('EXISTS', P..'reply:'..ARGV[at]) == 1 then redis.call('ZADD', P..'uses', ARGV[1], ARGV[at])
          else missing[#missing + 1] = ARGV[at] end
        end
        return missing""",
    "evict": f"""
        for _ = 1, {_BATCH} do
          local id, used = unpack(redis.call('ZRANGE', P..'uses', 0, 0, 'WITHSCORES'))
          local fits = tonumber(redis.call('GET', P..'size') or 0) <= tonumber(ARGV[2])
          if not id or (fits and tonumber(used) >= tonumber(ARGV[1])) then return 0 end
          remove(id)
        end
        return 1""",
    "forget": """
        local count = 0
        redis.call('DEL', P..'epoch')  -- a full Redis lets a script write only if it begins by deleting
        for at = 5, #ARGV do
          local user, chat = unpack(redis.call('HMGET', P..'reply:'..ARGV[at], 'user', 'chat'))
          local used = redis.call('ZSCORE', P..'uses', ARGV[at])
          if used and (ARGV[2] == '*' or tonumber(used) < tonumber(ARGV[2]))
              and (ARGV[3] == '*' or ARGV[3] == user) and (ARGV[4] == '*' or ARGV[4] == chat) then
            remove(ARGV[at])
            count = count + 1
          end
        end
        redis.call('SET', P..'epoch', ARGV[1])
        return count""",
    "epoch": "return redis.call('GET', P..'epoch') or ''",
    "attend": """
        local now = redis.call('TIME')[1]  -- the replicas' own clocks may differ
        redis.call('ZREMRANGEBYSCORE', P..'relays', 0, now)  -- first, so that a full Redis takes the rest
        if ARGV[2] == '0' then return redis.call('ZREM', P..'relays', ARGV[1]) end
        redis.call('ZADD', P..'relays', now + ARGV[2], ARGV[1])""",
    "attending": "return redis.call('ZRANGEBYSCORE', P..'relays', redis.call('TIME')[1], '+inf')",
    "stats": """
        return {redis.call('ZCARD', P..'uses'), redis.call('GET', P..'texts') or 0, redis.call('GET', P..'size') or 0,
                redis.call('ZRANGE', P..'uses', 0, 0, 'WITHSCORES')[2]}""",
}


class RedisBackend:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            # An unencoded / # or ? would make the password's start pass for the host and port, which are logged.
            if "@" in parts.query + parts.fragment or not re.fullmatch(r"/?\d*", parts.path) or not parts.hostname:
                raise ValueError
            self.where = f"{parts.scheme}://{parts.hostname}:{parts.port or 6379}{parts.path}"
            # One more try gets past a connection that the server closed while it was idle.
            retry = Retry(NoBackoff(), 1, (redis.ConnectionError,))
            self._client = redis.Redis.from_url(
                url, socket_timeout=2, socket_connect_timeout=2, retry=retry, protocol=2
            )
            self._client.connection_pool.make_connection()  # rejects unknown parameters, without connecting
        except (ValueError, TypeError, redis.RedisError):  # the message could quote the password
            raise StoreRefused(
                "reasoning_store is not a valid redis://[user:password@]host[:port][/db] URL; "
                "percent-encode any of / # ? @ in the password"
            ) from None
        self._scripts = {name: self._client.register_script(_PRELUDE + body) for name, body in _SCRIPTS.items()}
        self.records_read = 0

    def find(self, addresses: list[str], known: Collection[str] = ()) -> Found:
        found, rows = self._run("find", " ".join(known), *addresses)
        records = {}
        for id, packed, body in rows:
            records[id] = unpack(packed, body)
            self.records_read += 1
        return {
            key: [record for id in ids if (record := records.get(id))]
            for key, ids in zip(addresses, found, strict=True)
            if ids
        }

    def put(self, records: list[Record], now: float) -> None:
        self._run("put", now, *_arguments_for(records))

    def touch(self, ids: list[str], now: float) -> list[str]:
        return [id.decode() for id in self._run("touch", now, *ids)]

    def evict(self, unused_since: float, max_size: int) -> bool:
        return bool(self._run("evict", unused_since, max_size))

    def forget(self, selection: Selection) -> int:
        conditions = [
            "*" if value is None else value for value in (selection.unused_since, selection.user, selection.chat)
        ]
        with self._guard():
            batches = batched((id for id, _ in self._client.zscan_iter(PREFIX + "uses", count=_BATCH)), _BATCH)
            # The empty batch changes the epoch even if Redis holds nothing, as a relay's memory still may.
            return sum(self._run("forget", secrets.token_hex(8), *conditions, *ids) for ids in chain([()], batches))

    def epoch(self) -> str:
        return str(self._run("epoch").decode())

    def attend(self, relay: str, seconds: float) -> None:
        self._run("attend", relay, int(seconds))

    def attending(self) -> list[str]:
        return [relay.decode() for relay in self._run("attending")]

    def upgrade(self) -> Upgrade:
        if (progress := self._run("progress").decode()) in ("", "done"):
            return Upgrade.DONE if progress else Upgrade.NEVER_NEEDED
        with self._guard():
            cursor, uses = cast(Any, self._client.zscan(PREFIX + "uses", int(progress), count=_BATCH))
        records = [upgraded(*row) for row in self._run("rows", *(id for id, _ in uses))]
        self._run("upgrade", progress, cursor or "done", *_arguments_for(filter(None, records)))
        return Upgrade.UNDER_WAY

    def stats(self) -> Stats:
        replies, texts, size, *oldest = self._run("stats")
        return Stats(replies, int(texts), int(size), float(oldest[0]) if oldest else None)

    def close(self) -> None:
        self._client.close()

    def _run(self, script: str, *arguments: str | bytes | float) -> Any:
        with self._guard():
            return self._scripts[script](args=arguments)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except redis.AuthenticationError:
            raise StoreRefused(f"{self.where} refused the user name or password") from None
        except (redis.RedisError, OSError) as error:
            if str(error).startswith("NEWER "):
                raise newer_format(self.where, int(str(error).split()[1])) from None
            # An unknown-command error repeats the command's arguments, which may be the password.
            raise StoreUnavailable(str(error).partition(", with args")[0][:200]) from None


def _arguments_for(records: Iterable[Record]) -> Iterator[str | bytes | float]:
    """Those that the scripts' `add` takes, for one record after another."""
    for record in records:
        yield from (record.id, " ".join(record.addresses), record.created, record.user, record.chat)
        yield from (pack(record), *pack_text(record))
