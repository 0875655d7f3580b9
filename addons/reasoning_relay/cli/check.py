"""`check`: are the rules valid, and what do they say?"""

import json
import sys
from argparse import Namespace
from urllib.parse import urlsplit

from ..core.dialects import dialect_for
from ..core.rules.files import load_rules
from ..core.rules.policy import Target


def run(arguments: Namespace) -> int:
    book = load_rules(arguments.rules)
    own = f", {len(book.user.rules)} in {arguments.rules}" if arguments.rules else ""
    print(f"the rules are valid: {len(book.shipped.rules)} shipped{own}")
    if not (arguments.host or arguments.model):
        return 0
    try:
        url = urlsplit(arguments.host if "//" in (arguments.host or "") else f"//{arguments.host or ''}")
        path = arguments.path or (url.path if dialect_for(url.path) else "/v1/chat/completions")
        target = Target(
            url.hostname or "", url.port or (80 if url.scheme == "http" else 443), path, arguments.model or ""
        )
    except ValueError as error:
        print(f"--host: {error}", file=sys.stderr)
        return 2
    policy = book.policy(target)
    print(
        "matching rules:", ", ".join(rule.name for rule in book.shipped.rules + book.user.rules if rule.matches(target))
    )
    if target.host and url.scheme != "http":
        named = book.names_host(target.host, target.port)
        print(
            "HTTPS:",
            "decrypted" if named else "tunnelled, as no rule names it; the policy is for HTTP and reverse mode",
        )
    unset = {"field": "the form it arrived in", "on_miss": "leave the message alone"}
    for key in dict.fromkeys(("field", "turns", "on_miss", *policy.origins)):
        value = getattr(policy, key)
        text = unset[key] if value is None and key in unset else json.dumps(value, ensure_ascii=False)
        print(f"  {f'{key}: {text}':<56} # {policy.rule_for(key)}")
    return 0
