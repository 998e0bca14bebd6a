PYTHON ?= python3
BIN := .venv/bin
LOWEST_TESTS ?= -n 2 --dist loadfile
SWEEP ?= 4

.PHONY: demo test sweep browser lint scenarios gallery examples lowest

demo: .venv/installed
	mkdir -p out
	$(BIN)/clustersim run llama3-70b --trace out/trace.json.gz --plot out/timeline.png

test: .venv/installed
	$(BIN)/pytest -q -n 2 --dist loadfile

# The costly property tests, on SWEEP times as many random jobs as `make test` has time for.
sweep: .venv/installed
	SWEEP=$(SWEEP) $(BIN)/pytest -q -n 2 tests/simulation/test_properties.py tests/simulation/test_engines.py

# Playwright drives the Chromium on PATH, so no browser is downloaded.
browser: .venv/installed
	$(BIN)/python -c "import playwright" 2>/dev/null || $(BIN)/pip install --quiet --editable ".[browser]"
	$(BIN)/pytest -q tests/browser

scenarios: .venv/installed
	set -e; for script in $(filter-out %/page.py,$(wildcard scenarios/*.py)); do $(BIN)/python $$script; done

gallery: scenarios
	$(BIN)/python docs/shrink_pictures.py

examples: .venv/installed
	$(BIN)/python docs/run_examples.py

# The tests, with each dependency and Dask at the lowest version that pyproject.toml allows.
lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	grep -oE '"[A-Za-z0-9_-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' > .venv-lowest/pins.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/pins.txt --editable ".[dask]" pytest pytest-xdist
	.venv-lowest/bin/pytest -q $(LOWEST_TESTS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
