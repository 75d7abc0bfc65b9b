from contextlib import suppress

import pytest

from gatekeeper import identify_approver
from tests.integrations.contract import IntegrationContract
from tests.support.requirements import import_framework_tests


@pytest.fixture(params=["langchain", "openai_agents", "pydantic_ai", "google_adk"])
def host(request):
    """The test driver of a framework, which resumes every suspended run with an approval."""
    module = import_framework_tests(request.param)
    return next(
        driver()
        for name, driver in vars(module).items()
        if name.startswith("Test") and issubclass(driver, IntegrationContract)
    )


def run_large_wire(host, shop, settings):
    """Run a call that needs approval under `settings`, and return the names of those who answered."""
    shop.policy.write_text(shop.policy.read_text().replace("otherwise: ask,", f"otherwise: ask, approval: {settings},"))
    with suppress(KeyError):  # a run that stays suspended has no tool output for the driver to return
        host.run_conversation(shop, "Pay.", [[("wire", {"amount": 500})]], True)
    with shop.gate() as gate:
        (approval,) = gate.approvals(None)
    return [answer.by for answer in approval.answers]


def test_identified_resume_records_name_and_role(host, shop):
    with identify_approver("kim", roles=["finance"]):
        assert run_large_wire(host, shop, "{roles: finance}") == ["kim"]
    assert shop.executed_tools == ["wire"]


def test_repeated_resume_by_one_person_is_no_quorum(host, shop):
    with identify_approver("kim"):
        assert run_large_wire(host, shop, "{count: 2}") == ["kim"]
    assert shop.executed_tools == []


def test_unidentified_resume_does_not_count(host, shop):
    assert run_large_wire(host, shop, "{count: 2}") == []
    assert shop.executed_tools == []
