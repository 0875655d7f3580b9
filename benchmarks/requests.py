"""What one request costs, late in a conversation."""

import asyncio
import random
import time
from contextlib import AsyncExitStack
from functools import partial
from statistics import median

from benchmarks import chats
from benchmarks.stand import USUAL, Setup, compared, stand

COLUMNS = ("CPU for a request", "Bare, ms", "Relay, ms", "Ratio", "LiteLLM, ms")
_WINDOW = 10  # the steps that are measured


async def in_turns(contenders, conversations, upstream, setup=USUAL):
    """Each chat takes one step, which every contender gets. Returns each one's CPU time for a request.

    The relay comes first in the list. They get a request in random order, so that none finds the machine warmer.
    """
    relay, settling = contenders[0], 0.2 if setup.recorded else 0.05
    async with AsyncExitStack() as stack:
        clients = {one: one.route for one in contenders}
        if setup.kept_alive:
            clients = {one: await stack.enter_async_context(one.route.connect()) for one in contenders}
        await asyncio.sleep(settling)
        before = [one.cpu() for one in contenders]
        for chat in conversations:
            request = chat.body(), chat.path, chat.headers
            upstream.always(*chat.reply())
            for one in random.sample(contenders, len(contenders)):
                await clients[one].send(*request)
                if one is relay:
                    forwarded = upstream.last
            chat.go_on()
        await asyncio.sleep(settling)  # the store's and the recorder's threads count too
    assert chat.restored_in(forwarded) == len(chat.marks) - 1 - chat.unseen
    return [(one.cpu() - start) / len(conversations) for one, start in zip(contenders, before, strict=True)]


async def grown(chat, relay, upstream, steps):
    for _ in range(steps):
        request = chat.body(), chat.path, chat.headers
        upstream.always(*chat.reply())
        await relay.route.send(*request)
        chat.go_on()
    return chat


def cells(rounds):
    relay, bare, *peer = zip(*rounds, strict=True)
    return [*compared(bare, relay, 1e3, 1), f"{median(peer[0]) * 1e3:.1f}" if peer else ""]


async def hits(kind, setup=USUAL, steps=50, brings=False, peer=False):
    """A round is a new chat; or, for a long one, its next steps."""
    rounds, is_long = [], steps > 50
    async with stand(setup) as here:
        contenders = [relay := here.relay(), here.bare(), *([here.litellm(kind.model)] if peer else [])]
        for _ in range(5 if is_long else 9):
            if not (is_long and rounds):
                chat = await grown(kind(brings), relay, here.upstream, steps - (25 if is_long else _WINDOW // 2))
            rounds.append(await in_turns(contenders, [chat] * _WINDOW, here.upstream, setup))
    return cells(rounds)


def unseen(chat, steps):
    """Adds steps that have not passed the relay."""
    for _ in range(steps):
        chat.reply()
        chat.go_on()
    chat.unseen += steps
    return chat


async def misses(kind, steps=50):
    rounds = []
    async with stand() as here:
        contenders = [here.relay(), here.bare()]
        for _ in range(9):
            new = [unseen(kind(), steps) for _ in range(_WINDOW if steps <= 50 else 2)]
            rounds.append(await in_turns(contenders, new, here.upstream))
    return cells(rounds)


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
    "Tool loop, thoughts brought": partial(hits, chats.Loop, brings=True),
    "Tool loop, citations": partial(hits, chats.Citations),
    "Tool loop, counted ids": partial(hits, chats.CountedIds),
    "Tool loop, counted ids, always the same call": partial(hits, chats.Polling),
    "Plain chat": partial(hits, chats.Plain, peer=True),
    "Plain chat, thoughts brought": partial(hits, chats.Plain, brings=True),
    "Plain chat in Chinese, 28 tools, thoughts brought": partial(hits, chats.ChineseWithTools, brings=True, peer=True),
    "Form: think tags": partial(hits, chats.Tags),
    "Form: `reasoning_details`": partial(hits, chats.Details),
    "Form: `thinking_blocks`": partial(hits, chats.Blocks),
    "Form: `reasoning_items`": partial(hits, chats.Items),
    "Form: parts of `content`": partial(hits, chats.Chunks),
    "Form: Gemini's signatures": partial(hits, chats.Signatures),
    "Form: carried fields": partial(hits, chats.Carried),
    "Signed blocks behind brought thoughts": partial(hits, chats.Blocks, brings=True),
    "Dialect: Ollama": partial(hits, chats.Ollama),
    "Dialect: Responses": partial(hits, chats.Responses),
    "Dialect: Messages": partial(hits, chats.Messages),
    "Bridge to Messages": partial(hits, chats.ClaudeBridge, brings=True),
    "Bridge to Responses": partial(hits, chats.ResponsesBridge, brings=True),
    "Brought, but unknown to the store": partial(misses, partial(chats.Plain, brings=True)),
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
    **{name: partial(hits, chats.Loop, setup, brings=True) for name, setup in _SETUPS.items()},
    "On Redis, plain chat with nothing brought": partial(hits, chats.Plain, Setup(redis=True)),
    "Recorded, plain chat with nothing brought": partial(hits, chats.Plain, Setup(recorded=True)),
    "Recorded, bridge to Messages": partial(hits, chats.ClaudeBridge, Setup(recorded=True), brings=True),
    "500 steps: tool loop, thoughts brought": partial(hits, chats.Loop, steps=500, brings=True),
    "500 steps: plain chat": partial(hits, chats.Plain, steps=500),
    "500 steps: bridge to Messages": partial(hits, chats.ClaudeBridge, steps=500, brings=True),
    "500 steps: recorded": partial(hits, chats.Loop, Setup(recorded=True), steps=500, brings=True),
    "500 steps: all missed": partial(misses, chats.Plain, steps=500),
    "Time by the clock, last reply unknown": time_to_answer,
    "Time by the clock, the same on Redis": partial(time_to_answer, Setup(redis=True)),
}
