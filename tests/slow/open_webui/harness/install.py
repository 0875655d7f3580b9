"""Installs a release of Open WebUI into the checkout's cache, once."""

import fcntl
import subprocess

from tests.support.proxy import ROOT

CACHE = ROOT / ".cache" / "open-webui"
# Local models, speech, OCR and other back ends weigh gigabytes, and a chat imports none of them.
UNUSED = """
    torch transformers sentence-transformers accelerate einops sentencepiece
    faster-whisper soundfile onnxruntime rapidocr rapidocr-onnxruntime opencv-python-headless
    pandas pyarrow pypandoc kubernetes opensearch-py google-genai google-api-python-client
"""


def install(version):
    """Returns the path of its `open-webui` command."""
    venv, excludes = CACHE / version, CACHE / "excludes.txt"
    complete = venv / "complete"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            excludes.write_text("\n".join(UNUSED.split()))
            _uv("venv", "--clear", "--python", "3.12", venv)  # Open WebUI does not run on later ones
            _uv("pip", "install", "--python", venv, "--excludes", excludes, f"open-webui=={version}")
            complete.touch()
    return venv / "bin" / "open-webui"


def _uv(*arguments):
    subprocess.run(["uv", "--quiet", *arguments], check=True, timeout=900)
