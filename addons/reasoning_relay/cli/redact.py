"""`reasoning-relay redact`: a copy of a fixture, with more of its text hidden."""

import os
import re
from argparse import Namespace

from ..core.rules.reader import load_rules
from ..fixtures.format import FixtureError, read_fixture, write_fixture
from ..fixtures.replay import about_own_rules, brief, replay
from ..fixtures.scrub import scrub_again


def run(arguments: Namespace) -> int:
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
    _, differences = replay(read_fixture(copy), book, str(copy))
    if differences:
        print(f"the copy fails its replay:\n{brief(differences)}")
        print("If the original passes, a pattern also matches the protocol, a refusal's wording or a clock.")
        if not arguments.rules:
            print(about_own_rules("--rules FILE"))
    return 1 if unmatched or differences else 0
