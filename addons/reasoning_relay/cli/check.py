"""`check`: are the rules valid, and what do they say?"""

import json
import sys
from argparse import Namespace
from urllib.parse import urlsplit

from ..core.dialects import dialect_for
from ..core.rules.policy import Policy, RuleBook, Target
from ..core.rules.reach import all_keys, idle_keys
from ..core.rules.reader import load_rules


def run(arguments: Namespace) -> int:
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
    target = Target(url.hostname or "", port, path, arguments.model or "")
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
