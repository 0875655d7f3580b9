"""mitmweb's API, as its page uses it."""

from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import quote

from tests.support.proxy import WEB_PASSWORD, until


def flows(proxy):
    """Once each has ended, or waits at an intercept."""

    def settled():
        found = proxy.web("GET", "/flows")
        ended = (
            flow["intercepted"] or flow.get("error") or flow.get("response", {}).get("timestamp_end") for flow in found
        )
        return all(ended) and not any(" · streaming" in flow["comment"] for flow in found) and found

    return until(settled, "the flows to end")


def view(proxy, flow, side="request", name="auto"):
    return proxy.web("GET", f"/flows/{flow['id']}/{side}/content/{quote(name)}.json")["text"]


def command(proxy, name, *arguments):
    answer = proxy.web("POST", f"/commands/{name}", {"arguments": list(map(str, arguments))})
    return answer.get("error") or answer["value"]


def open_file(proxy, data):
    """File > Open, which replaces the list."""
    headers = {"Authorization": f"Bearer {WEB_PASSWORD}", "Cookie": "_mitmproxy_xsrf=00", "X-XSRFToken": "00"}
    with closing(HTTPConnection("127.0.0.1", proxy.web_port, timeout=60)) as connection:
        connection.request("POST", "/flows/dump", data, headers)
        assert connection.getresponse().status == 200


def download(proxy):
    """File > Save."""
    with closing(HTTPConnection("127.0.0.1", proxy.web_port, timeout=60)) as connection:
        connection.request("GET", "/flows/dump", headers={"Authorization": f"Bearer {WEB_PASSWORD}"})
        response = connection.getresponse()
        assert response.status == 200
        return response.read()
