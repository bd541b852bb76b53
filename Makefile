PYTHON ?= python3
BIN := .venv/bin

PYTEST := pytest -n 2 --dist worksteal
# Tests that have a long form take it, and get the time for it.
IN_FULL := TURNLOG_STRESS=1 PYTEST_TIMEOUT=3600
BROWSER_TESTS := tests/viewer tests/verifier tests/runs/test_evidence_page.py

.PHONY: demo test test-browser test-wheel test-old-sdk test-lowest release-check test-long stress \
	lint bench docs

demo: .venv/demo-ready
	$(BIN)/python scripts/demo.py

test: .venv/dev-ready
	$(BIN)/$(PYTEST) $(addprefix --ignore=,$(BROWSER_TESTS)) $(ARGS)

test-browser: .venv/dev-ready
	$(BIN)/$(PYTEST) $(BROWSER_TESTS) $(ARGS)

test-wheel: .venv/dev-ready
	PYTHON=$(PYTHON) scripts/try_wheel.sh

# A plain session works with an older Agents SDK, and each other feature says that it cannot.
OLD_SDK_TESTS := tests/sdk/test_versions.py

test-old-sdk: .venv/old-sdk/ready
	.venv/old-sdk/bin/pytest $(OLD_SDK_TESTS)

# For each dependency, tests that lean on it and need no Agents SDK.
LOWEST_TESTS := tests/cli/test_officer_commands.py tests/compliance/test_key_providers.py \
	tests/contract/test_items.py tests/audit/test_evidence.py tests/graphs/test_conformance.py \
	tests/production/test_telemetry.py tests/server/test_hard_requests.py

test-lowest: .venv/lowest/ready
	.venv/lowest/bin/pytest -k "not schemathesis" $(LOWEST_TESTS)

# The full forms of the checks that CI takes a slice of. `make stress` has the longest faults.
release-check: .venv/dev-ready
	$(IN_FULL) HYPOTHESIS_PROFILE=slice $(BIN)/$(PYTEST) $(BROWSER_TESTS) tests/properties tests/sdk \
		tests/transfer tests/formats tests/audit/test_tamper_matrix.py tests/production \
		tests/faults/test_failing_statements.py tests/faults/test_bad_surroundings.py $(ARGS)
	$(MAKE) test-old-sdk OLD_SDK_TESTS="$(OLD_SDK_TESTS) tests/contract"
	$(MAKE) test-lowest LOWEST_TESTS="-n 2 $(LOWEST_TESTS) tests/cli tests/graphs tests/opening \
		tests/units tests/audit/test_verify.py tests/compliance/test_redaction.py \
		tests/contract/test_finding.py tests/contract/test_integrity.py tests/server/test_api.py \
		tests/formats/test_format_1.py tests/transfer/test_json_files.py"

test-long: .venv/dev-ready
	PYTEST_TIMEOUT=86400 HYPOTHESIS_PROFILE=long $(BIN)/$(PYTEST) tests/properties $(ARGS)

stress: .venv/dev-ready
	$(IN_FULL) $(BIN)/$(PYTEST) -rP tests/faults tests/production tests/audit tests/formats \
		tests/moving tests/server tests/witnesses tests/verifier/test_the_command.py $(ARGS)

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev-ready
	PYTHONPATH=scripts $(BIN)/python -m bench $(ARGS)

docs: .venv/dev-ready
	$(BIN)/python scripts/command_reference.py > docs/cli.md
	$(BIN)/python scripts/kinds_table.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo-ready: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[agents]"
	touch $@

.venv/dev-ready: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable ".[all]" --group dev
	touch $@ .venv/demo-ready

.venv/lowest/ready: pyproject.toml scripts/floors.py
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python scripts/floors.py > $(@D)/floors.txt
	$(@D)/bin/python -m pip install --quiet "pip>=25.1"
	$(@D)/bin/python -m pip install --quiet --editable . -r $(@D)/floors.txt --group lowest
	touch $@

.venv/old-sdk/ready: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --editable ".[postgres]" openai-agents==0.20.0 \
		gevent hypothesis psutil pytest-asyncio pytest-timeout
	touch $@
