"""How long other people's tokens wait."""

import asyncio
import base64
import json
import os
import re
import secrets
import time
from functools import partial
from itertools import batched, product
from statistics import median, quantiles

from benchmarks.chats import ClaudeBridge, Loop, Plain, ending, event, messages_reply, prose, request
from benchmarks.requests import unseen
from benchmarks.stand import MB, USUAL, Setup, stand
from benchmarks.traffic import chunked
from tests.support.wire import assistant, call, reasoning_in, result, user

COLUMNS = ("Another stream's worst delay", "Bare, ms", "Relay, ms", "Peak memory, MB: bare, relay")
_TICKER = request([user("tick")])
_OK = (ending({"content": "OK."}),)
_CLAUDE_OK = messages_reply({"type": "text", "text": "OK."})


async def worst_delay(contender, upstream, body, reply):
    """A token is due every 5 ms while the heavy request runs."""
    is_over = False

    async def respond(received):
        if received != _TICKER:
            for chunk in reply:
                yield chunk
            return
        while not is_over:
            yield event({"content": f"<{time.perf_counter()}>"})
            await asyncio.sleep(0.005)
        yield ending({})

    async def listen():
        async with contender.route.connect() as client:
            heard = [(data, time.perf_counter()) async for data in client.stream(_TICKER)]
        return max(at - float(sent) for data, at in heard for sent in re.findall(rb"<(.*?)>", data))

    upstream.respond, listening = respond, asyncio.create_task(listen())
    await asyncio.sleep(0.1)
    await contender.route.send(body)
    await asyncio.sleep(0.3)  # for what is stored and recorded after it
    is_over = True
    return await listening


async def during(make, reply=_OK, setup=USUAL):
    """`make` gives the heavy request, and how many of its replies the store knows. The relay starts afresh for it."""
    async with stand(setup) as here:
        body, known = await make(here)
        cells, contenders = [], (here.bare(), here.relay())
        for contender in contenders:
            delays = [await worst_delay(contender, here.upstream, body, reply) for _ in range(3)]
            cells.append(f"{max(delays) * 1e3:.0f}")
        assert not known or sum(map(bool, reasoning_in(json.loads(here.upstream.last)))) == known
        return [*cells, ", ".join(f"{contender.peak_memory():.0f}" for contender in contenders)]


async def unknown(kind, _):
    return unseen(kind(), 2500).body(), 0


async def stored(size, here):
    relay, history = here.relay(), [user("Go.")]
    async with relay.route.connect() as client:
        for _ in range(2500):
            made = call()
            here.upstream.always(event({"reasoning_content": prose(size)}), ending({"tool_calls": [made]}))
            await client.send(request([user(secrets.token_hex())]))
            history += [assistant("", made), result(made, prose(100))]
    relay.proxy.stop()
    return request(history), 2500


async def image(model, _):
    url = f"data:image/png;base64,{base64.b64encode(os.urandom(50 * MB * 3 // 4)).decode()}"
    return request([user([{"type": "image_url", "image_url": {"url": url}}])], model), 0


async def document(_):
    history = [user(prose(MB))]
    for step in range(300):
        made = call(f"functions.read:{step}", arguments=json.dumps({"page": step}))
        history += [assistant("", made), result(made)]
    return request(history), 0


async def short(_):
    return request([user("Go.")]), 0


async def streams_at_once(streams):
    """One clock drives all the streams, and nothing is parsed until they end, to leave the CPU to the proxy."""
    events, rate = 180, 30
    template = event({"reasoning_content": "<%s %d %f>"})

    async def respond(body):
        name = json.loads(body)["messages"][0]["content"]
        restored[name] = reasoning_in(json.loads(body))
        if not restored[name]:
            yield event({"role": "assistant"})
            finished = asyncio.Event()
            waiting.append((name.encode(), here.upstream.writers[asyncio.current_task()], finished))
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

    async def listen(contender, name):
        async with contender.route.connect() as client:
            return name, [(data, time.perf_counter()) async for data in client.reads(request([user(name)]))]

    async def p99(contender):
        waiting.clear()
        listeners = asyncio.gather(*(listen(contender, secrets.token_hex(4)) for _ in range(streams)))
        while len(waiting) < streams:
            await asyncio.sleep(0.5)
        await tick()
        delays = []
        for name, timed in await listeners:
            marks = [(mark, at) for data, at in timed for mark in re.findall("<.*?>", data.decode())]
            assert [mark[1:].split()[:2] for mark, _ in marks] == [[name, str(n)] for n in range(events)]
            await contender.route.send(request([user(name), assistant("OK."), user("b")]))
            assert contender is bare or restored[name] == ["".join(mark for mark, _ in marks)]
            delays += [at - float(mark[:-1].split()[2]) for mark, at in marks]
        return quantiles(delays, n=100)[98]

    async with stand() as here:
        here.upstream.respond, restored, waiting = respond, {}, []
        bare, relay = here.bare(), here.relay()
        rounds = [(await p99(bare), await p99(relay)) for _ in range(5)]
        peaks = f"{bare.peak_memory():.0f}, {relay.peak_memory():.0f}"
    return [*(f"{median(delays) * 1e3:.1f}" for delays in zip(*rounds, strict=True)), peaks]


def _tokens(finish):
    return [b"".join([event({"reasoning_content": " word", "content": "a"}, finish)] * 100)] * 50 + [*_OK]


ROWS = {
    "5,000 unknown messages, a plain chat": partial(during, partial(unknown, Plain)),
    "5,000 unknown messages, bridged": partial(during, partial(unknown, ClaudeBridge), _CLAUDE_OK),
    "5,000 unknown messages, recorded in mitmweb": partial(
        during, partial(unknown, Loop), setup=Setup(web=True, recorded=True)
    ),
    "2,500 stored replies of 200 B": partial(during, partial(stored, 200)),
    "2,500 stored replies of 30 kB": partial(during, partial(stored, 30_000)),
    "A 50 MB image": partial(during, partial(image, "bench")),
    "A 50 MB image, bridged": partial(during, partial(image, ClaudeBridge.model), _CLAUDE_OK),
    "A 1 MB question and 300 unknown steps": partial(during, document),
    "An 8 MB image in one event of the reply": partial(during, short, [event({"content": "A" * 8 * MB}), *_OK]),
    '5,000 tokens at once, each with `"finish_reason": "null"`': partial(during, short, _tokens("null")),
    '5,000 tokens at once, each with `"finish_reason": "stop"`': partial(during, short, _tokens("stop")),
    "200 streams of 30 tokens a second (99th percentile)": partial(streams_at_once, 200),
}
