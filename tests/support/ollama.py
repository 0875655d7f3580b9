"""Ollama's own server, on loopback. Its renderers run on any weights, so one small model stands in for many."""

import shutil
import subprocess
from contextlib import contextmanager

from tests.support.llama import model_file
from tests.support.proxy import free_port, listening
from tests.support.servers import running

RENDERERS = ("glm-4.7", "qwen3.5", "nemotron-3-nano", "gemma4", "lfm2-thinking", "qwen3-vl-thinking")


@contextmanager
def ollama_server(folder):
    """Gives its URL. It has a model for each renderer, under that name. `ollama` must be on the PATH."""
    program, port = shutil.which("ollama"), free_port()
    assert program, "ollama is not on the PATH; .ci/run installs it"
    settings = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_MODELS": folder / "models", "OLLAMA_NO_CLOUD": "1"}
    with running([program, "serve"], folder, lambda: listening(port), settings) as process:
        for renderer in RENDERERS:
            (folder / "Modelfile").write_text(f"FROM {model_file()}\nRENDERER {renderer}\nPARSER {renderer}\n")
            command = [program, "create", renderer]
            subprocess.run(command, cwd=folder, env=settings | {"HOME": folder}, check=True, capture_output=True)
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()  # so that it stops its runners too
            process.wait()
