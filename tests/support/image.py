"""Builds and runs the Dockerfile with buildah, which needs no engine and no registry.

The base is a stand-in for the official Python image: a minimal Debian, the Python that runs the tests, and wheels of
all that the build installs. It is made once, in the checkout's cache.
"""

import json
import platform
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support.proxy import ROOT
from tests.support.venvs import CACHE, locked

_LIBRARIES = "libssl3,libsqlite3-0,libffi8,zlib1g,libbz2-1.0,liblzma5,libexpat1,ca-certificates"


class Image:
    """Its layers and containers are all under `folder`."""

    def __init__(self, folder):
        self._buildah = ["buildah", "--storage-driver=vfs", f"--root={folder}/root", f"--runroot={folder}/run"]
        base_name = (ROOT / "Dockerfile").read_text().split()[1]
        base = self._run("from", "scratch")
        self._run("add", base, _base_files(), "/")
        path = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        self._run("config", "--env", path, "--env", "PIP_NO_INDEX=1", "--env", "PIP_FIND_LINKS=/wheels", base)
        self._run("commit", "--rm", base, base_name)
        self._run("bud", "--isolation=chroot", "--format=docker", "--pull-never", "--tag=relay", ROOT)
        self.config = json.loads(self._run("inspect", "--type=image", "relay"))["Docker"]["config"]

    def new_volume(self, folder):
        """As Docker makes one: a copy of the image's /data, with its owner and mode."""
        _output("cp", "-a", f"{self._run('mount', self._new_container())}/data", folder)
        return folder

    def command(self, volume, arguments):
        """It runs them in a new container, which shares the caller's network."""
        container = self._new_container()
        self._run("config", "--volume=/data-", container)  # or buildah's own volume would take the place of ours
        return [*self._buildah, "run", "--isolation=chroot", f"--volume={volume}:/data", container, "--", *arguments]

    def _new_container(self):
        return self._run("from", "--pull-never", "relay")

    def _run(self, *arguments):
        return _output(*self._buildah, *arguments)


def _base_files():
    folder = CACHE / "image"
    root, complete = folder / "base", folder / "complete"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    requirements = [*project["project"]["dependencies"], *project["project"]["optional-dependencies"]["redis"]]
    requirements += project["build-system"]["requires"]
    wanted = "\n".join([sys.version, _LIBRARIES, *requirements])
    with locked(folder):
        if not complete.exists() or complete.read_text() != wanted:
            complete.unlink(missing_ok=True)
            shutil.rmtree(root, ignore_errors=True)
            _install_debian(root)
            _install_python(root)
            _output(Path(sys.base_prefix, "bin/python3"), "-m", "pip", "wheel", "-w", root / "wheels", *requirements)
            complete.write_text(wanted)
    return root


def _install_debian(root):
    """This machine's release, so that its Python runs there, and from this machine's mirror."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    mirror = _output("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Release: {release}").split()[0]
    _output("debootstrap", "--variant=minbase", f"--include={_LIBRARIES}", release, root, mirror)
    for unneeded in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"):
        shutil.rmtree(root / unneeded)


def _install_python(root):
    """With none of the packages that this machine has added to it."""
    left_out = shutil.ignore_patterns("site-packages", "test", "*.opt-?.pyc", "*.a", "EXTERNALLY-MANAGED")
    shutil.copytree(Path(sys.base_prefix, "lib"), root / "usr/local/lib", True, left_out, dirs_exist_ok=True)
    shutil.copy(Path(sys.base_prefix, "bin/python3"), root / "usr/local/bin/python")
    _output("chroot", root, "ldconfig")
    _output("chroot", root, "/usr/local/bin/python", "-m", "ensurepip", "--default-pip")


def _output(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()
