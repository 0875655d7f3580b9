"""The long run of the simulation, whose figures docs/internals.md gives."""

import pytest

from reasoning_relay.core.matching import history
from reasoning_relay.core.matching.clock import SystemPrompt
from tests.support.redis_server import RedisServer
from tests.support.simulation import simulate
from tests.unit.test_simulation import RESTORE_UNSENT, check

CLIENTS = pytest.mark.parametrize(
    ("brings", "rules", "least_share"), [(True, "", 0.96), (False, "", 0), (False, RESTORE_UNSENT, 0.65)]
)


@CLIENTS
@pytest.mark.parametrize("seed", [11, 12, 13])
def test_forty_people_on_one_key(seed, brings, rules, least_share):
    check(simulate(seed, people=40, actions=2000, brings=brings, rules=rules), least_share)


@CLIENTS
def test_on_redis(tmp_path, brings, rules, least_share):
    with RedisServer(tmp_path) as server:
        check(simulate(14, people=40, actions=800, brings=brings, location=server.url, rules=rules), least_share)


@pytest.mark.parametrize(
    ("owner", "name", "blind", "brings"),
    [
        (history.History, "_read_system_message", lambda *_: SystemPrompt(), False),
        (history, "dumps", lambda _: "the same tools", False),
        (history, "_add", lambda *_: None, False),
        (history.History, "_read_system_message", lambda *_: SystemPrompt(), True),
    ],
    ids=["system prompt", "tools", "earlier messages", "system prompt, behind a short thought"],
)
def test_it_sees_leaks_once_an_input_is_ignored(monkeypatch, owner, name, blind, brings):
    monkeypatch.setattr(owner, name, blind)
    assert simulate(11, people=40, actions=2000, brings=brings, rules="" if brings else RESTORE_UNSENT).tally["leaked"]
