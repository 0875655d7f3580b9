"""The Dockerfile's image, on a stand-in for its base. compose.yaml's networks are not part of this."""

import os
import shutil
import stat
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from tests.support.image import Image
from tests.support.namespaces import Machine
from tests.support.proxy import Proxy, listening, until
from tests.support.servers import running
from tests.support.stores import Loop
from tests.support.upstream import Upstream

PORT, USER = 8080, 10001

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not (shutil.which("buildah") and shutil.which("debootstrap")),
    reason="needs root, buildah and debootstrap",
)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    yield Image(folder)
    shutil.rmtree(folder)  # over a gigabyte


@pytest.fixture
def machine():
    """The image's port is free there, and nothing leads out."""
    with Machine() as machine, machine.entered():
        yield machine


@pytest.fixture
def volume(image, tmp_path):
    return image.new_volume(tmp_path / "volume")


@contextmanager
def started(image, volume):
    """Runs the image's own command in a new container, and stops it as Docker does. Yields the relay's process."""
    command = image.command(volume, image.config["Cmd"])
    with running(command, volume.parent, lambda: listening(PORT)) as buildah:
        relay = psutil.Process(buildah.pid).children(recursive=True)[-1]
        try:
            yield relay
        finally:
            relay.terminate()
        assert buildah.wait(30) == 0
    assert "Traceback" not in (volume.parent / "log.txt").read_text()


def test_it_restores_a_loop_as_its_own_user_and_across_a_restart(image, machine, volume, tmp_path):
    client = Proxy(tmp_path)
    client.port = PORT
    with Upstream() as upstream:
        loop = Loop(upstream)
        with started(image, volume) as relay:
            assert set(relay.uids()) == {USER}
            assert all(loop.step(client) for _ in range(3))
        with started(image, volume):
            assert loop.step(client) and loop.restored == loop.thoughts[:3]
    store = (volume / "reasoning-relay" / "store.db").stat()
    assert (store.st_uid, stat.S_IMODE(store.st_mode)) == (USER, 0o600)


def test_its_health_check_passes_only_while_the_relay_is_well(image, machine, volume):
    kind, *arguments = image.config["Healthcheck"]["Test"]
    check = image.command(volume, arguments)

    def is_healthy():
        return subprocess.run(check, capture_output=True, timeout=60).returncode == 0

    assert kind == "CMD" and not is_healthy()
    with started(image, volume):
        assert is_healthy()
        (volume / "reasoning-relay").chmod(0)
        until(lambda: not is_healthy(), "the check to fail")
