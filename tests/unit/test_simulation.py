"""A short run of the simulation. tests/slow has the long one."""

import pytest

from tests.support.simulation import simulate


def check(run, least_share):
    print(f"restored {run.share_restored:.2%}", dict(run.tally), dict(+run.misses))
    assert run.tally["messages"] > 500 and run.tally["running"] > 50
    assert run.tally["texts"] > 500 and run.tally["altered"] if run.brings else not run.tally["texts"]
    faults = {name: run.tally[name] for name in ("leaked", "texts lost", "running lost", "altered, yet back")}
    assert not any(faults.values()), faults
    assert run.share_restored >= least_share


@pytest.mark.parametrize(("brings", "least_share"), [(True, 0.94), (False, 0.75)])
def test_forty_people_on_one_key(brings, least_share):
    check(simulate(seed=1, people=40, actions=400, brings=brings), least_share)
