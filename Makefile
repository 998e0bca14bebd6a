PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint scenarios gallery examples

demo: .venv/installed
	mkdir -p out
	$(BIN)/clustersim run llama3-70b --trace out/trace.json.gz --plot out/timeline.png

test: .venv/installed
	$(BIN)/pytest -q -n 2 --dist loadfile

scenarios: .venv/installed
	set -e; for script in $(filter-out %/page.py,$(wildcard scenarios/*.py)); do $(BIN)/python $$script; done

gallery: scenarios
	$(BIN)/python docs/shrink_pictures.py

examples: .venv/installed
	$(BIN)/python docs/run_examples.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
