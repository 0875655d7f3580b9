"""Memory, disk, and a store that is full."""

import asyncio
import base64
import os
import secrets
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import batched, repeat

from benchmarks.chats import THOUGHT, Citations, Loop, ending, event, prose, request
from benchmarks.requests import grown, in_turns
from benchmarks.stand import MB, Setup, compared, stand
from reasoning_relay.store.memory import Memory
from reasoning_relay.store.sqlite import SqliteBackend
from tests.support.bench import Bench
from tests.support.wire import CHAT, assistant, call, chat_stream, user

COLUMNS = ("Resource", "Measured")


def _reply(thought):
    return event({"reasoning_content": thought}), ending({"tool_calls": [{"index": 0, **call()}]})


async def idle():
    async with stand() as here:
        bare, relay, peer = here.bare(), here.relay(), here.litellm("bench")
        await asyncio.sleep(2)
        return [f"{relay.memory():.0f} MB; bare {bare.memory():.0f}, LiteLLM {peer.memory():.0f}"]


async def transfer(up, down):
    async with stand() as here:
        relay, piece = here.relay(), os.urandom(MB)
        here.upstream.always(*repeat(piece, down))
        before = relay.peak_memory()
        async with relay.route.connect() as client:
            received = sum([len(chunk) async for chunk in client.stream(repeat(piece, up), "/files")])
        assert (int(here.upstream.last), received) == (up * MB, down * MB)
        return [f"+ {relay.peak_memory() - before:.0f} MB"]


async def long_run():
    async def respond(body):
        for chunk in _reply(prose(THOUGHT)):
            yield chunk
            await asyncio.sleep(0.05 * (b"abort" in body))

    async with stand() as here:
        relay, here.upstream.respond, sizes = here.relay(), respond, []
        for number in range(1, 4001):
            async with relay.route.connect() as client:
                for _ in range(4):
                    await client.send(request([user(secrets.token_hex())]))
                await anext(client.stream(request([user(f"abort {number}")])))
            sizes += [f"{relay.memory():.0f}"] if number % 1000 == 0 else []
        await asyncio.sleep(0.2)  # for the last connection to close, or the relay would wait for its reply
        return [f"{', '.join(sizes)} MB"]


async def disk(text, count=5000):
    async with stand() as here:
        relay = here.relay()
        for number in range(count):
            here.upstream.always(*_reply(text()))
            await relay.route.send(request([user(f"Question {number}")]))
        relay.proxy.stop()
        size = sum(file.stat().st_size for file in relay.proxy.store.parent.iterdir())
    return [f"{size / count / THOUGHT:.2f}x its bytes"]


async def recording(kind, steps, image):
    """What is distinct is the last request as the provider got it."""
    async with stand(Setup(recorded=True)) as here:
        relay, chat = here.relay(), kind(brings=True)
        url = f"data:image/png;base64,{base64.b64encode(os.urandom(image * 3 // 4)).decode()}"
        chat.history[1:] = [user([{"type": "image_url", "image_url": {"url": url}}])] if image else []
        await grown(chat, relay, here.upstream, steps)
        relay.proxy.stop()
        size = sum(file.stat().st_size for file in (here.folder / "recorded").iterdir())
        return [f"{size / MB:.1f} MB, {size / len(here.upstream.last):.2f}x the last request"]


def _fill(path, upstream, count, twins):
    """The twins have the question and the answer of the chat's first turn, under the same key."""
    memory, reply = Memory(), chat_stream("Another greeting.", "OK.")
    turn = Bench(store=memory, key="sk-bench").chat([user("Hello")], reply, url=upstream.origin + CHAT, model="bench")
    twin = memory.get(turn.outcome.stored[0])

    def record(number):
        id = secrets.token_hex(12)
        others = twin.addresses[1:] if number % (count // twins) == 0 else [secrets.token_hex(12) for _ in range(4)]
        return replace(twin, id=id, addresses=(id, *others), payload=b"Reply %d." % number)

    with closing(SqliteBackend(path)) as backend:
        for records in batched(map(record, range(count)), 20_000):
            backend.put(list(records), time.time())
        assert backend.stats().replies == count


async def full_store():
    async with stand() as here:
        _fill(here.folder / "full/data/reasoning-relay/store.db", here.upstream, 1_000_000, 10_000)
        relays, costs = (here.relay("empty"), here.relay("full")), ([], [])
        for _ in range(9):
            for relay, found in zip(relays, costs, strict=True):
                here.upstream.always(event({"reasoning_content": "A greeting."}), ending({"content": "OK."}))
                await relay.route.send(request([user("Hello")]))
                chat = Loop()
                chat.history[:0] = user("Hello"), assistant("OK.")
                await grown(chat, relay, here.upstream, 45)
                found += await in_turns([relay], [chat] * 10, here.upstream)
    empty, full, ratio = compared(*costs, 1e3, 1)
    return [f"{ratio} an empty store ({full} against {empty} ms)"]


ROWS = {
    "Memory, idle": idle,
    "Memory, a 300 MB download": partial(transfer, 0, 300),
    "Memory, a 300 MB upload in chunks": partial(transfer, 300, 1),
    "Memory after each 5,000 of 20,000 requests": long_run,
    "Disk, 2 kB of prose a reply": partial(disk, lambda: prose(THOUGHT)),
    "Disk, 2 kB of ciphertext a reply": partial(disk, lambda: base64.b64encode(os.urandom(1500)).decode()),
    "A fixture of 150 steps": partial(recording, Loop, 150, 0),
    "A fixture of 30 steps with citations and a 2 MB image": partial(recording, Citations, 30, 2 * MB),
    "CPU for a request with 1,000,000 replies stored": full_store,
}
