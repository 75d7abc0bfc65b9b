import fcntl
import gc
import os
from pathlib import Path

import pytest

from gatekeeper import Gate
from gatekeeper.replay.settings import ManualClock
from tests.support.faults.stores import CONTROL_VARIABLE, SERVER_VARIABLE, create_empty_store
from tests.support.hook_runner import HookEnvironment, stop_workers
from tests.support.requirements import require_module, require_program
from tests.support.shop import Shop

pytest.register_assert_rewrite("tests.integrations.contract", "tests.integrations.frameworks.contract")

# At the default threshold of 700 allocations, garbage collection takes a fifth of the time of the tests.
gc.set_threshold(50_000)


def pytest_collection_finish():
    # Otherwise every full garbage collection traverses all collected tests and imported modules.
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
def collect_garbage():
    """Collect after each module, so that an unclosed resource always fails the module that opened it."""
    yield
    gc.collect()
    gc.freeze()


def require_variable(variable, description):
    if not os.environ.get(variable):
        reason = f"no PostgreSQL: run under .ci/postgres, or set {variable} to {description}"
        (pytest.fail if os.environ.get("GATEKEEPER_TEST_NO_SKIPS") else pytest.skip)(reason)


@pytest.fixture
def public_data():
    """The benchmarks' DATA directory of recorded runs and planning problems, which the repository does not hold."""
    if not (directory := os.environ.get("GATEKEEPER_TEST_DATA")):
        pytest.skip("set GATEKEEPER_TEST_DATA to the benchmarks' DATA directory")
    return Path(directory)


@pytest.fixture
def postgres_url(request, tmp_path):
    """The URL of an empty schema. A file lock keeps other xdist workers off the server while one test may stop it."""
    require_variable(SERVER_VARIABLE, "the URL of a server that the tests may use")
    with Path(__file__).open("rb") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX if "stoppable_postgres_url" in request.fixturenames else fcntl.LOCK_SH)
        with create_empty_store("postgresql", tmp_path) as url:
            yield url


@pytest.fixture
def stoppable_postgres_url(postgres_url):
    require_variable(CONTROL_VARIABLE, "a command that, followed by stop or start, controls that server")
    return postgres_url


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def store(request, tmp_path):
    """The URL of an empty store of each kind."""
    if request.param == "postgresql":
        yield request.getfixturevalue("postgres_url")
    else:
        with create_empty_store(request.param, tmp_path) as url:
            yield url


@pytest.fixture
def clock():
    return ManualClock(1_800_000_000.0)


@pytest.fixture
def open_gate(store, clock):
    gates = []

    def open_gate(policy, **options):
        gates.append(Gate.from_text(policy, store=store, clock=clock, **options))
        return gates[-1]

    yield open_gate
    for gate in gates:
        gate.close()


@pytest.fixture
def reload(tmp_path):
    def reload(gate, policy):
        (tmp_path / "policy.yaml").write_text(policy)
        gate.reload(tmp_path / "policy.yaml")

    return reload


@pytest.fixture
def run_allowed_call():
    """Make a call that must be allowed, and record its result."""

    def run_allowed_call(session, tool, result="ok", **args):
        decision = session.check(tool, args)
        assert decision.allowed, decision.message
        return session.record(decision, result)

    return run_allowed_call


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


@pytest.fixture
def hook_environment(tmp_path):
    hook_environment = HookEnvironment(tmp_path)
    yield hook_environment
    stop_workers(hook_environment.home)


@pytest.fixture(scope="module")
def browser():
    """The Chromium on PATH. Playwright keeps an event loop running, so this lasts for one module only."""
    playwright = require_module("playwright.sync_api")
    chromium = require_program("chromium", "chromium-browser")
    flags = [
        *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
        # Host names under .test simulate other origins. No other host name resolves.
        "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=chromium, args=flags) as browser_instance,
    ):
        yield browser_instance


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()
