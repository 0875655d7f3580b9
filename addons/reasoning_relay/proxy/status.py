"""The relay's own endpoints: health, metrics, and what `reasoning-relay doctor` is told.

They are on the proxy's port, and so behind its access control.
"""

import json
import shlex
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import urlsplit

from mitmproxy import connection, ctx, http

from ..base_url import OWN_ADDRESS, BadUrl, ProviderUrl, provider_url_in, right_form
from ..core.reasons import UNKNOWN_THOUGHT, explanation_of
from ..core.rules.policy import RuleBook
from ..network import is_loopback
from ..web.flow_list import OWN_PATHS
from .access import LOOPBACK
from .journal import ChatSeen, Journal
from .metrics import Account, Ledger, Metrics
from .names import Resolver, leads_to_the_relay, literal_addresses, why_not_our_name
from .settings import Settings
from .tunnels import how_to_name

HEALTH, METRICS, DOCTOR = (OWN_PATHS + name for name in ("health", "metrics", "doctor"))

_LISTED = 10  # hosts or troubles of one kind
_TROUBLE_TOPICS = {
    "client": "Clients refused",
    "destination": "Destinations refused",
    "page": "Web pages refused",
    "browser": "Browsers refused",
    "base URL": "Base URLs refused",
    "TLS": "TLS failures",
    "upstream": "Providers out of reach",
}
_AS_INTENDED = ("page", "browser")  # anyone can cause these refusals, and mostly they are right

_COLUMNS = ("model", "requests", "restored", "sent anyway", "lost", "healed", "tokens added", "prompt tokens", "cached")
_BRINGS = {
    True: "Open WebUI brings its thoughts.",
    False: "Open WebUI brings no thoughts, so they come only from the store.",
    None: "no chat has shown yet whether Open WebUI brings its thoughts.",
}

_SINCE, _TOPIC = "Since the relay started", "That URL"


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    is_problem: bool = False


class Status:
    def __init__(self, settings: Settings, metrics: Metrics, journal: Journal, resolver: Resolver) -> None:
        self._settings, self._metrics, self._journal, self._resolver = settings, metrics, journal, resolver

    async def health(self) -> http.Response:
        well = await self._settings.store.answers()
        return _json(200 if well else 503, {"addon": "reasoning-relay", "store": "ok" if well else "unavailable"})

    def metrics(self) -> http.Response:
        store = self._settings.store
        text = self._metrics.render(store.errors, not store.faults)
        return http.Response.make(200, text, {"content-type": "text/plain; version=0.0.4; charset=utf-8"})

    async def doctor(self, url: str | None, asker: connection.Client) -> http.Response:
        findings = await diagnose(self._settings, self._journal, self._metrics.ledger)
        findings += await examine_url(url, asker, self._settings, self._resolver) if url else []
        return _json(200, {"findings": [asdict(finding) for finding in findings]})


def _json(status: int, body: object) -> http.Response:
    return http.Response.make(status, json.dumps(body) + "\n", {"content-type": "application/json"})


async def diagnose(settings: Settings, journal: Journal, ledger: Ledger) -> list[Finding]:
    book = settings.rules.current()
    return [
        await _store(settings),
        _rules(book, settings.rules.fault),
        *_chats(journal),
        *_connections(journal),
        *_accounts(ledger),
        *_losses(ledger),
        *(Finding("Lessons", lesson) for lesson in settings.relay.trials.advice),
        *_tunnels(journal),
        *_troubles(journal),
    ]


async def _store(settings: Settings) -> Finding:
    store = settings.store
    if await store.answers():
        return Finding("Store", f"{store.where} answers")
    cause = "; ".join(dict.fromkeys(store.faults.values())) or "it does not answer"
    fix = "Mend that, and do not restart the relay: it holds new replies in memory, and writes them when it can"
    return Finding("Store", f"{store.where} is unavailable: {cause}. {fix}.", is_problem=True)


def _rules(book: RuleBook, fault: str) -> Finding:
    if fault:
        return Finding("Rules", f"{fault}. The last good rules apply until you mend the file.", is_problem=True)
    return Finding("Rules", f"{len(book.shipped.rules)} shipped, and {len(book.user.rules)} of your own")


def _chats(journal: Journal) -> Iterator[Finding]:
    if not journal.chats:
        hint = "If you have sent one, it did not pass the relay: check the connection's URL with `doctor --url URL`."
        yield Finding("Last chats", f"None since the relay started. {hint}")
    latest = {(chat.server, chat.model): chat for chat in journal.chats}
    for chat in journal.chats:
        line = f"{_ago(chat.time)}, {chat.server}, {chat.model or 'unnamed model'}: "
        line += ", ".join(chat.counts) or "no earlier replies"
        line += "" if chat.status == 200 else f" (HTTP {chat.status})" if chat.status else " (no response)"
        still_fails = chat.status >= 400 and chat is latest[chat.server, chat.model]
        yield Finding("Last chats", f"{line}. {_fix_for_status(chat)}" if still_fails else line, still_fails)


