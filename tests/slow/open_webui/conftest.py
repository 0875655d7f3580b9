import pytest

from tests.slow.open_webui.harness.stage import VERSIONS, Stage


@pytest.fixture(scope="session", params=VERSIONS)
def stage(request, tmp_path_factory):
    """pytest runs all tests of one version together, so each boots once."""
    with Stage(request.param, tmp_path_factory.mktemp("stage")) as running:
        yield running
