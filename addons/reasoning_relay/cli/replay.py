"""`replay`: 0 if every fixture matches, 1 if one differs, 2 if one cannot be read."""

import sys
from argparse import Namespace
from collections import Counter

from ..core.rules.reader import load_rules
from ..fixtures.format import FixtureError, find_fixtures, read_fixture, write_fixture
from ..fixtures.replay import brief, replay


def run(arguments: Namespace) -> int:
    book = load_rules(arguments.rules)
    tally: Counter[str] = Counter()
    for path in find_fixtures(arguments.paths):
        try:
            now, differences = replay(read_fixture(path), book, str(path))
        except FixtureError as error:
            print(error, file=sys.stderr)
            tally["unreadable"] += 1
            continue
        outcome = "passed" if not differences else "updated" if arguments.update else "failed"
        if outcome == "updated":
            write_fixture(path, now)
        print(f"{outcome:<8}{path}" + (f"\n{brief(differences)}" if differences else ""))
        tally[outcome] += 1
    print(", ".join(f"{count} {outcome}" for outcome, count in tally.items()))
    return 2 if tally["unreadable"] else 1 if tally["failed"] else 0
