"""A short run of the simulation. tests/slow has the long one."""

from tests.support.simulation import simulate


def check(run, keeps_tickets):
    print(f"restored {run.share_restored:.2%}", dict(run.tally), dict(+run.misses))
    assert run.tally["leaked"] == 0 and run.tally["messages"] > 500
    assert run.share_restored >= (0.999 if keeps_tickets else 0.85)
    assert not (keeps_tickets and run.tally["a twin's"])


def test_with_tickets():
    check(simulate(seed=1, people=40, actions=300, keeps_tickets=True), keeps_tickets=True)


def test_without_tickets():
    check(simulate(seed=1, people=40, actions=300, keeps_tickets=False), keeps_tickets=False)