def _connections(journal: Journal) -> Iterator[Finding]:
    """A line for the models of each connection that fare alike. Connections to one URL differ by their API keys."""
    connections = list(journal.connections.values())[-2 * _LISTED :]
    for one in connections:
        alike = sorted((other for other in connections if other.url == one.url), key=lambda other: other.first_seen)
        name = f"{one.url}, API key {alike.index(one) + 1}" if len(alike) > 1 else one.url
        for seen in dict.fromkeys(one.models.values()):
            models = ", ".join(model or "unnamed model" for model, other in one.models.items() if other == seen)
            text = seen.advice or _BRINGS[seen.brings_thoughts]
            yield Finding("Connections", f"{name} ({models}): {text}", is_problem=bool(seen.advice))


def _accounts(ledger: Ledger) -> Iterator[Finding]:
    if not ledger.accounts:
        return
    by_use = sorted(ledger.accounts.items(), key=lambda entry: -entry[1].requests)
    rows = [_COLUMNS, *((model, *_cells(account)) for model, account in by_use)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for model, *counts in rows:
        yield Finding(_SINCE, "  ".join([model.ljust(widths[0]), *map(str.rjust, counts, widths[1:])]))
    yield Finding(_SINCE, "Of those restored, Open WebUI would have sent the ones under `sent anyway` by itself.")
    yield Finding(_SINCE, "Restored means sent. `reasoning-relay probe URL --model NAME` shows if a model reads it.")
    yield Finding(_SINCE, "Tokens added are an estimate, at 4 bytes each. The rule key `budget` limits them.")
    if ledger.left_out:
        counts = [f"{reason} (x{count})" for reason, count in ledger.left_out.most_common()]
        yield Finding(_SINCE, f"Rightly left out, and no loss: {', '.join(counts)}.")
    if ledger.unknown_thoughts:
        yield Finding(
            _SINCE, f"Unknown thoughts that stayed behind: {ledger.unknown_thoughts}. {explanation_of(UNKNOWN_THOUGHT)}"
        )


def _cells(account: Account) -> list[str]:
    """A provider that reports no usage gets dashes."""
    own = account.requests, account.restored, account.sent_anyway, account.lost, account.healed, account.added_tokens
    reported = [f"{account.prompt_tokens:,}", f"{account.cached_tokens:,}"] if account.prompt_tokens else ["-", "-"]
    return [f"{count:,}" for count in own] + reported


def _losses(ledger: Ledger) -> Iterator[Finding]:
    for model, account in ledger.accounts.items():
        losses = account.recent_losses
        if not (lost := losses.total()):
            continue
        of_all = lost + account.recently_restored
        lines = [f"{model}: the reasoning of {lost} of {of_all} earlier replies in its latest requests was lost."]
        lines += [f"  {loss.reason} (x{count}). {loss.advice}".rstrip() for loss, count in losses.most_common()]
        yield Finding("Losses", "\n".join(lines), account.loses_too_much)


def _fix_for_status(chat: ChatSeen) -> str:
    if chat.status in (401, 403):
        return "Check the connection's API key."
    if chat.status == 404:
        return "Check the model's name, and the path of the connection's URL, such as /v1."
    if chat.status in (402, 429):
        return "Check the account's credit and rate limits."
    if chat.status >= 500:
        return "The provider failed; try again later."
    check = ["reasoning-relay", "check", "--host", chat.server, "--model", chat.model or "MODEL"]
    if own_rules := ctx.options.reasoning_rules:
        check += ["--rules", str(Path(own_rules).expanduser().absolute())]
    return f"The chat shows the provider's complaint. If it is about reasoning, see the rules: `{shlex.join(check)}`."


def _tunnels(journal: Journal) -> Iterator[Finding]:
    """Most are web pages and search engines, so none counts as a problem."""
    if hosts := list(journal.tunnelled)[-_LISTED:]:
        yield Finding("Tunnelled hosts", ", ".join(reversed(hosts)))
        yield Finding("Tunnelled hosts", f"These are not decrypted. If one serves a model, {how_to_name('HOST')}.")


def _troubles(journal: Journal) -> Iterator[Finding]:
    for kind, topic in _TROUBLE_TOPICS.items():
        for trouble in [trouble for trouble in journal.troubles() if trouble.kind == kind][-_LISTED:]:
            yield Finding(
                topic, f"{_ago(trouble.last_seen)} (x{trouble.count}): {trouble.message}", kind not in _AS_INTENDED
            )


def _ago(moment: float) -> str:
    seconds = int(time.time() - moment)
    if seconds < 120:
        return f"{seconds} s ago"
    return f"{seconds // 60} min ago" if seconds < 7200 else f"{seconds // 3600} h ago"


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
    rules = [rule for rule in book.rules if rule.matches_host(provider.host, provider.port) and not rule.fingerprints]
    for_all, for_some = (
        ", ".join(rule.name for rule in rules if bool(rule.models or rule.families) == some) for some in (False, True)
    )
    return [
        Finding(_TOPIC, f"Rules for all its models: {for_all}"),
        Finding(_TOPIC, f"Rules for some models: {for_some}"),
    ]
