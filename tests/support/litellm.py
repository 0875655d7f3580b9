"""A real LiteLLM proxy on loopback.

with litellm(folder, [model("chat", "deepseek/deepseek-v4-pro", upstream.url)]) as gateway:
    ...  # ask gateway.url for the model "chat", with gateway.key as the API key
"""

import json
import secrets
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.proxy import free_port, listening
from tests.support.servers import running
from tests.support.venvs import CACHE, install

VERSION = "1.108.22"

# It is to contact nothing but its models: no telemetry, and its own copy of each list that it would download.
SETTINGS = {
    "LITELLM_TELEMETRY_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "true",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "true",
    "LITELLM_LOCAL_BLOG_POSTS": "true",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "true",
    "LITELLM_MODE": "PRODUCTION",  # or it would read the .env of a folder above it
}


@dataclass
class Gateway:
    port: int
    process: subprocess.Popen
    key: str

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"


def model(name, backend, url, key="sk-for-the-backend"):
    """An entry of LiteLLM's `model_list`. Clients ask for `name`; `backend` is "provider/model", served at `url`."""
    return {"model_name": name, "litellm_params": {"model": backend, "api_base": url, "api_key": key}}


@contextmanager
def litellm(folder, model_list):
    """Installs it if need be. It runs as one process, with its config and log in `folder`."""
    program = install(CACHE / "litellm" / VERSION, f"litellm[proxy]=={VERSION}") / "litellm"
    port, key, config = free_port(), "sk-" + secrets.token_hex(16), folder / "config.yaml"
    folder.mkdir(parents=True, exist_ok=True)
    config.write_text(json.dumps({"model_list": model_list, "general_settings": {"master_key": key}}))
    command = [program, "--config", config, "--host", "127.0.0.1", "--port", port]
    with running(command, folder, lambda: listening(port), SETTINGS) as process:
        yield Gateway(port, process, key)
