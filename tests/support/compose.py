"""compose.yaml as Compose reads it."""

import json
import os
import shutil
import subprocess

from tests.support.proxy import ROOT


def configured(**variables):
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    command = [*program, "--env-file", os.devnull, "-f", ROOT / "compose.yaml", "config", "--format", "json"]
    environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ} | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))


def wire(config, relay, webui):
    """Joins two machines as the services are joined for the proxy's traffic. Returns the relay's address."""
    near, far = (config["services"][name]["networks"]["proxy"]["ipv4_address"] for name in ("relay", "open-webui"))
    relay.link(webui, "eth0", near.rpartition(".")[0], ends=(near, far))
    for entry in config["services"]["open-webui"]["extra_hosts"]:
        name, address = entry.split("=")
        if address != "host-gateway":
            webui.run(f"echo '{address} {name}' >> /etc/hosts")
    return near
