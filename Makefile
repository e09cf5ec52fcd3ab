# Each target first installs what it needs into .venv, at the versions in constraints.txt.
# Pass options with ARGS, as in: make run ARGS="--env compas"

PYTHON_VERSION := $(shell cat .python-version)
VENV := .venv/python-$(PYTHON_VERSION)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --constraint constraints.txt

export KEDRO_DISABLE_TELEMETRY := 1

.PHONY: run test lint viz benchmark docs constraints chromium
.PRECIOUS: .venv/installed-%

run: .venv/installed
	$(BIN)/kedro run $(ARGS)

test: .venv/installed-test chromium
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

viz: .venv/installed-viz
	$(BIN)/kedro viz run $(ARGS)

# RDT declares pandas<3, but the one transformer that is timed works with pandas 3.
benchmark: .venv/installed-peers
	$(INSTALL) --quiet --no-deps rdt==2.0.0
	$(BIN)/python -m benchmarks $(ARGS)

docs: .venv/installed
	$(BIN)/python docs/parameters.py > docs/parameters.md
	$(BIN)/python docs/api.py > docs/api.md

# Pins the latest release of every library, for all platforms.
constraints: | $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --upgrade uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --upgrade --quiet --no-header \
		--no-annotate --python-version $(PYTHON_VERSION) --output-file constraints.txt

# The browser tests need it. Only root can install it unasked.
chromium:
	@if command -v chromium >/dev/null; then :; \
	elif [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq chromium; \
	else echo "The browser tests need chromium on PATH (Debian: sudo apt-get install chromium)."; fi

# A .venv of another Python version is replaced.
$(VENV):
	sh scripts/create-venv $(PYTHON_VERSION) .venv
	touch $@

.venv/installed: pyproject.toml constraints.txt | $(VENV)
	$(INSTALL) --editable .
	touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(VENV)
	$(INSTALL) --editable ".[$*]"
	touch $@
