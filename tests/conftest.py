import os
from collections import Counter
from contextlib import ExitStack, closing

import pytest
from hypothesis import settings
from mitmproxy import certs

from reasoning_relay import store
from reasoning_relay.core.matching.scope import digest
from tests.support.bench import Bench, Stored
from tests.support.proxy import Proxy
from tests.support.upstream import Authority, Upstream

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each proxy that a test starts would compile mitmproxy afresh


def pytest_xdist_auto_num_workers(config):
    """The whole quick suite runs on every core. Tests that are asked for by name run in one process."""
    return 0 if config.args_source is pytest.Config.ArgsSource.ARGS else None


@pytest.fixture(scope="session", autouse=True)
def own_data_folder(tmp_path_factory):
    """No test may touch the store of the person who runs it."""
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))
    os.environ.pop("REASONING_STORE", None)


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="session")
def confdir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conf")
    certs.CertStore.from_store(folder, "mitmproxy", 2048)
    return folder


@pytest.fixture(scope="session")
def _database(tmp_path_factory):
    with closing(store.connect(str(tmp_path_factory.mktemp("store") / "store.db"))) as backend:
        yield backend


@pytest.fixture(scope="session")
def new_bench(_database):
    """Makes benches on a real store. Each has an API key of its own, and so starts with nothing.

    The keys are the same at every run. Under one key in 256, the byte that explains a miss would name another cause.
    """
    made = Counter()

    def make(*arguments, kind=Bench, **options):
        test = os.environ["PYTEST_CURRENT_TEST"]
        made[test] += 1
        return kind(*arguments, store=Stored(_database), key=digest(test, str(made[test])), **options)

    return make


@pytest.fixture
def upstream(authority):
    with Upstream(authority) as server:
        yield server


@pytest.fixture(scope="session")
def _shared(tmp_path_factory, authority, confdir):
    with Upstream(authority) as upstream:
        settings = {"confdir": confdir, "ssl_verify_upstream_trusted_ca": authority.certificate}
        with Proxy(tmp_path_factory.mktemp("proxy"), "--mode", f"upstream:{upstream.url}", **settings) as proxy:
            yield proxy, upstream


@pytest.fixture
def shared(_shared):
    """A proxy with default settings that many tests use, and the upstream that every host leads to."""
    proxy, upstream = _shared
    upstream.received.clear()
    upstream.respond, before = None, len(proxy.log)
    yield proxy, upstream
    assert "Traceback" not in proxy.log[before:]


@pytest.fixture
def start_proxy(tmp_path, confdir, authority):
    """Proxies started in one test share a data folder, and so a store. With `via`, every host leads there."""
    with ExitStack() as stack:

        def start(*arguments, via=None, **settings):
            mode = ["--mode", f"upstream:{via.url}"] if via else []
            settings = {"confdir": confdir, "ssl_verify_upstream_trusted_ca": authority.certificate, **settings}
            return stack.enter_context(Proxy(tmp_path, *mode, *arguments, **settings))

        yield start
