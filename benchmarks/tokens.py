"""What one streamed event costs."""

import asyncio
import json
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks.chats import ending, event, messages_reply, responses_reply
from benchmarks.stand import USUAL, Setup, compared, counting, stand
from tests.support.stores import stats
from tests.support.wire import CHAT, OPEN_WEBUI, typed, user

COLUMNS = ("CPU for a token", "Bare, µs", "Relay, µs", "Ratio", "LiteLLM, µs")
_EVENTS, _ROUNDS = 3000, 9


class Stream(NamedTuple):
    token: bytes
    model: str = "bench"
    path: str = CHAT
    opening: bytes = event({"role": "assistant"})
    end: bytes = ending({"content": "Done."})
    delivered_as: bytes = b" word"  # by the relay


async def cost(stream, setup=USUAL, peer=False):
    arrived = asyncio.Queue()
    fields = {"model": stream.model, "stream": True, "input" if "responses" in stream.path else "messages": [user("a")]}

    async def respond(_):
        yield stream.opening
        for _ in range(_EVENTS):
            yield stream.token
            await arrived.get()  # so that two events never share a read
        yield stream.end

    async with stand(setup) as here:
        here.upstream.respond = respond
        contenders = [here.bare(), relay := here.relay(), *([here.litellm(stream.model)] if peer else [])]
        costs = [[] for _ in contenders]
        for _ in range(_ROUNDS):
            for contender, found in zip(contenders, costs, strict=True):
                with counting(contender, found, _EVENTS):
                    async with contender.route.connect() as client:
                        async for chunk in client.stream(json.dumps(fields).encode(), stream.path, OPEN_WEBUI):
                            if b" word" in chunk:
                                assert stream.delivered_as in chunk or contender is not relay
                                arrived.put_nowait(None)
                    await asyncio.sleep(0.05)
        assert stats(relay.proxy.store).replies == _ROUNDS
    return [*compared(*costs[:2], 1e6, 0), f"{median(costs[2]) * 1e6:.0f}" if peer else ""]


def _claude():
    *opening, stop, ended, over = messages_reply({"type": "thinking", "thinking": "", "signature": "S"})
    [token] = typed(
        {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": " word"}}
    )
    return Stream(token, "claude-opus-5-5", CHAT, b"".join(opening), stop + ended + over)


def _gpt():
    opening, *end = responses_reply({"type": "reasoning", "id": "rs_1", "encrypted_content": "E"})
    place = {"item_id": "rs_" + "0" * 48, "output_index": 0, "summary_index": 0, "sequence_number": 7}
    [token] = typed({"type": "response.reasoning_summary_text.delta", **place, "delta": " word"})
    return Stream(token, "gpt-5.6", CHAT, opening, b"".join(end))


def _ollama():
    def line(done=False, **message):
        fields = {"model": "bench", "created_at": "2027-01-01T00:00:00.000000Z", "done": done}
        return json.dumps(fields | {"message": {"role": "assistant", "content": "", **message}}).encode() + b"\n"

    return Stream(line(thinking=" word"), path="/api/chat", opening=line(), end=line(done=True))


_THOUGHT = Stream(event({"reasoning_content": " word"}))
_PARTS = Stream(event({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": " word"}]}]}))
_AS_REASONING = b'"reasoning_content":" word"'
ROWS = {
    "Reasoning": partial(cost, _THOUGHT, peer=True),
    "An answer with no reasoning before it": partial(cost, Stream(event({"content": " word"}))),
    "In mitmweb": partial(cost, _THOUGHT, Setup(web=True)),
    "With TLS": partial(cost, _THOUGHT, Setup(tls=True)),
    "Recorded": partial(cost, _THOUGHT, Setup(recorded=True)),
    "Ollama": partial(cost, _ollama()),
    "Responses": partial(cost, _gpt()._replace(path="/v1/responses")),
    "Messages": partial(cost, _claude()._replace(path="/v1/messages")),
    "Checked for a repair": partial(cost, _THOUGHT._replace(model="gemini-3")),
    "Repaired, every one": partial(cost, _PARTS._replace(delivered_as=_AS_REASONING)),
    "Bridged to Messages": partial(cost, _claude()._replace(delivered_as=_AS_REASONING)),
    "Bridged to Responses": partial(cost, _gpt()._replace(delivered_as=_AS_REASONING)),
}
