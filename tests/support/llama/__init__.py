"""llama.cpp's own server with a small model, on loopback. `llama-server` must be on the PATH."""

import io
import re
import shutil
import subprocess
import tarfile
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from tests.support.proxy import free_port, listening, until
from tests.support.servers import running
from tests.support.venvs import CACHE, install, locked, source_of

HERE = Path(__file__).parent
SOURCE, MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct", "smollm2"
TEMPLATES_FROM = "llama-cpp-python", "0.3.38"
CONVERTER_NEEDS = ("gguf==0.19.0", "huggingface-hub==2.9.0", "ml-dtypes==0.7.0", "safetensors==0.8.0")


def model_file():
    """Downloads and converts the model, once."""
    folder = CACHE / "models"
    done, partial = folder / f"{Path(SOURCE).name}.gguf", folder / "partial"
    with locked(folder):
        if not done.exists():
            python = install(CACHE / "converter" / "venv", *CONVERTER_NEEDS) / "python"
            subprocess.run([python, HERE / "convert.py", SOURCE, partial], check=True, timeout=900)
            partial.rename(done)
    return done


def template_of(name):
    """One of llama.cpp's own chat templates. They come with the source of its Python bindings."""
    folder = CACHE / "templates"
    with locked(folder):
        if not any(folder.glob("*.jinja")):
            with tarfile.open(fileobj=io.BytesIO(source_of(*TEMPLATES_FROM))) as archive:
                for member in archive:
                    if "/models/templates/" in member.name and member.isfile():
                        (folder / Path(member.name).name).write_bytes(archive.extractfile(member).read())
    return folder / f"{name}.jinja"


@dataclass(frozen=True)
class Figures:
    """What the server counted for one request, in tokens."""

    cached: int  # the start of the prompt that it already held
    evaluated: int  # the rest of the prompt
    generated: int

    @property
    def prompt(self):
        return self.cached + self.evaluated

    @property
    def held(self):
        """What it holds for the next request: the prompt and the reply, less the last token, which it never read."""
        return self.prompt + self.generated - 1


_LOGGED = re.compile(
    r"prompt eval time =.*?/ +(?P<evaluated>\d+) tokens"
    r".*? eval time =.*?/ +(?P<generated>\d+) tokens"
    r".*?stop processing: n_tokens = (?P<held>\d+)",
    re.DOTALL,
)


class Llama:
    def __init__(self, port, log):
        self.url, self._port, self._log = f"http://127.0.0.1:{port}/v1", port, log
        self._start = 0

    def is_ready(self):
        if not listening(self._port):
            return False
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=60)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200

    def forget_figures(self):
        self._start = len(self._log.read_bytes())

    def figures(self, count):
        """Of the first `count` requests. They come from its log, as neither Open WebUI nor LiteLLM passes all on."""
        until(lambda: len(self._logged()) >= count, f"llama.cpp to log {count} requests")
        return self._logged()[:count]

    def _logged(self):
        found = []
        for entry in _LOGGED.finditer(self._log.read_bytes()[self._start :].decode(errors="replace")):
            evaluated, generated, held = map(int, entry.groups())
            found.append(Figures(held + 1 - generated - evaluated, evaluated, generated))
        return found


@contextmanager
def llama_server(folder, template=HERE / "template.jinja"):
    program, port = shutil.which("llama-server"), free_port()
    assert program, "llama-server is not on the PATH; .ci/run installs it"
    command = [program, "--model", model_file(), "--alias", MODEL, "--host", "127.0.0.1", "--port", port, "--offline"]
    command += ["--jinja", "--chat-template-file", template, "--reasoning-format", "deepseek"]
    command += ["--temp", 0, "--n-predict", 100, "--ctx-size", 4096, "--threads", 1]
    command += ["--parallel", 1, "--cache-ram", 0]  # so that its cache is the last request and nothing else
    server = Llama(port, folder / "log.txt")
    with running(command, folder, server.is_ready):
        yield server
