"""The store for replicas: Redis or Valkey. Each operation is one script, so it is atomic and one round trip."""

import re
import secrets
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import batched, chain
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ..core.matching.record import TWINS, Found, Record
from .backend import NOTICE_TIME, Selection, Stats, StoreRefused, StoreUnavailable, Upgrade, found_from, newer_format
from .encoding import FORMAT, decode, encode, text_digest, upgraded

PREFIX = "reasoning-relay:"
_BATCH, _UPGRADE_BATCH = 200, 50  # the server does nothing else during a script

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
             'packed', packed, 'text', text, 'size', size, 'format', FORMAT)
  if redis.call('HINCRBY', P..'text:'..text, 'users', 1) == 1 then
    redis.call('HSET', P..'text:'..text, 'body', body)
    redis.call('INCR', P..'texts')
    size = size + #body
  end
  redis.call('INCRBY', P..'size', size)
  redis.call('ZADD', P..'uses', used, id)
end
-- From now on older releases keep out, and the hash `upgrade` has the state of the scan that seals their records.
local function take_over()
  redis.call('SET', P..'format', FORMAT)
  if format and format < FORMAT then
    local last_use = redis.call('ZRANGE', P..'uses', -1, -1, 'WITHSCORES')[2] or 0
    redis.call('HSET', P..'upgrade', 'cursor', 0, 'growth', 0, 'last use', last_use)
  end
end
local function total_size() return tonumber(redis.call('GET', P..'size') or 0) end
local function read(id)
  local packed, text = unpack(redis.call('HMGET', P..'reply:'..id, 'packed', 'text'))
  local body = packed and text and redis.call('HGET', P..'text:'..text, 'body')
  return body and {{id, packed, body}} or nil
