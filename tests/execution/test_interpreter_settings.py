"""The switch interval and collection threshold while a large payload is processed in a thread."""

import asyncio
import gc
import sys

import pytest

from gatekeeper import Gate


def get_settings():
    return sys.getswitchinterval(), gc.get_threshold()


@pytest.fixture(autouse=True)
def restore_settings():
    interval, thresholds = get_settings()
    yield
    sys.setswitchinterval(interval)
    gc.set_threshold(*thresholds)


def run_large_call(on_outcome):
    def receive_event(event):
        if event["event"] == "outcome":
            on_outcome()

    async def fetch():
        return "x" * 100_000

    with Gate.from_text("tools: {fetch: }", trace=receive_event) as gate, gate.session():
        asyncio.run(gate.tool(fetch)())


def test_large_result_changes_settings_only_while_it_is_recorded():
    initial_settings, observed = get_settings(), []
    run_large_call(lambda: observed.append(get_settings()))
    assert observed == [(0.0005, (500_000, *initial_settings[1][1:]))]
    assert get_settings() == initial_settings


def test_settings_that_application_changes_meanwhile_are_kept():
    run_large_call(lambda: (sys.setswitchinterval(0.003), gc.set_threshold(1234, 5, 6)))
    assert get_settings() == (0.003, (1234, 5, 6))


def test_disabled_collection_stays_disabled():
    observed = []
    gc.set_threshold(0)
    run_large_call(lambda: observed.append(gc.get_threshold()[0]))
    assert [*observed, gc.get_threshold()[0]] == [0, 0]
