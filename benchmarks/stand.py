"""The processes that are compared, and how they are measured."""

import ssl
import tempfile
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

from benchmarks.traffic import Route, Upstream
from reasoning_relay.core.dialects import dialect_for
from tests.support import litellm
from tests.support.proxy import Proxy
from tests.support.redis_server import RedisServer
from tests.support.stores import metrics
from tests.support.upstream import Authority

MB = 10**6
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Setup:
    by_base_url: bool = False
    tls: bool = False
    web: bool = False
    redis: bool = False
    recorded: bool = False
    kept_alive: bool = False


USUAL = Setup()


@dataclass(eq=False)
class Contender:
    pid: int
    route: Route
    proxy: Proxy | None = None

    def cpu(self):
        """Of all its threads. Linux counts this one in nanoseconds, where psutil has hundredths of a second."""
        threads = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def memory(self):
        return psutil.Process(self.pid).memory_info().rss / MB

    def peak_memory(self):
        return int(Path(f"/proc/{self.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / MB


class Stand:
    """Starts contenders in front of one upstream. They stop when it does."""

    def __init__(self, stack, folder, upstream, setup, authority):
        self.folder, self.upstream = folder, upstream
        self._stack, self._setup, self._authority = stack, setup, authority
        self._relays = []

    def bare(self):
        mode = ["--mode", f"reverse:{self.upstream.origin}"] if self._setup.by_base_url else []
        return self._mitmproxy("bare", "", "-s", _HERE / "bare.py", "-q", *mode, addon=False)

    def relay(self, name="relay"):
        settings = {"reasoning_rules": _HERE / "rules.yaml"}
        if self._setup.redis:
            settings["reasoning_store"] = self._stack.enter_context(RedisServer(self.folder)).url
        if self._setup.recorded:
            settings["reasoning_record"] = self.folder / "recorded"
        self._relays.append(self._mitmproxy(name, f"/{self.upstream.origin}", **settings))
        return self._relays[-1]

    def check_relays(self):
        """A relay that has skipped its work would look fast."""
        for relay in self._relays:
            chats = sum(count for path, count in relay.route.sent.items() if dialect_for(path))
            if chats and relay.proxy.process.poll() is None:
                counted = metrics(relay.proxy)
                assert counted["added_latency_seconds_count"] == chats, relay.proxy.log[-1000:]
                assert counted["unread_total"] == counted["store_errors_total"] == 0, relay.proxy.log[-1000:]

    def litellm(self, name):
        models = [litellm.model(name, f"hosted_vllm/{name}", f"{self.upstream.origin}/v1")]
        gateway = self._stack.enter_context(litellm.litellm(self.folder / "litellm", models))
        return Contender(gateway.process.pid, Route(gateway.port, f"127.0.0.1:{gateway.port}", key=gateway.key))

    def _mitmproxy(self, name, base_path, *arguments, **settings):
        if self._authority:
            settings["ssl_verify_upstream_trusted_ca"] = self._authority.certificate
        proxy = self._stack.enter_context(Proxy(self.folder / name, *arguments, web=self._setup.web, **settings))
        if self._setup.by_base_url:
            route = Route(proxy.port, f"127.0.0.1:{proxy.port}", base_path)
        elif self._setup.tls:
            route = Route(proxy.port, self.upstream.address, trust=ssl.create_default_context(cafile=proxy.certificate))
        else:
            route = Route(proxy.port, self.upstream.address, self.upstream.origin)
        return Contender(proxy.process.pid, route, proxy)


@asynccontextmanager
async def stand(setup=USUAL):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        authority = Authority(folder / "ca") if setup.tls else None
        async with Upstream(authority and authority.context_for("127.0.0.1")) as upstream:
            yield (here := Stand(stack, folder, upstream, setup, authority))
            here.check_relays()


@contextmanager
def counting(contender, costs, units):
    """Adds the CPU time of each unit of the work to `costs`."""
    before = contender.cpu()
    yield
    costs.append((contender.cpu() - before) / units)


def compared(bare, relay, scale, digits):
    """The medians, and the median of the ratios within a round."""
    ratio = median(ours / theirs for theirs, ours in zip(bare, relay, strict=True))
    return [f"{median(bare) * scale:.{digits}f}", f"{median(relay) * scale:.{digits}f}", f"{ratio:.2f}x"]
