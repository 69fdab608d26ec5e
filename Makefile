# Without cached bytecode, every command and Dask worker spends seconds compiling its imports.
unexport PYTHONDONTWRITEBYTECODE

PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install --only-binary :all:
INSTALL_FLAGS := --quiet --constraint constraints.txt
# mypy and import-linter cannot follow setuptools' package-dir, so they read the installed layout.
LAYOUT ?= build/layout

# Fails with a message unless the interpreter $(1) is Python 3.15 or later; $(2) is the remedy.
require_python = $(1) -c 'import sys; sys.exit(None if sys.version_info >= (3, 15) else \
	"manyfit needs Python 3.15 or later, but $(1) is %d.%d; $(2)" % sys.version_info[:2])'

.PHONY: install demo test lint docs constraints benchmark

install: .venv/installed

$(BIN)/python:
	@$(call require_python,$(PYTHON),install it and run make PYTHON=python3.15)
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@$(call require_python,$(BIN)/python,delete .venv and run make again)
	$(INSTALL) $(INSTALL_FLAGS) --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/manyfit demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(LAYOUT) && mkdir -p $(LAYOUT)
	cp -R ensembles $(LAYOUT)/manyfit && cp -R tasks flows $(LAYOUT)/manyfit
	$(BIN)/mypy $(LAYOUT)/manyfit
	PYTHONPATH=$(LAYOUT) $(BIN)/lint-imports

docs: install
	$(BIN)/python docs/generate_reference.py

# Pins the latest releases that have wheels. It does not depend on `install`, which needs the pins.
constraints:
	$(BIN)/uv pip compile pyproject.toml --quiet --extra dev --upgrade --only-binary :all: \
		--python $(BIN)/python --no-header --no-annotate --output-file constraints.txt

benchmark: install
	$(INSTALL) $(INSTALL_FLAGS) --editable '.[benchmarks]'
	$(BIN)/python -m benchmarks
