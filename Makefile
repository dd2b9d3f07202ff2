# Every target sets up what it needs in $(VENV). Choose the interpreter with PYTHON=python3.13.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow check format experiments bench peers clean

demo: $(VENV)/.with-core
	$(BIN)/python examples/demo.py

test: $(VENV)/.with-dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal -m "not slow" $(ARGS)

test-slow: $(VENV)/.with-dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal -m slow $(ARGS)

check: $(VENV)/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

format: $(VENV)/.with-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# All of them run even if one fails. Files that start with an underscore are their helpers.
experiments: $(VENV)/.with-core
	@status=0; for script in experiments/[a-z]*.py; do $(BIN)/python $$script || status=1; done; exit $$status

# The peer libraries have no wheels for some platforms, and the benchmark runs without them.
bench: $(VENV)/.with-bench
	-@$(MAKE) --no-print-directory peers
	$(BIN)/python experiments/benchmarks/run.py $(ARGS)

peers: $(VENV)/.with-peers

clean:
	rm -rf $(VENV) out

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jaxlearn needs Python 3.11 or later")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter core,$*),,[$*])'
	@touch $@
