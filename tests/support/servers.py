"""Runs another project's server for as long as a test needs it."""

import subprocess
from contextlib import contextmanager

from tests.support.proxy import until


@contextmanager
def running(command, folder, is_ready, environment=None):
    """Yields the process once `is_ready()`. Its output goes to log.txt in `folder`, which is also its home."""
    log = folder / "log.txt"
    environment = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": folder, **(environment or {})}
    with log.open("wb") as output:
        process = subprocess.Popen(list(map(str, command)), cwd=folder, env=environment, stdout=output, stderr=output)
    try:
        until(lambda: process.poll() is not None or is_ready(), command[0], 300)
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        process.kill()
        process.wait()
