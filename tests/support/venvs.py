"""Programs from PyPI that need a venv of their own. Each is installed into the checkout's cache, once."""

import fcntl
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.proxy import ROOT

CACHE = (ROOT / ".cache").resolve()  # a venv remembers its path, which must not go through a link


@contextmanager
def locked(folder):
    """Only one process at a time fills the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def install(venv, *requirements):
    """Returns the folder of the venv's commands. A change of requirements makes the venv anew."""
    complete, wanted = venv / "complete", "\n".join(requirements)
    with locked(venv.parent):
        if not complete.exists() or complete.read_text() != wanted:
            _uv("venv", "--clear", "--python", "3.12", venv)
            _uv("pip", "install", "--python", venv, *requirements)
            complete.write_text(wanted)
    return venv / "bin"


def source_of(package, version):
    """The bytes of its source distribution."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--quiet", "--no-deps", "--no-binary", package, "--dest", folder]
        _uv("tool", "run", "pip", "download", *options, f"{package}=={version}")
        return next(Path(folder).iterdir()).read_bytes()


def _uv(*arguments):
    subprocess.run(["uv", "--quiet", *arguments], check=True, timeout=900)