end
local function is_older(id)
  return redis.call('ZSCORE', P..'uses', id) and tonumber(redis.call('HGET', P..'reply:'..id, 'format')) ~= FORMAT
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
              rows[#rows + 1] = read(id)
            end
          end
        end
        return {{found, rows}}""",
    "put": """
        take_over()
        for at = 2, #ARGV, 8 do add(ARGV[1], unpack(ARGV, at, at + 7)) end""",
    "older": f"""
        if format and format < FORMAT then take_over() end
        local cursor, rows = redis.call('HGET', P..'upgrade', 'cursor') or '', {{}}
        if cursor == '' or cursor == 'done' then return {{cursor, '', rows}} end
        local following, uses = unpack(redis.call('ZSCAN', P..'uses', cursor, 'COUNT', {_UPGRADE_BATCH}))
        for at = 1, #uses, 2 do
          if is_older(uses[at]) then rows[#rows + 1] = read(uses[at]) end
        end
        return {{cursor, following, rows}}""",
    # A cursor means something else once the server has restarted. So it scans again until a whole scan finds nothing.
    "seal": """
        local cursor, following, damaged = unpack(ARGV, 1, 3)
        local size = total_size()
        -- This comes first, so that a full Redis refuses it and the rest.
        if #ARGV > 3 or damaged ~= '' then redis.call('HSET', P..'upgrade', 'has found', 1) end
        for id in string.gmatch(damaged, '%S+') do
          if is_older(id) then remove(id) end
        end
        for at = 4, #ARGV, 8 do
          local id = ARGV[at]  -- since it was read, it may have been forgotten, or sealed by another relay
          if is_older(id) then add(redis.call('ZSCORE', P..'uses', id), unpack(ARGV, at, at + 7)) end
        end
        redis.call('HINCRBY', P..'upgrade', 'growth', total_size() - size)
        if redis.call('HGET', P..'upgrade', 'cursor') ~= cursor then return end
        if following == '0' and redis.call('HDEL', P..'upgrade', 'has found') == 0 then following = 'done' end
        redis.call('HSET', P..'upgrade', 'cursor', following)""",
    "touch": """
        local missing = {}
        for at = 2, #ARGV do
          if redis.call('EXISTS', P..'reply:'..ARGV[at]) == 1 then redis.call('ZADD', P..'uses', ARGV[1], ARGV[at])
          else missing[#missing + 1] = ARGV[at] end
        end
        return missing""",
    "evict": f"""
        local max_size = tonumber(ARGV[2])
        local growth, last_use = unpack(redis.call('HMGET', P..'upgrade', 'growth', 'last use'))
        for _ = 1, {_BATCH} do
          local id, used = unpack(redis.call('ZRANGE', P..'uses', 0, 0, 'WITHSCORES'))
          if not id then return 0 end
          local spared = growth and tonumber(used) <= tonumber(last_use) and math.min(growth, max_size) or 0
          if total_size() <= max_size + spared and tonumber(used) >= tonumber(ARGV[1]) then return 0 end
          remove(id)
        end
        return 1""",
    "forget": """
        local count = 0
        redis.call('DEL', P..'epoch')  -- a full Redis lets a script write only if it begins by deleting
        for at = 7, #ARGV do
          local user, chat = unpack(redis.call('HMGET', P..'reply:'..ARGV[at], 'user', 'chat'))
          local used = redis.call('ZSCORE', P..'uses', ARGV[at])
          if used and (ARGV[2] == '*' or tonumber(used) < tonumber(ARGV[2]))
              and (ARGV[3] == '*' or ARGV[3] == user) and (ARGV[4] == '*' or ARGV[4] == chat) then
            remove(ARGV[at])
            count = count + 1
          end
        end
        redis.call('SET', P..'epoch', ARGV[1])
        redis.call('ZADD', P..'forgotten', ARGV[5], ARGV[6])
        return count""",
    "forgotten": "return redis.call('ZRANGE', P..'forgotten', 0, -1, 'WITHSCORES')",
    "epoch": "return redis.call('GET', P..'epoch') or ''",
    "mark_running": f"""
        local now = redis.call('TIME')[1]  -- the replicas' own clocks may differ
        redis.call('ZREMRANGEBYSCORE', P..'relays', 0, now)  -- first, so that a full Redis takes the rest
        redis.call('ZREMRANGEBYSCORE', P..'forgotten', 0, now - {NOTICE_TIME})
        if ARGV[2] == '0' then return redis.call('ZREM', P..'relays', ARGV[1]) end
        redis.call('ZADD', P..'relays', now + ARGV[2], ARGV[1])""",
    "running_relays": "return redis.call('ZRANGEBYSCORE', P..'relays', redis.call('TIME')[1], '+inf')",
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
            records[id] = decode(packed, body)
            self.records_read += 1
        claims = dict(zip(addresses, found, strict=True))
        return found_from(claims, records, {id.encode() for id in known})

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
            return sum(
                self._run("forget", secrets.token_hex(8), *conditions, time.time(), selection.to_json(), *ids)
                for ids in chain([()], batches)
            )

    def forgotten(self) -> dict[Selection, float]:
        return {Selection.from_json(selection): float(when) for selection, when in batched(self._run("forgotten"), 2)}

    def epoch(self) -> str:
        return str(self._run("epoch").decode())

    def mark_running(self, relay: str, seconds: float) -> None:
        self._run("mark_running", relay, int(seconds))

    def running_relays(self) -> list[str]:
        return [relay.decode() for relay in self._run("running_relays")]

    def upgrade(self) -> Upgrade:
        cursor, following, rows = self._run("older")
        if not following:
            return Upgrade.DONE if cursor else Upgrade.NEVER_NEEDED
        records = upgraded(rows)
        damaged = b" ".join(id for id, record in records.items() if not record)
        self._run("seal", cursor, following, damaged, *_arguments_for(filter(None, records.values())))
        return Upgrade.UNDER_WAY

    def repair(self) -> None:
        """Redis checks its own files."""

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
            if isinstance(error, redis.ReadOnlyError) or re.search("READONLY|MASTERDOWN", str(error)):
                self._client.connection_pool.disconnect()  # after a failover, the name leads to the new primary
            # An unknown-command error repeats the command's arguments, which may be the password.
            raise StoreUnavailable(str(error).partition(", with args")[0][:200]) from None


def _arguments_for(records: Iterable[Record]) -> Iterator[str | bytes | float]:
    """Those that the scripts' `add` takes, for one record after another."""
    for record in records:
        yield from (record.id, " ".join(record.addresses), record.created, record.user, record.chat)
        yield from (encode(record), text_digest(record), record.payload)
