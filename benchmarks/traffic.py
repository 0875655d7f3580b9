"""A client and an upstream on one event loop, so that they share a clock and can take turns."""

import asyncio
import ssl
from collections import Counter
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from tests.support.wire import CHAT, JSON

_PIECE = 2**20


def chunked(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


class Upstream:
    """`respond(body)` is an async generator of chunks; each is one write. With a `context` it speaks TLS."""

    def __init__(self, context=None):
        self._context = context
        self.writers = WeakKeyDictionary()  # of each connection's task

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=512, ssl=self._context)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self.origin = f"{'https' if self._context else 'http'}://{self.address}"
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _serve(self, reader, writer):
        self.writers[asyncio.current_task()] = writer
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                if not head.startswith(b"post "):  # LiteLLM asks of its own accord
                    writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                    continue
                self._last = await _body(reader, head)
                writer.write(
                    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
                )
                async for chunk in self.respond(self._last[0]):
                    writer.write(chunked(chunk))
                    await writer.drain()
                writer.write(b"0\r\n\r\n")
        writer.close()

    @property
    def last(self):
        """The whole body of the latest request. `respond` gets only its first megabyte."""
        return b"".join(self._last)

    def always(self, *chunks):
        async def respond(_):
            for chunk in chunks:
                yield chunk

        self.respond = respond


async def _body(reader, head):
    """In pieces, since to copy a large one would delay the streams that are being timed."""
    if b"content-length:" in head:
        size = int(head.partition(b"content-length:")[2].split()[0])
        return [await reader.readexactly(min(_PIECE, size - start)) for start in range(0, size, _PIECE)]
    size = sum([len(chunk) async for chunk in _chunks(reader)])
    return [b"%d" % size]  # an upload is not kept


async def _chunks(reader):
    while size := int(await reader.readline(), 16):
        yield (await reader.readexactly(size + 2))[:-2]
    await reader.readline()


@dataclass(frozen=True)
class Route:
    """How a client gets to the upstream."""

    port: int
    host: str  # the Host header
    prefix: str = ""  # before the path
    trust: ssl.SSLContext | None = None  # set for a tunnel with TLS in it
    key: str = "sk-bench"
    sent: Counter = field(default_factory=Counter)  # how many requests, by path

    @asynccontextmanager
    async def connect(self):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        try:
            if self.trust:
                writer.write(f"CONNECT {self.host} HTTP/1.1\r\nHost: {self.host}\r\n\r\n".encode())
                await reader.readuntil(b"\r\n\r\n")
                await writer.start_tls(self.trust, server_hostname="127.0.0.1")
            yield Client(reader, writer, self)
        finally:
            writer.close()

    async def send(self, *request):
        """On a connection of its own, as Open WebUI does."""
        async with self.connect() as client:
            return await client.send(*request)


class Client:
    def __init__(self, reader, writer, route):
        self._reader, self._writer, self._route = reader, writer, route

    async def _start(self, body, path, headers):
        """A body that is not bytes is sent in chunks."""
        self._route.sent[path] += 1
        is_whole = isinstance(body, bytes)
        fields = {"Host": self._route.host, "Authorization": f"Bearer {self._route.key}", "Content-Type": JSON}
        fields |= {"Content-Length": len(body)} if is_whole else {"Transfer-Encoding": "chunked"}
        lines = [f"POST {self._route.prefix}{path} HTTP/1.1"]
        lines += [f"{name}: {value}" for name, value in (fields | (headers or {})).items()]
        head = "\r\n".join([*lines, "", ""]).encode()
        self._writer.writelines([head, body] if is_whole else [head])
        for piece in () if is_whole else (*body, b""):
            self._writer.write(chunked(piece))
            await self._writer.drain()
        head = await self._reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head + await self._reader.read(1000)

    async def reads(self, body):
        """The response as it comes off the socket."""
        await self._start(body, CHAT, None)
        while data := await self._reader.read(2**20):
            yield data
            if data.endswith(b"0\r\n\r\n"):
                return

    async def stream(self, body, path=CHAT, headers=None):
        await self._start(body, path, headers)
        async for chunk in _chunks(self._reader):
            yield chunk

    async def send(self, *request):
        return b"".join([chunk async for chunk in self.stream(*request)])
