"""The commands that take only a few lines each. They return the exit code."""

import json
import os
import re
import sys
import tempfile
import time
from argparse import Namespace
from collections import Counter
from contextlib import closing
from urllib.parse import urlsplit

from .. import paths, store
from ..core.dialects import dialect_for
from ..core.matching.scope import id_digest
from ..core.rules.policy import Policy, RuleBook, Target
from ..core.rules.reader import all_keys, idle_keys, load_rules
from ..core.text import format_size
from ..fixtures import replay as replaying
from ..fixtures.format import FixtureError, find_fixtures, read_fixture, write_fixture
from ..fixtures.scrub import scrub_again
from ..store.backend import Selection

_NO_RELAY = "No relay is writing to this store. If yours is up and healthy, it uses another: name it with --store."


def run(arguments: Namespace) -> int:
    return _mitmproxy(arguments.web, arguments.rest)


def view(arguments: Namespace) -> int:
    for path in find_fixtures([arguments.path]):
        read_fixture(path)
    with tempfile.TemporaryDirectory() as folder:
        options = with_defaults(
            arguments.rest, reasoning_view=str(arguments.path), reasoning_store=f"{folder}/store.db"
        )
        return _mitmproxy(True, ["--no-server", *options])


def with_defaults(options: list[str], **defaults: str) -> list[str]:
    """mitmproxy's options, with a `--set` for each default that they lack. It refuses an option that is set twice."""
    given = {option.removeprefix("--set=").partition("=")[0] for option in options}
    return [*(f"--set={name}={value}" for name, value in defaults.items() if name not in given), *options]


def _mitmproxy(web: bool, options: list[str]) -> int:
    from mitmproxy.tools import main  # slow to import, and the other commands do without it

    return (main.mitmweb if web else main.mitmdump)(["-s", str(paths.SCRIPT), *options]) or 0


def replay(arguments: Namespace) -> int:
    """0 if every fixture matches, 1 if one differs, 2 if one cannot be read."""
    book = load_rules(arguments.rules)
    tally: Counter[str] = Counter()
    for path in find_fixtures(arguments.paths):
        try:
            now, differences = replaying.replay(read_fixture(path), book, str(path))
        except FixtureError as error:
            print(error, file=sys.stderr)
            tally["unreadable"] += 1
            continue
        outcome = "passed" if not differences else "updated" if arguments.update else "failed"
        if outcome == "updated":
            write_fixture(path, now)
        print(f"{outcome:<8}{path}" + (f"\n{replaying.brief(differences)}" if differences else ""))
        tally[outcome] += 1
    print(", ".join(f"{count} {outcome}" for outcome, count in tally.items()))
    if tally["failed"] and not arguments.rules:
        print(replaying.about_own_rules("--rules FILE"))
    return 2 if tally["unreadable"] else 1 if tally["failed"] else 0


def redact(arguments: Namespace) -> int:
    """0 if every pattern has hidden something and the copy replays, or else 1."""
    copy, book = arguments.copy, load_rules(arguments.rules)
    if os.path.lexists(copy):
        raise FixtureError(f"{copy}: it exists; give another name for the copy")
    if not copy.parent.is_dir():
        raise FixtureError(f"{copy}: there is no folder {copy.parent}")
    matched: set[re.Pattern[str]] = set()
    write_fixture(copy, scrub_again(read_fixture(arguments.path), book, arguments.pattern, matched), may_replace=False)
    print(f"wrote {copy}; {arguments.path} is unchanged")

    unmatched = [pattern for pattern in arguments.pattern if pattern not in matched]
    for pattern in unmatched:
        print(f"nothing matches {pattern.pattern}")
    _, differences = replaying.replay(read_fixture(copy), book, str(copy))
    if differences:
        print(f"the copy fails its replay:\n{replaying.brief(differences)}")
        print("If the original passes, a pattern also matches the protocol, a refusal's wording or a clock.")
        if not arguments.rules:
            print(replaying.about_own_rules("--rules FILE"))
    return 1 if unmatched or differences else 0


def stats(arguments: Namespace) -> int:
    with closing(store.connect(arguments.store, create=False)) as backend:
        found, relays = backend.stats(), backend.running_relays()
    print(f"store:    {backend.where}\nreplies:  {found.replies}")
    print(f"texts:    {found.texts}\nsize:     {format_size(found.size)}")
    if found.least_recent_use:
        print(f"idlest:   last used {time.strftime('%Y-%m-%d %H:%M', time.localtime(found.least_recent_use))}")
    print(f"relays:   {len(relays)} running" if relays else _NO_RELAY)
    return 0


def forget(arguments: Namespace) -> int:
    user, chat, age = arguments.user, arguments.chat, arguments.older_than
    selection = Selection(
        None if age is None else time.time() - age,
        user and id_digest(user),
        chat and id_digest(re.sub(r"^.*/c/([^/?#]+).*", r"\1", chat)),  # the chat's whole address will do
    )
    if arguments.all == (selection != Selection()):
        print("say what to forget: --all, or any of --older-than, --user and --chat", file=sys.stderr)
        return 2
    with closing(store.connect(arguments.store, create=False)) as backend:
        count, relays = backend.forget(selection), backend.running_relays()
    print(f"forgot {count} {'reply' if count == 1 else 'replies'} in {backend.where}")
    if not relays:
        print(_NO_RELAY)
    if not count and (user or chat):
        print("Users and chats are known by id, and only with Open WebUI's ENABLE_FORWARD_USER_INFO_HEADERS=true.")
    return 0


def check(arguments: Namespace) -> int:
    book = load_rules(arguments.rules)
    own = f", {len(book.user.rules)} in {arguments.rules}" if arguments.rules else ""
    print(f"the rules are valid: {len(book.shipped.rules)} shipped{own}")
    for rule in book.user.rules:
        for key, why in idle_keys(rule, book):
            print(f"{rule.name}: `{key}` has no effect, as {why}")
    return _show_policy(book, arguments) if arguments.host or arguments.model else 0


def _show_policy(book: RuleBook, arguments: Namespace) -> int:
    try:
        url = urlsplit(arguments.host if "//" in (arguments.host or "") else f"//{arguments.host or ''}")
        port = url.port or (80 if url.scheme == "http" else 443)
    except ValueError as error:
        print(f"--host: {error}", file=sys.stderr)
        return 2
    path = arguments.path or (url.path if dialect_for(url.path) else "/v1/chat/completions")
    target = Target(url.hostname or "", port, path, arguments.model or "", arguments.fingerprint)
    print("matching rules:", ", ".join(rule.name for rule in book.rules if rule.matches(target)))
    if target.host and url.scheme != "http":
        tunnelled = "tunnelled, as no rule names it; the policy is for HTTP, base URLs and reverse mode"
        print("HTTPS:", "decrypted" if book.names_host(target.host, target.port) else tunnelled)
    _print_keys(book.policy(target))
    return 0


def _print_keys(policy: Policy) -> None:
    keys = all_keys()
    for name in filter(keys.get, dict.fromkeys(("field", "turns", "on_miss", *policy.origins))):
        value = policy[keys[name]]
        text = (value is None and keys[name].if_unset) or json.dumps(value, ensure_ascii=False)
        print(f"  {f'{name}: {text}':<56} # {policy.rule_for(name)}")
