"""Records for a store, and a tool loop that shows what a relay has kept."""

import hashlib
import json
import random
import re
import time
from contextlib import closing

from reasoning_relay import store
from reasoning_relay.core.matching.record import Record
from tests.support.proxy import until
from tests.support.wire import CHAT, DONE, assistant, call, chat_stream, reasoning_in, result, user

HEALTH, METRICS = "/reasoning-relay/health", "/reasoning-relay/metrics"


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
