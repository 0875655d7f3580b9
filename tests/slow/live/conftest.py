import pytest

from tests.slow.live.clients import OpenWebUI, PlainClient
from tests.slow.open_webui.harness.stage import open_webui
from tests.support.llama import llama_server
from tests.support.ollama import ollama_server
from tests.support.proxy import Proxy


@pytest.fixture(scope="package")
def _llama(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama")) as server:
        yield server


@pytest.fixture
def llama(_llama):
    _llama.forget_figures()
    return _llama


@pytest.fixture(scope="package")
def ollama(tmp_path_factory):
    with ollama_server(tmp_path_factory.mktemp("ollama")) as url:
        yield url


@pytest.fixture(scope="package")
def relay(tmp_path_factory, confdir):
    with Proxy(tmp_path_factory.mktemp("relay"), confdir=confdir) as proxy:
        yield proxy
        assert "Traceback" not in proxy.log  # while it runs: mitmproxy itself can print one as it stops


@pytest.fixture(scope="package")
def webui(tmp_path_factory):
    with open_webui("0.12.4", tmp_path_factory.mktemp("webui") / "data", exports="") as running:
        yield running


@pytest.fixture(params=["Open WebUI", "plain, streamed", "plain, not streamed"])
def start_chat(request):
    """Starts a chat on a connection, in each client in turn."""
    if request.param == "Open WebUI":
        webui = request.getfixturevalue("webui")
        return lambda connection: OpenWebUI(webui, connection)
    return lambda connection: PlainClient(connection, stream=request.param == "plain, streamed")
