"""What counts as a secret, and the spellings in which it is found."""

import base64
import html
import json
from urllib.parse import quote

import pytest

from reasoning_relay.fixtures.secrets import hide_in_header, hide_in_url, hide_quotes, secrets_in

KEY = "sk/ab+cd=&é12345"


def hide(_):
    return "X"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("/v1/chat/completions?api-version=1&q=a&key=b", "/v1/chat/completions?api-version=1&q=X&key=X"),
        ("/search?q=cats&appid=a&user=ada@a.example&bare", "/search?q=cats&appid=X&user=X&X"),
        ("/search?q=ada%40a.example", "/search?q=X"),
        ("/https://bob:pass@host/v1", "/https://X@host/v1"),
        ("/htp:/bob:p@ss@host", "/htp:/X@host"),
        ("/https://bob:pa/ss@host/v1", "/https://X@host/v1"),
        ("/https://host:8443/run/@cf/model@2", "/https://host:8443/run/@cf/model@2"),
    ],
)
def test_in_a_url(url, shown):
    assert hide_in_url(url, hide) == shown


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("Authorization", "Bearer a", "Bearer X"),
        ("Cookie", "a=1; b=c=2; bare", "a=X; b=X; X"),
        ("Set-Cookie", "a=1; Path=/", "a=X; Path=/"),
        ("X-Forwarded-User", "ada@a.example", "X"),
        ("Location", "https://a.example/?key=1", "https://a.example/?key=X"),
        ("X-RateLimit-Remaining-Tokens", "5", "5"),
    ],
)
def test_in_a_header(name, value, shown):
    assert hide_in_header(name, value, hide) == shown


@pytest.mark.parametrize(
    "spelt",
    [
        KEY,
        json.dumps(KEY)[1:-1].replace("/", r"\/"),
        json.dumps(json.dumps(KEY).replace("/", r"\/"))[3:-3],
        KEY.replace("+", r"\u002B").replace("=", r"\u003d"),
        quote(KEY, safe=""),
        quote(quote(KEY)).lower(),
        html.escape(KEY).replace("/", "&#x2F;"),
        repr(KEY.encode())[2:-1],
    ],
)
def test_a_quote_is_found_however_it_is_escaped(spelt):
    assert hide_quotes(f"bad key {spelt}.", secrets_in("/", [("api-key", KEY)]), hide) == "bad key X."


def test_a_quoted_part_of_a_secret_is_found_but_no_common_word():
    login = base64.b64encode(b"bob:long-password").decode()
    headers = [("Authorization", f"Basic {login}"), ("Cookie", "a=first-cookie; b=2"), ("Api-Key", "ollama")]
    secrets = secrets_in("/?to=a%40b.co", headers)
    assert hide_quotes("long-password first-cookie a@b.co ollama 2", secrets, hide) == "X X X ollama 2"
