"""What one request costs, late in a conversation."""

import asyncio
import time
from contextlib import nullcontext
from functools import partial
from statistics import median

from benchmarks import chats
from benchmarks.stand import USUAL, Setup, compared, counting, stand

COLUMNS = ("CPU for a request", "Bare, ms", "Relay, ms", "Ratio", "LiteLLM, ms")
_WINDOW = 10  # the steps that are measured


async def step(chat, client, upstream):
    """Takes the chat a step further. Returns the request and its reply."""
    request, reply = (chat.body(), chat.path, chat.headers), chat.reply()
    upstream.always(*reply)
    chat.go_on(await client.send(*request))
    return request, reply


async def cost_of(contender, exchanges, upstream, costs, setup=USUAL):
    await asyncio.sleep(0.05)
    with counting(contender, costs, len(exchanges)):
        async with contender.route.connect() if setup.kept_alive else nullcontext(contender.route) as client:
            for request, reply in exchanges:
                upstream.always(*reply)
                await client.send(*request)
        await asyncio.sleep(0.05)  # the store's thread counts too


async def next_steps(chat, relay, upstream, costs, setup=USUAL):
    """The client's own work lies between these requests, as it needs each reply's ticket."""
    await asyncio.sleep(0.05 + 0.2 * setup.recorded)
    with counting(relay, costs, _WINDOW):
        async with relay.route.connect() if setup.kept_alive else nullcontext(relay.route) as client:
            exchanges = [await step(chat, client, upstream) for _ in range(_WINDOW)]
        await asyncio.sleep(0.05 + 0.2 * setup.recorded)
    assert chat.restored_in(upstream.last) == len(chat.marks) - 1
    return exchanges


async def grown(chat, relay, upstream, steps):
    for _ in range(steps):
        await step(chat, relay.route, upstream)
    return chat


async def hits(kind, setup=USUAL, steps=50, tickets=False, peer=False):
    """A round is a new chat; or, for a long one, its next steps."""
    bare_costs, relay_costs, peer_costs, is_long = [], [], [], steps > 50
    async with stand(setup) as here:
        bare, relay, upstream, chat = here.bare(), here.relay(), here.upstream, None
        litellm = here.litellm(kind.model) if peer else None
        for _ in range(5 if is_long else 9):
            if not (is_long and chat):
                chat = await grown(kind(tickets), relay, upstream, steps - (25 if is_long else _WINDOW // 2))
            exchanges = await next_steps(chat, relay, upstream, relay_costs, setup)
            await cost_of(bare, exchanges, upstream, bare_costs, setup)
            if litellm:
                await cost_of(litellm, exchanges, upstream, peer_costs)
    return [*compared(bare_costs, relay_costs, 1e3, 1), f"{median(peer_costs) * 1e3:.1f}" if peer else ""]


def unseen(chat, steps):
    """Adds steps that have not passed the relay."""
    for _ in range(steps):
        chat.reply()
        chat.go_on(b"")
    return chat


async def misses(kind, steps=50):
    bare_costs, relay_costs = [], []
    async with stand() as here:
        bare, relay = here.bare(), here.relay()
        for _ in range(9):
            new = [unseen(kind(), steps) for _ in range(_WINDOW if steps <= 50 else 2)]
            exchanges = [((chat.body(), chat.path), chat.reply()) for chat in new]
            await cost_of(relay, exchanges, here.upstream, relay_costs)
            await cost_of(bare, exchanges, here.upstream, bare_costs)
    return [*compared(bare_costs, relay_costs, 1e3, 1), ""]


async def time_to_answer(setup=USUAL):
    """By the clock, when the last reply is unknown."""
    bare_times, relay_times = [], []
    async with stand(setup) as here:
        bare, relay = here.bare(), here.relay()
        for _ in range(9):
            chat = unseen(await grown(chats.Loop(), relay, here.upstream, 49), 1)
            request = chat.body(), chat.path
            here.upstream.always(*chat.reply())
            for contender, times in ((bare, bare_times), (relay, relay_times)):
                await asyncio.sleep(0.05)
                start = time.perf_counter()
                await contender.route.send(*request)
                times.append(time.perf_counter() - start)
    return [*compared(bare_times, relay_times, 1e3, 1), ""]


_CHATS = {
    "Tool loop, random ids": partial(hits, chats.Loop, peer=True),
    "Tool loop, tickets": partial(hits, chats.Loop, tickets=True),
    "Tool loop, citations": partial(hits, chats.Citations),
    "Tool loop, counted ids": partial(hits, chats.CountedIds),
    "Tool loop, counted ids, always the same call": partial(hits, chats.Polling),
    "Plain chat": partial(hits, chats.Plain, peer=True),
    "Plain chat, tickets": partial(hits, chats.Plain, tickets=True),
    "Plain chat in Chinese, 28 tools, tickets": partial(hits, chats.ChineseWithTools, tickets=True, peer=True),
    "Form: think tags": partial(hits, chats.Tags),
    "Form: `reasoning_details`": partial(hits, chats.Details),
    "Form: `thinking_blocks`": partial(hits, chats.Blocks),
    "Form: `reasoning_items`": partial(hits, chats.Items),
    "Form: parts of `content`": partial(hits, chats.Chunks),
    "Form: Gemini's signatures": partial(hits, chats.Signatures),
    "Form: carried fields": partial(hits, chats.Carried),
    "Dialect: Ollama": partial(hits, chats.Ollama),
    "Dialect: Responses": partial(hits, chats.Responses),
    "Dialect: Messages": partial(hits, chats.Messages),
    "Bridge to Messages": partial(hits, chats.ClaudeBridge, tickets=True),
    "Bridge to Responses": partial(hits, chats.ResponsesBridge),
    "Missed: all of a tool loop": partial(misses, chats.Loop),
    "Missed: all of a plain chat": partial(misses, chats.Plain),
}
_SETUPS = {
    "By base URL": Setup(by_base_url=True),
    "With TLS": Setup(tls=True),
    "By base URL, TLS to the provider": Setup(by_base_url=True, tls=True),
    "On one connection": Setup(kept_alive=True),
    "In mitmweb": Setup(web=True),
    "On Redis": Setup(redis=True),
    "Recorded": Setup(recorded=True),
}
ROWS = {
    **_CHATS,
    **{name: partial(hits, chats.Loop, setup, tickets=True) for name, setup in _SETUPS.items()},
    "On Redis, plain chat without tickets": partial(hits, chats.Plain, Setup(redis=True)),
    "Recorded, plain chat without tickets": partial(hits, chats.Plain, Setup(recorded=True)),
    "Recorded, bridge to Messages": partial(hits, chats.ClaudeBridge, Setup(recorded=True), tickets=True),
    "500 steps: tool loop, tickets": partial(hits, chats.Loop, steps=500, tickets=True),
    "500 steps: plain chat": partial(hits, chats.Plain, steps=500),
    "500 steps: bridge to Messages": partial(hits, chats.ClaudeBridge, steps=500, tickets=True),
    "500 steps: recorded": partial(hits, chats.Loop, Setup(recorded=True), steps=500, tickets=True),
    "500 steps: all missed": partial(misses, chats.Plain, steps=500),
    "Time by the clock, last reply unknown": time_to_answer,
    "Time by the clock, the same on Redis": partial(time_to_answer, Setup(redis=True)),
}
