"""Skip a test, or fail it in `make test-all`, when an optional dependency is missing."""

import importlib
import os
import shutil

import pytest


def require_module(module):
    """Import `module`. If it is missing, skip the test, or fail if GATEKEEPER_TEST_ALL_HOSTS is set."""
    if os.environ.get("GATEKEEPER_TEST_ALL_HOSTS"):
        return importlib.import_module(module)
    return pytest.importorskip(module, reason=f"{module} is not installed: `make test-all` installs every host")


def require_program(*names):
    """Return the path of the first installed program in `names`.

    If there is none, skip the test, or fail if GATEKEEPER_TEST_ALL_HOSTS is set.
    """
    if not (program_path := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("GATEKEEPER_TEST_ALL_HOSTS") else pytest.skip)(f"{names[0]} is not installed")
    return program_path


def require_adapter(name):
    """Import gatekeeper's adapter `name`, after `require_module` on its framework."""
    require_module({"openai_agents": "agents", "google_adk": "google.adk"}.get(name, name))
    return importlib.import_module(f"gatekeeper.integrations.{name}")


def import_framework_tests(name):
    """Import the test module of the adapter `name`, which has its scripted model and driver."""
    # pytest leaves a skipped module half imported, so importing it again would not skip.
    require_adapter(name)
    return importlib.import_module(f"tests.integrations.frameworks.test_{name}")
