PYTHON ?= python3
BIN := .venv/bin
# The agent frameworks are large, so they get an environment of their own.
ALL := .venv-all/bin
# Tests that need a framework, server or browser from that environment.
HOST_TESTS := tests/integrations tests/tracing/test_otlp.py tests/tracing/test_prometheus.py \
	tests/replay/test_report_page.py tests/replay/test_cluster.py
PARALLEL := --numprocesses auto --dist worksteal
# Hundreds of tests start a Python process, which would otherwise compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-install test-litellm test-lowest lint

demo: .venv/.installed
	$(BIN)/gatekeeper replay scenarios/*.yaml

# With autoloading, pytest recompiles every package that has a plugin, this one included, to rewrite its assertions.
test: .venv/.installed-test
	$(BIN)/pytest --disable-plugin-autoload -p xdist -p hypothesispytest $(PARALLEL)

test-all: .venv-all/.installed
	.ci/node
	GATEKEEPER_TEST_ALL_HOSTS=1 $(ALL)/pytest $(HOST_TESTS)

# Builds and installs a wheel, so it needs a package index and is no part of `make test`.
test-install: .venv-all/.installed
	GATEKEEPER_TEST_PYTHON=$(PYTHON) $(ALL)/pytest tests/installed.py

# LiteLLM pins the versions of many packages, so it cannot share an environment.
test-litellm: .venv-litellm/.installed
	.venv-litellm/bin/pytest tests/integrations/test_litellm.py

# The core, store and OTLP export tests on the lowest declared version of each dependency.
test-lowest: .venv-lowest/.installed
	.venv-lowest/bin/pytest $(PARALLEL) --ignore=tests/integrations

lint: .venv-all/.installed
	$(ALL)/ruff check .
	$(ALL)/ruff format --check .
	$(ALL)/mypy
	$(ALL)/lint-imports

.PRECIOUS: %/bin/python
%/bin/python:
	$(PYTHON) -m venv $*

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q gatekeeper
	touch $@

.venv/.installed-test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	$(BIN)/python -m compileall -q gatekeeper
	touch $@

.venv-lowest/.installed: pyproject.toml .ci/lowest-constraints | .venv-lowest/bin/python
	.venv-lowest/bin/python .ci/lowest-constraints > .venv-lowest/constraints.txt
	.venv-lowest/bin/python -m pip install --quiet --constraint .venv-lowest/constraints.txt --editable ".[test,otel]"
	touch $@

.venv-litellm/.installed: pyproject.toml | .venv-litellm/bin/python
	.venv-litellm/bin/python -m pip install --quiet --editable ".[test,litellm]" anthropic
	touch $@

.venv-all/.installed: pyproject.toml | $(ALL)/python
	$(ALL)/python -m pip install --quiet --editable ".[all]"
	touch $@
