"""The long run of the simulation, whose figures docs/matching.md gives."""

import pytest

from reasoning_relay.core.matching import proofs
from tests.support.redis_server import RedisServer
from tests.support.simulation import simulate
from tests.unit.test_simulation import check


@pytest.mark.parametrize("keeps_tickets", [True, False])
@pytest.mark.parametrize("seed", [11, 12, 13])
def test_forty_people_on_one_key(seed, keeps_tickets):
    check(simulate(seed, people=40, actions=2000, keeps_tickets=keeps_tickets), keeps_tickets)


@pytest.mark.parametrize("keeps_tickets", [True, False])
def test_on_redis(tmp_path, keeps_tickets):
    with RedisServer(tmp_path) as server:
        check(simulate(14, people=40, actions=800, keeps_tickets=keeps_tickets, location=server.url), keeps_tickets)


@pytest.mark.parametrize("failure", ["SYSTEM_DIFFERS", "TOOLS_DIFFER", "SAME_ANSWER"])
def test_it_sees_leaks_once_a_check_is_switched_off(monkeypatch, failure):
    monkeypatch.setattr(proofs, failure, proofs.HOLDS)
    assert simulate(11, people=40, actions=2000, keeps_tickets=False).tally["leaked"]
