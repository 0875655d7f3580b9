"""What `reasoning-relay doctor` is told: the state of the running relay, and each problem with its fix."""

import shlex
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mitmproxy import ctx

from ..core.remedies import explanation_of
from ..core.rules.policy import RuleBook
from .hosts import how_to_name
from .journal import ChatSeen, Journal
from .settings import Settings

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


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    is_problem: bool = False


async def diagnose(settings: Settings, journal: Journal) -> list[Finding]:
    book = settings.rules.current()
    return [
        await _store(settings),
        _rules(book, settings.rules.fault),
        *_chats(journal),
        *(Finding("Misses", f"{why} (x{count}). {explanation_of(why)}") for why, count in journal.misses.most_common()),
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
    return (
        f"{seconds} s ago"
        if seconds < 120
        else f"{seconds // 60} min ago"
        if seconds < 7200
        else f"{seconds // 3600} h ago"
    )
