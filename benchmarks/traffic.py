"""A client and an upstream on one event loop, so that they share a clock and can take turns."""

import asyncio
import json
import random
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from weakref import WeakKeyDictionary

CHAT = "/v1/chat/completions"
# Words of real prose, in random order: it compresses no better than reasoning does.
_WORDS = (Path(__file__).parents[1] / "rules.yaml").read_text().split()


def prose(size, seed):
    return " ".join(random.Random(seed).choices(_WORDS, k=size // 4))[: size - 1] + "\n"


def event(delta, finish=None):
    """With the envelope that providers send around each token."""
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    head = {"id": "0a1b2c3d-4e5f-6789-abcd-ef0123456789", "object": "chat.completion.chunk", "created": 1798675200}
    data = json.dumps(head | {"model": "bench", "choices": [choice]}, separators=(",", ":"))
    return f"data: {data}\n\n".encode()


def ending(delta):
    return event(delta, "stop") + b"data: [DONE]\n\n"


def chunked(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def request(messages):
    return json.dumps({"model": "bench", "stream": True, "messages": messages}).encode()


class Upstream:
    """`respond(body)` is an async generator of chunks; each is one write."""

    async def __aenter__(self):
        self.writers = WeakKeyDictionary()  # of each connection's task
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=512)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _serve(self, reader, writer):
        self.writers[asyncio.current_task()] = writer
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
                writer.write(
                    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
                )
                async for chunk in self.respond(body):
                    writer.write(chunked(chunk))
                    await writer.drain()
                writer.write(b"0\r\n\r\n")
        writer.close()

    def always(self, *chunks):
        async def respond(body):
            self.last = body
            for chunk in chunks:
                yield chunk

        self.respond = respond


class Client:
    def __init__(self, reader, writer, upstream):
        self._reader, self._writer, self._address = reader, writer, upstream.address

    async def _start(self, body, path):
        head = f"POST http://{self._address}{path} HTTP/1.1\r\nHost: {self._address}\r\nAuthorization: Bearer bench\r\n"
        self._writer.write(
            f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
        )
        assert (await self._reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")

    async def reads(self, body):
        """The response as it comes off the socket."""
        await self._start(body, CHAT)
        while data := await self._reader.read(2**20):
            yield data
            if data.endswith(b"0\r\n\r\n"):
                return

    async def stream(self, body, path=CHAT):
        await self._start(body, path)
        while size := int(await self._reader.readline(), 16):
            yield (await self._reader.readexactly(size + 2))[:-2]
        await self._reader.readline()

    async def send(self, body):
        return b"".join([chunk async for chunk in self.stream(body)])


@asynccontextmanager
async def connect(proxy, upstream):
    reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
    try:
        yield Client(reader, writer, upstream)
    finally:
        writer.close()
