PYTHON ?= python3
BIN := .venv/bin
VENV ?= $(PYTHON) -m venv
PIP ?= $(BIN)/pip

.PHONY: demo test lint reference

demo: .venv/installed
	mkdir -p demo
	$(BIN)/arfsynth fit sample_data/penguins.csv -o demo/penguins.arf
	$(BIN)/arfsynth generate demo/penguins.arf -o demo/penguins.csv
	@head -n 6 demo/penguins.csv

# The first command compiles the kernels once, so that the test processes need not each do so.
# Those processes fill the cores, where OpenMP's threads would only spin.
test: .venv/installed-dev
	$(BIN)/arfsynth synthesize sample_data/penguins.csv -o /dev/null
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist worksteal --quiet

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/installed
	$(BIN)/python docs/make_reference.py

.venv/installed: pyproject.toml
	$(VENV) .venv
	$(PIP) install --quiet --editable .
	$(BIN)/python -m compileall -q arfsynth
	touch $@

.venv/installed-dev: pyproject.toml
	$(VENV) .venv
	$(PIP) install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q arfsynth
	touch $@ .venv/installed
