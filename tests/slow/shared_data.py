"""Recorded traffic that is not ours to commit, in a folder beside the checkout."""

import json

from tests.support.proxy import ROOT

SHARED = ROOT.parent / "shared"


def load(pattern):
    files = sorted(SHARED.glob(pattern))
    assert files, f"nothing at {SHARED / pattern}"
    return {f"{file.parent.name}/{file.stem}": json.loads(file.read_text()) for file in files}
