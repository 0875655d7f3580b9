"""A short run of the simulation. tests/slow has the long one."""

import pytest

from tests.support.simulation import simulate

RESTORE_UNSENT = "rules: [{restore_unsent: true}]"


def check(run, least_share):
    tally = run.tally
    print(f"restored {run.share_restored:.2%}", dict(tally), dict(+run.misses))
    assert tally["messages"] > 500 and tally["running"] > 50
    assert tally["texts"] > 500 and tally["altered"] and tally["stopped"] if run.brings else not tally["texts"]
    faults = {name: tally[name] for name in ("leaked", "another's text", "running lost", "altered, yet back")}
    assert not any(faults.values()), faults
    assert run.share_restored >= least_share and tally["texts lost"] <= 0.01 * tally["texts"]


@pytest.mark.parametrize(
    ("brings", "rules", "least_share"), [(True, "", 0.94), (False, "", 0), (False, RESTORE_UNSENT, 0.7)]
)
def test_forty_people_on_one_key(brings, rules, least_share):
    check(simulate(seed=1, people=40, actions=400, brings=brings, rules=rules), least_share)
