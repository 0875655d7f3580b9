"""Each workload gives rows of (what, figure, target)."""

import asyncio
import base64
import json
import os
import re
import secrets
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import batched, product
from pathlib import Path
from statistics import median, quantiles

import psutil

from benchmarks.traffic import chunked, connect, ending, event, prose, request
from reasoning_relay.store.memory import Memory
from reasoning_relay.store.sqlite import SqliteBackend
from tests.support.bench import Bench
from tests.support.proxy import Proxy
from tests.support.wire import assistant, call, chat_stream, reasoning_in, result, user

ROUNDS = 9
MB = 10**6


@contextmanager
def proxies(folder, *names):
    bare = ["-s", Path(__file__).with_name("bare.py"), "-q"]
    with ExitStack() as stack:
        yield [
            stack.enter_context(Proxy(folder / name, *(bare if name == "bare" else ()), addon=name != "bare"))
            for name in names
        ]


def cpu(proxy):
    """Of all its threads. Linux counts this one in nanoseconds, where psutil has hundredths of a second."""
    return (
        sum(int(stat.read_text().split()[0]) for stat in Path(f"/proc/{proxy.process.pid}/task").glob("*/schedstat"))
        / 1e9
    )


def memory(proxy):
    return psutil.Process(proxy.process.pid).memory_info().rss / MB


async def taking_turns(*jobs, rounds=ROUNDS):
    """For each (proxy, work) its median CPU a unit, and the median ratio to the first within a round."""
    costs = [[] for _ in jobs]
    for _ in range(rounds + 1):
        for found, (proxy, work) in zip(costs, jobs, strict=True):
            before = cpu(proxy)
            units = await work()
            await asyncio.sleep(0.05)  # the store's thread counts too
            found.append((cpu(proxy) - before) / units)
    return [(median(found[1:]), median(a / b for a, b in zip(found[1:], costs[0][1:], strict=True))) for found in costs]


async def streaming(folder, upstream):
    events, arrived = 1000, asyncio.Queue()

    async def respond(_):
        for _ in range(events):
            yield token
            await arrived.get()  # so that two events never share a read
        yield ending({"content": "Done."})

    async def work(proxy):
        async with connect(proxy, upstream) as client:
            async for chunk in client.stream(request([user("a")])):
                if chunk == token:
                    arrived.put_nowait(None)
        return events

    upstream.respond, token = respond, event({"reasoning_content": " word"})
    with proxies(folder, "bare", "relay") as (bare, relay):
        (base, _), (cost, ratio) = await taking_turns(
            (bare, lambda: work(bare)), (relay, lambda: work(relay)), rounds=60
        )
    yield "Streaming, CPU an event", f"{ratio:.2f}x bare ({cost * 1e6:.0f} against {base * 1e6:.0f} µs)", "1.15x"


def step_reply(seed, made):
    return event({"reasoning_content": prose(2000, seed)}), ending({"tool_calls": [{"index": 0, **made}]})


async def grow_loop(relay, upstream, steps):
    """A short first turn, then a tool loop. Returns the requests from ten steps before `steps` to ten after."""
    history = [user("Hello")]
    async with connect(relay, upstream) as client:
        upstream.always(event({"reasoning_content": "A greeting."}), ending({"content": "OK."}))
        await client.send(request(history))
        history += [assistant("OK."), user(f"Do it in {steps} steps.")]
        for step in range(steps + 10):
            made = call(arguments=json.dumps({"query": f"step {step}"}))
            upstream.always(*step_reply(step, made))
            await client.send(request(history))
            history += [assistant("", made), result(made, prose(4000, -step))]
    return [request(history[: 3 + 2 * step]) for step in range(steps - 10, steps + 11)]


def repeat(proxy, upstream, bodies, times):
    async def work():
        async with connect(proxy, upstream) as client:
            for body in bodies * times:
                upstream.always(*step_reply(secrets.token_hex(), call()))
                await client.send(body)
        assert proxy.folder.name == "bare" or all(reasoning_in(json.loads(upstream.last)))
        return len(bodies) * times

    return proxy, work


async def loops(folder, upstream):
    with proxies(folder, "bare", "relay") as (bare, relay):
        short, long = await grow_loop(relay, upstream, 50), await grow_loop(relay, upstream, 500)
        (base, _), (cost, ratio), (long_cost, long_ratio) = await taking_turns(
            repeat(bare, upstream, short, 5),
            repeat(relay, upstream, short, 5),
            repeat(relay, upstream, long, 1),
        )
    yield "50 steps, CPU a request", f"{ratio:.2f}x bare ({cost * 1e3:.2f} against {base * 1e3:.2f} ms)", "2x"
    yield "500 steps", f"{long_ratio / ratio:.1f}x the 50-step cost ({long_cost * 1e3:.1f} ms)", "12x"


