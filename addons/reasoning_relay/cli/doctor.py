"""`doctor`: asks the running relay why it does not work."""

import base64
import json
import re
import textwrap
from argparse import Namespace
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from itertools import groupby
from urllib.parse import urlencode

from ..core.model import Object

_ENDPOINT = "/reasoning-relay/doctor"


class _NoDiagnosis(Exception):
    """Says what answered in place of the relay, and what to do."""


def run(arguments: Namespace) -> int:
    try:
        findings = _ask(arguments.port, arguments.url, arguments.proxyauth)
    except _NoDiagnosis as error:
        print(f"PROBLEM: {error}")
        return 1
    print(f"The relay is running on port {arguments.port}.")
    for topic, group in groupby(findings, lambda finding: finding["topic"]):
        print(f"\n{topic}")
        for finding in group:
            print(textwrap.indent(("PROBLEM: " if finding["is_problem"] else "") + finding["text"], "  "))
    problems = sum(finding["is_problem"] for finding in findings)
    print(f"\nProblems found: {problems}" if problems else "\nAll is well.")
    return 1 if problems else 0


def _ask(port: int, url: str | None, login: str | None) -> list[Object]:
    query = f"?{urlencode({'url': _without_secrets(url)})}" if url else ""
    headers = {}
    if login:  # mitmproxy reads the first as a proxy, and the second in reverse mode
        basic = f"Basic {base64.b64encode(login.encode()).decode()}"
        headers = {"Proxy-Authorization": basic, "Authorization": basic}
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:  # it ignores HTTP_PROXY
            connection.request("GET", _ENDPOINT + query, headers=headers)
            response = connection.getresponse()
            body = response.read()
    except ConnectionRefusedError:
        raise _NoDiagnosis(
            f"nothing listens on port {port} of this machine. Start the relay with `reasoning-relay run`, or give its "
            "port with --port. Under Compose, run `docker compose exec relay reasoning-relay doctor`."
        ) from None
    except (OSError, HTTPException):
        raise _NoDiagnosis(_not_the_relay(port)) from None
    if 'realm="mitmproxy"' in str(response.headers):
        raise _NoDiagnosis("the relay wants its password. Give it with --proxyauth USER:PASSWORD.")
    if body.startswith(b"reasoning-relay "):  # one of its own refusals
        raise _NoDiagnosis(body.decode().strip())
    try:
        return list(json.loads(body)["findings"])
    except (ValueError, LookupError, TypeError):
        raise _NoDiagnosis(_not_the_relay(port)) from None


def _without_secrets(url: str) -> str:
    return re.sub(r"(?<=//)[^/]*@|[?#].*", "", url.strip())


def _not_the_relay(port: int) -> str:
    return (
        f"what listens on port {port} is not the relay. It may be Open WebUI, which has the same default port, "
        "or mitmproxy without the addon. Give the relay's port with --port, or start it on a free one with "
        "`reasoning-relay run -p PORT`."
    )
