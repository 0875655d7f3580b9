"""`doctor --url`: what the relay would do with a connection that has this URL."""

from urllib.parse import urlsplit

from mitmproxy import connection

from ..base_url import OWN_ADDRESS, BadUrl, ProviderUrl, provider_url_in, right_form
from ..core.rules.policy import RuleBook
from ..network import is_loopback
from .destinations import LOOPBACK
from .diagnosis import Finding
from .hosts import how_to_name
from .own_names import leads_to_the_relay, why_not_our_name
from .resolver import Resolver, literal_addresses
from .settings import Settings

_TOPIC = "That URL"


async def examine_url(url: str, asker: connection.Client, settings: Settings, resolver: Resolver) -> list[Finding]:
    book, port = settings.rules.current(), asker.sockname[1]
    try:
        if not (first := provider_url_in(f"/{url}")):
            raise BadUrl("it must start with http:// or https://")
        behind = provider_url_in(urlsplit(url).path)
        has_our_port = first.port == port
        if not behind and has_our_port and leads_to_the_relay(first.host, await resolver.addresses(first.host), asker):
            raise BadUrl(f"{OWN_ADDRESS}. {right_form(first.authority)}")
    except ValueError as error:
        return [Finding(_TOPIC, f"It cannot be used: {error}", is_problem=True)]
    if not behind:
        return [_by_proxy(first, book), *_rules_for(first, book)]
    problems = [
        Finding(_TOPIC, problem, is_problem=True) for problem in _base_url_problems(first, behind, port, settings)
    ]
    works = Finding(_TOPIC, f"It is a base URL that leads through the relay to {behind.host}, so its chats are read.")
    return [*(problems or [works]), *_rules_for(behind, book)]


def _by_proxy(provider: ProviderUrl, book: RuleBook) -> Finding:
    if provider.scheme == "http":
        return Finding(_TOPIC, f"{provider.host} is plain HTTP, so its chats are read if the client has HTTP_PROXY.")
    if book.names_host(provider.host, provider.port):
        return Finding(_TOPIC, f"{provider.host} is decrypted, so its chats are read if the client has HTTPS_PROXY.")
    fix = f"Put the relay's address before the URL, or {how_to_name(provider.host)}"
    return Finding(_TOPIC, f"{provider.host} is tunnelled, so its chats get no reasoning back. {fix}.", is_problem=True)


def _base_url_problems(relay: ProviderUrl, provider: ProviderUrl, port: int, settings: Settings) -> list[str]:
    problems = list(filter(None, [why_not_our_name(relay.host, settings.names)]))
    if relay.scheme != "http":
        problems.append("The relay speaks plain HTTP. Unless a web server stands before it, start the URL with http://")
    elif relay.port != port:
        problems.append(f"It has the port {relay.port}. Unless that is forwarded to the relay, write {port}.")
    is_on_loopback, leads_to_loopback = (
        any(map(is_loopback, literal_addresses(url.host))) for url in (relay, provider)
    )
    if (
        leads_to_loopback
        and not is_on_loopback
        and not settings.rules.current().user_names_exactly(provider.host, provider.port)
    ):
        server = f"{provider.host}:{provider.port}"
        problems.append(f"It leads to {server}, and {LOOPBACK}. To allow it, {how_to_name(server)}.")
    return problems


def _rules_for(provider: ProviderUrl, book: RuleBook) -> list[Finding]:
    rules = [rule for rule in book.rules if rule.matches_host(provider.host, provider.port)]
    for_all, for_some = (", ".join(rule.name for rule in rules if bool(rule.models) == some) for some in (False, True))
    return [
        Finding(_TOPIC, f"Rules for all its models: {for_all}"),
        Finding(_TOPIC, f"Rules for some models: {for_some}"),
    ]
