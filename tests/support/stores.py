"""Records for a store, and a tool loop that shows what a relay has kept."""

import hashlib
import json
import random
import re
import sqlite3
import time
import zlib
from contextlib import closing
from itertools import product

from reasoning_relay import store
from reasoning_relay.core.matching.record import Record
from reasoning_relay.store.backend import Upgrade
from tests.support.proxy import until
from tests.support.wire import CHAT, DONE, assistant, call, chat_stream, reasoning_in, result, user

HEALTH, METRICS = "/reasoning-relay/health", "/reasoning-relay/metrics"
PAGE = 8192


def key(name):
    return hashlib.sha256(str(name).encode()).hexdigest()[:24]


def noise(seed, size=2000):
    """Text that does not compress away."""
    return random.Random(seed).randbytes(size // 2).hex()


def record(name, text=None, *keys, created=1.0, user="", chat=""):
    payload = json.dumps({"reasoning_content": f"thought {name}" if text is None else text}).encode()
    keys = key(name), *map(key, keys)
    return Record(keys[0], keys, created, "source", user, chat, payload)


def stats(location):
    with closing(store.connect(str(location))) as backend:
        return backend.stats()


def zero_part_of_a_page(path, holding, at=0):
    """Writes 512 zero bytes into the page that holds these bytes, and returns the page as it was."""
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with open(path, "r+b") as file:
        data = file.read()
        start = data.rindex(holding) // PAGE * PAGE
        file.seek(start + at)
        file.write(bytes(512))
    return data[start : start + PAGE]


class RawSqlite:
    """A store's file, past the backend."""

    def __init__(self, location):
        self.location, self.db = str(location), sqlite3.connect(location, isolation_level=None)

    def close(self):
        self.db.close()

    def restore(self, dump):
        self.db.executescript(dump)

    def rows(self):
        return self.db.execute("SELECT packed, body FROM replies JOIN texts ON texts.n = text").fetchall()

    def damage(self, part):
        """Cuts short the `packed` or the `body` of one reply."""
        table = {"packed": "replies", "body": "texts"}[part]
        self.db.execute(f"UPDATE {table} SET {part} = substr({part}, 1, 20) WHERE n = 5")

    def multiply(self, times):
        """Adds copies of each reply of an older format. They share its text."""
        originals = self.db.execute("SELECT packed, text, used FROM replies JOIN uses ON reply = n").fetchall()
        with self.db as db:
            db.execute("BEGIN")
            for (packed, text, used), number in product(originals, range(times)):
                copy, addresses = _copy_of(packed, number)
                n = db.execute("INSERT INTO replies VALUES (NULL, ?, '', '', ?)", (text, copy)).lastrowid
                db.execute("INSERT INTO uses VALUES (?, ?)", (n, used))
                db.executemany("INSERT INTO keys VALUES (?, ?)", [(bytes.fromhex(one), n) for one in addresses])

    def addresses(self):
        return {address.hex() for (address,) in self.db.execute("SELECT key FROM keys")}

    def upgrade_progress(self):
        return (self.db.execute("SELECT value FROM facts WHERE name = 'upgrade'").fetchall() or [[""]])[0][0]


class RawRedis:
    """The same for a RedisServer."""

    def __init__(self, server):
        self.location, self._client = server.url, server.client

    def close(self):
        self._client.flushall()

    def restore(self, dump):
        """A line is a comment, or a command as JSON with bytes as Latin-1."""
        for line in dump.splitlines():
            if not line.startswith("--"):
                self._client.execute_command(*(word.encode("latin-1") for word in json.loads(line)))

    def rows(self):
        return [(reply[b"packed"], self._client.hget(_text_of(reply), "body")) for reply in self._replies()]

    def damage(self, part):
        reply = self._replies()[0]
        name = _text_of(reply) if part == "body" else b"reasoning-relay:reply:" + reply[b"keys"].split()[0]
        self._client.hset(name, part, self._client.hget(name, part)[:20])

    def multiply(self, times):
        commands = self._client.pipeline(transaction=False)
        for reply, number in product(self._replies(), range(times)):
            copy, addresses = _copy_of(reply[b"packed"], number)
            id, fields = addresses[0], {b"packed": copy, b"keys": " ".join(addresses)}
            commands.hset(f"reasoning-relay:reply:{id}", mapping=reply | fields)
            commands.hincrby(_text_of(reply), "users")
            commands.incrby("reasoning-relay:size", int(reply[b"size"]))
            for name in ("uses", *(f"key:{address}" for address in addresses)):
                commands.zadd(f"reasoning-relay:{name}", {id: 1})
        commands.execute()

    def addresses(self):
        return {name.decode().rpartition(":")[2] for name in self._client.keys("reasoning-relay:key:*")}

    def upgrade_progress(self):
        return (self._client.hget("reasoning-relay:upgrade", "cursor") or b"").decode()

    def _replies(self):
        return [self._client.hgetall(name) for name in sorted(self._client.keys("reasoning-relay:reply:*"))]


def _text_of(reply):
    return b"reasoning-relay:text:" + reply[b"text"]


def _copy_of(packed, number):
    """An old record's fields under new addresses, and those."""
    fields = json.loads(zlib.decompress(packed))
    id_at, keys_at = (0, 1) if isinstance(fields, list) else ("id", "keys")
    addresses = [key(f"{address} {fields[id_at]} {number}") for address in fields[keys_at]]
    fields[id_at], fields[keys_at] = addresses[0], addresses
    return zlib.compress(json.dumps(fields).encode()), addresses


def upgrade(backend):
    while backend.upgrade() is Upgrade.UNDER_WAY:
        pass


def health(proxy):
    return proxy.send(f"http://127.0.0.1:{proxy.port}{HEALTH}").status


def metrics(proxy):
    lines = proxy.send(f"http://127.0.0.1:{proxy.port}{METRICS}").body.decode().splitlines()
    samples = [line.removeprefix("reasoning_relay_").rpartition(" ") for line in lines if not line.startswith("#")]
    return {name: float(value) for name, _, value in samples}


def complaints(proxy):
    """The log's lines about a fault in the store."""
    return [line for line in proxy.log.splitlines() if re.search(r"\] the store (?!\S+ is back)", line)]


class Loop:
    """A client that drops reasoning. Its prompt tells the upstream how to answer, so loops can run side by side."""

    def __init__(self, upstream, name="a", *, guessable=False, hang_up=False, size=0, headers=None):
        upstream.respond = _respond
        self._upstream, self._headers = upstream, headers
        self._plan = {"name": name, "guessable": guessable, "hang_up": hang_up, "size": size}
        self.messages, self.thoughts = [user(json.dumps(self._plan))], []

    def step(self, proxy):
        """Whether every earlier step got its reasoning back. What it got is in `restored`."""
        body = {"model": "model-a", "stream": True, "messages": self.messages}
        with closing(proxy.open(self._upstream.url + CHAT, body, self._headers)) as connection:
            response = connection.getresponse()
            if response.status == 503:
                raise ConnectionRefusedError("the relay is shutting down")
            assert response.status == 200
            if self._plan["hang_up"]:
                assert DONE[:-1] in iter(response.readline, b"")
            else:
                assert response.read().endswith(DONE)
        bodies = (received.body for received in reversed(self._upstream.received))
        self.forwarded = next(body for body in bodies if body["messages"][0] == self.messages[0])
        self.restored = reasoning_in(self.forwarded)
        whole = self.restored == self.thoughts
        thought, made = _step(self._plan, len(self.thoughts))
        self.thoughts.append(thought)
        self.messages += [assistant("", made), result(made)]
        return whole


def _step(plan, n):
    name = f"{plan['name']} {n}"
    id = "call_0" if plan["guessable"] else f"call_9f3Ka7{key(name)}"
    return f"thought {name}{noise(name, plan['size'])}", call(id)


def _respond(received):
    plan = json.loads(received.body["messages"][0]["content"])
    thought, made = _step(plan, len(reasoning_in(received.body)))
    yield from chat_stream(thought, "", made, size=5000)
    if plan["hang_up"]:
        time.sleep(0.05)  # the client leaves before the body ends


def ride_out(proxy, loop, location, mend, cause):
    """With the store broken: chat goes on, one line says why, and after `mend` the store has the whole loop."""
    assert all(loop.step(proxy) for _ in range(3))
    until(lambda: health(proxy) == 503, "the fault to show")
    errors = metrics(proxy)["store_errors_total"]
    until(lambda: metrics(proxy)["store_errors_total"] > errors, "another try to fail")
    assert loop.step(proxy)
    assert metrics(proxy)["store_up"] == 0
    mend()
    until(lambda: health(proxy) == 200, "the store to be back")
    assert loop.step(proxy)
    until(lambda: stats(location).replies == len(loop.thoughts), "the whole loop in the store")
    [line] = complaints(proxy)
    assert cause in line and "chats go on from memory" in line
    assert len(re.findall(r"the store \S+ is back", proxy.log)) == 1 and "Traceback" not in proxy.log