def fill(path, upstream, count, twins):
    """The twins have the question and the answer of the loop's first turn, under the same key."""
    memory, url = Memory(), f"http://{upstream.address}/v1/chat/completions"
    turn = Bench(store=memory, key="bench").chat(
        [user("Hello")], chat_stream("Another greeting.", "OK."), url=url, model="bench"
    )
    twin = memory.get(turn.outcome.stored[0])

    def record(number):
        id = secrets.token_hex(12)
        keys = twin.keys[1:] if number % (count // twins) == 0 else [secrets.token_hex(12) for _ in range(4)]
        return replace(twin, id=id, keys=(id, *keys), payload=b'{"reasoning_content":"Reply %d."}' % number)

    with closing(SqliteBackend(path)) as backend:
        for records in batched(map(record, range(count)), 20_000):
            backend.put(list(records), time.time())
        assert backend.stats().replies == count


async def full_store(folder, upstream):
    fill(folder / "full/data/reasoning-relay/store.db", upstream, 1_000_000, 10_000)
    with proxies(folder, "empty", "full") as both:
        jobs = [repeat(relay, upstream, await grow_loop(relay, upstream, 50), 5) for relay in both]
        (base, _), (cost, ratio) = await taking_turns(*jobs)
    yield (
        "50 steps, 1,000,000 stored",
        f"{ratio:.2f}x an empty store ({cost * 1e3:.2f} against {base * 1e3:.2f} ms)",
        "1.2x",
    )


async def concurrency(folder, upstream):
    for streams in (200, 100):
        yield await streams_at_once(folder, upstream, streams)


async def streams_at_once(folder, upstream, streams):
    """One clock drives all the streams, and nothing is parsed until they end, to leave the CPU to the proxy."""
    events, rate = 180, 30
    template = event({"reasoning_content": "<%s %d %f>"})

    async def respond(body):
        name = json.loads(body)["messages"][0]["content"]
        restored[name] = reasoning_in(json.loads(body))
        if not restored[name]:
            yield event({"role": "assistant"})
            waiting.append((name.encode(), upstream.writers[asyncio.current_task()], finished := asyncio.Event()))
            await finished.wait()
        yield ending({"content": "OK."})

    async def tick():
        start = time.perf_counter()
        for number, (slot, group) in product(range(events), enumerate(batched(waiting, streams // 10))):
            await asyncio.sleep(start + (number + slot / 10) / rate - time.perf_counter())
            for name, writer, _ in group:
                writer.write(chunked(template % (name, number, time.perf_counter())))
        await asyncio.sleep(0.5)
        for *_, finished in waiting:
            finished.set()

    async def listen(proxy, name):
        async with connect(proxy, upstream) as client:
            timed = [(data, time.perf_counter()) async for data in client.reads(request([user(name)]))]
        return name, timed

    async def p99(proxy):
        waiting.clear()
        listeners = asyncio.gather(*(listen(proxy, secrets.token_hex(4)) for _ in range(streams)))
        while len(waiting) < streams:
            await asyncio.sleep(0.5)
        before, start = cpu(proxy), time.perf_counter()
        await tick()
        load, delays = (cpu(proxy) - before) / (time.perf_counter() - start - 0.5), []
        heard = await listeners
        async with connect(proxy, upstream) as client:
            for name, timed in heard:
                marks = [(mark, at) for data, at in timed for mark in re.findall("<.*?>", data.decode())]
                assert [mark[1:].split()[:2] for mark, _ in marks] == [[name, str(n)] for n in range(events)]
                await client.send(request([user(name), assistant("OK."), user("b")]))
                assert proxy is bare or restored[name] == ["".join(mark for mark, _ in marks)]
                delays += [at - float(mark[:-1].split()[2]) for mark, at in marks]
        return quantiles(delays, n=100)[98] * 1e3, load

    upstream.respond, restored, waiting = respond, {}, []
    with proxies(folder, "bare", "relay") as (bare, relay):
        rounds = [(*await p99(bare), *await p99(relay)) for _ in range(ROUNDS)]
    base, base_load, delay, load = map(median, zip(*rounds, strict=True))
    ratios = sorted(delay / base for base, _, delay, _ in rounds)
    spread = f"rounds {ratios[0]:.2f}x to {ratios[-1]:.2f}x; {load:.0%} against {base_load:.0%} of a core"
    figure = f"{median(ratios):.2f}x bare ({delay:.1f} against {base:.1f} ms; {spread})"
    return f"{streams} streams, p99 delay", f"{figure}; none lost or crossed", "1.3x"


async def footprint(folder, upstream):
    async def respond(body):
        for chunk in step_reply(body, call()):
            yield chunk
            await asyncio.sleep(0.05 * (b"abort" in body))

    async def requests(count):
        for number in range(count // 5):
            async with connect(relay, upstream) as client:
                for _ in range(4):
                    await client.send(request([user(secrets.token_hex())]))
                await anext(client.stream(request([user(f"abort {number}")])))

    with proxies(folder, "bare", "relay") as (bare, relay):
        await asyncio.sleep(2)
        yield "Memory, idle", f"bare + {memory(relay) - memory(bare):.1f} MB ({memory(relay):.0f} MB)", "25 MB"
        upstream.always(*[os.urandom(MB)] * 300)
        before = peak = memory(relay)
        async with connect(relay, upstream) as client:
            async for _ in client.stream(b"", "/download"):
                peak = max(peak, memory(relay))
        yield "Memory, a 300 MB download", f"+ {peak - before:.1f} MB", "10 MB"
        upstream.respond, sizes = respond, []
        for _ in range(4):
            await requests(5000)
            sizes.append(f"{memory(relay):.0f}")
        yield "Memory, each 5,000 of 20,000 requests", f"{', '.join(sizes)} MB", "flat"


async def disk(folder, upstream):
    count = 5000
    texts = {
        "prose": lambda seed: prose(2000, seed),
        "ciphertext": lambda _: base64.b64encode(os.urandom(1500)).decode(),
    }
    for kind, text in texts.items():
        with proxies(folder, kind) as (relay,):
            async with connect(relay, upstream) as client:
                for number in range(count):
                    upstream.always(event({"reasoning_content": text(number)}), step_reply(0, call())[1])
                    await client.send(request([user(f"Question {number}")]))
        size = sum(file.stat().st_size for file in relay.store.parent.iterdir())
        yield f"Disk, 2 kB of {kind} a reply", f"{size / count / 2000:.2f}x its bytes", "1.3x"


WORKLOADS = {workload.__name__: workload for workload in (streaming, loops, full_store, concurrency, footprint, disk)}
