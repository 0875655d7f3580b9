"""The relay's search for hooks must call what mitmproxy's own would. Each test runs on both."""

import asyncio
from types import SimpleNamespace

import pytest
from mitmproxy import exceptions, log
from mitmproxy.proxy.layers.http import HttpRequestHook
from mitmproxy.test import taddons, tflow

from reasoning_relay.internals import pass_over_idle_addons

pytestmark = pytest.mark.filterwarnings("ignore:The add_log event has been deprecated")


@pytest.fixture(params=["mitmproxy's", "the relay's"])
def run(request):
    def run(scenario):
        async def main():
            with taddons.context(loadcore=False) as context:
                context.master.addons.add(SimpleNamespace(name="scriptloader", addons=[]))
                if request.param == "the relay's":
                    pass_over_idle_addons()
                await scenario(context.master.addons)

        asyncio.run(main())

    return run


def addon(name, calls, error=None, **more):
    async def request(flow):
        await asyncio.sleep(0)
        calls.append(name)
        if error:
            raise error

    return SimpleNamespace(name=name, request=request, **more)


async def send(manager):
    await manager.trigger_event(HttpRequestHook(tflow.tflow()))


def test_hooks_run_in_order_past_a_fault_and_up_to_a_halt(run, caplog):
    calls = []

    async def scenario(manager):
        manager.add(addon("script", calls, addons=[addon("inner", calls)]), addon("faulty", calls, ValueError("Oops")))
        manager.add(SimpleNamespace(name="idle"), addon("halting", calls, exceptions.AddonHalt()), addon("late", calls))
        await send(manager)

    run(scenario)
    assert calls == ["script", "inner", "faulty", "halting"] and "Addon error: Oops" in caplog.text


def test_an_addon_that_is_added_or_removed_counts_from_the_next_event(run):
    calls = []

    async def scenario(manager):
        manager.add(first := addon("first", calls))
        await send(manager)
        manager.add(addon("second", calls))
        await send(manager)
        manager.remove(first)
        await send(manager)

    run(scenario)
    assert calls == ["first", "first", "second", "second"]


def test_several_scripts_may_change_their_order_and_their_hooks(run):
    calls = []

    async def scenario(manager):
        scripts = manager.get("scriptloader").addons
        scripts += [addon("first", calls), SimpleNamespace(name="second")]
        await send(manager)
        scripts.reverse()
        scripts[0].request = lambda flow: calls.append("second")
        await send(manager)

    run(scenario)
    assert calls == ["first", "second", "first"]


def test_a_log_line_reaches_an_addon_that_has_come_to_listen(run):
    heard = []

    async def scenario(manager):
        manager.trigger(log.AddLogHook(log.LogEntry("Unheard.", "info")))
        manager.add(SimpleNamespace(name="listener", add_log=lambda entry: heard.append(entry.msg)))
        manager.trigger(log.AddLogHook(log.LogEntry("Heard.", "info")))

    run(scenario)
    assert heard[0] == "Heard."
