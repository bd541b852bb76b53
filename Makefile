PYTHON ?= python3
BIN := .venv/bin

# Hundreds of child processes would otherwise compile the same modules.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := pytest -n 2 --dist worksteal
# Tests that have a long form take it, and get the time for it.
IN_FULL := TURNLOG_STRESS=1 PYTEST_TIMEOUT=3600
# These wait for a browser, a server, other processes or large files, so they are in `test-slow`.
SLOW_TESTS := tests/viewer tests/verifier tests/runs/test_evidence_page.py tests/server \
	tests/faults/test_killed_processes.py tests/formats/test_beside_older_releases.py \
	tests/sdk/test_renamed_names.py tests/production tests/witnesses tests/audit/test_verify_jobs.py \
	tests/faults/test_postgres_outages.py tests/compliance/test_key_providers.py tests/moving \
	tests/upkeep tests/anchor/test_in_a_bucket.py tests/audit/test_going_past_damage.py \
	tests/compliance/test_scrubbing.py tests/formats/test_migrations.py \
	tests/transfer/test_oversized_items.py tests/runs/test_what_the_model_saw.py \
	tests/sdk/test_compaction_in_runs.py tests/recording \
	tests/docs/test_demo.py tests/docs/test_tutorial.py

.PHONY: demo test test-slow test-wheel test-old-sdk test-lowest release-check test-long stress \
	lint bench docs

demo: .venv/demo-ready
	$(BIN)/python scripts/demo.py

test: .venv/dev-ready
	$(BIN)/$(PYTEST) $(addprefix --ignore=,$(SLOW_TESTS)) $(ARGS)

test-slow: .venv/dev-ready
	$(BIN)/$(PYTEST) $(SLOW_TESTS) $(ARGS)

test-wheel: .venv/dev-ready
	PYTHON=$(PYTHON) scripts/try_wheel.sh

# A plain session works with an older Agents SDK, and each other feature says that it cannot.
OLD_SDK_TESTS := tests/sdk/test_versions.py

test-old-sdk: .venv/old-sdk/ready
	.venv/old-sdk/bin/pytest $(OLD_SDK_TESTS)

# For each dependency, tests that lean on it and need no Agents SDK.
LOWEST_TESTS := tests/cli/test_officer_commands.py tests/compliance/test_key_providers.py \
	tests/contract/test_finding.py tests/audit/test_evidence.py tests/graphs/test_conformance.py \
	tests/production/test_telemetry.py tests/server/test_rights.py \
	tests/server/test_hard_requests.py::test_clients_that_stall_or_trickle_are_disconnected

test-lowest: .venv/lowest/ready
	.venv/lowest/bin/pytest -k "not schemathesis" $(LOWEST_TESTS)

# Their long forms take so long that only `make stress` runs them.
LONGEST_TESTS := tests/faults/test_killed_processes.py tests/faults/test_interrupts.py \
	tests/faults/test_postgres_outages.py tests/moving tests/server tests/witnesses \
	tests/verifier/test_the_command.py

# The full forms of the checks that CI takes a slice of.
release-check: .venv/dev-ready
	$(IN_FULL) HYPOTHESIS_PROFILE=slice $(BIN)/$(PYTEST) $(addprefix --ignore=,$(LONGEST_TESTS)) $(ARGS)
	$(MAKE) test-old-sdk OLD_SDK_TESTS="$(OLD_SDK_TESTS) tests/contract"
	$(MAKE) test-lowest LOWEST_TESTS="-n 2 $(LOWEST_TESTS) tests/cli tests/graphs tests/opening \
		--ignore=tests/cli/test_runs_and_usage.py \
		tests/units tests/audit/test_verify.py tests/compliance/test_redaction.py \
		tests/contract/test_integrity.py tests/contract/test_items.py \
		tests/server/test_api.py tests/server/test_hard_requests.py \
		tests/formats/test_format_1.py tests/transfer/test_json_files.py"

test-long: .venv/dev-ready
	PYTEST_TIMEOUT=86400 HYPOTHESIS_PROFILE=long $(BIN)/$(PYTEST) tests/properties $(ARGS)

stress: .venv/dev-ready
	$(IN_FULL) $(BIN)/$(PYTEST) -rP $(LONGEST_TESTS) tests/production tests/audit tests/formats \
		tests/faults/test_failing_statements.py tests/faults/test_bad_surroundings.py $(ARGS)

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev-ready
	PYTHONPATH=scripts $(BIN)/python -m bench $(ARGS)

docs: .venv/dev-ready
	$(BIN)/python scripts/api_reference.py > docs/api.md
	$(BIN)/python scripts/command_reference.py > docs/cli.md
	$(BIN)/python scripts/kinds_table.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo-ready: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[agents,prices,server]"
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
