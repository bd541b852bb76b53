PYTHON ?= python3
BIN := .venv/bin

# `make test` leaves these to `stress-slice` and to `test-slow`.
STRESSED := tests/audit/test_tamper_matrix.py tests/production/test_processes.py \
	tests/faults/test_failing_statements.py tests/faults/test_bad_surroundings.py
SLOW := tests/sdk/test_protocol.py tests/server/test_hard_requests.py $(wildcard tests/viewer/test_*.py) \
	tests/graphs/test_real_graphs.py tests/runs/test_evidence_page.py $(wildcard tests/verifier/test_*.py) \
	tests/server/test_api.py tests/moving/test_copy.py tests/transfer/test_long_conversations.py \
	tests/sdk/test_compaction_in_runs.py tests/faults/test_killed_processes.py tests/formats/test_upgrade.py

.PHONY: demo test test-slow test-sdk test-long test-lowest stress stress-slice lint bench docs

demo: .venv/demo-ready
	$(BIN)/python scripts/demo.py

test: .venv/dev-ready
	$(BIN)/pytest -n 2 --dist worksteal $(addprefix --ignore=,$(STRESSED) $(SLOW)) $(ARGS)

test-slow: .venv/dev-ready
	$(BIN)/pytest -n 2 --dist worksteal $(SLOW) $(ARGS)

# Each private name of the SDK renamed, then the oldest version for each feature.
test-sdk: .venv/dev-ready $(foreach v,0.20.0 0.23.1 0.26.2 0.28.0,.venv/sdk-$v/ready)
	$(BIN)/pytest -n 2 tests/sdk/renamed_names.py
	.venv/sdk-0.20.0/bin/pytest tests/contract tests/sdk/test_versions.py \
		-k "not (blocking_compaction or compactors_trigger)"
	.venv/sdk-0.23.1/bin/pytest tests/sdk/test_versions.py tests/sdk/test_compaction.py
	.venv/sdk-0.26.2/bin/pytest tests/sdk/test_versions.py tests/sdk/test_compaction_wrapper.py
	.venv/sdk-0.28.0/bin/pytest tests/sdk/test_versions.py tests/sdk/test_wrapper_behind_proxies.py \
		tests/runs/test_calls_past_the_proxy.py tests/runs/test_steps.py tests/runs/test_what_the_model_saw.py \
		-k "not (postgres or chat or stored_once)"

test-long: .venv/dev-ready
	HYPOTHESIS_PROFILE=long $(BIN)/pytest -n 2 tests/properties $(ARGS)

stress: .venv/dev-ready
	TURNLOG_STRESS=1 $(BIN)/pytest -n 2 -rP tests/faults tests/production tests/audit \
		tests/formats/test_upgrade.py tests/moving tests/server/test_api.py tests/witnesses \
		tests/verifier/test_the_command.py $(ARGS)

# As much of `stress` and `test-long` as fits in a few minutes.
stress-slice: .venv/dev-ready
	TURNLOG_STRESS=1 HYPOTHESIS_PROFILE=slice $(BIN)/pytest -n 2 tests/properties $(STRESSED) $(ARGS)

# Tests that lean on a dependency, and need no Agents SDK.
LOWEST_TESTS := tests/cli tests/graphs tests/opening tests/units \
	tests/audit/test_evidence.py tests/audit/test_verify.py \
	tests/compliance/test_key_providers.py tests/compliance/test_redaction.py \
	tests/contract/test_finding.py tests/contract/test_integrity.py tests/contract/test_items.py \
	tests/formats/test_format_1.py tests/production/test_telemetry.py \
	tests/server/test_api.py tests/server/test_hard_requests.py tests/transfer/test_json_files.py

test-lowest: .venv/lowest/ready
	.venv/lowest/bin/pytest -n 2 -k "not schemathesis" $(LOWEST_TESTS) $(ARGS)

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev-ready
	PYTHONPATH=scripts $(BIN)/python -m bench $(ARGS)

docs: .venv/dev-ready
	$(BIN)/python scripts/command_reference.py > docs/cli.md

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

.venv/sdk-%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable ".[postgres]" openai-agents==$* \
		gevent hypothesis psutil pytest-asyncio
	touch $@
